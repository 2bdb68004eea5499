"""Boxes and masks: listing a COCO file of train2017's size, and writing records beside a plain script.

`python -m benchmarks.objects list|convert FILE [OUT]` runs one contender.
"""

import io
import itertools
import json
import multiprocessing
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, job
from benchmarks.measure import CORES, Cost, print_race, print_table, race, run

_IMAGES, _OBJECTS = 118_000, 860_000


def _generated(bench: Bench, images: int, most_objects: int = _OBJECTS) -> Path:
    """The photos and the objects of coco-tiny, over and over, under new names."""
    source, path = bench.data / "annotated/coco-tiny", bench.scratch / f"coco{images}/instances.json"
    if path.exists():
        return path
    real = json.loads((source / "annotations/instances_train2017.json").read_text())
    by_image = defaultdict(list)
    for one in real["annotations"]:
        by_image[one["image_id"]].append(one)
    (path.parent / "images").mkdir(parents=True)
    photos = list(zip(range(images), itertools.cycle(real["images"])))
    for number, photo in photos:
        (path.parent / f"images/{number}.jpg").symlink_to(source / "train2017" / photo["file_name"])
    objects = ((number, one) for number, photo in photos for one in by_image[photo["id"]])
    with path.open("w") as file:
        listed = [photo | {"id": number, "file_name": f"{number}.jpg"} for number, photo in photos]
        file.write(
            json.dumps({"images": listed, "categories": real["categories"]})[:-1] + ', "annotations": ['
        )
        for n, (number, one) in enumerate(itertools.islice(objects, most_objects)):
            file.write("," * bool(n) + json.dumps(one | {"id": n, "image_id": number}))
        file.write("]}")
    return path


def _example(folder: Path, photo: tuple[dict[str, Any], list[dict[str, Any]]]) -> bytes:
    import tensorflow as tf
    from PIL import Image
    from pycocotools import mask

    (about, objects), example = photo, tf.train.Example()
    features, size = example.features.feature, (about["height"], about["width"])
    features["image/encoded"].bytes_list.value.append((folder / about["file_name"]).read_bytes())
    for one in objects:
        x, y, width, height = one["bbox"]
        corners = {"xmin": x / size[1], "ymin": y / size[0], "xmax": (x + width) / size[1]}
        for name, value in (corners | {"ymax": (y + height) / size[0]}).items():
            features[f"image/object/bbox/{name}"].float_list.value.append(value)
        features["image/object/class/label"].int64_list.value.append(one["category_id"])
        pixels, png = mask.decode(mask.frPyObjects(one["segmentation"], *size)), io.BytesIO()
        Image.fromarray(pixels if one["iscrowd"] else pixels.max(axis=2)).save(png, "PNG")
        features["image/object/mask"].bytes_list.value.append(png.getvalue())
    return bytes(example.SerializeToString())


def _convert(path: str, output: str) -> None:
    """As Model Garden's converter works: the whole JSON, a process for each core, and Pillow's PNGs."""
    import tensorflow as tf

    fields, by_image = json.loads(Path(path).read_text()), defaultdict(list)
    for one in fields["annotations"]:
        by_image[one["image_id"]].append(one)
    photos = [(about, by_image[about["id"]]) for about in fields["images"]]
    with multiprocessing.get_context("fork").Pool(CORES) as pool, tf.io.TFRecordWriter(output) as writer:
        for record in pool.imap(partial(_example, Path(path).parent / "images"), photos, 8):
            writer.write(record)


def _list(path: str) -> None:
    from imageshards import Row
    from imageshards.inputs import InputSettings, open_input

    source = open_input(InputSettings(path))
    rows = (row for chunk in source.chunks() for row in source.read(chunk) if isinstance(row, Row))
    if sum(len(row.annotation.shapes or ()) for row in rows if row.annotation) != _OBJECTS:
        raise SystemExit("Objects were lost.")


def objects(bench: Bench) -> None:
    def script(count: int) -> Cost:
        return run(["-m", __name__, "convert", _generated(bench, count), bench.output()])

    contenders = {
        "a plain script": script,
        "imageshards": lambda n: job(_generated(bench, n), bench.output()),
    }
    print_race("Boxes and masks of 1,500 COCO photos", race(contenders, 1500, bench.rounds), "a plain script")
    path = _generated(bench, _IMAGES)
    cost = run(["-m", __name__, "list", path])
    row = [f"{path.stat().st_size / 1e6:.0f} MB", f"{cost.seconds:.0f} s", f"{cost.peak_gb:.2f} GB"]
    print_table(
        f"Listing {_IMAGES:,} images with {_OBJECTS:,} objects", ["file", "time", "peak memory"], [row]
    )


if __name__ == "__main__":
    _list(sys.argv[2]) if sys.argv[1] == "list" else _convert(*sys.argv[2:])
