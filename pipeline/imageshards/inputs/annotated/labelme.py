"""LabelMe: a JSON file for each image, which may hold the image too."""

import base64
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from imageshards import storage
from imageshards.errors import InputError
from imageshards.images import masks
from imageshards.inputs import shapes
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory, first_with_head
from imageshards.inputs.annotated.coco import is_one_object
from imageshards.inputs.base import File
from imageshards.inputs.fields import KnownFields
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.tables.label_cells import as_text
from imageshards.inputs.text import encoding_of
from imageshards.inputs.trees.names import stem
from imageshards.inputs.trees.tree import Tree, base_of, folder_of
from imageshards.objects import ObjectCounts
from imageshards.rows import Annotation, Rejection, Row, Shape, Unusable

NAME = "labelme"
INSIDE = "#imageData"  # after the file's path, in the location of the image that it holds
_NO_CLASSES = ("__ignore__", "_background_")
_STORED = ("polygon", "rectangle", "oriented_rectangle", "rotation", "circle", "mask")
_IMAGE_FIELDS = KnownFields(
    read="shapes flags imagePath imageData imageWidth imageHeight", harmless="version"
)
_SHAPE_FIELDS = KnownFields(
    read="label points shape_type group_id mask difficult", harmless="flags description direction"
)


def _is_labelme(head: str) -> bool:
    has_keys = re.search(r'"shapes"\s*:\s*\[', head) and '"flags"' in head
    return bool(has_keys or ('"imagePath"' in head and '"imageData"' in head)) and is_one_object(head)


def image_in(path: str) -> bytes:
    """Base64 is ASCII, so the file's encoding does not matter here."""
    content = storage.read(path)
    try:
        return base64.b64decode(json.loads(content.decode(encoding_of(content, "latin-1")))["imageData"])
    except shapes.MALFORMED as error:
        raise Unusable("not_found", f"{path} holds no image") from error


def _piece(found: dict[str, Any], size: tuple[float, float] | None, shape: Shape) -> Shape:
    kind, points = found.get("shape_type") or "polygon", np.reshape(np.array(found["points"], float), (-1, 2))
    if kind == "polygon":
        return shapes.with_polygons(shape, [points])
    if kind == "circle":
        return shapes.with_polygons(shape, [shapes.ellipse(points[0], [math.dist(*points)] * 2)])
    if kind == "mask":
        try:
            patch = masks.values_in(base64.b64decode(found["mask"]))
        except Unusable as problem:
            raise ValueError(problem.detail) from problem
        left, top = points.min(axis=0).astype(int)
        return shapes.with_patch(shape, patch, left, top, size)
    return shapes.around(shape, points)  # its corners come in any order


def _shapes(about: dict[str, Any], size: tuple[float, float] | None, counts: ObjectCounts) -> Iterator[Shape]:
    """Polygons with one label and one group_id are one object."""
    objects: dict[object, Shape] = {}
    for number, found in enumerate(about["shapes"], 1):
        kind = found.get("shape_type") or "polygon"
        if kind not in _STORED or found.get("label") in _NO_CLASSES:
            counts.not_stored[found["label"] if kind in _STORED else str(kind)[:40]] += 1
            continue
        shape = shapes.attempt(found.get("label"), number, partial(_piece, found, size))
        shape = shape._replace(difficult=bool(found.get("difficult")))
        key = (
            (shape.label, str(found["group_id"]))
            if shape.polygons and found.get("group_id") is not None
            else number
        )
        objects[key] = (
            objects[key]._replace(polygons=objects[key].polygons + shape.polygons)
            if key in objects
            else shape
        )
    return iter(objects.values())


@dataclass(frozen=True)
class LabelMe(AnnotatedInput):
    def _image(self, name: str, about: dict[str, Any], files: Inventory) -> AnnotatedImage:
        path, ignored = self.tree.path_of(name), self.tree.settings.ignore_fields
        _IMAGE_FIELDS.check(about, path, ignored)
        for found in about["shapes"]:
            _SHAPE_FIELDS.check(found, path, ignored)
        size = shapes.declared_size(about.get("imageWidth"), about.get("imageHeight"))
        flags = tuple(
            flag for flag, on in (about.get("flags") or {}).items() if on and flag not in _NO_CLASSES
        )
        annotation = None
        if self.has_objects:
            annotation = Annotation(tuple(_shapes(about, size, files.counts.of_objects())), declared=size)
            files.counts.of_objects().not_stored["flag"] += len(flags)
        elif about["shapes"]:
            raise InputError(
                f"{self.tree.path_of(name)} has shapes, and the first files have only flags. Keep the two "
                "kinds in separate folders."
            )
        inside = None
        if about.get("imageData") and not self.tree.is_archive:
            row = self.tree.row(name)
            inside = Row(row.uri + INSIDE, row.location + INSIDE, name)
        other, labels = as_text(about.get("imagePath")), () if annotation else flags
        return AnnotatedImage(stem(name), annotation, name, folder_of(name), "", other, inside, labels=labels)

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        names = self.main or [name for name in files.names if name.lower().endswith(".json")]
        files.left.update(name for name in files.names if base_of(name) == "labels.txt")
        for name, content in self.tree.read_each(names):
            text = self.tree.text(name, content)
            if '"shapes"' not in text and not _is_labelme(text):
                continue
            files.used.add(name)
            try:
                yield self._image(name, json.loads(text), files)
            except shapes.MALFORMED as error:
                problem = Unusable("malformed_row", f"it is not in LabelMe's format: {error!r}"[:300])
                yield problem.rejection(stem(name), self.tree.path_of(name), 0)


def _open(tree: Tree) -> LabelMe:
    """Files with flags and no shapes give their images labels."""
    heads = [head for head in map(tree.head, tree.surveyed(".json", most=32)) if _is_labelme(head)]
    has_flags = any(re.search(r'"flags"\s*:\s*\{[^}]*\btrue\b', head) for head in heads)
    has_shapes = any(re.search(r'"shapes"\s*:\s*\[\s*\{', head) for head in heads)
    return LabelMe(NAME, tree, has_objects=has_shapes or not has_flags)


def _open_file(file: File, head: str) -> LabelMe | None:
    return LabelMe.of_file(NAME, file) if _is_labelme(head) else None


def _sign(tree: Tree) -> str | None:
    return first_with_head(tree, _is_labelme, ".json")


LAYOUT = Layout(NAME, _sign, _open, open_file=_open_file)
