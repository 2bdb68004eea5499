"""--edits with no input."""

import shutil

import pytest

import imageshards
from imageshards import InputError, load_arrays
from support import data


def test_decisions_are_applied_and_taken_back_with_no_original_and_no_model(
    shop, tiny_model, tmp_path, output_format
):
    shop.draw_all(3, folder="p")
    model = shutil.copytree(tiny_model, tmp_path / "model")
    rows = [("image", "label", "caption"), *((f"p/{n % 3}.jpg", "cat", f"c{n}") for n in range(4))]
    shop.run(rows, records="both", model=model, caption_column="caption", output_format=output_format)
    before, vectors = shop.records("caption"), load_arrays(shop.prefix).inputs
    shutil.rmtree(shop.folder / "p")
    shutil.rmtree(model)

    shop.decide(("p/0.jpg", "drop"), ("p/1.jpg", "label", "dog"))
    assert shop.records() == [("p/1.jpg", 1, "dog"), ("p/2.jpg", 2, "cat")]
    assert shop.rejected() == [("p/0.jpg", "excluded")] * 2
    summary = shop.decide(("p/0.jpg", "reset"), ("p/1.jpg", "keep"), ("p/2.jpg", "reset"))
    assert (shop.records("caption"), shop.rejected(), summary.edits) == (before, [], {"keep": 1})
    assert sorted(load_arrays(shop.prefix).inputs.tolist()) == sorted(vectors.tolist())


def test_a_record_that_no_version_has_needs_the_input_which_then_brings_it_back(shop):
    shop.draw_all(2)
    rows = [("0.jpg", "cat"), ("1.jpg", "cat")]
    shop.decide(("0.jpg", "drop"), rows=rows)
    with pytest.raises(InputError, match=r"such as 0\.jpg.*--input_path.*--append"):
        shop.decide(("0.jpg", "reset"))
    assert shop.decide(("0.jpg", "reset"), rows=rows, append=True).records == 2


def test_it_needs_a_data_set(shop):
    with pytest.raises(InputError, match="no data set at"):
        shop.decide(("0.jpg", "drop"))


def test_a_dropped_image_keeps_its_name_when_another_path_leads_to_it(shop):
    shop.draw_all(2, folder="d")
    (shop.folder / "d/m.csv").write_text("image,label\n0.jpg,a\n1.jpg,b\n")
    shop.run(input_path=shop.folder / "d/m.csv")
    shop.decide(("0.jpg", "drop"))
    (shop.folder / "fix.csv").write_text("image,label\nd/0.jpg,a\n")
    shop.append(input_path=shop.folder / "fix.csv", on_conflict="replace")
    assert shop.rejected() == [("0.jpg", "excluded")]
    shop.decide(("0.jpg", "reset"))
    assert shop.records() == [("0.jpg", 0, "a"), ("1.jpg", 1, "b")]


def test_the_label_under_a_decision_is_replaced_only_on_request(shop):
    shop.draw_all(1)
    uri = "0.jpg"
    shop.run([("0.jpg", "daisy")])
    shop.decide((uri, "label", "tulips"))
    for label in ("daisy", "tulips"):
        assert shop.append([("0.jpg", label)]).version == 2
    with pytest.raises(InputError, match="'roses', where the record has 'daisy'"):
        shop.append([("0.jpg", "roses")])
    shop.decide((uri, "reset"))
    assert shop.records() == [(uri, 0, "daisy")]

    shop.decide((uri, "label", "tulips"))
    shop.append([("0.jpg", "roses")], "replace")
    assert shop.records() == [(uri, 0, "tulips")]
    shop.decide((uri, "reset"))
    assert shop.records() == [(uri, 0, "roses")]


def test_a_repeat_comes_back_with_its_own_label_after_its_image_was_relabelled(tmp_path):
    data.write_images(tmp_path, 1)
    manifest = data.write_manifest(tmp_path, [("images/0.jpg", n) for n in ("cat", "dog")])
    prefix = f"{tmp_path}/out/d"
    imageshards.run(input_path=manifest, output_path=prefix, records="image")
    for decision, labels in {("label", "dog", "drop"): [[1]], ("keep", "", ""): [[0], [1]]}.items():
        lines = [("image_uri", "action", "label", "repeats"), ("images/0.jpg", *decision)]
        imageshards.run(output_path=prefix, edits=data.write_manifest(tmp_path, lines, "decisions.csv"))
        assert sorted(record["label"] for record in data.records_of(prefix)) == labels


@pytest.mark.parametrize("has_input", [False, True])
def test_a_reset_that_names_no_image_is_reported(shop, has_input):
    shop.draw_all(2)
    rows = [("0.jpg", "cat"), ("1.jpg", "cat")]
    shop.run(rows)
    shop.decide(("0.jpg", "drop"))
    summary = shop.decide(("0.jpg", "reset"), ("0.jgp", "reset"), **{"rows": rows} if has_input else {})
    assert summary.records == 2
    assert [one for one in summary.warnings if "resets" in one] == [
        "--edits resets 0.jgp, which names no row of the input."
    ]
