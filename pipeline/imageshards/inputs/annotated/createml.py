"""Apple's Create ML: a JSON array of images, whose boxes are a centre and a size in pixels."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from imageshards.inputs import shapes
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory, first_with_head
from imageshards.inputs.base import File
from imageshards.inputs.fields import KnownFields
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.packed import explaining_damage
from imageshards.inputs.tables.label_cells import as_text
from imageshards.inputs.trees.names import stem
from imageshards.inputs.trees.tree import folder_of
from imageshards.rows import Annotation, Rejection, Shape

NAME = "createml"
_NAME_KEYS, _BOX_KEYS = ("image", "imagefilename", "imageFilename"), ("annotations", "annotation")
_IMAGE_FIELDS = KnownFields(read=" ".join((*_NAME_KEYS, *_BOX_KEYS, "split")), harmless="verified")
_BOX_FIELDS = KnownFields(read="label coordinates x y width height", harmless="type")


def _is_createml(head: str) -> bool:
    has_boxes = re.search(r'"annotations?"\s*:\s*\[\s*\{[^\[]*"coordinates"\s*:\s*\{', head)
    return head.lstrip().startswith("[") and bool(has_boxes)


def _with_box(found: dict[str, Any], shape: Shape) -> Shape:
    values = (shapes.number(found["coordinates"][key]) for key in ("x", "y", "width", "height"))
    return shape._replace(box=shapes.from_centre_and_size(*values))


@dataclass(frozen=True)
class CreateML(AnnotatedInput):
    def _image(self, item: dict[str, Any], name: str, part: str) -> AnnotatedImage:
        path, ignored = self.tree.path_of(name), self.tree.settings.ignore_fields
        _IMAGE_FIELDS.check(item, path, ignored)
        listed = []
        for number, box in enumerate(next(filter(None, map(item.get, _BOX_KEYS)), ()), 1):
            _BOX_FIELDS.check(box | box.get("coordinates", {}), path, ignored)
            listed.append(shapes.attempt(box.get("label"), number, partial(_with_box, box)))
        (image,) = filter(None, map(item.get, _NAME_KEYS))
        return AnnotatedImage(str(image), Annotation(tuple(listed)), name, part, as_text(item.get("split")))

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        names = self.main or [name for name in files.names if name.lower().endswith(".json")]
        for name, content in self.tree.read_each(names):
            text = self.tree.text(name, content)
            if not (self.main or _is_createml(text) or re.search(r'"annotations?"\s*:\s*\[\s*\]', text)):
                continue
            files.used.add(name)
            with explaining_damage(self.tree.path_of(name)):
                items = json.loads(text)
            # labelImg writes a file for each image.
            part = folder_of(name) if len(items) == 1 and files.finder.knows(stem(name)) else name
            for number, item in enumerate(items, 1):
                try:
                    yield self._image(item, name, part)
                except shapes.MALFORMED:
                    why = "it is not in Create ML's format"
                    yield Rejection("", self.tree.path_of(name), number, "malformed_row", why)


def _open_file(file: File, head: str) -> CreateML | None:
    return CreateML.of_file(NAME, file) if _is_createml(head) or file.settings.input_format == NAME else None


LAYOUT = Layout(
    NAME,
    lambda tree: first_with_head(tree, _is_createml, ".json"),
    lambda tree: CreateML(NAME, tree),
    open_file=_open_file,
)
