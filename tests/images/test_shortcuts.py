"""The quick ways to a stored JPEG, each beside the ordinary way."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from imageshards.images import FilePicture, Framing, ImageSpec, ModelInput, jpeg, resizing
from imageshards.rows import Unusable
from support.data import encoded, picture

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"xXYZ").replace(b"gXYZ", b"rXYZ").replace(b"xXYZ", b"gXYZ")  # red for green


def outcome(data, **storing):
    try:
        image = FilePicture(data)
        return image.source_size(), image.stored(ImageSpec(**storing))
    except Unusable as problem:
        return problem.reason


def pixels(data, **storing):
    image = FilePicture(data).stored(ImageSpec("raw", **storing))
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3).astype(int)


def turned(turn):
    tags = Image.Exif()
    tags[0x0112] = turn
    return {"exif": tags}


@pytest.mark.parametrize("header", [{}, {"icc_profile": SWAPPED}, *map(turned, range(2, 9))])
@pytest.mark.parametrize("size", [(90, 61), (61, 90), (413, 301), (1003, 1501)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_pillow_resizes_to_nearly_the_same_pixels(header, size, mode, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)).convert(mode)
    data = encoded(noise.resize(size, Image.Resampling.BICUBIC), **header)

    def every_way():
        sizes = ("40", "longest"), ("40", "shortest"), ("40", "crop"), ("100x30", "longest")
        framings = [None, *(Framing(0.9, True, filter) for filter in Image.Resampling)]
        inputs = [FilePicture(data).model_input(ModelInput(40, framing=one)) for one in framings]
        return inputs + [pixels(data, resize=resize, mode=mode) for resize, mode in sizes]

    quick = every_way()
    monkeypatch.setattr(resizing, "rust", None)
    for one, other in zip(quick, every_way(), strict=True):
        assert np.abs(one.astype(int) - other).mean() < 0.5


@pytest.mark.parametrize("size", [(1, 1), (30_000, 2), (2, 30_000), (5000, 4000)])
def test_extreme_sizes_keep_their_brightness(size):
    data = encoded(Image.new("RGB", size, (200, 100, 7)), "PNG")
    assert np.unique(pixels(data, resize="3x2").reshape(-1, 3), axis=0).tolist() == [[200, 100, 7]]


@pytest.mark.parametrize("header", [{}, turned(1), turned(6)])
@pytest.mark.parametrize("storing", [{}, {"resize": "20"}])
def test_an_ignored_profile_leaves_the_values_as_the_file_has_them(header, storing):
    plain, tagged = (encoded(picture(0), **header, icc_profile=profile) for profile in (None, SWAPPED))
    assert np.abs(pixels(tagged, **storing) - pixels(plain, **storing)).mean() > 20
    assert (pixels(tagged, **storing, ignore_profiles=True) == pixels(plain, **storing)).all()
    stored = (outcome(data, **storing, ignore_profiles=True)[1].data for data in (plain, tagged))
    assert len({Image.open(io.BytesIO(data)).tobytes() for data in stored}) == 1


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from([None, SRGB, SWAPPED, SWAPPED + bytes(70_000)]),
    st.sampled_from([{}, {"progressive": True}, {"comment": b"\xff\xda\xff\xe1"}, turned(6)]),
    st.sampled_from([b"", b"\0", b"\xff\xe1 GPS\xff\xd9"]),
    st.lists(st.tuples(st.integers(-400, -1), st.integers(0, 255)), max_size=2),
    st.sampled_from([None, "5", "20", "33x100"]),
)
def test_a_jpeg_is_stored_alike_whether_or_not_pillow_reads_its_header(
    profile, header, tail, changes, resize
):
    data = bytearray(encoded(picture(0), icc_profile=profile, **header) + tail)
    for place, value in changes:
        data[place] = value
    quick = outcome(bytes(data), resize=resize)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jpeg, "plain_header", lambda data: None)
        assert quick == outcome(bytes(data), resize=resize)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("size", [(7, 5), (127, 128), (128, 128), (500, 61)])
def test_a_model_gets_the_same_pixels_from_either_decoder(size, subsampling, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    data = encoded(noise, subsampling=subsampling)
    quick = FilePicture(data).model_input(ModelInput(32))
    monkeypatch.setattr(jpeg, "plain_header", lambda data: None)
    assert (quick == FilePicture(data).model_input(ModelInput(32))).all()
