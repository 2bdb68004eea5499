"""Pascal VOC: an XML file for each image, and perhaps lists of splits and class masks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from xml.etree import ElementTree

from imageshards.inputs import shapes
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory, first_with_head
from imageshards.inputs.annotated.class_masks import ClassMasks
from imageshards.inputs.annotated.mask_kinds import MaskKind, kind_of_masks
from imageshards.inputs.annotated.splits import ImageList, lists_in
from imageshards.inputs.base import File
from imageshards.inputs.fields import KnownFields
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.locations import looks_like_image
from imageshards.inputs.trees.names import stem
from imageshards.inputs.trees.tree import Tree, base_of, folder_of
from imageshards.rows import Annotation, MaskFile, Rejection, Shape

NAME = "voc"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NOT_XML = (ElementTree.ParseError, ValueError, LookupError)
_IMAGE_FIELDS = KnownFields(read="filename size object split", harmless="folder path source owner segmented")
_OBJECT_FIELDS = KnownFields(
    read="name bndbox polygon difficult rotation xmin ymin xmax ymax",
    harmless="pose truncated occluded part actions point type",
)


def _is_voc(head: str) -> bool:
    return head.lstrip().startswith("<") and bool(
        re.search(r"<annotation[ >].*<(object|size)>", head, re.DOTALL)
    )


def _fields(element: ElementTree.Element) -> dict[str, str]:
    return {child.tag: "".join(child.itertext()).strip() for child in element}


def _object_fields(element: ElementTree.Element) -> dict[str, str]:
    """An object's fields, with those of its box and those that CVAT puts under `attributes`."""
    given = map(_fields, element.iterfind("attributes/attribute"))
    fields = {one.get("name", ""): one.get("value", "") for one in given} | _fields(element)
    return fields | next(map(_fields, element.iterfind("bndbox")), {})


def _shape(element: ElementTree.Element, shift: int, shape: Shape) -> Shape:
    fields = _object_fields(element)
    left, top, right, bottom = shapes.corners(fields[name] for name in _CORNERS)
    left, right = (left - shift, right) if left <= right else (left, right - shift)
    top, bottom = (top - shift, bottom) if top <= bottom else (top, bottom - shift)
    shape = shape._replace(difficult=fields.get("difficult", "").lower() in ("1", "true"))
    shape = shapes.with_box(shape, (left, top, right, bottom), shapes.number(fields.get("rotation") or 0))
    # Roboflow writes x1, y1, x2 and so on, and others an x and a y in each of several points.
    rings = (
        [shapes.number(one.text) - shift for one in ring.iter() if re.fullmatch(r"[xy]\d*", one.tag)]
        for ring in element.iterfind("polygon")
    )
    return shapes.with_polygons(shape, rings)


def _annotation(root: ElementTree.Element) -> Annotation:
    # VOC numbers pixels from 1, so an edge lies one lower. A tool that writes a 0 gives the edges themselves.
    starts = (found.text or "" for name in _CORNERS[:2] for found in root.iterfind(f"object/bndbox/{name}"))
    shift = 0 if any(re.fullmatch(r"\s*(-.*|0(\.\d*)?)\s*", text) for text in starts) else 1
    found = enumerate(root.iterfind("object"), 1)
    listed = tuple(shapes.attempt(one.findtext("name"), n, partial(_shape, one, shift)) for n, one in found)
    return Annotation(
        listed, declared=shapes.declared_size(root.findtext("size/width"), root.findtext("size/height"))
    )


def _parsed(tree: Tree, name: str, content: bytes) -> ElementTree.Element:
    """The standard parser fetches no entity, and refuses one that swells."""
    names_its_encoding = re.match(rb"<\?xml[^>]*encoding=.(?!utf-?8)", content, re.IGNORECASE)
    is_known = names_its_encoding and not tree.settings.encoding
    return ElementTree.fromstring(content if is_known else tree.text(name, content))


def shapes_in(tree: Tree, name: str) -> tuple[Shape, ...]:
    try:
        return _annotation(_parsed(tree, name, tree.read(name))).shapes or ()
    except _NOT_XML:
        return ()


def _mask_names(names: Sequence[str]) -> list[str]:
    return [
        name for name in names if base_of(folder_of(name)) == "SegmentationClass/" and looks_like_image(name)
    ]


@dataclass(frozen=True)
class Voc(AnnotatedInput):
    masks: MaskKind | None = None

    def lists(self, files: Inventory) -> list[ImageList]:
        return lists_in(self.tree, files.names, files.images, files.used, "Main") if self.is_folder else []

    def _image(self, name: str, root: ElementTree.Element, mask: MaskFile | None) -> AnnotatedImage:
        path, ignored, fields = self.tree.path_of(name), self.tree.settings.ignore_fields, _fields(root)
        _IMAGE_FIELDS.check(fields, path, ignored)
        for element in root.iterfind("object"):
            _OBJECT_FIELDS.check(_object_fields(element), path, ignored)
        annotation, word = _annotation(root)._replace(mask=mask), fields.get("split", "")
        return AnnotatedImage(stem(name), annotation, name, folder_of(name), word, fields.get("filename", ""))

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        tree = self.tree
        names = self.main or [name for name in files.names if name.lower().endswith(".xml")]
        # A table of boxes that says more than the XML files is a second layout, which stops the job earlier.
        files.left.update(n for n in files.names if n.endswith(".csv") and "xmin" in tree.head(n)[:200])
        masks = ClassMasks(tree, self.masks, _mask_names(files.names), files) if self.masks else None
        for name, content in tree.read_each(names):
            try:
                root = _parsed(tree, name, content)
            except _NOT_XML as error:
                files.used.add(name)
                yield Rejection(
                    stem(name), tree.path_of(name), 0, "malformed_row", f"it is not valid XML: {error}"
                )
                continue
            if root.tag == "annotation":
                files.used.add(name)
                files.counts.of_objects().not_stored["part"] += len(root.findall("object/part"))
                yield self._image(name, root, (masks.find(name) or MaskFile(None)) if masks else None)


def _open(tree: Tree) -> Voc:
    names = _mask_names(tree.survey) if tree.settings.objects == "all" else []
    return Voc(NAME, tree, masks=kind_of_masks(tree, names) if names else None)


def _open_file(file: File, head: str) -> Voc | None:
    return Voc.of_file(NAME, file) if _is_voc(head) else None


def sign(tree: Tree) -> str | None:
    return first_with_head(tree, _is_voc, ".xml")


LAYOUT = Layout(NAME, sign, _open, open_file=_open_file)
