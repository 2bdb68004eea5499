"""From a manifest's lines to cells: which character separates them, and where quotes begin and end."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from imageshards.inputs.locations import IMAGE_EXTENSION, looks_like_image
from imageshards.inputs.text import LONGEST_ROW, TOO_LONG, LongLine
from imageshards.rows import has_scheme

SPACES = " "  # Caffe's lists: a path, which may hold spaces, then the label
_DELIMITERS = (",", "\t", ";", "|")
DELIMITER_NAMES = {"comma": ",", "tab": "\t", "semicolon": ";", "bar": "|", "space": SPACES}
_SPACED = re.compile(rf'"?(.+?{IMAGE_EXTENSION})"?(?:\s+([^\s,;|].*))?', re.IGNORECASE)
_TWO_PATHS = re.compile(rf"{IMAGE_EXTENSION} +\S+$", re.IGNORECASE)
_SPACED_NUMBER = re.compile(r"(.*\S)\s+(-?\d+)")
_QUOTED_TEXT = re.compile(r'[^"]*+(?:""[^"]*+)*+')
_FARTHEST_QUOTE = 16 << 20  # characters; a quote that is still open after so many is never closed


@dataclass(slots=True)
class Cells:
    """One row's cells, stripped, without the empty ones at its end."""

    line: int
    values: list[str]
    fault: str = ""  # why the row cannot be read
    lines: int = 1

    def at(self, column: int | None) -> str:
        return self.values[column] if column is not None and column < len(self.values) else ""


def _split_at_spaces(line: str) -> list[str]:
    match = _SPACED.fullmatch(line.strip()) or _SPACED_NUMBER.fullmatch(line.strip())
    if not match:
        return [line]
    path, rest = match[1], match[2] or ""
    return [path, *rest.split()] if re.fullmatch(r"[\d\s]+", rest) else [path, rest]


def _split_long(text: str, delimiter: str) -> list[str] | None:
    """Splits a row that is too long for the csv module, whose limit belongs to the whole process."""
    mark = re.escape(delimiter)
    cells = re.findall(rf' *(?:(")({_QUOTED_TEXT.pattern})("?))?([^{mark}]*){mark}?', text)
    if any(opening != closing for opening, _, closing, _ in cells):
        return None
    return [quoted.replace('""', '"') + rest for _, quoted, _, rest in cells]


def _parser(delimiter: str) -> Callable[[str], list[str] | None]:
    """Gives a text's cells, or None if a quote is still open at its end."""
    waiting: list[str] = []
    reader = csv.reader(iter(waiting.pop, None), delimiter=delimiter, skipinitialspace=True)

    def parse(text: str) -> list[str] | None:
        if len(text) >= csv.field_size_limit():
            return _split_long(text, delimiter)
        waiting.append(text)
        try:
            return next(reader)
        except IndexError:  # the reader asked for another line
            return None

    return _split_at_spaces if delimiter == SPACES else parse


class _Lines:
    """Lines, and those that were read ahead in search of a closing quote."""

    def __init__(self, lines: Iterable[str], delimiter: str) -> None:
        self._source, self._delimiter, self._parse = iter(lines), delimiter, _parser(delimiter)
        self._ahead: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        for line in self._source:
            yield line
            while self._ahead:
                yield self._ahead.popleft()

    def to_closing_quote(self) -> tuple[list[str], bool]:
        """The further lines of a row whose quote is open, and whether they close it as valid CSV does."""
        taken: list[str] = []
        size = 0
        while size < _FARTHEST_QUOTE:
            line = self._ahead.popleft() if self._ahead else next(self._source, None)
            if line is None:
                break
            taken.append(line)
            size += len(line) + 1
            quoted = _QUOTED_TEXT.match(line)
            if quoted and quoted.end() < len(line):
                rest = line[quoted.end() + 1 :].lstrip(" ")
                if rest and rest[0] != self._delimiter:
                    break
                if self._parse(rest) is not None:
                    return taken, True
        self._ahead.extendleft(reversed(taken))
        return taken, False


def _plain_cells(lines: Iterable[str], delimiter: str, first_line: int) -> Iterator[Cells]:
    for number, text in enumerate(lines, first_line):
        if type(text) is LongLine:
            yield Cells(number, [text.partition(delimiter)[0]], TOO_LONG)
        else:
            yield Cells(number, trimmed(text.split(delimiter)))


