import json

import numpy as np
import pytest

from imageshards.cli.main import main
from imageshards.formats import FORMATS
from imageshards.readers import Dataset
from imageshards.readers.search import nearest
from support.stored import write_vectors


@pytest.mark.parametrize("output_format", FORMATS)
def test_it_finds_what_comparing_every_record_finds(tmp_path, output_format):
    random = np.random.default_rng(0)
    sizes = {"train": 4500 if output_format == "webdataset" else 9000, "test": 50}  # several reads of a shard
    vectors = {split: random.standard_normal((n, 4)) * random.random((n, 1)) for split, n in sizes.items()}
    query = vectors["test"][7] = vectors["train"][-1]
    dataset = Dataset.open(write_vectors(tmp_path / "a", vectors, output_format))

    cosines = {
        f"{split}/{n}": vector @ query / np.linalg.norm(vector) / np.linalg.norm(query)
        for split in sizes
        for n, vector in enumerate(vectors[split])
    }
    hits = nearest(dataset, query, 25)
    assert [hit.image_uri for hit in hits] == sorted(cosines, key=lambda uri: -cosines[uri])[:25]
    for hit in hits:
        split, number = hit.image_uri.split("/")
        assert (hit.split, hit.labels) == (split, [("even", "odd")[int(number) % 2]])
        assert hit.score == pytest.approx(cosines[hit.image_uri], abs=1e-5)


def test_an_embedding_with_no_direction_is_never_a_hit(tmp_path):
    vectors = np.array([[0, 0], [np.nan, 1], [-2, 0], [np.inf, 1], [3, 0]])
    dataset = Dataset.open(write_vectors(tmp_path / "a", {"train": vectors}, "parquet"))
    hits = nearest(dataset, np.array([5.0, 0]), 100)
    assert [(hit.image_uri, hit.score) for hit in hits] == [("train/4", 1), ("train/2", -1)]


def test_the_command_finds_an_image_itself_first(faulty, capsys):
    command = ["search", faulty.prefix, "--image", f"{faulty.folder}/in/62.jpg"]
    assert main([*command, "--json"]) == 0
    hits = json.loads(capsys.readouterr().out)
    best = {"image_uri": "62.jpg", "score": pytest.approx(1, abs=1e-4), "labels": ["fox"], "split": "test"}
    assert (len(hits), hits[0]) == (10, best)
    assert main([*command, "--top", "1"]) == 0
    assert capsys.readouterr().out == "1.0000  test  fox  62.jpg\n"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--text", "a fox"], "siglip_base"),
        (["--text", " "], "nothing to search for"),
        (["--image", "absent.jpg"], "absent.jpg cannot be read"),
        (["--image", __file__], "not_an_image"),
        (["--image", "a.jpg", "--top", "0"], "--top must be"),
    ],
)
def test_a_query_that_cannot_be_answered_says_why(faulty, capsys, flags, words):
    assert main(["search", faulty.prefix, *flags]) == 2
    assert words in capsys.readouterr().err
