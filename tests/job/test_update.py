"""Running again over a finished data set, or over what a failed run left."""

import errno
import os
import shutil

import pytest

from imageshards import InputError, JobError, storage
from imageshards.cli.main import main
from imageshards.output import Prefix, ownership, swap, writing
from imageshards.steps import save as saving
from support import data
from support.models import save_tiny_model


def files(folder):
    return {
        entry.path[len(str(folder)) + 1 :]: storage.read(entry.path) for entry in storage.walk(str(folder))
    }


def finished_files(folder):
    return {
        name: content
        for name, content in files(folder).items()
        if "/tmp/" not in name and "failed-" not in name
    }


def test_only_new_and_changed_images_are_embedded(run, folder):
    data.write_images(folder, 20)
    prefix = f"{folder}/out/train"
    storage.delete(f"{folder}/images/19.jpg")
    assert run(folder).rejected == 1
    before = data.records_of(prefix)
    again = run(folder)
    assert (again.counters["embedded"], again.counters["reused"], data.records_of(prefix)) == (0, 19, before)

    storage.write(f"{folder}/images/19.jpg", data.encoded(data.picture(19)))
    storage.write(f"{folder}/images/5.jpg", data.encoded(data.picture(105, (60, 60))))
    storage.write(f"{folder}/images/20.jpg", data.encoded(data.picture(20)))
    data.write_manifest(folder, [(f"images/{n}.jpg", "ant" if n == 7 else "fox") for n in range(2, 21)])
    changes = {"split": "50/50", "seed": 3, "num_shards": 3, "keep_versions": 0}
    summary = run(folder, **changes)
    assert (summary.counters["embedded"], summary.counters["reused"], summary.rejected) == (3, 16, 0)
    assert summary.labels == ["cat", "dog", "fox", "ant"]
    assert sorted(files(f"{folder}/out")) == sorted(
        [f"_train/{name}" for name in ("dataset.json", "labels.txt", "rejected.csv")]
        + [shard.name for shard in summary.shards]
        + [f"_train/index/{shard.name.replace('.tfrecord', '.jsonl')}" for shard in summary.shards]
    )
    run(folder, output_path=f"{folder}/fresh/train", input_dict=data.beside(prefix, "labels.txt"), **changes)
    assert data.records_of(prefix) == data.records_of(f"{folder}/fresh/train")


