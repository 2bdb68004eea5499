"""The objects of a data set: their counts and sizes by class, and boxes that are there twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imageshards.report.checks.catalog import Entry

REPEATED_OVERLAP = 0.95  # intersection over union


@dataclass(frozen=True)
class ClassSizes:
    label: str
    objects: int
    images: int
    # The side of a square of the box's area, as a share of the image's: the 5th, 50th and 95th percentiles.
    sides: tuple[float, ...]


def _areas(corners: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(corners[..., 2:] - corners[..., :2], 0).prod(axis=-1))


def class_sizes(entries: Sequence[Entry], names: Sequence[str]) -> list[ClassSizes]:
    """The commonest class first."""
    tables = [entry.boxes for entry in entries if entry.boxes is not None]
    boxes = np.concatenate([np.zeros((0, 5)), *tables])
    images, sides = np.repeat(np.arange(len(tables)), list(map(len, tables))), np.sqrt(_areas(boxes[:, 1:]))
    sizes = []
    for label in np.unique(boxes[:, 0]).astype(int):
        own = boxes[:, 0] == label
        percentiles = tuple(np.percentile(sides[own], (5, 50, 95)).round(4).tolist())
        sizes.append(ClassSizes(names[label], int(own.sum()), len(np.unique(images[own])), percentiles))
    return sorted(sizes, key=lambda one: -one.objects)


def repeated_boxes(entries: Sequence[Entry], names: Sequence[str]) -> dict[int, str]:
    """By row, the classes of the boxes that lie on top of each other."""
    found = {}
    for row, entry in enumerate(entries):
        if entry.boxes is None or len(entry.boxes) < 2:
            continue
        labels, corners = entry.boxes[:, 0].astype(int), entry.boxes[:, 1:]
        pairs = []
        for number, box in enumerate(corners[:-1]):
            rest = corners[number + 1 :]
            shared = _areas(np.hstack([np.maximum(box[:2], rest[:, :2]), np.minimum(box[2:], rest[:, 2:])]))
            same = shared >= REPEATED_OVERLAP * (_areas(box) + _areas(rest) - shared)
            pairs += [f"{names[labels[number]]} and {names[other]}" for other in labels[number + 1 :][same]]
        if pairs:
            found[row] = ", ".join(dict.fromkeys(pairs))
    return found
