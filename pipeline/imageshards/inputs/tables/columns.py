"""Which of a table's columns hold the image, the labels and the split, and which are kept."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from imageshards.errors import InputError
from imageshards.inputs.base import InputSettings, NoColumns
from imageshards.inputs.fields import refuse_unread
from imageshards.inputs.locations import looks_like_image
from imageshards.inputs.split_words import split_meant
from imageshards.inputs.tables.cells import Cells
from imageshards.inputs.tables.label_cells import indicator, is_bit, is_structure, listed
from imageshards.rows import has_scheme, is_split_word

# Matched against a column's `plain` name.
_URI_NAME = re.compile(
    r"(image|img|photo|picture|file|gcs|relative|full)*(s|uris?|urls?|paths?|names?|fname|location)?"
)
ID_NAME = re.compile(r"(image|img|photo|file)?id(code)?")
LABEL_NAME = re.compile(
    r"((?:class)?labels?|class(?:es)?|category|categories|tags?|targets?|breed|species)(names?|ids?)?\d*"
)
_SPLIT_NAME = re.compile(r"(data|dataset)?split|(data)?set|subset|mluse|partition|usage|phase|stage|mode")
_SPLIT_FLAG = re.compile(r"is(train|training(image)?|val|valid|validation|test)")  # as fastai's is_valid
_CORNER_NAME = re.compile(r"(b?box|roi)?[xy](min|max|center|centre|[012])|b?box([xywh]|width|height)")
_GEOMETRY_NAME = re.compile(
    r"objects|b?box(es)?|boundingbox(es)?|annotations?|regions|segmentations?|polygons?|keypoints|encodedpixels"
    r"|rle|\w*(mask|label|seg|gt)s?(image)?(path|file|filename|name|uri|url)?"
)
_FOUR_NUMBERS = re.compile(r"(?:-?\d[\d.]*[\s,'\"\[\]()]+){3}-?\d")
_OTHER_NAME = re.compile(
    r"|unnamed\d*|index(level\d)?|idx|no|row|(image|img|original)?(width|height|size|format|colorspace)|[wh]"
    r"|(image)?(depth|channels)|bytes|captions?|te?xt|alt(text)?|description|prompt|licen[cs]e|embedding"
)
# The columns by which a tool's table is known, and its others that hold no labels.
_BOOKKEEPING = (
    ({"annotator"}, {"annotationid", "createdat", "updatedat", "leadtime", "agreement"}),  # Label Studio
    ({"key", "status", "errormessage"}, {"url", "exif", "md5", "sha256", "sha512"}),  # img2dataset
)


@dataclass(frozen=True)
class Columns:
    header: tuple[str, ...] = ()
    uri: int | None = None  # None in a manifest: the first cell, or the second after a split
    labels: tuple[int, ...] = ()
    more_labels: bool = False  # the cells past the known columns are labels too
    indicators: tuple[str, ...] = ()  # the label that a 1 gives in each of `labels`
    vectors: bool = False  # a label cell is a list with a 0 or 1 for each label
    split: int | None = None
    group: int | None = None
    kept: tuple[int, ...] = ()
    caption: int | None = None
    targets: tuple[int, ...] = ()
    warning: str | None = None

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else f"column_{column + 1}"

    def carried(self) -> dict[str, int]:
        """The columns that go into the records, by their names there."""
        carried = {self.name(i): i for i in (*self.kept, *self.targets) if i != self.caption}
        if self.caption is not None:
            if "caption" in carried:
                carried["input_caption"] = carried["caption"]
            carried["caption"] = self.caption
        return carried

    def jobs(self) -> dict[str, list[str]]:
        """The names of the columns that have each job."""
        single = {"image": self.uri, "split": self.split, "group": self.group, "caption": self.caption}
        jobs = {job: [self.name(column)] for job, column in single.items() if column is not None}
        several = {"labels": self.labels, "targets": self.targets, "kept": self.kept}
        jobs |= {job: list(map(self.name, columns)) for job, columns in several.items() if columns}
        if self.more_labels and not self.header:
            jobs["labels"] = ["the cells after the image"]
        return jobs


def plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def is_uri(cell: str) -> bool:
    return looks_like_image(cell) or has_scheme(cell)


def names_images(name: str) -> bool:
    return plain(name) not in ("", "s") and bool(_URI_NAME.fullmatch(plain(name)))


def mostly(rows: Sequence[Cells], column: int, test: Callable[[str], object]) -> bool:
    cells = [cell for row in rows if (cell := row.at(column))]
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def quoted(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def chosen(flag: str, choice: str, header: Sequence[str], width: int) -> list[int]:
    """The columns that a flag names. There are several if they have the same name."""
    matches = [i for i, name in enumerate(header) if name == choice]
    matches = matches or [i for i, name in enumerate(header) if plain(name) == plain(choice) != ""]
    if matches or (choice.isdecimal() and 1 <= int(choice) <= width):
        return matches or [int(choice) - 1]
    has = f"its columns are {quoted(header)}" if header else f"it has no header, and columns 1 to {width}"
    raise NoColumns(f"--{flag} {choice} names no column: {has}.", choice)


def _joined(flag: str, choice: str, header: Sequence[str], width: int) -> list[int]:
    parts = [choice] if choice in header else choice.split("+")
    return list(dict.fromkeys(chosen(flag, part, header, width)[0] for part in parts))


def chosen_labels(
    choice: str, header: Sequence[str], rows: Sequence[Cells], width: int
) -> tuple[list[int], tuple[str, ...]]:
    """The columns of --label_column and, if they are indicators, the label of each."""
    if choice == "none":
        return [], ()
    if "+" not in choice or choice in header:
        return chosen("label_column", choice, header, width), ()
    columns = _joined("label_column", choice, header, width)
    for column in columns:
        if mostly(rows, column, lambda cell: indicator(cell) is None):
            row = next(row for row in rows if indicator(row.at(column)) is None)
            raise InputError(
                f"--label_column {choice} must name columns of 0 and 1, and line {row.line} has "
                f"{row.at(column)!r}."
            )
    return columns, tuple(header[c] if c < len(header) else str(n) for n, c in enumerate(columns))


def by_flags(
    header: Sequence[str], rows: Sequence[Cells], settings: InputSettings, uri: int | None
) -> Columns:
    """The columns that the user named."""
    width = max([len(header), *(len(row.values) for row in rows)])

    def one(flag: str, choice: str | None) -> int | None:
        return chosen(flag, choice, header, width)[0] if choice else None

    def several(flag: str, choice: str | None) -> tuple[int, ...]:
        return tuple(_joined(flag, choice, header, width)) if choice else ()

    labels, indicators = chosen_labels(settings.label_column or "none", header, rows, width)
    return Columns(
        tuple(header),
        uri,
        tuple(labels),
        indicators=indicators,
        group=one("group_column", settings.group_column),
        kept=several("keep_columns", None if settings.keep_columns == "all" else settings.keep_columns),
        caption=one("caption_column", settings.caption_column),
        targets=several("target_column", settings.target_column),
    )


def are_indicators(table: Sequence[Sequence[str]]) -> bool:
    """Whether rows of cells say yes or no to each label. Lists of the ids 0 and 1 are ragged, and differ."""
    if max(map(len, table), default=0) < 2 or not all(is_bit(c) for row in table for c in row if c):
        return False
    filled = [[cell for cell in row if cell] for row in table]
    pairs = list(zip(table, filled, strict=True))
    return any(len(set(cells)) < len(cells) or list(row[: len(cells)]) != cells for row, cells in pairs) or (
        {len(cells) for cells in filled if cells} == {max(map(len, table))}
    )


def are_vectors(rows: Sequence[Cells], column: int) -> bool:
    lists = [listed(cell) or [] for row in rows if (cell := row.at(column))]
    return len(set(map(len, lists))) == 1 and are_indicators(lists)


def uri_column(header: Sequence[str], rows: Sequence[Cells], settings: InputSettings) -> int:
    if settings.uri_column:
        width = max([len(header), *(len(row.values) for row in rows)])
        return chosen("uri_column", settings.uri_column, header, width)[0]
    by_content = [i for i in range(len(header)) if mostly(rows, i, is_uri)]
    by_name = [i for i, name in enumerate(header) if names_images(name)]
    by_id = [i for i, name in enumerate(header) if ID_NAME.fullmatch(plain(name)) and settings.uri_suffix]
    found = [i for i in by_content if i in by_name] or by_content or by_name or by_id
    if len(found) == 1:
        return found[0]
    raise InputError(
        f"it is not clear which of the columns {quoted([header[i] for i in found] or header)} names the "
        "images. Say which with --uri_column"
        + ("." if by_content else ", and add --uri_suffix .jpg if the names lack their extension.")
    )


def _label_columns(
    header: Sequence[str], rows: Sequence[Cells], taken: set[int | None], used: set[int | None]
) -> tuple[list[int], str | None]:
    """The columns that are named as labels, or else the doubt. The user gave those in `used` another job."""
    free = {i: plain(name) for i, name in enumerate(header) if i not in taken}
    for marks, bookkeeping in _BOOKKEEPING:
        if marks <= set(free.values()):
            free = {i: name for i, name in free.items() if name not in marks | bookkeeping}
    named = [i for i, name in free.items() if LABEL_NAME.fullmatch(name)]
    if len({free[i].rstrip("0123456789") for i in named}) == 1:
        return named, None
    unknown = named or [
        i
        for i, name in free.items()
        if i not in used and not (_OTHER_NAME.fullmatch(name) or ID_NAME.fullmatch(name))
    ]
    if len(unknown) == 1 and "annotator" in header:  # Label Studio names it after the user's own control
        return unknown, None
    if not unknown:
        return [], None
    bits = [
        header[i]
        for i in unknown
        if mostly(rows, i, is_bit) and all(indicator(r.at(i)) is not None for r in rows)
    ]
    advice = "Name the column with --label_column"
    if len(bits) > 1:
        advice = f"If each column of 0 and 1 is a label, give --label_column {'+'.join(bits)}. Else name one"
    doubt = " or ".join(repr(header[i]) for i in unknown)
    return [], f"the labels may or may not be in {doubt}. {advice}, or give --label_column none."


def _check_separator(name: str, cells: Sequence[str]) -> None:
    """A plural heading over cells such as "haze primary" and "clear primary" means several labels a cell."""
    if not re.fullmatch(r"labels|tags|classes|categories|targets", plain(name)):
        return
    cells = [cell for cell in cells if listed(cell) is None]
    for word, mark in (("'|'", "|"), ("semicolon", ";"), ("comma", ","), ("space", " ")):
        parts = [part.strip() for cell in set(cells) for part in set(cell.split(mark))]
        if any(mark in cell for cell in cells) and (mark != " " or len(parts) > len(set(parts))):
            example = next(cell for cell in cells if mark in cell)
            raise InputError(
                f"{example[:80]!r} under {name!r} may be one label or several. "
                f"Give --label_separator {word} to separate them, or --label_separator none."
            )


def check_are_labels(cells: Sequence[str], where: str, settings: InputSettings) -> None:
    """Refuses the labels of a table's first rows if they are paths or boxes."""
    filled = list(filter(None, cells))
    if 2 * sum(map(looks_like_image, filled)) > len(filled):
        raise InputError(
            f"{where} a second image, such as {filled[0][:80]!r}, and no label. If that is a mask, give "
            "--input_format masks. For the first images alone, give --label_column none."
        )
    boxes = [cell for cell in filled if _FOUR_NUMBERS.match(cell) and re.search("[2-9]", cell)]
    if 2 * len(boxes) > len(filled) and not settings.label_separator:
        raise InputError(
            f"{where} numbers, such as {filled[0][:80]!r}, that look like boxes in no layout of "
            "docs/objects.md. If they are several labels, give --label_separator. For the images alone, "
            "give --label_column none."
        )