def trimmed(values: Iterable[str]) -> list[str]:
    cells = list(map(str.strip, values))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_cells(
    lines: Iterable[str], delimiter: str, first_line: int = 1, quotes: bool = True
) -> Iterator[Cells]:
    """Parses lines as CSV, except that a quote left open spoils its own row and swallows no other.

    Left to themselves, `csv` and pyarrow take every row after such a quote for part of one cell.
    """
    if not quotes and delimiter != SPACES:
        yield from _plain_cells(lines, delimiter, first_line)
        return
    source, parse, spaced = _Lines(lines, delimiter), _parser(delimiter), delimiter == SPACES
    number = first_line
    unclosed_until = 0  # a quote that opens before this line would be followed to the same bad end
    for text in source:
        fault, count = TOO_LONG if type(text) is LongLine else "", 1
        values = parse(text) if spaced or '"' in text else text.split(delimiter)
        if values is None:
            more, closed = source.to_closing_quote() if number >= unclosed_until else ([], False)
            if closed:
                whole, count = "\n".join([text, *more]), 1 + len(more)
                too_long = fault or len(whole) > LONGEST_ROW or LongLine in map(type, more)
                values, fault = (None, TOO_LONG) if too_long else (parse(whole), "")
            else:
                unclosed_until = max(unclosed_until, number + len(more))
                fault = fault or "a quote is opened and never closed"
            values = values or text[:200].split(delimiter)
        values = trimmed(values)
        yield Cells(number, values or [""] if fault else values, fault, count)
        number += count


def _one_line_a_row(lines: Sequence[str]) -> list[str]:
    """Joins the lines of quoted cells, so that what is inside one is not taken for rows."""
    rows = min((list(read_cells(lines, delimiter)) for delimiter in _DELIMITERS), key=len)
    return [" ".join(lines[row.line - 1 : row.line - 1 + row.lines]) for row in rows]


def has_plain_quotes(lines: Sequence[str]) -> bool:
    """Whether lines were joined with tabs and never quoted: they are even as they stand, and are not CSV."""
    rows = [line.split("\t") for line in lines if line.strip()]
    cells = [cell.strip() for row in rows for cell in row if '"' in cell]
    if len(set(map(len, rows))) != 1 or any(re.fullmatch(r'"[^"]+""([^"]|"")*"', cell) for cell in cells):
        return False
    wholly_quoted = sum(bool(re.fullmatch(r'"[^"]*"', cell)) for cell in cells)
    goes_on_after_its_quote = any(re.match(r'"[^"]+"[^"]', cell) for cell in cells)
    return goes_on_after_its_quote and 2 * wholly_quoted < len(cells)


def _is_one_uri(cell: str) -> bool:
    """Whether the cell is a URI and no more. One that was cut at the wrong character holds more."""
    if has_scheme(cell):
        return "\t" not in cell and (looks_like_image(cell) or " " not in cell)
    return looks_like_image(cell) and "\t" not in cell and "://" not in cell and not _TWO_PATHS.search(cell)


def find_delimiter(lines: Sequence[str]) -> str:
    """The delimiter that leaves an image's name alone in a cell most often."""
    if lines and re.fullmatch(r'"?sep=[,;|\t]"?', lines[0]):  # Excel's own hint
        return lines[0].strip('"')[-1]
    filled = [line[:10_000] for line in _one_line_a_row(lines) if line.strip()]

    def score(delimiter: str) -> tuple[int, bool, int, int]:
        parse = _parser(delimiter)
        rows = [[cell.strip() for cell in parse(line) or line.split(delimiter)] for line in filled]
        images = sum(any(map(_is_one_uri, row)) for row in rows)
        named = sum(any(map(looks_like_image, row)) for row in rows)
        separated = sum(len(row) > 1 for row in rows) if delimiter != SPACES or not images else 0
        mostly = 2 * separated >= max(len(rows), 1)
        return images, mostly, named * mostly, separated * mostly

    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    spaced = score(SPACES)
    # Spaces win only outright: "daisy,a.jpg" is also a file's name, and "a,Grade 1" ends in a number.
    return SPACES if spaced[0] > scores[best][0] or (spaced[1] and not any(scores[best])) else best
