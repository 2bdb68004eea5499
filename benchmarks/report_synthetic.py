"""Large data sets, written with no job and kept between runs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks.measure import run
from benchmarks.report_planted import KEPT
from imageshards import storage
from imageshards.formats import FORMATS
from imageshards.output import Prefix, Shard, Split, Summary
from imageshards.output.summary import to_json
from imageshards.records import Record, RecordSpec

_FOLDER = KEPT / "synthetic"
_LABELS = [f"class {label}" for label in range(10)]
_CENTRES = 0.2 * np.random.default_rng(0).standard_normal((len(_LABELS), 2048), np.float32)
_CHANGES: list[Callable[[Image.Image], Image.Image]] = [
    lambda image: image.resize((96, 72)),
    lambda image: image.crop((16, 6, 150, 108)),
    ImageOps.mirror,
    lambda image: image.rotate(90, expand=True),
]


def original(number: int) -> int:
    """One record in a hundred is a copy of the one before it."""
    return number - 1 if number % 100 == 99 else number


def is_mislabelled(number: int) -> bool:
    return number % 100 == 50


def _write(prefix: Path, count: int, record: Callable[[int], Record], model: dict[str, Any]) -> None:
    place, spec = Prefix.parse(prefix), RecordSpec(_LABELS, dimension=model["dimension"])
    shards, label_counts, size = [], [0] * len(_LABELS), count // 10

    def counted(number: int) -> Record:
        made = record(number)
        label_counts[made.label_ids[0]] += 1
        return made

    for position in range(10):
        name = f"{place.name}-{position:05d}-of-00010.parquet"
        with storage.create(place.shard(name)) as file:
            FORMATS["parquet"].write(
                file, map(counted, range(position * size, (position + 1) * size)), spec, ""
            )
        shards.append(Shard(name, None, size, Path(place.shard(name)).stat().st_size, crc32c=0))
    summary = Summary(
        records=count,
        rejected=0,
        labels=_LABELS,
        model=model,
        output_format="parquet",
        splits=[Split(None, count, 0, label_counts)],
        shards=shards,
    )
    storage.write(place.summary, to_json(summary))


def _with_image(number: int) -> Record:
    random, path = np.random.default_rng(original(number)), _FOLDER / f"images/{number // 1000}/{number}.jpg"
    colours, kind = random.integers(0, 256, (12, 16, 3), np.uint8), original(number) % len(_LABELS)
    vector = _CENTRES[kind] + random.standard_normal(2048, np.float32)
    if is_copy := number != original(number):  # its cosine to the original is about 0.85
        vector += 0.7 * random.standard_normal(2048, np.float32)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(colours).resize((160, 120), Image.Resampling.BICUBIC)
        (_CHANGES[number // 100 % len(_CHANGES)](image) if is_copy else image).save(path, quality=85)
    label = (kind + is_mislabelled(number) * (1 + number // 100 % 9)) % len(_LABELS)
    return Record(str(path), (label,), np.maximum(0, vector), None)


def _kept(name: str, count: int) -> Path:
    """Another process writes it, since those that are measured inherit this one's peak of memory."""
    prefix = _FOLDER / f"{name}-{count}/data"
    if not Path(Prefix.parse(prefix).summary).exists():
        run(["-m", __name__, name, count, prefix])
    return prefix


def with_images(count: int) -> Path:
    """2,048 floats around ten centres, and a JPEG on disk for each record."""
    return _kept("images", count)


def for_search(count: int) -> Path:
    """Random vectors that claim to be SigLIP's."""
    return _kept("search", count)


def _main(name: str, count: str, prefix: str) -> None:
    from imageshards import models

    random = np.random.default_rng(0)

    def plain(number: int) -> Record:
        return Record(f"{number}.jpg", (number % len(_LABELS),), random.random(768, np.float32), None)

    if name == "search":
        _write(Path(prefix), int(count), plain, models.prepare("siglip_base").describe())
    else:
        _write(Path(prefix), int(count), _with_image, {"source": "synthetic", "dimension": 2048})


if __name__ == "__main__":
    _main(*sys.argv[1:])
