"""Recognising and decoding an image file, or saying why that cannot be done."""

import contextlib
import errno
import io
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image, ImageFile, TiffImagePlugin, features
from PIL import TiffImagePlugin as tags

from imageshards.errors import JobError
from imageshards.images.colour import to_srgb
from imageshards.images.framing import Box, Framing, Size
from imageshards.images.resizing import resized
from imageshards.records import SourceSize
from imageshards.rows import Unusable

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


MAX_BYTES = 256 << 20
MAX_PIXELS = 250_000_000

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(?:....){0,8}?avi[fs]",
    "HEIF": rb"....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1)",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (n.encode(), s) for n, s in _SIGNATURES.items()), re.DOTALL)
_FEATURES = {"JPEG": "jpg", "PNG": "zlib", "TIFF": "libtiff", "WEBP": "webp", "AVIF": "avif"}
_FAULTS_OF_THE_MACHINE = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)
_ORIENTATION = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def format_of(data: bytes) -> str:
    if not data:
        raise Unusable("empty", "the file has no bytes")
    if match := _SIGNATURE.match(data):
        return str(match.lastgroup)
    start = data[:24].decode("ascii", "replace").encode("unicode_escape").decode().replace("\\ufffd", "?")
    raise Unusable(
        "not_an_image", f"not JPEG, PNG, GIF, BMP, TIFF, WebP, AVIF or HEIC: it starts with {start}"
    )


def _ends_early(data: bytes) -> bool:
    kind = format_of(data)
    if kind in ("AVIF", "HEIF"):
        end = 0
        while end + 8 <= len(data) and (size := int.from_bytes(data[end : end + 4])) >= 8:
            end += size
        return end > len(data) or b"mdat" not in data
    if kind == "TIFF":
        return ends_early(data)
    if kind in ("BMP", "WEBP"):
        return len(data) < int.from_bytes(data[2:6] if kind == "BMP" else data[4:8], "little")
    return not data.rstrip(b"\0\r\n").endswith(
        {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82", "GIF": b"\0;"}[kind]
    )


@contextlib.contextmanager
def decoding(data: bytes) -> Iterator[None]:
    """Turns whatever a decoder raises over `data` into the reason to reject it, or to stop the job."""
    try:
        yield
    except (Unusable, JobError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise Unusable("too_large", f"Pillow refuses so large a {format_of(data)} image") from error
    except Exception as error:  # damaged files make decoders raise nearly anything
        raise _explained(error, data) from error


def _explained(error: Exception, data: bytes) -> JobError | Unusable:
    kind = format_of(data)
    if isinstance(error, ImportError) or not _has_decoder(kind):
        package = "pillow-heif" if kind == "HEIF" else "pillow"
        return JobError(
            f"This machine lacks a library for {kind} images ({error}). "
            f"Install it with: pip install --force-reinstall --only-binary :all: {package}"
        )
    if getattr(error, "errno", None) in _FAULTS_OF_THE_MACHINE:
        return JobError(f"This machine could not decode a {kind} image: {error}")
    if _ends_early(data):
        return Unusable("truncated", f"the {kind} file ends after {len(data):,} bytes")
    unknown = isinstance(error, SyntaxError)  # Pillow's word for a header that it cannot use
    if unknown and kind == "TIFF" and (part := unsupported_part(data)):
        return Unusable(
            "unsupported",
            f"the TIFF file has {part}, which cannot be read: save it as one band, or as RGB of 8 or 16 bits",
        )
    cause = "its header is damaged" if unknown else error
    return Unusable("corrupt", f"the {kind} file cannot be decoded: {cause}".strip())


def _has_decoder(kind: str) -> bool:
    """A library that was built without a format fails on it as it does on a damaged file."""
    if kind == "HEIF":
        import pillow_heif

        return bool(pillow_heif.libheif_info()["decoders"])
    return kind not in _FEATURES or bool(features.check(_FEATURES[kind]))


def _opener(kind: str) -> Callable[[io.BytesIO, str], ImageFile.ImageFile]:
    """The format's own opener.

    `Image.open` has a lower limit on pixels than ours, which is set for the whole program.
    """
    if kind == "HEIF":
        from pillow_heif import HeifImageFile

        return lambda file, name: HeifImageFile(file)
    if kind not in Image.OPEN:
        Image.init()
    return Image.OPEN[kind][0]


def open_image(data: bytes) -> Image.Image:
    """Reads the header alone, with the one decoder that the content calls for."""
    kind = format_of(data)
    with decoding(data):
        image = _opener(kind)(io.BytesIO(data), "")
    if image.width * image.height > MAX_PIXELS:
        raise Unusable(
            "too_large", f"{image.width} by {image.height} is over {MAX_PIXELS // 10**6} megapixels"
        )
    if kind == "TIFF":
        make_room(image)
    return image


def upright_size(image: Image.Image) -> SourceSize:
    """A newly opened image's size once turned. The decoders of TIFF and HEIF already give that size."""
    turn = image.info.get("original_orientation") or orientation(image)
    swapped = turn >= 5 and image.format not in ("TIFF", "HEIF")
    width, height = image.size[::-1] if swapped else image.size
    return SourceSize(width, height, turn)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. Damaged EXIF does not spoil a picture."""
    try:
        value = image.getexif().get(_ORIENTATION)
    except Exception:
        return 1
    return int(value) if value in _TURNS else 1


def render(image: Image.Image, size: Size | None = None, framing: Framing | None = None) -> Image.Image:
    """Decodes a newly opened image: upright, in sRGB, and at `size` (width, height) if one is given."""
    if size and framing:
        return _framed(image, size[0], framing)
    if image.format not in ("JPEG", "MPO"):
        _scale_transparent_colour(image)
        image.load()  # some decoders turn the image themselves, and then say so no longer
    turn = orientation(image)
    profile = image.info.get("icc_profile")
    if size:
        size = (size[1], size[0]) if turn >= 5 else size
        # A JPEG decodes several times faster at a fraction of its size; twice the target loses nothing.
        reduced = image.draft(None, (2 * size[0], 2 * size[1]))
        box = reduced[1] if reduced else None  # its last row and column may be only partly picture
        if image.mode in ("RGB", "L") and not image.has_transparency_data:
            image = resized(image, size, box)  # first, so that the rest works on few pixels
    image.load()
    image = to_srgb(image, profile)
    if size and image.size != size:
        image = resized(image, size, box)
    return image.transpose(_TURNS[turn]) if turn in _TURNS else image


def _framed(image: Image.Image, side: int, framing: Framing) -> Image.Image:
    sideways = orientation(image) >= 5
    whole = image.size[::-1] if sideways else image.size
    least = round(2 * side / framing.fraction)
    reduced = image.draft(None, (least, least))
    image = render(image)
    width, height = image.size
    if reduced:  # its last row and column may be only partly picture
        width, height = reduced[1][:1:-1] if sideways else reduced[1][2:]  # type: ignore[assignment]
    left, top, right, bottom = framing.box(whole, side)
    box: Box = left * width, top * height, right * width, bottom * height
    return resized(image, (side, side), box, framing.resampling)


def _scale_transparent_colour(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, and leaves its transparent colour at the file's depth."""
    clear = image.info.get("transparency")
    if image.format != "PNG" or clear is None:
        return
    stored = image.tile[0].args  # type: ignore[attr-defined]
    if stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in clear)
    elif stored in ("L;2", "L;4") and clear <= (white := 3 if stored == "L;2" else 15):
        image.info["transparency"] = clear * 255 // white
