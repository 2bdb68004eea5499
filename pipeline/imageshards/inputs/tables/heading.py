"""A manifest's first rows: which are titles, which is the header, and what the columns hold without one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from imageshards.errors import InputError
from imageshards.inputs.base import InputSettings, NoColumns
from imageshards.inputs.split_words import split_meant
from imageshards.inputs.tables import columns
from imageshards.inputs.tables.cells import Cells
from imageshards.inputs.tables.columns import Columns, is_uri, mostly, plain, quoted
from imageshards.rows import has_scheme, is_split_word

_FRACTION = re.compile(r"\d*\.\d+")
_LIKE_AN_ID = re.compile(r"\S*[\d/\\]\S*")  # as images' names mostly are, and columns' names are not
_MOST_TITLES = 20


@dataclass(frozen=True)
class Heading:
    columns: Columns
    titles: Sequence[Cells] = ()
    header: Cells | None = None
    header_is_plain: bool = True  # it calls the images' column by a usual name, or as a flag does


def uri_position(row: Cells, split_first: bool) -> int:
    """In a manifest with no header: 1 if the row starts with a split, or with the place for one."""
    values = row.values
    if len(values) < 2 or not values[1] or is_uri(values[0]):
        return 0
    return int(is_split_word(values[0]) or is_uri(values[1]) or (split_first and not values[0]))


def _names_images(name: str) -> bool:
    return columns.names_images(name) or bool(columns.ID_NAME.fullmatch(plain(name)))


def _column_number(choice: str | None) -> int | None:
    return int(choice) - 1 if choice and choice.isdecimal() and int(choice) else None


def _may_be_a_box(cells: Sequence[str]) -> bool:
    return len(cells) in (4, 5, 6) and sum(map(str.isdecimal, cells)) >= 4


def _check_positions(rows: Sequence[Cells], group: int | None) -> None:
    """Refuses rows that `[split,]uri,label,...` would misread."""
    placed = [(row, next((i for i, v in enumerate(row.values) if is_uri(v)), 0)) for row in rows]
    odd = [
        (r, i)
        for r, i in placed
        if i > 1 or (i == 1 and r.at(0) and not (is_split_word(r.at(0)) or split_meant(r.at(0))))
    ]
    if 2 * len(odd) > len(rows):
        row, column = odd[0]
        raise InputError(
            f"line {row.line} has {row.at(0)!r} before the image, and no header says what that is. "
            f"Give --uri_column {column + 1} and the labels' column number as --label_column."
        )
    tails = [[v for i, v in enumerate(r.values) if i > uri_position(r, False) and i != group] for r in rows]
    if 2 * sum(sum(bool(_FRACTION.fullmatch(cell)) for cell in tail) >= 2 for tail in tails) > len(rows):
        raise InputError(
            "its rows end in numbers that look like boxes or scores, not labels. "
            "Give the labels' column number as --label_column."
        )
    if tails and all(map(_may_be_a_box, tails)):
        raise InputError(
            "its rows end in numbers that may be a box. If they are, save it as CSV with a header that names "
            "them, such as filename,xmin,ymin,xmax,ymax,class. If they are labels, give --uri_column 1."
        )
    for column in range(min(map(len, tails), default=0)):
        words = {tail[column].lower() for tail in tails}
        if len(words) > 1 and all(map(is_split_word, words)):
            raise InputError(
                f"the words {quoted(sorted(words))} after the image may be labels or splits. "
                "Add a header such as image_uri,label,split, or give --label_column a column number."
            )


def _check_no_indicators(rows: Sequence[Cells], uri: int | None) -> None:
    starts = [1 + (uri_position(row, False) if uri is None else uri) for row in rows]
    if columns.are_indicators([row.values[start:] for row, start in zip(rows, starts, strict=True)]):
        numbers = range(starts[0] + 1, max(len(row.values) for row in rows) + 1)
        raise InputError(
            "its rows end in zeros and ones. If each of those columns stands for a label, give "
            f"--label_column {'+'.join(map(str, numbers))}; if one holds the labels, give its number."
        )


def _caption_column(rows: Sequence[Cells]) -> int | None:
    """The captions' column in a list such as Conceptual Captions: a URL and a sentence, in either order."""
    if any(len(row.values) > 2 for row in rows):
        return None
    # After the URL is where a label stands, and a label may have a few words too.
    for url, text, words in ((1, 0, 3), (0, 1, 5)):
        cells = [row.at(text) for row in rows]
        sentences = {cell for cell in cells if len(cell.split()) >= words}
        if mostly(rows, url, has_scheme) and 2 * len(sentences) > len(cells):
            return text
    return None


