"""A labelled grid of sample images, as a PNG or as a TensorBoard image summary."""

import io
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

from PIL import Image, ImageDraw, ImageFont, ImageOps

from imageshards import storage
from imageshards.errors import InputError
from imageshards.formats.framing import framed
from imageshards.formats.protos import Event
from imageshards.images.drawing import with_annotations
from imageshards.output import Shard
from imageshards.readers.dataset import Dataset
from imageshards.readers.pictures import Pictures
from imageshards.records import Record

_SIDE, _CAPTION, _GAP = 160, 22, 8
_COLUMNS, _IMAGES = 6, 24
_RECORDS_LOOKED_AT = 2000


def _sample(pictures: Pictures, shards: Sequence[Shard]) -> list[tuple[Record, str | None]]:
    """Some of the first records, taking the labels in turns."""
    by_label: dict[tuple[int, ...], list[tuple[Record, str | None]]] = defaultdict(list)
    for record, place in islice(chain.from_iterable(map(pictures.located, shards)), _RECORDS_LOOKED_AT):
        labels = record.label_ids
        if (labels in by_label or len(by_label) < _IMAGES) and len(by_label[labels]) < _IMAGES:
            by_label[labels].append((record, place))
    return [item for turn in zip_longest(*by_label.values()) for item in turn if item]


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 13)  # it has more scripts than Pillow's own
    except OSError:
        return ImageFont.load_default(13)


def draw_grid(dataset: Dataset, shards: Sequence[Shard], image_root: str | None) -> Image.Image:
    pictures = Pictures(dataset, image_root)
    sample = _sample(pictures, shards)
    previews = ((record, pictures.find(record, place, _SIDE)[0]) for record, place in sample)
    found = list(islice(((record, preview) for record, preview in previews if preview), _IMAGES))
    if not found:
        why = pictures.storage_failure or f"{sample[0][0].uri} and the others are not where they were."
        raise InputError(
            f"The records hold no images, and the originals cannot be read: {why} "
            "Give --image_root, the folder that their paths start from."
        )
    found.sort(key=lambda item: (not item[0].label_ids, item[0].label_ids))
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    size = min(len(found), _COLUMNS) * across + _GAP, math.ceil(len(found) / _COLUMNS) * down + _GAP
    grid = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(grid), _font()
    for number, (record, preview) in enumerate(found):
        left, top = _GAP + number % _COLUMNS * across, _GAP + number // _COLUMNS * down
        cell = ImageOps.pad(
            with_annotations(preview.image, record), (_SIDE, _SIDE), Image.Resampling.NEAREST, "#eeeeee"
        )
        grid.paste(cell, (left, top))
        names = zip(record.label_ids, dataset.names(record.label_ids), strict=True)
        # With the id, which stays legible where the font lacks the name's script.
        caption = ", ".join(name if name == str(i) else f"{i}: {name}" for i, name in names) or "no label"
        caption = "".join(filter(str.isprintable, caption[:60]))
        while draw.textlength(caption, font) > _SIDE:
            caption = caption[:-2] + "…"
        draw.text((left, top + _SIDE + 4), caption, "black", font)
    return grid


def as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def write_image_summary(image: Image.Image, tag: str, folder: str) -> None:
    """Adds an event file to a TensorBoard log folder."""
    now = time.time()
    picture = {"height": image.height, "width": image.width, "colorspace": 3, "png": as_png(image)}
    value = {"tag": tag.encode(errors="replace").decode(), "image": picture}
    events = (
        Event(wall_time=now, file_version="brain.Event:2"),
        Event(wall_time=now, summary={"value": [value]}),
    )
    path = storage.join(folder, f"events.out.tfevents.{now:.6f}.imageshards")
    storage.write(path, b"".join(framed(event.SerializeToString()) for event in events))
