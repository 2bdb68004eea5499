import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imageshards
from imageshards import storage
from imageshards.cli.main import main
from imageshards.formats import FORMATS
from imageshards.inputs.containers import parquet
from imageshards.records import Record, RecordSpec
from imageshards.report.checks import classifier, space
from support import data, web
from support.reports import report_of

GROUPS = [{"0.jpg", "same.jpg"}, {"1.jpg", "conflict.jpg"}, {"2.jpg", "leak.jpg"}]
GROUPS.append({"3.jpg", "<img src=x onerror=alert(2)>.png"})
FILES = dict.fromkeys(("edits", "files"))


def groups_of(found):
    return sorted(({one["image_uri"] for one in group["records"]} for group in found["duplicates"]), key=min)


def words_of(found):
    return " ".join([*(line["text"] for line in found["verdict"]), *found["notes"], *found["samples"]])


def write_shard(prefix, labels, vectors):
    records = (Record(f"{n}.jpg", tuple(labels[n]), vector, None) for n, vector in enumerate(vectors))
    with storage.create(f"{prefix}-00000-of-00001.tfrecord.gz") as file:
        FORMATS["tfrecord"].write(file, records, RecordSpec(), "a")
    return prefix


def test_duplicates_with_their_conflicts_and_leaks(faulty):
    assert groups_of(faulty.found) == GROUPS
    flags = {
        min(one["image_uri"] for one in group["records"]): (
            group["exact"],
            group["label_conflict"],
            group["split_leak"],
        )
        for group in faulty.found["duplicates"]
    }
    assert flags == {
        "0.jpg": (True, False, False),
        "1.jpg": (True, True, False),
        "2.jpg": (False, False, True),
        "3.jpg": (False, False, False),  # a copy with no label contradicts nothing
    }
    assert faulty.found["headline"] == "2 problems to fix before training"


def test_wrong_labels_and_outliers_come_first(faulty):
    labels, found = faulty.labels, faulty.found
    assert {(s["image_uri"], s["label"], s["suggested"]) for s in found["suspect_labels"]} == {
        ("30.jpg", labels[1], labels[0]),
        ("conflict.jpg", labels[2], labels[1]),
    }
    assert found["outliers"][0]["image_uri"] == "stray.jpg"


def test_accuracy_is_that_of_the_held_out_split(faulty):
    result = faulty.found["classifier"]
    assert (result["method"], result["splits"], result["accuracy"]) == ("held_out", ["test"], 1)
    assert result["confusion"] == np.diag([12, 12, 13]).tolist()
    assert faulty.found["rejections"] == {"not_an_image": 1}
    assert faulty.found["samples"] == faulty.found["notes"] == []


def test_images_are_found_without_the_index_or_after_a_move(faulty, tmp_path):
    shutil.copytree(faulty.folder / "out", tmp_path / "out", ignore=shutil.ignore_patterns("index"))
    assert report_of(tmp_path / "out/pets") | FILES == faulty.found | FILES

    shutil.rmtree(tmp_path / "out/_pets")
    found = report_of(tmp_path / "out/pets")
    assert (found["images_not_read"], groups_of(found)) == (101, GROUPS[:2])
    assert "--image_root" in words_of(found)
    assert groups_of(report_of(tmp_path / "out/pets", image_root=str(faulty.folder / "in"))) == GROUPS


def test_the_command_can_skip_the_originals(faulty, tmp_path, capsys):
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    assert main(["report", f"{tmp_path}/out/pets", "--skip_originals"]) == 0
    printed = capsys.readouterr().out
    assert "101 images were not read" in printed and "2 records are copies" in printed
    assert printed.strip().endswith(f"{tmp_path}/out/_pets/report.html")
    assert main(["report", f"{tmp_path}/nothing"]) == 2


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_stored_images_need_no_originals(faulty, tmp_path, encoding):
    shutil.copytree(faulty.folder / "in", tmp_path / "in")
    prefix = tmp_path / "out/pets"
    settings = {"records": "image", "image_encoding": encoding, "resize": "64x64"}
    imageshards.run(input_path=tmp_path / "in/all.csv", output_path=prefix, **settings)
    shutil.rmtree(tmp_path / "in")
    found = report_of(prefix)
    assert groups_of(found) == GROUPS
    assert (found["classifier"], found["suspect_labels"], found["outliers"]) == (None, [], [])
    assert "no embeddings" in words_of(found)
    assert b"data:image/webp" in storage.read(data.beside(prefix, "report.html"))


@pytest.mark.parametrize("output_format", ["parquet", "webdataset"])
def test_every_format_gives_the_same_findings(faulty, tmp_path, output_format):
    shutil.copytree(faulty.folder / "out", tmp_path / "out")
    settings = data.summary_of(faulty.prefix)["settings"]
    imageshards.run(**settings | {"output_path": tmp_path / "out/pets", "output_format": output_format})
    found, own = report_of(tmp_path / "out/pets"), {"run_id": None, **FILES}
    assert found | own == faulty.found | own


def test_originals_on_the_web_are_read_under_the_jobs_rules(tiny_model, tmp_path):
    with web.Site({f"{n}.jpg": data.encoded(data.picture(n % 15)) for n in range(16)}) as site:
        manifest = data.write_manifest(tmp_path, [(f"{site.url}/{name}", "a") for name in site.files])
        rules = {"allow_private_hosts": True, "connections_per_host": 2}
        imageshards.run(input_path=manifest, output_path=tmp_path / "out/a", model=tiny_model, **rules)
        del site.files["3.jpg"]
        site.delay, site.most_open = 0.02, 0
        found = report_of(tmp_path / "out/a")
    assert groups_of(found) == [{f"{site.url}/0.jpg", f"{site.url}/15.jpg"}]
    assert (found["images_not_read"], site.most_open) == (1, 2)


