"""TFRecords of `tf.train.Example`."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from imageshards.columns import MISSING, element_type
from imageshards.formats import detection
from imageshards.formats.base import Damaged, OutputFormat, raw_dtype
from imageshards.formats.features import floats, head, integers, strings
from imageshards.formats.framing import framed, gzipped, read_records
from imageshards.records import Record, RecordSpec, StoredImage
from imageshards.rows import Value

# An Example's floats have 32 bits, too few for a time or a position. A second feature has all 64.
EXACT = "/float64_bits"


def _column(name: str, kind: str, value: Value) -> bytes:
    kind = element_type(kind) or kind
    listed = value if isinstance(value, tuple) else (value,)
    values: list[Any] = [MISSING[kind] if one is None else one for one in listed]
    if kind in ("int64", "bool"):
        return integers(name, tuple(values))
    if kind == "float64":
        exact = np.array(values, np.float64)
        with np.errstate(over="ignore"):
            return floats(name, exact) + integers(name + EXACT, tuple(exact.view(np.int64).tolist()))
    return strings(name, *(one.encode() if kind == "string" else one for one in values))


def embedding_features(vector: np.ndarray) -> bytes:
    return floats("embedding", vector)


def image_features(image: StoredImage) -> bytes:
    sides = [integers(side, (getattr(image, side),)) for side in ("height", "width", "depth")]
    return b"".join([*sides, strings("image_raw", image.data)])


def serialise(record: Record, spec: RecordSpec) -> bytes:
    features = [strings("image_uri", record.uri.encode(errors="surrogateescape"))]
    if record.label_ids:
        features.append(integers("label", record.label_ids))
    for name, kind in spec.columns.items():
        if (value := record.columns[name]) is not None:
            features.append(_column(name, kind, value))
    if record.embedding is not None:
        features.append(embedding_features(record.embedding))
    if spec.objects:
        features += detection.features_of(record, spec)
    elif record.image:
        features.append(image_features(record.image))
    return b"".join([head(1, sum(map(len, features))), *features])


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
    is_float = (element or kind) == "float64"
    if (feature := features.get(name + EXACT if is_float else name)) is None:
        return None
    values = [*feature.bytes_list.value, *feature.int64_list.value]
    if is_float:
        values = np.array(values, np.int64).view(np.float64).tolist()
    decode: Any = {"string": bytes.decode, "bool": bool}.get(element or kind)
    values = list(map(decode, values)) if decode else values
    return tuple(values) if element else next(iter(values), None)


def parse(serialised: bytes, spec: RecordSpec) -> Record:
    """Raises `Damaged` for bytes that are not an Example."""
    from imageshards.formats.protos import DecodeError, Example

    try:
        example = Example.FromString(serialised)
    except DecodeError as error:
        raise Damaged("it holds something other than tf.train.Example") from error
    features = {entry.key: entry.value for entry in example.features.feature}
    uris = features["image_uri"].bytes_list.value if "image_uri" in features else ()
    labels = features["label"].int64_list.value if "label" in features else ()
    vector = features["embedding"].float_list if "embedding" in features else None
    return Record(
        uris[0].decode(errors="surrogateescape") if uris else "",
        tuple(sorted({label for label in labels if label >= 0})),  # some writers put -1 for no label
        _parse_embedding(vector) if vector is not None and vector.value else None,
        _parse_image(features) or detection.image_in(features, detection.IMAGE, 3),
        detection.image_in(features, detection.CLASS_MASK, 1),
        columns={name: _parse_column(features, name, kind) for name, kind in spec.columns.items()},
        objects=detection.objects_in(features, spec.objects.masks) if spec.objects else None,
    )


class TFRecord(OutputFormat):
    suffix = ".tfrecord.gz"
    foreign_suffix = r"(\.tfrecords?)?(\.gz)?"
    names_labels = has_card = False
    our_reader = "load"

    def write(self, file: BinaryIO, records: Iterable[Record], spec: RecordSpec, name: str) -> None:
        examples = (framed(serialise(record, spec)) for record in records)
        if spec.compressed:
            gzipped(file, examples)
        else:
            file.writelines(examples)

    def suffix_for(self, spec: RecordSpec) -> str:
        return self.suffix if spec.compressed else ".tfrecord"

    def side_files(self, spec: RecordSpec) -> dict[str, bytes]:
        return (
            {"label_map.pbtxt": detection.label_map(spec.class_names)}
            if spec.objects and spec.objects.boxes
            else {}
        )

    def stored_as(self, field: str, spec: RecordSpec) -> str | None:
        return detection.NAMES.get(field, field) if spec.objects else field

    def read(self, path: str, spec: RecordSpec) -> Iterator[Record]:
        return (parse(serialised, spec) for serialised in read_records(path))
