"""Parquet, as Hugging Face's `datasets` writes it."""

import contextlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from more_itertools import constrained_batches

from imageshards import storage
from imageshards.columns import element_type
from imageshards.formats.base import Damaged, OutputFormat, ShardsOnDisk, raw_dtype
from imageshards.formats.objects import as_lists, from_lists, image_id
from imageshards.records import Record, RecordSpec, StoredImage
from imageshards.rows import Value

_GROUP_BYTES, _GROUP_RECORDS = 32 << 20, 8192
_NO_LABEL = -1


def _objects_column(spec: RecordSpec) -> tuple[Any, dict[str, Any]]:
    """Its Arrow type, and what `datasets` calls that."""
    import pyarrow as pa

    def value(name: str) -> tuple[Any, Any]:
        return pa.type_for_alias(name), {"_type": "Value", "dtype": name}

    def list_of(element: tuple[Any, Any], length: int = -1) -> tuple[Any, Any]:
        """`datasets` 3 does not know "List", and every version turns a "Sequence" of structs inside out."""
        kind, feature = element
        sequence = {"_type": "Sequence", "feature": feature, "length": length}
        return pa.list_(kind, length), sequence if "_type" in feature else [feature]

    def struct(members: dict[str, tuple[Any, Any]]) -> tuple[Any, Any]:
        return pa.struct({n: kind for n, (kind, _) in members.items()}), {
            n: f for n, (_, f) in members.items()
        }

    assert spec.objects
    members = {
        "bbox": list_of(value("float32"), 4),
        "category": (pa.int64(), {"_type": "ClassLabel", "names": spec.class_names}),
        "area": value("float32"),
        "iscrowd": value("bool"),
        "difficult": value("bool"),
    }
    if spec.objects.masks:
        members["segmentation"] = struct({"size": list_of(value("int64")), "counts": value("string")})
    if spec.objects.keypoints:
        members["keypoints"] = list_of(value("float32"))
    return struct({name: list_of(member) for name, member in members.items()})


def _schema(spec: RecordSpec) -> Any:
    import pyarrow as pa

    fields = {"image_uri": pa.string(), "label": pa.list_(pa.int64()) if spec.multi_label else pa.int64()}
    features: dict[str, Any] = {}
    if spec.labels:
        label = {"_type": "ClassLabel", "names": spec.class_names}
        features["label"] = {"_type": "Sequence", "feature": label} if spec.multi_label else label
    if spec.dimension:
        fields["embedding"] = pa.list_(pa.float32(), spec.dimension)
    if spec.image_encoding == "jpeg":
        fields["image"] = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        features["image"] = {"_type": "Image"}
    elif spec.image_encoding:
        fields |= {"image_raw": pa.binary(), "depth": pa.int64()}
    if spec.image_encoding:
        fields |= {"height": pa.int64(), "width": pa.int64()}
    if spec.objects:
        fields["image_id"] = pa.int64()
    if spec.objects and spec.objects.boxes:
        fields["objects"], features["objects"] = _objects_column(spec)
    if spec.objects and spec.objects.class_mask:
        fields["mask"], features["mask"] = fields["image"], features["image"]
    for name, kind in spec.columns.items():
        scalar = pa.type_for_alias((element_type(kind) or kind).replace("bytes", "binary"))
        fields[name] = pa.list_(scalar) if element_type(kind) else scalar
    return pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})})


def _table(records: Sequence[Record], spec: RecordSpec, schema: Any) -> Any:
    import pyarrow as pa

    columns: dict[str, Any] = {
        "image_uri": [record.uri.encode(errors="backslashreplace") for record in records],
        "label": [r.label_ids if spec.multi_label else max(r.label_ids, default=_NO_LABEL) for r in records],
    }
    if vectors := [record.embedding for record in records if record.embedding is not None]:
        columns["embedding"] = pa.FixedSizeListArray.from_arrays(np.concatenate(vectors), spec.dimension)
    if images := [record.image for record in records if record.image]:
        columns |= {side: [getattr(image, side) for image in images] for side in ("height", "width", "depth")}
        columns["image"] = [{"bytes": image.data} for image in images]
        columns["image_raw"] = [image.data for image in images]
    if spec.objects:
        columns["image_id"] = [image_id(record.uri) for record in records]
        columns["objects"] = [as_lists(record, spec.objects) for record in records]
        columns["mask"] = [record.mask and {"bytes": record.mask.data} for record in records]
    columns |= {name: [record.columns[name] for record in records] for name in spec.columns}
    return pa.Table.from_pydict(columns, schema)


def _length(value: Value) -> int:
    if isinstance(value, tuple):
        return sum(map(_length, value))
    return len(value) if isinstance(value, str | bytes) else 8


