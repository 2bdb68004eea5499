from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import imageshards
from imageshards import storage
from report.browsing import browsers
from support import data
from support.reports import report_of

LABELS = ("<script>alert(1)</script>", '=SUM(A1), "x"', "fox")


def _member(kind, number):
    """Its class's picture, with a pattern of its own."""
    own = np.random.default_rng(1000 + number).integers(0, 256, (8, 8, 3), np.uint8)
    return Image.blend(data.picture(kind, (160, 120)), Image.fromarray(own).resize((160, 120)), 0.25)


@pytest.fixture(scope="session")
def faulty(tmp_path_factory, tiny_model):
    """A data set with one of each fault, and its report. Images 0 to 59 train, and 60 to 95 test."""
    folder = tmp_path_factory.mktemp("faulty")
    files = {f"{n}.jpg": data.encoded(_member(n % 3, n), quality=92) for n in range(96)}
    rows = [(f"{n}.jpg", "train" if n < 60 else "test", LABELS[(n + (n == 30)) % 3]) for n in range(96)]
    extras = {
        "same.jpg": (files["0.jpg"], "train", LABELS[0]),
        "conflict.jpg": (files["1.jpg"], "train", LABELS[2]),
        "leak.jpg": (data.encoded(_member(2, 2).resize((96, 72)), quality=80), "test", LABELS[2]),
        "<img src=x onerror=alert(2)>.png": (data.encoded(_member(0, 3), "PNG"), "train", ""),
        "stray.jpg": (data.encoded(data.picture(77, (160, 120))), "train", ""),
        "<b>broken.jpg": (b"<html>", "train", LABELS[2]),
    }
    for name, (content, split, label) in extras.items():
        files[name] = content
        rows.append((name, split, label))
    for name, content in files.items():
        storage.write(f"{folder}/in/{name}", content)
    manifest = data.write_manifest(folder / "in", [("image_uri", "split", "label"), *rows])
    prefix = f"{folder}/out/pets"
    imageshards.run(input_path=manifest, output_path=prefix, model=tiny_model)
    found = report_of(prefix)
    return SimpleNamespace(folder=folder, prefix=prefix, rows=rows, labels=LABELS, found=found)


@pytest.fixture(scope="module")
def browser():
    yield from browsers()
