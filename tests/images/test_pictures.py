import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from imageshards.images import ArrayPicture, FilePicture, ImageSpec, ModelInput
from imageshards.inputs import find_picture
from imageshards.rows import Row, Unusable
from support.data import encoded, picture

GPS = 0x8825


def stored(data, **storing):
    return FilePicture(data).stored(ImageSpec(**storing))


def pixels(data):
    """What a trainer sees on decoding the stored JPEG."""
    image = Image.open(io.BytesIO(stored(data).data))
    assert (image.format, image.mode) == ("JPEG", "RGB")
    assert not image.getexif()
    return np.asarray(image, int)


def model_input(data, size=32):
    return FilePicture(data).model_input(ModelInput(size)).astype(int)


def exif(orientation=1):
    tags = Image.Exif()
    tags[0x0112] = orientation
    tags.get_ifd(GPS)[2] = (48.0, 51.0, 29.0)
    return tags


def png(width, height, depth, colour_type, rows, **chunks):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    extra = b"".join(chunk(kind.encode(), body) for kind, body in chunks.items())
    body = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + body + chunk(b"IEND", b"")


def test_every_sample_format_converts(shared_data):
    paths = [
        p for p in (shared_data / "formats").glob("*/*") if "LICENSE" not in p.name and "README" not in p.name
    ]
    assert len(paths) > 200
    for path in paths:
        image = FilePicture(path.read_bytes())
        seen = image.model_input(ModelInput(64))
        kept = Image.open(io.BytesIO(image.stored(ImageSpec()).data))
        assert (kept.format, kept.mode, seen.shape) == ("JPEG", "RGB", (64, 64, 3)), path
        assert not kept.getexif(), path
        # JPEG keeps colour at half the resolution, so detail is compared by brightness.
        difference = np.asarray(kept.resize((64, 64)), int) - seen
        assert np.abs(difference @ [0.299, 0.587, 0.114]).mean() < 3, path
        assert np.abs(difference.mean(axis=(0, 1))).max() < 3, path


def test_the_nine_orientations_come_out_alike(shared_data):
    files = [path.read_bytes() for path in sorted((shared_data / "formats/orientation").glob("*.jpg"))]
    assert len(files) == 9
    assert {(stored(data, resize="300").width, stored(data, resize="300").height) for data in files} == {
        (300, 200)
    }
    assert all(np.abs(model_input(data, 64) - model_input(files[1], 64)).mean() < 2 for data in files)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_rotation_is_applied_once(format):
    upright = picture(1)
    data = (
        encoded(upright.transpose(Image.Transpose.ROTATE_90), format, exif=exif(6), quality=95)
        if format != "TIFF"
        else (encoded(upright.transpose(Image.Transpose.ROTATE_90), format, tiffinfo={0x0112: 6}))
    )
    assert np.abs(pixels(data) - np.asarray(upright)).mean() < 6


@pytest.mark.parametrize(
    "data",
    [
        png(8, 8, 16, 0, [b"\x80\x00" * 8] * 8),
        png(8, 8, 16, 2, [b"\x80\x00" * 24] * 8),
        encoded(Image.new("I;16", (8, 8), 32768), "TIFF"),
        encoded(Image.new("F", (8, 8), 0.5), "TIFF"),
    ],
    ids=["grey png", "rgb png", "tiff", "float tiff"],
)
def test_deep_images_are_scaled_not_clipped(data):
    assert np.abs(pixels(data) - 128).max() <= 1


