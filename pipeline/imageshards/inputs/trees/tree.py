"""One view of a tree of files, whether it is a folder, a bucket's prefix or an archive.

A name is relative to the tree's root. A folder's ends in a slash, and the root's is empty.
"""

import contextlib
import functools
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import islice
from typing import IO, Any

from more_itertools import chunked

from imageshards import storage
from imageshards.inputs.base import File, InputSettings
from imageshards.inputs.dictionary import prefixes_of_shard
from imageshards.inputs.locations import below, looks_like_image
from imageshards.inputs.packed import reading
from imageshards.inputs.text import decoding, encoding_of, open_text, read_lines
from imageshards.inputs.trees.names import SAMPLE, is_system, may_be_image, tells_a_layout
from imageshards.rows import Row, quick_row

_FOLDERS_SURVEYED = (16, 3, 2)  # in one folder, by depth. Further down, one
_FEW_FILES = 10_000
_HEAD_BYTES = 1 << 16
_PLAIN_TEXT = re.compile(rb"[\t\n\r -~]{0,65536}")
# Roboflow puts these among the images, so they need not be among a large folder's first names.
_AMONG_IMAGES = (
    *("_annotations.coco.json", "_annotations.createml.json", "_annotations.csv", "_annotations.txt"),
    *("_classes.csv", "_classes.txt", "_darknet.labels"),
)
_SIDE_FILES = ("dataset.json", "failed-rejected.csv", "tmp/token")


def is_own(path: str, settings: InputSettings) -> bool:
    """Whether this job's output, which may lie inside its input, has the file."""
    folder, _, side = (settings.own_files or "").rstrip("/").rpartition("/")
    if not side or not path.startswith(folder + "/"):
        return False
    name = path[len(folder) + 1 :]
    return name.startswith(side + "/") or side[1:] in prefixes_of_shard(name)


def folder_of(name: str) -> str:
    return name[: name.rstrip("/").rfind("/") + 1]


def base_of(name: str) -> str:
    return name[len(folder_of(name)) :]


