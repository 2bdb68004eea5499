"""Images with an unusual range or sample type, and faults of the machine that look like bad images."""

import errno
import struct
import sys

import numpy as np
import pytest
from PIL import Image, features

from imageshards import JobError
from imageshards.images import FilePicture, ImageSpec, ModelInput
from imageshards.rows import Unusable
from support.data import encoded, picture

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def grey(values, **settings):
    stored = FilePicture(encoded(Image.fromarray(values), "TIFF", **settings)).stored(ImageSpec("raw"))
    return np.frombuffer(stored.data, np.uint8).reshape(8, 8, 3)[..., 0]


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (0, 1),
        (0, 255),
        (0, 65535),
        (0, 3000),
        (0, 1.02),
        (0, 1e-4),
        (0, 10_000),
        (280, 300),
        (-1, 1),
        (-80, -20),
    ],
)
def test_a_float_ramp_runs_from_dark_to_light(low, high):
    np.testing.assert_allclose(grey(np.float32(low + RAMP * (high - low))), RAMP * 255, atol=1)


def test_so_does_one_of_32_bit_integers():
    np.testing.assert_allclose(grey(np.int32(RAMP * 3000)), RAMP * 255, atol=1)


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_a_dim_image_in_a_usual_range_stays_dim(white):
    np.testing.assert_allclose(grey(np.float32(RAMP * white / 2)), RAMP * 127.5, atol=1)


@pytest.mark.parametrize(
    ("no_data", "tags"),
    [
        (-9999, {}),
        (-32768, {}),
        (-3.4e38, {}),
        (9.97e36, {}),
        (np.nan, {}),
        (np.inf, {}),
        (7e4, {42113: "70000"}),
    ],
)
@pytest.mark.parametrize("white", [1, 3000])
def test_a_no_data_pixel_is_black_and_leaves_the_rest_alone(no_data, tags, white):
    values, expected = np.float32(RAMP * white), RAMP * 255
    values[4, 4], expected[4, 4] = no_data, 0
    np.testing.assert_allclose(grey(values, tiffinfo=tags), expected, atol=1)
    assert not grey(np.full((8, 8), no_data, np.float32), tiffinfo=tags).any()


def tiff(bands, bits, sample_format, photometric):
    """8 by 8 pixels, with the directory first."""
    length = 64 * bands * bits // 8
    tags = {
        256: 8,
        257: 8,
        258: bits,
        259: 1,
        262: photometric,
        273: 200,
        277: bands,
        279: length,
        339: sample_format,
    }
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (b"II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries).ljust(200 + length, b"\0")


@pytest.mark.parametrize(
    ("data", "reason", "detail"),
    [
        (tiff(3, 32, 3, 2), "unsupported", "3 bands of float32"),
        (tiff(13, 16, 1, 1), "unsupported", "13 bands of uint16"),
        (tiff(1, 16, 3, 1), "unsupported", "1 band of float16"),
        (tiff(3, 8, 1, 2)[:-9], "truncated", "ends after"),
    ],
    ids=["float RGB", "multispectral", "half floats", "cut"],
)
def test_a_sound_tiff_is_not_called_damaged(data, reason, detail):
    with pytest.raises(Unusable, match=detail) as caught:
        FilePicture(data).stored(ImageSpec())
    assert caught.value.reason == reason


def test_a_missing_heic_library_stops_the_job(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(JobError, match="pillow-heif"):
        FilePicture(b"\0\0\0\x18ftypheic" + bytes(100))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "plugin"), [("AVIF", "PIL.AvifImagePlugin"), ("WEBP", "PIL.WebPImagePlugin")]
)
def test_a_pillow_without_a_format_stops_the_job(monkeypatch, kind, plugin):
    data = encoded(picture(0), kind)
    monkeypatch.setattr(f"{plugin}.SUPPORTED", False)
    monkeypatch.delattr(f"{plugin}._{kind.lower()}")
    monkeypatch.setitem(sys.modules, features.modules[kind.lower()][0], None)
    with pytest.raises(JobError, match=f"lacks a library for {kind}"):
        FilePicture(data)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EMFILE])
def test_a_fault_of_the_machine_stops_the_job(monkeypatch, number):
    def fail(*arguments, **settings):
        raise OSError(number, "exhausted")

    data = encoded(picture(0))
    monkeypatch.setitem(Image.OPEN, "JPEG", (fail, None))
    with pytest.raises(JobError, match="exhausted"):
        FilePicture(data).model_input(ModelInput(8))
