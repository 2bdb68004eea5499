"""Deciding on the page, in a real browser."""

import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import imageshards
from imageshards.output import read_decisions
from report.browsing import Opened
from support import annotated, data
from support.inputs import write_files
from support.photos import photo
from support.reports import report_of
from support.stored import write_labelled


@pytest.fixture
def opened(browser, faulty):
    with Opened(browser, faulty.prefix) as opened:
        yield opened


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """Seven copies, a placeholder, a speck, an image that is listed twice, a tie and two leaks."""
    folder, notice = tmp_path_factory.mktemp("messy"), Image.new("RGB", (224, 168), "#ddd")
    ImageDraw.Draw(notice).text((60, 80), "Gone", "black")
    images = {f"seven{n}": (photo(0), "train", "cat") for n in range(7)}
    images |= {f"gone{n}": (notice, "train" if n else "test", "dog") for n in range(6)}
    images |= {"speck": (Image.new("RGB", (1, 1)), "train", "dog"), "twice": (photo(1), "train", "cat")}
    images |= {"tie0": (photo(2), "train", "cat"), "tie1": (photo(2), "train", "=dog")}
    images |= {"leak0": (photo(3), "train", "cat"), "leak1": (photo(3), "test", "dog")}
    images |= {"held0": (photo(4), "validation", "cat"), "held1": (photo(4), "test", "cat")}
    images |= {"fine": (photo(5), "train", "cat"), "אחד/שתיים": (photo(6), "train", "dog")}
    write_files(folder, {f"{name}.jpg": data.encoded(image) for name, (image, *_) in images.items()})
    rows = [(f"{name}.jpg", *cells) for name, (_, *cells) in images.items()] + [("twice.jpg", "train", "dog")]
    manifest = data.write_manifest(folder, [("image_uri", "split", "label"), *rows])
    imageshards.run(input_path=manifest, output_path=folder / "out/d", records="image")
    report_of(folder / "out/d")
    return folder / "out/d"


def copied(prefix, tmp_path, **settings):
    """With its input, and a report of its own."""
    copy = shutil.copytree(Path(prefix).parents[1], tmp_path / "copy") / "out" / Path(prefix).name
    report_of(copy, **settings)
    return copy


def apply(prefix, decisions):
    (path := prefix.parent.parent / "edits.csv").write_bytes(decisions)
    return imageshards.run(output_path=prefix, edits=path)


def labels_in(prefix):
    """By image, the label of each of its records, and whether that is model-labelled."""
    names, found = data.summary_of(prefix)["labels"], {}
    for record in data.records_of(prefix):
        label = names[record["label"][0]] if record.get("label") else ""
        mark = " (model-labelled)" * bool(record.get("model_labelled", [0])[0])
        found.setdefault(record["image_uri"], []).append(label + mark)
    return {uri: sorted(labels) for uri, labels in found.items()}


def write_noisy(path, names=("cat", "dog")):
    """Two classes that overlap, in which the first ten labels are wrong."""
    random, labels = np.random.default_rng(0), np.arange(300) % 2
    vectors = random.standard_normal((300, 8)) + 2.5 * np.eye(8)[labels]
    labels[:10] = 1 - labels[:10]
    report_of(write_labelled(path, {"train": (vectors, labels[:, None])}, names))
    return path


@pytest.mark.parametrize("accept", ["copies+placeholder", "all", "all+outliers+evaluation", "none"])
def test_the_page_and_the_flag_give_the_same_decisions(browser, faulty, messy, tmp_path, accept):
    for prefix in (Path(faulty.prefix), messy):
        copy = shutil.copytree(prefix.parent, tmp_path / prefix.name) / prefix.name
        written = report_of(copy, accept=accept)["edits"]
        with Opened(browser, copy) as opened:
            (tmp_path / "page.csv").write_bytes(opened.download())
            assert list(read_decisions(f"{tmp_path}/page.csv")) == list(read_decisions(written["path"]))
            assert f"{written['dropped']} left out, {written['relabelled']} relabelled" in opened.status
    assert (b"speck.jpg,drop" in Path(written["path"]).read_bytes()) == accept.startswith("all")