def test_originals_inside_a_parquet_file_are_read_in_order(tiny_model, tmp_path, monkeypatch):
    images = [{"bytes": data.encoded(data.picture(n % 39)), "path": None} for n in range(40)]
    pq.write_table(pa.table({"image": images, "label": ["a"] * 40}), tmp_path / "in.parquet")
    imageshards.run(input_path=tmp_path / "in.parquet", output_path=tmp_path / "out/a", model=tiny_model)
    passes, read = [], parquet._group_records
    monkeypatch.setattr(parquet, "_group_records", lambda *asked: passes.append(asked) or read(*asked))
    found = report_of(tmp_path / "out/a")
    assert groups_of(found) == [{f"{tmp_path}/in.parquet#{n}" for n in (0, 39)}]
    assert len(passes) <= 2  # the images and the thumbnails


def test_on_cloud_storage(bucket, tiny_model):
    manifest = data.write_images(bucket, 6)
    storage.write(f"{bucket}/images/5.jpg", data.encoded(data.picture(0), quality=95))
    imageshards.run(input_path=manifest, output_path=f"{bucket}/out/a", model=tiny_model)
    assert groups_of(report_of(f"{bucket}/out/a")) == [{"images/0.jpg", "images/5.jpg"}]
    assert b",drop," in storage.read(f"{bucket}/out/_a/accepted.csv")


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        ([[]] * 20, "no record has a label"),
        ([[0]] * 20, "only one label"),
        ([[0, 1], [1]] * 10, "several labels"),
        ([[n] for n in range(20)], "fewer than two labels have 5"),
    ],
)
def test_only_the_parts_that_apply(tmp_path, labels, why):
    found = report_of(write_shard(tmp_path / "a", labels, np.random.default_rng(0).random((20, 8))))
    assert (found["classifier"], found["suspect_labels"]) == (None, [])
    assert why in words_of(found)
    assert len(found["outliers"]) == 3


@pytest.mark.parametrize(
    ("vectors", "words"),
    [
        (np.ones((1, 8)), "fewer than 12"),
        (np.zeros((20, 300)), "19 records are copies"),
        (np.full((20, 8), np.nan), "20 embeddings hold NaN"),
        (np.arange(20.0)[:, None], "cross-validation"),
    ],
)
def test_degenerate_embeddings(tmp_path, vectors, words):
    labels = [[n % 2] for n in range(len(vectors))]
    assert words in words_of(report_of(write_shard(tmp_path / "a", labels, vectors)))


def test_copies_do_not_inflate_the_accuracy(tmp_path):
    random = np.random.default_rng(0)
    labels, vectors = random.integers(0, 2, (60, 1)).tolist(), random.standard_normal((60, 300))
    result = report_of(write_shard(tmp_path / "a", labels * 4, np.tile(vectors, (4, 1))))["classifier"]
    assert (result["method"], result["records"]) == ("cross_validation", 60)
    assert result["accuracy"] < 0.7


def test_no_password_or_signature_reaches_the_reports_files(tmp_path):
    with web.Site({f"{n}.jpg": data.encoded(data.picture(n % 2)) for n in range(3)}) as site:
        address = site.url.replace("://", "://user:hunter2@")
        uris = [f"{address}/{n}.jpg?X-Amz-Signature=hunter2" for n in range(4)]
        manifest = data.write_manifest(tmp_path, [(uri, "a") for uri in uris])
        site.files |= {f"{name}?X-Amz-Signature=hunter2": content for name, content in site.files.items()}
        imageshards.run(
            input_path=manifest, output_path=tmp_path / "a", records="image", allow_private_hosts=True
        )
        assert groups_of(report_of(tmp_path / "a")) == [{f"{site.url}/0.jpg", f"{site.url}/2.jpg"}]
    for name in ("report.html", "report.json", "accepted.csv"):
        assert b"hunter2" not in (tmp_path / "_a" / name).read_bytes()


def test_a_sampled_data_set_says_so_and_every_label_is_still_checked(tmp_path, monkeypatch):
    for name in ("BASIS_RECORDS", "REFERENCE_RECORDS", "MAP_RECORDS"):
        monkeypatch.setattr(space, name, 50)
    monkeypatch.setattr(classifier, "TRAINING_RECORDS", 100)
    random = np.random.default_rng(0)
    kinds = np.array([2] * 8 + [0, 1] * 300 + [3])  # a small class, and one too small to judge
    vectors = 2 * random.standard_normal((4, 32))[kinds] + random.standard_normal((len(kinds), 32))
    flipped = range(100, 600, 50)
    kinds[flipped] = 1 - kinds[flipped]
    found = report_of(write_shard(tmp_path / "a", kinds[:, None].tolist(), vectors))
    assert {suspect["image_uri"] for suspect in found["suspect_labels"]} == {f"{n}.jpg" for n in flipped}
    assert len(found["samples"]) == 4
    assert "leaves out 1 record" in words_of(found) and "uneven" in words_of(found)
    assert b"random sample of 50" in storage.read(data.beside(tmp_path / "a", "report.html"))
