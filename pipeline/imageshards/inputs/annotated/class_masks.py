"""Class masks: images whose pixels are class ids, in a folder of their own."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from more_itertools import map_reduce

from imageshards import storage
from imageshards.errors import InputError
from imageshards.images import masks
from imageshards.images.decode import open_image
from imageshards.inputs.annotated.base import DRAWN, MASK_FOLDER, Annotated, Entry, Files
from imageshards.inputs.base import Reading, Wrapped
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.names import split_in, splits_of, stem
from imageshards.inputs.layouts.tree import FolderTree, Tree, base_of, folder_of
from imageshards.inputs.locations import looks_like_image
from imageshards.objects import Annotation, MaskFile
from imageshards.rows import Rejection, Row, Unusable, split_named

NAME = "masks"
_IMAGE_FOLDER = re.compile(r"(?i)(?:^|(?<=/))(images?|imgs?|jpegimages)/")
_ENDING = re.compile(r"(?i)[_.-](mask|seg|segmentation|label|gt|lab)$")
_CLASS_LISTS = (
    "labelmap.txt",
    "class_names.txt",
    "classes.txt",
    "labels.txt",
    "labelmap.csv",
    "_classes.csv",
)
_BESIDE = re.compile(r"(?i)(.+)[_.-]mask\.\w+")  # as Roboflow names a mask in its image's own folder
_SAMPLE = 12


def _key(name: str) -> str:
    return _ENDING.sub("", stem(name))


def listed_splits(tree: Tree, files: Files) -> dict[str, str]:
    """By an image's stem, what VOC's ImageSets say. trainval.txt counts only where train.txt is absent."""
    lists = [name for name in files.names if "ImageSets/" in name]
    files.used.update(lists)
    splits: dict[str, str] = {}
    for name in sorted(lists, key=lambda name: (stem(name) != "trainval", "/Main/" in name)):
        split = "train" if stem(name) == "trainval" else split_named(stem(name))
        if split and re.search("/(Main|Segmentation)/|ImageSets/[^/]+$", name):
            splits |= {base_of(line.strip()): split for line in tree.lines(name) if line.strip()}
    return splits if len(set(splits.values())) > 1 else {}


def _class_list(tree: Tree, names: Sequence[str]) -> tuple[str, list[str], list[tuple[int, ...]]]:
    """Its file, the classes by id, and their colours if it gives any."""
    name = next((name for name in names if base_of(name) in _CLASS_LISTS and name.count("/") < 2), "")
    lines = [line.strip() for line in (tree.lines(name) if name else ()) if line.strip()[:1] not in ("", "#")]
    lines = lines[name.endswith(".csv") :]  # its header
    numbered = [found for line in lines if (found := re.fullmatch(r"(\d{1,3}),\s*([^,]+)", line))]
    if numbered and len(numbered) == len(lines):
        by_id = {int(one[1]): one[2] for one in numbered}
        return name, [by_id.get(number, "") for number in range(max(by_id) + 1)], []
    coloured = [re.fullmatch(r"(.+?)[:,](\d+),(\d+),(\d+)(?::.*)?", line) for line in lines]
    if not all(coloured):
        if name.endswith(".csv"):
            return "", [], []
        return name, [line for line in lines if line != "__ignore__"], []
    return (
        name,
        [one[1] for one in coloured if one],
        [tuple(map(int, one.groups()[1:])) for one in coloured if one],
    )


def _is_black_and_white(tree: Tree, name: str) -> bool:
    with contextlib.suppress(Unusable, storage.NotFound), tree.open(name) as stream:
        values = masks.values_in(data := stream.read())
        if data.startswith(b"\xff\xd8"):
            return values.ndim == 2 and bool(np.mean((values > 24) & (values < 232)) < 0.05)
        return values.ndim == 2 and open_image(data).mode != "P" and bool(np.isin(values, (0, 255)).all())
    return False


class ClassMasks:
    """Pairs images with the masks `names`."""

    def __init__(self, tree: Tree, names: Sequence[str], files: Files) -> None:
        self._tree, self._files = tree, files
        self._by_key = map_reduce(filter(looks_like_image, names), _key)
        listed, self.classes, colours = _class_list(tree, files.names)
        spread = [some[0] for some in self._by_key.values()][:: len(self._by_key) // _SAMPLE + 1]
        is_binary = len(self.classes) <= 2 and all(_is_black_and_white(tree, name) for name in spread)
        self._kind = MaskFile(None, is_binary and not colours, tuple(colours))
        self.classes = self.classes or ["background", "object"] * self._kind.is_binary
        files.used.update(name for name in files.names if listed and base_of(name) == base_of(listed))
        files.counts.of_objects().about["mask_classes"] = self.classes

    def find(self, image: str) -> MaskFile | None:
        """Of masks with one name, that in the folders most like the image's."""
        found = self._by_key.get(stem(image), [])
        folders, split = set(image.split("/")[:-1]), split_in(folder_of(image))
        found = [name for name in found if split_in(folder_of(name)) in (None, split) or not split]
        fits = Counter({name: len(folders.intersection(name.split("/"))) for name in found}).most_common(2)
        if len(fits) == 2 and fits[0][1] == fits[1][1]:
            raise InputError(
                f"The mask of {image} may be {fits[0][0]} or {fits[1][0]}. Give one's folder as --mask_root."
            )
        self._files.used.update(name for name, _ in fits[:1])
        return self._kind._replace(row=self._tree.row(fits[0][0])) if fits else None


