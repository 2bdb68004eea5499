"""Masks: COCO's run lengths, by way of pycocotools, and grey PNG files."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from isal import isal_zlib
from pycocotools import mask as coco

from imageshards.images.decode import MAX_PIXELS, decoding, open_image
from imageshards.objects import Corners, MaskFile, Runs
from imageshards.rows import Unusable

IGNORED = 255  # in a class mask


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
    """None unless they fill the image exactly. pycocotools would make up the rest, or overrun its memory."""
    lengths = _lengths(counts) if isinstance(counts, str) else counts
    if min(height, width, *lengths) < 0 or not 0 < sum(lengths) == height * width <= MAX_PIXELS:
        return None
    return _runs(coco.frPyObjects({"size": [height, width], "counts": list(lengths)}, height, width))


def runs_of_pixels(mask: np.ndarray) -> Runs:
    return _runs(coco.encode(np.asfortranarray(mask, np.uint8)))


def runs_of_polygons(polygons: Sequence[np.ndarray], size: tuple[int, int]) -> Runs:
    """Each is [N, 2], with three points or more."""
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
    """Of 0 and 1. Only its box is decoded, since most objects are a small part of their image."""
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


def values_in(data: bytes) -> np.ndarray:
    """[H, W] of a mask's palette indexes or grey values, or else [H, W, 3] of its colours."""
    with decoding(data):
        image = open_image(data)
        values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    is_grey = values.ndim == 3 and (values == values[..., :1]).all()
    return values[..., 0] if is_grey else values.astype(np.uint8) if values.dtype == bool else values


def _ids_of_colours(values: np.ndarray, colours: Sequence[Sequence[int]]) -> np.ndarray:
    values = values if values.ndim == 3 else np.dstack([values] * 3)
    found, places = np.unique(values.astype(np.int32) @ (1 << 16, 1 << 8, 1), return_inverse=True)
    ids = {(224, 224, 192): IGNORED} | {tuple(colour): number for number, colour in enumerate(colours)}
    triples = [tuple(int(code).to_bytes(3)) for code in found]
    if unknown := [triple for triple in triples if triple not in ids]:
        raise Unusable("unsupported", f"its mask has the colour {unknown[0]}, which no labelmap.txt names")
    return np.array([ids[triple] for triple in triples], np.uint8)[places.reshape(values.shape[:2])]


def class_ids(data: bytes, about: MaskFile) -> np.ndarray:
    """uint8 [H, W]. Raises `Unusable`."""
    values, is_lossy = values_in(data), data.startswith(b"\xff\xd8")
    if about.is_binary and values.ndim == 2:
        if not is_lossy and ((values > 1) & (values != 255)).any():
            raise Unusable(
                "unsupported", "its mask has grey values, and the others have only black and white"
            )
        return (values > (127 if is_lossy else 0)).astype(np.uint8)
    if is_lossy:
        raise Unusable("unsupported", "its mask is a JPEG file, which blurs class ids: save it as PNG")
    if values.ndim == 3 or (about.colours and open_image(data).mode in ("RGB", "RGBA")):
        return _ids_of_colours(values, about.colours)
    if values.min() < 0 or values.max() > IGNORED or values.dtype.kind == "f":
        raise Unusable("unsupported", "its mask has values other than the class ids 0 to 255")
    return values.astype(np.uint8)
