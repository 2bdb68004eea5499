"""CVAT's export "CVAT for images": shapes, or else the images' tags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from xml.etree import ElementTree

import numpy as np

from imageshards.errors import InputError
from imageshards.images.decode import MAX_PIXELS
from imageshards.inputs.annotated import shapes
from imageshards.inputs.annotated.base import Annotated, Entry, Files, tree_around
from imageshards.inputs.base import File, Input, Reading
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.listed import Listed
from imageshards.inputs.layouts.names import may_be_image, split_in, splits_of
from imageshards.inputs.layouts.tree import Tree
from imageshards.inputs.layouts.unread import Unread
from imageshards.inputs.locations import locate
from imageshards.inputs.tables.label_cells import one_line
from imageshards.objects import Annotation, Shape
from imageshards.rows import Row, Unusable

NAME = "cvat"
_STORED = ("box", "polygon", "ellipse", "mask")


def _is_cvat(head: str) -> bool:
    return bool(re.search(r"<annotations>\s*<(version|meta|image)\b", head[:1000]))


def _elements(tree: Tree, name: str, *tags: str) -> Iterator[ElementTree.Element]:
    with tree.open(name) as stream:
        try:
            for _, element in ElementTree.iterparse(stream):
                if element.tag == "track":
                    raise InputError(
                        f"{tree.path_of(name)} has a video's tracks. Export it as CVAT for images."
                    )
                if element.tag in tags:
                    yield element
                if element.tag == "image":
                    element.clear()
        except ElementTree.ParseError as error:
            raise InputError(f"{tree.path_of(name)} is not valid XML: {error}") from None


def _shape(element: ElementTree.Element, size: tuple[float, float] | None, shape: Shape) -> Shape:
    def numbers(*names: str) -> list[float]:
        return [shapes.number(element.attrib[name]) for name in names]

    degrees = shapes.number(element.get("rotation", 0))
    if element.tag == "box":
        box = shapes.corners(numbers("xtl", "ytl", "xbr", "ybr"))
        return shapes.with_box(shape, box, degrees, ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2))
    if element.tag == "polygon":
        return shapes.with_polygons(shape, [re.split("[,;]", element.attrib["points"])])
    if element.tag == "ellipse":
        return shapes.with_polygons(
            shape, [shapes.ellipse(numbers("cx", "cy"), numbers("rx", "ry"), degrees)]
        )
    left, top, width, height = map(int, numbers("left", "top", "width", "height"))
    lengths = list(map(int, element.attrib["rle"].split(",")))  # along the patch's rows, unlike COCO's
    if not sum(lengths) == width * height <= MAX_PIXELS:
        raise ValueError("its run lengths do not fill its width and height")
    patch = np.repeat((np.arange(len(lengths)) % 2).astype(np.uint8), lengths).reshape(height, width)
    return shapes.with_patch(shape, patch, left, top, size)


@dataclass(frozen=True)
class Shapes(Annotated):
    def entries(self, files: Files) -> Iterator[Entry]:
        for name in self.main:
            for image in _elements(self.tree, name, "image"):
                size = shapes.declared_size(image.get("width"), image.get("height"))
                files.counts.of_objects().not_stored.update(
                    one.tag for one in image if one.tag not in _STORED
                )
                found = ((number, one) for number, one in enumerate(image, 1) if one.tag in _STORED)
                listed = tuple(
                    shapes.attempt(one.get("label"), n, partial(_shape, one, size)) for n, one in found
                )
                split = split_in(image.get("subset", "")) or splits_of(self.main).get(name)
                yield Entry([image.get("name", "")], Annotation(listed, declared=size), name, split)


@dataclass(frozen=True)
class Tags(Listed):
    def table_rows(self, table: File) -> Reading:
        table.settings.refuse_columns("CVAT's XML")
        for number, image in enumerate(_elements(self.tree, table.name, "image"), 1):
            labels = tuple(dict.fromkeys(one_line(tag.get("label", "")) for tag in image))
            try:
                where = locate(image.get("name", ""), table.root)
                yield Row(*where, labels, split_in(image.get("subset", "")), table.path, number)
            except Unusable as problem:
                yield problem.rejection("", table.path, number)


def _with_shapes(tree: Tree, names: tuple[str, ...], is_folder: bool) -> Shapes | None:
    images = (image for name in names for image in _elements(tree, name, "image"))
    if not any(child.tag != "tag" for image in images for child in image):
        return None
    listed = (next(_elements(tree, name, "meta", "image")).iterfind(".//labels/label") for name in names)
    labels = (
        label
        for some in listed
        for label in some
        if label.findtext("type") != "tag" and label.find("parent") is None
    )
    classes = tuple(dict.fromkeys(one_line(label.findtext("name") or "") for label in labels))
    return Shapes(NAME, tree, names, is_folder, classes or None)


def _files(tree: Tree) -> tuple[str, ...]:
    return tuple(name for name in tree.surveyed(".xml") if _is_cvat(tree.head(name)))


def _open(tree: Tree) -> Input:
    if not (names := _files(tree)):
        raise InputError(f"{tree.spelled} has no XML file of CVAT's.")
    if source := _with_shapes(tree, names, is_folder=True):
        return source
    Unread(tree, NAME).add_all(n for n in tree.survey if not may_be_image(n) and n not in names)
    return Tags(NAME, tree, names)


def _open_file(file: File, head: str) -> Input | None:
    if not _is_cvat(head):
        return None
    tree, name = tree_around(file)
    return _with_shapes(tree, (name,), is_folder=False) or Tags(NAME, tree, (name,), images=tree.image_root())


LAYOUT = Layout(NAME, lambda tree: next(iter(_files(tree)), None), _open, open_file=_open_file)
