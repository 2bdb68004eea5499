"""Parquet: a column of URIs, or the images inside, as Hugging Face's `datasets` and we write them."""

import contextlib
import json
import re
import threading
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any
from urllib.parse import unquote

import cachetools

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.base import SAMPLE_ROWS, FetchedImage, File, FileKind, ImageRequest, Reading
from imageshards.inputs.containers import in_shards
from imageshards.inputs.containers.arrays import SIDES, raw_picture
from imageshards.inputs.locations import locate
from imageshards.inputs.packed import cached_for_the_run, explaining_damage, opened
from imageshards.inputs.tables.columns import LABEL_NAME, chosen, plain
from imageshards.inputs.tables.values import Table, as_cells, errors_about
from imageshards.rows import Unusable

_BYTES_NAME = re.compile(r"(image|img|photo)(raw|bytes|data|encoded)?|jpe?g|png|webp|bytes|content|data")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_ROWS_IN_A_CHUNK = 10_000  # at least, where row groups are small
_IMAGES_IN_A_BATCH = 16


@contextlib.contextmanager
def _opened(path: str, metadata: Any = None, content: bytes | None = None) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    faults = pa.ArrowException, OSError  # now: a reader that is left open outlives the module at exit
    with explaining_damage(path), opened(path, content) as stream:
        try:
            yield pq.ParquetFile(stream, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
        except faults as error:
            raise (error if isinstance(error, MemoryError) else ValueError(error)) from None


def _records(parquet: Any, groups: Iterable[int], columns: list[str], batch: int) -> Iterator[dict[str, Any]]:
    for found in parquet.iter_batches(batch, list(groups), columns, use_threads=False):
        yield from found.to_pylist()


def _element(kind: Any) -> Any:
    """The type of a dictionary's or a list's values."""
    return getattr(kind, "value_type", kind)


def _is_bytes(kind: Any) -> bool:
    return str(_element(kind)) in ("binary", "large_binary", "binary_view")


def _is_struct(kind: Any) -> bool:
    """Hugging Face's struct of bytes and a path, or a list of them."""
    return str(kind := _element(kind)).startswith("struct") and kind.get_field_index("bytes") >= 0


def _partitions(file: File, schema: Any) -> dict[str, Any]:
    """The columns that Hive, Spark and pyarrow keep in folders' names, such as label=cat."""
    pairs = (folder.split("=", 1) for folder in file.name.split("/")[:-1] if "=" in folder[1:])
    values = {unquote(name): unquote(value) for name, value in pairs if unquote(name) not in schema.names}
    return {
        name: None if text == _NO_VALUE else int(text) if _WHOLE_NUMBER.fullmatch(text) else text
        for name, text in values.items()
    }


def _annotations(schema: Any) -> list[str]:
    """The columns of objects and masks, if the file is one of ours that has any."""
    is_ours = schema.names[:2] == ["image_uri", "label"] and {"image", "image_id"} <= set(schema.names)
    nested = [
        name
        for name in ("objects", "mask")
        if name in schema.names and schema.field(name).type.num_fields > 1
    ]
    return nested if is_ours else []


def _image_columns(schema: Any) -> list[str]:
    structs = [f.name for f in schema if _is_struct(f.type) and f.name not in _annotations(schema)]
    return structs or [f.name for f in schema if _is_bytes(f.type) and _BYTES_NAME.fullmatch(plain(f.name))]


def _class_labels(schema: Any) -> dict[str, tuple[str, ...]]:
    """The names of each ClassLabel column, or list of them."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        inner = {k: v[0] if isinstance(v, list) else v.get("feature", v) for k, v in features.items()}
        return {
            k: tuple(v["names"])
            for k, v in inner.items()
            if isinstance(v, dict) and v.get("_type") == "ClassLabel"
        }
    except (LookupError, ValueError, TypeError, AttributeError):
        return {}


def _image_column(file: File, schema: Any) -> str | None:
    if choice := file.settings.uri_column:
        with errors_about(file.path):
            field = schema.field(chosen("uri_column", choice, schema.names, len(schema))[0])
        return field.name if _is_struct(field.type) or _is_bytes(field.type) else None
    if len(found := _image_columns(schema)) > 1:
        raise InputError(f"{file.path} has images in {' and '.join(found)}. Name one with --uri_column.")
    return found[0] if found else None


def _layout(file: File, parquet: Any) -> tuple[str | None, Table]:
    """The column that holds the images, if one does, and the others' jobs."""
    schema, settings = parquet.schema_arrow, file.settings
    image, classes = _image_column(file, schema), _class_labels(schema)
    ours = {"image_uri", "label"} <= set(schema.names) and b"huggingface" in (schema.metadata or {})
    hidden = {image, *(("embedding", *SIDES, "image_uri" if image else None) if ours else ())}
    hidden.update(in_shards.OWN_COLUMNS if _annotations(schema) else ())
    partitions = _partitions(file, schema)
    names = [name for name in (*schema.names, *partitions) if name not in hidden]
    if ours and not settings.label_column:
        settings = replace(settings, label_column="label")
    if ours and not image and not settings.uri_column:
        settings = replace(settings, uri_column="image_uri")
    if (
        len(classes) == 1
        and not settings.label_column
        and not any(LABEL_NAME.fullmatch(plain(n)) for n in names)
    ):
        settings = replace(settings, label_column=next(iter(classes)))
    # A column's number counts the hidden columns too.
    for flag in ("uri_column", "label_column", "group_column", "caption_column", "target_column"):
        if (number := getattr(settings, flag) or "").isdecimal() and 0 < int(number) <= len(schema):
            settings = replace(settings, **{flag: schema.names[int(number) - 1]})
    sample = [record | partitions for record in _first_records(parquet, names)]
    file = replace(file, settings=settings, labels_optional=file.labels_optional or bool(partitions))
    try:
        return image, Table(file, sample, names, not image, classes)
    except InputError as error:
        nested = [f"{f.name} is {f.type}" for f in schema if f.type.num_fields and repr(f.name) in str(error)]
        error.args = (" ".join([str(error), *(f"The type of {text[:200]}." for text in nested)]),)
        raise


def _first_records(parquet: Any, names: Iterable[str]) -> list[dict[str, Any]]:
    """The first records, without the columns that may hold images."""
    fields = [field for field in parquet.schema_arrow if field.name in names]
    light = [field.name for field in fields if not _is_struct(field.type) and not _is_bytes(field.type)]
    return list(islice(_records(parquet, range(parquet.num_row_groups), light, SAMPLE_ROWS), SAMPLE_ROWS))


def _one(cell: Any) -> Any:
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell


def _starts(metadata: Any) -> list[int]:
    """The number of each row group's first row, and then the number of rows."""
    return [0, *accumulate(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))]


