"""What the layouts with annotations share: finding each image, and accounting for the other files."""

import contextlib
import functools
import pickle
import re
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.base import File, Reading
from imageshards.inputs.layouts.base import OneChunk
from imageshards.inputs.layouts.finder import Finder
from imageshards.inputs.layouts.names import split_in
from imageshards.inputs.layouts.tree import FolderTree, Tree, base_of, folder_of
from imageshards.inputs.layouts.unread import Unread
from imageshards.inputs.locations import locate, looks_like_image, server_names
from imageshards.objects import Annotation, Shape
from imageshards.rows import DroppedObject, Rejection, Row, Unusable, has_scheme, quick_row

MASK_FOLDER = re.compile(
    r"(?i)(?:^|(?<=/))(masks?|labels?|annotations?|gt|ground_?truth|segmentations?|trimaps|panoptic\w*"
    r"|segmentation(class|object)\w*)/"
)
DRAWN = re.compile(r"(?i)visuali[sz]ations?/")  # copies of the images, with the annotations drawn on them
_SAMPLE = 100


def labels_of(shapes: Iterable[Shape] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(shape.label for shape in shapes or () if not shape.fault))


def first_with_head(tree: Tree, test: Callable[[str], object], *endings: str) -> str | None:
    return next((name for name in tree.surveyed(*endings) if test(tree.head(name))), None)


def tree_around(file: File) -> tuple[FolderTree, str]:
    """For a main file: the tree in which its images are looked for, and its name there."""
    folder, name = storage.parent(file.path), base_of(file.name)
    spelled = (
        file.spelled.removesuffix(name).rstrip("/") if storage.is_shared(folder) else folder_of(file.spelled)
    )
    if base_of(folder).lower() in ("annotations", "annotation", "labels"):
        name, folder = f"{base_of(folder)}/{name}", storage.parent(folder)
        spelled = (
            folder_of(spelled) if base_of(spelled).rstrip("/") == name.partition("/")[0] else spelled + ".."
        )
    return FolderTree(folder, spelled, file.settings), name


@dataclass(frozen=True)
class Entry:
    """One image, as an annotation file has it."""

    names: Sequence[str]  # what the image may be called, the likeliest first
    annotation: Annotation | None  # None in a data set of `labels` alone
    source: str  # the file's name in the tree
    split: str | None = None
    inside: Row | None = None  # the image, if the file also holds it
    is_found: bool = False  # its one name is that of an image in the tree
    labels: tuple[str, ...] = ()


@dataclass
class Files:
    """The files of a tree, and which of them a layout has read."""

    names: Sequence[str]
    images: Sequence[str]  # those of --image_root, if that is given
    is_sample: bool
    used: set[str] = field(default_factory=set)
    left: set[str] = field(default_factory=set)  # known to be of no use, so they are skipped and stop nothing
    counts: Counts = field(default_factory=Counts)


class Groups:
    """Gathers values by a key, in a temporary file, since a large set's annotations outgrow the memory."""

    def __init__(self, file: Any) -> None:
        self._file, self._places = file, dict[Hashable, list[int]]()

    def add(self, key: Hashable, *values: Any) -> None:
        places = self._places.setdefault(key, [])
        for value in values:
            places.append(self._file.tell())
            pickle.dump(value, self._file, 5)

    def keys(self) -> list[Any]:
        return list(self._places)

    def take(self, key: Hashable) -> Iterator[Any]:
        """After the last `add`."""
        for place in self._places.pop(key, ()):
            self._file.seek(place)
            yield pickle.load(self._file)


@contextlib.contextmanager
def grouping() -> Iterator[Groups]:
    with tempfile.TemporaryFile(dir=storage.temporary_folder()) as file:
        yield Groups(file)


class _Images:
    def __init__(self, tree: Tree, names: Sequence[str], is_apart: bool) -> None:
        photos = [name for name in names if not (MASK_FOLDER.search(name) or DRAWN.search(name))] or names
        self.tree, self._finder, self._is_apart = tree, Finder(photos), is_apart
        self._names, self._folders = set(names), {base_of(folder_of(name)) for name in names}

    def find(self, entry: Entry) -> str | None:
        if entry.is_found:
            return entry.names[0]
        for cell in filter(None, entry.names):
            if has_scheme(cell) and not self._is_apart:
                continue
            cell = cell.replace("\\", "/")
            if (
                not self._is_apart
                and (beside := storage.resolve("/", folder_of(entry.source) + cell)[1:]) in self._names
            ):
                return beside
            # A folder that is not there is one of the author's machine.
            is_stale = base_of(folder_of(cell)) not in self._folders
            cell = base_of(cell) if is_stale and not server_names(cell) else cell
            beside_it = [
                name for name in self._finder.candidates(cell) if folder_of(name) == folder_of(entry.source)
            ]
            if len(beside_it) == 1 and not self._is_apart:
                return beside_it[0]
            found = self._finder.find(cell, entry.split or split_in(entry.source), entry.source)
            if found:
                return found
        return None


