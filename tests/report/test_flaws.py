import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

import imageshards
from imageshards.readers.pictures import SmallPicture
from imageshards.report.checks.flaws import find_flaws, measure
from imageshards.report.checks.sketches import Sketch
from support import data, web
from support.photos import photo
from support.reports import report_of

WHITE = Image.new("RGB", (224, 168), "white")


def on(ground, image):
    """A small sharp subject, as in a catalogue or under a wide aperture."""
    ground = ground.copy()
    ground.paste(image.crop((0, 0, 60, 60)), (80, 50))
    return ground


def flaws_among(images):
    """Each one's gravest, and the usual ones."""
    flaws, usual = find_flaws(
        {n: measure(SmallPicture(i, i.size, ""), Sketch.of(i)) for n, i in enumerate(images)}
    )
    return {row: names[0] for row, names in flaws.items()}, usual


@pytest.mark.parametrize(
    ("image", "flaw"),
    [
        (photo(0).filter(ImageFilter.GaussianBlur(2)), "blurred"),
        (photo(0).filter(ImageFilter.GaussianBlur((3, 0))), "blurred"),
        (ImageEnhance.Brightness(photo(0)).enhance(0.15), "dark"),
        (ImageEnhance.Brightness(photo(0)).enhance(6), "bright"),
        (Image.blend(photo(0), WHITE, 0.85), "bright"),
        (WHITE, "blank"),
        (Image.new("RGB", (1, 1)), "blank"),
        (photo(0).resize((40, 30)), "tiny"),
        (photo(0).resize((224, 50)), "odd_shape"),
        (on(WHITE, photo(0)), None),
        (on(Image.new("RGB", WHITE.size), photo(0)), None),
        (on(photo(1).filter(ImageFilter.GaussianBlur(6)), photo(0)), None),
    ],
)
def test_each_flaw_and_what_only_resembles_one(image, flaw):
    assert flaws_among([image, photo(1), photo(2)]) == ({0: flaw} if flaw else {}, {})


def test_what_most_images_have_is_no_flaw():
    strips = [photo(seed, (224, 40)) for seed in range(12)]
    assert flaws_among([*strips, strips[0].filter(ImageFilter.GaussianBlur(3))]) == (
        {12: "blurred"},
        {"odd_shape": 13},
    )


def test_placeholders_go_by_default_and_other_flaws_when_accepted(tmp_path):
    notice = Image.new("RGB", (224, 168), "#ddd")
    ImageDraw.Draw(notice).text((60, 80), "No longer available", "black")
    images = [*[notice] * 5, WHITE, photo(0).filter(ImageFilter.GaussianBlur(3)), photo(1), photo(2)]
    with web.Site({f"{n}.jpg": data.encoded(image) for n, image in enumerate(images)}) as site:
        manifest = data.write_manifest(tmp_path, [(f"{site.url}/{name}", "a") for name in site.files])
        settings = {"records": "image", "allow_private_hosts": True}
        imageshards.run(input_path=manifest, output_path=tmp_path / "out/a", **settings)

    found = report_of(tmp_path / "out/a")
    expected = {
        f"{site.url}/{n}.jpg": flaw for n, flaw in enumerate([*["placeholder"] * 5, "blank", "blurred"])
    }
    assert {one["image_uri"]: one["flaws"][0] for one in found["flaws"]} == expected
    assert [line["section"] for line in found["verdict"] if line["level"] == "problem"] == ["flaws"]
    assert found["edits"]["dropped"] == 5
    assert report_of(tmp_path / "out/a", accept="flaws")["edits"]["dropped"] == 7
