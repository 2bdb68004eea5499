"""What a data set's masks are is decided once, and they are paired with their images in the usual ways."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from imageshards import InputError
from imageshards.images import masks
from imageshards.rows import Unusable
from support import annotated, data
from support.annotated import Found, classes_in, found_in
from support.inputs import counts_of

JPEG = annotated.PHOTO.content  # of 100 by 40
RED, WHITE = (200, 0, 0), (255, 255, 255)


def picture(mode, ground, *patches):
    """With a square of 100 pixels for each patch."""
    image = Image.new(mode, (100, 40), ground)
    for number, patch in enumerate(patches):
        image.paste(patch, (20 * number + 5, 5, 20 * number + 15, 15))
    return image


def png(mode, ground, *patches):
    return data.encoded(picture(mode, ground, *patches), "PNG")


def masks_in(folder, contents, more=None, **flags):
    files = {f"images/{n}.jpg": JPEG for n in range(len(contents))}
    files |= {f"masks/{n}.png": content for n, content in enumerate(contents)}
    return [one.mask for one in found_in(folder, files | (more or {}), **flags).values()]


def disc(box, resampling):
    large = Image.new("L", (400, 160))
    ImageDraw.Draw(large).ellipse(box, fill=255)
    return large.resize((100, 40), resampling)


def test_a_soft_edge_is_split_at_128(tmp_path):
    soft = disc((100, 20, 260, 140), Image.Resampling.BILINEAR)
    inside = int((np.asarray(soft) > 127).sum())
    found = masks_in(tmp_path, [data.encoded(soft, "PNG"), png("L", 0), png("L", 0, 1), png("1", 0, 1)])
    assert found == [{0: 4000 - inside, 1: inside}, {0: 4000}, {0: 3900, 1: 100}, {0: 3900, 1: 100}]
    assert classes_in(tmp_path) == ("background", "object")


@given(
    st.integers(0, 200),
    st.integers(0, 60),
    st.integers(24, 190),
    st.integers(24, 90),
    st.sampled_from([1, 2, 3, 4]),
)
def test_any_smooth_resize_leaves_a_mask_black_and_white(left, top, width, height, resampling):
    soft = disc((left, top, left + width, top + height), resampling)
    assert masks.is_black_and_white(np.asarray(soft.convert("RGB")), lossy=False)


def test_ids_keep_255_as_ignore_also_in_a_mask_that_has_nothing_else(tmp_path):
    found = masks_in(tmp_path, [png("L", 0, 2, 255), png("L", 0, 90), png("L", 0, 255)])
    assert found == [{0: 3800, 2: 100, 255: 100}, {0: 3900, 90: 100}, {0: 3900, 255: 100}]


def test_masks_that_are_nearly_all_empty_are_still_ids(tmp_path):
    assert masks_in(tmp_path, [png("L", 0)] * 40 + [png("L", 0, 2)]).count({0: 3900, 2: 100}) == 1


def test_a_mask_of_ids_among_black_and_white_ones_is_rejected(tmp_path):
    with pytest.raises(Unusable, match="the others are black and white"):
        masks_in(tmp_path, [png("L", 0, 255), png("L", 0, 255), png("L", 0, 90)])


@pytest.mark.parametrize(
    "table",
    [
        {"class_dict.csv": "name,r,g,b\nsoil,0,0,0\nstone,255,255,255\nweed,200,0,0\n"},
        {"label_class_dict.csv": "id;name;b;g;r\n2;weed;0;0;200\n0;soil;0;0;0\n1;stone;255;255;255\n"},
        {"labelmap.txt": "# label:color_rgb\nsoil:0,0,0::\nstone:255,255,255::\nweed:200,0,0::\n"},
        {"labelmap.csv": 'name,colour\n"soil","(0, 0, 0)"\nstone,#ffffff\nweed,"200,0,0"\n'},
        {"label_colors.txt": "0 0 0\tsoil\n255 255 255\t\tstone\n200 0 0 weed\n"},
    ],
    ids=lambda table: next(iter(table)),
)
def test_a_table_of_colours_holds_for_every_mask_however_it_was_saved(tmp_path, table):
    paletted = picture("RGB", 0, RED).quantize(2)
    contents = [png("RGB", 0, RED), png("L", 0, 255), data.encoded(paletted, "PNG")]
    assert masks_in(tmp_path, contents, table) == [{0: 3900, 2: 100}, {0: 3900, 1: 100}, {0: 3900, 2: 100}]
    assert classes_in(tmp_path) == ("soil", "stone", "weed")


def test_a_line_with_no_colour_in_such_a_table_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no colour .* 'weed,200,n/a,0'"):
        masks_in(
            tmp_path, [png("RGB", 0, RED)], {"class_dict.csv": "name,r,g,b\nsoil,0,0,0\nweed,200,n/a,0\n"}
        )


def test_a_table_of_colours_only_names_masks_of_ids(tmp_path):
    table = {"class_dict.csv": "name,r,g,b\nsoil,0,0,0\nstone,255,255,255\nweed,200,0,0\n"}
    assert masks_in(tmp_path, [png("L", 0, 2)], table) == [{0: 3900, 2: 100}]


def test_a_table_of_black_and_white_gives_the_ids_of_soft_masks(tmp_path):
    soft = disc((100, 20, 260, 140), 2)
    table = {"class_dict.csv": "name,r,g,b\nroad,255,255,255\nland,0,0,0\n"}
    (found,) = masks_in(tmp_path, [data.encoded(soft, "PNG")], table)
    assert (found[0], classes_in(tmp_path)) == ((np.asarray(soft) > 127).sum(), ("road", "land"))


@pytest.mark.parametrize(
    "content", [png("RGB", 0, RED), png("RGBA", 0, (0, 0, 0, 255))], ids=["red", "alpha"]
)
def test_one_colour_on_black_is_the_object(tmp_path, content):
    assert masks_in(tmp_path, [content]) == [{0: 3900, 1: 100}]


@pytest.mark.parametrize(("mode", "first", "words"), [("RGB", RED, "colours"), ("L", 128, "shades of grey")])
def test_colours_that_nothing_names_are_refused_until_a_table_does(tmp_path, mode, first, words):
    with pytest.raises(InputError, match=rf"has {words}.* class_dict\.csv .* name,r,g,b"):
        masks_in(tmp_path, [png(mode, 0, first, "white")])
    colour = ",".join(map(str, first if mode == "RGB" else [first] * 3))
    table = {"class_dict.csv": f"name,r,g,b\nland,0,0,0\nweed,{colour}\nroad,255,255,255\n"}
    assert masks_in(tmp_path, [], table) == [{0: 3800, 1: 100, 2: 100}]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/{n}.jpg", "{split}annot/{n}.png"),
        ("{split}/{n}.jpg", "{split}_labels/{n}_L.png"),
        ("{split}_images/{n}.jpg", "{split}_masks/{n}_mask.png"),
        ("img_dir/{split}/{n}.jpg", "ann_dir/{split}/{n}.png"),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
        ("{split}/images/image_{n}.jpg", "{split}/masks/mask_{n}.png"),
        ("{split}/scans/{n}.jpg", "{split}/gt/{n}.jpg.png"),
        ("leftImg8bit/{split}/ulm/{n}_leftImg8bit.jpg", "gtFine/{split}/ulm/{n}_gtFine_labelIds.png"),
    ],
)
def test_images_and_masks_are_paired_by_folder_or_by_a_word_on_either(tmp_path, image, mask):
    places = [{"split": split, "n": n} for split in ("train", "val") for n in (1, 2)]
    files = {image.format(**place): JPEG for place in places}
    files |= {mask.format(**place): png("L", 0, number) for number, place in enumerate(places, 2)}
    assert found_in(tmp_path, files) == {
        image.format(**place): Found(place["split"].replace("val", "validation"), mask={0: 3900, number: 100})
        for number, place in enumerate(places, 2)
    }


@pytest.mark.parametrize(
    "lists",
    [
        {"train.txt": "/sets/a/1.jpg /sets/a_gt/x.png\n", "val.txt": "/sets/a/2.jpg /sets/a_gt/y.png\n"},
        {"pairs.csv": "split,mask,image\ntrain,a_gt/x.png,a/1.jpg\nval,a_gt/y.png,a/2.jpg\n"},
    ],
    ids=["text", "csv"],
)
def test_or_by_a_list(tmp_path, lists):
    files = {"a/1.jpg": JPEG, "a/2.jpg": JPEG, "a_gt/x.png": png("L", 0, 3), "a_gt/y.png": png("L", 0, 4)}
    assert found_in(tmp_path, files | lists) == {
        "a/1.jpg": Found("train", mask={0: 3900, 3: 100}),
        "a/2.jpg": Found("validation", mask={0: 3900, 4: 100}),
    }
    assert found_in(tmp_path, main=next(iter(lists)))["a/1.jpg"].mask == {0: 3900, 3: 100}


def test_an_image_takes_no_mask_from_another_folder(tmp_path):
    files = {f"images/{name}.jpg": JPEG for name in ("a/1", "a/2", "b/1")}
    found = found_in(tmp_path, files | {f"masks/{name}.png": png("L", 0, 3) for name in ("a/2", "b/1")})
    assert (found["images/a/1.jpg"], found["images/b/1.jpg"].mask) == ("not_found", {0: 3900, 3: 100})


def test_a_class_that_is_called_mask_is_a_class(tmp_path):
    found = found_in(tmp_path, {"mask/1.jpg": JPEG, "no_mask/1.jpg": JPEG, "hat/1.jpg": JPEG})
    assert sorted(one.labels for one in found.values()) == [("hat",), ("mask",), ("no_mask",)]


def test_masks_beside_few_images_stop_the_job_with_advice_that_works(tmp_path):
    photos = {f"{folder}/{n}.jpg": JPEG for folder in ("abbey", "attic") for n in range(3)}
    with pytest.raises(InputError, match=r"attic/1_seg\.png.*format masks.*move.*format class_folders"):
        found_in(tmp_path, photos | {"attic/1_seg.png": png("L", 0, 3)})
    found = found_in(tmp_path, input_format="masks")
    assert (found["attic/1.jpg"].mask, found["attic/0.jpg"]) == ({0: 3900, 3: 100}, "not_found")
    assert "attic/1_seg.png" not in found
    assert found_in(tmp_path, input_format="class_folders").keys() == {*photos, "attic/1_seg.png"}
    (tmp_path / "attic/1_seg.png").unlink()
    assert found_in(tmp_path).keys() == photos.keys()


def test_ade20ks_masks_of_parts_are_neither_photos_nor_class_masks(tmp_path):
    files = {"abbey/x.jpg": JPEG, "abbey/x_seg.png": png("L", 0, 3)}
    files |= {f"abbey/x_parts_{n}.png": png("L", 0, 9) for n in (1, 2)}
    assert found_in(tmp_path, files) == {"abbey/x.jpg": Found(None, mask={0: 3900, 3: 100})}
    assert counts_of(tmp_path).skipped_names == {f"{tmp_path}/abbey/x_parts_{n}.png" for n in (1, 2)}


def test_a_photo_that_is_named_as_a_mask_is_a_photo(tmp_path):
    files = dict.fromkeys(["red/1.jpg", "red/1_label.jpg", "white/1.jpg", "white/2.jpg"], JPEG)
    assert found_in(tmp_path, files).keys() == files.keys()
