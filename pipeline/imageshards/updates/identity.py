"""What makes two rows or records one image: its name, its place and its pixels."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from imageshards import storage
from imageshards.inputs.fetching import find_picture
from imageshards.inputs.locations import turn_in_stream
from imageshards.objects import OBJECT_MARK
from imageshards.output.edits import key_of
from imageshards.rows import Row, Unusable

_MOST_THREADS = 16
# What makes a name distinct, where another image had it first. An object's number comes after it.
_MARK = re.compile(rf"#image=([0-9]{{1,9}})(?={OBJECT_MARK}[0-9]+$|$)")


def without_secrets(row: Row) -> Row:
    """The row with no secrets in its URI or columns. Its location keeps them, to fetch the image with."""
    if (uri := storage.without_secrets(row.uri)) != row.uri:
        row = replace(row, uri=uri)
    if row.columns and any(
        type(value) is str and storage.without_secrets(value) != value for _, value in row.columns
    ):
        cells = [(name, storage.without_secrets(v) if isinstance(v, str) else v) for name, v in row.columns]
        row = replace(row, columns=tuple(cells))
    return row


def given_name(uri: str) -> str:
    """The name that the input gave: the same for all the images that came under it."""
    name = key_of(uri)
    return _MARK.sub("", name) if "#" in name else name


def photo_of(name: str) -> str:
    return name.partition(OBJECT_MARK)[0]


def number_of(uri: str) -> int:
    """1 for the first image that came under a name, and so on."""
    return int(mark[1]) if (mark := _MARK.search(uri)) else 1


def numbered(uri: str, number: int) -> str:
    photo, mark, rest = _MARK.sub("", uri).partition(OBJECT_MARK)
    return photo + f"#image={number}" * (number > 1) + mark + rest


class Places:
    """Tells whether two locations are one file, even if the input and the data set have moved together."""

    def __init__(self, folders: Sequence[str]) -> None:
        """`folders` are those in which the data set has stood, in order."""
        self._moves = []
        for before, after in pairwise(folders):
            old, new = before.split("/"), after.split("/")
            while old[1:] and new[1:] and old[-1] == new[-1]:
                del old[-1], new[-1]
            self._moves.append(("/".join(old) + "/", "/".join(new) + "/"))

    def of(self, location: str) -> str:
        """Equal for the locations of one file. It need not be where the file is."""
        place = storage.without_secrets(location)
        for old, new in self._moves:
            if place.startswith(old) and not (new.startswith(old) and place.startswith(new)):
                place = new + place[len(old) :]
        return place


class ImageContent(NamedTuple):
    digest: str = ""  # empty if the image was not read, or cannot be
    version: str = ""
    problem: tuple[str, str] | None = None  # the reason and the detail, if it cannot


@dataclass(frozen=True)
class ContentReader:
    """Reads digests for the steps that must know a row's pixels before the images are loaded."""

    run_id: str
    web: storage.WebRules = storage.DEFAULT_WEB_RULES
    annotation_frame: str | None = None

    def of(self, row: Row, known: ImageContent | None = None) -> ImageContent:
        try:
            found = find_picture(row, self.run_id, (known and known.version) or None, web=self.web)
            return (
                ImageContent(found.picture.digest(), found.version)
                if found.picture
                else known or ImageContent()
            )
        except Unusable as problem:
            return ImageContent(problem=(problem.reason, problem.detail))

    def of_all(self, asked: Sequence[tuple[Row, ImageContent | None]]) -> list[ImageContent]:
        """Each row comes with what its file was last known to be, which may spare reading it."""
        rows = [row for row, _ in asked]
        streamed = sorted((row.stream, turn_in_stream(row), n) for n, row in enumerate(rows) if row.stream)
        found = {n: self.of(*asked[n]) for _, _, n in streamed}
        rest = [n for n in range(len(rows)) if n not in found]
        threads = min(_MOST_THREADS, max((storage.concurrency(rows[n].location) for n in rest), default=1))
        with ThreadPoolExecutor(threads) as pool:
            contents = (pool.map if threads > 1 else map)(lambda n: self.of(*asked[n]), rest)
            found.update(zip(rest, contents, strict=True))
        return [found[n] for n in range(len(rows))]