def test_choices_outlast_a_reload_and_a_saved_file_can_be_loaded(browser, opened, faulty):
    opened.finding("duplicates", "same.jpg").get_by_label("Dismiss").click()
    opened.finding("labels", "30.jpg").get_by_label("Accept").click()
    opened.card("outliers", "stray.jpg").get_by_role("button", name="Leave out").click()
    saved, status = opened.download(), opened.status
    opened.page.reload()
    assert (opened.download(), opened.status) == (saved, status)
    with Opened(browser, faulty.prefix) as elsewhere:
        assert elsewhere.download() != saved
        elsewhere.load(saved + b"unseen.jpg,drop\n")
        assert "but for 1 of its lines" in elsewhere.status and elsewhere.download() == saved
        assert elsewhere.finding("duplicates", "same.jpg").get_by_label("Dismiss").is_checked()
        elsewhere.load(b"image_uri,action,label\n5.jpg,label,owl\n6.jpg,drop\n30.jpg,keep\n")
        assert [elsewhere.any_card(f"{n}.jpg").locator(".outcome").inner_text() for n in (5, 6, 30)] == [
            "Kept as owl",
            "Left out",
            "Kept",
        ]


def test_a_file_that_is_not_this_data_sets_decisions_is_refused_in_words(browser, opened, messy):
    with Opened(browser, messy) as other:
        theirs, own = other.download(), opened.download()
    for content, words in [
        (theirs, "images that this data set does not have"),
        (b"image_uri,action,digest\n0.jpg,drop,another\n", "images that this data set does not have"),
        (b'{"a": [1, 2]}', "no file of decisions"),
        (b"image_uri,action,label\n0.jpg,label,[cat\n", "labels of 0.jpg are not a list"),
    ]:
        opened.load(content)
        assert words in opened.status and opened.download() == own


def test_a_label_by_hand_outlasts_any_answer_and_counts_as_decided(browser, tmp_path):
    with Opened(browser, write_noisy(tmp_path / "a")) as opened:
        uri = opened.page.locator("#labels .uri").first.get_attribute("title")
        opened.label(opened.card("labels", uri), "owl")
        opened.page.locator("#labels select").select_option("Not decided")
        assert opened.card("labels", uri).count() == 0
        opened.page.locator("#labels select").select_option("All")
        for answer in ("Dismiss", "Accept"):
            opened.finding("labels", uri).get_by_label(answer).click()
            assert opened.decisions()[uri] == ("label", "owl") and opened.outcomes(uri) == {"Kept as owl"}


@pytest.mark.parametrize("shown", ["Not decided", "All"])
def test_answers_in_bulk_spare_those_given_before_and_can_be_undone(browser, tmp_path, shown):
    with Opened(browser, write_noisy(tmp_path / "a")) as opened:
        findings, menu = opened.page.locator("#labels .finding"), opened.page.locator("#labels select")
        menu.select_option(shown)
        for number in range(3):
            findings.nth(number).get_by_label("Accept").click()
        opened.click("Dismiss all", "#labels")
        assert (
            opened.status.endswith(" 3 relabelled") and findings.nth(3).get_by_label("Dismiss").is_checked()
        )
        opened.click("Undo")
        findings.nth(3).get_by_label("Dismiss").click()
        opened.click("Accept all", "#labels")
        assert findings.nth(3).get_by_label("Dismiss").is_checked()
        assert findings.nth(4).get_by_label("Accept").is_checked()
        assert findings.filter(has_text="less likely").locator(":checked").count() == 0
        menu.select_option("Accepted")
        opened.click("Dismiss all", "#labels")
        assert opened.status.endswith(" 0 relabelled")


def test_an_answer_is_not_carried_over_to_another_proposal(browser, tmp_path):
    with Opened(browser, write_noisy(tmp_path / "a")) as opened:
        opened.click("Accept all", "#labels")
        to_cat = {uri for uri, (_, label) in opened.decisions().items() if label == "cat"}
        write_noisy(tmp_path / "a", ("cat", "wolf"))
        opened.page.reload()
        assert {uri: label for uri, (_, label) in opened.decisions().items() if label} == dict.fromkeys(
            to_cat, "cat"
        )


def test_undo_in_one_tab_leaves_the_work_of_another(browser, messy):
    with Opened(browser, messy) as first, Opened(browser, messy, beside=first) as second:
        first.any_card("fine.jpg").get_by_role("button", name="Leave out").click()
        second.label(second.any_card("speck.jpg"), "owl")
        first.any_card("speck.jpg").get_by_text("Kept as owl").wait_for()
        first.click("Undo")
        for tab in (first, second):
            assert tab.decisions()["speck.jpg"] == ("label", "owl") and "fine.jpg" not in tab.decisions()