@dataclass(frozen=True)
class Annotated(OneChunk):
    """A layout overrides `entries`."""

    name: str
    tree: Tree
    main: tuple[str, ...] = ()  # its annotation files, if they are few
    is_folder: bool = True  # and not one file, beside which anything may lie
    classes: tuple[str, ...] | None = None
    has_objects: bool = field(default=True, kw_only=True)

    def layout_name(self) -> str:
        return self.name

    def class_names(self) -> tuple[str, ...] | None:
        return self.classes

    def starts_at_once(self) -> bool:
        return self.tree.is_small() and self.image_tree.is_small()

    def entries(self, files: Files) -> Iterator[Entry | Rejection]:
        raise NotImplementedError

    @functools.cached_property
    def image_tree(self) -> Tree:
        return self.tree.image_root()

    def _row(self, entry: Entry, name: str | None, line: int) -> Reading:
        source, shapes = (
            self.tree.path_of(entry.source),
            entry.annotation.shapes if entry.annotation else None,
        )
        fields: dict[str, Any] = {
            "labels": entry.labels or labels_of(shapes),
            "split": entry.split,
            "annotation": entry.annotation,
        }
        fields |= {"source": source, "line": line, "numbered": True}
        cell = entry.names[0]
        try:
            if name:
                yield quick_row(vars(self.image_tree.row(name, **fields)) | {"source": source, "line": line})
            elif entry.inside:
                yield Row(entry.inside.uri, entry.inside.location, entry.inside.key, **fields)
            elif has_scheme(cell) or (cell.startswith("/") and storage.exists(cell)):
                yield Row(*locate(cell, "/"), **fields)
            else:
                raise Unusable("not_found", f"{self.image_tree.spelled or '.'} has no image {cell}")
        except Unusable as problem:
            yield problem.rejection(cell, source, line)
            why = f"its image is rejected as {problem.reason}"
            yield from (
                DroppedObject(cell, source, shape.line, "image_rejected", why) for shape in shapes or ()
            )

    def _rows(self, files: Files) -> Reading:
        self.tree.settings.refuse_columns(f"the layout {self.name}")
        images = _Images(self.image_tree, files.images, bool(self.tree.settings.image_root))
        sources: dict[str, str] = {}
        for line, entry in enumerate(self.entries(files), 1):
            if isinstance(entry, Rejection):
                yield entry
                continue
            name = images.find(entry)
            if name and sources.setdefault(name, entry.source) != entry.source:
                raise InputError(
                    f"{sources[name]} and {entry.source} in {self.tree.spelled} both annotate {name}. Give "
                    "the one to read, or its folder, as --input_path, with --image_root if the images lie "
                    "apart."
                )
            if name or not files.is_sample or self.image_tree.is_surveyed_whole or has_scheme(entry.names[0]):
                yield from self._row(entry, name, line)
        files.used.update(() if self.tree.settings.image_root else sources)

    def sample(self) -> Reading:
        files = Files(self.tree.survey, self.image_tree.images, is_sample=True)
        if self.has_objects:
            files.counts.of_objects()  # says so, even if no image is found yet
        yield files.counts
        yield from islice(self._rows(files), _SAMPLE)

    def read(self, chunk: Any) -> Reading:
        names = sorted(self.tree.walk())
        images = sorted(self.image_tree.walk()) if self.tree.settings.image_root else names
        files = Files(names, list(filter(looks_like_image, images)), is_sample=False, used=set(self.main))
        if self.has_objects:
            files.counts.of_objects()
        yield from self._rows(files)
        unread = Unread(self.tree, self.name)
        for name in names if self.is_folder else ():
            if name in files.left or (name not in files.used and looks_like_image(name)):
                unread.skip(name)
            elif name not in files.used:
                unread.add(name)
        yield files.counts.add(unread.counts)
