"""--objects and --no_crowds: what is taken of the annotations. A crop is a row of its own."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl

import cachetools
import numpy as np
from PIL import Image

from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.images import ArrayPicture
from imageshards.images.geometry import find_frame, outline_of, placement_for
from imageshards.inputs.base import FetchedImage, Reading, WrappedInput
from imageshards.objects import OBJECT_MARK
from imageshards.records import SourceSize
from imageshards.rows import Annotation, DroppedObject, Row, Shape, Unusable

BOX_MARK = "#box="  # in a crop's location, after its photo's
_PHOTOS_TOGETHER = 64
_lock = threading.Lock()
_decoded: cachetools.LRUCache[tuple[str, str], tuple[str, Image.Image, SourceSize]] = cachetools.LRUCache(4)


def crop_row(photo: Row, number: int, frame: str | None) -> Row:
    """The row of one object. Its location includes the box, so that a changed box is cut out again."""
    annotation = photo.annotation
    assert annotation and annotation.shapes
    shape = annotation.shapes[number]
    points = outline_of(shape) if shape.box or shape.polygons else np.zeros((1, 2))
    place = ",".join(f"{value:.7g}" for value in (*points.min(axis=0), *points.max(axis=0)))
    place += "&unit=1" * (annotation.is_relative or shape.is_relative) + f"&frame={frame}" * bool(frame)
    place += "&of={:g},{:g}".format(*annotation.declared) if annotation.declared else ""
    return replace(
        photo,
        uri=f"{photo.uri}{OBJECT_MARK}{number}",
        location=photo.location + BOX_MARK + place,
        key=f"{photo.key}{OBJECT_MARK}{number}",
        labels=(shape.label,),
        annotation=None,
        stream=photo.stream or f"{photo.source}@crops{photo.line // _PHOTOS_TOGETHER}",
    )


def _cut_out(image: Image.Image, source: SourceSize, place: str) -> ArrayPicture:
    try:
        given = dict(parse_qsl(f"box={place}".replace("+", "%2B")))
        left, top, right, bottom = map(float, given["box"].split(","))
        width, height = map(float, given.get("of", "0,0").split(","))
    except ValueError as error:
        raise Unusable("invalid_uri", f"{place[:80]} is no box") from error
    shape = Shape("", (left, top, right, bottom))
    annotation = Annotation((shape,), "unit" in given, (width, height) if width else None)
    is_stored = given["frame"] == "stored" if "frame" in given else find_frame(annotation, source)[0]
    placement = placement_for(annotation, source, is_stored, (0, 0, *image.size), image.size)
    points = placement.points(outline_of(shape)).clip(0, image.size).round(3)
    if not (points.max(axis=0) > points.min(axis=0)).all():
        raise Unusable("empty", f"its box has no area inside the image of {image.width} by {image.height}")
    box = *map(math.floor, points.min(axis=0)), *map(math.ceil, points.max(axis=0))
    return ArrayPicture(np.asarray(image.crop(box).convert("RGB")), 0, 255)


def fetch_crop(
    row: Row, run_id: str, known_version: str | None, fetch: Callable[[Row], FetchedImage]
) -> FetchedImage:
    """Cuts a crop out of its photo. The last photos stay decoded, since their crops come in a run."""
    location, _, place = row.location.rpartition(BOX_MARK)
    with _lock:
        photo = _decoded.get((run_id, location))
    if not photo:
        found = fetch(replace(row, location=location))
        if not found.picture:
            return found
        photo = found.version, found.picture.image(), found.picture.source_size()
        with _lock:
            _decoded[run_id, location] = photo
    version, image, source = photo
    return FetchedImage(version, None if version == known_version else _cut_out(image, source, place))


@dataclass(frozen=True)
class ChosenObjects(WrappedInput):
    objects: str
    no_crowds: bool
    frame: str | None

    def _annotation(self, annotation: Annotation) -> Annotation:
        shapes = annotation.shapes or ()
        if self.no_crowds:
            shapes = tuple(shape._replace(crowd=False) for shape in shapes)
        if self.objects == "all":
            return annotation if annotation.shapes is None else annotation._replace(shapes=shapes)
        if annotation.shapes is None:
            raise InputError(f"--objects {self.objects} needs boxes, and the input has only class masks.")
        return annotation._replace(shapes=tuple(map(_as_box, shapes)), mask=None)

    def _crops(self, photo: Row, annotation: Annotation, counts: Counts) -> Reading:
        left_out = counts.of_objects().not_stored
        left_out["image with no object"] += not annotation.shapes
        for number, shape in enumerate(annotation.shapes or ()):
            if shape.fault:
                yield Unusable("malformed_row", shape.fault).rejection(
                    f"{photo.uri}{OBJECT_MARK}{number}", photo.source, shape.line
                )
            elif shape.crowd:
                yield DroppedObject(photo.uri, photo.source, shape.line, "crowd", "a crowd is no one object")
                left_out["crowd"] += 1
            else:
                yield crop_row(photo, number, self.frame)

    def changed(self, reading: Reading) -> Reading:
        counts = Counts()
        for row in reading:
            if not isinstance(row, Row) or (not row.annotation and self.objects != "crops"):
                yield row
            elif not row.annotation:
                raise InputError(f"--objects crops needs an input with boxes, and {row.uri} has none.")
            elif self.objects == "crops":
                annotation = self._annotation(row.annotation)
                yield from self._crops(replace(row, annotation=annotation), annotation, counts)
            else:
                yield replace(row, annotation=self._annotation(row.annotation))
        yield counts


def _as_box(shape: Shape) -> Shape:
    box = shape.box
    if not box and shape.polygons:
        points = outline_of(shape)
        box = tuple(np.concatenate([points.min(axis=0), points.max(axis=0)]).tolist())
    return shape._replace(box=box, polygons=(), runs=None, keypoints=())
