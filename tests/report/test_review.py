"""Deciding on the page, in a real browser."""

import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import imageshards
from imageshards.report.acting.kinds import kinds_named
from imageshards.report.writing import write_report
from report.browsing import Opened
from support import data
from support.inputs import write_files
from support.photos import photo
from support.stored import write_labelled


@pytest.fixture
def opened(browser, faulty):
    with Opened(browser, faulty.prefix) as opened:
        yield opened


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """Seven copies, a placeholder, a speck, an image that is listed twice, a tie and a leak."""
    folder, notice = tmp_path_factory.mktemp("messy"), Image.new("RGB", (224, 168), "#ddd")
    ImageDraw.Draw(notice).text((60, 80), "Gone", "black")
    images = {f"seven{n}": (photo(0), "train", "cat") for n in range(7)}
    images |= {f"gone{n}": (notice, "train" if n else "test", "dog") for n in range(6)}
    images |= {"speck": (Image.new("RGB", (1, 1)), "train", "dog"), "twice": (photo(1), "train", "cat")}
    images |= {"tie0": (photo(2), "train", "cat"), "tie1": (photo(2), "train", "=dog")}
    images |= {"leak0": (photo(3), "train", "cat"), "leak1": (photo(3), "test", "dog")}
    write_files(folder, {f"{name}.jpg": data.encoded(image) for name, (image, *_) in images.items()})
    rows = [(f"{name}.jpg", *cells) for name, (_, *cells) in images.items()] + [("twice.jpg", "train", "dog")]
    manifest = data.write_manifest(folder, [("image_uri", "split", "label"), *rows])
    imageshards.run(input_path=manifest, output_path=folder / "out/d", records="image")
    write_report(folder / "out/d")
    return folder / "out/d"


@pytest.mark.parametrize("accept", ["copies+placeholder", "all", "tiny", "all+outliers+evaluation", "none"])
def test_the_page_and_the_flag_give_the_same_file(browser, faulty, messy, tmp_path, accept):
    for prefix in (Path(faulty.prefix), messy):
        copy = shutil.copytree(prefix.parent, tmp_path / prefix.name) / prefix.name
        written = write_report(copy, accept=kinds_named(accept))
        with Opened(browser, copy) as opened:
            assert opened.download() == Path(written.edits).read_bytes()
            assert f"{written.dropped} left out, {written.relabelled} relabelled" in opened.status
    assert (b"speck.jpg,drop" in Path(written.edits).read_bytes()) == bool(re.match("all|tiny", accept))


def test_choices_outlast_a_reload_and_a_saved_file_can_be_loaded(browser, opened, faulty):
    opened.finding("duplicates", "same.jpg").get_by_label("Dismiss").click()
    opened.finding("labels", "30.jpg").get_by_label("Accept").click()
    opened.card("outliers", "stray.jpg").get_by_role("button", name="Leave out").click()
    saved, status = opened.download(), opened.status
    opened.page.reload()
    assert (opened.download(), opened.status) == (saved, status)
    with Opened(browser, faulty.prefix) as elsewhere:
        assert elsewhere.download() != saved
        elsewhere.load(saved + b"unseen.jpg,drop,,,,,,,,\n")
        assert elsewhere.download() == saved + b"unseen.jpg,drop,,,,,,,,\n"
        assert elsewhere.finding("duplicates", "same.jpg").get_by_label("Dismiss").is_checked()
        elsewhere.load(b"a,b\n")
        assert "must start with the header" in elsewhere.status


def test_all_of_ten_thousand_findings_can_be_reached(browser, tmp_path):
    vectors = np.tile(np.random.default_rng(0).standard_normal((10_000, 8)), (2, 1))
    write_report(write_labelled(tmp_path / "a", {"train": (vectors, np.zeros((20_000, 1)))}, ["cat"]))
    with Opened(browser, tmp_path / "a") as opened:
        section = opened.page.locator("#duplicates")
        assert "10,000 left out" in opened.status and section.locator(".finding").count() == 12
        opened.click("Next", "#duplicates")
        assert "13 to 24 of 10,000" in section.inner_text()
        opened.click("Dismiss all 10,000", "#duplicates")
        assert "20,000 kept, 0 left out" in opened.status
        section.get_by_label("Filter").fill("train/19999")
        section.get_by_label("Accept").click()
        assert "1 left out" in opened.status and len(opened.decisions()) == 20_000


def test_a_label_is_chosen_by_hand_and_a_picture_enlarged(browser, messy):
    with Opened(browser, messy) as opened:
        page = opened.page
        assert opened.outcomes("tie0.jpg") == {"Kept with no label"}
        opened.card("duplicates", "tie1.jpg").get_by_role("button", name="Label…").click()
        page.get_by_label("Search the labels").fill("DO")
        assert page.locator(".options button").all_inner_texts() == ["dog", "=dog", "New label: DO"]
        page.keyboard.press("Enter")
        assert (opened.outcomes("tie0.jpg"), opened.decisions()["tie0.jpg"]) == (
            {"Kept as dog"},
            ("label", "dog"),
        )

        assert opened.finding("duplicates", "seven0.jpg").locator(".card").count() == 7
        opened.click("Enlarge seven3.jpg")
        assert page.locator("#enlarged img").bounding_box()["width"] > 600
        assert (
            page.get_by_role("link", name="Open the original").get_attribute("href").endswith("/seven3.jpg")
        )


