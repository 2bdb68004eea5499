"""CUB-200 and NABirds: lists of paths, classes and splits, which are joined by each image's number."""

from collections.abc import Iterator
from dataclasses import dataclass

from imageshards.errors import InputError
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory, tree_around
from imageshards.inputs.base import File
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.trees.tree import Tree
from imageshards.rows import Rejection

NAME = "cub"
_IMAGES = "images.txt"
_LABELS = "image_class_labels.txt"
_SPLITS = "train_test_split.txt"
_CLASSES = "classes.txt"
_SPLIT_WORDS = {"1": "train", "0": "test"}


def _by_number(tree: Tree, name: str) -> dict[str, str]:
    lines = (line.split(maxsplit=1) for line in (tree.lines(name) if tree.exists(name) else ()))
    return {cells[0]: cells[1].strip() for cells in lines if len(cells) == 2}


@dataclass(frozen=True)
class Cub(AnnotatedInput):
    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        paths, labels, splits, classes = (_by_number(self.tree, name) for name in self.main)
        # Its boxes, parts and attributes are named as skipped: it is a data set for classifying.
        files.left.update(name for name in files.names if name.endswith(".txt") and name not in self.main)
        for line, (number, path) in enumerate(paths.items(), 1):
            if number not in labels or (splits and number not in splits):
                why = f"{_SPLITS if number in labels else _LABELS} has no line for the image {number}"
                yield Rejection(path, self.tree.path_of(_IMAGES), line, "malformed_row", why)
                continue
            label, word = classes.get(labels[number], labels[number]), splits.get(number, "")
            yield AnnotatedImage(path, None, _IMAGES, _IMAGES, _SPLIT_WORDS.get(word, word), labels=(label,))


def _sign(tree: Tree) -> str | None:
    return _LABELS if {_IMAGES, _LABELS} <= set(tree.names("")) else None


def _open(tree: Tree) -> Cub:
    if not _sign(tree):
        raise InputError(f"{tree.spelled} has no {_IMAGES} and {_LABELS}.")
    classes = tuple(_by_number(tree, _CLASSES).values()) or None
    return Cub(NAME, tree, (_IMAGES, _LABELS, _SPLITS, _CLASSES), classes=classes, has_objects=False)


def _open_file(file: File, head: str) -> Cub | None:
    tree, name = tree_around(file)
    return _open(tree) if name in (_IMAGES, _LABELS) and _sign(tree) else None


LAYOUT = Layout(NAME, _sign, _open, open_file=_open_file)
