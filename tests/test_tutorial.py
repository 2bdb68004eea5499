"""docs/tutorial.md, run as it is written."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import data
from support.models import prepare_or_skip
from support.pages import copy_flowers, run

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
COMMANDS = [shlex.split(text.replace("\\\n", "")) for text in re.findall(r"```sh\n(.*?)```", PAGE, re.S)]
ENDINGS = {
    section.partition("\n")[0]: re.findall(r"```python\n(.*?)```", section, re.S)
    for section in PAGE.split("\n### With ")[1:]
}
pytestmark = pytest.mark.slow
PREFIX, PHOTOS_A_LABEL = "out/flowers", 50
UNDER_TWO_LABELS = "15922772266_1167a06620.jpg"


def executed(blocks):
    names = {}
    exec("\n".join(blocks), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def followed(shared_data, tmp_path_factory):
    """Some of the flowers, after the page's commands."""
    prepare_or_skip("resnet50")
    source, folder = shared_data / "flowers/photos", tmp_path_factory.mktemp("tutorial")
    copy_flowers(shared_data, folder / "photos", PHOTOS_A_LABEL)
    for label in ("roses", "tulips"):
        shutil.copy(source / label / UNDER_TWO_LABELS, folder / "photos" / label)
    shutil.copyfile(max((source / "sunflowers").iterdir()), folder / "new.jpg")
    with contextlib.chdir(folder):
        return SimpleNamespace(folder=folder, printed=list(map(run, COMMANDS)))


@pytest.fixture(autouse=True)
def in_a_copy(followed, tmp_path, monkeypatch):
    shutil.copytree(followed.folder / "out", tmp_path / "out")
    shutil.copy(followed.folder / "new.jpg", tmp_path)
    (tmp_path / "photos").symlink_to(followed.folder / "photos")
    monkeypatch.chdir(tmp_path)


def test_the_commands_do_what_the_page_says(followed):
    _, report, _, search, trained, _, exported = followed.printed
    assert "1 picture has copies whose labels disagree" in report
    assert "--edits " in report and float(re.search(r"Accuracy ([0-9.]+)%", trained)[1]) >= 75
    assert "new.jpg,sunflowers," in (followed.folder / "predictions.csv").read_text()
    assert float(re.search(r"images \(([0-9.]+)%", exported)[1]) >= 99
    summary = data.summary_of(PREFIX)
    assert summary["counters"]["embedded"] == 0
    assert summary["records"] + summary["rejections"]["excluded"] == 5 * PHOTOS_A_LABEL + 2
    assert [line.split()[2] for line in search.splitlines()].count("sunflowers") >= 3


def test_pytorch_learns_the_same_from_every_format():
    pytest.importorskip("torch").set_num_threads(1)  # its idle threads spin, and other tests share the cores
    training, _ = ENDINGS["PyTorch"]
    whole = executed(ENDINGS["PyTorch"])
    assert whole.accuracy >= 0.75 and whole.prediction == "sunflowers"
    for output_format in ("webdataset", "tfrecord"):
        run([*COMMANDS[0], "--output_format", output_format])
        summary, trained = data.summary_of(PREFIX), executed([training])
        assert (summary["output_format"], summary["counters"]["embedded"]) == (output_format, 0)
        assert trained.accuracy == whole.accuracy
        assert trained.classifier.weight.equal(whole.classifier.weight)


def test_the_hugging_face_ending(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    whole = executed(ENDINGS["Hugging Face `datasets`"])
    assert whole.accuracy >= 0.75 and whole.prediction == "sunflowers"
