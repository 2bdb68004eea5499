import gzip
import os
import zlib
from collections import Counter

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imageshards
from imageshards import InputError, JobError, models, storage
from imageshards.images import FilePicture, ModelInput
from imageshards.launch import launch
from support import data
from support.models import save_function


def embedded_alone(model, path):
    prepared = models.prepare(model)
    engine = models.load_engine(prepared, "tensorflow", 1)
    return lambda uri: engine.submit(
        [FilePicture((path / uri).read_bytes()).model_input(ModelInput(32))]
    ).result()[0]


def test_the_2017_recipes_label_rules_and_counters(run, tmp_path, monkeypatch):
    data.write_images(tmp_path, 4)
    (tmp_path / "images/bad.jpg").write_text("not an image")
    (tmp_path / "dict.txt").write_text("dog\n\ncat\n")
    (tmp_path / "all.csv").write_text(
        "images/0.jpg,cat,dog\nimages/1.jpg,wolf,CAT\n\nimages/2.jpg,wolf\nimages/3.jpg\n"
        "images/bad.jpg,dog\n=gone.jpg,dog\n,dog\n"
    )
    results = []
    make = launch._pipeline

    def recording(options):
        pipeline = make(options)
        start = pipeline.run
        pipeline.run = lambda: results.append(start()) or results[0]
        return pipeline

    monkeypatch.setattr(launch, "_pipeline", recording)
    summary = run(tmp_path, input_dict=tmp_path / "dict.txt")

    prefix = tmp_path / "out/train"
    labels = {uri: record.get("label") for uri, record in data.by_uri(prefix).items()}
    assert labels == {"images/0.jpg": [0, 2], "images/1.jpg": [2], "images/2.jpg": None, "images/3.jpg": None}
    assert [(r["image_uri"], r["line"], r["reason"]) for r in data.rejections_of(prefix)] == [
        ("images/bad.jpg", "6", "not_an_image"),
        ("'=gone.jpg", "7", "not_found"),
        ("", "8", "invalid_uri"),
    ]
    assert (tmp_path / "out/_train/labels.txt").read_text() == "dog\n\ncat\n"
    assert summary.unknown_labels == {"wolf": 2}
    assert summary.counters == {
        "csvRowsCount": 7,
        "labelsCount": 5,
        "skippedEmptyLine": 1,
        "invalid_file_name": 1,
        "unknown_label": 2,
        "unlabeled_image": 2,
        "existingFile": 5,
        "nonExistingFile": 1,
        "errorCount": 1,
        "incompatible_image": 1,
        "embedding_good": 4,
        "embedding_bad": 0,
        "model_loads": 1,
        "embedded": 4,
        "reused": 0,
    }
    metrics = Counter()
    for counter in results[0].metrics().query()["counters"]:
        assert counter.key.metric.namespace == "main"
        metrics[counter.key.metric.name] += counter.committed
    assert metrics == Counter(summary.counters)


def test_shards_are_shuffled_single_gzip_members_that_dataset_json_describes(run, tmp_path):
    data.write_images(tmp_path, 12)
    summary = run(tmp_path, num_shards=40)
    count = len(summary.shards)
    assert 1 < count <= 12
    assert sorted(os.listdir(tmp_path / "out")) == ["_train"] + [
        f"train-{n:05}-of-{count:05}.tfrecord.gz" for n in range(count)
    ]
    assert sorted(os.listdir(tmp_path / "out/_train")) == [
        "dataset.json",
        "index",
        "labels.txt",
        "rejected.csv",
    ]
    for shard in data.summary_of(tmp_path / "out/train")["shards"]:
        content = (tmp_path / "out" / shard["name"]).read_bytes()
        assert (shard["bytes"], shard["crc32c"]) == (len(content), google_crc32c.value(content))
        assert shard["records"] > 0
        assert zlib.decompressobj(31).decompress(content) == gzip.decompress(content)
    order = [record["image_uri"] for record in data.records_of(tmp_path / "out/train")]
    assert (
        sorted(order)
        == sorted(f"images/{n}.jpg" for n in range(12))
        != order
        != [f"images/{n}.jpg" for n in range(12)]
    )


