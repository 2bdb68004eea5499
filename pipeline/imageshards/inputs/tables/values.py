"""From the values in one line of a table to a row's labels, split, kept columns and group."""

import contextlib
import datetime
import functools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.base import ColumnsTaken, File, Reading
from imageshards.inputs.locations import Locator, stream_of, with_suffix
from imageshards.inputs.split_words import checked_split
from imageshards.inputs.tables import columns as choosing
from imageshards.inputs.tables.cells import Cells
from imageshards.inputs.tables.columns import Columns
from imageshards.inputs.tables.label_cells import (
    STRUCTURE,
    as_target,
    as_text,
    indicator,
    is_structure,
    listed,
    one_line,
)
from imageshards.rows import Rejection, Row, Unusable, Value, quick_row

_SEPARATORS = {"space": " ", "comma": ",", "semicolon": ";", "tab": "\t", "none": None}


@contextlib.contextmanager
def errors_about(path: str) -> Iterator[None]:
    """Puts a file's name before what is said of its columns."""
    try:
        yield
    except InputError as error:
        error.args = (f"{path}: {error}",)
        raise


def _kept(value: Any) -> Value:
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, list | tuple):
        kinds = set(map(type, value)) - {type(None)}
        if kinds == {int, float}:
            return tuple(None if item is None else float(item) for item in value)
        if len(kinds) < 2 and kinds <= {bool, int, float, str, bytes}:
            return tuple(value)
    return (
        json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, list | tuple | dict)
        else str(value)
    )


def carried_fields(values: dict[str, Any], targets: tuple[str, ...]) -> dict[str, Any]:
    """A row's `columns` and `targets`. Raises `Unusable` for a target that is no number."""
    if not targets:
        return {"columns": tuple(values.items())}
    numbers = {name: as_target(name, values[name]) for name in targets}
    return {"columns": tuple((values | numbers).items()), "targets": targets}


def one_row_for_each_task(header: Sequence[str], rows: Reading) -> Reading:
    """Label Studio's CSV and JSON-MIN have a row for each annotation, so two for an image labelled twice."""
    return _without_repeats(rows) if "annotation_id" in header and "annotator" in header else rows


def _without_repeats(rows: Reading) -> Reading:
    first, counts = dict[str, Row](), Counts()
    for row in rows:
        if not isinstance(row, Row) or (earlier := first.setdefault(row.uri, row)) is row:
            yield row
        elif set(earlier.labels) == set(row.labels):
            counts.skip_line(row.source, row.line, f"a second annotation of {row.uri}, with the same labels")
        else:
            raise InputError(
                f"{row.source}: {row.uri} was labelled twice, as {', '.join(earlier.labels) or 'nothing'} "
                f"and as {', '.join(row.labels) or 'nothing'}. Delete row {earlier.line} or {row.line}. Or "
                "mark the right annotation as the ground truth in Label Studio, and export JSON, which "
                "keeps that mark."
            )
    yield counts


class LabelReader:
    """Gives the labels that a row's label cells hold."""

    def __init__(self, columns: Columns, separator: str | None) -> None:
        self._columns, self._whole_cells = columns, separator == "none"
        self._separator = _SEPARATORS.get(separator, separator) if separator else None
        self.read = functools.lru_cache(maxsize=1 << 14)(self._read)

    def _indicated(self, names: Sequence[Any], cells: Sequence[str]) -> list[str]:
        if odd := [cell for cell in cells if indicator(cell) is None]:
            raise Unusable("malformed_row", f"{odd[0][:80]!r} stands where the other rows have 0 or 1")
        return [str(name) for name, cell in zip(names, cells, strict=False) if indicator(cell)]

    def _items(self, cell: str | tuple[str, ...]) -> Sequence[str]:
        if any(map(is_structure, cell if isinstance(cell, tuple) else [cell])):
            raise Unusable("malformed_row", "its label is a structure, such as an object, and not a name")
        items = cell if isinstance(cell, tuple) else None if self._whole_cells else listed(cell)
        if items is None:
            return str(cell).split(self._separator) if self._separator else [str(cell)]
        return self._indicated(range(len(items)), items) if self._columns.vectors else items

    def _read(self, *cells: Any) -> tuple[str, ...]:
        if self._columns.indicators:
            names = self._indicated(self._columns.indicators, list(map(str, cells)))
        else:
            # A list that was written without quotes has been cut at its commas.
            if len(cells) > 1 and cells[0][:1] == "[" and "]" not in cells[0] and cells[-1][-1:] == "]":
                cells = (", ".join(map(str, cells)),)
            names = [name for cell in cells for name in self._items(cell)]
        return tuple(dict.fromkeys(filter(None, map(one_line, names))))


