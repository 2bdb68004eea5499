"""Where an annotation's points and pixels lie in the stored image, after rotation, crop and resize."""

import math
from dataclasses import dataclass

import numpy as np

from imageshards.records import SourceSize
from imageshards.rows import Annotation, Corners, Shape

Size = tuple[float, float]
# By EXIF orientation: whether the stored image's x is mirrored, then its y, and then the two are swapped.
_TURNS = {
    **{1: (False, False, False), 2: (True, False, False), 3: (True, True, False), 4: (False, True, False)},
    **{5: (False, False, True), 6: (False, True, True), 7: (True, True, True), 8: (True, False, True)},
}
_SLACK = 1.5  # pixels by which a box that fits may overhang


@dataclass(frozen=True)
class Placement:
    frame: Size  # the width and height of the whole image, in the annotation's own units
    turn: int  # the EXIF orientation that leads from that frame to the upright image
    upright: Size
    window: Corners  # the part of the upright image that is stored
    size: tuple[int, int]  # of the stored image

    def upright_points(self, points: np.ndarray) -> np.ndarray:
        """[N, 2], from the annotation's frame to the upright original."""
        mirrors_x, mirrors_y, swaps = _TURNS[self.turn]
        own = self.upright[::-1] if swaps else self.upright
        points = points * np.divide(own, self.frame)
        points = np.where([mirrors_x, mirrors_y], own - points, points)
        return points[:, ::-1] if swaps else points

    def stored_points(self, upright: np.ndarray) -> np.ndarray:
        """[N, 2], from the upright original to the stored image."""
        left, top, right, bottom = self.window
        return (upright - (left, top)) * np.divide(self.size, (right - left, bottom - top))

    def points(self, points: np.ndarray) -> np.ndarray:
        return self.stored_points(self.upright_points(points))

    def pixels(self, mask: np.ndarray) -> np.ndarray:
        """For a mask of the whole frame, at any size. Each stored pixel takes the value under its centre."""
        mirrors_x, mirrors_y, swaps = _TURNS[self.turn]
        mask = mask[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1]
        mask = mask.T if swaps else mask
        if mask.shape[::-1] == self.size and self.window == (0, 0, *self.upright):
            return mask
        picks = []
        for axis, length in enumerate(mask.shape[::-1]):
            start, stop = self.window[axis], self.window[axis + 2]
            centres = start + (np.arange(self.size[axis]) + 0.5) * (stop - start) / self.size[axis]
            picks.append((centres * length / self.upright[axis]).astype(int).clip(0, length - 1))
        return mask[np.ix_(picks[1], picks[0])]


def outline_of(shape: Shape) -> np.ndarray:
    """[N, 2]: the corners of its box, or else the points of its polygons."""
    values = np.array(shape.box, float) if shape.box else np.frombuffer(b"".join(shape.polygons))
    return values.reshape(-1, 2)


def scaled(shape: Shape, factors: Size) -> Shape:
    """With every x and y multiplied."""
    box = tuple(np.multiply(shape.box, factors * 2).tolist()) if shape.box else None
    rings = tuple((np.frombuffer(ring).reshape(-1, 2) * factors).tobytes() for ring in shape.polygons)
    points = np.reshape(shape.keypoints, (-1, 3)) * (*factors, 1)
    return shape._replace(box=box, polygons=rings, keypoints=tuple(points.ravel().tolist()))


def in_one_unit(annotation: Annotation, source: SourceSize) -> Annotation:
    """Turns the shapes that are fractions, among others that are pixels, into pixels too."""
    if not annotation.shapes:
        return annotation
    shapes = (scaled(shape, source[:2]) if shape.is_relative else shape for shape in annotation.shapes)
    return annotation._replace(shapes=tuple(shapes))


def same_shape(one: Size, other: Size) -> bool:
    """Whether one may be the other, resized."""
    return min(*one, *other) > 0 and math.isclose(one[0] / one[1], other[0] / other[1], rel_tol=0.01)


def find_frame(annotation: Annotation, source: SourceSize) -> tuple[bool, bool]:
    """Whether its coordinates are those of the image before its rotation, and whether that is certain."""
    upright, stored = source[:2], source[1::-1]
    if source.orientation < 5 or upright == stored:
        return False, source.orientation == 1
    if not annotation.is_relative and annotation.shapes:
        reach = np.concatenate([[(0, 0)], *map(outline_of, annotation.shapes)]).max(axis=0) - _SLACK
        fits_upright, fits_stored = bool((reach <= upright).all()), bool((reach <= stored).all())
        if fits_upright != fits_stored:
            return fits_stored, True
    declared = annotation.declared or (0, 0)
    return same_shape(declared, stored), same_shape(declared, upright)


def placement_for(
    annotation: Annotation, source: SourceSize, is_stored_frame: bool, window: Corners, size: tuple[int, int]
) -> Placement:
    """An image whose declared size is its own at another scale was resized after it was annotated."""
    turn = source.orientation if is_stored_frame else 1
    own = source[1::-1] if turn >= 5 else source[:2]
    frame = annotation.declared if annotation.declared and same_shape(annotation.declared, own) else own
    return Placement((1, 1) if annotation.is_relative else frame, turn, source[:2], window, size)
