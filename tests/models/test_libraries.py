"""Any model of timm or transformers, beside that library."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import imageshards
from imageshards import InputError, models
from imageshards.cli.main import main
from imageshards.images import FilePicture
from imageshards.models import torch_files
from imageshards.models.convert import download
from support import data, torch_models
from support.models import INCEPTION, prepare_or_skip

slow = pytest.mark.slow
TEXTS = ["a red rose", "Two DOGS, running!", "", "long " * 100]
TRAINED = [
    "hf://timm/convnext_tiny.in12k_ft_in1k",
    "hf://timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "hf://microsoft/resnet-50",
    "hf://microsoft/swin-tiny-patch4-window7-224",
    "hf://google/siglip2-base-patch16-224",
]


def cosines(ones, others):
    return np.array([data.cosine(*pair) for pair in zip(ones, others, strict=True)])


@pytest.fixture(scope="module")
def photos(shared_data):
    """Without colour profiles, which the libraries ignore."""
    paths = sorted((shared_data / "flowers/photos").glob("*/*.jpg"))[::70]
    return [path for path in paths if "icc_profile" not in Image.open(path).info]


def check_agreement(source, model, photos, embed):
    expected = torch_models.own_embeddings(source, photos)
    pixels = [FilePicture(path.read_bytes()).model_input(model.input_for("native")) for path in photos]
    for engine in ("openvino", "torch"):
        actual = embed(model, pixels, engine)
        print(source, engine, cosines(actual, expected).min())
        assert cosines(actual, expected).min() >= 0.999
        # Seeded weights leave little between two images, so that little is compared too.
        assert cosines(actual - actual.mean(0), expected - expected.mean(0)).min() >= 0.99


@slow
@pytest.mark.parametrize("source", TRAINED)
def test_trained_models_agree_with_their_library(source, photos, embed):
    check_agreement(source, prepare_or_skip(source), photos, embed)


@slow
@pytest.mark.parametrize(
    "architecture", ["regnety_002", "swin_tiny_patch4_window7_224", "eva02_tiny_patch14_224"]
)
def test_seeded_models_of_timm_agree_with_it(architecture, photos, embed, tmp_path):
    source = torch_models.save_timm(tmp_path, architecture)
    check_agreement(source, models.prepare(source), photos, embed)


@slow
@pytest.mark.parametrize("family", ["vit", "dinov2", "convnext", "mobilevit"])
def test_seeded_models_of_transformers_agree_with_it(family, photos, embed, tmp_path):
    source = torch_models.save_transformers(tmp_path, family)
    check_agreement(source, models.prepare(source), photos, embed)


def test_clip_agrees_with_transformers_on_images_and_texts(tiny_clip, photos, embed):
    check_agreement(tiny_clip, model := models.prepare(tiny_clip), photos, embed)
    expected = torch_models.own_text_embeddings(tiny_clip, TEXTS, 24)
    np.testing.assert_allclose(models.load_text_engine(model, 1).embed(TEXTS), expected, atol=1e-4)


@slow
def test_siglip_2_has_its_text_tower_which_was_trained_on_lower_case():
    texts = models.load_text_engine(prepare_or_skip(TRAINED[-1]), 2).embed(TEXTS)
    assert (
        cosines(
            texts, torch_models.own_text_embeddings(TRAINED[-1], [text.lower() for text in TEXTS], 64)
        ).min()
        >= 0.9999
    )


@slow
@pytest.mark.parametrize(
    "source",
    [
        INCEPTION,
        "resnet50",
        "dinov2_small",
        "siglip_base",
        "hf://google/vit-base-patch16-224",
    ],
)
def test_a_built_in_model_gives_the_same_embeddings_on_pytorch(source, photos, embed):
    model = prepare_or_skip(source)
    pixels = [FilePicture(path.read_bytes()).model_input(model.input_for("standard")) for path in photos[:3]]
    assert not model.from_torch
    assert cosines(embed(model, pixels, "torch"), embed(model, pixels, "openvino")).min() >= 0.99999


_WORKER = """
import sys, imageshards
imageshards.run(input_path="all.csv", output_path="out/d", model="model")
texts = imageshards.Embedder("out/d").texts(["a cat"])
print(texts.shape, {"torch", "transformers", "tensorflow"} & set(sys.modules))
"""


def test_from_a_prepared_folder_to_an_onnx_file_with_no_pytorch_in_the_job(
    tiny_clip, tmp_path, monkeypatch, capsys
):
    import onnxruntime

    monkeypatch.chdir(tmp_path)
    data.write_images(tmp_path, 30)
    assert main(["model", tiny_clip, "model"]) == 0
    job = subprocess.run([sys.executable, "-c", _WORKER], capture_output=True, text=True)
    assert job.stdout == "(1, 16) set()\n", job.stderr
    for command in (
        "search out/d --text cat",
        "train out/d clf",
        "predict clf --input_path all.csv --output_path p.csv",
        "export clf f.onnx",
    ):
        assert main(command.split()) == 0
    assert "predict's label for 30 of 30" in capsys.readouterr().out
    lines = list(csv.DictReader(Path("p.csv").read_text().splitlines()))[:5]
    pixels = np.stack([Image.open(line["image_uri"]).resize((32, 32)) for line in lines])
    (chances,) = onnxruntime.InferenceSession("f.onnx").run(None, {"pixels": pixels})
    np.testing.assert_allclose(chances.max(axis=1), [float(line["probability"]) for line in lines], atol=0.02)
    assert main(["export", "clf", "served"]) == 2
    assert "Export it to NAME.onnx" in capsys.readouterr().err


@slow
@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_an_approximate_form_is_measured_and_runs(tiny_clip, tmp_path, precision, saturates):
    manifest, folder = data.write_images(tmp_path, 30), str(tmp_path / "model")
    assert main(["model", tiny_clip, folder, "--precision", precision, "--input_path", manifest]) == 0
    for name, model in {"exact": tiny_clip, "quick": folder}.items():
        summary = imageshards.run(input_path=manifest, output_path=tmp_path / name, model=model)
    exact, quick = (imageshards.load_arrays(tmp_path / name).inputs for name in ("exact", "quick"))
    assert summary.model["precision"] == precision and (exact != quick).any()
    model = models.prepare(folder)
    here = (
        model.saturation.mean_with_float32
        if precision == "int8" and saturates
        else model.agreement.mean_cosine
    )
    assert cosines(exact, quick).mean() == pytest.approx(here, abs=0.01)
    assert summary.model["agreement"]["mean_cosine"] > 0.98


def test_without_the_extra_it_is_named_before_the_weights_are_downloaded(tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(torch_files, "missing_library", lambda: "timm")
    asked, advice = [], r"needs timm, .* pip install '\.\[torch\]'"

    def get(name):
        asked.append(name)
        return Path(tiny_clip, name)

    with pytest.raises(InputError, match=advice):
        download._needed_files("owner/name", get, lambda name: get(name).exists())
    assert set(asked) == {"config.json", "preprocessor_config.json"}
    with pytest.raises(InputError, match=advice):
        models.prepare(str(shutil.copytree(tiny_clip, tmp_path / "unseen")))


@slow
def test_a_model_without_its_tokenizer_embeds_only_images_and_says_so(tiny_clip, tmp_path, capsys):
    shutil.copytree(tiny_clip, tmp_path / "saved", ignore=shutil.ignore_patterns("tokenizer*"))
    assert main(["model", f"{tmp_path}/saved", f"{tmp_path}/model"]) == 0
    assert "It embeds no texts: its tokenizer's files are missing" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["timm/resnet18.a1_in1k", "https://huggingface.co/timm/resnet18.a1_in1k"])
def test_a_name_as_the_hub_shows_it_gets_the_name_to_give(source):
    with pytest.raises(InputError, match=r"ive hf://timm/resnet18\.a1_in1k\.$"):
        models.prepare(source)


def test_weights_in_a_pickle_are_refused(tiny_clip, tmp_path):
    shutil.copytree(tiny_clip, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        models.prepare(str(tmp_path))


@slow
@pytest.mark.parametrize("fault", ["code", "weights", "processor"])
def test_a_model_that_needs_its_own_code_or_lacks_a_part_is_refused(tiny_clip, tmp_path, fault):
    shutil.copytree(tiny_clip, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    if fault == "code":
        (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    elif fault == "processor":
        (tmp_path / "preprocessor_config.json").unlink()
    else:
        config["vision_config"]["num_hidden_layers"] += 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(
        InputError,
        match={
            "code": "needs no code from",
            "weights": "lack 16 of its weights",
            "processor": "Save the model.s image processor",
        }[fault],
    ):
        models.prepare(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@slow
@pytest.mark.parametrize("source", [INCEPTION, "resnet50", "dinov2_small", "siglip_base", *TRAINED[:2]])
def test_every_export_of_every_named_model_gives_predicts_labels(source, shared_data, tmp_path, capsys):
    model = prepare_or_skip(source)
    paths = sorted((shared_data / "flowers/photos").glob("*/*.jpg"))[::47]
    manifest = data.write_manifest(tmp_path, [(path, path.parent.name) for path in paths])
    imageshards.run(input_path=manifest, output_path=tmp_path / "d", model=source)
    assert main(["train", f"{tmp_path}/d", f"{tmp_path}/clf"]) == 0
    for target in ["f.onnx"] if model.from_torch else ["f.onnx", "f.tflite", "served"]:
        assert main(["export", f"{tmp_path}/clf", f"{tmp_path}/{target}"]) == 0
        assert "predict's label for 15 of 15" in capsys.readouterr().out
    import onnx

    exported = onnx.load(tmp_path / "f.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {""}  # so that any runtime has its operators
