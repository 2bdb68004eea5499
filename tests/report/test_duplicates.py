import tempfile
import time
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from imageshards.demo import drawings
from imageshards.readers.pictures import SmallPicture
from imageshards.report.checks import neighbours
from imageshards.report.checks.boxes import overlapping
from imageshards.report.checks.catalog import Catalog, RecordInfo
from imageshards.report.checks.duplicates import find_duplicates
from imageshards.report.checks.sketches import Sketches
from support import data
from support.photos import photo


def groups_among(images, labels=None, splits=None):
    with tempfile.TemporaryFile() as file:
        catalog = Catalog(len(images), 0, Sketches(file))
        for row, image in enumerate(images):
            label, split = labels[row] if labels else (), splits[row] if splits else None
            catalog.entries.append(RecordInfo(f"{row:03d}", label, split))
            catalog.add_image(row, SmallPicture(image, image.size, image.tobytes()))
        return find_duplicates(catalog)


def watermarked(image, place=(0.5, 0.5), size=34):
    image = image.copy()
    where = (place[0] * image.width, place[1] * image.height)
    ImageDraw.Draw(image).text(where, "SAMPLE", "white", ImageFont.load_default(size), "mm")
    return image


def with_bar(image):
    image = image.copy()
    ImageDraw.Draw(image).rectangle((0, 0.88 * image.height, image.width, image.height), "black")
    return image


@pytest.mark.parametrize(
    ("change", "changes"),
    [
        (lambda image: image.crop((33, 25, 191, 143)), ("cropped",)),  # 15% off every side
        (lambda image: image.crop((0, 12, 200, 168)).resize((120, 94)), ("cropped",)),
        (ImageOps.mirror, ("mirrored",)),
        (lambda image: image.rotate(90, expand=True), ("turned",)),
        (lambda image: image.rotate(180), ("turned",)),
        (lambda image: ImageOps.mirror(image.crop((18, 0, 206, 150))), ("cropped", "mirrored")),
        (watermarked, ("watermarked",)),
        (lambda image: watermarked(image, (0.8, 0.9), 18), ("watermarked",)),
        (with_bar, ("watermarked",)),
        (lambda image: ImageOps.expand(image, (0, 28), "white"), ("padded",)),
        (lambda image: ImageOps.expand(image, 12, "black"), ("padded",)),
        (lambda image: image.convert("L").convert("RGB").resize((448, 336)), ("grey",)),
    ],
)
def test_an_altered_copy_is_found_and_its_original_kept(change, changes):
    originals = [photo(seed) for seed in range(8)]
    (group,) = groups_among([change(originals[3]), *originals])
    assert (set(group.rows), group.changes, group.exact) == ({0, 4}, changes, False)
    assert group.rows[0] == 4 or set(changes) <= {"mirrored", "turned"}


def test_copies_that_match_only_through_their_original_are_one_group():
    original = photo(0)
    copies = [original.crop((30, 0, 224, 145)), original.crop((0, 22, 195, 168)), watermarked(original)]
    (group,) = groups_among([*copies, copies[0].resize((97, 72)), original, photo(1)])
    assert (group.rows[0], set(group.rows)) == (4, {0, 1, 2, 3, 4})


def test_look_alikes_are_not_copies():
    scenes = [drawings.scene(label, number) for number in range(8) for label in drawings.LABELS]
    assert groups_among([scene.resize((224, 168)) for scene in scenes]) == []


def test_one_pattern_in_two_colours_is_no_copy():
    grey = photo(0).convert("L")
    red, green = (ImageOps.colorize(grey, "black", "white", mid) for mid in ("#d04040", "#409040"))
    assert groups_among([red, ImageOps.mirror(green)]) == []
    assert len(groups_among([red, ImageOps.mirror(red)])) == 1


def test_a_local_difference_under_another_label_is_no_watermark():
    images = [photo(0), watermarked(photo(0))]
    assert groups_among(images, [(0,), (1,)]) == []
    assert len(groups_among(images, [(0,), (0,)])) == 1