@pytest.mark.parametrize(
    ("flags", "processes"),
    [
        ({"batch_size": 7, "engine": "tensorflow", "records": "both"}, 1),
        ({"beam_args": ["--direct_running_mode=multi_threading", "--direct_num_workers=3"]}, 1),
        (
            {
                "beam_args": [
                    "--runner=DirectRunner",
                    "--direct_running_mode=multi_processing",
                    "--direct_num_workers=2",
                ]
            },
            2,
        ),
    ],
    ids=["small batches", "threads", "processes"],
)
def test_an_embedding_is_its_own_images_whatever_shares_its_batch(
    run, tmp_path, tiny_model, flags, processes
):
    data.write_images(tmp_path, 600)
    for number in range(0, 600, 25):
        (tmp_path / f"images/{number}.jpg").write_bytes(data.encoded(data.picture(number))[:-200])
    summary = run(tmp_path, **flags)
    assert (summary.records, summary.rejections) == (576, {"truncated": 24})
    assert 1 <= summary.counters["model_loads"] <= processes
    alone = embedded_alone(tiny_model, tmp_path)
    records = data.records_of(tmp_path / "out/train")
    assert min(data.cosine(record["embedding"], alone(record["image_uri"])) for record in records) >= 0.9999
    assert data.cosine(records[0]["embedding"], records[1]["embedding"]) < 0.99

    run(tmp_path, output_path=tmp_path / "plain/train", records="image")
    assert [r["image_uri"] for r in data.records_of(tmp_path / "plain/train")] == [
        r["image_uri"] for r in records
    ]


def test_an_image_that_the_model_cannot_embed_is_rejected_alone(run, tmp_path):
    import tensorflow as tf

    data.write_images(tmp_path, 3)
    data.picture(0).point(lambda value: 0).save(tmp_path / "images/1.jpg")
    model = save_function(tmp_path / "model", lambda images: 1 / tf.reduce_mean(images, [1, 2]), 32)
    summary = run(tmp_path, model=model)
    assert (summary.records, summary.rejections, summary.counters["embedding_bad"]) == (
        2,
        {"bad_embedding": 1},
        1,
    )


def test_too_many_rejections_fail_the_job_and_keep_its_work(run, tmp_path):
    data.write_images(tmp_path, 30)
    for number in range(11):
        (tmp_path / f"images/{number}.jpg").write_bytes(b"") if number < 2 else (
            tmp_path / f"images/{number}.jpg"
        ).unlink()
    with pytest.raises(JobError, match=r"11 of 30 rows .* commonest reason is not_found \(9\)"):
        run(tmp_path)
    prefix = tmp_path / "out/train"
    assert len(data.rejections_of(prefix, "failed-rejected.csv")) == 11
    assert os.listdir(tmp_path / "out") == ["_train"]
    assert not (tmp_path / "out/_train/dataset.json").exists()

    assert run(tmp_path, max_failure_ratio=0.5).counters["embedded"] == 0
    assert not (tmp_path / "out/_train/failed-rejected.csv").exists()


@pytest.mark.parametrize(("text", "words"), [("gone.jpg,cat\n", "not usable.*not_found"), ("\n", "no rows")])
def test_an_input_with_no_usable_row_fails(run, tmp_path, text, words):
    (tmp_path / "all.csv").write_text(text)
    with pytest.raises(JobError, match=words):
        run(tmp_path, records="image")


def test_image_records_need_no_model_and_hold_the_files_own_bytes(run, tmp_path):
    data.write_images(tmp_path, 2)
    summary = run(tmp_path, records="image", model="there is no such model")
    assert (summary.model, summary.counters["model_loads"]) == (None, 0)
    assert data.by_uri(tmp_path / "out/train")["images/1.jpg"] == {
        "image_uri": "images/1.jpg",
        "label": [1],
        "image_raw": (tmp_path / "images/1.jpg").read_bytes(),
        "height": [40],
        "width": [48],
        "depth": [3],
    }


