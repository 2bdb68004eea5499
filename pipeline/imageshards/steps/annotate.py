"""From a row's shapes and mask to a record's. Every object is kept, repaired or dropped."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from imageshards.images import FilePicture, ImageSpec, masks
from imageshards.images.geometry import (
    Placement,
    find_frame,
    in_one_unit,
    outline_of,
    placement_for,
    same_shape,
)
from imageshards.inputs.fetching import Picture
from imageshards.item import LoadedItem
from imageshards.objects import Object, ObjectCounts
from imageshards.records import SourceSize, StoredImage
from imageshards.rows import Annotation, DroppedObject, MaskFile, Row, Runs, Shape, Unusable

_MOSTLY = 0.75  # a box with less of its area inside the image suggests another convention
_HALF = 0.499  # with less of a box inside the image, clipping would make it a different box


class _Converter:
    def __init__(self, placement: Placement, counts: ObjectCounts) -> None:
        self._placement, self._counts = placement, counts

    def _box(self, shape: Shape, repairs: list[str]) -> np.ndarray:
        """[2, 2]. Raises `Unusable`."""
        placement, outline = self._placement, outline_of(shape)
        points = placement.upright_points(outline)
        box = np.array([points.min(axis=0), points.max(axis=0)])
        inside = box.clip(0, placement.upright)
        area, area_inside = np.prod(box[1] - box[0]), np.prod(inside[1] - inside[0])
        shown = ", ".join(f"{value:g}" for value in (*outline.min(axis=0), *outline.max(axis=0)))
        if not area > 0:
            raise Unusable("empty", f"its box {shown} has no area")
        if placement.frame != (1, 1) and outline.max() <= 1 and area < 1:
            raise Unusable("empty", f"its box {shown} is under a pixel, as if it were in fractions")
        if area_inside < _HALF * area:
            size = "{} by {}".format(*placement.upright)
            raise Unusable("outside", f"over half of its box {shown} lies outside the image of {size}")
        is_reversed = bool(shape.box) and (outline[0] > outline[1]).any()
        repairs += ["corners sorted"] * bool(is_reversed) + ["clipped"] * bool(abs(box - inside).max() > 0.01)
        self._counts.noted["suspect"] += bool(is_reversed or area_inside < _MOSTLY * area)
        stored = placement.stored_points(inside).clip(0, placement.size)
        if not (stored[1] - stored[0] > 1e-3).all():
            raise Unusable("cropped_away", "it lies outside the square that --resize_mode crop keeps")
        return stored

    def _mask(self, shape: Shape, repairs: list[str]) -> Runs | None:
        placement = self._placement
        if shape.polygons:
            rings = [placement.points(np.frombuffer(ring).reshape(-1, 2)) for ring in shape.polygons]
            return masks.runs_of_polygons(rings, placement.size)
        if not shape.runs:
            return None
        size = shape.runs.width, shape.runs.height
        if not same_shape(size[::-1] if placement.turn >= 5 else size, placement.upright):
            repairs.append("mask of another shape left out")
            return None
        if placement.turn == 1 and (0, 0, *size) == placement.window and size == placement.size:
            return shape.runs
        return masks.runs_of_pixels(placement.pixels(masks.pixels_of(shape.runs)))

    def _keypoints(self, shape: Shape) -> tuple[float, ...]:
        if not shape.keypoints:
            return ()
        triples = np.reshape(shape.keypoints, (-1, 3)).astype(float)
        triples[:, :2] = points = self._placement.points(triples[:, :2])
        triples[(triples[:, 2] == 0) | ~((points >= 0) & (points <= self._placement.size)).all(axis=1)] = 0
        return tuple(triples.ravel().tolist())

    def convert(self, shape: Shape, category: int | None) -> Object:
        """Raises `Unusable`."""
        if shape.fault:
            raise Unusable("malformed", shape.fault)
        if category is None:
            raise Unusable("unknown_label", f"{shape.label!r} is not in the dictionary")
        repairs = list(shape.repairs)
        left, top, right, bottom = self._box(shape, repairs).ravel().tolist()
        runs = self._mask(shape, repairs)
        area = masks.area_of(runs) if runs else 0
        self._counts.repaired.update(set(repairs))
        self._counts.noted.update(masks=bool(area), crowd_masks=bool(area) and shape.crowd)
        return Object(
            (left, top, right, bottom),
            category,
            area or (right - left) * (bottom - top),
            shape.crowd,
            shape.difficult,
            runs.counts if runs and area else None,
            self._keypoints(shape),
        )


def all_dropped(row: Row, reason: str) -> list[DroppedObject]:
    """The objects of a row that is rejected."""
    shapes, why = (row.annotation and row.annotation.shapes) or (), f"its image is rejected as {reason}"
    return [DroppedObject(row.uri, row.source, shape.line, "image_rejected", why) for shape in shapes]


@dataclass(frozen=True)
class Annotator:
    image_spec: ImageSpec
    frame: str | None = None  # --annotation_frame

    def _placement(
        self,
        row: Row,
        annotation: Annotation,
        source: SourceSize,
        size: tuple[int, int],
        counts: ObjectCounts,
    ) -> Placement:
        is_stored, is_certain = (
            (self.frame == "stored", True) if self.frame else find_frame(annotation, source)
        )
        if not is_certain:
            counts.noted["in_doubt"] += 1
            counts.in_doubt.add(row.uri)
        counts.noted["stored_frame"] += is_stored and not self.frame
        placement = placement_for(annotation, source, is_stored, self.image_spec.box_for(source[:2]), size)
        declared = annotation.declared
        if declared and not annotation.is_relative and declared not in (source[:2], source[1::-1]):
            counts.noted["scaled" if placement.frame == declared else "other_size"] += 1
        return placement

    def _class_ids(self, about: MaskFile, fetch: Callable[[Row], Picture | None]) -> np.ndarray | None:
        if not about.row:
            return None
        try:
            picture = fetch(about.row)
        except Unusable as problem:
            raise Unusable(problem.reason, f"its mask {about.row.uri}: {problem.detail}") from problem
        assert isinstance(picture, FilePicture)
        return masks.class_ids(picture.data, about)

    def annotate(
        self,
        item: LoadedItem,
        source: SourceSize,
        size: tuple[int, int],
        fetch: Callable[[Row], Picture | None],
    ) -> LoadedItem:
        """`size` is that of the stored image. Raises `Unusable` for a class mask that cannot be used."""
        row, annotation, counts = item.row, item.row.annotation, ObjectCounts()
        assert annotation
        given, annotation = annotation.shapes, in_one_unit(annotation, source)
        ids = self._class_ids(annotation.mask, fetch) if annotation.mask else None
        if ids is not None and annotation.shapes is None:
            annotation = annotation._replace(declared=ids.shape[::-1])
        placement = self._placement(row, annotation, source, size, counts)
        converter, objects, numbers, dropped = _Converter(placement, counts), [], [], []
        for number, (shape, category) in enumerate(
            zip(annotation.shapes or (), item.categories, strict=True)
        ):
            try:
                objects.append(converter.convert(shape, category))
                numbers.append(number)
            except Unusable as problem:
                dropped.append(DroppedObject(row.uri, row.source, shape.line, problem.reason, problem.detail))
        counts.noted["seen"] += len(objects) + len(dropped)
        counts.noted["converted"] += len(objects)
        mask = _stored_mask(ids, placement, counts) if annotation.mask else None
        labels = item.label_ids if annotation.shapes is None else tuple(sorted({o.category for o in objects}))
        if given is not None:
            outlines = tuple([shape.checksum() for shape in given])
            item = item.with_(undecided=item.undecided._replace(numbers=tuple(numbers), outlines=outlines))
        return item.with_(
            objects=tuple(objects), mask=mask, label_ids=labels, object_counts=counts, dropped=tuple(dropped)
        )


def _stored_mask(ids: np.ndarray | None, placement: Placement, counts: ObjectCounts) -> StoredImage:
    width, height = placement.size
    if ids is None:
        counts.noted["no_class_mask"] += 1
        return StoredImage(masks.as_png(np.full((height, width), masks.IGNORED, np.uint8)), height, width, 1)
    if not same_shape(ids.shape if placement.turn >= 5 else ids.shape[::-1], placement.upright):
        sizes = "{} by {}".format(*ids.shape[::-1]), "{} by {}".format(*placement.upright)
        raise Unusable("unsupported", "its mask is {} pixels, and the image {}".format(*sizes))
    ids = placement.pixels(ids)
    counts.mask_ids = set(np.flatnonzero(np.bincount(ids.ravel())).tolist())
    return StoredImage(masks.as_png(ids), height, width, 1)