def _size(record: Record) -> int:
    embedding = 0 if record.embedding is None else record.embedding.nbytes
    image = len(record.image.data) if record.image else 0
    masks = len(record.mask.data if record.mask else b"") + sum(
        len(o.counts or "") for o in record.objects or ()
    )
    return embedding + image + masks + sum(map(_length, record.columns.values()))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with storage.open_read(path) as file:
        try:
            # Buffering ahead reads on pyarrow's own threads, which abort the process if it exits under them.
            yield pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise Damaged(f"it is not whole Parquet of ours ({error})") from error


def _matrix(group: Any) -> np.ndarray:
    return np.asarray(group["embedding"].combine_chunks().flatten()).reshape(len(group), -1)


def _image(row: dict[str, Any]) -> StoredImage | None:
    if "image_raw" in row:
        sides = row["height"], row["width"], row["depth"]
        return StoredImage(row["image_raw"], *sides, raw_dtype(row["image_raw"], *sides))
    return StoredImage(row["image"]["bytes"], row["height"], row["width"]) if "image" in row else None


def _mask(row: dict[str, Any]) -> StoredImage | None:
    """Tells our column from a kept one of the same name, which is never a struct."""
    mask = row.get("mask")
    return StoredImage(mask["bytes"], row["height"], row["width"], 1) if isinstance(mask, dict) else None


def _records(group: Any, spec: RecordSpec) -> Iterator[Record]:
    vectors = _matrix(group) if "embedding" in group.column_names else None
    rest = group if vectors is None else group.drop_columns("embedding")
    for number, row in enumerate(rest.to_pylist()):
        labels = row["label"] if isinstance(row["label"], list) else [row["label"]]
        yield Record(
            row["image_uri"],
            tuple(label for label in labels if label != _NO_LABEL),
            None if vectors is None else vectors[number].copy(),  # a view would keep the whole group alive
            _image(row),
            _mask(row),
            objects=from_lists(row.get("objects")) if spec.objects else None,
            columns={
                name: tuple(row[name]) if isinstance(row[name], list) else row[name] for name in spec.columns
            },
        )


class Parquet(OutputFormat):
    suffix = ".parquet"
    foreign_suffix = r"\.parquet"

    def write(self, file: BinaryIO, records: Iterable[Record], spec: RecordSpec, name: str) -> None:
        import pyarrow.parquet as pq

        schema = _schema(spec)
        # JPEGs and floats do not compress, and have no use for dictionaries or statistics.
        small = [name for name in schema.names if name not in ("image", "image_raw", "embedding")]
        settings = {
            "compression": dict.fromkeys([*small, "image_raw"], "snappy"),
            "use_dictionary": small,
            "write_statistics": small,
            "write_batch_size": 64 if spec.image_encoding else 1024,  # pages end only between batches
        }
        with pq.ParquetWriter(file, schema, write_page_checksum=True, **settings) as writer:
            for group in constrained_batches(records, _GROUP_BYTES, _GROUP_RECORDS, _size, strict=False):
                writer.write_table(_table(group, spec, schema))

    def read(self, path: str, spec: RecordSpec) -> Iterator[Record]:
        with _opened(path) as file:
            for number in range(file.num_row_groups):
                yield from _records(file.read_row_group(number, use_threads=False), spec)

    def embeddings(self, path: str) -> Iterator[np.ndarray]:
        with _opened(path) as file:
            for number in range(file.num_row_groups):
                yield _matrix(file.read_row_group(number, ["embedding"], use_threads=False))

    def records_at(self, path: str, positions: Collection[int]) -> dict[int, Record]:
        found, start = {}, 0
        with _opened(path) as file:
            for number in range(file.num_row_groups):
                end = start + file.metadata.row_group(number).num_rows
                if inside := [position for position in positions if start <= position < end]:
                    group = file.read_row_group(number, ["image_uri", "label"], use_threads=False)
                    for position in inside:
                        found[position] = next(_records(group.slice(position - start, 1), RecordSpec()))
                start = end
        return found

    def stored_as(self, field: str, spec: RecordSpec) -> str | None:
        return (
            {"image_raw": "image", "depth": None}.get(field, field)
            if spec.image_encoding == "jpeg"
            else field
        )

    def usage(self, dataset: ShardsOnDisk) -> list[str]:
        files = {split: f"{stem}-?????-of-?????.parquet" for split, (stem, _) in dataset.shards.items()}
        # `datasets` takes a bare "parquet" or "text" for one of its readers, and a folder needs a name.
        folder = (
            os.path.join(".", dataset.folder)
            if dataset.folder.strip("./")
            else os.path.abspath(dataset.folder)
        )
        where = f"{folder!r}, {dataset.config!r}" if dataset.config else f"'parquet', data_files={files!r}"
        return ["from datasets import load_dataset", f"dataset = load_dataset({where})"]
