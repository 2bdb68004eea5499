import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from imageshards.cli.main import main
from imageshards.training import folder as folders
from imageshards.training import train
from support.stored import write_labelled

NAMES = ["ash", "elm", "oak"]


def blobs(count, seed):
    """Three classes that overlap, in features of very different scales."""
    centres, random = np.random.default_rng(0).standard_normal((3, 24)) / 3, np.random.default_rng(seed)
    labels = random.integers(0, 3, count)
    return (centres[labels] + random.standard_normal((count, 24))) * np.geomspace(1, 9, 24) + 5, labels[
        :, None
    ]


def trained(tmp_path, parts, labels=NAMES, **more):
    assert (
        main(["train", str(write_labelled(tmp_path / "d", parts, labels, **more)), str(tmp_path / "head")])
        == 0
    )
    return json.loads((tmp_path / "head/metrics.json").read_text()), folders.read(str(tmp_path / "head")).head


@pytest.mark.parametrize("rows_in_memory", [100_000, 500])
def test_it_equals_scikit_learn_and_is_calibrated_in_memory_or_streamed(
    tmp_path, monkeypatch, rows_in_memory, capsys
):
    monkeypatch.setattr(train, "ROWS_IN_MEMORY", rows_in_memory)
    parts = {"train": blobs(3000, 1), "test": blobs(4000, 2)}
    metrics, head = trained(tmp_path, parts)
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV()).fit(
        parts["train"][0], parts["train"][1].ravel()
    )
    vectors, labels = parts["test"][0], parts["test"][1].ravel()
    assert metrics["accuracy"] >= peer.score(vectors, labels) - 0.005 and metrics["calibration_error"] < 0.04
    predicted = head.outputs(vectors.astype(np.float32)).argmax(axis=1)
    assert metrics["labels"]["elm"] == {
        "precision": pytest.approx((labels[predicted == 1] == 1).mean()),
        "recall": pytest.approx((predicted[labels == 1] == 1).mean()),
        "records": (labels == 1).sum(),
    }
    assert "95% interval" in (printed := capsys.readouterr().out) and "taken for" in printed
    assert sorted(path.suffix for path in (tmp_path / "head").iterdir()) == [
        "",
        ".json",
        ".json",
        ".safetensors",
    ]


def test_the_test_split_has_no_say_in_the_head(tmp_path):
    heads = [trained(tmp_path / str(n), {"train": blobs(200, 1), "test": blobs(50, n)})[1] for n in (2, 3)]
    assert np.array_equal(heads[0].weights, heads[1].weights)


def test_several_labels(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((900, 6))
    answers = [np.flatnonzero([x[0] > 0, x[1] > 0, x[0] <= 0]) for x in vectors]
    metrics, _ = trained(tmp_path, {"train": (vectors, answers)})
    assert (metrics["task"], metrics["scored_on"]) == ("labels", "cross-validation") and metrics[
        "accuracy"
    ] > 0.9


def test_numeric_targets_with_gaps(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((400, 6))
    prices = 35_000 + 9000 * vectors[:, :1] + 100 * np.random.default_rng(1).standard_normal((400, 1))
    prices[0] = np.nan
    metrics, _ = trained(tmp_path, {"train": (vectors, prices)}, (), targets=["price"])
    assert metrics["r2"] > 0.999 and 60 < metrics["mean_absolute_error"] < 110
    assert metrics["left_out"] == {"unlabelled": 1}


@pytest.mark.parametrize(
    ("answers", "words"),
    [([[]] * 9, "has a label"), ([[1]] * 9, "two labels or more"), ([[0], [1]] + [[]] * 7, "needs 5")],
)
def test_what_cannot_be_learnt_is_refused(tmp_path, capsys, answers, words):
    prefix = write_labelled(tmp_path / "d", {"train": (np.eye(9), answers)}, NAMES)
    assert main(["train", str(prefix), str(tmp_path / "head")]) == 2 and words in capsys.readouterr().err


def test_a_folder_of_the_users_is_not_written_into(tmp_path, capsys):
    prefix = write_labelled(tmp_path / "d", {"train": blobs(30, 1)}, NAMES)
    assert main(["train", str(prefix), str(tmp_path)]) == 2 and "not empty" in capsys.readouterr().err


def test_only_its_own_unchanged_files_are_replaced(tmp_path, capsys):
    command = [
        "train",
        str(write_labelled(tmp_path / "d", {"train": blobs(30, 1)}, NAMES)),
        f"{tmp_path}/head",
    ]
    assert main(command) == main(command) == 0
    (metrics := tmp_path / "head/metrics.json").write_text('{"loss": 0.1}')
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
    assert metrics.read_text() == '{"loss": 0.1}'
    assert main([*command, "--overwrite"]) == 0 and "accuracy" in metrics.read_text()


def test_it_is_scored_on_another_data_set_whose_labels_have_other_ids(tmp_path, capsys):
    (vectors, labels), model = blobs(400, 2), {"fingerprint": "a", "precision": "float32"}
    learnt = write_labelled(tmp_path / "train", {None: blobs(600, 1)}, NAMES, model=model)
    other = write_labelled(tmp_path / "eval", {None: (vectors, 2 - labels)}, NAMES[::-1], model=model)
    command = ["train", str(learnt), str(tmp_path / "head"), "--eval_path"]
    assert main([*command, str(other)]) == 0
    metrics = json.loads((tmp_path / "head/metrics.json").read_text())
    head = folders.read(str(tmp_path / "head")).head
    right = head.outputs(vectors.astype(np.float32)).argmax(axis=1) == labels.ravel()
    assert (metrics["accuracy"], metrics["records"], metrics["training_records"]) == (right.mean(), 400, 600)

    write_labelled(tmp_path / "alien", {None: (vectors, labels)}, NAMES, model=model | {"fingerprint": "b"})
    write_labelled(tmp_path / "birds", {None: (vectors, labels)}, ["emu", "owl", "tit"], model=model)
    for name, words in (
        ("train", "to train on"),
        ("alien", "fingerprint b"),
        ("birds", "none of the labels"),
    ):
        assert main([*command, str(tmp_path / name)]) == 2 and words in capsys.readouterr().err
