"""Pascal VOC: an XML file for each image, and perhaps lists of splits and class masks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from xml.etree import ElementTree

from imageshards.inputs.annotated import box_tables, shapes
from imageshards.inputs.annotated.base import Annotated, Entry, Files, first_with_head, tree_around
from imageshards.inputs.annotated.class_masks import ClassMasks, listed_splits
from imageshards.inputs.base import File
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.names import splits_of, stem
from imageshards.inputs.layouts.tree import Tree, base_of, folder_of
from imageshards.objects import Annotation, MaskFile, Shape
from imageshards.rows import Rejection, Unusable

NAME = "voc"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _is_voc(head: str) -> bool:
    return head.lstrip().startswith("<") and bool(
        re.search(r"<annotation[ >].*<(object|size)>", head, re.DOTALL)
    )


def _shape(element: ElementTree.Element, shift: int, shape: Shape) -> Shape:
    left, top, right, bottom = shapes.corners(element.findtext(f"bndbox/{name}") for name in _CORNERS)
    left, right = (left - shift, right) if left <= right else (left, right - shift)
    top, bottom = (top - shift, bottom) if top <= bottom else (top, bottom - shift)
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return shape._replace(box=(left, top, right, bottom), difficult=is_difficult)


def _annotation(root: ElementTree.Element) -> Annotation:
    # VOC numbers pixels from 1, so an edge lies one lower. A tool that writes a 0 gives the edges themselves.
    starts = (found.text or "" for name in _CORNERS[:2] for found in root.iterfind(f"object/bndbox/{name}"))
    shift = 0 if any(re.fullmatch(r"\s*(-.*|0(\.\d*)?)\s*", text) for text in starts) else 1
    found = enumerate(root.iterfind("object"), 1)
    listed = tuple(shapes.attempt(one.findtext("name"), n, partial(_shape, one, shift)) for n, one in found)
    return Annotation(
        listed, declared=shapes.declared_size(root.findtext("size/width"), root.findtext("size/height"))
    )


def _parsed(tree: Tree, name: str) -> ElementTree.Element:
    """The standard parser fetches no entity, and refuses one that swells."""
    with tree.open(name) as stream:
        return ElementTree.fromstring(stream.read())


def repeats_the_xml(tree: Tree, table: str) -> bool:
    """Whether a table's first boxes are those of the XML files. Tutorials make such a copy."""
    files = {stem(name): name for name in tree.survey if name.endswith(".xml")}
    pairs = [
        (files[stem(image)], shape)
        for image, shape in box_tables.first_boxes(tree, table)
        if stem(image) in files
    ]
    for name, shape in pairs[:20]:
        theirs = [
            one.box for one in _annotation(_parsed(tree, name)).shapes or () if one.label == shape.label
        ]
        if not any(
            box and shape.box and max(map(abs, map(float.__sub__, box, shape.box))) <= 1 for box in theirs
        ):
            return False
    return bool(pairs)


@dataclass(frozen=True)
class Voc(Annotated):
    def entries(self, files: Files) -> Iterator[Entry | Rejection]:
        tree = self.tree
        names = self.main or [name for name in files.names if name.lower().endswith(".xml")]
        listed, by_folder = listed_splits(tree, files), splits_of(sorted({folder_of(name) for name in names}))
        files.left.update(
            name for name in files.names if name.endswith(".csv") and repeats_the_xml(tree, name)
        )
        found = [name for name in files.names if base_of(folder_of(name)) == "SegmentationClass/"]
        masks = ClassMasks(tree, found, files) if found and tree.settings.objects == "all" else None
        for name in names:
            try:
                root = _parsed(tree, name)
            except (ElementTree.ParseError, ValueError, LookupError) as error:
                files.used.add(name)
                problem = Unusable("malformed_row", f"it is not valid XML: {error}")
                yield problem.rejection(stem(name), tree.path_of(name), 0)
                continue
            if root.tag != "annotation":
                continue
            files.used.add(name)
            files.counts.of_objects().not_stored["part"] += len(root.findall("object/part"))
            annotation = _annotation(root)._replace(
                mask=(masks.find(name) or MaskFile(None)) if masks else None
            )
            split = listed.get(stem(name)) or by_folder.get(folder_of(name))
            yield Entry([stem(name), (root.findtext("filename") or "").strip()], annotation, name, split)


def _open_file(file: File, head: str) -> Voc | None:
    if not _is_voc(head):
        return None
    tree, name = tree_around(file)
    return Voc(NAME, tree, (name,), is_folder=False)


def sign(tree: Tree) -> str | None:
    return first_with_head(tree, _is_voc, ".xml")


LAYOUT = Layout(NAME, sign, lambda tree: Voc(NAME, tree), open_file=_open_file)
