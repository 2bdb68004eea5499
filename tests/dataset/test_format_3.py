"""Data sets as format version 3 wrote them. Never write them anew: every later release must open them.

Each has two photos with objects, one of which a decision drops. Version 2 appended a third photo.
"""

import shutil
from pathlib import Path

import pytest

import imageshards
from imageshards.cli.main import main
from imageshards.readers import Dataset
from support import annotated, buckets, data, pets
from support.inputs import write_files

FOLDER = Path(__file__).with_name("format_3")


def classes(prefix, version=None):
    dataset = Dataset.open(prefix, version)
    records = [record for shard in dataset.summary.shards for record in dataset.records(shard)]
    assert all(
        r.objects[0].box == pytest.approx((10, 5, 30, 15)) and r.objects[0].area == 200 for r in records
    )
    return {Path(record.uri).name: [one.category for one in record.objects] for record in records}


def test_every_version_is_read_whole(output_format):
    prefix = f"{FOLDER}/{output_format}/drawn"
    assert main(["verify", prefix]) == 0
    assert classes(prefix, 1) == {"0.jpg": [0], "1.jpg": [0, 1]}
    assert classes(prefix) == {"0.jpg": [0], "1.jpg": [0, 1], "2.jpg": [0, 1]}


def test_an_update_applies_its_decisions_and_reuses_its_images(bucket):
    photos = [annotated.photo(n, annotated.PHOTO.boxes) for n in range(2)]
    home = f"gs://{buckets.BUCKET}/format_3/in"
    prefix = pets.copied(f"{FOLDER}/tfrecord/drawn", bucket)
    dataset = Dataset.open(prefix)
    stored = {
        Path(r.uri).name: r.image.data for shard in dataset.summary.shards for r in dataset.records(shard)
    }
    photos = [one._replace(content=stored[one.name]) for one in photos]
    write_files(home, annotated.coco(photos, segmentation=[[10, 5, 30, 5, 30, 15, 10, 15]]))
    summary = imageshards.run(input_path=home, output_path=prefix, overwrite=True)
    assert (summary.version, summary.counters["reused"]) == (3, 2)
    assert classes(prefix) == {"0.jpg": [0], "1.jpg": [0, 1]}


@pytest.mark.parametrize("append", [False, True])
def test_images_that_were_stored_with_fast_resize_are_reused(tmp_path, monkeypatch, append):
    shutil.copytree(FOLDER / "fast_resize", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    before = data.by_uri("out/d")
    Path("new.jpg").write_bytes(data.encoded(data.picture(9)))
    Path("more.csv").write_text(("" if append else Path("all.csv").read_text()) + "new.jpg,cat\n")
    for _ in range(2):
        summary = imageshards.run(
            input_path="more.csv", output_path="out/d", records="image", resize=20, append=append
        )
        assert summary.counters["reused"] >= 2 * (not append)
    after = data.by_uri("out/d")
    assert (len(after), summary.version, main(["verify", "out/d"])) == (3, 2, 0)
    assert {uri: after[uri] for uri in before} == before
