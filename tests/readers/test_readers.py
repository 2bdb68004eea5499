"""`load` and the NumPy readers promise the same rows, so most tests run on both."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import imageshards
from imageshards import InputError, JobError, storage
from support import data, stored


def through_tensorflow(*args, **kwargs):
    batches = list(imageshards.load(*args, batch_size=7, **kwargs).as_numpy_iterator())
    return tuple(np.concatenate(part) for part in zip(*batches, strict=True))


def through_numpy(*args, **kwargs):
    arrays = imageshards.load_arrays(*args, **kwargs)
    return arrays.inputs, arrays.labels


@pytest.fixture(params=[through_tensorflow, through_numpy])
def read(request):
    return request.param


def copied(prefix, folder):
    source = Path(prefix).parent
    for entry in storage.walk(str(source)):
        storage.copy(entry.path, f"{folder}/{Path(entry.path).relative_to(source)}")
    return f"{folder}/{Path(prefix).name}"


def test_a_split_comes_back_exactly_and_in_order(read, with_splits, folder):
    records = data.records_of(with_splits, "test")
    inputs, labels = read(copied(with_splits, folder), "test")
    assert (inputs.dtype, labels.dtype) == (np.float32, np.int64)
    assert inputs.tolist() == [list(record["embedding"]) for record in records]
    assert labels.tolist() == [record["label"][0] for record in records]


def test_splits_are_mixed_only_on_request(read, with_splits, embeddings_only):
    with pytest.raises(InputError, match=r"has splits.*'train', 'test'"):
        read(with_splits)
    with pytest.raises(InputError, match="no split 'validation'"):
        read(with_splits, "validation")
    with pytest.raises(InputError, match="It has none"):
        read(embeddings_only, "train")
    assert len(read(with_splits, "all")[0]) == 28


def test_unlabelled_records_are_skipped_or_marked(read, with_splits):
    _, labels = read(with_splits, "train")
    assert len(labels) == 18 and labels.min() == 0
    _, labels = read(with_splits, "train", unlabelled="keep")
    assert labels.tolist() == [
        record.get("label", [-1])[0] for record in data.records_of(with_splits, "train")
    ]


def test_several_labels_are_multi_hot(read, embeddings_only):
    _, labels = read(embeddings_only, unlabelled="keep")
    assert labels.dtype == np.float32
    expected = [[float(n in r.get("label", ())) for n in range(3)] for r in data.records_of(embeddings_only)]
    assert labels.tolist() == expected
    assert read(embeddings_only)[1].tolist() == [row for row in expected if any(row)]


def test_an_unlabelled_split_beside_labelled_ones_is_read_only_on_request(read, tmp_path):
    parts = {"train": (np.eye(2), [(0,), (1,)]), "test": (np.eye(2), [(), ()])}
    prefix = stored.write_labelled(tmp_path / "d", parts, labels=["a", "b"])
    with pytest.raises(InputError, match="unlabelled='keep'"):
        read(prefix, "test")
    assert read(prefix, "test", unlabelled="keep")[1].tolist() == [-1, -1]


@pytest.mark.parametrize("names", [["price"], ["width", "height"]])
def test_targets_come_as_floats_in_place_of_labels(read, tmp_path, output_format, names):
    values = np.array([[1200.5, 2], [np.nan, 3], [-35000, 4], [0, np.nan]])[:, : len(names)]
    parts = {None: (np.eye(4), values)}
    prefix = stored.write_labelled(tmp_path / "d", parts, targets=names, output_format=output_format)
    inputs, targets = read(prefix)
    whole = ~np.isnan(values).any(axis=1)
    assert targets.dtype == np.float32 and inputs.tolist() == np.eye(4)[whole].tolist()
    assert targets.tolist() == values[whole].squeeze().tolist()
    np.testing.assert_array_equal(read(prefix, unlabelled="keep")[1], values.squeeze())
    assert imageshards.load_arrays(prefix).label_names == names
    assert [target.tolist() for _, target in imageshards.load_torch(prefix)] == targets.tolist()


def test_stored_jpegs_are_decoded(read, with_splits, photos):
    images, _ = read(with_splits, "test", feature="image")
    originals = [
        np.asarray(Image.open(photos / r["image_uri"])) for r in data.records_of(with_splits, "test")
    ]
    np.testing.assert_allclose(images, np.array(originals) / 255, atol=1.5 / 255)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_raw_arrays_come_back_as_they_were(tmp_path, dtype):
    values = (np.random.default_rng(0).random((6, 5, 4)) * 200).astype(dtype)
    np.savez(tmp_path / "a.npz", images=values[..., None], labels=np.arange(6))
    prefix = tmp_path / "out/a"
    imageshards.run(input_path=tmp_path / "a.npz", output_path=prefix, records="image", image_encoding="raw")
    for read in (through_tensorflow, through_numpy):
        images, labels = read(prefix)
        np.testing.assert_allclose(
            images[..., 0], values[labels] / (255 if dtype == "uint8" else 1), rtol=1e-6
        )


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_images_of_several_sizes_and_no_labels(tmp_path, encoding):
    for number, size in enumerate([(48, 40), (30, 60), (20, 10)]):
        storage.write(f"{tmp_path}/in/{number}.jpg", data.encoded(data.picture(number, size)))
    prefix = tmp_path / "out/a"
    imageshards.run(input_path=tmp_path / "in", output_path=prefix, records="image", image_encoding=encoding)
    results = []
    for read in (through_tensorflow, through_numpy):
        with pytest.raises(InputError, match="differ in size"):
            read(prefix)
        with pytest.raises(InputError, match="holds no embeddings"):
            read(prefix, feature="embedding")
        images, labels = read(prefix, image_size=(16, 24))
        assert images.shape == (3, 16, 24, 3) and labels.tolist() == [-1] * 3
        results.append(images)
    np.testing.assert_allclose(*results, atol=0.01)
    singles = imageshards.load(prefix, batch_size=None, unlabelled="keep")
    assert {tuple(image.shape) for image, _ in singles} == {(40, 48, 3), (60, 30, 3), (10, 20, 3)}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"feature": "pixels"}, "feature must be"),
        ({"unlabelled": "drop"}, "unlabelled must be"),
        ({"image_size": 8}, "feature='image'"),
        ({"feature": "image", "image_size": (8, 0)}, "image_size must be"),
        ({"feature": "image", "image_size": (8, 8, 3)}, "image_size must be"),
        ({"batch_size": 0}, "batch_size must be"),
    ],
)
def test_wrong_arguments_fail_at_the_call(with_splits, arguments, complaint):
    for reader in (imageshards.load, imageshards.iter_arrays):
        with pytest.raises(InputError, match=complaint):
            reader(with_splits, "train", **arguments)


def test_shuffling_is_seeded_and_new_in_each_epoch(with_splits):
    def epochs(seed):
        dataset = imageshards.load(with_splits, "train", batch_size=18, shuffle=True, repeat=True, seed=seed)
        return [inputs[:, 0].tolist() for inputs, _ in dataset.take(2).as_numpy_iterator()]

    first, second = epochs(1)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(through_numpy(with_splits, "train")[0][:, 0].tolist())
    assert epochs(1) == [first, second] != epochs(2)


def test_keras_is_told_the_number_of_steps(with_splits):
    assert len(imageshards.load(with_splits, "train", batch_size=4)) == 5
    singles = imageshards.load(with_splits, "train", batch_size=None)
    assert singles.label_names == ["cat", "dog", "fox"]
    assert len(singles) == len(list(singles)) == 18
    assert [spec.shape.as_list() for spec in singles.element_spec] == [[16], []]


def test_batches_of_arrays_add_up_to_the_whole(with_splits):
    whole = imageshards.load_arrays(with_splits, "train")
    batches = list(imageshards.iter_arrays(with_splits, "train", batch_size=8))
    assert [len(batch.inputs) for batch in batches] == [8, 8, 2]
    assert np.array_equal(np.concatenate([batch.inputs for batch in batches]), whole.inputs)
    assert [uri for batch in batches for uri in batch.image_uris] == whole.image_uris
    assert whole.image_uris == [r["image_uri"] for r in data.records_of(with_splits, "train") if "label" in r]
    assert whole.label_names == ["cat", "dog", "fox"]


def test_arrays_and_inspect_import_neither_tensorflow_nor_beam(with_splits, tmp_path):
    script = """