def check_no_structures(found: Columns, rows: Sequence[Cells]) -> None:
    for column in (found.uri, *found.labels):
        cells = [row.at(column) for row in rows if row.at(column)]
        if column is not None and cells and all(map(is_structure, cells)):
            job, flag = ("images", "uri_column") if column == found.uri else ("labels", "label_column")
            raise InputError(
                f"the column {found.name(column)!r} holds structures (objects, or lists of them), which are "
                f"not {job}. Name another with --{flag}."
            )


def split_column(header: Sequence[str], rows: Sequence[Cells], taken: set[int | None]) -> int | None:
    """The column that is named for splits and holds some, or else any that holds several splits and nothing
    else.
    """
    free = {i: plain(name) for i, name in enumerate(header) if i not in taken}
    words = {i: {row.at(i) for row in rows} - {""} for i in free}
    for i, name in free.items():
        if name == "split" or (_SPLIT_NAME.fullmatch(name) and any(map(split_meant, words[i]))):
            return i
    for i in (i for i, name in free.items() if not LABEL_NAME.fullmatch(name) and len(words[i]) < 5):
        if all(map(is_split_word, words[i])) and len(set(map(split_meant, words[i])) - {None}) > 1:
            return i
    return None


def holds_geometry(cell: str) -> bool:
    """Whether a cell holds coordinates or a structure, or names a second image such as a mask."""
    return is_structure(cell) or looks_like_image(cell) or bool(_FOUR_NUMBERS.search(cell[:200]))


