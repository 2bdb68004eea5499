import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from imageshards import InputError, models, storage
from imageshards.models import preparation
from imageshards.models.cache import cached
from imageshards.models.child import ChildCrashed
from imageshards.models.model import DESCRIPTION_FILE, list_files
from support.models import save_tiny_model


@pytest.fixture
def children(prepared, empty_cache, monkeypatch):
    """Records each conversion, and does it by copying the model that is already prepared."""
    calls = []

    def run_child(task, scratch, folder, **arguments):
        calls.append(arguments)
        models.save(prepared, folder)

    monkeypatch.setattr(preparation, "run_child", run_child)
    return calls


def test_describe(prepared, tiny_model):
    assert prepared.describe() == {
        "source": tiny_model,
        "fingerprint": prepared.fingerprint,
        "size": 32,
        "dimension": 16,
        "precision": "float32",
    }


def test_a_prepared_folder_is_a_plain_saved_model(prepared, images, expected):
    import tensorflow as tf

    served = tf.saved_model.load(prepared.folder).signatures["serving_default"]
    result = served(images=tf.constant(np.float32(images) / 255))["embedding"]
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_a_cache_hit_imports_nothing_heavy(prepared, tiny_model):
    script = (
        "import sys; from imageshards import models; print(models.prepare(sys.argv[1]).folder);"
        "print({'tensorflow', 'openvino', 'keras', 'apache_beam', 'huggingface_hub'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tiny_model], text=True)
    assert output.splitlines() == [prepared.folder, "set()"]


def test_a_changed_saved_model_is_prepared_again(children, tmp_path):
    source = save_tiny_model(tmp_path / "model")
    models.prepare(source)
    (tmp_path / "model" / "notes.txt").write_text("not part of the model")
    models.prepare(source)
    assert len(children) == 1
    save_tiny_model(source, seed=1)
    models.prepare(source)
    assert len(children) == 2


def test_a_name_and_its_address_share_an_entry(children):
    by_name, by_address = models.prepare("resnet50"), models.prepare("hf://timm/resnet50.a1_in1k")
    assert by_name.folder == by_address.folder
    assert (by_name.source, by_address.source) == ("resnet50", "hf://timm/resnet50.a1_in1k")
    assert models.prepare("resnet50", image_size=160).folder != by_name.folder


@pytest.mark.parametrize("scheme", ["https", "HTTPS"])
def test_a_handle_goes_to_the_hub_client_and_not_to_the_web_storage(children, scheme):
    models.prepare(f"{scheme}://127.0.0.1:9/publisher/model/1")
    (origin,) = (call["origin"] for call in children)
    assert (origin["kind"], origin["location"]) == ("tfhub", "https://127.0.0.1:9/publisher/model/1")


@pytest.mark.parametrize(
    ("precision", "engine"), [("float32", "openvino"), ("float32", "tensorflow"), ("int8", "auto")]
)
def test_a_folder_of_the_first_release_still_runs(
    prepared, embed, images, expected, saturates, precision, engine
):
    """They hold the tiny model, as `imageshards model` of commit b7a210d prepared it."""
    model = models.prepare(str(Path(__file__).with_name("format_1") / precision))
    assert (model.precision, model.fingerprint == prepared.fingerprint) == (precision, precision == "float32")
    tolerance = 1e-5 if precision == "float32" else 0.33 if saturates else 0.05
    np.testing.assert_allclose(embed(model, images, engine), expected, atol=tolerance)


def test_a_mirror_has_its_own_entry(children, monkeypatch):
    for mirror in ("http://127.0.0.1:1", "http://127.0.0.1:2/"):
        monkeypatch.setenv("IMAGESHARDS_TFHUB_MIRROR", mirror)
        models.prepare("inception_v3")
    assert [call["origin"] for call in children] == [
        {
            "kind": "tfhub",
            "location": f"http://127.0.0.1:{port}/google/imagenet/inception_v3/feature_vector/5",
            "usual_size": 299,
        }
        for port in (1, 2)
    ]


@pytest.mark.parametrize("name", ["openvino/model.bin", DESCRIPTION_FILE])
def test_a_damaged_cache_mends_itself(children, tiny_model, embed, images, expected, name):
    Path(models.prepare(tiny_model).folder, name).write_bytes(b"{")
    np.testing.assert_allclose(embed(models.prepare(tiny_model), images), expected, atol=1e-5)


def test_a_crash_of_the_converter_keeps_the_finished_part(prepared, empty_cache, tiny_model, monkeypatch):
    def crash_early(*args, **arguments):
        raise ChildCrashed("crashed")

    def crash_late(task, scratch, folder, **arguments):
        models.save(prepared, folder)
        raise ChildCrashed("crashed")

    monkeypatch.setattr(preparation, "run_child", crash_early)
    with pytest.raises(ChildCrashed):
        models.prepare(tiny_model)
    monkeypatch.setattr(preparation, "run_child", crash_late)
    assert models.prepare(tiny_model).fingerprint == prepared.fingerprint


def test_an_unusable_cache_names_the_setting(empty_cache):
    empty_cache.write_text("a file")
    with pytest.raises(InputError, match="IMAGESHARDS_CACHE"):
        cached("key", print)


def test_a_prepared_folder_is_used_in_place(prepared, empty_cache, folder):
    saved = models.save(prepared, folder)
    before = list_files(folder)
    assert models.prepare(folder + "/") == saved
    assert (saved.source, saved.fingerprint) == (prepared.source, prepared.fingerprint)
    assert list_files(folder) == before
    assert not empty_cache.exists()
    with pytest.raises(InputError, match="prepared for images of 32 pixels, not 64"):
        models.prepare(folder, image_size=64)


def test_a_half_copied_folder_is_refused(prepared, folder):
    models.save(prepared, folder)
    storage.delete(f"{folder}/openvino/model.bin")
    with pytest.raises(InputError, match=r"openvino/model\.bin is missing"):
        models.prepare(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "another version"),
        ({"files": {"../outside": 1}}, "damaged"),
        ({"x": 1}, "damaged"),
    ],
)
def test_a_strange_manifest_is_refused(prepared, tmp_path, change, message):
    fields = json.loads(Path(prepared.folder, DESCRIPTION_FILE).read_text())
    (tmp_path / DESCRIPTION_FILE).write_text(json.dumps(fields | change))
    with pytest.raises(InputError, match=message):
        models.prepare(str(tmp_path))