def test_splits_come_from_the_input_and_then_from_the_flag(run, tmp_path):
    data.write_images(tmp_path, 1)
    rows = [("TEST", "images/0.jpg", "cat")] + [(f"{n}/../images/0.jpg", "dog") for n in range(5)]
    data.write_manifest(tmp_path, rows)
    summary = run(tmp_path, records="image")
    assert [(split.name, split.records) for split in summary.splits] == [("train", 5), ("test", 1)]
    assert "5 rows name no split" in summary.warnings[0]
    summary = run(tmp_path, records="image", split="0/100")
    assert [shard.name for shard in summary.shards] == [
        f"train-{s}-00000-of-00001.tfrecord.gz" for s in ("validation", "test")
    ]
    assert len(data.records_of(tmp_path / "out/train")) == 6


def test_label_ids_are_the_same_in_every_split_and_any_file_name_is_kept(run, tmp_path):
    names = ["train/ant/a.jpg", "train/bee/b.jpg", os.fsdecode(b"val/bee/caf\xe9.jpg")]
    for name in names:
        storage.write(f"{tmp_path}/in/{name}", data.encoded(data.picture(0)))
    for _ in range(2):
        summary = run(tmp_path, input_path=tmp_path / "in", records="image")
    (record,) = data.records_of(tmp_path / "out/train", "validation")
    assert (record["label"], record["image_uri"], summary.counters["reused"]) == (
        [1],
        f"{tmp_path}/in/{names[2]}",
        3,
    )


def test_a_model_that_cannot_be_had_fails_before_anything_is_written(run, tmp_path):
    data.write_images(tmp_path, 1)
    with pytest.raises(InputError, match="resnet50"):
        run(tmp_path, model="resnet5")
    assert not (tmp_path / "out").exists()


CELLS = st.sampled_from(
    ["images/0.jpg", "images/1.jpg", "cut.jpg", "empty.jpg", "gone.jpg", "images", '"open', "ftp://b/a.jpg"]
)


@settings(max_examples=8)
@given(
    rows=st.lists(st.tuples(CELLS, st.sampled_from(["", "cat", "cat,dog", '"a\nb"'])), max_size=25),
    cut=st.integers(1, 900),
)
def test_every_row_is_one_record_or_one_rejection(tmp_path_factory, rows, cut):
    folder = tmp_path_factory.mktemp("rows")
    data.write_images(folder, 2)
    (folder / "cut.jpg").write_bytes(data.encoded(data.picture(0), quality=99)[:cut])
    (folder / "empty.jpg").touch()
    rows = [
        ("images/0.jpg", "cat"),
        *((uri, "" if '"' in uri else labels) for uri, labels in rows),
        ("images/1.jpg", ""),
    ]
    (folder / "all.csv").write_text(
        "".join(f"{uri}.jpg,{labels}\n".replace(".jpg.jpg", ".jpg") for uri, labels in rows)
    )
    imageshards.run(
        input_path=folder / "all.csv", output_path=f"{folder}/", records="image", max_failure_ratio=1
    )
    kept = [record["image_uri"] for record in data.records_of(folder / "data")]
    rejected = data.rejections_of(folder / "data")
    assert Counter(kept) == Counter(uri for uri, _ in rows if uri.startswith("images/"))
    assert len({row["line"] for row in rejected}) == len(rejected) == len(rows) - len(kept)


def test_many_large_images_are_never_in_memory_together(run, tmp_path, monkeypatch):
    from imageshards.steps import process
    from imageshards.steps.cores import threads

    side = 600
    (tmp_path / "large.png").write_bytes(data.encoded(data.picture(0, (side, side)), "PNG"))
    data.write_manifest(tmp_path, [("large.png",)] * 40)
    monkeypatch.setattr(threads, "BYTES_FOR_A_CORE", 1 << 20)
    monkeypatch.setattr(threads, "_pool_for", threads.Pool)
    monkeypatch.setattr(process, "threads_for", lambda processes: 4)
    held = []
    dispatch = threads.Pool.dispatch
    monkeypatch.setattr(threads.Pool, "dispatch", lambda p: (held.append(sum(p.used.values())), dispatch(p)))
    assert run(tmp_path, records="image", image_encoding="raw").records == 40
    assert np.max(held) < 2 * (4 << 20) + 2 * side * side * 8 < 40 * side * side * 3
