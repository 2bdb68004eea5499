"""The page, in a real browser."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from imageshards.report.page import thumbnails
from report.browsing import Opened
from support.reports import report_of
from support.stored import write_labelled


@pytest.fixture
def opened(browser, faulty):
    with Opened(browser, faulty.prefix) as opened:
        yield opened


def pixels_of(uri):
    image = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
    return np.asarray(image.resize((8, 8)), float)


def test_it_is_whole_in_one_file(opened):
    page = opened.page
    assert [url for url in opened.requests if not url.startswith("data:")] == [page.url]
    assert opened.complaints == []
    assert page.locator("h2").first.inner_text() == "2 problems to fix before training"
    sections = page.eval_on_selector_all("section", "all => all.map(one => one.id)")
    assert sections == [
        "verdict",
        "deciding",
        "duplicates",
        "labels",
        "accuracy",
        "map",
        "outliers",
        "images",
        "balance",
        "rejections",
        "method",
    ]
    assert set(page.eval_on_selector_all("main a", "all => all.map(one => one.hash.slice(1))")) <= set(
        sections
    )
    widths = page.eval_on_selector_all(
        ".frame", "all => all.map(one => one.querySelector('img').naturalWidth)"
    )
    assert len(widths) >= 12 and all(widths)
    assert page.locator(".group .tag.problem").all_inner_texts() == ["labels conflict", "leaks across splits"]


def test_users_text_stays_text(opened, faulty):
    page = opened.page
    assert faulty.labels[0] in page.locator(".balance .name").all_inner_texts()
    assert "<img src=x onerror=alert(2)>.png" in page.locator(".uri").all_inner_texts()
    assert "<b>broken.jpg" in page.locator("#rejections").inner_text()
    assert page.locator("script").count() == 2  # its code and its data
    assert page.locator("[onerror]").count() == 0


def test_pointing_at_a_dot_shows_its_image(opened, faulty):
    page = opened.page
    assert not page.locator("#tip").is_visible()
    page.locator('circle[data-uri="6.jpg"]').hover(force=True)
    assert page.locator("#tip").inner_text().split("\n") == [faulty.labels[0], "6.jpg"]
    shown = pixels_of(page.locator("#tip img").get_attribute("src"))
    distances = [
        np.abs(shown - Image.open(faulty.folder / f"in/{n}.jpg").resize((8, 8))).mean() for n in range(96)
    ]
    assert np.argmin(distances) == 6
    page.get_by_role("button", name="fox").click()
    assert not page.locator("#tip").is_visible()
    assert set(page.eval_on_selector_all("circle:not(.faded)", "all => all.map(d => d.dataset.label)")) == {
        "fox"
    }
    assert opened.complaints == []


def test_it_fits_a_phone(opened):
    opened.page.set_viewport_size({"width": 360, "height": 700})
    assert opened.page.evaluate("document.documentElement.scrollWidth") <= 360
    for control in (opened.page.locator("#download"), opened.page.locator(".choice label").first):
        box = control.bounding_box()
        assert box["height"] >= 44 and box["x"] + box["width"] <= 360


def test_even_thumbnails_of_noise_leave_the_page_small():
    def size(side):
        noise = Image.fromarray(np.random.default_rng(0).integers(0, 2, (side, side, 3), np.uint8) * 255)
        return len(thumbnails.data_uri(noise, side))

    for count in (10, 1000, 5000, 20_000, thumbnails.MOST_PICTURES):
        others = max(0, thumbnails.MOST_BROWSED - count)
        assert (
            count * size(thumbnails.card_side(count)) + others * size(thumbnails.browsing_side(others)) < 36e6
        )


def test_every_label_is_shown_in_full_and_upright(browser, tmp_path):
    names = ["桜の花", "A long label, " * 12 + "and its end", *(f"label {n}" for n in range(98))]
    labels = np.array([0, 1] * 30 + list(range(2, 9)) * 6 + list(range(9, 100)))
    vectors = np.eye(100)[labels] + np.random.default_rng(0).random((len(labels), 100)) / 9
    report_of(write_labelled(tmp_path / "a", {"train": (vectors, labels[:, None])}, names))
    with Opened(browser, tmp_path / "a") as opened:
        assert sorted(opened.page.locator(".balance .name").all_inner_texts()) == sorted(names)
        assert names[1] in opened.page.locator('.matrix [scope="row"]').all_inner_texts()
        turns = opened.page.eval_on_selector_all(
            ".upright", "all => all.map(one => getComputedStyle(one).rotate)"
        )
        assert set(turns) == {"none"}