class FirstRows:
    """A manifest's first rows. `exists` says whether a cell names a file."""

    def __init__(
        self, sample: Sequence[Cells], settings: InputSettings, exists: Callable[[str], bool], is_tabbed: bool
    ) -> None:
        self._settings, self._exists, self._is_tabbed = settings, exists, is_tabbed
        self._rows = [row for row in sample if row.values]
        self._width = max((len(row.values) for row in self._rows), default=1)
        self._preamble = list(takewhile(lambda row: not any(map(is_uri, row.values)), self._rows))
        below = self._rows[len(self._preamble) :]
        by_content = next((i for i in range(self._width) if mostly(below, i, is_uri)), None)
        # If images have their extensions, a line with none is unlike the data.
        self._by_content = by_content is not None and not settings.uri_suffix
        self._given = _column_number(settings.uri_column)
        self._uri = by_content if self._given is None and self._by_content else self._given
        flags = [getattr(settings, flag) for flag in ("uri_column", "label_column", *settings.column_flags)]
        words = {word for flag in flags if flag for word in (flag, *flag.split("+"))}
        self._named = {plain(word) for word in words if not plain(word).isdecimal()} - {"none", "all", ""}

    def _image_cell(self, row: Cells) -> str:
        return row.at(uri_position(row, False) if self._uri is None else self._uri)

    def _may_be_data(self, row: Cells) -> bool:
        return not self._by_content and bool(_LIKE_AN_ID.fullmatch(self._image_cell(row)))

    def _evidence(self, position: int) -> tuple[int, int]:
        """How much a row is like a header. A label may be any word, so the image's cell decides."""
        row, below = self._rows[position], self._rows[position + 1 :]
        named = len(self._named & set(map(plain, row.values)))
        labels = len(row.values) > 1 and any(columns.LABEL_NAME.fullmatch(plain(v)) for v in row.values)
        # While the images' column is unknown, a name for it and one for the labels' may stand anywhere.
        both = self._uri is None and labels and any(map(_names_images, row.values))
        if named or both or _names_images(self._image_cell(row)):
            return named, 2 + labels
        below = [other for other in below if other.values != row.values]
        recurs = any(value and other.at(i) == value for other in below for i, value in enumerate(row.values))
        if self._may_be_data(row) or recurs:
            return 0, 0
        if self._given is not None and not (
            self._by_content or mostly(below, self._given, _LIKE_AN_ID.match)
        ):
            return 0, 0
        label = _column_number(self._settings.label_column)
        images = any(_names_images(value) for i, value in enumerate(row.values) if i != label)
        at_the_top = all(len(above.values) == 1 for above in self._rows[:position])
        return 0, images + (labels and (images or at_the_top))

    def _header_position(self) -> int | None:
        evidence = [self._evidence(i) for i in range(min(len(self._preamble), _MOST_TITLES))]
        if not any(map(any, evidence)):
            return None
        best = evidence.index(max(evidence))
        if evidence[best][0]:
            return best
        return None if any(self._exists(self._image_cell(row)) for row in self._rows[: best + 1]) else best

    def _titles(self) -> list[Cells]:
        """With no header: the rows above the first image's that are plainly not data."""
        later_labels = {value for row in self._rows[len(self._preamble) :] for value in row.values[1:]}
        titles = []
        for row in self._preamble if len(self._preamble) < len(self._rows) else ():
            first = row.at(0)
            if not first or is_split_word(first) or later_labels & set(row.values[1:]) or self._exists(first):
                break
            if len(row.values) == 1 and (" " in first or first.startswith(("#", "sep="))):
                titles.append(row)
            elif len(row.values) > 1 and not re.search(r"[/\\.]", first) and not row.fault:
                raise InputError(
                    f"line {row.line} ({quoted(row.values)}) may be a header, a title or a row. Name a "
                    "header's columns with --uri_column and --label_column, delete a title, or give "
                    "--uri_column 1."
                )
            else:
                break
        return titles

    def _without_header(self) -> Heading:
        settings, width = self._settings, self._width
        if settings.keep_columns == "all":
            raise NoColumns("--keep_columns all needs a header. Give the columns' numbers, such as 1+3.")
        uri = columns.chosen("uri_column", settings.uri_column, (), width)[0] if settings.uri_column else None
        titles = self._titles() if uri is None else []
        rows = self._rows[len(titles) :]
        found = columns.by_flags((), rows, settings, uri)
        if self._is_tabbed and not (found.carried() or settings.label_column):
            found = replace(found, caption=_caption_column(rows))
        if found.carried() and uri is None:  # the other columns have numbers, so the image's stays put too
            uri = self._uri
            found = replace(found, uri=uri)
        taken = (uri, found.group, *found.labels, *found.carried().values())
        if 0 not in taken and any(is_split_word(row.at(0)) and row.at(1) for row in rows):
            found = replace(found, split=0)
        if settings.label_column or found.caption is not None:
            columns.check_no_structures(found, rows)
            vectors = len(found.labels) == 1 and columns.are_vectors(rows, found.labels[0])
            return Heading(replace(found, vectors=vectors), titles)
        after = [row.at(1 + (uri_position(row, False) if uri is None else uri)) for row in rows]
        columns.check_are_labels(after, "after the image, its rows have", settings)
        _check_no_indicators(rows, uri)
        if uri is None:
            _check_positions(rows, found.group)
        return Heading(replace(found, more_labels=True, vectors=columns.are_vectors(rows, width - 1)), titles)

    def head(self, labels_optional: bool) -> Heading:
        position = self._header_position()
        if position is None:
            return self._without_header()
        header = self._rows[position]
        rows = [row for row in self._rows[position + 1 :] if row.values != header.values and not row.fault]
        self._uri = columns.uri_column(header.values, rows, self._settings)
        found = columns.by_header(header.values, rows, self._settings, self._uri, labels_optional)
        above = self._rows[:position]
        titles = [r for r in above if not self._may_be_data(r) and not self._exists(self._image_cell(r))]
        is_plain = _names_images(header.at(self._uri)) or self._named & set(map(plain, header.values))
        return Heading(found, titles, header, bool(is_plain))