class Tree(ABC):
    """Hidden files, the job's own output and the side folders of our data sets are not in it."""

    is_archive = False

    def __init__(self, path: str, spelled: str, settings: InputSettings) -> None:
        self.path, self.settings = path, settings
        self.spelled = spelled  # as the user gave it, for `image_uri` and messages
        self._names: dict[str, list[str]] = {}
        self._heads: dict[str, str] = {}
        self._side_folders: dict[str, bool] = {}

    @abstractmethod
    def _children(self, folder: str) -> Iterator[str]: ...

    @abstractmethod
    def _walk(self, folder: str) -> Iterator[str]: ...

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether there is such a file."""

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[Any]:
        """A buffered stream of a file's bytes."""

    @abstractmethod
    def file(self, name: str) -> File:
        """For a `FileKind` of table to read. Its rows' locations are for `name_at`."""

    @abstractmethod
    def row(self, name: str, **fields: Any) -> Row:
        """The row for an image. Its key is its name, unless `fields` has another."""

    def path_of(self, name: str) -> str:
        return storage.join(self.path, name)

    def name_at(self, path: str) -> str | None:
        """The reverse of `path_of`. None for a path outside the tree."""
        return below(self.path, path) if path.startswith(self.path_of("")) else None

    def children(self, folder: str) -> Iterator[str]:
        """The files and folders directly in a folder, in no set order."""
        return filter(self._is_visible, self._children(folder))

    def walk(self, folder: str = "") -> Iterator[str]:
        """Every file below a folder, in no set order."""
        return filter(self._is_visible, self._walk(folder))

    def names(self, folder: str) -> list[str]:
        """The first of `children`, sorted."""
        if folder not in self._names:
            self._names[folder] = sorted(islice(self.children(folder), SAMPLE))
        return self._names[folder]

    def folders(self, folder: str) -> list[str]:
        return [name for name in self.names(folder) if name.endswith("/")]

    @functools.cached_property
    def survey(self) -> list[str]:
        """Some of the files, from the top down, at a cost that does not grow with the tree."""
        files, waiting = [], [""]
        for folder in waiting:
            files += [name for name in self.names(folder) if not name.endswith("/")]
            if len(self.names(folder)) == SAMPLE and folder.count("/") < 2:
                unseen = (folder + name for name in _AMONG_IMAGES if folder + name not in self.names(folder))
                files += filter(self.exists, unseen)
            (most,) = _FOLDERS_SURVEYED[folder.count("/") :][:1] or (1,)
            inside = self.folders(folder)
            telling = [name for name in inside if tells_a_layout(base_of(name)[:-1])][:8]
            waiting += dict.fromkeys([*telling, *inside[:most]])
        return files

    @property
    def is_surveyed_whole(self) -> bool:
        listings = list(self._names.values()) if self.survey else []
        inside = (name for names in listings for name in names if name.endswith("/"))
        return all(len(names) < SAMPLE for names in listings) and all(name in self._names for name in inside)

    def is_small(self) -> bool:
        """Whether it can be listed within moments."""
        return next(islice(self.walk(), _FEW_FILES, None), None) is None

    @functools.cached_property
    def images(self) -> list[str]:
        """The surveyed files that are named as images."""
        return list(filter(looks_like_image, self.survey))

    def surveyed(self, *endings: str, most: int = 8) -> list[str]:
        """The first files with such endings, in any case: those whose `head` is worth a look."""
        return [name for name in self.survey if name.lower().endswith(endings)][:most]

    def head(self, name: str) -> str:
        """The start of a file as text, to recognise it by. Wrong bytes are replaced."""
        if name not in self._heads:
            data = b""
            with contextlib.suppress(storage.NotFound), self.open(name) as stream:  # a dangling link
                data = stream.read(_HEAD_BYTES)
            self._heads[name] = io.TextIOWrapper(
                io.BytesIO(data), encoding_of(data, self.settings.encoding), "replace"
            ).read()
        return self._heads[name]

    def read(self, name: str) -> bytes:
        """A small file's bytes."""
        with self.open(name) as stream:
            return stream.read()

    def read_each(self, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Many small files with their names, in order. A bucket is asked for several at once."""
        if (threads := self._threads()) == 1:
            yield from ((name, self.read(name)) for name in names)
            return
        with ThreadPoolExecutor(threads) as pool:
            for some in chunked(names, 8 * threads):
                yield from zip(some, pool.map(self.read, some), strict=True)

    def _threads(self) -> int:
        return storage.concurrency(self.path)

    def open_text(self, name: str) -> AbstractContextManager[IO[str]]:
        return decoding(lambda: self.open(name), self.path_of(name), self.settings.encoding)

    def text(self, name: str, content: bytes | None = None) -> str:
        """A small file's text. `content` is its bytes, if `read_each` gave them."""
        content = self.read(name) if content is None else content
        with open_text(self.path_of(name), self.settings.encoding, content) as text:
            return text.read()

    def lines(self, name: str, content: bytes | None = None) -> list[str]:
        """The file's text, in lines."""
        content = self.read(name) if content is None else content
        if not self.settings.encoding and _PLAIN_TEXT.fullmatch(content):
            return content.decode().splitlines()  # for a label file, setting up the streams costs far more
        return list(read_lines(self.path_of(name), self.settings.encoding, content))

    def image_root(self) -> "Tree":
        """The tree of --image_root, or else this one."""
        root = self.settings.image_root
        return FolderTree(storage.absolute(str(root)), str(root), self.settings) if root else self

    def has_images(self, folder: str) -> bool:
        """Whether a folder has images. One of 100 files or more is assumed to."""
        names = list(islice(self.walk(folder), 100))
        return len(names) == 100 or any(map(may_be_image, names))

    def is_our_shard(self, name: str) -> bool:
        """Whether it belongs to a data set that imageshards wrote."""
        prefixes = prefixes_of_shard(base_of(name))
        return any(self._is_side_folder(f"{folder_of(name)}_{prefix}/") for prefix in prefixes)

    def _is_side_folder(self, folder: str) -> bool:
        if folder not in self._side_folders:
            has_parts = next(self._children(folder + "tmp/parts/"), None) is not None
            self._side_folders[folder] = has_parts or any(self.exists(folder + n) for n in _SIDE_FILES)
        return self._side_folders[folder]

    def _is_visible(self, name: str) -> bool:
        if is_system(name) or (self.settings.own_files and is_own(self.path_of(name), self.settings)):
            return False
        if not name.startswith("_") and "/_" not in name:
            return True
        parts = name.split("/")[:-1]
        folders = ("/".join(parts[: n + 1]) + "/" for n, part in enumerate(parts) if part.startswith("_"))
        return not any(map(self._is_side_folder, folders))


class FolderTree(Tree):
    """On a disk or in a bucket. It is pickled without what it has listed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderTree, (self.path, self.spelled, self.settings)

    def _children(self, folder: str) -> Iterator[str]:
        return (below(self.path, entry.path) for entry in storage.children(self.path_of(folder)))

    def _walk(self, folder: str) -> Iterator[str]:
        start = len(self.path_of(""))
        return (entry.path[start:] for entry in storage.walk(self.path_of(folder)))

    def exists(self, name: str) -> bool:
        return storage.exists(self.path_of(name))

    def open(self, name: str) -> AbstractContextManager[Any]:
        return reading(self.path_of(name))

    def read(self, name: str) -> bytes:
        return storage.read(self.path_of(name))  # one request, where `open` makes two

    def file(self, name: str) -> File:
        return File(self.path_of(name), self.settings, name, storage.join(self.spelled, name))

    def row(self, name: str, **fields: Any) -> Row:
        where = {"uri": storage.join(self.spelled, name), "location": self.path_of(name)}
        return quick_row({"key": name, "source": self.path, **fields, **where})
