"""What every input offers, and what a kind of file must do to be one."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.images import ArrayPicture, FilePicture
from imageshards.images.decode import MAX_BYTES
from imageshards.inputs.split_words import splits_of
from imageshards.rows import Container, Rejection, Row, Unusable, quick_row

FIRST_ROWS = 100  # of a file or a folder, which the launcher looks at
SAMPLE_ROWS = 300  # the first rows of a file, from which its layout is read
PREVIEW = "`imageshards preview` shows how an input is read, and docs/inputs.md lists the layouts."
Picture = FilePicture | ArrayPicture
Reading = Iterator[Row | Rejection | Counts]


class NoColumns(InputError):
    """Columns were asked of an input that lacks `column`, or of a kind that has none."""

    def __init__(self, message: str, column: str | None = None) -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class InputSettings:
    """The flags that say how to read the input, under their own names."""

    input_path: str
    input_dict: str | None = None
    image_root: str | None = None
    uri_column: str | None = None
    label_column: str | None = None
    uri_suffix: str | None = None
    label_separator: str | None = None
    encoding: str | None = None
    keep_columns: str | None = None
    group_column: str | None = None
    input_format: str | None = None
    delimiter: str | None = None
    quotes: str = "csv"
    caption_column: str | None = None
    target_column: str | None = None
    objects: str = "all"
    annotation_frame: str | None = None
    no_crowds: bool = False
    mask_root: str | None = None
    ignore_fields: str | None = None
    split: str | None = None  # with it, images that the input gives no split are divided, and not left out
    own_files: str | None = None  # the output's side folder, in which nothing is an image

    def __post_init__(self) -> None:
        if self.target_column:  # targets stand in place of labels
            object.__setattr__(self, "label_column", "none")

    @classmethod
    def of(cls, options: Any, own_files: str | None = None) -> "InputSettings":
        names = cls.__dataclass_fields__.keys() - {"own_files"}
        return cls(**{name: getattr(options, name) for name in names}, own_files=own_files)

    @property
    def column_flags(self) -> list[str]:
        """The flags that were given and that need an input with columns."""
        flags = ("target_column", "caption_column", "keep_columns", "group_column")
        return [flag for flag in flags if getattr(self, flag)]

    def refuse_columns(self, what: str) -> None:
        """Raises `NoColumns` if a flag asks for a column of `what`, an input without columns."""
        if self.column_flags:
            raise NoColumns(f"--{self.column_flags[0]} needs an input with columns, and {what} has none.")


@dataclass
class ColumnsTaken(Counts):
    """A table yields this before its rows, for `preview`: which columns it takes for the image, and so on."""

    jobs: dict[str, list[str]] = field(default_factory=dict)


@runtime_checkable  # Beam checks annotated arguments with issubclass
class Input(Protocol):
    """An input that has been recognised. It is pickled to the workers."""

    def layout_name(self) -> str:
        """The layout, as --input_format spells it."""

    def chunks(self) -> Iterator[Any]:
        """Small descriptions of the input's files or folders, which can be read apart from one another."""

    def divide(self, chunk: Any) -> Iterable[Any]:
        """Smaller chunks that hold the same rows, or `ranges.Range`s that become such chunks."""
        return [chunk]

    def read(self, chunk: Any) -> Reading:
        """Streams a chunk's rows, and counts of what else it held."""

    def sample(self) -> Reading:
        """A few rows, at a cost that does not grow with the input."""

    def starts_at_once(self) -> bool:
        """Whether `read` gives a chunk's first rows within moments."""
        return True

    def class_names(self) -> tuple[str, ...] | None:
        """The labels by id, if the input lists them."""
        return None


@dataclass(frozen=True)
class WrappedInput:
    """An input that passes the rows of another through `changed`."""

    inner: Input

    def changed(self, reading: Reading) -> Reading:
        raise NotImplementedError

    def layout_name(self) -> str:
        return self.inner.layout_name()

    def chunks(self) -> Iterator[Any]:
        return self.inner.chunks()

    def divide(self, chunk: Any) -> Iterable[Any]:
        return self.inner.divide(chunk)

    def read(self, chunk: Any) -> Reading:
        return self.changed(self.inner.read(chunk))

    def sample(self) -> Reading:
        return self.changed(self.inner.sample())

    def starts_at_once(self) -> bool:
        return self.inner.starts_at_once()

    def class_names(self) -> tuple[str, ...] | None:
        return self.inner.class_names()