@pytest.mark.parametrize(
    "data",
    [
        encoded(Image.new("RGBA", (8, 8), (200, 0, 0, 0)), "PNG"),
        encoded(Image.new("LA", (8, 8), (0, 0)), "PNG"),
        encoded(Image.new("RGBA", (8, 8), (0, 0, 200, 0)), "WEBP", lossless=True, exact=True),
        encoded(Image.new("P", (8, 8), 0), "GIF", transparency=0),
        png(8, 8, 8, 2, [b"\1\2\3" * 8] * 8, tRNS=b"\0\1\0\2\0\3"),
        png(8, 8, 16, 2, [b"\1\2\3\4\5\6" * 8] * 8, tRNS=b"\1\2\3\4\5\6"),
        png(8, 8, 16, 0, [b"\1\2" * 8] * 8, tRNS=b"\1\2"),
        png(8, 8, 4, 0, [b"\x33" * 4] * 8, tRNS=b"\0\3"),
        png(8, 8, 1, 0, [b"\0"] * 8, tRNS=b"\0\0"),
    ],
    ids=["rgba", "la", "webp", "gif", "rgb key", "16-bit rgb key", "16-bit key", "4-bit key", "1-bit key"],
)
def test_transparent_pixels_are_white_whatever_lies_under_them(data):
    assert pixels(data).min() == model_input(data).min() == 255


def test_an_animation_gives_its_first_frame():
    first, second = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    assert (
        np.abs(pixels(encoded(first, "GIF", save_all=True, append_images=[second])) - (255, 0, 0)).max() < 3
    )


def test_a_wide_colour_profile_goes_to_srgb(shared_data):
    data = (shared_data / "formats/jpeg_p3/apple_gainmap_new.jpg").read_bytes()
    original = Image.open(io.BytesIO(data))
    profile = ImageCms.ImageCmsProfile(io.BytesIO(original.info["icc_profile"]))
    expected = np.asarray(ImageCms.profileToProfile(original, profile, ImageCms.createProfile("sRGB")), int)
    raw = np.frombuffer(stored(data, encoding="raw").data, np.uint8).reshape(expected.shape)
    assert np.abs(raw - expected).mean() < 0.2 < np.abs(raw - np.asarray(original, int)).mean()


@pytest.mark.parametrize("progressive", [False, True])
def test_an_rgb_jpeg_loses_its_metadata_and_is_not_re_encoded(progressive):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    plain = encoded(picture(2), progressive=progressive, icc_profile=srgb)
    tagged = encoded(picture(2), progressive=progressive, icc_profile=srgb, exif=exif(), xmp=b"<gps/>")
    assert stored(plain).data == plain
    assert stored(tagged + tagged).data == plain  # phones append a second image, with EXIF of its own
    assert stored(tagged, resize="512").data == plain


def test_other_images_are_encoded_at_quality_95_and_the_model_sees_that_jpeg():
    as_png = encoded(picture(3), "PNG")
    assert stored(as_png).data == encoded(picture(3), quality=95)
    assert np.array_equal(model_input(as_png), model_input(stored(as_png).data))


def test_the_model_sees_the_whole_image_with_antialiasing():
    stripes = np.zeros((300, 900, 3), np.uint8)
    stripes[:, ::2] = 255
    stripes[:, :90] = (255, 0, 0)
    seen = model_input(encoded(Image.fromarray(stripes), quality=100), 30)
    assert np.abs(seen[:, 0] - (255, 0, 0)).max() < 10
    assert np.abs(seen[:, 6:] - 128).max() < 6


@pytest.mark.parametrize(("resize", "size"), [("20x30", (20, 30)), ("24", (20, 24)), ("512", (40, 48))])
@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_resize_applies_to_the_upright_image(resize, size, encoding):
    result = stored(encoded(picture(4), exif=exif(8)), resize=resize, encoding=encoding)
    assert (result.width, result.height, result.depth) == (*size, 3)
    if encoding == "raw":
        assert len(result.data) == size[0] * size[1] * 3
    else:
        assert Image.open(io.BytesIO(result.data)).size == size


