"""Class masks, paired with their images by folder, by a word in their names, or by a list."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from more_itertools import map_reduce

from imageshards import storage
from imageshards.errors import InputError
from imageshards.images.masks import looks_like_a_mask
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory, tree_around
from imageshards.inputs.annotated.mask_kinds import MaskKind, kind_of_masks
from imageshards.inputs.annotated.splits import ImageList, lists_in, paths_on
from imageshards.inputs.base import SAMPLE_ROWS, File, Input, Reading, WrappedInput
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.locations import looks_like_image
from imageshards.inputs.split_words import split_in, split_meant
from imageshards.inputs.tables.cells import Cells, read_cells
from imageshards.inputs.tables.columns import split_column
from imageshards.inputs.trees.finder import ImageFinder
from imageshards.inputs.trees.names import (
    DRAWN,
    IN_IMAGE_FOLDER,
    IN_MASK_FOLDER,
    MASK_FOLDER,
    has_mask_word,
    image_key,
    mask_key,
    masks_beside,
    stem,
)
from imageshards.inputs.trees.tree import FolderTree, Tree, base_of, folder_of
from imageshards.rows import Annotation, MaskFile, Rejection, Row

NAME = "masks"
_PARTS = re.compile(r"(.+)_parts_\d+\.png")
_LISTS = (".txt", ".csv", ".tsv", ".lst")


@functools.lru_cache(maxsize=1 << 14)
def _place(folder: str) -> tuple[str, ...]:
    """A folder's path without the words for images and masks: train_labels/ and images/train/ are train."""
    steps = (IN_IMAGE_FOLDER.sub("", IN_MASK_FOLDER.sub("", step)) for step in folder.split("/"))
    return tuple(step.lower() for step in steps if step)


def _own_root(tree: Tree) -> str | None:
    """--mask_root, as a folder of the tree."""
    root = tree.settings.mask_root
    return tree.name_at(storage.absolute(str(root)).rstrip("/") + "/") if root else None


def _mask_folders(folders: set[str]) -> set[str]:
    """The folders that are called masks/ or the like, or after a folder of images, as trainannot/ is."""
    named = {folder for folder in folders if any(map(IN_MASK_FOLDER.search, folder.split("/")))}
    places = set(map(_place, folders - named))
    return {
        folder
        for folder in folders
        if MASK_FOLDER.search(folder) or (folder in named and _place(folder) in places)
    }


def _without_parts(images: list[str]) -> list[str]:
    """Beside x_seg.png, ADE20K has the masks of objects' parts as x_parts_1.png. They are skipped."""
    whole = {name.removesuffix("_seg.png") for name in images if name.endswith("_seg.png")}
    return [name for name in images if not ((part := _PARTS.fullmatch(name)) and part[1] in whole)]


def _photos_and_masks(tree: Tree, names: Sequence[str], is_sure: bool = True) -> tuple[list[str], list[str]]:
    """Until the layout `is_sure`, masks beside their images count only if most images have one."""
    images = _without_parts([name for name in names if looks_like_image(name) and not DRAWN.search(name)])
    folders, root = _mask_folders(set(map(folder_of, images))), _own_root(tree)
    beside = set() if root else masks_beside(set(filter(has_mask_word, images)), images)
    if 3 * len(beside) > len(images) or (beside and is_sure and not folders):
        return [name for name in images if name not in beside], sorted(beside)
    found = [name for name in images if (name.startswith(root) if root else folder_of(name) in folders)]
    photos = [
        name for name in images if folder_of(name) not in folders and not (root and name.startswith(root))
    ]
    return photos, [name for name in found if "SegmentationObject" not in name]


class ClassMasks:
    """Pairs images with the masks `names`, by their names."""

    def __init__(self, tree: Tree, kind: MaskKind, names: Sequence[str], files: Inventory) -> None:
        self._tree, self._kind, self._files = tree, kind, files
        self._by_stem, self._by_key = map_reduce(names, stem), map_reduce(names, mask_key)
        self._by_place = map_reduce(set(map(folder_of, names)), _place)
        self._folders_for = functools.cache(self._likest_folders)
        files.used.update(name for name in files.names if base_of(name) == kind.class_list)
        files.counts.of_objects().about["mask_classes"] = list(kind.classes)

    def _likest_folders(self, folder: str) -> set[str]:
        """Where the masks of a folder's images lie. It does not depend on which of them are there."""
        place, split = _place(folder), split_in(folder)
        if place in self._by_place:
            return set(self._by_place[place])
        places = [
            other for other in self._by_place if not split or split_in("/".join(other)) in (None, split)
        ]
        by_likeness = map_reduce(places, lambda other: len(set(other) & set(place)))
        return {
            found
            for other in by_likeness.get(max(by_likeness, default=0), ())
            for found in self._by_place[other]
        }

    def name_for(self, image: str) -> str | None:
        folders = self._folders_for(folder_of(image))
        for names in (
            self._by_stem.get(stem(image)),
            *map(self._by_key.get, (stem(image), image_key(image))),
        ):
            found = [name for name in names or () if folder_of(name) in folders]
            if len(found) > 1:
                advice = (
                    "Remove one."
                    if folder_of(found[0]) == folder_of(found[1])
                    else "Give one's folder as --mask_root."
                )
                raise InputError(f"The mask of {image} may be {found[0]} or {found[1]}. {advice}")
            if found:
                return found[0]
        return None

    def file(self, name: str) -> MaskFile:
        self._files.used.add(name)
        return self._kind.file._replace(row=self._tree.row(name))

    def find(self, image: str) -> MaskFile | None:
        return self.file(name) if (name := self.name_for(image)) else None


