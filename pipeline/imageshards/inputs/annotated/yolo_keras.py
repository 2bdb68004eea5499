"""Keras-YOLO's lists and Roboflow's _annotations.txt: a line is an image, and x1,y1,x2,y2,class for a box."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from imageshards.errors import InputError
from imageshards.inputs import shapes
from imageshards.inputs.annotated import voc
from imageshards.inputs.annotated.base import (
    AnnotatedImage,
    AnnotatedInput,
    Inventory,
    class_names_in,
    tree_around,
)
from imageshards.inputs.annotated.splits import ImageList, paths_on
from imageshards.inputs.base import File
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.locations import IMAGE_EXTENSION
from imageshards.inputs.tables.values import names_by_id
from imageshards.inputs.trees.tree import Tree, base_of, folder_of
from imageshards.rows import Annotation, Shape

NAME = "yolo_keras"
_LINE = re.compile(rf"(?im)^.+?{IMAGE_EXTENSION}[ \t]+(?!(?:[01],){{4}})(-?[\d.]+,){{4}}\d+(\s|$)")
_CLASS_LIST = re.compile(r"(?i)(.*[_-])?classes\.txt|.*\.names")
_USUAL_NAME = "_annotations.txt"


def _with_box(cells: list[str], shape: Shape) -> Shape:
    if len(cells) != 5:
        raise ValueError(f"{len(cells)} numbers are not two corners and a class")
    return shape._replace(box=shapes.corners(cells[:4]))


def _class_list(tree: Tree, name: str) -> str | None:
    """The one beside a list of images, or else the tree's only one."""
    if tree.exists(usual := folder_of(name) + "_classes.txt"):
        return usual
    found = [other for other in tree.survey if _CLASS_LIST.fullmatch(base_of(other))]
    return found[0] if len(found) == 1 else None


def _classes(tree: Tree, name: str) -> tuple[str, ...]:
    listed = _class_list(tree, name)
    return class_names_in(tree, listed) if listed else ()


@dataclass(frozen=True)
class YoloKeras(AnnotatedInput):
    def lists(self, files: Inventory) -> list[ImageList]:
        return []  # a train.txt is one of its own files

    def images(self, files: Inventory) -> Iterator[AnnotatedImage]:
        for name in self.main:
            files.used.add(_class_list(self.tree, name) or "")
            classes = _classes(self.tree, name)
            names, known = names_by_id(classes), None if self.tree.settings.input_dict else classes
            for line, text in enumerate(self.tree.lines(name), 1):
                image, rest = paths_on(text)
                listed = []
                for cells in (box.split(",") for box in rest.split()):
                    shape = shapes.attempt(names.get(cells[-1], cells[-1]), line, partial(_with_box, cells))
                    listed.append(shapes.checked_id(shape, cells[-1], known))
                if image:
                    yield AnnotatedImage(image, Annotation(tuple(listed)), name, name)


def _files(tree: Tree) -> list[str]:
    usual = [name for name in tree.survey if base_of(name) == _USUAL_NAME]
    found = [name for name in usual or tree.surveyed(".txt") if _LINE.search(tree.head(name))]
    return usual if found and usual else found  # one split may have only background


def _open_files(tree: Tree, names: Sequence[str], is_folder: bool = True) -> YoloKeras:
    if not names:
        raise InputError(f"{tree.spelled} has no list of images with x1,y1,x2,y2,class after each.")
    classes = tuple(dict.fromkeys(label for name in names for label in _classes(tree, name)))
    return YoloKeras(NAME, tree, tuple(names), is_folder, classes or None)


def _open_file(file: File, head: str) -> YoloKeras | None:
    if not _LINE.search(head):
        return None
    tree, name = tree_around(file)
    return _open_files(tree, [name], is_folder=False)


def _sign(tree: Tree) -> str | None:
    """Tutorials make such lists of VOC's files, and leave them beside those."""
    found = next(iter(_files(tree)), None)
    return None if found and voc.sign(tree) else found


LAYOUT = Layout(NAME, _sign, lambda tree: _open_files(tree, _files(tree)), open_file=_open_file)
