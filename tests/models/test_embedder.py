import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import imageshards
from imageshards import Embedder, InputError, models
from support.models import prepare_or_skip, save_tiny_model


def run(root, model, **options):
    """Embeds a few files of different kinds. Gives the prefix, the files and what was stored for them."""
    (root / "photos/all").mkdir(parents=True)
    random, turned = np.random.default_rng(0), Image.Exif()
    turned[0x0112] = 6
    files = {"a.jpg": {}, "b.png": {}, "c.jpg": {"exif": turned}, "d.webp": {}, "e.png": {"exif": turned}}
    for name, settings in files.items():
        patch = Image.fromarray(random.integers(0, 256, (5, 7, 3), np.uint8))
        patch.resize((90, 60)).save(root / "photos/all" / name, **settings)
    imageshards.run(input_path=root / "photos", output_path=root / "out/d", model=model, **options)
    arrays = imageshards.load_arrays(root / "out/d")
    return root / "out/d", list(arrays.image_uris), arrays.inputs


@pytest.fixture(scope="module")
def dataset(tiny_model, tmp_path_factory):
    return run(tmp_path_factory.mktemp("embedder"), tiny_model)


def loaded(path):
    image = Image.open(path)
    image.load()
    return image


def as_bytes(path):
    with open(path, "rb") as file:
        return file.read()


@pytest.mark.parametrize(
    "form", [str, as_bytes, Image.open, loaded, lambda path: loaded(path).convert("RGB")]
)
def test_an_image_gets_what_run_stored(dataset, form):
    prefix, paths, stored = dataset
    result = Embedder(prefix).images(map(form, paths))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, stored, atol=1e-5)


def test_the_preprocessing_is_the_data_sets(dataset, tiny_model, tmp_path):
    prefix, paths, stored = run(tmp_path, tiny_model, preprocess="classic")
    np.testing.assert_allclose(
        Embedder(prefix).images([*paths, loaded(paths[0])]), [*stored, stored[0]], atol=1e-5
    )
    assert np.abs(Embedder(dataset[0]).images(paths) - stored).max() > 0.01


def test_threads_share_one_embedder(dataset):
    prefix, paths, stored = dataset
    embedder = Embedder(prefix)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda path: embedder.images([path])[0], paths * 8))
    np.testing.assert_allclose(results, np.tile(stored, (8, 1)), atol=1e-5)


def test_it_needs_neither_beam_nor_tensorflow(dataset):
    script = (
        "import sys, imageshards; print(imageshards.Embedder(sys.argv[1]).images(sys.argv[2:]).shape,"
        "{'apache_beam', 'tensorflow'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, dataset[0], *dataset[1]]) == b"(5, 16) set()\n"
    )


def test_bad_input_is_named(dataset, tmp_path):
    embedder, whole = Embedder(dataset[0]), as_bytes(min(dataset[1]))
    for images, message in [
        ([whole, whole[:-200]], r"Image 1 .*truncated"),
        ([Image.open(io.BytesIO(whole[:-200]))], "truncated"),
        ([b"<html>"], "not_an_image"),
        ([tmp_path / "absent.jpg"], "absent.jpg cannot be read"),
        ([np.zeros((4, 4, 3))], "Image.fromarray"),
        (whole, "takes a list"),
    ]:
        with pytest.raises(InputError, match=message):
            embedder.images(images)
    with pytest.raises(InputError, match="siglip_base"):
        embedder.texts(["a rose"])
    assert embedder.images([]).shape == (0, 16)


def test_on_error_goes_on_past_a_bad_image(dataset, tmp_path):
    prefix, paths, stored = dataset
    errors = {}
    images = [b"<html>", *paths[:2], tmp_path / "absent.jpg", paths[2]]
    result = Embedder(prefix).images(images, on_error=errors.__setitem__)
    assert list(errors) == [0, 3] and "not_an_image" in str(errors[0]) and "absent.jpg" in str(errors[3])
    assert np.isnan(result[[0, 3]]).all()
    np.testing.assert_allclose(result[[1, 2, 4]], stored[:3], atol=1e-5)


def test_a_relative_model_is_found_from_elsewhere_and_after_a_move(prepared, tmp_path, monkeypatch):
    source = shutil.copytree(prepared.source, tmp_path / "source")
    models.save(imageshards.models.prepare(str(source)), str(tmp_path / "models/tiny"))
    shutil.rmtree(source)
    monkeypatch.chdir(tmp_path / "models")
    prefix, paths, stored = run(tmp_path / "project", "tiny")
    monkeypatch.chdir("/")
    np.testing.assert_allclose(Embedder(prefix).images(paths), stored, atol=1e-5)

    moved = (tmp_path / "models/tiny").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="model="):
        Embedder(prefix)
    np.testing.assert_allclose(Embedder(prefix, model=moved).images(paths), stored, atol=1e-5)
    moved.rename(tmp_path / "project/tiny")
    np.testing.assert_allclose(Embedder(prefix).images(paths), stored, atol=1e-5)


@pytest.mark.slow
def test_another_model_is_refused(dataset, tmp_path):
    with pytest.raises(InputError, match="is another model"):
        Embedder(dataset[0], model=save_tiny_model(tmp_path / "other", seed=1))


def test_words_find_their_picture(tmp_path):
    prepare_or_skip("siglip_base")
    colours = ["blue", "green", "red"]
    (tmp_path / "photos/all").mkdir(parents=True)
    for colour in colours:
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"photos/all/{colour}.png")
    imageshards.run(input_path=tmp_path / "photos", output_path=tmp_path / "d", model="siglip_base")
    arrays, embedder = imageshards.load_arrays(tmp_path / "d"), Embedder(tmp_path / "d")
    images = arrays.inputs / np.linalg.norm(arrays.inputs, axis=1, keepdims=True)
    best = (embedder.texts([f"a plain {colour} square" for colour in colours]) @ images.T).argmax(axis=1)
    assert [arrays.image_uris[position] for position in best] == sorted(arrays.image_uris)
    with pytest.raises(InputError, match="list of strings"):
        embedder.texts("red")