class _Pair(NamedTuple):
    """A line of a list."""

    image: str
    mask: str
    split_word: str


def _listed_pairs(lines: Sequence[str], name: str) -> list[_Pair]:
    """The pairs in a list, or none unless most lines name two images. A column may give splits."""
    delimiter = next((mark for mark in "\t,;" if lines and mark in lines[0]), None)
    rows = (
        [row.values for row in read_cells(lines, delimiter)]
        if delimiter
        else [list(paths_on(line)) for line in lines]
    )
    rows = [row for row in rows if any(row)]
    header = rows.pop(0) if rows and not any(map(looks_like_image, rows[0])) else []
    at = split_column(header, [Cells(0, row) for row in rows[:SAMPLE_ROWS]], set())
    word = split_in(stem(name), loosely=True) or ""
    pairs = []
    for row in rows:
        if len(paths := [cell for cell in row if looks_like_image(cell)]) == 2:
            image, mask = sorted(paths, key=_is_named_as_a_mask)
            pairs.append(_Pair(image, mask, Cells(0, row).at(at) or word))
    return pairs if 2 * len(pairs) > len(rows) else []


def _is_named_as_a_mask(path: str) -> bool:
    return has_mask_word(path) or any(map(IN_MASK_FOLDER.search, path.split("/")[-3:-1]))


def _pair_lists(tree: Tree) -> dict[str, _Pair]:
    """The files that list images with their masks, and the first pair of each."""
    names = [name for name in tree.survey if name.endswith(_LISTS) and name.count("/") < 3]
    names = sorted(names, key=lambda name: name.count("/"))[:8]
    found = {name: _listed_pairs(tree.head(name).splitlines()[:SAMPLE_ROWS], name) for name in names}
    return {name: pairs[0] for name, pairs in found.items() if pairs}


def _read_pairs(
    tree: Tree, lists: Sequence[str], finder: ImageFinder
) -> Iterator[tuple[ImageList, dict[str, str | None]]]:
    """A list for each file and split, and the mask of each of its images that is there."""
    for name in lists:
        for word, pairs in map_reduce(
            _listed_pairs(tree.lines(name), name), lambda pair: pair.split_word
        ).items():
            cells = [pair.image for pair in pairs]
            images = finder.find_all(cells, name, split_meant(word))
            found = finder.find_all((pair.mask for pair in pairs), name, split_meant(word))
            yield (
                ImageList(name, word, cells),
                {images[p.image]: found.get(p.mask) for p in pairs if p.image in images},
            )


@dataclass(frozen=True)
class ImagesAndMasks(AnnotatedInput):
    """`main` holds its lists of images and masks, if it has any."""

    kind: MaskKind = field(kw_only=True)

    def lists(self, files: Inventory) -> list[ImageList]:
        if self.main:
            return [one for one, _ in _read_pairs(self.tree, self.main, files.finder)]
        return lists_in(self.tree, files.names, files.images, files.used, "Segmentation")

    def _paired(self, pairs: ClassMasks, photos: Sequence[str], files: Inventory) -> dict[str, str | None]:
        listed = {
            k: v for _, some in _read_pairs(self.tree, self.main, files.finder) for k, v in some.items()
        }
        found = set(listed.values())
        paired = {name: pairs.name_for(name) for name in photos if name not in listed and name not in found}
        for mask, images in map_reduce(paired, paired.get).items():
            if mask and len(images) > 1:
                # A folder with no masks of its own does not take those that are named for another.
                own = [name for name in images if _place(folder_of(name)) == _place(folder_of(mask))]
                if len(own) != 1:
                    raise InputError(
                        f"{mask} may be the mask of {images[0]} or of {images[1]}. Give the folder of the "
                        "right images as --input_path, and that of their masks as --mask_root."
                    )
                paired |= {name: None for name in images if name not in own}
        folders = {folder_of(name) for name, mask in paired.items() if mask}
        return listed | {name: mask for name, mask in paired.items() if folder_of(name) in folders}

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        photos, found = _photos_and_masks(self.tree, files.names)
        pairs = ClassMasks(self.tree, self.kind, found, files)
        paired = self._paired(pairs, files.images if self.tree.settings.image_root else photos, files)
        if not paired and not files.is_sample:
            raise InputError(
                f"No image in {self.tree.spelled} has a mask of its name, in a folder such as masks/."
            )
        has_voc_lists = any("ImageSets/" in name for name in files.names)  # most of VOC's images have no mask
        for image, mask in paired.items():
            if mask:
                yield AnnotatedImage(
                    image, Annotation(mask=pairs.file(mask)), image, folder_of(image), is_found=True
                )
            elif not (files.is_sample or has_voc_lists):
                files.used.add(image)
                yield self.image_tree.row(image).rejected("not_found", "it has no mask")


