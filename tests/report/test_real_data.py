import csv
import json
import random
import shlex

import pytest
from benchmarks import report_planted
from benchmarks.report_faults import Found
from PIL import Image, ImageOps

import imageshards
from imageshards.cli.main import main
from support import data
from support.models import prepare_or_skip
from support.reports import report_of


@pytest.fixture(scope="module")
def flowers(shared_data):
    return report_planted.flowers(shared_data)


def test_faults_planted_in_the_flowers_are_found_with_no_model(flowers, tmp_path):
    truth = report_planted.plant(flowers, tmp_path, seed=7)
    imageshards.run(input_path=truth.manifest, output_path=tmp_path / "out/a", records="image")
    report_of(tmp_path / "out/a")
    found = Found.by_report(tmp_path / "out/a")
    pairs = found.pairs()
    for kind in report_planted.COPIES:
        assert len(pairs.intersection(truth.pairs(kind))) >= 0.9 * len(truth.pairs(kind)), kind
    assert all(map(truth.is_one_photo, truth.judged(pairs)))
    assert len(found.flaws.items() & truth.flaws.items()) >= 0.9 * max(len(truth.flaws), len(found.flaws))


@pytest.mark.parametrize("change", ["padded", "grey"])
def test_padded_and_grey_copies_of_the_flowers_are_found_and_lose_to_their_originals(
    flowers, tmp_path, change
):
    originals = [uri for uri, _ in flowers[::35]]
    for number, uri in enumerate(originals):
        image = Image.open(uri).convert("RGB")
        border = (image.width // 10 * (number % 2), image.height // 8)
        copy = image.convert("L") if change == "grey" else ImageOps.expand(image, border, "white")
        copy.save(tmp_path / f"{number}.jpg", quality=85)
    pairs = {(uri, f"{tmp_path}/{number}.jpg") for number, uri in enumerate(originals)}
    manifest = data.write_manifest(tmp_path, [(uri, "flower") for pair in sorted(pairs) for uri in pair])
    imageshards.run(input_path=manifest, output_path=tmp_path / "a", records="image")
    groups = report_of(tmp_path / "a")["duplicates"]
    found = {tuple(one["image_uri"] for one in group["records"]) for group in groups}
    assert found <= pairs and len(found) >= 0.9 * len(pairs)


def test_the_decisions_on_the_crops_of_coco_cost_its_photos_no_box(shared_data, tmp_path):
    flags = {"input_path": shared_data / "annotated/coco-tiny", "records": "image", "resize": "96x96"}
    imageshards.run(**flags, output_path=tmp_path / "crops", objects="crops")
    before = imageshards.run(**flags, output_path=tmp_path / "photos")
    decisions = report_of(tmp_path / "crops", accept="all+outliers")["edits"]["path"]
    assert imageshards.run(**flags, output_path=tmp_path / "photos", edits=decisions).splits == before.splits


@pytest.mark.slow
def test_words_find_photos_and_name_them(flowers, tmp_path, capsys):
    prepare_or_skip("siglip_base")
    photos, prefix = dict(flowers[::47]), str(tmp_path / "out/a")
    (tmp_path / "names.txt").write_text("\n".join(sorted(set(photos.values()))))
    manifest = data.write_manifest(tmp_path, [[uri] for uri in photos])
    imageshards.run(
        input_path=manifest, input_dict=tmp_path / "names.txt", output_path=prefix, model="siglip_base"
    )

    assert main(["search", prefix, "--text", "a yellow sunflower", "--top", "2", "--json"]) == 0
    assert [photos[hit["image_uri"]] for hit in json.loads(capsys.readouterr().out)] == ["sunflowers"] * 2

    suggested = report_of(prefix, accept="suggestions")["suggested_labels"]
    assert sum(photos[one["image_uri"]] == one["suggested"] for one in suggested) >= len(photos) - 1
    with open(data.beside(prefix, "accepted.csv")) as file:
        written = {row["image_uri"]: (row["label"], row["model_labelled"]) for row in csv.DictReader(file)}
    assert written == {one["image_uri"]: (one["suggested"], "true") for one in suggested}


@pytest.mark.slow
def test_cleaning_removes_planted_faults_touches_nothing_else_and_embeds_nothing(flowers, tmp_path):
    prepare_or_skip("resnet50")
    truth, prefix = report_planted.plant(flowers, tmp_path, seed=7), tmp_path / "out/a"
    imageshards.run(input_path=truth.manifest, output_path=prefix, model="resnet50")
    before = {split: data.records_of(prefix, split) for split in ("train", "test")}
    found = report_of(prefix, accept="copies+flaws")
    assert main(shlex.split(found["edits"]["command"])[1:]) == 0
    assert data.summary_of(prefix)["counters"]["embedded"] == 0

    after = data.by_uri(prefix)
    named = {one["image_uri"] for group in found["duplicates"] for one in group["records"]} | {
        one["image_uri"] for one in found["flaws"]
    }
    assert all(
        after[r["image_uri"]] == r for some in before.values() for r in some if r["image_uri"] not in named
    )
    in_train = {record["image_uri"] for record in before["train"]}
    pairs = [pair for pair in truth.pairs() if pair & in_train]
    assert sum(pair <= after.keys() for pair in pairs) <= 0.05 * len(pairs)
    assert len(truth.flaws.keys() & in_train & after.keys()) <= 0.1 * len(truth.flaws)


@pytest.mark.slow
def test_flipped_labels_are_among_the_top_suspects(flowers, tmp_path):
    dice, names = random.Random(0), sorted({label for _, label in flowers})
    flipped = {uri: dice.choice([n for n in names if n != label]) for uri, label in dice.sample(flowers, 35)}
    manifest = data.write_manifest(tmp_path, [(uri, flipped.get(uri, label)) for uri, label in flowers])
    imageshards.run(input_path=manifest, output_path=tmp_path / "out/a", model="dinov2_small")
    suspects = report_of(tmp_path / "out/a")["suspect_labels"][:50]
    assert sum(suspect["image_uri"] in flipped for suspect in suspects) >= 32


@pytest.mark.slow
def test_handwritten_digits_are_not_taken_for_copies(shared_data, tmp_path):
    prefix = tmp_path / "mnist"
    imageshards.run(
        input_path=shared_data / "mnist", output_path=prefix, records="image", image_encoding="raw"
    )
    found = report_of(prefix)
    assert (found["records"], found["images_not_read"], found["duplicates"]) == (10_000, 0, [])


@pytest.mark.slow
def test_captions_that_belong_to_another_image_are_listed(flowers, tmp_path):
    prepare_or_skip("siglip_base")
    rows = [[uri, f"a photo of {label}"] for uri, label in flowers[::70]]
    rows[0][1], rows[-3][1] = rows[-3][1], rows[0][1]
    manifest, flags = data.write_manifest(tmp_path, [("image_uri", "text"), *rows]), {"label_column": "none"}
    imageshards.run(
        input_path=manifest, output_path=tmp_path / "a", model="siglip_base", caption_column="text", **flags
    )
    listed = report_of(tmp_path / "a")["caption_mismatches"]
    assert {one["image_uri"] for one in listed} == {rows[0][0], rows[-3][0]}
