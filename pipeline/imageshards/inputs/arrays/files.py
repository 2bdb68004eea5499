"""The array formats: IDX (MNIST), CIFAR-10's binary batches, and NumPy's npz."""

import contextlib
import math
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import numpy as np

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.packed import reading
from imageshards.rows import SPLITS, split_named

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CIFAR_RECORD = np.dtype([("label", "u1"), ("image", "u1", (3, 32, 32))])
_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "pixels"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, of which only the header has been read."""

    open: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]
    header: int  # bytes
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool = False

    def pieces(self) -> Iterator[bytes]:
        size, expected = 0, math.prod(self.shape) * self.dtype.itemsize
        with self.open() as stream:
            stream.read(self.header)
            while size <= expected and (piece := stream.read(1 << 20)):
                size += len(piece)
                yield piece
            if size != expected:
                has = f"{size:,}" if size < expected else "more"
                raise ValueError(f"its header promises {expected:,} bytes of data, and it has {has}")

    def over(self, buffer: Any, offset: int = 0) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, buffer, offset, order="F" if self.fortran else "C")

    def load(self) -> np.ndarray:
        return self.over(b"".join(self.pieces()))


@dataclass(frozen=True)
class ImageArray:
    """Images that lie together in a file."""

    images: StoredArray
    arrange: Callable[[np.ndarray], np.ndarray]  # into [N, H, W, C]
    labels: Callable[[], np.ndarray] | None = None
    split: str | None = None


def format_of(path: str, head: bytes) -> str | None:
    """One of idx, idx labels, cifar and npz; None for any other file."""
    if re.search(r"\.bin(\.gz)?$", path):
        return "cifar"
    if len(head) >= 8 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES and 1 <= head[3] <= 4:
        return "idx labels" if head[3] == 1 else "idx"
    first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return "npz" if path.endswith(".npz") or (head[:2] == b"PK" and first_member.endswith(b".npy")) else None


def format_at(path: str) -> str | None:
    with reading(path) as stream:
        return format_of(path, stream.read(512))


def _image_array(images: StoredArray, labels: StoredArray | None, what: str) -> ImageArray:
    shape, load = images.shape, labels.load if labels else None
    if labels and labels.shape[:1] != shape[:1]:
        raise InputError(f"{what} has {math.prod(shape[:1]):,} images and labels of shape {labels.shape}.")
    if images.dtype.kind in "buif" and all(shape[1:]):
        if len(shape) == 3:
            return ImageArray(images, lambda values: values[..., np.newaxis], load)
        if len(shape) == 4 and shape[3] in (1, 3, 4):
            return ImageArray(images, lambda values: values, load)
        if len(shape) == 4 and shape[1] in (1, 3, 4):
            return ImageArray(images, lambda values: values.transpose(0, 2, 3, 1), load)
    raise InputError(
        f"{what} is {images.dtype} of shape {shape}. Save images as numbers of shape "
        "[N, height, width] or [N, height, width, channels]."
    )


def _stored_idx(path: str) -> StoredArray:
    with reading(path) as stream:
        _, code, dimensions = struct.unpack(">HBB", stream.read(4))
        if code not in _IDX_TYPES:
            raise ValueError("it does not start as an IDX file does")
        shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
    return StoredArray(partial(reading, path), 4 + 4 * dimensions, np.dtype(_IDX_TYPES[code]), shape)


def idx_partner(path: str, to_labels: bool) -> str | None:
    """The other file of an IDX pair, which is named alike."""
    folder, _, name = path.rpartition("/")
    words = ("images", "labels") if to_labels else ("labels", "images")
    other = re.sub(r"idx\d", "idx1" if to_labels else "idx3", name.replace(*words)).removesuffix(".gz")
    if other == name.removesuffix(".gz"):
        return None
    return next(filter(storage.exists, (f"{folder}/{other}", f"{folder}/{other}.gz")), None)


def _idx(path: str) -> list[ImageArray]:
    labels = idx_partner(path, to_labels=True)
    return [_image_array(_stored_idx(path), _stored_idx(labels) if labels else None, path)]


def _cifar(path: str) -> list[ImageArray]:
    size, whole = _CIFAR_RECORD.itemsize, True
    found = bytearray()
    with reading(path) as stream:
        while piece := stream.read(1024 * size):
            found += piece[::size]
            whole = len(piece) % size == 0
    if not whole or max(found, default=0) > 9:
        raise InputError(
            f"{path} is not a whole CIFAR-10 batch: records of 3,073 bytes, each led by a label up to 9."
        )
    records = StoredArray(partial(reading, path), 0, _CIFAR_RECORD, (len(found),))
    return [ImageArray(records, lambda rows: rows["image"].transpose(0, 2, 3, 1), lambda: np.array(found))]


@contextlib.contextmanager
def _member(path: str, name: str) -> Iterator[IO[bytes]]:
    with reading(path) as stream:
        try:
            with zipfile.ZipFile(stream).open(name + ".npy") as member:
                yield member
        except (NotImplementedError, RuntimeError) as error:  # an unknown compression, or a password
            raise ValueError(error) from error


def _stored_npy(path: str, name: str) -> StoredArray:
    with _member(path, name) as member:
        old = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read_header(member)
        if dtype.hasobject:
            raise InputError(
                f"{name!r} in {path} is pickled, and is never opened. Save it as numbers or text."
            )
        return StoredArray(partial(_member, path, name), member.tell(), dtype, shape, fortran)


def _npz_pairs(names: list[str], path: str) -> dict[str | None, dict[str, str]]:
    """For each split, the names of its "images" and "labels" arrays."""
    if names in (["arr_0"], ["arr_0", "arr_1"]) or len(names) == 1:
        return {None: dict(zip(("images", "labels"), names, strict=False))}
    pairs: dict[str | None, dict[str, str]] = {}
    clash = False
    for name in names:
        words = set(re.findall("[a-z0-9]+", name.lower()))
        split = next(filter(None, map(split_named, words)), None)
        rest = {word for word in words if not split_named(word)}
        role = "images" if rest <= _IMAGE_WORDS else "labels" if rest <= _LABEL_WORDS else None
        if role:
            clash |= pairs.setdefault(split, {}).setdefault(role, name) != name
    used = sum(map(len, pairs.values()))
    lost_labels = used < len(names) and not any("labels" in pair for pair in pairs.values())
    if clash or lost_labels or not pairs or any("images" not in pair for pair in pairs.values()):
        raise InputError(
            f"{path}: it is not clear which of {', '.join(names) or 'no arrays'} are images and labels. "
            "Name them images and labels, or x_train, y_train, x_test and y_test."
        )
    return {split: pairs[split] for split in (None, *SPLITS) if split in pairs}


def _npz(path: str) -> list[ImageArray]:
    with reading(path) as stream:
        names = [name[:-4] for name in zipfile.ZipFile(stream).namelist() if name.endswith(".npy")]
    pairs, arrays = _npz_pairs(names, path), []
    for split, pair in pairs.items():
        labels = _stored_npy(path, pair["labels"]) if "labels" in pair else None
        array = _image_array(_stored_npy(path, pair["images"]), labels, f"{pair['images']!r} in {path}")
        arrays.append(replace(array, split=split if len(pairs) > 1 else None))
    return arrays


def image_arrays(path: str) -> list[ImageArray]:
    if reader := {"idx": _idx, "cifar": _cifar, "npz": _npz}.get(format_at(path) or ""):
        return reader(path)
    raise InputError(f"{path} is not an IDX file of images, a CIFAR-10 batch or an npz file.")
