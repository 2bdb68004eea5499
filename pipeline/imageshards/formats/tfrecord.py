"""Gzipped TFRecords of `tf.train.Example`, encoded directly: no TensorFlow, and no Python for each float."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from imageshards.columns import MISSING, element_type
from imageshards.formats.base import Damaged, OutputFormat, raw_dtype
from imageshards.formats.framing import framed, gzipped, read_records
from imageshards.records import Record, RecordSpec, StoredImage
from imageshards.rows import Value

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
# An Example's floats have 32 bits, too few for a time or a position. A second feature has all 64.
EXACT = "/float64_bits"


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@functools.lru_cache(4096)
def _head(field: int, length: int) -> bytes:
    return bytes((field << 3 | 2, length)) if length < 0x80 else bytes([field << 3 | 2]) + _varint(length)


def _feature(name: str, kind: int, *values: bytes) -> bytes:
    """Numbers come packed, as one value."""
    parts = [part for value in values for part in (_head(1, len(value)), value)]
    # From the inside out, so that a large value is copied once.
    length, key = sum(map(len, parts)), name.encode()
    head = _head(kind, length)
    head = _head(1, len(key)) + key + _head(2, len(head) + length) + head
    return b"".join([_head(1, len(head) + length), head, *parts])


@functools.lru_cache(4096)
def _integers(name: str, values: tuple[int, ...]) -> bytes:
    return _feature(name, _INT64_LIST, b"".join([_varint(value % (1 << 64)) for value in values]))


def _floats(name: str, values: Any) -> bytes:
    return _feature(name, _FLOAT_LIST, np.asarray(values, "<f4").tobytes())


def _column(name: str, kind: str, value: Value) -> bytes:
    kind = element_type(kind) or kind
    listed = value if isinstance(value, tuple) else (value,)
    values: list[Any] = [MISSING[kind] if one is None else one for one in listed]
    if kind in ("int64", "bool"):
        return _integers(name, tuple(values))
    if kind == "float64":
        exact = np.array(values, np.float64)
        with np.errstate(over="ignore"):
            return _floats(name, exact) + _integers(name + EXACT, tuple(exact.view(np.int64).tolist()))
    return _feature(name, _BYTES_LIST, *(one.encode() if kind == "string" else one for one in values))


def embedding_features(vector: np.ndarray) -> bytes:
    return _floats("embedding", vector)


def image_features(image: StoredImage) -> bytes:
    sides = [_integers(side, (getattr(image, side),)) for side in ("height", "width", "depth")]
    return b"".join([*sides, _feature("image_raw", _BYTES_LIST, image.data)])


def serialise(record: Record, columns: Mapping[str, str]) -> bytes:
    features = [_feature("image_uri", _BYTES_LIST, record.uri.encode(errors="surrogateescape"))]
    if record.label_ids:
        features.append(_integers("label", record.label_ids))
    for name, kind in columns.items():
        if (value := record.columns[name]) is not None:
            features.append(_column(name, kind, value))
    if record.embedding is not None:
        features.append(embedding_features(record.embedding))
    if record.image:
        features.append(image_features(record.image))
    return b"".join([_head(1, sum(map(len, features))), *features])


def _parse_embedding(values: Any) -> np.ndarray:
    # However they came, they are written back packed, which NumPy reads with no Python for each float.
    values.DiscardUnknownFields()
    return np.frombuffer(values.SerializeToString()[-4 * len(values.value) :], "<f4")


def _parse_image(features: dict[str, Any]) -> StoredImage | None:
    try:
        data = features["image_raw"].bytes_list.value[0]
        height, width, depth = (features[name].int64_list.value[0] for name in ("height", "width", "depth"))
    except (KeyError, IndexError):
        return None
    return StoredImage(data, height, width, depth, raw_dtype(data, height, width, depth))


def _parse_column(features: dict[str, Any], name: str, kind: str) -> Value:
    element = element_type(kind)
    floats = (element or kind) == "float64"
    if (feature := features.get(name + EXACT if floats else name)) is None:
        return None
    values = [*feature.bytes_list.value, *feature.int64_list.value]
    if floats:
        values = np.array(values, np.int64).view(np.float64).tolist()
    decode: Any = {"string": bytes.decode, "bool": bool}.get(element or kind)
    values = list(map(decode, values)) if decode else values
    return tuple(values) if element else next(iter(values), None)


def parse(serialised: bytes, columns: Mapping[str, str]) -> Record:
    """Raises `Damaged` for bytes that are not an Example."""
    from imageshards.formats.protos import DecodeError, Example

    try:
        example = Example.FromString(serialised)
    except DecodeError as error:
        raise Damaged("it holds something other than tf.train.Example") from error
    features = {entry.key: entry.value for entry in example.features.feature}
    uris = features["image_uri"].bytes_list.value if "image_uri" in features else ()
    labels = features["label"].int64_list.value if "label" in features else ()
    floats = features["embedding"].float_list if "embedding" in features else None
    return Record(
        uris[0].decode(errors="surrogateescape") if uris else "",
        tuple(sorted({label for label in labels if label >= 0})),  # some writers put -1 for no label
        _parse_embedding(floats) if floats is not None and floats.value else None,
        _parse_image(features),
        columns={name: _parse_column(features, name, kind) for name, kind in columns.items()},
    )


class TFRecord(OutputFormat):
    suffix = ".tfrecord.gz"
    foreign_suffix = r"(\.tfrecords?)?(\.gz)?"
    names_labels = has_card = False
    our_reader = "load"

    def write(self, file: BinaryIO, records: Iterable[Record], spec: RecordSpec, name: str) -> None:
        gzipped(file, (framed(serialise(record, spec.columns)) for record in records))

    def read(self, path: str, spec: RecordSpec) -> Iterator[Record]:
        return (parse(serialised, spec.columns) for serialised in read_records(path))