@pytest.mark.slow
def test_all_of_ten_thousand_findings_can_be_reached_and_a_reload_keeps_the_place(browser, tmp_path):
    vectors = np.tile(np.random.default_rng(0).standard_normal((10_000, 8)), (2, 1))
    report_of(write_labelled(tmp_path / "a", {"train": (vectors, np.zeros((20_000, 1)))}, ["cat"]))
    with Opened(browser, tmp_path / "a") as opened:
        section = opened.page.locator("#duplicates")
        assert "10,000 left out" in opened.status and section.locator(".finding").count() == 12
        assert "1 to 24 of 20,000" in opened.page.locator("#images .pager").inner_text()
        opened.click("Dismiss all 10,000", "#duplicates")
        assert "20,000 kept, 0 left out" in opened.status
        section.get_by_label("Filter").fill("train/199")
        section.locator("select").select_option("Dismissed")
        opened.click("Next", "#duplicates")
        section.get_by_label("Accept").first.click()
        following = section.locator(".uri").all_inner_texts()[2:]
        opened.page.reload()
        assert section.get_by_label("Filter").input_value() == "train/199"
        assert section.locator(".uri").all_inner_texts()[:22] == following
        assert "13 to 24 of 110" in section.inner_text()
        assert "1 left out" in opened.status and len(opened.decisions()) == 20_000


def test_a_label_is_chosen_by_hand_and_a_picture_enlarged(browser, messy):
    with Opened(browser, messy) as opened:
        page = opened.page
        assert opened.outcomes("tie0.jpg") == {"Kept with no label"}
        opened.card("duplicates", "tie1.jpg").get_by_role("button", name="Label…").click()
        page.get_by_label("Search the labels").fill("DO")
        assert page.locator(".options button").all_inner_texts() == ["dog", "=dog", "New label: DO"]
        page.keyboard.press("Enter")
        assert opened.outcomes("tie0.jpg") == {"Kept as dog"}
        assert opened.decisions()["tie0.jpg"] == ("label", "dog")

        assert opened.finding("duplicates", "seven0.jpg").locator(".card").count() == 7
        opened.click("Enlarge seven3.jpg")
        assert page.locator("#enlarged img").bounding_box()["width"] > 600
        assert (
            page.get_by_role("link", name="Open the original").get_attribute("href").endswith("/seven3.jpg")
        )


def test_of_two_copies_the_one_that_is_not_left_out_keeps_its_label(browser, messy):
    with Opened(browser, messy) as opened:
        opened.card("duplicates", "tie0.jpg").get_by_role("button", name="Leave out").click()
        decisions = opened.decisions()
        assert (decisions["tie0.jpg"], decisions["tie1.jpg"]) == (("drop", ""), ("keep", ""))
        assert opened.outcomes("tie1.jpg") == {"Kept"}


def test_findings_about_one_image_have_one_outcome(browser, opened, faulty, messy):
    opened.finding("labels", "conflict.jpg").get_by_label("Accept").click()
    assert (opened.outcomes("1.jpg"), opened.outcomes("conflict.jpg")) == ({"Kept"}, {"Left out"})
    with Opened(browser, messy) as other:
        assert [other.outcomes(f"gone{n}.jpg") for n in range(6)] == [{"Kept"}] + [{"Left out"}] * 5
        other.finding("flaws", "gone1.jpg").get_by_label("Dismiss").click()
        assert {other.decisions()[f"gone{n}.jpg"] for n in range(2)} == {("keep", "")}
        verdict, tiles = (other.page.locator(f"#verdict {tag}").inner_text() for tag in ("ul", "dl"))
        assert "1 image has a flaw" in verdict and "1\nflawed image" in tiles and "6\nplaceholders" in tiles


def test_dismissing_a_flaw_leaves_the_doubt_about_the_label_open(browser, faulty, tmp_path):
    shutil.copytree(faulty.folder, folder := tmp_path / "copy")
    Image.open(folder / "in/30.jpg").resize((24, 18)).save(folder / "in/30.jpg")
    flags = {"input_path": folder / "in/all.csv", "output_path": (prefix := folder / "out/pets")}
    imageshards.run(**data.summary_of(prefix)["settings"] | flags)
    report_of(prefix)
    with Opened(browser, prefix) as opened:
        opened.finding("flaws", "30.jpg").get_by_label("Dismiss").click()
        apply(prefix, opened.download())
        assert report_of(prefix)["flaws"] == []
        opened.page.reload()
        assert opened.finding("labels", "30.jpg").locator(".choice :not(:checked)[type]").count() == 2


