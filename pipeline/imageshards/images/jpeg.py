"""Writing JPEGs, and taking the metadata out of one without decoding it."""

import io
import re

import simplejpeg
from PIL import Image

from imageshards.images.decode import RESAMPLING

QUALITY = 95
_LONGEST_SIDE = 65_500
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # one that has a length, or the end of the image
_METADATA_OR_END = re.compile(rb"\xff[\xe1-\xef\xd9]")
_APP1 = re.compile(rb"\xff\xe1")  # a quarter of the time of `in`
_END = 0xD9
# Of the application segments only JFIF, Ducky, Adobe's colour transform and (below) the profile stay.
_METADATA = set(range(0xE1, 0xF0)) - {0xEC, 0xEE}


def encode(image: Image.Image) -> bytes:
    """An RGB image as a JPEG with no metadata, shrunk if the format cannot hold its size."""
    if max(image.size) > _LONGEST_SIDE:
        image = image.resize(fit(image.size, _LONGEST_SIDE), RESAMPLING)
    image.info = {}
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=QUALITY)
    return buffer.getvalue()


def fit(size: tuple[int, int], longest: int) -> tuple[int, int]:
    scale = min(1, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def colour_size(data: bytes) -> tuple[int, int] | None:
    """The width and height of an ordinary colour JPEG, in a tenth of Pillow's time. None for any other."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return (width, height) if colours == "YCbCr" else None


def is_bare(data: bytes) -> bool:
    """Whether it surely has no metadata, no profile and nothing after the image."""
    first = _METADATA_OR_END.search(data)
    return bool(first and first.end() == len(data) and data[-1] == _END)


def may_be_turned(data: bytes) -> bool:
    """Whether it may have an APP1 segment, where EXIF and XMP lie. Compressed data never holds a marker."""
    return bool(_APP1.search(data))


def is_flawless(data: bytes) -> bool:
    """Whether the cheapest decoding that reads every byte gives not even a warning."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except (ValueError, KeyError):
        return False
    return True


def without_metadata(data: bytes) -> bytes:
    """Drops EXIF, XMP and IPTC, and all that follows the first image: each may hold a GPS position."""
    kept: list[bytes] = []
    start, position = 0, 2
    while match := _MARKER.search(data, position):
        marker, body = data[match.end() - 1], match.end() + 2
        if marker == _END:
            return b"".join([*kept, data[start : match.end()]])
        position = match.end() + int.from_bytes(data[match.end() : body])
        if marker in _METADATA and not (marker == 0xE2 and data.startswith(b"ICC_PROFILE\0", body)):
            kept.append(data[start : match.start()])
            start = position
    return b"".join([*kept, data[start:], b"\xff\xd9"])
