"""Records of one patient, or crops of one photo, are alike: scoring one by the others proves nothing."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import imageshards
from imageshards.cli.main import main
from imageshards.training import train
from support import annotated, data
from support.inputs import write_files
from support.reports import report_of

GROUPS, MEMBERS = 32, 6


def member(group, number):
    return Image.blend(data.picture(group), data.picture(1000 + MEMBERS * group + number), 0.15)


def write_patients(folder, label_of, picture=member):
    places = list(np.ndindex(GROUPS, MEMBERS))
    write_files(folder, {f"{group}-{n}.png": data.encoded(picture(group, n), "PNG") for group, n in places})
    rows = [(f"{group}-{n}.png", label_of(group), f"p{group}") for group, n in places]
    manifest = data.write_manifest(folder, [("image_uri", "label", "patient"), *rows])
    return {"input_path": manifest, "label_column": "label", "group_column": "patient"}


def write_photos(folder, label_of):
    photos = []
    for group in range(GROUPS):
        strip = Image.fromarray(np.hstack([member(group, n) for n in range(MEMBERS)]))
        boxes = [(label_of(group), (48 * n, 0, 48 * n + 48, 40)) for n in range(MEMBERS)]
        photos.append(annotated.Photo(f"{group}.png", data.encoded(strip, "PNG"), strip.size, boxes))
    write_files(folder, annotated.coco(photos))
    return {"input_path": folder, "objects": "crops"}


@pytest.mark.parametrize("write", [write_patients, write_photos])
def test_arbitrary_labels_by_group_score_no_better_than_chance(tiny_model, tmp_path, monkeypatch, write):
    flags = write(tmp_path / "in", lambda group: "abcdefgh"[group % 8])
    imageshards.run(**flags, output_path=tmp_path / "d", model=tiny_model)
    for rows_in_memory in (100_000, 120):
        monkeypatch.setattr(train, "ROWS_IN_MEMORY", rows_in_memory)
        assert main(["train", str(tmp_path / "d"), str(tmp_path / "head")]) == 0
        metrics = json.loads((tmp_path / "head/metrics.json").read_text())
        assert metrics["accuracy"] < 0.35 and metrics["training_records"] == GROUPS * MEMBERS
    assert report_of(tmp_path / "d", skip_originals=True)["classifier"]["accuracy"] < 0.35


def test_a_patient_whose_images_all_have_the_wrong_label_is_found(tiny_model, tmp_path, capsys):
    def picture(group, number):
        return Image.blend(data.picture(500 + group % 2), member(group, number), 0.35)

    flags = write_patients(tmp_path / "in", lambda group: "ab"[group % 2 or group == 4], picture)
    imageshards.run(**flags, output_path=tmp_path / "d", model=tiny_model)
    likely = {
        one["image_uri"]
        for one in report_of(tmp_path / "d", skip_originals=True)["suspect_labels"]
        if one["likely"]
    }
    assert likely == {f"4-{n}.png" for n in range(MEMBERS)}

    shutil.rmtree(tmp_path / "_d/index")
    assert main(["train", str(tmp_path / "d"), str(tmp_path / "head")]) == 2
    assert (
        "groups" in capsys.readouterr().err
        and report_of(tmp_path / "d", skip_originals=True)["classifier"] is None
    )