@pytest.mark.slow
def test_a_saved_model_in_a_bucket_is_the_same_model(prepared, empty_cache, tiny_model, bucket):
    for name, entry in list_files(tiny_model).items():
        storage.copy(entry.path, f"{bucket}/{name}")
    model = models.prepare(bucket)
    assert (model.source, model.fingerprint) == (bucket, prepared.fingerprint)


def test_a_corrupt_saved_model_gets_a_message(empty_cache, tiny_model, tmp_path):
    source = shutil.copytree(tiny_model, tmp_path / "model")
    (source / "saved_model.pb").write_bytes(b"not a graph")
    with pytest.raises(InputError, match=r"cannot be used: .*saved_model\.pb"):
        models.prepare(str(source))
    assert [path.suffix for path in (empty_cache / "models").iterdir()] in ([], [".lock"])


@pytest.mark.parametrize(
    ("source", "size", "message"),
    [
        ("resnet5", None, "no model or folder called 'resnet5'.*resnet50"),
        ("", None, "no model or folder"),
        ("hf://resnet50", None, "hf://owner/name"),
        (__file__, None, "is a file"),
        (str(Path(__file__).parent), None, "has no saved_model.pb"),
        ("resnet50", 0, "positive"),
    ],
    ids=["misspelt", "empty", "no owner", "file", "other folder", "size"],
)
def test_a_wrong_source_is_explained(source, size, message):
    with pytest.raises(InputError, match=message):
        models.prepare(source, size)
