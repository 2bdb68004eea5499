import gzip
import io
import random
import struct

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import imageshards
from imageshards import InputError, storage
from imageshards.images import ImageSpec
from imageshards.inputs import find_picture, row_at
from imageshards.inputs.containers import arrays
from imageshards.rows import Unusable
from support import data
from support.inputs import read

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def npz(**named):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **named)
    return buffer.getvalue()


def raw_records(input_path, prefix, **flags):
    summary = imageshards.run(
        input_path=input_path, output_path=prefix, records="image", image_encoding="raw", **flags
    )
    return summary, sorted(data.records_of(prefix), key=lambda record: int(record["image_uri"].split("#")[1]))


def test_mnist_comes_back_pixel_for_pixel(shared_data, tmp_path):
    summary, records = raw_records(shared_data / "mnist", tmp_path / "out")
    images = shared_data / "mnist" / "t10k-images-idx3-ubyte.gz"
    labels = gzip.decompress((shared_data / "mnist" / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    assert b"".join(record["image_raw"] for record in records) == gzip.decompress(images.read_bytes())[16:]
    assert [record["label"] for record in records] == [[label] for label in labels]
    assert records[7]["image_uri"] == f"{images}#7"
    assert summary.image == {"encoding": "raw", "dtype": "uint8", "shape": [28, 28, 1]}


def test_a_cifar_batch_comes_back_pixel_for_pixel_with_its_class_names(tmp_path):
    images = np.random.default_rng(1).integers(0, 256, (3, 32, 32, 3), np.uint8)
    planes = [image[..., 0].tobytes() + image[..., 1].tobytes() + image[..., 2].tobytes() for image in images]
    (tmp_path / "data_batch_1.bin").write_bytes(
        b"\x02" + planes[0] + b"\x00" + planes[1] + b"\x01" + planes[2]
    )
    (tmp_path / "batches.meta.txt").write_text("airplane\nautomobile\nbird\n\n")
    summary, records = raw_records(tmp_path / "data_batch_1.bin", tmp_path / "out/cifar")
    assert [record["image_raw"] for record in records] == [image.tobytes() for image in images]
    assert [record["label"] for record in records] == [[2], [0], [1]]
    assert summary.labels == ["airplane", "automobile", "bird"]


def test_floats_stay_floats_and_are_embedded_as_their_bytes_would_be(tmp_path, tiny_model):
    (tmp_path / "f.npz").write_bytes(npz(images=PIXELS / 255))
    (tmp_path / "b.npz").write_bytes(npz(images=PIXELS))
    embeddings = []
    for name in "bf":
        prefix = tmp_path / "out" / name
        summary = imageshards.run(
            input_path=tmp_path / f"{name}.npz",
            output_path=prefix,
            records="both",
            image_encoding="raw",
            model=tiny_model,
        )
        records = [record for _, record in sorted(data.by_uri(prefix).items())]
        embeddings.append([record["embedding"] for record in records])
    assert summary.image["dtype"] == "float32"
    assert records[2]["image_raw"] == (PIXELS[2] / 255).astype("<f4").tobytes()
    assert embeddings[0] == embeddings[1]


def test_idx_pairs_in_a_folder_are_splits_and_either_file_names_the_pair(folder):
    for part, pack, end in (("train", gzip.compress, ".gz"), ("t10k", bytes, "")):
        storage.write(f"{folder}/{part}-images-idx3-ubyte{end}", pack(idx(PIXELS[:2, ..., 0].copy())))
        storage.write(f"{folder}/{part}-labels-idx1-ubyte{end}", pack(idx(np.array([7, 2], np.uint8))))
    assert [(row.split, *row.labels) for row in read(folder)] == [
        ("test", "7"),
        ("test", "2"),
        ("train", "7"),
        ("train", "2"),
    ]
    alone = read(f"{folder}/t10k-labels-idx1-ubyte")
    assert [(row.uri, row.split) for row in alone] == [
        (f"{folder}/t10k-images-idx3-ubyte#{n}", None) for n in (0, 1)
    ]


@pytest.mark.parametrize(
    ("named", "labels", "splits"),
    [
        ({"images": PIXELS, "labels": np.arange(6)}, "012345", {None}),
        ({"X": PIXELS.astype(np.int64), "y": np.arange(6.0)}, "012345", {None}),
        ({"arr_0": np.asfortranarray(PIXELS), "arr_1": np.array(list("abcdef"))}, "abcdef", {None}),
        ({"data": PIXELS.transpose(0, 3, 1, 2), "target": np.eye(6, dtype=int)[::-1]}, "543210", {None}),
        (
            {"x_test": PIXELS[4:], "y_test": [[4], [5]], "x_train": PIXELS[:4], "y_train": np.arange(4)},
            "012345",
            {"train", "test"},
        ),
    ],
)
def test_npz_layouts(folder, named, labels, splits):
    storage.write(f"{folder}/a.npz", npz(**named))
    rows = read(f"{folder}/a.npz")
    assert "".join(row.labels[0] for row in rows) == labels
    assert {row.split for row in rows} == splits
    assert np.array_equal([np.asarray(find_picture(row, folder).picture.image()) for row in rows], PIXELS)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("an array was unpickled",)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.npz", npz(images=PIXELS, labels=np.array([Trap()] * 6)), "pickled"),
        ("a.npz", npz(images=PIXELS, labels=np.arange(5)), "6 images and labels of shape"),
        ("a.npz", npz(images=PIXELS, labels=np.arange(6) / 7), "whole number"),
        ("a.npz", npz(images=PIXELS.reshape(6, -1)), "height, width"),
        ("a.npz", npz(images=PIXELS, kinds=np.arange(6)), "not clear which"),
        ("a.npz", npz(images=PIXELS)[:200], "cut short"),
        ("images-idx3-ubyte", idx(PIXELS)[:-1], "promises 630 bytes"),
        ("test_batch.bin", bytes(3074), "not a whole CIFAR-10 batch"),
        ("data_batch_1", b"\x80\x02}q\x01(U\x04data", "pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_array_file_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words):
        read(tmp_path / name)


@given(
    st.sampled_from([("a.npz", npz(images=PIXELS, labels=np.arange(6))), ("a-idx3-ubyte", idx(PIXELS))]),
    st.data(),
)
def test_a_damaged_array_file_is_read_or_refused_and_never_crashes(tmp_path_factory, file, draw):
    name, content = file[0], bytearray(file[1])
    content[draw.draw(st.integers(4, len(content) - 1))] ^= draw.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content)
    try:
        assert len(read(path)) == 6
    except InputError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("bad.npz#0", b"not an archive", "corrupt"),
        ("bad.npz#0", b"", "corrupt"),
        ("bad.npz#0", npz(images=np.array([Trap()])), "corrupt"),
        ("bad-idx3-ubyte#0", idx(PIXELS)[:-1], "corrupt"),
        ("bad.bin#0", b"short", "corrupt"),
        ("good.npz#6", npz(images=PIXELS), "not_found"),
        ("good.npz#-1", npz(images=PIXELS), "not_found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_in_a_bad_array_file_is_that_rows_fault(tmp_path, name, content, reason):
    (tmp_path / name.partition("#")[0]).write_bytes(content)
    with pytest.raises(Unusable) as problem:
        find_picture(row_at(name, str(tmp_path)), str(tmp_path))
    assert problem.value.reason == reason and name.partition("#")[0] in problem.value.detail


def test_many_array_files_are_each_unpacked_once_and_hold_no_descriptors(tmp_path, monkeypatch):
    for number in range(512):
        np.savez(tmp_path / f"{number}.npz", images=np.full((2, 2, 2), number % 256, np.uint8))
    opened, image_arrays = [], arrays.image_arrays
    monkeypatch.setattr(arrays, "image_arrays", lambda path: opened.append(path) or image_arrays(path))
    before = psutil.Process().num_fds()
    for number in random.Random(0).choices(range(512), k=2000):
        picture = find_picture(row_at(f"{number}.npz#1", str(tmp_path)), str(tmp_path)).picture
        assert picture.stored(ImageSpec("raw")).data == bytes([number % 256] * 4)
    assert len(opened) == len(set(opened))
    assert psutil.Process().num_fds() <= before + 1
