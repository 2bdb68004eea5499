"""`imageshards model`, and int8."""

import argparse
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from imageshards import InputError, models
from imageshards.cli import model as command
from imageshards.models import quantization
from support import data, web

# Loaded by every Python process of the run, the children included.
WATCHER = """
import os, sys

def note(text):
    with open(os.environ["WATCH_LOG"], "a") as log:
        print(text, file=log)

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        note(f"{event} {arguments}")
        raise OSError("no network in this test")
    if event == "import" and arguments[0] in ("nncf", "openvino_telemetry.main"):
        note(arguments[0])

sys.addaudithook(watch)
"""
MAIN = (
    "import argparse; from imageshards.cli import model; parser = argparse.ArgumentParser();"
    "model.add_arguments(parser); model.main(parser.parse_args())"
)


def run(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.main(parser.parse_args([str(argument) for argument in arguments]))


@pytest.fixture(scope="module")
def int8_run(prepared, tiny_model, images, tmp_path_factory):
    """One watched run of the command. Gives its folder, with what it printed in `stdout`."""
    root = tmp_path_factory.mktemp("int8")
    for name in ("photos/all", "home", "watcher"):
        (root / name).mkdir(parents=True)
    for number, image in enumerate(images[:30]):
        Image.fromarray(image).save(root / "photos" / "all" / f"{number}.jpg")
    (root / "watcher" / "sitecustomize.py").write_text(WATCHER)
    # Either library would keep quiet by itself if it saw that this is CI.
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "NNCF_CI")}
    path = os.pathsep.join([str(root / "watcher"), *sys.path])
    environment |= {"HOME": root / "home", "PYTHONPATH": path, "WATCH_LOG": root / "log"}
    flags = ["--precision", "int8", "--input_path", root / "photos"]
    output = subprocess.check_output(
        [sys.executable, "-c", MAIN, tiny_model, root / "model", *flags], env=environment
    )
    (root / "stdout").write_bytes(output)
    return root


@pytest.fixture(scope="module")
def int8(int8_run):
    return models.prepare(str(int8_run / "model"))


def test_a_model_is_saved_and_described(prepared, tiny_model, folder, capsys):
    assert run(tiny_model, folder + "/") == 0
    assert models.prepare(folder).describe() == prepared.describe()
    assert f"--model {folder} " in capsys.readouterr().out


def test_int8_is_close_to_float32_but_another_model(int8, prepared, embed, images, expected, saturates):
    assert (int8.source, int8.precision) == (prepared.source, "int8")
    assert int8.fingerprint != prepared.fingerprint
    assert 1e-4 < np.abs(embed(int8, images) - expected).max() < (0.35 if saturates else 0.1)


def test_int8s_agreement_is_measured_on_other_images(int8, int8_run):
    agreement = int8.describe()["agreement"]
    assert (agreement["calibration_images"], agreement["images"]) == (20, 10)
    assert 0.999 < agreement["worst_cosine"] <= agreement["mean_cosine"] < 1
    assert f"10 other images: mean {agreement['mean_cosine']:.4f}" in (int8_run / "stdout").read_text()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 saturates")
def test_any_x86_measures_the_saturation_and_warns_of_it(int8, int8_run):
    saturation = int8.saturation
    assert 0.98 < saturation.worst_with_vnni < saturation.mean_with_vnni < 0.998
    assert saturation.mean_with_float32 == pytest.approx(saturation.mean_with_vnni, abs=0.001)
    printed = (int8_run / "stdout").read_text()
    assert f"with and without VNNI: mean {saturation.mean_with_vnni:.4f}" in printed
    assert "Warning: the two kinds of processor" in printed
    assert "saturation" not in int8.describe()  # it is of the machine, and no part of a data set


def test_no_telemetry_is_loaded_sent_or_configured(int8_run):
    assert (int8_run / "log").read_text().splitlines() == ["nncf"]
    assert list((int8_run / "home").iterdir()) == []


def test_int8_is_for_openvino_and_is_not_converted_again(int8, tmp_path):
    with pytest.raises(InputError, match="only OpenVINO runs"):
        models.prepare(int8.folder, engine="tensorflow")
    with pytest.raises(InputError, match="already int8"):
        run(int8.folder, tmp_path, "--precision", "int8", "--input_path", "photos")
    with pytest.raises(InputError, match="For float32, start from"):
        run(int8.folder, tmp_path, "--precision", "float32")
    run(int8.folder, tmp_path)
    assert models.prepare(str(tmp_path)).describe() == int8.describe()


@pytest.mark.slow
def test_int8s_fingerprint_follows_the_calibration(prepared, images, bucket, tmp_path):
    remote = models.save(prepared, f"{bucket}/float32")
    first = quantization.save_quantized(prepared, "int8", images, str(tmp_path))
    again = quantization.save_quantized(remote, "int8", images, f"{bucket}/int8")
    other = quantization.save_quantized(prepared, "int8", [image // 2 for image in images], str(tmp_path))
    assert first.fingerprint == again.fingerprint != other.fingerprint


def test_bf16_is_close_to_float32_but_another_model(prepared, embed, images, expected, tmp_path):
    from imageshards.models.engines.openvino_engine import has_bf16

    if not has_bf16():
        pytest.skip("this processor has no bf16 instructions")
    model = quantization.save_quantized(prepared, "bf16", images, str(tmp_path))
    assert (model.precision, model.agreement.calibration_images) == ("bf16", 0)
    assert model.fingerprint != prepared.fingerprint
    assert 1e-5 < np.abs(embed(model, images) - expected).max() < 0.1 * np.abs(expected).max()


def test_too_few_images_for_int8(prepared, images, tmp_path):
    with pytest.raises(InputError, match="at least 12"):
        quantization.save_quantized(prepared, "int8", images[:11], str(tmp_path))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--precision", "int8"], "Add --input_path"),
        (["--input_path", "x"], "Add --precision int8"),
        ([], "not empty"),
    ],
)
def test_a_wrong_call_is_refused_before_the_model_is_looked_for(tmp_path, flags, message):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=message):
        run("no such model", tmp_path, *flags)


def test_the_sample_keeps_to_the_flags_about_hosts(prepared, tmp_path):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    with web.Site({f"{n}.jpg": data.encoded(data.picture(n)) for n in range(3)}) as site:
        flags = [
            "MODEL",
            "DIR",
            "--input_path",
            data.write_manifest(tmp_path, [(f"{site.url}/{n}", "a") for n in site.files]),
        ]
        given = (parser.parse_args(flags + more) for more in ([], ["--allow_private_hosts"]))
        assert [len(command.sample_images(args, prepared, 3)) for args in given] == [0, 3]
