"""The annotations in shards: in ours of any format, and in TFRecords for the Object Detection API."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imageshards.formats import detection
from imageshards.formats.objects import from_lists
from imageshards.images import masks
from imageshards.inputs.shapes import labels_of
from imageshards.inputs.tables.values import names_by_id
from imageshards.rows import Annotation, MaskFile, Row, Runs, Shape

# What our shards have beside the objects, which is no column of the user's.
OWN_COLUMNS = ("objects", "image_id", "mask")


def fields_with(
    shapes: Sequence[Shape] | None, mask: Row | None, is_relative: bool = False
) -> dict[str, Any]:
    """A row's `annotation` and, if it has shapes, the `labels` that they give."""
    listed = None if shapes is None else tuple(shapes)
    annotation = Annotation(listed, is_relative, mask=MaskFile(mask) if mask else None)
    return {"annotation": annotation} | ({} if shapes is None else {"labels": labels_of(shapes)})


def shapes_in_lists(lists: Mapping[str, list[Any]] | None, classes: Sequence[str]) -> list[Shape] | None:
    if lists is None:
        return None
    names, found = names_by_id(classes), []
    for number, one in enumerate(from_lists(lists)):
        height, width = lists["segmentation"][number]["size"] if one.counts else (0, 0)
        runs = masks.checked_runs(height, width, one.counts) if one.counts else None
        label = names.get(str(one.category), str(one.category))
        found.append(Shape(label, one.box, (), runs, one.keypoints, one.crowd, one.difficult, number + 1))
    return found


def has_objects(features: Mapping[str, Any]) -> bool:
    """ImageNet's records have boxes too, and are for classifying."""
    is_annotated = detection.CORNERS[0] in features or detection.CLASS_MASK in features
    return is_annotated and not any(name.startswith("image/class/") for name in features)


def shapes_in_example(features: Mapping[str, Sequence[Any]]) -> list[Shape]:
    """Raises `ValueError` or `IndexError` if its lists differ in length."""

    def listed(name: str) -> Sequence[Any]:
        return features.get(detection.OBJECT + name, ())

    def runs(number: int) -> Runs | None:
        pixels = masks.values_in(listed("mask")[number]) > 0 if listed("mask") else None
        return masks.runs_of_pixels(pixels) if pixels is not None and pixels.any() else None

    boxes = list(zip(*(features.get(name, ()) for name in detection.CORNERS), strict=True))
    labels = [text.decode(errors="replace") for text in listed("class/text")] or list(
        map(str, listed("class/label"))
    )
    points = np.array([listed(f"keypoint/{name}") for name in ("x", "y", "visibility")]).T
    keypoints = points.reshape(len(boxes), -1).tolist() if boxes else []
    flags = [listed(name) or [0] * len(boxes) for name in ("is_crowd", "difficult")]
    return [
        Shape(label, box, (), runs(n), tuple(keypoints[n]), bool(flags[0][n]), bool(flags[1][n]), n + 1)
        for n, (label, box) in enumerate(zip(labels, boxes, strict=True))
    ]