def names_by_id(class_names: Sequence[str]) -> dict[str, str]:
    """What to call each id. One whose name is blank or shared stays a number, which is then its id."""
    uses = Counter(class_names)
    return {"-1": ""} | {str(n): name for n, name in enumerate(class_names) if name and uses[name] == 1}


def _as_in_a_manifest(cell: str | tuple[str, ...]) -> str:
    return STRUCTURE if isinstance(cell, tuple) and STRUCTURE in cell else str(cell)


def _uri_in(cell: object) -> str:
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, list | dict):
        what = f"a list of {len(cell)} values" if isinstance(cell, list) else "an object"
        raise Unusable("invalid_uri", f"the image's cell is {what}, not a path")
    return as_text(cell)


def as_cells(records: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Records as a row of their keys, and rows of text."""
    header = list(dict.fromkeys(name for record in records for name in record))
    return [header, *([as_text(record.get(name))[:2000] for name in header] for record in records)]


class Table:
    """The layout of typed records, such as those of JSON Lines and Parquet, read off the first of them."""

    def __init__(
        self,
        file: File,
        sample: Sequence[Mapping[str, Any]],
        names: Sequence[str] = (),
        has_uris: bool = True,
        class_names: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`class_names` names the ids in some columns. Without `has_uris`, the images are in the file."""
        self._file, self._locate, settings = file, Locator(file.root), file.settings
        self._names = {column: names_by_id(found) for column, found in (class_names or {}).items()}
        header = list(names or dict.fromkeys(name for record in sample for name in record))
        rows = [
            Cells(n, [_as_in_a_manifest(self._cell(record, name)) for name in header])
            for n, record in enumerate(sample, 1)
        ]
        with errors_about(file.path):
            uri = choosing.uri_column(header, rows, settings) if has_uris else None
            self.columns = found = choosing.by_header(header, rows, settings, uri, file.labels_optional)
        warnings = {f"No labels were read from {file.path}: {found.warning}"} if found.warning else set()
        self.taken = ColumnsTaken(warnings=warnings, jobs=found.jobs())
        self._known = set(header)
        self._label_reader = LabelReader(found, settings.label_separator)
        self.labels = [header[i] for i in found.labels]
        self._targets = tuple(header[i] for i in found.targets)
        self._carried = {name: header[i] for name, i in found.carried().items()}
        self.uri, self._split, self._group = (
            None if i is None else header[i] for i in (found.uri, found.split, found.group)
        )
        self.used = list(
            dict.fromkeys(
                filter(None, (self.uri, *self.labels, self._split, self._group, *self._carried.values()))
            )
        )

    def _cell(self, record: Mapping[str, Any], name: str) -> Any:
        value, names = record.get(name), self._names.get(name, {})
        if isinstance(value, list):
            return tuple(names.get(text, text) for text in map(as_text, value))
        text = as_text(value)
        # A class's name is one label, whatever it looks like.
        return text if text not in names else names[text] if name == "split" else (names[text],)

    def fields(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """A row's fields, but for those that say where its image is. Raises `Unusable`."""
        settings, labels, split, kept = self._file.settings, self.labels, self._split, self._carried
        if not self._known.issuperset(record):  # JSON: the first records need not have every key
            late = [name for name in record if name not in self._known]
            if not labels and not settings.label_column:
                labels = [name for name in late if choosing.LABEL_NAME.fullmatch(choosing.plain(name))]
            split = split or next(
                (name for name in late if choosing.plain(name) in ("split", "subset")), None
            )
            if settings.keep_columns == "all":
                kept = {name: name for name in late if name != split and name not in labels} | kept
        return {
            "labels": self._label_reader.read(*(self._cell(record, name) for name in labels)),
            "split": checked_split(str(self._cell(record, split)) if split else "") or self._file.split,
            "numbered": True,
            **carried_fields({name: _kept(record.get(key)) for name, key in kept.items()}, self._targets),
            "group": as_text(record.get(self._group)) or None if self._group else None,
        }

    def row(self, record: Mapping[str, Any], line: int, uri: Any = None) -> Row | Rejection:
        """For a record that names its image."""
        path, text = self._file.path, ""
        try:
            text = with_suffix(
                _uri_in(record.get(self.uri) if self.uri else uri), self._file.settings.uri_suffix
            )
            text, location, key = self._locate(text)
            where = {"uri": text, "location": location, "key": key, "stream": stream_of(location, line)}
            return quick_row(self.fields(record) | where | {"source": path, "line": line})
        except Unusable as problem:
            return problem.rejection(text, path, line)
