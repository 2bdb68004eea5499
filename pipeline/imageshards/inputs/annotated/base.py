"""What the layouts with annotations share: finding each image and its split, and the files that are left."""

import contextlib
import functools
import pickle
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Self

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.annotated.splits import ImageList, Splits, lists_in
from imageshards.inputs.base import File, Reading
from imageshards.inputs.layouts.base import OneChunk
from imageshards.inputs.locations import looks_like_image, row_at
from imageshards.inputs.shapes import labels_of
from imageshards.inputs.split_words import split_in, split_meant
from imageshards.inputs.trees.finder import ImageFinder
from imageshards.inputs.trees.names import stem
from imageshards.inputs.trees.tree import FolderTree, Tree, base_of, folder_of
from imageshards.inputs.trees.unread import UnreadFiles
from imageshards.rows import Annotation, DroppedObject, Rejection, Row, Unusable, has_scheme, quick_row

_SAMPLE = 100
_NamesToFind = dict[tuple[str, str], list[tuple[str, str]]]  # by part and split word: each image's two names


def first_with_head(tree: Tree, test: Callable[[str], object], *endings: str) -> str | None:
    return next((name for name in tree.surveyed(*endings) if test(tree.head(name))), None)


def class_names_in(tree: Tree, name: str) -> tuple[str, ...]:
    """The names in a file that has one on each line.

    A blank line is kept, so that the ids after it stay right.
    """
    return tuple(map(str.strip, tree.text(name).rstrip().splitlines()))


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


class AnnotatedImage(NamedTuple):
    """One image, as an annotation file has it."""

    name: str  # what the file calls it
    annotation: Annotation | None  # None in a data set of `labels` alone
    source: str  # the file's name in the tree
    # The file, or the folder of files for one image each, whose name may give its split. The names of one
    # part's images are looked up together.
    part: str
    split_word: str = ""  # if the file gives one
    other_name: str = ""  # taken in place of `name` if more of the part's images are found by it
    inside: Row | None = None  # the image, if the file also holds it
    is_found: bool = False  # `name` is that of an image in the tree
    labels: tuple[str, ...] = ()


@dataclass
class Inventory:
    """The files of a tree, and which of them a layout has read."""

    names: Sequence[str]
    images: Sequence[str]  # those of --image_root, if that is given
    is_sample: bool
    used: set[str] = field(default_factory=set)
    left: set[str] = field(default_factory=set)  # known to be of no use, so they are skipped and stop nothing
    counts: Counts = field(default_factory=Counts)

    @functools.cached_property
    def finder(self) -> ImageFinder:
        return ImageFinder(self.images)

    def find_listed(self, listed: ImageList) -> dict[str, str]:
        """The image for each of a list's cells that has one."""
        if listed.are_found:
            return {cell: cell for cell in listed.cells}
        return self.finder.find_all(listed.cells, listed.name, split_meant(listed.split_word))


class GroupsOnDisk:
    """Gathers values by a key, in a temporary file, since a large set's annotations outgrow the memory."""

    def __init__(self, file: Any) -> None:
        self._file, self._places = file, dict[Hashable, list[int]]()

    def add(self, key: Hashable, value: Any) -> None:
        self._places.setdefault(key, []).append(self._file.tell())
        pickle.dump(value, self._file, 5)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._places))

    def take(self, key: Hashable) -> Iterator[Any]:
        """Gives a key's values and forgets the key. Call it only after the last `add`."""
        for place in self._places.pop(key, ()):
            self._file.seek(place)
            yield pickle.load(self._file)


@contextlib.contextmanager
def grouping() -> Iterator[GroupsOnDisk]:
    with tempfile.TemporaryFile(dir=storage.temporary_folder()) as file:
        yield GroupsOnDisk(file)