@pytest.mark.parametrize("reports_again", [False, True])
def test_a_choice_that_is_taken_back_after_a_run_gives_the_inputs_value(
    browser, messy, tmp_path, reports_again
):
    prefix = copied(messy, tmp_path, accept="none")
    with Opened(browser, prefix) as opened:
        opened.label(opened.any_card("fine.jpg"), "owl")
        opened.any_card("speck.jpg").get_by_role("button", name="Leave out").click()
        apply(prefix, opened.download())
        assert labels_in(prefix)["fine.jpg"] == ["owl"] and "speck.jpg" not in labels_in(prefix)
        if reports_again:
            report_of(prefix, accept="none")
            opened.page.reload()
            assert opened.any_card("speck.jpg").locator("img").count() == 1
            opened.any_card("speck.jpg").get_by_role("button", name="Reset").click()
        else:
            opened.click("Undo")
        opened.any_card("fine.jpg").get_by_role("button", name="Reset").click()
        apply(prefix, opened.download())
    assert labels_in(prefix) == labels_in(messy)


def test_a_remembered_choice_does_not_undo_a_later_one_from_elsewhere(browser, messy, tmp_path):
    prefix = copied(messy, tmp_path, accept="none")
    with Opened(browser, prefix) as opened:
        opened.label(opened.any_card("fine.jpg"), "owl")
        opened.download()
        opened.label(opened.any_card("speck.jpg"), "owl")
        apply(prefix, b"image_uri,action,label\nfine.jpg,label,dog\n")
        report_of(prefix, accept="none")
        opened.page.reload()
        assert opened.decisions() == {"speck.jpg": ("label", "owl")}


def test_a_leak_between_validation_and_test_is_asked_until_a_person_accepts_it(browser, messy, tmp_path):
    prefix = copied(messy, tmp_path)
    with Opened(browser, prefix) as opened:
        assert opened.page.locator("#duplicates").get_by_role("button", name="Accept all 0").is_visible()
        apply(prefix, opened.download())
        (group,) = report_of(prefix)["duplicates"]
        assert group["split_leak"] and {one["split"] for one in group["records"]} == {"validation", "test"}
        opened.page.reload()
        opened.finding("duplicates", "held0.jpg").get_by_label("Accept").click()
        apply(prefix, opened.download())
    assert labels_in(prefix).keys() & {"held0.jpg", "held1.jpg"} == {"held1.jpg"}
    assert report_of(prefix)["duplicates"] == []


def test_a_box_has_its_class_its_photo_and_a_command_for_the_whole_photos(browser, tmp_path):
    boxes = [("cat", (10, 5, 30, 15)), ("cat", (10, 5, 30, 15)), ("dog", (50, 10, 90, 40))]
    write_files(tmp_path / "in", annotated.coco([annotated.photo(0, boxes)]))
    for name, objects in (("crops", "crops"), ("photos", "all")):
        imageshards.run(
            input_path=tmp_path / "in", output_path=tmp_path / name, objects=objects, records="image"
        )
        report_of(tmp_path / name)
    with Opened(browser, tmp_path / "crops") as opened:
        card = opened.page.locator("#duplicates .card").first
        assert card.locator("b").inner_text() == "cat"
        assert card.get_by_role("link").get_attribute("href") == (tmp_path / "in/images/0.jpg").as_uri()
        assert opened.page.locator("pre").all_inner_texts() == [
            f"imageshards run --output_path {tmp_path}/crops --edits FILE",
            "imageshards run --output_path PHOTOS --edits FILE",
        ]
    with Opened(browser, tmp_path / "photos") as opened:
        classes = opened.page.locator("#repeated_boxes .card b")
        assert classes.inner_text() == "cat, dog" and classes.locator("i").count() == 2


def test_the_keyboard_decides_keeps_its_focus_and_reaches_the_download_last(opened):
    page = opened.page
    page.locator("#duplicates .choice input").first.focus()
    for key in "dd":
        page.keyboard.press(key)
    assert "2 left out" in opened.status
    for button in (page.locator("#undo"), page.locator("#images").get_by_role("button", name="Next")):
        button.focus()
        for _ in range(6):
            page.keyboard.press("Enter")
        assert button.is_disabled() and button.evaluate("one => one === document.activeElement")
    assert "4 left out" in opened.status and "97 to 101 of 101" in page.locator("#images").inner_text()
    assert page.locator("button:visible, input:visible").last.inner_text() == "Download decisions"


