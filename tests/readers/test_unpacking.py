import json

import pytest

import imageshards
from imageshards.cli.main import main
from imageshards.readers import Dataset
from support import data


def labels_and_captions(prefix):
    dataset = Dataset.open(prefix)
    records = (record for shard in dataset.summary.shards for record in dataset.records(shard))
    return sorted((record.columns["caption"], *dataset.names(record.label_ids)) for record in records)


@pytest.mark.parametrize("labels", [["no_label", "", "cat"], ["C#", "a/b", "C_"], ["cat", "dog", "=fox"]])
def test_class_folders_keep_every_label_apart_and_give_the_labels_and_captions_back(tmp_path, labels):
    data.write_images(tmp_path, 3)
    rows = [(f"images/{n}.jpg", label, f"=é, {n}") for n, label in enumerate(labels)]
    manifest = data.write_manifest(tmp_path, [("image_uri", "label", "caption"), *rows])
    folder = tmp_path / "f"
    flags = {"records": "image", "caption_column": "caption"}
    imageshards.run(input_path=manifest, output_path=tmp_path / "d", **flags)
    assert main(["unpack", str(tmp_path / "d"), str(folder), "--layout=class_folders"]) == 0
    assert len({path.parent for path in folder.glob("*/*.jpg")}) == 3
    assert [path.name for path in folder.glob("no_label/*")] == ["1.jpg"] * ("" in labels)
    lines = [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]
    assert {one["file_name"][-5:]: one["label"] or "" for one in lines} == {
        f"{n}.jpg": label for n, label in enumerate(labels)
    }
    imageshards.run(input_path=folder, output_path=tmp_path / "again", **flags)
    assert labels_and_captions(tmp_path / "again") == labels_and_captions(tmp_path / "d")
