"""What a job promises whatever the output format. tests/job/test_kills.py adds resuming after a kill."""

import json

import pytest

import imageshards
from imageshards import JobError, storage
from imageshards.cli.main import main
from imageshards.formats import FORMATS
from support import data, pets


def test_every_row_is_one_record_or_one_rejection(pets_as, output_format):
    prefix = pets_as(output_format)
    records, summary = pets.contents(prefix), data.summary_of(prefix)
    assert sorted(uri for _, uri, *_ in records) == sorted(pets.ROWS)
    assert [(row["image_uri"], row["reason"]) for row in data.rejections_of(prefix)] == [
        ("images/30.jpg", "not_found"),
        ("images/31.jpg", "truncated"),
    ]
    assert (summary["records"], summary["rejected"], summary["output_format"]) == (30, 2, output_format)
    assert summary["columns"] == pets.TYPES
    for shard, uri, label_ids, _, _, columns in records:
        row = pets.ROWS[uri]
        assert shard.startswith(f"pets-{row['split']}-")
        assert [pets.LABELS[label] for label in label_ids] == [row["label"]] * bool(row["label"])
        assert columns == {name: row[name] for name in pets.TYPES}


def test_shards_order_and_content_are_those_of_tfrecords(pets_as, output_format):
    prefix = pets_as(output_format)
    assert pets.contents(prefix) == pets.contents(pets_as("tfrecord"))
    names = [shard["name"] for shard in data.summary_of(prefix)["shards"]]
    assert storage.glob(f"{prefix}*") == sorted(f"{storage.parent(prefix)}/{name}" for name in names)
    assert len(names) > 3 and all(name.endswith(FORMATS[output_format].suffix) for name in names)


@pytest.mark.parametrize("folder", ["local", "gs", "s3"], indirect=True)
def test_on_every_storage_dataset_json_comes_last(folder, pets_as, pets_flags, output_format, monkeypatch):
    placed, move, prefix = [], storage.move, f"{folder}/out/pets"
    monkeypatch.setattr(storage, "move", lambda source, target: (move(source, target), placed.append(target)))
    imageshards.run(**pets_flags, output_path=prefix, output_format=output_format)
    assert placed[-1] == data.beside(prefix, "dataset.json")
    assert {entry.path for entry in storage.walk(folder)} == {p for p in placed if "/_pets/tmp/" not in p}
    assert pets.contents(prefix) == pets.contents(pets_as(output_format))
    assert main(["verify", prefix]) == 0


def test_an_update_embeds_only_what_changed(pets_flags, output_format, tmp_path):
    flags = pets_flags | {"input_path": pets.write_input(tmp_path), "output_format": output_format}
    prefix = f"{tmp_path}/out/pets"
    imageshards.run(**flags, output_path=prefix)
    test_shards = [storage.find(path) for path in data.shard_paths(prefix, "test")]

    for number in (5, 30):  # one image changes, and one that was absent appears
        storage.write(f"{tmp_path}/images/{number}.jpg", data.encoded(data.picture(100 + number)))
    rows = [pets.row(number) for number in range(31) if number != 6]
    rows[7] |= {"caption": "new", "label": "cat"}
    pets.write_list(tmp_path, rows)
    summary = imageshards.run(**flags, output_path=prefix)
    assert (summary.counters["embedded"], summary.counters["reused"]) == (2, 28)
    assert [storage.find(path) for path in data.shard_paths(prefix, "test")] == test_shards

    imageshards.run(**flags, output_path=f"{tmp_path}/anew/pets")
    for found, expected in zip(pets.contents(prefix), pets.contents(f"{tmp_path}/anew/pets"), strict=True):
        assert found[:3] + found[4:] == expected[:3] + expected[4:]
        assert memoryview(found[3]).cast("f").tolist() == pytest.approx(
            memoryview(expected[3]).cast("f").tolist(), abs=1e-5
        )


@pytest.mark.parametrize("step", [1, 2])
def test_another_format_embeds_nothing_and_leaves_only_its_own_files(
    pets_as, pets_flags, output_format, step, tmp_path
):
    names = list(FORMATS)
    new = names[(names.index(output_format) + step) % len(names)]
    prefix = pets.copied(pets_as(output_format), tmp_path)
    summary = imageshards.run(**pets_flags, output_path=prefix, output_format=new, keep_versions=0)
    assert (summary.counters["embedded"], summary.counters["reused"]) == (0, 30)

    def files(prefix):
        folder = storage.parent(prefix)
        paths = (entry.path for entry in storage.walk(folder) if entry.name != "dataset.json")
        return {path.removeprefix(folder): storage.read(path) for path in paths}

    assert files(prefix) == files(pets_as(new))


def test_a_damaged_shard_is_found_by_verify_named_by_readers_and_fixed_by_the_job(
    pets_as, pets_flags, output_format, tmp_path, capsys
):
    prefix = pets.copied(pets_as(output_format), tmp_path)
    cut, flipped, _ = data.shard_paths(prefix, "train")
    storage.write(cut, storage.read(cut)[:900])
    content = bytearray(storage.read(flipped))
    content[700] ^= 1
    storage.write(flipped, bytes(content))
    assert main(["verify", prefix]) == 1
    assert "has 2 faults" in capsys.readouterr().out
    with pytest.raises(JobError, match=f"{cut} is damaged"):
        imageshards.load_arrays(prefix, "train")
    imageshards.run(**pets_flags, output_path=prefix, output_format=output_format)
    assert main(["verify", prefix]) == 0
    assert [record[:3] for record in pets.contents(prefix)] == [
        record[:3] for record in pets.contents(pets_as(output_format))
    ]


def test_inspect_shows_the_same_data_under_the_formats_own_names(pets_as, output_format, tmp_path, capsys):
    def inspected(name):
        assert main(["inspect", pets_as(name), "--json", "--grid", f"{tmp_path}/{name}.png"]) == 0
        found = json.loads(capsys.readouterr().out)
        shown = found["splits"], found["first_records"], (tmp_path / f"{name}.png").read_bytes()
        return shown, set(found["schema"])

    shown, fields = inspected(output_format)
    assert shown == inspected("tfrecord")[0]
    assert fields >= {
        "tfrecord": {"image_uri", "label", "embedding", "image_raw", "depth", "caption"},
        "parquet": {"image_uri", "label", "embedding", "image", "caption"},
        "webdataset": {"json.image_uri", "cls", "npy", "jpg", "json.caption"},
    }.get(output_format, set())
    assert main(["inspect", pets_as(output_format)]) == 0
    assert all(f"\n  {name} " in text for text in [capsys.readouterr().out] for name in fields)
