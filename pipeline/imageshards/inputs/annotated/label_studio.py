"""Label Studio's JSON and JSON-MIN exports, where the tasks have regions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from more_itertools import map_reduce

from imageshards.errors import InputError
from imageshards.images.decode import MAX_PIXELS
from imageshards.inputs import shapes
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory
from imageshards.inputs.base import File
from imageshards.inputs.fields import KnownFields
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.tables.columns import is_uri, names_images
from imageshards.inputs.tables.json_array import items_in
from imageshards.inputs.tables.label_cells import as_text
from imageshards.inputs.trees.tree import Tree
from imageshards.objects import ObjectCounts
from imageshards.rows import EXCLUDED, Annotation, Rejection, Shape, Unusable

NAME = "label_studio"
_OF_ANOTHER = "region of another annotator"
_REGION = re.compile(
    r'"(rectangle|polygon|brush|ellipse|keypoint)labels"|"type"\s*:\s*"(rectangle|polygon|brush|ellipse)"'
)


_REGION_FIELDS = KnownFields(
    read="x y width height rotation points rle radiusX radiusY original_width original_height labels",
    harmless="id type value from_name to_name origin format closed",
)


def _is_label_studio(head: str) -> bool:
    return head.lstrip().startswith("[") and bool(_REGION.search(head))


def _brush(data: list[int], width: int, height: int) -> np.ndarray:
    """A brush's run lengths are a stream of bits over RGBA pixels, whose alpha is the mask."""
    bits, position = "".join(f"{byte:08b}" for byte in data), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    if take(32) != 4 * width * height or width * height > MAX_PIXELS:
        raise ValueError("its brush is not of the image's size")
    word, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, start = np.zeros(4 * width * height, np.uint8), 0
    while start < len(values):
        repeats, length = take(1), take(widths[take(2)]) + 1
        values[start : start + length] = take(word) if repeats else [take(word) for _ in range(length)]
        start += length
    return values.reshape(height, width, 4)[..., 3] > 127


def _shape(region: dict[str, Any], shape: Shape) -> Shape:
    size = shapes.number(region["original_width"]), shapes.number(region["original_height"])
    scale, degrees = np.divide(size, 100), shapes.number(region.get("rotation") or 0)
    if "rle" in region:
        return shapes.with_patch(shape, _brush(region["rle"], int(size[0]), int(size[1])), 0, 0, size)
    if "points" in region:
        return shapes.with_polygons(shape, [np.array(region["points"], float) * scale])
    start = np.array([region["x"], region["y"]], float) * scale
    if "radiusX" in region:
        radii = np.array([region["radiusX"], region["radiusY"]], float) * scale
        return shapes.with_polygons(shape, [shapes.ellipse(start, radii, degrees)])
    end = start + np.array([region["width"], region["height"]], float) * scale
    return shapes.with_box(shape, shapes.corners([*start, *end]), degrees, start)


def _regions(task: dict[str, Any], counts: ObjectCounts) -> list[dict[str, Any]]:
    """A task's regions. Results with one id are merged, since a shape and its label may be two."""
    if "data" not in task:  # JSON-MIN
        lists = (value for value in task.values() if isinstance(value, list))
        return [one for some in lists for one in some if isinstance(one, dict) and "original_width" in one]
    made = [
        one
        for one in task.get("annotations") or task.get("completions") or ()
        if not one.get("was_cancelled")
    ]
    if not made:
        raise Unusable(EXCLUDED, "nobody has annotated it yet")
    *others, chosen = sorted(
        made, key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or "")
    )
    counts.not_stored[_OF_ANOTHER] += sum(len(one["result"]) for one in others)
    counts.not_stored.update(one["type"] for one in chosen["result"] if "original_width" not in one)
    results = [one for one in chosen["result"] if "original_width" in one]
    by_id = map_reduce(results, lambda one: one.get("id") or id(one))
    return [
        {key: value for one in some for key, value in (one | one["value"]).items()} for some in by_id.values()
    ]


def _annotation(regions: list[dict[str, Any]], counts: ObjectCounts) -> Annotation:
    listed, size = [], None
    for number, region in enumerate(regions, 1):
        size = shapes.declared_size(region["original_width"], region["original_height"])
        if not {"rle", "points", "radiusX", "height"} & region.keys():
            counts.not_stored["keypoint" if "x" in region else str(region.get("type"))] += 1
            continue
        labels = [label for key, value in region.items() if key.endswith("labels") for label in value]
        listed += [shapes.attempt(label, number, partial(_shape, region)) for label in labels or [""]]
    return Annotation(tuple(listed), declared=size)


def _one_for_each_task(items: Iterable[Any], counts: ObjectCounts) -> Iterator[tuple[int, Any]]:
    """Numbered tasks. JSON-MIN has an item for each annotation, and the latest counts, as in full JSON."""

    def task_of(numbered: tuple[int, Any]) -> object:
        number, item = numbered
        return (
            str(item["id"]) if isinstance(item, dict) and {"id", "annotation_id"} <= item.keys() else number
        )

    for _, group in groupby(enumerate(items, 1), task_of):
        made = list(group)
        if len(made) > 1:
            made.sort(key=lambda numbered: as_text(numbered[1].get("updated_at")))
            counts.not_stored[_OF_ANOTHER] += sum(len(_regions(item, counts)) for _, item in made[:-1])
        yield made[-1]


@dataclass(frozen=True)
class LabelStudio(AnnotatedInput):
    def _image_name(self, task: dict[str, Any]) -> str:
        data, column = task.get("data", task), self.tree.settings.uri_column
        found = [data[column]] if column else [v for v in data.values() if isinstance(v, str) and is_uri(v)]
        found = found or [value for key, value in data.items() if names_images(key)]
        if len(found) > 1:
            raise InputError(
                f"The tasks name several images, under {', '.join(data)}. Name one with --uri_column."
            )
        return str(found[0])

    def _image(self, task: dict[str, Any], image: str, name: str, counts: ObjectCounts) -> AnnotatedImage:
        path = self.tree.path_of(name)
        ignored = self.tree.settings.ignore_fields
        data = task.get("data", task)
        regions = _regions(task, counts)
        for region in regions:
            _REGION_FIELDS.check(region, path, ignored)
        word = as_text(data.get("split") or data.get("subset"))
        return AnnotatedImage(image, _annotation(regions, counts), name, name, word)

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        files.left.update(name for name in files.names if "label_config" in name)
        counts = files.counts.of_objects()
        for name in self.main:
            for number, task in _one_for_each_task(items_in(self.tree.file(name)), counts):
                image, path = "", self.tree.path_of(name)
                try:
                    image = self._image_name(task)
                    yield self._image(task, image, name, counts)
                except Unusable as problem:
                    yield problem.rejection(image, path, number)
                except shapes.MALFORMED:
                    yield Rejection(
                        image, path, number, "malformed_row", "it is not in Label Studio's format"
                    )


def _files(tree: Tree) -> tuple[str, ...]:
    return tuple(name for name in tree.surveyed(".json") if _is_label_studio(tree.head(name)))


def _open(tree: Tree) -> LabelStudio:
    if not (names := _files(tree) or tuple(tree.surveyed(".json"))):
        raise InputError(f"{tree.spelled} has no JSON export of Label Studio's.")
    return LabelStudio(NAME, tree, names)


def _open_file(file: File, head: str) -> LabelStudio | None:
    return (
        LabelStudio.of_file(NAME, file)
        if _is_label_studio(head) or file.settings.input_format == NAME
        else None
    )


LAYOUT = Layout(NAME, lambda tree: next(iter(_files(tree)), None), _open, open_file=_open_file)
