"""Masks: COCO's run lengths, by way of pycocotools, and grey PNG files."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from isal import isal_zlib
from PIL import Image
from pycocotools import mask as coco

from imageshards.images.decode import MAX_PIXELS, decoding, open_image
from imageshards.rows import Corners, MaskFile, Runs, Unusable

IGNORED = 255  # in a class mask
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
VOC_BORDER: tuple[int, ...] = (224, 224, 192)  # the colour of pixels to ignore
_NOISE = 24  # how far JPEG moves black and white
_FLAT_SHARE = 0.1  # of a soft edge's greys, under this many have the value of all their neighbours


def _runs(encoded: dict[str, Any]) -> Runs:
    height, width = map(int, encoded["size"])
    return Runs(height, width, encoded["counts"].decode())


def as_coco(runs: Runs) -> dict[str, Any]:
    return {"size": [runs.height, runs.width], "counts": runs.counts}


def _lengths(counts: str) -> list[int]:
    lengths: list[int] = []
    value = shift = 0
    for letter in counts.encode():
        bits = letter - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            value -= (bits & 16) << (shift - 4)
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return [-1] if shift else lengths


def checked_runs(height: int, width: int, counts: str | Sequence[int]) -> Runs | None:
    """None unless the runs fill the image exactly: pycocotools would invent the rest, or overrun memory."""
    lengths = _lengths(counts) if isinstance(counts, str) else counts
    if min(height, width, *lengths) < 0 or not 0 < sum(lengths) == height * width <= MAX_PIXELS:
        return None
    return _runs(coco.frPyObjects({"size": [height, width], "counts": list(lengths)}, height, width))


def runs_of_pixels(mask: np.ndarray) -> Runs:
    return _runs(coco.encode(np.asfortranarray(mask, np.uint8)))


def runs_of_polygons(polygons: Sequence[np.ndarray], size: tuple[int, int]) -> Runs:
    """The mask of polygons, each of which is [N, 2] with three points or more."""
    reach = 4 * max(size)  # pycocotools walks along the whole outline
    rings = [polygon.clip(-reach, reach).ravel().tolist() for polygon in polygons]
    return _runs(coco.merge(coco.frPyObjects(rings, size[1], size[0])))


def pixels_of(runs: Runs) -> np.ndarray:
    """uint8 [H, W] of 0 and 1."""
    return coco.decode(as_coco(runs))


def area_of(runs: Runs) -> float:
    return float(coco.area(as_coco(runs)))


def box_of(runs: Runs) -> Corners:
    left, top, width, height = coco.toBbox(as_coco(runs)).tolist()
    return left, top, left + width, top + height


def as_png(pixels: np.ndarray) -> bytes:
    return _png(pixels, pixels.shape, 0, 0)


def runs_as_png(runs: Runs) -> bytes:
    """A PNG of 0 and 1. Only the mask's box is decoded, since most objects are small."""
    left, top, right, bottom = map(int, box_of(runs))
    lengths = _lengths(runs.counts)
    lengths[0] -= left * runs.height
    lengths[-1] -= (runs.width - right) * runs.height
    columns = np.repeat(np.arange(len(lengths), dtype=np.uint8) % 2, lengths).reshape(-1, runs.height)
    return _png(columns[:, top:bottom].T, runs[:2], left, top)


def _png(part: np.ndarray, shape: tuple[int, ...], left: int, top: int) -> bytes:
    """8-bit grey, the one kind that TensorFlow leaves as it is. Pillow's filters take ten times as long."""
    height, width = shape
    lines = np.zeros((height, width + 1), np.uint8)  # each starts with its filter, which is none
    lines[top:, 1 + left :][: part.shape[0], : part.shape[1]] = part
    chunks = (
        b"IHDR" + struct.pack(">IIB4x", width, height, 8),
        b"IDAT" + isal_zlib.compress(lines, 1),
        b"IEND",
    )
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def is_lossy(data: bytes) -> bool:
    return data.startswith(b"\xff\xd8")


def colours_in(data: bytes) -> np.ndarray:
    """uint8 [H, W, 3], as a viewer shows a mask. One that is drawn in its transparency alone gives that."""
    with decoding(data):
        image = open_image(data)
        colours = np.asarray(image.convert("RGB"))
        if "A" in image.getbands() and (colours == colours[0, 0]).all():
            alpha = image.getchannel("A")
            return colours if len(set(alpha.getextrema())) == 1 else np.asarray(alpha.convert("RGB"))
    return colours


