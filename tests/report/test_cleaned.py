import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import imageshards
from imageshards.cli.main import main
from imageshards.inputs import InputSettings, open_input
from imageshards.report.acting import cleaned
from imageshards.report.checks.catalog import Entry
from imageshards.rows import SPLITS, Row
from support import data

TEXT = st.text(st.sampled_from(list("aé 1,;|\t\"'=+-@#%\\.")), min_size=1, max_size=8)
LABEL = TEXT.map(str.strip).filter(bool) | st.sampled_from(["train", "label", "a.jpg", "0.5"])
PATH = st.tuples(TEXT, st.sampled_from([".jpg", "", "\n.png", ".jpg "])).map(lambda p: "/x/y" + "".join(p))
ROW = st.tuples(PATH, st.sampled_from([None, *SPLITS]), st.lists(LABEL, max_size=3, unique=True).map(tuple))


def cleaned_rows(prefix):
    with open(data.beside(prefix, "cleaned.csv"), newline="") as file:
        return list(csv.DictReader(file))


def test_its_command_rebuilds_the_data_set_without_embedding_again(faulty, report_of, tmp_path, monkeypatch):
    shutil.copytree(faulty.folder / "out", tmp_path / "my out")
    monkeypatch.chdir(tmp_path)
    about = report_of("my out/pets")["cleaned_manifest"]
    assert main(shlex.split(about["command"])[1:]) == 0

    prefix = tmp_path / "my out/pets"
    summary = data.summary_of(prefix)
    assert (summary["records"], summary["rejected"], summary["counters"]["embedded"]) == (about["rows"], 0, 0)
    assert (summary["labels"], summary["unknown_labels"]) == (data.summary_of(faulty.prefix)["labels"], {})
    rebuilt = {
        (
            record["image_uri"].removeprefix(f"{faulty.folder}/in/"),
            split,
            summary["labels"][record["label"][0]] if "label" in record else "",
        )
        for split in ("train", "test")
        for record in data.records_of(prefix, split)
    }
    gone = {"same.jpg", "conflict.jpg", "2.jpg", "3.jpg", "<b>broken.jpg"}
    changed = {("1.jpg", "train", "")}
    changed.add(("<img src=x onerror=alert(2)>.png", "train", faulty.labels[0]))  # less compressed than 3.jpg
    gone |= {uri for uri, _, _ in changed}
    assert rebuilt == {row for row in faulty.rows if row[0] not in gone} | changed
    assert report_of(prefix)["duplicates"] == []


def test_accepted_labels_are_changed_and_stay_marked_as_the_models(faulty, tmp_path, capsys):
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    assert main(["report", f"{tmp_path}/out/pets", "--accept", "labels"]) == 0
    rows = {Path(row["image_uri"]).name: row for row in cleaned_rows(tmp_path / "out/pets")}
    assert len(rows) == 101
    assert {name: row["label"] for name, row in rows.items() if row["model_labelled"] == "true"} == {
        "30.jpg": faulty.labels[0],
        "conflict.jpg": " " + faulty.labels[1],
    }
    assert main(["report", f"{tmp_path}/out/pets", "--accept", "copies+lables"]) == 2
    assert "no 'lables'" in capsys.readouterr().err


def test_images_in_arrays_and_several_labels_round_trip(report_of, tmp_path):
    images = np.array([np.asarray(data.picture(n)) for n in (0, 1, 2, 0)])
    np.savez(tmp_path / "a.npz", images=images, labels=np.array([[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1]]))
    prefix = tmp_path / "out/a"
    imageshards.run(input_path=tmp_path / "a.npz", output_path=prefix, records="image", image_encoding="raw")
    assert main(shlex.split(report_of(prefix)["cleaned_manifest"]["command"])[1:]) == 0
    assert {r["image_raw"]: r.get("label") for r in data.records_of(prefix)} == {
        images[0].tobytes(): [0, 2],
        images[1].tobytes(): [1, 2],
        images[2].tobytes(): None,
    }


def test_the_users_columns_last_through_rounds_of_cleaning(report_of, tmp_path):
    data.write_images(tmp_path, 4)
    header = ("image", "label", "caption", "patient")
    rows = [(f"images/{n}.jpg", "ab"[n % 2], f'"{n}", and\nmore', f"00{n}") for n in range(4)]
    rows += [("images/0.jpg", "b", "again", "009"), ("images/1.jpg", "b", "once more", "001")]
    prefix, settings = tmp_path / "out/a", {"records": "image", "split": "50/50", "group_column": "patient"}
    imageshards.run(input_path=data.write_manifest(tmp_path, [header, *rows]), output_path=prefix, **settings)

    def reported(accept):
        found = report_of(prefix, accept=accept)
        assert not any("columns" in note for note in found["notes"])
        cells = [(Path(r["image_uri"]).name, *(r[name] for name in header[1:])) for r in cleaned_rows(prefix)]
        return found["cleaned_manifest"]["command"], sorted(cells)

    command, cells = reported([])
    assert cells == sorted((Path(uri).name, *others) for uri, *others in rows)
    assert main(shlex.split(command)[1:]) == 0
    assert data.summary_of(prefix)["settings"]["group_column"] == "patient"
    assert len(reported(["copies"])[1]) < 6  # which replaces the job's input
    assert reported([])[1] == cells


def test_an_input_with_no_columns_lacks_none(report_of, tmp_path):
    data.write_images(tmp_path, 3)
    imageshards.run(input_path=tmp_path / "images", output_path=tmp_path / "out/a", records="image")
    assert not any("columns" in note for note in report_of(tmp_path / "out/a")["notes"])


def test_a_model_labelled_test_record_is_said_to_flatter(faulty, report_of, tmp_path):
    rows = [(f"{faulty.folder}/in/{uri}", *others, uri == "62.jpg") for uri, *others in faulty.rows]
    manifest = data.write_manifest(tmp_path, [("image_uri", "split", "label", "model_labelled"), *rows])
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    model, prefix = data.summary_of(faulty.prefix)["settings"]["model"], tmp_path / "out/pets"
    imageshards.run(input_path=manifest, output_path=prefix, model=model, label_column="label")
    assert "1 scored record is model-labelled" in str(report_of(prefix)["verdict"])


@given(rows=st.lists(ROW, min_size=1, max_size=4), note=st.none() | TEXT)
def test_any_row_is_read_back_and_none_is_a_formula(tmp_path_factory, rows, note):
    names = sorted({label for _, _, labels in rows for label in labels})
    entries = [Entry("", tuple(map(names.index, labels)), split, path) for path, split, labels in rows]
    manifest = cleaned.Manifest(entries, names, [{"tags": note} if note else {}] * len(rows))
    file = tmp_path_factory.getbasetemp() / "cleaned.csv"
    file.write_bytes(manifest.csv({}))
    source = open_input(InputSettings(str(file), **manifest.reading_flags()))
    read = [row for chunk in source.chunks() for row in source.read(chunk) if isinstance(row, Row)]
    assert sorted(repr((row.location, row.split, row.labels)) for row in read) == sorted(map(repr, rows))
    with file.open(newline="") as text:
        assert not any(cell.startswith(tuple("=+-@\t")) for line in csv.reader(text) for cell in line)