def test_a_grey_version_under_another_label_is_no_copy():
    assert groups_among([photo(0), photo(0).convert("L").convert("RGB")], [(0,), (1,)]) == []


def test_boxes_on_top_of_each_other_are_those_that_comparing_every_pair_gives():
    random = np.random.default_rng(0)
    starts = np.tile(random.random((150, 2)), (2, 1))
    sides = np.tile(random.random((150, 2)) ** 3, (2, 1))
    corners = np.hstack([starts, starts + sides]) + np.tile(sides, 2) * random.normal(0, 0.015, (300, 4))

    def overlap(one, other):
        shared = np.maximum(np.minimum(one, other)[2:] - np.maximum(one, other)[:2], 0).prod()
        return shared / ((one[2:] - one[:2]).prod() + (other[2:] - other[:2]).prod() - shared)

    expected = [[a, b] for a, b in combinations(range(300), 2) if overlap(corners[a], corners[b]) >= 0.95]
    assert 10 < len(expected) < 140 and overlapping(corners).tolist() == expected


def test_a_hundred_thousand_boxes_in_one_image_are_not_all_compared():
    starts = np.array(list(np.ndindex(100, 1000)), float)
    corners = np.hstack([starts, starts + 3])
    started = time.process_time()
    assert overlapping(np.vstack([corners, corners[7]])).tolist() == [[7, 100_000]]
    assert time.process_time() - started < 20  # every pair takes minutes


def test_of_equal_sizes_the_sharpest_is_kept():
    (group,) = groups_among([photo(0).filter(ImageFilter.GaussianBlur(0.8)), photo(0)])
    assert group.rows == (1, 0)


def test_a_placeholder_is_a_notice_or_has_no_label_in_particular():
    notice = watermarked(Image.new("RGB", (224, 168), "grey"))
    assert groups_among([notice] * 5)[0].placeholder
    assert not groups_among([notice] * 4)[0].placeholder
    assert groups_among([photo(0)] * 6, [(n % 3,) for n in range(6)])[0].placeholder
    assert not groups_among([photo(0)] * 6, [(0,)] * 6)[0].placeholder


def test_neighbours_are_found_among_more_than_are_compared_whole():
    random = np.random.default_rng(0)
    vectors = np.tile(random.standard_normal((2000, 32)), (2, 1)) + 0.2 * random.standard_normal((4000, 32))
    assert len(vectors) > neighbours.EXACT_RECORDS
    pairs = neighbours.nearest_pairs(vectors, 3)
    assert np.bincount(pairs[:, 0]).max() == 3
    assert (np.abs(pairs[:, 0] - pairs[:, 1]) == 2000).sum() > 0.97 * 4000


def test_a_group_may_be_larger_than_one_search():
    original = data.picture(0, (200, 200))
    (group,) = groups_among([data.picture(1), *(original.resize((n, n)) for n in range(100, 200))])
    assert group.rows == tuple(range(100, 0, -1))


def test_a_slow_pan_is_not_one_group():
    scene = data.picture(0, (800, 100))
    groups = groups_among([scene.crop((x, 0, x + 200, 100)) for x in range(0, 400, 2)])
    assert groups and max(len(group.rows) for group in groups) < 20


def test_plain_colours_and_one_thing_in_several_colours_are_not_copies():
    images = [
        Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "#080808", "red", "#ff1000")
    ]
    for colour in ("#c03030", "#3060c0", "#308030"):
        images.append(Image.new("RGB", (64, 64), "white"))
        ImageDraw.Draw(images[-1]).ellipse((20, 20, 44, 44), colour)
    assert groups_among(images) == []


def test_the_copy_that_is_evaluated_on_is_kept_though_it_is_the_smallest():
    images = [data.picture(0, (side, side)) for side in (200, 150, 100)]
    (group,) = groups_among(images, [(1,), (1,), (2,)], ["train", "validation", "test"])
    assert group.rows == (2, 1, 0) and group.conflict and group.leak