@dataclass(frozen=True)
class File:
    """One file of the input, or a part of it."""

    path: str
    settings: InputSettings
    name: str = ""  # below the input's folder
    spelled: str = ""  # the path as the user gave it, for `image_uri`
    split: str | None = None  # the split that the file's name gives
    among: int = 1  # how many files the input has
    lacks_split: bool = False  # the names of other files give splits, and its name gives none
    labels_optional: bool = False  # a column that may hold labels is worth a warning, not a refusal
    part: Any = None  # set by its kind's `divide`
    content: bytes | None = None  # if it lies inside an archive

    @property
    def root(self) -> str:
        """Where its relative paths start."""
        root = self.settings.image_root
        return storage.absolute(str(root)) if root else storage.parent(self.path)

    def rejection(self, name: object, line: int, problem: Unusable) -> Rejection:
        """The rejection of the image `name` inside this file."""
        return problem.rejection(f"{self.spelled}#{name}", self.path, line)


@dataclass(frozen=True, slots=True)
class FetchedImage:
    version: str
    picture: Picture | None  # None if the caller knew this version already


@dataclass(frozen=True, slots=True)
class ImageRequest:
    """Asks for the image at PATH#NAME."""

    path: str
    name: str
    place: tuple[int, ...]  # what the file's reader noted in the row; empty if a manifest named the image
    run_id: str
    known_version: str | None
    reserve: storage.Reserve

    def make_room(self, size: int) -> None:
        if size > MAX_BYTES:
            raise Unusable("too_large", f"unpacked, it is over {MAX_BYTES >> 20} MiB")
        self.reserve(size)

    def answer(self, data: bytes, picture: Picture | None = None) -> FetchedImage:
        """The version goes by content, so that adding to a file does not make its other images new."""
        version = content_version(zlib.crc32(data), len(data))
        return FetchedImage(version, None if version == self.known_version else picture or FilePicture(data))

    def number(self) -> int:
        """The index in a name of the form INDEX or INDEX/COLUMN."""
        if not re.fullmatch("[0-9]{1,18}", index := self.name.partition("/")[0]):
            raise self.missing()
        return int(index)

    def missing(self) -> Unusable:
        return Unusable("not_found", f"{self.path} has no image {self.name}")


def content_version(crc: int, size: int) -> str:
    return f"{crc:08x}:{size}"


class FileKind:
    """A kind of input file. `kinds.KINDS` lists them."""

    name: str  # as messages call it
    layout: str  # as --input_format calls an input of such files
    file_names: re.Pattern[str] | None = None  # a folder of files with such names is an input of this kind
    starts_at_once = True  # `read` does not go through the whole file before its first row

    def matches(self, path: str, head: bytes) -> bool:
        """`head` is the start of the file, gunzipped."""
        raise NotImplementedError

    def read(self, file: File) -> Reading:
        raise NotImplementedError

    def first_cells(self, file: File) -> list[list[str]]:
        """For a table that names images: its first rows as text, after a row of its columns' names if any."""
        return []

    def has_column(self, file: File, name: str) -> bool:
        return any(name in row for row in self.first_cells(file)[:1])

    def sample(self, file: File) -> Reading:
        """The first rows. A kind overrides this if its `read` goes through the whole file first."""
        return self.read(file)

    def divide(self, file: File) -> Iterable[Any]:
        return [file]

    def choose(self, paths: Sequence[str]) -> Sequence[str]:
        """Of the files that the user named, those to read."""
        return paths

    def splits_of(self, names: Sequence[str]) -> dict[str, str]:
        """The splits that files' names give."""
        return splits_of(names)

    def class_names(self, file: File) -> tuple[str, ...] | None:
        return None

    def fetch(self, request: ImageRequest) -> FetchedImage | str:
        """The image, or its location if the file only points to it. Raises `InputError` for damage."""
        raise InputError(f"{request.path} is damaged, or is not a kind of file that holds images.")

    def member_row(self, file: File, name: str, place: tuple[int, ...], **fields: Any) -> Row:
        """The row for an image inside `file`. `fetch` is given `name` and `place` again."""
        fields = {"key": f"{file.name}#{name}", **fields, "split": fields.get("split") or file.split}
        where = {"uri": f"{file.spelled}#{name}", "location": f"{file.path}#{name}", "source": file.path}
        return quick_row({**where, **fields, "member": Container(self.name, len(file.path), place)})
