"""From a report's findings to decisions that the data set keeps."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import imageshards
from imageshards.cli.main import main
from imageshards.output import read_decisions
from imageshards.readers import Dataset
from support import annotated, data
from support.inputs import json_lines, write_files
from support.photos import photo
from support.reports import printed_by_report, report_of
from support.stored import write_labelled

IMAGE = {"records": "image"}


def jpeg(seed, size=(224, 168)):
    return data.encoded(photo(seed).resize(size), quality=92)


def names_in(prefix, split=None):
    return sorted(record["image_uri"].rpartition("/")[2] for record in data.records_of(prefix, split))


def test_review_run_add_photos_and_run_again_keeps_every_decision(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {f"cat/{n}.jpg": jpeg(n) for n in range(4)} | {
        "cat/copy.jpg": jpeg(0, (150, 112)),
        "dog/4.jpg": jpeg(4),
    }
    write_files("my photos", files | {"dog/speck.png": data.encoded(photo(5).resize((1, 1)), "PNG")})
    flags, prefix = {"input_path": "my photos", "output_path": "out/d", **IMAGE}, tmp_path / "out/d"
    imageshards.run(**flags)
    command = report_of("out/d", accept="copies+tiny")["edits"]["command"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert command == f"imageshards run --output_path {prefix} --edits {tmp_path}/out/_d/accepted.csv"
    subprocess.run(command, shell=True, check=True, cwd="/", env=os.environ | {"PATH": path})
    assert names_in(prefix) == [f"{n}.jpg" for n in range(5)]

    write_files("my photos", {"dog/6.jpg": jpeg(6), "dog/again.jpg": jpeg(0, (400, 300))})
    os.rename("my photos/cat/copy.jpg", "my photos/cat/renamed.jpg")
    imageshards.run(**flags)
    assert names_in(prefix) == [*(f"{n}.jpg" for n in (0, 1, 2, 3, 4, 6)), "again.jpg"]
    found = report_of(prefix)
    assert (len(found["duplicates"]), found["flaws"]) == (1, [])
    imageshards.run(**flags, edits=found["edits"]["path"])  # the copy that was chosen before stays
    assert names_in(prefix) == [f"{n}.jpg" for n in (0, 1, 2, 3, 4, 6)]


def test_the_evaluation_set_is_touched_only_on_request(tmp_path):
    rows = [
        ("big.jpg", "train", "web"),
        ("a.jpg", "test", "cat"),
        ("b.jpg", "test", "cat"),
        ("c.jpg", "train", "dog"),
    ]
    write_files(
        tmp_path, {"big.jpg": jpeg(0, (448, 336)), "a.jpg": jpeg(0), "b.jpg": jpeg(0), "c.jpg": jpeg(1)}
    )
    manifest = data.write_manifest(tmp_path, [("image_uri", "split", "label"), *rows])
    flags = {"input_path": manifest, "output_path": (prefix := tmp_path / "out/d"), **IMAGE}
    imageshards.run(**flags)
    before = data.records_of(prefix, "test")
    assert report_of(prefix, accept="all+evaluation")["edits"]["dropped"] == 2
    imageshards.run(**flags, edits=report_of(prefix, accept="all")["edits"]["path"])
    assert (data.records_of(prefix, "test"), names_in(prefix, "train")) == (before, ["c.jpg"])
    (left,) = report_of(prefix)["duplicates"]
    assert [one["image_uri"] for one in left["records"]] == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("split", ["validation", "test"])
def test_only_evaluation_lets_any_kind_change_validation_or_test(tmp_path, split):
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    vectors = random.standard_normal((200, 8)) + 8 * np.eye(8)[labels]
    labels[[0, 100]] = 1
    parts = {"train": (vectors[:100], labels[:100, None]), split: (vectors[100:], labels[100:, None])}
    write_labelled(tmp_path / "a", parts, ["cat", "dog"])

    def changed(accept):
        held_back = re.search(
            r"leaves (\d+) findings? for you", printed_by_report(tmp_path / "a", accept=accept)
        )
        decisions = read_decisions(f"{tmp_path}/_a/accepted.csv")
        return {one.uri for one in decisions}, int(held_back[1]) if held_back else 0

    assert changed("labels") == ({"train/0"}, 1)
    assert changed("labels+evaluation") == ({"train/0", f"{split}/0"}, 0)
    assert {uri.partition("/")[0] for uri in changed("all+outliers")[0]} == {"train"}


def test_an_image_with_several_captions_is_no_copy_of_itself(tmp_path):
    write_files(tmp_path, {"a.jpg": jpeg(0), "b.jpg": jpeg(1)})
    rows = [("image_uri", "text"), ("a.jpg", "one"), ("a.jpg", "two"), ("b.jpg", "same"), ("b.jpg", "same")]
    flags = {
        "input_path": data.write_manifest(tmp_path, rows),
        "caption_column": "text",
        "label_column": "none",
    }
    imageshards.run(**flags, output_path=tmp_path / "d", **IMAGE)
    imageshards.run(output_path=tmp_path / "d", edits=report_of(tmp_path / "d")["edits"]["path"])
    assert names_in(tmp_path / "d") == ["a.jpg", "a.jpg", "b.jpg"]


def test_the_decisions_on_crops_remove_only_the_second_of_a_doubled_box(tmp_path):
    twins, left, right = Image.new("RGB", (448, 168)), (0, 0, 224, 168), (224, 0, 448, 168)
    for box in (left, right):
        twins.paste(photo(0), box)
    boxes = [("cat", left), ("cat", right), ("dog", (5, 5, 9, 9))]
    photos = [annotated.Photo(f"{name}.png", data.encoded(twins, "PNG"), twins.size, boxes) for name in "ab"]
    doubled = [("cat", left), ("cat", left), ("cat", right), ("dog", right)]
    photos.append(annotated.photo(1, doubled, twins.size))
    write_files(tmp_path / "in", annotated.coco(photos))
    imageshards.run(input_path=tmp_path / "in", output_path=tmp_path / "crops", objects="crops", **IMAGE)
    imageshards.run(input_path=tmp_path / "in", output_path=tmp_path / "photos")
    written = report_of(tmp_path / "crops", accept="all")
    summary = imageshards.run(output_path=tmp_path / "photos", edits=written["edits"]["path"])
    dataset = Dataset.open(tmp_path / "photos")
    records = (record for shard in summary.shards for record in dataset.records(shard))
    assert {Path(one.uri).name: len(one.objects) for one in records} == {"a.png": 3, "b.png": 3, "1.jpg": 3}
    assert "malformed" not in str((summary.objects, summary.warnings, summary.rejections))


def test_decisions_that_were_typed_or_that_an_earlier_release_wrote_still_answer(faulty, tmp_path):
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    lines = ["image_uri,action,about", "30.jpg,keep,", "1.jpg,keep,copies", "conflict.jpg,keep,copies"]
    (tmp_path / "edits.csv").write_text("\n".join(lines))
    imageshards.run(output_path=tmp_path / "out/pets", edits=tmp_path / "edits.csv")
    found = report_of(tmp_path / "out/pets")
    assert [one["image_uri"] for one in found["suspect_labels"]] == ["conflict.jpg"]
    assert len(found["duplicates"]) == 3


def test_the_overlap_with_another_data_set(tmp_path, capsys):
    write_files(tmp_path / "ours", {f"cat/{n}.jpg": jpeg(n) for n in range(4)})
    write_files(tmp_path / "theirs", {"x/small.jpg": jpeg(2, (150, 112)), "x/other.jpg": jpeg(9)})
    for name in ("ours", "theirs"):
        imageshards.run(input_path=tmp_path / name, output_path=tmp_path / "out" / name, **IMAGE)
    assert main(["report", f"{tmp_path}/out/ours", "--against", f"{tmp_path}/out/theirs"]) == 0
    assert "1 record is also in" in capsys.readouterr().out
    found = json.loads((tmp_path / "out/_ours/report.json").read_text())
    assert found["overlap"]["pictures"] == [
        {"image_uris": [f"{tmp_path}/ours/cat/2.jpg"], "their_image_uris": [f"{tmp_path}/theirs/x/small.jpg"]}
    ]
    assert f"{tmp_path}/ours/cat/2.jpg,drop" in Path(found["edits"]["path"]).read_text()


def test_typed_columns_survive_edits(tmp_path):
    cells = {"counts": [1, 2, 1], "ok": False, "code": "1001", "note": None, "text": "plain"}
    rows = [{"image": f"{n}.jpg", "label": "cat", **cells} for n in range(3)]
    path = write_files(tmp_path, {"m.jsonl": json_lines(rows), **{f"{n}.jpg": jpeg(n % 2) for n in range(3)}})
    flags = {"input_path": path, "output_path": tmp_path / "out/d", "keep_columns": "all", **IMAGE}
    before = imageshards.run(**flags)
    found = report_of(flags["output_path"])
    after = imageshards.run(**flags, edits=found["edits"]["path"])
    assert (after.records, after.columns) == (2, before.columns)


def test_a_file_that_a_person_saved_is_never_overwritten(faulty, tmp_path):
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    (saved := tmp_path / "out/_pets/accepted.csv").write_text("mine")
    for accept in ("copies", "labels"):
        found = report_of(tmp_path / "out/pets", skip_originals=True, accept=accept)
        other = "accepted-2.csv"
        assert saved.read_text() == "mine" and other in found["files"] and other in str(found["notes"])


def test_the_largest_errors_of_a_target_are_listed(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((200, 8))
    prices = vectors[:, :1] * 100 + 500
    prices[17] += 900
    found = report_of(write_labelled(tmp_path / "a", {"train": (vectors, prices)}, targets=["price"]))
    assert found["largest_errors"][0]["image_uri"] == "train/17" and found["regression"]["r2"] > 0.5