import sys, imageshards
from imageshards.cli.main import main
imageshards.load_arrays(sys.argv[1], "test", feature="image")
assert main(["inspect", sys.argv[1], "--tensorboard", sys.argv[2]]) == 0
print(sorted({"tensorflow", "apache_beam", "keras"} & set(sys.modules)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, with_splits, tmp_path], text=True)
    assert printed.splitlines()[-1] == "[]"


def test_a_data_set_in_mid_swap_is_not_read(read, with_splits, tmp_path):
    prefix = copied(with_splits, tmp_path)
    storage.move(data.beside(prefix, "dataset.json"), data.beside(prefix, "tmp/swap.json"))
    with pytest.raises(JobError, match="incomplete"):
        read(prefix, "train")


def test_a_missing_shard_is_named(read, with_splits, tmp_path):
    prefix = copied(with_splits, tmp_path)
    storage.delete(lost := data.shard_paths(prefix, "train")[0])
    with pytest.raises(JobError, match=f"{lost} is missing"):
        read(prefix, "train")


def test_a_damaged_or_exchanged_shard_is_named(with_splits, embeddings_only, tmp_path):
    prefix = copied(with_splits, tmp_path)
    shard = data.shard_paths(prefix, "test")[0]
    storage.write(shard, storage.read(shard)[:-200])
    with pytest.raises(JobError, match=f"{shard} is damaged"):
        through_numpy(prefix, "test")
    storage.copy(data.shard_paths(embeddings_only)[0], shard)
    with pytest.raises(JobError, match=f"{shard} does not hold"):
        through_numpy(prefix, "test")