def _check_unread(found: Columns, rows: Sequence[Cells], settings: InputSettings) -> None:
    """Refuses to pass over columns of boxes, masks or splits."""
    used = {found.uri, found.split, found.group, *found.labels, *found.carried().values()}
    free = {i: plain(name) for i, name in enumerate(found.header) if i not in used}
    corners = [i for i, name in free.items() if _CORNER_NAME.fullmatch(name)]
    shapes = [
        i for i, name in free.items() if _GEOMETRY_NAME.fullmatch(name) and mostly(rows, i, holds_geometry)
    ]
    shapes += corners if any("y" in free[i] for i in corners) else []
    if shapes and settings.input_format != "manifest":
        advice = "docs/objects.md lists the layouts whose boxes and masks are read. "
        refuse_unread(map(found.name, shapes), "it", settings.ignore_fields, advice)
    flags = (found.name(i) for i, name in free.items() if _SPLIT_FLAG.fullmatch(name) and found.split is None)
    advice = "If it gives the splits, write it as a column `split` of train, validation and test. "
    refuse_unread(flags, "it", settings.ignore_fields, advice)


def _with_labels(found: Columns, rows: Sequence[Cells], settings: InputSettings) -> Columns:
    """Looks for the labels' columns, since no flag names them."""
    ignored = (i for i, name in enumerate(found.header) if name in (settings.ignore_fields or "").split("+"))
    taken = {found.uri, found.split, found.caption, *ignored}
    labels, doubt = _label_columns(found.header, rows, taken, {found.group, *found.kept})
    are_bits = are_indicators([[row.at(i) for i in labels] for row in rows])
    indicators = tuple(found.header[i] for i in labels) if are_bits else ()
    return replace(found, labels=tuple(labels), indicators=indicators, warning=doubt)


