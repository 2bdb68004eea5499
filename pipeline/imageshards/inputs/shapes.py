"""Making shapes of the numbers that annotation files hold."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from imageshards.images import masks
from imageshards.images.decode import MAX_PIXELS
from imageshards.inputs.tables.label_cells import as_text, one_line
from imageshards.rows import Corners, Shape

# What a file's wrong types and missing keys raise.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def number(value: Any) -> float:
    """A coordinate, which may have a decimal comma. Raises `ValueError` unless it is finite."""
    found = float(value.replace(",", ".") if isinstance(value, str) else value)
    if not abs(found) < 1e9:
        raise ValueError(f"{value} is no coordinate")
    return found


def corners(values: Iterable[Any]) -> Corners:
    left, top, right, bottom = map(number, values)
    return left, top, right, bottom


def from_corner_and_size(values: Iterable[Any]) -> Corners:
    left, top, width, height = corners(values)
    return left, top, left + width, top + height


def from_centre_and_size(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def declared_size(width: Any, height: Any) -> tuple[float, float] | None:
    try:
        return number(width), number(height)
    except MALFORMED:
        return None


def attempt(label: Any, line: int, make: Callable[[Shape], Shape]) -> Shape:
    """Calls `make` to give a labelled shape its geometry. If that fails, the shape's `fault` says why."""
    bare = Shape(one_line(as_text(label)), line=line)
    try:
        shape = make(bare)
    except MALFORMED as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        return bare._replace(fault=f"its coordinates cannot be read: {problem}")
    if not shape.fault and not (shape.box or shape.polygons):
        return shape._replace(fault="it has neither a box nor an outline")
    return shape if shape.label or shape.fault else shape._replace(fault="it has no class")


def checked_id(shape: Shape, given: str, classes: Sequence[str] | None) -> Shape:
    """Marks the shape as faulty if its class, `given` as a number, is past the end of `classes`."""
    if classes and given.lstrip("-").isdecimal() and not 0 <= int(given) < len(classes):
        return shape._replace(
            fault=f"its class id is {given}, and the names end at {len(classes) - 1}: add the missing names, "
            "or give them all as --input_dict"
        )
    return shape


def with_polygons(shape: Shape, rings: Iterable[Any]) -> Shape:
    """A ring is its points, or x and y in turn. One with no area to fill is left out."""
    arrays = [np.asarray(ring, np.float64).ravel() for ring in rings]
    good = [ring for ring in arrays if len(ring) >= 6 and len(ring) % 2 == 0 and np.abs(ring).max() < 1e9]
    repairs = shape.repairs + ("polygon of under three points left out",) * (len(good) < len(arrays))
    return shape._replace(polygons=shape.polygons + tuple(ring.tobytes() for ring in good), repairs=repairs)


def with_patch(shape: Shape, patch: np.ndarray, left: int, top: int, size: Sequence[float] | None) -> Shape:
    """The shape with a mask that covers a part of an image of `size`."""
    if not size or not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise ValueError("its mask needs the image's size")
    whole = np.zeros((int(size[1]), int(size[0])), np.uint8, order="F")
    patch = patch[max(-top, 0) :, max(-left, 0) :]
    window = whole[max(top, 0) :, max(left, 0) :][: patch.shape[0], : patch.shape[1]]
    window[:] = patch[: window.shape[0], : window.shape[1]] > 0
    runs = masks.runs_of_pixels(whole)
    return shape._replace(runs=runs, box=masks.box_of(runs))


def rotated(points: Any, degrees: float, centre: Sequence[float]) -> np.ndarray:
    """Clockwise, as y runs downwards."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (np.asarray(points, float) - centre) @ [[cosine, sine], [-sine, cosine]] + centre


def with_box(shape: Shape, box: Corners, degrees: float, centre: Sequence[float] | None = None) -> Shape:
    """A box that is rotated, about its middle or else `centre`, becomes the upright one around it."""
    if not degrees % 360:
        return shape._replace(box=box)
    left, top, right, bottom = box
    centre = ((left + right) / 2, (top + bottom) / 2) if centre is None else centre
    return around(
        shape, rotated([(left, top), (right, top), (right, bottom), (left, bottom)], degrees, centre)
    )


def around(shape: Shape, points: np.ndarray) -> Shape:
    is_rotated = len(set(points[:, 0].tolist())) > 2
    box = corners([*points.min(axis=0), *points.max(axis=0)])
    return shape._replace(box=box, repairs=("rotated box made upright",) * is_rotated)


def ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float = 0) -> np.ndarray:
    angles = np.linspace(0, 2 * math.pi, 72, endpoint=False)
    return rotated(np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii + centre, degrees, centre)


def labels_of(shapes: Iterable[Shape] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(shape.label for shape in shapes or () if not shape.fault))
