"""What a TIFF's first directory says about a file that Pillow cannot decode."""

import io
import math
from typing import Any

from PIL import Image, TiffImagePlugin
from PIL import TiffImagePlugin as tags

_KINDS = {1: "uint", 2: "int", 3: "float", 5: "complex int", 6: "complex float"}


def _directory(data: bytes) -> Any:
    header = data[: 16 if b"+" in data[2:4] else 8]
    directory, file = tags.ImageFileDirectory_v2(header), io.BytesIO(data)
    file.seek(directory.next or 0)
    directory.load(file)
    return directory


def ends_early(data: bytes) -> bool:
    """Whether the directory, or pixels that it lists, lie beyond the end."""
    try:
        found = _directory(data)
        starts = found.get(tags.STRIPOFFSETS) or found[tags.TILEOFFSETS]
        lengths = found.get(tags.STRIPBYTECOUNTS) or found[tags.TILEBYTECOUNTS]
        return bool(max(map(sum, zip(starts, lengths, strict=True))) > len(data))
    except Exception:
        # Most writers put the directory last, so a cut takes it whole.
        order: Any = "little" if data[0] == ord("I") else "big"
        return int.from_bytes(data[8:16] if b"+" in data[2:4] else data[4:8], order) + 18 > len(data)


def unsupported_part(data: bytes) -> str | None:
    """The samples or the compression of a sound directory that Pillow did not accept."""
    try:
        found = _directory(data)
        if (compression := found.get(tags.COMPRESSION, 1)) not in tags.COMPRESSION_INFO:
            return f"compression {compression}"
        bands, bits = found.get(tags.SAMPLESPERPIXEL, 1), found[tags.BITSPERSAMPLE][0]
        kind = _KINDS[found.get(tags.SAMPLEFORMAT, (1,))[0]]
        return f"{bands} band{'s' * (bands != 1)} of {kind}{bits}" if found[tags.IMAGEWIDTH] else None
    except Exception:
        return None


def make_room(image: Any) -> None:
    """Pillow checks a TIFF against its own limit if it has to allocate the pixels itself."""
    if image.width * image.height > (Image.MAX_IMAGE_PIXELS or math.inf):
        stored_size = image.tag_v2[TiffImagePlugin.IMAGEWIDTH], image.tag_v2[TiffImagePlugin.IMAGELENGTH]
        image.im = Image.new(image.mode, stored_size, None).im
