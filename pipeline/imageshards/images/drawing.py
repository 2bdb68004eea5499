"""Boxes and masks, drawn over a picture for people to look at."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

from imageshards.images import masks
from imageshards.records import Record
from imageshards.rows import Runs


def colour_of(category: int) -> tuple[int, ...]:
    """Neighbouring ids get colours that are far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(category * 0.618034 % 1, 0.9, 1))


def _tint(picture: Image.Image, where: np.ndarray, category: int) -> None:
    strength = Image.fromarray(np.ascontiguousarray(where, np.uint8) * 110)
    picture.paste(colour_of(category), mask=strength.resize(picture.size, Image.Resampling.BOX))


def with_annotations(picture: Image.Image, record: Record) -> Image.Image:
    """`picture` is the record's image, at any size."""
    if not record.image or record.objects is None:
        return picture
    picture, width, height = picture.convert("RGB"), record.image.width, record.image.height
    if record.mask:
        ids = masks.values_in(record.mask.data)
        for category in set(np.unique(ids).tolist()) - {0, masks.IGNORED}:
            _tint(picture, ids == category, category)
    for one in record.objects:
        if one.counts:
            _tint(picture, masks.pixels_of(Runs(height, width, one.counts)), one.category)
    draw, scale = ImageDraw.Draw(picture), np.divide(picture.size, (width, height))
    for one in record.objects:
        draw.rectangle(
            (np.reshape(one.box, (2, 2)) * scale).ravel().tolist(), outline=colour_of(one.category)
        )
        for x, y, visibility in np.reshape(one.keypoints, (-1, 3)):
            if visibility:
                draw.circle((x * scale[0], y * scale[1]), 1, "white")
    return picture
