"""The page, in a real browser."""

import base64
import csv
import io
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from imageshards.report.acting.kinds import FLAWS
from imageshards.report.checks import space
from imageshards.report.page import rendering as layout
from imageshards.report.page import thumbnails
from imageshards.report.writing import write_report
from support import data

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        pytest.skip("Chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def opened(browser, faulty):
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    seen = SimpleNamespace(page=page, requests=[], complaints=[])
    page.on("request", lambda request: seen.requests.append(request.url))
    page.on("dialog", lambda dialog: (seen.complaints.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: seen.complaints.append(message.text))
    page.on("pageerror", seen.complaints.append)
    page.goto(Path(data.beside(faulty.prefix, "report.html")).as_uri())
    yield seen
    page.close()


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
        "manifest",
        "duplicates",
        "labels",
        "accuracy",
        "map",
        "outliers",
        "balance",
        "rejections",
        "method",
    ]
    assert set(page.eval_on_selector_all("a", "all => all.map(one => one.hash.slice(1))")) <= set(sections)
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
    assert page.locator("script").count() == 1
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
    for control in (opened.page.locator("#bar button"), opened.page.locator(".choice label").first):
        box = control.bounding_box()
        assert box["height"] >= 44 and box["x"] + box["width"] <= 360


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download cleaned.csv").press("Enter")
    assert download.value.suggested_filename == "cleaned.csv"
    return Path(download.value.path()).read_bytes()


def test_it_downloads_what_the_command_would_write(opened, faulty, tmp_path):
    page = opened.page
    assert downloaded(page) == Path(data.beside(faulty.prefix, "cleaned.csv")).read_bytes()
    assert page.get_by_role("status").inner_text() == "Rows: 97 kept, 4 left out, 2 relabelled"

    page.locator("#duplicates").get_by_role("button", name="Dismiss all").click()
    page.locator("#labels").get_by_role("button", name="Accept all").click()
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    write_report(tmp_path / "out/pets", accept=["labels"])
    assert downloaded(page) == (tmp_path / "out/_pets/cleaned.csv").read_bytes()
    assert opened.complaints == []


def test_findings_are_decided_one_by_one_from_the_keyboard(opened, faulty):
    page = opened.page
    page.locator("#bar button").focus()
    for key in ("Tab", "Tab", "Tab", "d", "ArrowRight"):  # past the two buttons, to the first two groups
        page.keyboard.press(key)
    page.get_by_role("radiogroup", name=": 30.jpg").get_by_label("Accept").press("Space")
    lines = csv.DictReader(io.StringIO(downloaded(page).decode(), newline=""))
    rows = {Path(line["image_uri"]).name: (line["label"].strip(), line["model_labelled"]) for line in lines}
    assert {"1.jpg", "conflict.jpg", "2.jpg", "leak.jpg"} <= rows.keys() and len(rows) == 99
    assert (rows["30.jpg"], rows["1.jpg"]) == ((faulty.labels[0], "true"), (faulty.labels[1], "false"))


def test_a_manifest_too_large_for_the_page_is_left_to_the_flag(faulty, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MOST_MANIFEST_BYTES", 100)
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    write_report(tmp_path / "out/pets", originals=False)
    text = (tmp_path / "out/_pets/report.html").read_text()
    assert "too large for this page" in text and 'type="radio"' not in text


def test_even_thumbnails_of_noise_leave_the_page_small():
    def size(side):
        noise = Image.fromarray(np.random.default_rng(0).integers(0, 2, (side, side, 3), np.uint8) * 255)
        return len(thumbnails.data_uri(noise, side))

    small = space.MAP_RECORDS + layout._LABELS * layout._EXAMPLES
    large = layout._GROUPS * layout._OF_A_GROUP + layout._SUSPECTS + layout._OUTLIERS
    large += layout._OF_A_FLAW * len(FLAWS) + layout._SUGGESTIONS
    assert small * size(thumbnails.DOT_SIDE) + large * size(thumbnails.CARD_SIDE) < 13e6
