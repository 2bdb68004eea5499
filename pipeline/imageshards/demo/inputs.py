"""The demo's images and manifest, with the faults that real data has."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from imageshards import storage
from imageshards.demo import drawings
from imageshards.errors import InputError

MANIFEST, NEW = "all.csv", "new"
_MARK = ".imageshards-demo"
_OF_EACH = 24
_WRONG_LABELS = {("fish", 3): "boat", ("house", 7): "flower", ("balloon", 11): "fish"}


@dataclass(frozen=True)
class DemoFile:
    name: str
    label: str
    split: str
    data: bytes


def _jpeg(image: Image.Image, scale: float = 1, quality: int = 92) -> bytes:
    buffer = io.BytesIO()
    image.resize((round(image.width * scale), round(image.height * scale))).save(
        buffer, "JPEG", quality=quality
    )
    return buffer.getvalue()


def _files() -> list[DemoFile]:
    kinds = [(label, number) for number in range(_OF_EACH) for label in drawings.LABELS]
    pictures = {kind: drawings.scene(*kind) for kind in kinds}
    rows = [
        (
            _WRONG_LABELS.get(kind, kind[0]),
            "train" if kind[1] < 16 else "validation" if kind[1] < 20 else "test",
            _jpeg(picture),
        )
        for kind, picture in pictures.items()
    ]
    rows += [
        ("boat", "test", _jpeg(pictures["boat", 2], 0.6, 80)),  # a leak from the train split
        ("house", "train", _jpeg(pictures["flower", 5])),  # the same bytes, under another label
        ("balloon", "train", _jpeg(pictures["balloon", 1], 0.75, 60)),
        ("house", "train", _jpeg(drawings.stray())),
        ("fish", "train", _jpeg(pictures["fish", 0])[:1500]),  # a download that was cut short
    ]
    return [DemoFile(f"images/{number:03d}.jpg", *row) for number, row in enumerate(rows)]


def _write_if_changed(path: str, data: bytes) -> None:
    """An untouched file keeps its time, so a second run reuses its embedding."""
    if not storage.exists(path) or storage.read(path) != data:
        storage.write(path, data)


def write_inputs(folder: str) -> int:
    """Returns the number of images. Never writes among files that are not the demo's own."""
    mark = storage.join(folder, _MARK)
    if Path(folder).is_file() or (os.path.isdir(folder) and not storage.exists(mark) and os.listdir(folder)):
        raise InputError(
            f"{folder} is there already, and is not the demo's. Name a new folder: imageshards demo DIR"
        )
    storage.write(mark, b"")
    files = _files()
    for file in files:
        _write_if_changed(storage.join(folder, file.name), file.data)
    for label in drawings.LABELS:  # for the classifier, which has seen none of these
        _write_if_changed(storage.join(folder, NEW, f"a-{label}.jpg"), _jpeg(drawings.scene(label, _OF_EACH)))
    lines = ["image_uri,split,label", *(f"{file.name},{file.split},{file.label}" for file in files)]
    storage.write(storage.join(folder, MANIFEST), "".join(line + "\n" for line in lines).encode())
    return len(files)