def _own_root(tree: Tree) -> str | None:
    """--mask_root, as a folder of the tree."""
    root = tree.settings.mask_root
    return tree.name_at(storage.absolute(str(root)).rstrip("/") + "/") if root else None


def _beside_their_images(names: Sequence[str]) -> list[str]:
    """None, unless most of the images have one."""
    images = list(filter(looks_like_image, names))
    stems = {name.rpartition(".")[0] for name in images}
    found = [name for name in images if (mask := _BESIDE.fullmatch(name)) and mask[1] in stems]
    return found if 3 * len(found) > len(images) else []


def _masks_among(tree: Tree, names: Sequence[str]) -> list[str]:
    if found := _beside_their_images(names):
        return found
    root = _own_root(tree)
    chosen = (n for n in names if (n.startswith(root) if root else MASK_FOLDER.search(n)))
    return [
        name
        for name in chosen
        if looks_like_image(name) and not (DRAWN.search(name) or "SegmentationObject" in name)
    ]


@dataclass(frozen=True)
class Masked(Annotated):
    def entries(self, files: Files) -> Iterator[Entry | Rejection]:
        found = _masks_among(self.tree, files.names)
        pairs, theirs = ClassMasks(self.tree, found, files), set(found)
        images = [
            name
            for name in files.images
            if name not in theirs and not (MASK_FOLDER.search(name) or DRAWN.search(name))
        ]
        paired = {image: pairs.find(image) for image in images}
        folders = sorted({folder_of(image) for image, mask in paired.items() if mask})
        if not folders and not files.is_sample:
            raise InputError(
                f"No image in {self.tree.spelled} has a mask of its name, in a folder such as masks/."
            )
        listed, by_folder = listed_splits(self.tree, files), splits_of(folders)
        for image, mask in paired.items():
            split = listed.get(stem(image)) or by_folder.get(folder_of(image))
            if mask:
                yield Entry([image], Annotation(mask=mask), image, split, is_found=True)
            elif folder_of(image) in folders and not files.is_sample and (split or not listed):
                files.used.add(image)
                yield self.image_tree.row(image).rejected("not_found", "it has no mask of its name")


def _sign(tree: Tree) -> str | None:
    """A folder of images beside one of masks with the same names."""
    if tree.settings.mask_root:
        return _own_root(tree)
    if tree.surveyed(".xml") and any("SegmentationClass/" in name for name in tree.images):
        return None  # a VOC tree
    if beside := _beside_their_images(tree.images):
        return beside[0]
    stems = {(_IMAGE_FOLDER.sub("", folder_of(n)), stem(n)) for n in tree.images if _IMAGE_FOLDER.search(n)}
    found = (
        n for n in _masks_among(tree, tree.images) if (MASK_FOLDER.sub("", folder_of(n)), _key(n)) in stems
    )
    return next(map(folder_of, found), None)


def _open(tree: Tree) -> Masked:
    classes = ClassMasks(
        tree, _masks_among(tree, tree.images), Files(tree.survey, (), is_sample=True)
    ).classes
    return Masked(NAME, tree, classes=tuple(classes) or None)


LAYOUT = Layout(NAME, _sign, _open)


@functools.lru_cache(maxsize=2)
def _masks_at(tree: FolderTree) -> tuple[ClassMasks, Files]:
    """Listed once for all the chunks that one copy of the input reads."""
    files = Files(sorted(tree.walk()), (), is_sample=False)
    if not any(map(looks_like_image, files.names)):
        raise InputError(f"--mask_root {tree.spelled} has no images.")
    return ClassMasks(tree, files.names, files), files


@dataclass(frozen=True)
class WithMasks(Wrapped):
    """Any input, with the masks of --mask_root."""

    masks: FolderTree

    def changed(self, reading: Reading) -> Reading:
        pairs, files = _masks_at(self.masks)
        yield files.counts
        for row in reading:
            if not isinstance(row, Row):
                yield row
            elif (mask := pairs.find(row.key.rpartition("#")[2])) or row.annotation:
                annotation = (row.annotation or Annotation())._replace(mask=mask or MaskFile(None))
                yield replace(row, annotation=annotation)
            else:
                yield row.rejected("not_found", f"{self.masks.spelled} has no mask of its name")