def _sign(tree: Tree) -> str | None:
    if tree.settings.mask_root:
        return _own_root(tree)
    if tree.surveyed(".xml") and any("SegmentationClass/" in name for name in tree.images):
        return None  # a VOC tree
    if listed := [name for name, pair in _pair_lists(tree).items() if _is_named_as_a_mask(pair.mask)]:
        return listed[0]
    photos, found = _photos_and_masks(tree, tree.images, is_sure=False)
    by_key = map_reduce(photos, image_key)
    pairs = [
        (photo, mask) for mask in found for photo in by_key.get(image_key(mask_key(mask) + ".png"), ())[:8]
    ]
    for photo, mask in pairs:
        own, other = folder_of(photo), folder_of(mask)
        is_called_images = any(map(IN_IMAGE_FOLDER.search, own.split("/")))
        if own == other or (is_called_images and _place(own) == _place(other)):
            return other or mask
    # Any other folder may be a class, as mask/ is beside no_mask/, so its pixels must tell.
    return next((folder_of(mask) for _, mask in pairs[:3] if looks_like_a_mask(tree.read(mask))), None)


def _open(tree: Tree, lists: Sequence[str] = (), is_folder: bool = True) -> ImagesAndMasks:
    lists, finder = tuple(lists or _pair_lists(tree)), ImageFinder(tree.images)
    listed = [mask for _, some in _read_pairs(tree, lists, finder) for mask in some.values() if mask]
    kind = kind_of_masks(tree, listed or _photos_and_masks(tree, tree.images)[1])
    return ImagesAndMasks(NAME, tree, tuple(lists), is_folder, kind.classes or None, kind=kind)


def _open_file(file: File, head: str) -> ImagesAndMasks | None:
    """With flags for its columns, a list of pairs is a manifest whose masks are only carried along."""
    settings, pairs = file.settings, _listed_pairs(head.splitlines()[:SAMPLE_ROWS], file.name)
    is_manifest = (
        settings.column_flags or settings.uri_column or settings.label_column or settings.ignore_fields
    )
    if not pairs or (
        settings.input_format != NAME and (is_manifest or not _is_named_as_a_mask(pairs[0].mask))
    ):
        return None
    tree, name = tree_around(file)
    return _open(tree, [name], is_folder=False)


LAYOUT = Layout(NAME, _sign, _open, open_file=_open_file)


@functools.lru_cache(maxsize=2)
def _masks_at(tree: FolderTree, kind: MaskKind) -> tuple[ClassMasks, Inventory]:
    """Listed once for all the chunks that one copy of the input reads."""
    files = Inventory(sorted(tree.walk()), (), is_sample=False)
    return ClassMasks(tree, kind, list(filter(looks_like_image, files.names)), files), files


@dataclass(frozen=True)
class WithMasks(WrappedInput):
    """Any input, with the masks of --mask_root."""

    masks: FolderTree
    kind: MaskKind

    @classmethod
    def of(cls, inner: Input, tree: FolderTree) -> "WithMasks":
        if not tree.images:
            raise InputError(f"--mask_root {tree.spelled} has no images.")
        return cls(inner, tree, kind_of_masks(tree, tree.images))

    def changed(self, reading: Reading) -> Reading:
        pairs, files = _masks_at(self.masks, self.kind)
        yield files.counts
        for row in reading:
            if not isinstance(row, Row):
                yield row
            elif (mask := pairs.find(row.key.rpartition("#")[2])) or row.annotation:
                annotation = (row.annotation or Annotation())._replace(mask=mask or MaskFile(None))
                yield replace(row, annotation=annotation)
            else:
                yield row.rejected("not_found", f"{self.masks.spelled} has no mask of its name")
