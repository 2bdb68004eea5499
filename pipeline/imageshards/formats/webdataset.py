"""WebDataset: tar files in which the members of a record follow one another and share a key."""

import base64
import io
import itertools
import json
import math
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from imageshards import storage
from imageshards.columns import element_type
from imageshards.formats.base import Damaged, OutputFormat, ShardsOnDisk
from imageshards.formats.objects import as_lists, from_lists, image_id
from imageshards.records import Record, RecordSpec, StoredImage

_END = bytes(2 * tarfile.BLOCKSIZE)
_BLANK = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
_MODE_AND_OWNER, _TIME, _REST = _BLANK[100:124], _BLANK[136:148], _BLANK[154:]
_CHECKSUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _BLANK[156:])


def _header(name: str, size: int) -> bytes:
    """As `tarfile` writes it, in a tenth of the time. Our names and sizes fit in their fields."""
    named, sized = name.encode(), b"%011o\0" % size
    checksum = b"%06o" % (_CHECKSUM + sum(named) + sum(sized))
    return b"".join([named.ljust(100, b"\0"), _MODE_AND_OWNER, sized, _TIME, checksum, _REST])


def _npy(values: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def _to_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_to_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _from_json(value: Any, kind: str) -> Any:
    if isinstance(value, list):
        return tuple(_from_json(one, element_type(kind) or kind) for one in value)
    return base64.b64decode(value) if kind == "bytes" and value is not None else value


def _members(record: Record, spec: RecordSpec) -> Iterator[tuple[str, bytes]]:
    """Every record of a data set has the same members, as readers expect."""
    ids = record.label_ids
    about = {"image_uri": record.uri, "labels": [spec.labels[label] for label in ids], "label_ids": ids}
    if image := record.image:
        about |= {"height": image.height, "width": image.width}  # type: ignore[dict-item]
        if spec.image_encoding == "jpeg":
            yield "jpg", image.data
        else:
            pixels = np.frombuffer(image.data, image.dtype)
            yield "image.npy", _npy(pixels.reshape(image.height, image.width, image.depth))
    if record.mask:
        yield "mask.png", record.mask.data
    if spec.objects and spec.objects.boxes:
        about |= {"image_id": image_id(record.uri), "objects": as_lists(record, spec.objects)}  # type: ignore[dict-item]
    if record.embedding is not None:
        yield "npy", _npy(record.embedding)
    if spec.labels and not spec.multi_label:
        yield "cls", str(max(ids, default=-1)).encode()
    if spec.captions:
        caption = record.columns["caption"]
        yield "txt", ("" if caption is None else str(caption)).encode()
    yield "json", json.dumps(about | {name: _to_json(record.columns[name]) for name in spec.columns}).encode()


def _record(members: dict[str, bytes], spec: RecordSpec) -> Record:
    about = json.loads(members["json"])
    image = StoredImage(members["jpg"], about["height"], about["width"]) if "jpg" in members else None
    if "image.npy" in members:
        pixels = np.load(io.BytesIO(members["image.npy"]))
        height, width, depth = pixels.shape
        image = StoredImage(pixels.tobytes(), height, width, depth, pixels.dtype.name)
    embedding = np.load(io.BytesIO(members["npy"])) if "npy" in members else None
    columns = {name: _from_json(about[name], kind) for name, kind in spec.columns.items()}
    mask = (
        StoredImage(members["mask.png"], about["height"], about["width"], 1)
        if "mask.png" in members
        else None
    )
    objects = from_lists(about.get("objects")) if spec.objects else None
    uri, ids = about["image_uri"], tuple(about["label_ids"])
    return Record(uri, ids, embedding, image, mask, columns=columns, objects=objects)


def _files(archive: Any) -> Iterator[tuple[str, str, bytes]]:
    while member := archive.next():
        archive.members.clear()  # it would keep every header
        key, _, extension = member.name.partition(".")
        yield key, extension, archive.extractfile(member).read()


def _declared(kind: str) -> dict[str, Any]:
    """A kept column's type in a card. Bytes are text in JSON."""
    scalar = (element_type(kind) or kind).replace("bytes", "string")
    return {"sequence" if element_type(kind) else "dtype": scalar}


def _declared_objects(spec: RecordSpec) -> list[dict[str, Any]]:
    assert spec.objects
    lists: dict[str, Any] = {
        "bbox": {"list": "float32"},
        "category": {"class_label": {"names": spec.class_names}},
    }
    lists |= {"area": "float32", "iscrowd": "bool", "difficult": "bool"}
    if spec.objects.masks:
        lists["segmentation"] = [{"name": "size", "list": "int64"}, {"name": "counts", "dtype": "string"}]
    if spec.objects.keypoints:
        lists["keypoints"] = {"list": "float32"}
    return [{"name": name, "list": kind} for name, kind in lists.items()]


class WebDataset(OutputFormat):
    suffix = ".tar"
    foreign_suffix = r"\.tar"
    counts_file = "sizes.json"  # for open_clip

    def write(self, file: BinaryIO, records: Iterable[Record], spec: RecordSpec, name: str) -> None:
        for number, record in enumerate(records):
            pieces: list[bytes] = []
            # A key ends at its first dot, so a file's own name cannot be one.
            for extension, data in _members(record, spec):
                pieces += _header(f"{name}-{number:07d}.{extension}", len(data)), data
                pieces.append(bytes(-len(data) % tarfile.BLOCKSIZE))
            file.write(b"".join(pieces))
        file.write(_END)

    def read(self, path: str, spec: RecordSpec) -> Iterator[Record]:
        with storage.open_read(path) as file:
            try:
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    for _, files in itertools.groupby(_files(archive), lambda member: member[0]):
                        yield _record({extension: data for _, extension, data in files}, spec)
                    # tarfile takes a damaged header, or none, for the end.
                    file.seek(archive.offset)
                    if file.read(len(_END)) != _END:
                        raise EOFError("it breaks off")
            except Exception as error:  # nothing checks a member's bytes, so its parser may raise anything
                if isinstance(error, storage.StorageError | MemoryError):
                    raise
                raise Damaged(f"it is not a whole WebDataset shard of ours ({error!r})") from error

    def stored_as(self, field: str, spec: RecordSpec) -> str | None:
        members = {"label": "json.label_ids" if spec.multi_label else "cls", "embedding": "npy"}
        members |= {"mask": "mask.png"} if spec.objects else {}
        if spec.image_encoding:
            members |= {"image_raw": "jpg" if spec.image_encoding == "jpeg" else "image.npy", "depth": ""}
        return members.get(field, f"json.{field}") or None

    def card_features(self, spec: RecordSpec) -> list[dict[str, Any]]:
        """`datasets` would guess the types from five records, and fail on a column that those lack."""
        about = {"image_uri": "string", "labels": "list<string>", "label_ids": "list<int64>"}
        members: dict[str, Any] = {}
        if spec.image_encoding:
            about |= {"height": "int64", "width": "int64"}
            pixels = {"sequence": {"sequence": {"sequence": "float32"}}}
            members |= {"jpg": {"dtype": "image"}} if spec.image_encoding == "jpeg" else {"image.npy": pixels}
        if spec.dimension:
            members["npy"] = {"sequence": "float32"}
        if spec.labels and not spec.multi_label:
            members["cls"] = {"dtype": {"class_label": {"names": spec.class_names}}}
        if spec.captions:
            members["txt"] = {"dtype": "string"}
        fields = [{"name": name, **_declared(kind)} for name, kind in {**about, **spec.columns}.items()]
        if spec.objects and spec.objects.boxes:
            fields += [
                {"name": "image_id", "dtype": "int64"},
                {"name": "objects", "struct": _declared_objects(spec)},
            ]
        if spec.objects and spec.objects.class_mask:
            members["mask.png"] = {"dtype": "image"}
        members |= {
            "json": {"struct": fields},
            "__key__": {"dtype": "string"},
            "__url__": {"dtype": "string"},
        }
        return [{"name": name, **kind} for name, kind in members.items()]

    def usage(self, dataset: ShardsOnDisk) -> list[str]:
        stem, count = next(iter(dataset.shards.values()))
        shards = f"{stem}-{{00000..{count - 1:05d}}}-of-{count:05d}.tar"
        return [
            "import webdataset",
            f"dataset = webdataset.WebDataset({shards!r}, shardshuffle=100).decode('pil')",
        ]