@dataclass(frozen=True)
class AnnotatedInput(OneChunk):
    """An input with annotation files. A layout overrides `images`, and this finds and splits them."""

    name: str
    tree: Tree
    main: tuple[str, ...] = ()  # its annotation files, if they are few
    is_folder: bool = True  # False for one file, whose neighbours need not be accounted for
    classes: tuple[str, ...] | None = None
    has_objects: bool = field(default=True, kw_only=True)

    @classmethod
    def of_file(cls, layout: str, file: File) -> Self:
        """The input for an annotation file that is itself --input_path."""
        tree, name = tree_around(file)
        return cls(layout, tree, (name,), is_folder=False)

    def layout_name(self) -> str:
        return self.name

    def class_names(self) -> tuple[str, ...] | None:
        return self.classes

    def starts_at_once(self) -> bool:
        return self.tree.is_small() and self.image_tree.is_small()

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        raise NotImplementedError

    def lists(self, files: Inventory) -> list[ImageList]:
        """The input's own lists of its images, if it has any."""
        return lists_in(self.tree, files.names, files.images, files.used) if self.is_folder else []

    @functools.cached_property
    def image_tree(self) -> Tree:
        return self.tree.image_root()

    def _find(self, part: str, word: str, names: list[tuple[str, str]], files: Inventory) -> dict[str, str]:
        """The files of one part's images, by `AnnotatedImage.name`."""
        split, is_apart = split_meant(word) or split_in(part), self.tree.settings.image_root
        cells = (name for name, _ in names if is_apart or not has_scheme(name))
        found = files.finder.find_all(cells, part, split)
        if len(found) < len(names):
            others = files.finder.find_all((other for _, other in names), part, split)
            if len(others) > len(found):
                return {name: others[other] for name, other in names if other in others}
        return found

    def _located(
        self, files: Inventory, groups: GroupsOnDisk, to_find: _NamesToFind
    ) -> Iterator[tuple[int, AnnotatedImage, str | None]]:
        """Each image in `groups`, with its number and its name in the tree."""
        sources: dict[str, str] = {}
        for part, word in groups:
            names = to_find.pop((part, word), None)
            found = self._find(part, word, names, files) if names else {}
            for line, one in groups.take((part, word)):
                name = one.name if one.is_found else found.get(one.name)
                if name in sources:
                    raise InputError(_annotated_twice(name, sources[name], one.source, self.tree))
                sources |= {name: one.source} if name else {}
                yield line, one, name
        files.used.update(() if self.tree.settings.image_root else sources)

    def _row(self, one: AnnotatedImage, name: str | None, line: int, splits: Splits) -> Reading:
        source, shapes = self.tree.path_of(one.source), one.annotation and one.annotation.shapes
        row = self.image_tree.row(name) if name else one.inside
        try:
            if not row and not (has_scheme(one.name) or (one.name[:1] == "/" and storage.exists(one.name))):
                raise Unusable("not_found", f"{self.image_tree.spelled or '.'} has no image {one.name}")
            row = row or row_at(one.name, "/")
            split = splits.of(name or one.name, one.part, one.split_word)
        except Unusable as problem:
            yield problem.rejection(row.uri if row else one.name, source, line)
            why = f"its image is rejected as {problem.reason}"
            uri = row.uri if row else one.name
            yield from (DroppedObject(uri, source, s.line, "image_rejected", why) for s in shapes or ())
        else:
            fields = {"labels": one.labels or labels_of(shapes), "split": split, "annotation": one.annotation}
            yield quick_row(vars(row) | fields | {"source": source, "line": line, "numbered": True})

    def _rows(self, files: Inventory) -> Reading:
        self.tree.settings.refuse_columns(f"the layout {self.name}")
        lists, sees_all = self.lists(files), not files.is_sample or self.image_tree.is_surveyed_whole
        to_find: _NamesToFind = {}
        with grouping() as groups:
            for line, one in enumerate(islice(self.images(files), _SAMPLE if files.is_sample else None), 1):
                if isinstance(one, Rejection):
                    yield one
                    continue
                groups.add(key := (one.part, one.split_word), (line, one))
                if not one.is_found:
                    to_find.setdefault(key, []).append((one.name, one.other_name))
            splits = Splits(self.tree, lists, groups, files.find_listed)
            without_image = set()
            for line, one, name in self._located(files, groups, to_find):
                if name or sees_all or has_scheme(one.name):
                    yield from self._row(one, name, line, splits)
                if not name:
                    without_image |= {stem(one.name), base_of(one.name)}
        files.counts.warnings |= splits.warnings
        if not files.is_sample:
            yield from (row for row in splits.missing if stem(row.image_uri) not in without_image)

    def sample(self) -> Reading:
        files = Inventory(self.tree.survey, self.image_tree.images, is_sample=True)
        if self.has_objects:
            files.counts.of_objects()  # marks the input as one with objects, even if the sample has none
        yield files.counts
        yield from islice(self._rows(files), _SAMPLE)

    def read(self, chunk: Any) -> Reading:
        names = sorted(self.tree.walk())
        images = sorted(self.image_tree.walk()) if self.tree.settings.image_root else names
        files = Inventory(names, list(filter(looks_like_image, images)), is_sample=False, used=set(self.main))
        if self.has_objects:
            files.counts.of_objects()
        has_any = False
        for row in self._rows(files):
            annotation = row.annotation if isinstance(row, Row) else None
            has_any = (
                has_any
                or isinstance(row, DroppedObject)
                or bool(annotation and (annotation.shapes or annotation.mask))
            )
            yield row
        if not has_any and files.counts.objects and (others := +files.counts.objects.not_stored):
            raise InputError(
                f"{self.tree.path_of(self.main[0]) if self.main else self.tree.spelled} has no boxes or "
                f"masks, and only shapes that are not stored: {', '.join(others)}. Every image would be "
                "background."
            )
        unread = UnreadFiles(self.tree, self.name)
        for name in names if self.is_folder else ():
            if name in files.left or (name not in files.used and looks_like_image(name)):
                unread.skip(name)
            elif name not in files.used:
                unread.add(name)
        yield files.counts.add(unread.counts)


def _annotated_twice(image: str, first: str, second: str, tree: Tree) -> str:
    if first == second:
        return (
            f"{tree.path_of(first)} has {image} twice, as when it was labelled twice or put in two splits. "
            "Keep one of the two. From Label Studio, export JSON, which says which one counts."
        )
    return (
        f"{first} and {second} in {tree.spelled} both annotate {image}. Give the one to read, or its folder, "
        "as --input_path, with --image_root if the images lie apart."
    )