def by_header(
    header: Sequence[str],
    rows: Sequence[Cells],
    settings: InputSettings,
    uri: int | None,
    labels_optional: bool = False,
) -> Columns:
    """Reads the columns' jobs off their names and first rows. `uri` is None if no column names the image."""
    found = by_flags(header, rows, settings, uri)
    found = replace(found, split=split_column(header, rows, {uri, *found.labels}))
    if not settings.label_column:
        found = _with_labels(found, rows, settings)
    if settings.keep_columns == "all":
        taken = (uri, found.split, *found.labels)
        found = replace(found, kept=tuple(i for i, name in enumerate(header) if name and i not in taken))
    _check_unread(found, rows, settings)
    if found.warning and not labels_optional and settings.keep_columns != "all":
        raise InputError(found.warning)
    if len(set(found.indicators)) < len(found.indicators):
        found = replace(found, indicators=tuple(map(str, range(len(found.labels)))))
    check_no_structures(found, rows)
    for column in found.labels:
        if not settings.label_column:
            check_are_labels(
                [row.at(column) for row in rows], f"the column {found.name(column)!r} has", settings
            )
        if settings.label_separator is None and column < len(header):
            _check_separator(header[column], [row.at(column) for row in rows])
    last = len(header) - 1
    ends_with_labels = last in found.labels and not found.indicators
    ends_with_image = last == uri and not found.labels and not settings.label_column
    vectors = len(found.labels) == 1 and are_vectors(rows, found.labels[0])
    return replace(found, more_labels=ends_with_labels or ends_with_image, vectors=vectors)