def test_right_to_left_names_keep_their_order_in_a_path(browser, messy):
    with Opened(browser, messy) as opened:
        path = opened.any_card("אחד/שתיים.jpg").locator(".uri")
        places = [path.get_by_text(part, exact=True).bounding_box()["x"] for part in ("אחד", "שתיים", "jpg")]
        assert places == sorted(places)


# Clears the filter of the list of all images, and reads its cards page by page.
ALL_CARDS = """() => {
    const [list, found] = [document.getElementById("images"), {}];
    const [search, menu] = list.querySelector(".all").children;
    const next = list.querySelector(".pager").lastChild;
    [search.value, menu.value] = ["", "all"];
    for (search.dispatchEvent(new Event("input")); ; next.click()) {
        for (const card of list.querySelectorAll(".card"))
            found[card.querySelector(".uri").title] = card.querySelector(".outcome").textContent;
        if (next.ariaDisabled === "true") return found;
    }
}"""
CLICK_ONE = """([selector, draw]) => {
    const all = [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());
    all[Math.floor(draw * all.length)]?.click();
}"""
FILTER_ONE = """([list, state, text]) => {
    const all = [...document.querySelectorAll(".all:has(select)")];
    const [search, menu] = all[Math.floor(list * all.length)].children;
    [search.value, menu.selectedIndex] = [text, Math.floor(state * menu.length)];
    search.dispatchEvent(new Event("input"));
}"""


def click_at_random(opened, dice):
    page, step = opened.page, dice.choices(["click", "filter", "reload", "download"], [20, 2, 1, 1])[0]
    if step == "click":
        controls = [".choice input"] * 3 + [".finding .tools button", "#images .tools button"] * 2
        controls += [".all button", ".pager button", "#undo"]
        page.evaluate(CLICK_ONE, [dice.choice(controls), dice.random()])
        page.evaluate(CLICK_ONE, ['#picker .options button, #picker [value="none"]', dice.random()])
    elif step == "filter":
        page.evaluate(FILTER_ONE, [dice.random(), dice.random(), dice.choice(["", "", "1", "train"])])
    elif step == "reload":
        page.reload()
    else:
        opened.download()


def check_cards(cards, now, as_reported, as_given):
    assert now.keys() == {uri for uri, text in cards.items() if text != "Left out"}
    for uri, labels in now.items():
        text, has_fewer, _ = cards[uri].partition(", 1 of ")
        if text == "Kept as the input has it":
            assert labels == as_given[uri], uri
        elif text == "Kept" and not has_fewer:
            assert labels == as_reported[uri], uri
        elif text == "Kept":
            assert len(labels) == 1 and labels[0] in as_reported[uri], uri
        else:
            assert set(labels) == {re.sub("^Kept (as |with no label)", "", text)}, uri
            assert len(labels) == 1 or not has_fewer, uri


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("messy", 0),
        *(pytest.param("messy", seed, marks=pytest.mark.slow) for seed in range(1, 7)),
        *(pytest.param("faulty", seed, marks=pytest.mark.slow) for seed in range(8)),
    ],
)
def test_after_any_clicks_runs_and_reports_the_data_set_is_what_the_cards_say(
    browser, request, tmp_path, name, seed
):
    prefix = copied(getattr(made := request.getfixturevalue(name), "prefix", made), tmp_path)
    dice, as_given = random.Random(seed), labels_in(prefix)
    as_reported = as_given
    with Opened(browser, prefix) as opened:
        for reports_again in [*dice.sample([True, True, False], 3), False]:
            for _ in range(25):
                click_at_random(opened, dice)
            saved, cards = opened.download(), opened.page.evaluate(ALL_CARDS)
            with Opened(browser, prefix) as elsewhere:
                elsewhere.load(saved)
                assert elsewhere.decisions() == opened.decisions()
            before, embedded = labels_in(prefix), apply(prefix, saved).counters["embedded"]
            check_cards(cards, now := labels_in(prefix), as_reported, as_given)
            assert embedded <= len(now.keys() - before.keys())  # only an image that comes back
            if reports_again:
                report_of(prefix, accept=dice.choice(["copies+placeholder", "all", "none"]))
                opened.page.reload()
                as_reported = now