def test_findings_about_one_image_have_one_outcome(browser, opened, faulty, messy):
    opened.finding("labels", "conflict.jpg").get_by_label("Accept").click()
    assert (opened.outcomes("1.jpg"), opened.outcomes("conflict.jpg")) == ({"Kept"}, {"Left out"})
    with Opened(browser, messy) as other:
        assert [other.outcomes(f"gone{n}.jpg") for n in range(6)] == [{"Kept"}] + [{"Left out"}] * 5
        other.finding("flaws", "gone1.jpg").get_by_label("Dismiss").click()
        assert {other.decisions()[f"gone{n}.jpg"] for n in range(2)} == {("keep", "")}
        verdict, tiles = (other.page.locator(f"#verdict {tag}").inner_text() for tag in ("ul", "dl"))
        assert "1 image has a flaw" in verdict and "1\nflawed image" in tiles and "6\nplaceholders" in tiles


def test_accept_all_spares_dismissals_dismiss_all_takes_the_less_likely_too_and_both_are_undone(
    browser, tmp_path
):
    random, labels = np.random.default_rng(0), np.arange(300) % 2
    vectors = random.standard_normal((300, 8)) + 2.5 * np.eye(8)[labels]
    labels[:10] = 1 - labels[:10]
    write_report(write_labelled(tmp_path / "a", {"train": (vectors, labels[:, None])}, ["cat", "dog"]))
    with Opened(browser, tmp_path / "a") as opened:
        findings = opened.page.locator("#labels .finding")
        findings.first.get_by_label("Dismiss").click()
        findings.filter(has_text="less likely").first.get_by_label("Accept").click()
        opened.click("Accept all", "#labels")
        assert findings.first.get_by_label("Dismiss").is_checked() and " 1 relabelled" not in opened.status
        accepted = opened.download()
        opened.click("Dismiss all", "#labels")
        assert opened.status.endswith(" 0 relabelled")
        opened.click("Undo")
        assert opened.download() == accepted


def test_the_keyboard_decides_and_reaches_the_download_last(opened):
    page = opened.page
    page.locator("#duplicates .choice input").first.focus()
    for key in "dd":
        page.keyboard.press(key)
    assert "2 left out" in opened.status
    assert page.locator("button:visible, input:visible").last.inner_text() == "Download decisions"


CARDS = """() => Object.fromEntries([...document.querySelectorAll(".card.live")].map((card) =>
    [card.querySelector(".uri").title, card.querySelector(".outcome").textContent]))"""


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))])
@pytest.mark.parametrize("name", ["faulty", "messy"])
def test_after_any_clicks_the_rebuilt_data_set_is_what_the_cards_say(browser, request, tmp_path, name, seed):
    prefix = Path(getattr(made := request.getfixturevalue(name), "prefix", made))
    dice, labels = random.Random(seed), data.summary_of(prefix)["labels"]
    with Opened(browser, prefix) as opened:
        page = opened.page
        for _ in range(30):
            controls = page.locator(
                ".choice input, .tools button, .all:visible button, #evaluation, #undo:enabled"
            )
            controls.nth(dice.randrange(controls.count())).dispatch_event("click")
            if page.locator("#picker").is_visible():
                options = page.locator('#picker .options button, #picker [type="button"][value]')
                options.nth(dice.randrange(options.count())).dispatch_event("click")
        cards, status, saved = page.evaluate(CARDS), opened.status, opened.download()
    with Opened(browser, prefix) as elsewhere:
        elsewhere.load(saved)
        given = {line.split(",")[0] for line in saved.decode().splitlines()}
        assert {u: text for u, text in elsewhere.page.evaluate(CARDS).items() if u in given} == {
            uri: text for uri, text in cards.items() if uri in given
        }

    (tmp_path / "edits.csv").write_bytes(saved)
    copy = shutil.copytree(prefix.parent, tmp_path / "out") / prefix.name
    flags = data.summary_of(prefix)["settings"] | {"output_path": copy, "edits": tmp_path / "edits.csv"}
    summary, before, after = imageshards.run(**flags), data.records_of(prefix), data.records_of(copy)
    assert f"Records: {summary.records} kept" in status and summary.counters["embedded"] == 0
    for uri in {record["image_uri"] for record in before}:
        old, new = ([r.get("label") for r in some if r["image_uri"] == uri] for some in (before, after))
        text, _, rows = cards.get(uri, "Kept").partition(", 1 of ")
        if text == "Left out":
            assert new == []
        elif text == "Kept":
            assert len(new) == (1 if rows else len(old)) and all(label in old for label in new)
        else:
            name = text.removeprefix("Kept as ").removesuffix(" (model-labelled)")
            assert new == [[labels.index(name)] if name in labels else None] * (1 if rows else len(old))
            marks = {bool(r.get("model_labelled", [0])[0]) for r in after if r["image_uri"] == uri}
            assert marks == {text.endswith("(model-labelled)")}
