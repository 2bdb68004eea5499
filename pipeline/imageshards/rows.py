"""A row of the input with its annotation, and what becomes of one that cannot be used."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

SPLITS = ("train", "validation", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    "unassigned": None,
}
# Rejections that the user or the input's own lists asked for. They are no failures.
EXCLUDED, FILTERED, UNLISTED = LEFT_OUT = ("excluded", "filtered", "unlisted")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_split_word(word: str) -> bool:
    return word.lower() in _SPLIT_WORDS


def split_named(word: str) -> str | None:
    return _SPLIT_WORDS.get(word.lower())


def has_scheme(uri: str) -> bool:
    return bool(_SCHEME.match(uri))


# A kept column's value. A tuple holds values of one kind; anything more complex is kept as JSON text.
Scalar = bool | int | float | str | bytes | None
Value = Scalar | tuple[Scalar, ...]


Corners = tuple[float, float, float, float]  # left, top, right and bottom; 0 is the image's own edge


class Runs(NamedTuple):
    """A mask in COCO's compressed run-length encoding."""

    height: int
    width: int
    counts: str


class Shape(NamedTuple):
    """An object as its annotation has it."""

    label: str
    box: Corners | None = None  # None if it follows from the outline
    polygons: tuple[bytes, ...] = ()  # float64 x and y in turn. Bytes take a quarter of a tuple's memory
    runs: Runs | None = None
    keypoints: tuple[float, ...] = ()  # x, y and visibility in turn
    crowd: bool = False
    difficult: bool = False
    line: int = 0  # or its id or number in the file
    fault: str = ""  # why it cannot be used
    repairs: tuple[str, ...] = ()  # those that its reader made
    is_relative: bool = False  # unlike the image's other shapes, it is in fractions of the upright image

    def checksum(self) -> int:
        """A checksum of the outline, which does not depend on the label."""
        return zlib.crc32(b"".join((repr((self.box, self.runs)).encode(), *self.polygons)))


class MaskFile(NamedTuple):
    """An image whose pixels are class ids."""

    row: "Row | None"  # None where an image has none, though others have
    is_binary: bool = False  # white is the object, and not a pixel to ignore
    colours: tuple[tuple[int, ...], ...] = ()  # by id, if the classes are colours


class Annotation(NamedTuple):
    shapes: tuple[Shape, ...] | None = None  # None in a data set of class masks alone
    is_relative: bool = False  # coordinates run from 0 to 1
    declared: tuple[float, float] | None = None  # the image's width and height, as the annotation has them
    mask: MaskFile | None = None


class Container(NamedTuple):
    """The file that holds an image whose location is FILE#NAME."""

    kind: str
    path_length: int  # of FILE
    place: tuple[int, ...]  # where in it the image lies, in the kind's own terms


# No slots: without them a row is pickled several times faster.
@dataclass(frozen=True)
class Row:
    """One image to process."""

    uri: str  # as the input gave it
    location: str  # absolute
    key: str  # decides the split and the position, wherever the data is kept
    labels: tuple[str, ...] = ()
    split: str | None = None
    source: str = ""
    line: int = 0
    numbered: bool = False  # the format says that the labels are ids
    member: Container | None = None
    columns: tuple[tuple[str, Value], ...] = ()  # those of --keep_columns, by name
    untyped: bool = False  # the input has only text, so a column's type follows from all of its cells
    group: str | None = None  # its value in --group_column
    # Names a stretch of a file that is cheap to read only from start to end. One thread fetches the rows
    # of a stream, in the order of their lines.
    stream: str | None = None
    targets: tuple[str, ...] = ()  # those of `columns` that --target_column names
    annotation: Annotation | None = None

    def rejected(self, reason: str, detail: str) -> "Rejection":
        return Rejection(self.uri, self.source, self.line, reason, detail)


def quick_row(fields: dict[str, Any]) -> Row:
    """As `Row(**fields)`, but it stores no defaults, which keeps it quick to make and small in a shuffle."""
    row = object.__new__(Row)
    object.__setattr__(row, "__dict__", fields)
    return row


@dataclass(frozen=True, slots=True)
class Rejection:
    """A row that did not become a record: one line of `rejected.csv`."""

    image_uri: str
    source: str
    line: int
    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class DroppedObject(Rejection):
    """One line of `dropped_objects.csv`."""


class Unusable(Exception):
    """This row must be rejected. The job goes on."""

    version = ""  # of the file, if it was read

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def rejection(self, uri: str, source: str, line: int) -> Rejection:
        return Rejection(uri[:2000], source, line, self.reason, self.detail)


def composed(text: str) -> str:
    """The text with "é" as one code point, however it was typed."""
    return unicodedata.normalize("NFC", text)