def test_grey_arrays_keep_their_depth_when_raw_and_floats_their_values():
    floats = ArrayPicture(np.full((4, 6, 1), -0.5, np.float64), -1, 1)
    raw = floats.stored(ImageSpec("raw", "3x2"))
    assert (raw.height, raw.width, raw.depth, raw.data) == (2, 3, 1, np.full(6, -0.5, "<f4").tobytes())
    assert (
        np.asarray(Image.open(io.BytesIO(floats.stored(ImageSpec()).data))).tolist() == [[[64] * 3] * 6] * 4
    )


def test_an_image_too_long_for_jpeg_is_stored_only_as_a_flag_says():
    strip = FilePicture(encoded(Image.new("RGB", (70_000, 20)), "PNG"))
    with pytest.raises(Unusable, match=r"too_large.*70000 by 20.*--resize or --image_encoding raw"):
        strip.stored(ImageSpec())
    assert [strip.stored(spec).width for spec in (ImageSpec(resize="7000"), ImageSpec("raw"))] == [
        7000,
        70_000,
    ]
    assert strip.model_input(ModelInput(8)).shape == (8, 8, 3)


@pytest.mark.parametrize("name", ["1031799732_e7f4008c03", "14244410747_22691ece4a_n", "jolla"])
def test_classic_gives_the_2017_recipes_pixels(shared_data, name):
    data = next(shared_data.rglob(f"{name}.jpg")).read_bytes()
    seen = FilePicture(data).model_input(ModelInput(299, "classic"))
    assert np.abs(seen - np.load(shared_data / "classic" / f"{name}.npy")).mean() <= 0.001


def heic(image):
    import pillow_heif

    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer)
    return buffer.getvalue()


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
FILES = {name: encoded(NOISE, name) for name in ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF")}
FILES |= {"HEIC": heic(NOISE), "progressive": encoded(NOISE, progressive=True)}


def reason(data, step):
    with pytest.raises(Unusable) as caught:
        model_input(data) if step == "embed" else stored(data)
    return caught.value.reason


@pytest.mark.parametrize("step", ["embed", "store"])
def test_each_kind_of_bad_file_has_its_own_reason(step):
    assert reason(b"", step) == "empty"
    assert reason(b"<html>Not found</html>", step) == "not_an_image"
    assert reason(b"BMW is a make of car, and this is a text.", step) == "not_an_image"
    assert reason(encoded(NOISE, "PPM"), step) == "not_an_image"  # Pillow could, but is not asked
    assert reason(FILES["PNG"][:60] + bytes(40) + FILES["PNG"][100:], step) == "corrupt"
    assert {name: reason(data[: len(data) * 2 // 3], step) for name, data in FILES.items()} == dict.fromkeys(
        FILES, "truncated"
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_what_is_too_large_is_rejected_before_decoding(tmp_path):
    assert FilePicture(png(15_800, 15_800, 1, 0, [])).pixel_count < 250e6
    assert reason(png(15_900, 15_900, 1, 0, []), "embed") == "too_large"
    assert reason(png(90_000, 90_000, 1, 0, []), "embed") == "too_large"
    with open(tmp_path / "huge.jpg", "wb") as file:
        file.truncate((256 << 20) + 1)
    with pytest.raises(Unusable, match="256 MiB"):
        find_picture(Row("huge.jpg", file.name, "huge.jpg"), "run")


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=300)
@given(
    st.sampled_from(sorted(FILES)),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4),
    st.integers(0, 400),
)
def test_a_damaged_image_is_converted_or_rejected_and_nothing_else(name, changes, cut):
    data = bytearray(FILES[name])
    for position, value in changes:
        data[position] = value
    try:
        image = FilePicture(bytes(data[: len(data) - cut]))
        if image.pixel_count < 1 << 20:
            assert image.model_input(ModelInput(8)).shape == (8, 8, 3)
            Image.open(io.BytesIO(image.stored(ImageSpec()).data)).load()
    except Unusable as problem:
        assert problem.reason in {"truncated", "corrupt", "not_an_image", "too_large", "unsupported"}