def _path_alone(cell: Any) -> str | None:
    """`datasets` may store an image's path without its bytes."""
    cell = _one(cell)
    return cell.get("path") if isinstance(cell, dict) and cell.get("bytes") is None else None


@cached_for_the_run(256)
def _footer(path: str) -> tuple[Any, Any, list[int]]:
    with _opened(path) as parquet:
        return parquet.metadata, parquet.schema_arrow, _starts(parquet.metadata)


def _group_records(path: str, metadata: Any, group: int, columns: list[str]) -> Iterator[dict[str, Any]]:
    with _opened(path, metadata) as parquet:
        yield from _records(parquet, [group], columns, _IMAGES_IN_A_BATCH)


class ParquetFiles(FileKind):
    name, layout = "Parquet", "parquet"
    file_names = re.compile(r".*\.(parquet|pq)", re.IGNORECASE)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each row group that is being read: its records from a row on, that row's number, and the
        # record before it.
        self._cursors: cachetools.LRUCache = cachetools.LRUCache(16)

    def matches(self, path: str, head: bytes) -> bool:
        return head.startswith(b"PAR1\x15") or (head.startswith(b"PAR1") and b"\0" in head)

    def first_cells(self, file: File) -> list[list[str]]:
        with _opened(file.path, content=file.content) as parquet:
            schema = parquet.schema_arrow
            return [] if _image_columns(schema) else as_cells(_first_records(parquet, schema.names))

    def class_names(self, file: File) -> tuple[str, ...] | None:
        with _opened(file.path) as parquet:
            labels = _layout(file, parquet)[1].labels if parquet.metadata.num_rows else []
            return _class_labels(parquet.schema_arrow).get(labels[0]) if len(labels) == 1 else None

    def divide(self, file: File) -> Iterator[File]:
        with _opened(file.path) as parquet:
            starts, first = _starts(parquet.metadata), 0
        for end in range(1, len(starts)):
            if starts[end] - starts[first] >= _ROWS_IN_A_CHUNK or end == len(starts) - 1:
                yield replace(file, part=range(first, end))
                first = end

    def read(self, file: File) -> Reading:
        with _opened(file.path, content=file.content) as parquet:
            if not parquet.metadata.num_rows:
                return
            image, table = _layout(file, parquet)
            yield table.taken
            starts, partitions = _starts(parquet.metadata), _partitions(file, parquet.schema_arrow)
            suffix = "" if _image_columns(parquet.schema_arrow) == [image] else f"/{image}"
            # The column of images is read here only if it starts with a path. If not, `fetch` follows any.
            first = next(_records(parquet, range(parquet.num_row_groups), [image], 1), {}) if image else {}
            stored = [name for name in table.used if name not in partitions]
            annotations = _annotations(parquet.schema_arrow)
            classes = _class_labels(parquet.schema_arrow).get("label", ())
            stored += ["objects"] * ("objects" in annotations)
            columns = [*stored, *(name for name, cell in first.items() if _path_alone(cell))]
            for group in file.part or range(parquet.num_row_groups):
                records = _records(parquet, [group], columns, 256)
                for index in range(starts[group], starts[group + 1]):
                    if (record := next(records, None) if columns else {}) is None:
                        raise ValueError(f"row group {group} has fewer rows than the footer says")
                    record |= partitions
                    if not image or _path_alone(record.get(image)):
                        yield table.row(record, index + 1, _path_alone(record.get(image or "")))
                        continue
                    try:
                        fields = table.fields(record) | {"line": index + 1, "stream": f"{file.path}@{group}"}
                        if annotations:
                            mask = (
                                self.member_row(file, f"{index}/mask", ()) if "mask" in annotations else None
                            )
                            fields |= in_shards.fields_with(
                                in_shards.shapes_in_lists(record.get("objects"), classes), mask
                            )
                        yield self.member_row(file, f"{index}{suffix}", (), **fields)
                    except Unusable as error:
                        yield file.rejection(index, index + 1, error)

    def fetch(self, request: ImageRequest) -> FetchedImage | str:
        (metadata, schema, starts), index = _footer(request.path, request.run_id), request.number()
        image = request.name.partition("/")[2] or next(iter(_image_columns(schema)), "")
        if index >= starts[-1] or image not in schema.names:
            raise request.missing()
        group = bisect(starts, index) - 1
        key = request.path, request.run_id, group, image
        with self._lock:  # taken out, so that no other thread moves it
            records, position, record = self._cursors.pop(key, (None, 0, {}))
        if records is None or position > index + 1:
            columns = [image, *(side for side in SIDES if side in schema.names)]
            records, position = _group_records(request.path, metadata, group, columns), starts[group]
        if position <= index:  # or else it is asked for a second time
            record = next(islice(records, index - position, None), {})
        if index + 1 < starts[group + 1]:
            with self._lock:
                self._cursors[key] = records, index + 1, record
        if isinstance(cell := _one(record.get(image)), list) and cell:
            raise Unusable("malformed_row", f"its cell is a list of {len(cell)} images, and not one")
        if path := _path_alone(cell):
            return locate(path, storage.parent(request.path))[1]
        if not isinstance(data := cell.get("bytes") if isinstance(cell, dict) else cell, bytes):
            raise request.missing()
        request.make_room(len(data))
        return request.answer(data, raw_picture(data, *map(record.get, SIDES)))
