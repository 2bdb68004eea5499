"""Files of bare pixels: IDX (MNIST), CIFAR-10's binary batches, and NumPy's npz."""

import contextlib
import math
import mmap
import re
import struct
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import google_crc32c
import numpy as np
from more_itertools import consume

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError, JobError
from imageshards.images import ArrayPicture
from imageshards.inputs.base import FetchedImage, File, FileKind, ImageRequest, Reading
from imageshards.inputs.dictionary import read_dictionary
from imageshards.inputs.packed import reading
from imageshards.inputs.split_words import splits_of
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


# A process's unpacked arrays are dropped once they are more than both of these.
_MOST_FILES, _MOST_BYTES = 256, 4 << 30
_ROWS_IN_A_STREAM = 4096
SIDES = ("height", "width", "depth")  # the columns that give the shape of raw pixels in a shard


def value_range(images: np.ndarray) -> tuple[float, float]:
    if images.dtype == np.uint8 or not len(images):
        return 0, 255
    low, high = np.inf, -np.inf
    step = max(1, (1 << 22) // images[0].size)
    for start in range(0, len(images), step):
        values = images[start : start + step]
        if (finite := values[np.isfinite(values)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    usual = [(0, 1), (-1, 1), (0, 255)] + ([(0, 65535)] if images.dtype.kind != "f" else [])
    fitting = (pair for pair in usual if pair[0] <= low and high <= pair[1])
    return next(fitting, (low, max(high, low + 1)))


def raw_picture(data: bytes, height: Any, width: Any, depth: Any) -> ArrayPicture | None:
    """Pixels as `--image_encoding raw` stores them. None if `data` has another length."""
    shape = (height, width, depth)
    if all(isinstance(side, int) and side > 0 for side in shape) and depth in (1, 3, 4):
        for dtype in ("u1", "<f4"):
            if len(data) == height * width * depth * np.dtype(dtype).itemsize and data[:3] != b"\xff\xd8\xff":
                values = np.frombuffer(data, dtype).reshape(shape)
                return ArrayPicture(values, *value_range(values))
    return None


@dataclass(frozen=True)
class _UnpackedArray:
    array: ImageArray
    offset: int
    black: float
    white: float


class _Scratch:
    """Unpacked arrays, end to end in one nameless file: they cost no memory, and one descriptor in all."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self._file = tempfile.TemporaryFile(dir=storage.temporary_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.files: dict[str, list[_UnpackedArray] | str] = {}  # or what is wrong with the file

    @property
    def is_full(self) -> bool:
        return len(self.files) > _MOST_FILES and self._file.tell() > _MOST_BYTES

    def images(self, array: ImageArray, offset: int) -> np.ndarray:
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return array.arrange(array.images.over(mapped, offset))

    def _add(self, array: ImageArray) -> _UnpackedArray:
        offset = self._file.tell()
        try:
            self._file.writelines(array.images.pieces())
            self._file.flush()
        except OSError as error:
            raise JobError(
                f"cannot unpack an array file in {storage.temporary_folder()}: {error}. Free some space "
                "there, or set TMPDIR to another folder."
            ) from error
        return _UnpackedArray(array, offset, *value_range(self.images(array, offset)))

    def unpack(self, path: str) -> None:
        try:
            self.files[path] = [self._add(array) for array in image_arrays(path) if array.images.shape[0]]
        except InputError as error:
            self.files[path] = str(error)


def _label_names(labels: np.ndarray, path: str) -> Iterator[tuple[str, ...]]:
    is_table = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif"
    if is_table and np.isin(labels, (0, 1)).all():
        return (tuple(map(str, np.flatnonzero(row))) for row in labels)
    if labels.size == len(labels):
        flat = labels.reshape(-1)
        if flat.dtype.kind in "US":
            texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in flat)
            return ((" ".join(text.split()),) if text.strip() else () for text in texts)
        if flat.dtype.kind in "bui" or (flat.dtype.kind == "f" and (np.nan_to_num(flat) % 1 == 0).all()):
            return ((str(int(item)),) if np.isfinite(item) else () for item in flat)
    raise InputError(
        f"{path} has labels of type {labels.dtype} and shape {labels.shape}. "
        "Save one whole number or name for each image, or rows of zeros and ones."
    )


class ArrayFiles(FileKind):
    name, layout, starts_at_once = "array", "arrays", False
    file_names = re.compile(r".*(\.npz|_batch(_\d+)?\.bin(\.gz)?|idx\d[^/]*ubyte(\.gz)?)")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scratch: _Scratch | None = None

    def matches(self, path: str, head: bytes) -> bool:
        return format_of(path, head) is not None

    def choose(self, paths: Sequence[str]) -> Sequence[str]:
        """The files that hold images, each once. A file of labels stands for its file of images."""
        found: dict[str, str] = {}
        for path in paths:
            labels = not format_of(path, b"") and format_at(path) == "idx labels"
            images = idx_partner(path, to_labels=False) if labels else path
            if images is None:
                raise InputError(f"{path} holds labels, and no file of images is beside it.")
            found.setdefault(images.removesuffix(".gz"), images)  # torchvision keeps both forms
        return list(found.values())

    def splits_of(self, names: Sequence[str]) -> dict[str, str]:
        spelled = {n: n.replace("t10k", "test").replace("data_batch", "train") for n in names}
        # EMNIST and others run the word into their own name.
        spaced = {name: re.sub("(train|test)", r"-\1-", text) for name, text in spelled.items()}
        found = splits_of(list(spaced.values()))
        return {name: found[text] for name, text in spaced.items() if text in found}

    def class_names(self, file: File) -> tuple[str, ...] | None:
        names = storage.join(storage.parent(file.path), "batches.meta.txt")
        return (
            read_dictionary(names) if format_of(file.path, b"") == "cifar" and storage.exists(names) else None
        )

    def read(self, file: File) -> Reading:
        return self._rows(file, checked=True)

    def sample(self, file: File) -> Reading:
        return self._rows(file, checked=False)

    def _rows(self, file: File, checked: bool) -> Reading:
        file.settings.refuse_columns("an array file")
        index = 0
        for array in image_arrays(file.path):
            if checked:  # a damaged header may promise billions of images
                consume(array.images.pieces())
            if array.labels is None:
                yield Counts(warnings={f"No labels were found for {file.path}."})
            found = _label_names(array.labels(), file.path) if array.labels else None
            for _ in range(array.images.shape[0]):
                # With many files, each worker should have to unpack only some.
                stream = f"{file.path}@{index // _ROWS_IN_A_STREAM}" if file.among > _MOST_FILES else None
                fields = {"labels": next(found) if found else (), "split": array.split, "stream": stream}
                yield self.member_row(file, str(index), (), line=index, numbered=True, **fields)
                index += 1

    def _unpacked(self, path: str, run_id: str) -> tuple[_Scratch, list[_UnpackedArray] | str]:
        with self._lock:
            scratch = self._scratch
            if not scratch or scratch.run_id != run_id or (path not in scratch.files and scratch.is_full):
                scratch = self._scratch = _Scratch(run_id)
            if path not in scratch.files:
                scratch.unpack(path)
            return scratch, scratch.files[path]

    def fetch(self, request: ImageRequest) -> FetchedImage:
        index = request.number()
        scratch, parts = self._unpacked(request.path, request.run_id)
        if isinstance(parts, str):
            raise InputError(parts)
        for part in parts:
            if index < (count := part.array.images.shape[0]):
                values = np.array(scratch.images(part.array, part.offset)[index], order="C")
                # By content, so that adding to a file does not make its other images new.
                checksum = google_crc32c.value(values.tobytes())
                version = f"{checksum:08x}:{values.dtype}{values.shape}:{part.black}:{part.white}"
                known = version == request.known_version
                return FetchedImage(version, None if known else ArrayPicture(values, part.black, part.white))
            index -= count
        raise request.missing()
