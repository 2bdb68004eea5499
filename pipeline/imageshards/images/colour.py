"""Any of Pillow's modes and colour profiles to plain sRGB, as a viewer shows it."""

import contextlib
import functools
import io
import itertools
from typing import Any

import numpy as np
from PIL import Image, ImageCms

_BITS_PER_SAMPLE, _PHOTOMETRIC, _GDAL_NO_DATA = 258, 262, 42113
_USUAL_NO_DATA = np.array([-999, -9999, -9999.9, -99999, -999999, -32767, -32768, -(2**31)], np.float32)
# A usual white holds only if the brightest pixel reaches the first number, or the image would look black.
_USUAL_WHITES = ((1 / 16, 1), (64, 255), (16384, 65535))
_PROFILE_SPACE = {"RGB": "RGB", "L": "GRAY", "CMYK": "CMYK"}


@functools.lru_cache(maxsize=32)
def transform_for(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB.

    None if the profile is sRGB in all but name, or is one that a viewer would ignore too.
    """
    if not profile or not isinstance(profile, bytes):
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != _PROFILE_SPACE.get(mode):
            return None
        # Without its one-pixel cache, a transform can be shared between threads.
        flags = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":
        probe = np.array([list(itertools.product(range(0, 256, 51), repeat=3))], np.uint8)
        if np.abs(np.asarray(transform.apply(Image.fromarray(probe)), int) - probe).max() <= 3:
            return None
    return transform


def _has_data(values: np.ndarray, declared: object) -> np.ndarray:
    """False for the pixels of a float or integer raster that stand for "no data"."""
    valid = (np.abs(values) < 1e20) & ~np.isin(values, _USUAL_NO_DATA)
    with contextlib.suppress(TypeError, ValueError), np.errstate(over="ignore"):
        valid &= values != np.float32(declared)  # type: ignore[arg-type]
    return valid


def _range_of(values: np.ndarray) -> tuple[float, float]:
    """Black and white, for floats and 32-bit integers, whose files do not say."""
    low, high = (float(values.min()), float(values.max())) if values.size else (0, 0)
    for least, white in _USUAL_WHITES:
        if low >= 0 and least <= high <= white:
            return 0, white
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Scales deep grey down to 8 bits, where Pillow's own conversion would clip it."""
    values = np.asarray(image, np.float32)
    tags: Any = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        black, white = 0.0, 2.0 ** tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1
    else:
        valid = _has_data(values, tags.get(_GDAL_NO_DATA))
        black, white = _range_of(values[valid])
        values = np.where(valid, values, np.float32(black))
    grey = np.rint((values - black) * (255 / ((white - black) or 1))).clip(0, 255)
    if tags.get(_PHOTOMETRIC) == 0:
        grey = 255 - grey
    if isinstance(clear := image.info.get("transparency"), int):
        grey[values == clear] = 255
    return Image.fromarray(grey.astype(np.uint8))


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An RGB image in sRGB, with anything transparent laid over white."""
    alpha = None
    if image.mode == "LAB":
        return image.convert("RGB")
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        image = _eight_bit_grey(image)
    elif image.has_transparency_data:
        grey = image.mode in ("1", "L", "LA", "La")
        image = image.convert("LA" if grey else "RGBA")
        alpha, image = image.getchannel("A"), image.convert("L" if grey else "RGB")
    elif image.mode not in _PROFILE_SPACE:
        image = image.convert("RGB")
    if transform := transform_for(profile, image.mode):
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is None:
        return image
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=alpha)
    return white