@pytest.mark.slow
def test_an_update_of_the_flowers(run, shared_data, tmp_path):
    shutil.copytree(shared_data / "flowers", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    rows = [line.split(",") for line in (tmp_path / "all.csv").read_text().splitlines()]
    dictionary = {"input_dict": tmp_path / "dict.txt"}
    data.write_manifest(tmp_path, rows[7:], "m.csv")
    flags = {"input_path": tmp_path / "m.csv", **dictionary}
    assert run(tmp_path, **flags).counters["embedded"] == 693
    assert run(tmp_path, **flags).counters["embedded"] == 0

    for number in range(100, 107):
        shutil.copyfile(tmp_path / rows[number + 400][0], tmp_path / rows[number][0])
        rows[number + 100][1] = "tulips"
    data.write_manifest(tmp_path, rows[:-7], "m.csv")
    assert run(tmp_path, **flags).counters["embedded"] == 14
    run(tmp_path, output_path=tmp_path / "fresh/train", **flags)
    assert data.records_of(tmp_path / "out/train") == data.records_of(tmp_path / "fresh/train")


def test_work_is_reused_only_under_the_settings_that_made_it(run, tmp_path):
    data.write_images(tmp_path, 4)
    other = save_tiny_model(tmp_path / "other", seed=1)

    def embedded(**flags):
        return run(tmp_path, **flags).counters["embedded"]

    assert embedded() == 4
    assert embedded(records="both", resize=16, batch_size=2) == 0
    assert embedded(records="both", resize=8) == 0
    assert {record["width"][0] for record in data.records_of(tmp_path / "out/train")} == {8}
    assert embedded(fresh=True) == 4
    assert embedded(preprocess="classic") == 4
    assert embedded(preprocess="classic", model=other) == 4


def test_work_follows_the_image_when_the_manifest_spells_it_otherwise(run, tmp_path):
    data.write_images(tmp_path, 4)
    run(tmp_path)
    assert run(tmp_path, input_path=tmp_path / "images").counters["reused"] == 4


def test_a_dictionary_or_fresh_renumbers_the_labels(run, tmp_path):
    data.write_images(tmp_path, 2, labels=("dog", "cat"))
    (tmp_path / "dict.txt").write_text("emu\ndog\ncat\n")
    assert run(tmp_path, records="image", input_dict=tmp_path / "dict.txt").labels == ["emu", "dog", "cat"]
    assert run(tmp_path, records="image").labels == ["emu", "dog", "cat"]
    assert run(tmp_path, records="image", fresh=True).labels == ["cat", "dog"]


def flip(path):
    content = bytearray(storage.read(path))
    content[len(content) // 2] ^= 1
    storage.write(path, bytes(content))


def test_verify_names_each_damaged_shard_and_a_rerun_fixes_them(run, folder, capsys):
    data.write_images(folder, 40)
    prefix = f"{folder}/out/train"
    run(folder, num_shards=5)
    whole = finished_files(f"{folder}/out")
    assert main(["verify", prefix]) == 0

    flipped, cut, missing, indexed, sound = data.shard_paths(prefix)
    flip(flipped)
    storage.write(cut, storage.read(cut)[:-40])
    storage.delete(missing)
    flip(Prefix.parse(prefix).index(os.path.basename(indexed)))
    capsys.readouterr()
    assert main(["verify", prefix]) == 1
    printed = capsys.readouterr().out
    for path, words in (
        (flipped, "damaged: its CRC32C"),
        (cut, "damaged: it has"),
        (missing, "missing"),
        (indexed, "whole, but"),
    ):
        assert f"{os.path.basename(path)}: {words}" in printed
    assert os.path.basename(sound) not in printed

    assert 0 < run(folder, num_shards=5).counters["embedded"] < 40
    repaired = finished_files(f"{folder}/out")
    assert [name for name in whole if repaired[name] != whole[name]] == ["_train/dataset.json"]
    storage.write(f"{prefix}-00007-of-00009.tfrecord.gz", b"")
    assert main(["verify", prefix]) == 1
    assert "train-00007-of-00009.tfrecord.gz: stray" in capsys.readouterr().out


def test_only_our_own_files_are_touched(run, folder):
    data.write_images(folder, 3)
    neighbours = [
        "train2-00000-of-00001.tfrecord.gz",
        "train-old-00000-of-00001.tfrecord.gz",
        "_train/notes.txt",
    ]
    for name in [*neighbours, "train-test-00000-of-00002.tfrecord.gz"]:
        storage.write(f"{folder}/out/{name}", b"theirs")
    before = files(f"{folder}/out")
    with pytest.raises(InputError, match=r"train-test-00000-of-00002.*--overwrite"):
        run(folder)
    assert files(f"{folder}/out") == before

    summary = run(folder, overwrite=True)
    assert [
        name for name, content in sorted(files(f"{folder}/out").items()) if content == b"theirs"
    ] == sorted(neighbours)
    assert "train2-00000" in summary.warnings[0]


@pytest.mark.parametrize("full_at", ["/parts/", "/all-00000", "/dataset.json"])
def test_a_full_disk_leaves_the_earlier_data_set_as_it_was(run, tmp_path, monkeypatch, full_at):
    data.write_images(tmp_path, 3)
    run(tmp_path)
    before = finished_files(tmp_path / "out")
    data.write_images(tmp_path, 5)
    replace = os.replace

    def failing(source, target):
        if full_at in target:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(JobError, match=r"No space left.*Free some space"):
        patch.setattr(os, "replace", failing)
        run(tmp_path)
    assert finished_files(tmp_path / "out") == before
    assert run(tmp_path).counters["embedded"] == (2 if full_at == "/parts/" else 0)


@pytest.mark.parametrize("moment", ["save", "write_shard", "begin", "take_steps", "end"])
def test_of_two_jobs_on_one_prefix_the_newer_wins(run, tmp_path, monkeypatch, moment):
    data.write_images(tmp_path, 4)
    data.write_manifest(tmp_path, [("images/0.jpg", "newer")], "newer.csv")
    module = {"save": saving, "write_shard": writing}.get(moment, swap)
    step = getattr(module, moment)

    def overtaken(*args):
        if moment == "take_steps" and not args[1]:
            return step(*args)
        monkeypatch.setattr(module, moment, step)
        run(tmp_path, input_path=tmp_path / "newer.csv", records="image")
        return step(*args)

    monkeypatch.setattr(module, moment, overtaken)
    with pytest.raises(JobError, match=r"A newer job has taken over|is not its own"):
        run(tmp_path)
    # A swap that was decided is finished by the newer job, which then keeps its label ids.
    earlier = ["cat", "dog", "fox"] if moment in ("take_steps", "end") else []
    assert data.summary_of(tmp_path / "out/train")["labels"] == [*earlier, "newer"]
    assert [record["label"] for record in data.records_of(tmp_path / "out/train")] == [[len(earlier)]]
    assert main(["verify", f"{tmp_path}/out/train"]) == 0
    assert not (tmp_path / "out/_train/tmp").exists()


def test_an_overtaken_job_stops_before_it_has_embedded_everything(run, tmp_path, monkeypatch):
    data.write_images(tmp_path, 40)
    saved, step = [], saving.save

    def overtaken(batch, job, settings):
        swap.claim(job.prefix, "newer")
        saved.append(batch)
        return step(batch, job, settings)

    monkeypatch.setattr(saving, "save", overtaken)
    monkeypatch.setattr(saving, "_SECONDS_BETWEEN_CHECKS", 0)
    with pytest.raises(JobError, match="A newer job has taken over"):
        run(tmp_path, batch_size=2)
    assert len(saved) <= 2


def test_a_run_clears_the_shards_that_failed_runs_staged_and_keeps_their_parts(folder):
    prefix = Prefix.parse(f"{folder}/train")
    for path in (prefix.staged("failed", "a"), f"{prefix.parts}/a"):
        storage.write(path, b"")
    swap.claim(prefix, "next")
    assert sorted(files(prefix.tmp)) == ["parts/a", "token"]


def test_an_older_job_leaves_a_running_newer_one_its_files(tmp_path):
    prefix = Prefix.parse(tmp_path / "train")
    swap.claim(prefix, "newer")
    for path in (prefix.staged("older", "a"), prefix.staged("newer", "a"), f"{prefix.parts}/a"):
        storage.write(path, b"")
    with pytest.raises(JobError, match="newer job"):
        ownership.check_claim(prefix, "older")
    assert sorted(files(prefix.tmp)) == ["newer/a", "parts/a", "token"]


@pytest.mark.parametrize("first_attempt", ["fails midway", "succeeds"])
def test_bundles_that_run_again_lose_and_duplicate_nothing(run, tmp_path, monkeypatch, first_attempt):
    """Every bundle runs twice, as on Dataflow, where only the last attempt's output counts."""
    from apache_beam.runners.portability.fn_api_runner import fn_runner

    data.write_images(tmp_path, 100)
    (tmp_path / "images/3.jpg").write_bytes(b"")
    flags = {"num_shards": 3, "batch_size": 8, "split": "70/30"}
    expected = run(tmp_path, output_path=tmp_path / "once/train", **flags)
    data.write_manifest(tmp_path, [(f"images/{n}.jpg", "cat") for n in range(50)], "half.csv")
    run(tmp_path, input_path=tmp_path / "half.csv", **flags)

    writes, failures, rehearsing = [], [], []
    for module, name in ((saving, "write_part"), (writing, "write_shard"), (swap, "_take")):
        step = getattr(module, name)

        def flaky(*args, name=name, step=step):
            result = step(*args)
            writes.append(name)
            due = rehearsing and writes.count(name) >= 2 and name not in failures
            if first_attempt == "fails midway" and due:
                failures.append(name)
                raise ConnectionError("the worker was lost")
            return result

        monkeypatch.setattr(module, name, flaky)

    rehearse = fn_runner.FnApiRunner._run_bundle_multiple_times_for_testing

    def attempt(*args):
        rehearsing.append(True)
        try:
            rehearse(*args)
        except Exception as error:
            assert "the worker was lost" in str(error)
        rehearsing.clear()

    monkeypatch.setattr(fn_runner.FnApiRunner, "_run_bundle_multiple_times_for_testing", attempt)
    summary = run(tmp_path, beam_args=["--direct_runner_bundle_repeat=1"], **flags)
    assert len(failures) == (3 if first_attempt == "fails midway" else 0)
    assert writes.count("write_shard") > len(summary.shards)
    assert (summary.records, summary.rejected, summary.shards) == (99, 1, expected.shards)
    assert main(["verify", f"{tmp_path}/out/train"]) == 0
    assert not (tmp_path / "out/_train/tmp").exists()
