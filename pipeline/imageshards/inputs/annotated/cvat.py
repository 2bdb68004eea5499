"""CVAT's export "CVAT for images": shapes, or else the images' tags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from xml.etree import ElementTree

import numpy as np

from imageshards.errors import InputError
from imageshards.images.decode import MAX_PIXELS
from imageshards.inputs import shapes
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory, tree_around
from imageshards.inputs.base import File, Input
from imageshards.inputs.fields import KnownFields
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.split_words import split_meant
from imageshards.inputs.tables.label_cells import one_line
from imageshards.inputs.trees.tree import Tree
from imageshards.objects import ObjectCounts
from imageshards.rows import Annotation, Shape

NAME = "cvat"
_STORED = ("box", "polygon", "ellipse", "mask")
_IMAGE_FIELDS = KnownFields(read="name width height subset", harmless="id task_id")
_SHAPE_FIELDS = KnownFields(
    read="label rotation xtl ytl xbr ybr points cx cy rx ry rle left top width height",
    harmless="occluded source z_order group_id label_id",
)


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
        return shapes.with_box(shape, shapes.corners(numbers("xtl", "ytl", "xbr", "ybr")), degrees)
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
class Cvat(AnnotatedInput):
    def _annotation(self, image: ElementTree.Element, path: str, counts: ObjectCounts) -> Annotation:
        size, listed = shapes.declared_size(image.get("width"), image.get("height")), []
        for number, one in enumerate(image, 1):
            if one.tag in _STORED:
                _SHAPE_FIELDS.check(one.attrib, path, self.tree.settings.ignore_fields)
                listed.append(shapes.attempt(one.get("label"), number, partial(_shape, one, size)))
            else:
                counts.not_stored[one.tag] += 1
        return Annotation(tuple(listed), declared=size)

    def images(self, files: Inventory) -> Iterator[AnnotatedImage]:
        for name in self.main:
            path = self.tree.path_of(name)
            for image in _elements(self.tree, name, "image"):
                _IMAGE_FIELDS.check(image.attrib, path, self.tree.settings.ignore_fields)
                # A subset has any name, as a folder does, and is that of its images' folder.
                subset = image.get("subset", "")
                part, word = f"{name}/{subset}".rstrip("/"), split_meant(subset) or ""
                if self.has_objects:
                    annotation = self._annotation(image, path, files.counts.of_objects())
                    yield AnnotatedImage(image.get("name", ""), annotation, name, part, word)
                else:
                    tags = tuple(dict.fromkeys(one_line(tag.get("label", "")) for tag in image))
                    yield AnnotatedImage(image.get("name", ""), None, name, part, word, labels=tags)


def _open_files(tree: Tree, names: tuple[str, ...], is_folder: bool) -> Cvat:
    images = (image for name in names for image in _elements(tree, name, "image"))
    if not any(child.tag != "tag" for image in images for child in image):
        return Cvat(NAME, tree, names, is_folder, has_objects=False)
    listed = (next(_elements(tree, name, "meta", "image")).iterfind(".//labels/label") for name in names)
    labels = (
        label
        for some in listed
        for label in some
        if label.findtext("type") != "tag" and label.find("parent") is None
    )
    classes = tuple(dict.fromkeys(one_line(label.findtext("name") or "") for label in labels))
    return Cvat(NAME, tree, names, is_folder, classes or None)


def _files(tree: Tree) -> tuple[str, ...]:
    return tuple(name for name in tree.surveyed(".xml") if _is_cvat(tree.head(name)))


def _open(tree: Tree) -> Input:
    if not (names := _files(tree)):
        raise InputError(f"{tree.spelled} has no XML file of CVAT's.")
    return _open_files(tree, names, is_folder=True)


def _open_file(file: File, head: str) -> Input | None:
    if not _is_cvat(head):
        return None
    tree, name = tree_around(file)
    return _open_files(tree, (name,), is_folder=False)


LAYOUT = Layout(NAME, lambda tree: next(iter(_files(tree)), None), _open, open_file=_open_file)