def test_our_shards_keep_their_splits_without_dataset_json(read, with_splits, tmp_path):
    prefix = copied(with_splits, tmp_path)
    shutil.rmtree(tmp_path / "_pets")
    with pytest.raises(InputError, match="has splits"):
        read(prefix)
    for feature in ("embedding", "image"):
        assert np.array_equal(
            read(prefix, "test", feature=feature)[0], read(with_splits, "test", feature=feature)[0]
        )


def test_the_2017_recipes_shards(read, folder, write_old_shard):
    write_old_shard(f"{folder}/train-00000-of-00003.tfrecord.gz", [(b"a", [2], [1, 2]), (b"b", [], [3, 4])])
    write_old_shard(f"{folder}/train-00001-of-00003.tfrecord.gz", [])
    write_old_shard(f"{folder}/train-00002-of-00003.tfrecord", [(b"c", [0], [5, 6])], packed=True)
    storage.write(f"{folder}/train.csv", b"a,2\n")
    inputs, labels = read(f"{folder}/train")
    assert (inputs.tolist(), labels.tolist()) == ([[1, 2], [5, 6]], [2, 0])


def test_a_second_label_anywhere_makes_old_shards_multi_hot(read, tmp_path, write_old_shard):
    write_old_shard(tmp_path / "old.tfrecord.gz", [(b"a", [0], [1])] * 300 + [(b"b", [3, 1], [2])])
    _, labels = read(tmp_path / "old")
    assert labels[[0, -1]].tolist() == [[1, 0, 0, 0], [0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("shards", "complaint"),
    [
        ({}, "no data set"),
        ({"x-00000-of-00002.tfrecord.gz": [1]}, "1 of its 2 shards"),
        ({"x1-00000-of-00001.tfrecord.gz": [1], "x2-00000-of-00001.tfrecord.gz": [1]}, "several data sets"),
        ({"x-00000-of-00002.tfrecord.gz": [1], "x-00001-of-00002.tfrecord.gz": [1, 2]}, "1 and 2 floats"),
        ({"x.tfrecord": []}, "of another kind"),
    ],
)
def test_shards_that_are_not_one_whole_data_set(tmp_path, write_old_shard, shards, complaint):
    for name, floats in shards.items():
        write_old_shard(tmp_path / name, [(b"a", [0], floats)])
    with pytest.raises(InputError, match=complaint):
        imageshards.load_arrays(tmp_path / "x")


def test_a_folder_given_for_a_prefix_gets_a_hint(with_splits):
    with pytest.raises(InputError, match=f"There is one at {with_splits}"):
        imageshards.load_arrays(Path(with_splits).parent)
