"""What may be wrong with an image by itself: blurred, too dark, too bright, blank, tiny or oddly shaped."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from imageshards.readers.pictures import SmallPicture
from imageshards.report.checks.sketches import Sketch
from imageshards.report.kinds import FLAWS

# About what a model sees: a blur that does not show at this size does no harm.
PREVIEW_SIDE = 224
_SHARP = 0.7  # photos in focus are from 0.9 to 1.6
_LONGEST_SHAPE = 3
_LARGEST_TINY = 112
_USUAL_SHARE, _FEWEST_USUAL = 1 / 3, 10


@dataclass(frozen=True, slots=True)
class Measures:
    """What is known of a record's image."""

    size: tuple[int, int]
    digest: str
    file_size: int
    sharpness: float
    flaw: str | None  # of its pixels
    plain: bool  # mostly one shade, as a notice or a logo is
    grey: bool = False

    @property
    def area(self) -> int:
        return math.prod(self.size)


def _sharpness(grey: np.ndarray) -> float:
    """How abrupt the strongest edges are, in the softer direction: a soft background does not lower it."""
    ratios = []
    for lines in (grey, grey.T):
        slopes = lines[1:] - lines[:-1]
        bends = slopes[1:] - slopes[:-1]
        bend, slope = (np.square(values).ravel("K") for values in (bends, slopes))
        ratios.append(float((bend @ bend + 100) / (slope @ slope + 100)))
    return float(min(ratios) ** 0.25)


def _is_burnt_out(pixels: np.ndarray) -> bool:
    """Even its colours are clipped, which tells it from an object on a white ground."""
    coloured = pixels[pixels.min(axis=1) < 235]
    return bool((coloured.max(axis=1) >= 240).sum() > 0.4 * len(coloured))


def measure(preview: SmallPicture, sketch: Sketch) -> Measures:
    grey = preview.image.convert("L")
    shares = np.cumsum(grey.histogram()) / math.prod(grey.size)
    darkest, dark, middle, light, lightest = np.searchsorted(shares, (0.001, 0.01, 0.5, 0.99, 0.999)).tolist()
    sharpness, pixels = _sharpness(np.asarray(grey, np.float32)), sketch.colours.reshape(-1, 3)
    tests = {
        "blank": lightest - darkest <= 6 and np.ptp(pixels, axis=0).max() <= 12,
        "dark": light < 60 and lightest < 100 and np.percentile(pixels.max(axis=1), 99) < 90,
        "bright": (dark > 190 and darkest > 150) or (middle >= 225 and _is_burnt_out(pixels)),
        "blurred": sharpness < _SHARP,
    }
    flaw = next((name for name, found in tests.items() if found), None)
    plain = bool((shares[4:] - shares[:-4]).max(initial=shares[3]) > 0.5)
    return Measures(preview.size, preview.digest, preview.file_size, sharpness, flaw, plain, sketch.is_grey)


def find_flaws(images: Mapping[int, Measures]) -> tuple[dict[int, tuple[str, ...]], dict[str, int]]:
    """Each row's flaws, the gravest first; and the counts of those too usual here to be called flaws."""
    if not images:
        return {}, {}
    tiny = min(_LARGEST_TINY**2, float(np.median([image.area for image in images.values()])) / 9)

    def flaws_of(image: Measures) -> list[str]:
        odd = max(image.size) > _LONGEST_SHAPE * min(image.size)
        found = {image.flaw, "tiny" if image.area < tiny else None, "odd_shape" if odd else None}
        return [name for name in FLAWS if name in found]

    found = {row: names for row, image in images.items() if (names := flaws_of(image))}
    counts = Counter(name for names in found.values() for name in names)
    most = max(_FEWEST_USUAL, _USUAL_SHARE * len(images))
    usual = {name: count for name, count in counts.items() if count > most and name != "blank"}
    unusual = ((row, [name for name in names if name not in usual]) for row, names in found.items())
    return {row: tuple(names) for row, names in unusual if names}, usual
