"""Manifests: text files with an image and its labels in each row."""

import functools
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.base import SAMPLE_ROWS, File, Kind, Reading
from imageshards.inputs.locations import locate, looks_like_image, stream_of, with_suffix
from imageshards.inputs.tables import ranges
from imageshards.inputs.tables.cells import SPACES, Cells, find_delimiter, read_cells
from imageshards.inputs.tables.columns import Columns
from imageshards.inputs.tables.header import Head, read_head, uri_position
from imageshards.inputs.tables.values import LabelReader, checked_split, naming
from imageshards.inputs.text import read_lines
from imageshards.rows import Rejection, Row, Unusable, quick_row

_TOO_MANY_CELLS = "it has more cells than the header: quote cells with commas"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    columns: Columns
    titles: frozenset[int]  # their lines
    warnings: frozenset[str]


def _head_warnings(path: str, head: Head) -> set[str]:
    found = set()
    if titles := [str(title.line) for title in head.titles if not title.at(0).startswith("sep=")]:
        found.add(f"{path}: line {', '.join(titles)} was taken for a title.")
    if head.header and not head.header_is_plain:
        found.add(f"{path}: line {head.header.line} was taken for the header.")
    if head.columns.warning:
        found.add(f"No labels were read from {path}: {head.columns.warning}")
    return found


def _find_layout(file: File) -> _Layout:
    def exists(cell: str) -> bool:
        try:
            location = locate(with_suffix(cell, file.settings.uri_suffix), file.root)[1]
            return not storage.host_of(location) and storage.exists(location)
        except (Unusable, storage.Forbidden):
            return False

    with closing(read_lines(file.path, file.settings.encoding)) as lines:
        top = list(islice(lines, SAMPLE_ROWS))
        first = next((line.strip() for line in top if line.strip()), "")
        if first.startswith(("[{", "<?xml")) or first in ("{", "["):
            raise InputError(f"{file.path} is JSON or XML. Write it as CSV or as JSON Lines, a row a line.")
        delimiter = find_delimiter(top)
        if delimiter == SPACES and exists(first):  # such as "scan 1", with no extension
            delimiter = ","
        sample = list(islice(read_cells(chain(top, lines), delimiter), SAMPLE_ROWS))
    with naming(file.path):
        head = read_head(sample, file.settings, exists, file.labels_optional)
    titles = frozenset(title.line for title in head.titles)
    return _Layout(delimiter, head.columns, titles, frozenset(_head_warnings(file.path, head)))


def _seems_to_hold_rows(cells: Cells, delimiter: str) -> bool:
    inner = (line.split(delimiter) for value in cells.values for line in value.split("\n")[1:])
    return any(len(parts) > 1 and " " not in parts[0] and looks_like_image(parts[0]) for parts in inner)


class _RowReader:
    def __init__(self, file: File, layout: _Layout) -> None:
        self._path, self._root, self._suffix = file.path, file.root, file.settings.uri_suffix
        self._columns, self._numbered = layout.columns, layout.delimiter == SPACES
        self._labels = LabelReader(layout.columns, file.settings.label_separator).read
        self._split = functools.lru_cache(checked_split)

    def _label_cells(self, cells: Cells, position: int) -> list[str]:
        columns = self._columns
        start = len(columns.header) or position + 1
        further = cells.values[start:]
        if further and not columns.more_labels:
            if columns.header:
                raise Unusable("malformed_row", _TOO_MANY_CELLS)
            further = []
        if columns.group is not None:
            further = [value for i, value in enumerate(further, start) if i != columns.group]
        return [*map(cells.at, columns.labels), *further] if columns.labels else further

    def row(self, cells: Cells) -> Row | Rejection:
        position, split_column = self._columns.uri, self._columns.split
        if position is None:
            position = uri_position(cells, split_column is not None)
            split_column = 0 if position else None
        uri = with_suffix(cells.at(position), self._suffix)
        try:
            if cells.fault:
                raise Unusable("malformed_row", cells.fault)
            return self._row(cells, uri, self._label_cells(cells, position), cells.at(split_column))
        except Unusable as problem:
            return problem.rejection(uri, self._path, cells.line)

    def _row(self, cells: Cells, uri: str, labels: list[str], split_word: str) -> Row:
        """Every row of a large job comes through here, so a row pays only for what its manifest has."""
        columns, split = self._columns, split_word and self._split(split_word)
        uri, location, key = locate(uri, self._root)
        fields = {"uri": uri, "location": location, "key": key, "labels": self._labels(*labels),
                  "source": self._path, "line": cells.line}  # fmt: skip
        if split:
            fields["split"] = split
        if self._numbered:
            fields["numbered"] = True
        if columns.group is not None:
            fields["group"] = cells.at(columns.group) or None
        if columns.kept:
            fields["columns"] = tuple([(columns.header[i], cells.at(i)) for i in columns.kept])
            fields["untyped"] = True
        if "#" in location:
            fields["stream"] = stream_of(location, cells.line)
        return quick_row(fields)


class Manifest(Kind):
    name = "manifest"

    def matches(self, path: str, head: bytes) -> bool:
        return True

    def split_of(self, name: str) -> None:
        """A manifest has a column for that."""

    def divide(self, file: File) -> Iterable[Any]:
        layout = _find_layout(file)
        return ranges.divide(file, layout, None if layout.delimiter == SPACES else layout.delimiter)

    def read(self, file: File) -> Reading:
        span: ranges.Span = file.part or ranges.Span(_find_layout(file))
        layout: _Layout = span.layout
        counts = Counts(warnings=set(layout.warnings))
        row, header = _RowReader(file, layout).row, list(layout.columns.header)
        stop, titles, swallowing = span.stop or sys.maxsize, layout.titles, []
        for cells in read_cells(span.lines(file, counts.warnings), layout.delimiter, span.first):
            if cells.line >= stop:
                break
            if not cells.values:
                counts.counters["skippedEmptyLine"] += 1
            elif cells.values == header or cells.line in titles:
                what = "header" if cells.values == header else "title"
                counts.skip_line(file.path, cells.line, f"the {what} {', '.join(cells.values)[:80]!r}")
            else:
                if cells.lines > 1 and _seems_to_hold_rows(cells, layout.delimiter):
                    swallowing.append(cells.line)
                yield row(cells)
        if swallowing:
            counts.warnings.add(
                f"{file.path}, line {', '.join(map(str, swallowing[:10]))}: a quoted cell runs on over lines "
                "that look like rows. Check for a stray quote."
            )
        yield counts
