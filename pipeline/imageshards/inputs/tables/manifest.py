"""Manifests: text files with an image and its labels in each row, perhaps below titles and a header."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.base import PREVIEW, SAMPLE_ROWS, ColumnsTaken, File, FileKind, Reading
from imageshards.inputs.locations import Locator, locate, stream_of, with_suffix
from imageshards.inputs.split_words import checked_split
from imageshards.inputs.tables import ranges
from imageshards.inputs.tables.cells import (
    DELIMITER_NAMES,
    SPACES,
    Cells,
    find_delimiter,
    has_plain_quotes,
    read_cells,
)
from imageshards.inputs.tables.columns import Columns, is_uri
from imageshards.inputs.tables.heading import FirstRows, Heading, uri_position
from imageshards.inputs.tables.values import LabelReader, carried_fields, errors_about, one_row_for_each_task
from imageshards.inputs.text import read_lines
from imageshards.rows import Rejection, Row, Unusable, quick_row

ROBOFLOW_CLASSES = "_classes.csv"
_TOO_MANY_CELLS = "it has more cells than the header: quote cells with commas"


@dataclass(frozen=True)
class ManifestForm:
    """How a manifest is written, as its first rows show."""

    delimiter: str
    quotes: bool
    columns: Columns
    titles: frozenset[int]  # their lines
    warnings: frozenset[str]


def _head_warnings(file: File, head: Heading) -> Iterator[str]:
    titles = [str(title.line) for title in head.titles if not title.at(0).startswith("sep=")]
    if titles:
        yield f"{file.path}: line {', '.join(titles)} was taken for a title."
    if head.header and not head.header_is_plain:
        yield f"{file.path}: line {head.header.line} was taken for the header."
    if head.columns.warning:
        yield f"No labels were read from {file.path}: {head.columns.warning}"
    if head.columns.caption is not None and not file.settings.caption_column:
        number = head.columns.caption + 1
        yield (
            f"{file.path}: column {number} was kept as captions. --caption_column {number} also gives a "
            f"WebDataset its KEY.txt, and --label_column {number} makes labels of them."
        )


def _exists(file: File, cell: str) -> bool:
    try:
        location = locate(with_suffix(cell, file.settings.uri_suffix), file.root)[1]
        return not storage.host_of(location) and storage.exists(location)
    except (Unusable, storage.Forbidden):
        return False


def _each_a_label(columns: Columns) -> Columns:
    """Roboflow has a column of 0 and 1 for each class, and may have one for images with none."""
    labels = tuple(i for i, name in enumerate(columns.header) if i != columns.uri and name != "Unlabeled")
    return replace(columns, labels=labels, indicators=tuple(map(columns.name, labels)), kept=())


def form_of(file: File, sample: Sequence[Cells], delimiter: str = ",", quotes: bool = True) -> ManifestForm:
    settings = file.settings
    is_roboflow = file.path.endswith("/" + ROBOFLOW_CLASSES) and not settings.label_column
    settings = replace(settings, label_column="none") if is_roboflow else settings
    with errors_about(file.path):
        first = FirstRows(sample, settings, functools.partial(_exists, file), delimiter == "\t")
        head = first.head(file.labels_optional)
    if is_roboflow:
        head = replace(head, columns=_each_a_label(head.columns))
    warnings = set(_head_warnings(file, head))
    if not quotes and file.settings.quotes != "none":
        warnings.add(f"{file.path} is not quoted as CSV is, so it was read as with --quotes none.")
    return ManifestForm(
        delimiter, quotes, head.columns, frozenset(t.line for t in head.titles), frozenset(warnings)
    )


def _first_rows(file: File) -> tuple[list[Cells], str, bool]:
    """The first rows, the delimiter, and whether quotes mean what they do in CSV."""
    settings = file.settings
    with closing(read_lines(file.path, settings.encoding, content=file.content)) as lines:
        top = list(islice(lines, SAMPLE_ROWS))
        first = next((line.strip() for line in top if line.strip()), "")
        if first.startswith("<?xml") or first == "{":
            raise InputError(f"{file.path} is XML or one JSON object, in no layout that is known. {PREVIEW}")
        delimiter = DELIMITER_NAMES[settings.delimiter] if settings.delimiter else find_delimiter(top)
        if delimiter == SPACES and not settings.delimiter and _exists(file, first):  # such as "scan 1"
            delimiter = ","
        quotes = settings.quotes != "none" and not (delimiter == "\t" and has_plain_quotes(top))
        rows = read_cells(chain(top, lines), delimiter, quotes=quotes)
        return list(islice(rows, SAMPLE_ROWS)), delimiter, quotes


def _seems_to_hold_rows(cells: Cells, delimiter: str) -> bool:
    inner = (line.split(delimiter) for value in cells.values for line in value.split("\n")[1:])
    return any(len(parts) > 1 and any(" " not in part and is_uri(part) for part in parts) for parts in inner)


class _RowReader:
    def __init__(self, file: File, form: ManifestForm) -> None:
        self._file, self._path, self._suffix = file, file.path, file.settings.uri_suffix
        self._columns, self._numbered = form.columns, form.delimiter == SPACES
        self._labels = LabelReader(form.columns, file.settings.label_separator).read
        self._split, self._locate = functools.lru_cache(checked_split), Locator(file.root)
        self._carried = form.columns.carried()
        self._targets = tuple(map(form.columns.name, form.columns.targets))
        self._no_labels = {form.columns.group, *self._carried.values()} - {None}

    def _label_cells(self, cells: Cells, position: int) -> list[str]:
        columns = self._columns
        start = len(columns.header) or position + 1
        further = cells.values[start:]
        if further and not columns.more_labels:
            if columns.header:
                raise Unusable("malformed_row", _TOO_MANY_CELLS)
            further = []
        if self._no_labels:
            further = [value for i, value in enumerate(further, start) if i not in self._no_labels]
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
        columns, split = self._columns, (split_word and self._split(split_word)) or self._file.split
        uri, location, key = self._locate(uri)
        fields = {"uri": uri, "location": location, "key": key, "labels": self._labels(*labels),
                  "source": self._path, "line": cells.line}  # fmt: skip
        if split:
            fields["split"] = split
        if self._numbered:
            fields["numbered"] = True
        if columns.group is not None:
            fields["group"] = cells.at(columns.group) or None
        if self._carried:
            values = {name: cells.at(column) for name, column in self._carried.items()}
            fields |= carried_fields(values, self._targets)
            fields["untyped"] = True
        if "#" in location:
            fields["stream"] = stream_of(location, cells.line)
        return quick_row(fields)


def read_rows(file: File, form: ManifestForm, lines: Iterable[Cells], counts: Counts) -> Reading:
    return one_row_for_each_task(form.columns.header, _rows(file, form, lines, counts))


def _rows(file: File, form: ManifestForm, lines: Iterable[Cells], counts: Counts) -> Reading:
    yield ColumnsTaken(warnings=set(form.warnings), jobs=form.columns.jobs())
    row, header, swallowing = _RowReader(file, form).row, list(form.columns.header), []
    for cells in lines:
        if not cells.values:
            counts.counters["skippedEmptyLine"] += 1
        elif cells.values == header or cells.line in form.titles:
            what = "header" if cells.values == header else "title"
            counts.skip_line(file.path, cells.line, f"the {what} {', '.join(cells.values)[:80]!r}")
        else:
            if cells.lines > 1 and _seems_to_hold_rows(cells, form.delimiter):
                swallowing.append(cells.line)
            yield row(cells)
    if swallowing:
        counts.warnings.add(
            f"{file.path}, line {', '.join(map(str, swallowing[:10]))}: a quoted cell runs on over lines "
            "that look like rows. Check for a stray quote, or give --quotes none."
        )
    yield counts


class Manifest(FileKind):
    name = layout = "manifest"

    def matches(self, path: str, head: bytes) -> bool:
        return True

    def first_cells(self, file: File) -> list[list[str]]:
        return [row.values for row in _first_rows(file)[0] if row.values]

    def divide(self, file: File) -> Iterable[File | ranges.Range]:
        form = form_of(file, *_first_rows(file))
        return ranges.divide(file, form, form.delimiter if form.quotes and form.delimiter != SPACES else None)

    def read(self, file: File) -> Reading:
        span: ranges.Span = file.part or ranges.Span(form_of(file, *_first_rows(file)))
        form: ManifestForm = span.layout
        counts, stop = Counts(), span.stop
        lines = read_cells(span.lines(file), form.delimiter, span.first, form.quotes)
        return read_rows(file, form, takewhile(lambda row: row.line < stop, lines) if stop else lines, counts)