def values_in(data: bytes) -> np.ndarray:
    """[H, W] of a mask's palette indexes or grey values, or else [H, W, 3] of its colours."""
    with decoding(data):
        image = open_image(data)
        values = colours_in(data) if len(image.getbands()) > 1 else np.asarray(image)
    if values.ndim == 3:
        return (
            values[..., 0] if all(np.array_equal(values[..., 0], values[..., n]) for n in (1, 2)) else values
        )
    return values.astype(np.uint8) if values.dtype == bool else values


def is_black_and_white(colours: np.ndarray, lossy: bool) -> bool:
    """Greys along edges are allowed, since a smooth resize or JPEG leaves them. Class ids fill areas."""
    grey = colours[..., 1]
    if any(np.abs(colours[..., band].astype(np.int16) - grey).max() > _NOISE * lossy for band in (0, 2)):
        return False
    between = (grey > _NOISE) & (grey < 255 - _NOISE)
    if not between.any():  # small values are ids, unless white has its noise too
        return (
            lossy or not ((grey > 0) & (grey <= _NOISE)).any() or bool(((grey > _NOISE) & (grey < 255)).any())
        )
    inner, (height, width) = grey[1:-1, 1:-1], grey.shape
    is_flat = between[1:-1, 1:-1].copy()
    for y, x in np.ndindex(3, 3):
        is_flat &= grey[y : height - 2 + y, x : width - 2 + x] == inner
    return _FLAT_SHARE * int(between.sum()) > int(is_flat.sum())


def distinct_colours(colours: np.ndarray) -> list[tuple[int, ...]]:
    """Sorted. Pillow counts them without sorting the pixels, as NumPy would."""
    image = Image.fromarray(colours)
    counted: Any = image.getcolors(256) or image.getcolors(image.width * image.height)
    return sorted(colour for _, colour in counted)


def _ids_of_colours(colours: np.ndarray, table: Sequence[Sequence[int]]) -> np.ndarray:
    ids = {VOC_BORDER: IGNORED} | {tuple(colour): number for number, colour in enumerate(table)}
    found = distinct_colours(colours)
    if unknown := [colour for colour in found if colour not in ids]:
        raise Unusable("unsupported", f"its mask has the colour {unknown[0]}, which no class has")
    places = np.searchsorted(_as_numbers(np.array(found)), _as_numbers(colours))
    return np.array([ids[colour] for colour in found], np.uint8)[places]


def _as_numbers(colours: np.ndarray) -> np.ndarray:
    red, green, blue = (colours[..., band].astype(np.int32) for band in range(3))
    return red << 16 | green << 8 | blue


def _binary_ids(data: bytes, about: MaskFile) -> np.ndarray:
    colours = colours_in(data)
    if colours.max() == 1 and not is_lossy(data):
        is_white = colours[..., 0] > 0
    elif is_black_and_white(colours, is_lossy(data)):
        is_white = colours[..., 1] > 127
    else:
        raise Unusable("unsupported", "its mask has greys or colours, and the others are black and white")
    white_is_first = bool(about.colours) and about.colours[0] == WHITE
    return (is_white != white_is_first).astype(np.uint8)


def class_ids(data: bytes, about: MaskFile) -> np.ndarray:
    """uint8 [H, W]. `about` says what all of the data set's masks are. Raises `Unusable`."""
    if about.is_binary:
        return _binary_ids(data, about)
    if is_lossy(data):
        raise Unusable("unsupported", "its mask is a JPEG file, which blurs class ids: save it as PNG")
    if about.colours:
        return _ids_of_colours(colours_in(data), about.colours)
    values = values_in(data)
    if values.ndim == 3:
        raise Unusable("unsupported", "its mask has colours, and the others have class ids")
    if values.min() < 0 or values.max() > IGNORED or values.dtype.kind == "f":
        raise Unusable("unsupported", "its mask has values other than the class ids 0 to 255")
    return values.astype(np.uint8)


def looks_like_a_mask(data: bytes) -> bool:
    """Whether an image file is black and white or has few exact colours, as no photo has."""
    try:
        colours, lossy = colours_in(data), is_lossy(data)
    except Unusable:
        return False
    has_few_colours = not lossy and len(distinct_colours(colours)) <= 64
    return has_few_colours or bool(colours.max() > 127 and is_black_and_white(colours, lossy))
