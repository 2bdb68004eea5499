"""A record as a model takes it, in NumPy."""

import contextlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from imageshards.errors import JobError
from imageshards.readers.pictures import stored_image, stored_values
from imageshards.readers.selection import NO_LABEL, Selection, targets_of
from imageshards.records import Record
from imageshards.rows import Unusable


def label_of(selection: Selection, record: Record) -> np.ndarray:
    """An int64 id, a float32 multi-hot row, or one or several float32 targets."""
    summary = selection.dataset.summary
    if summary.targets:
        return np.array(targets_of(record, summary.targets), np.float32).squeeze()
    if not summary.multi_label:
        return np.array(max(record.label_ids, default=NO_LABEL), np.int64)
    row = np.zeros(len(summary.labels), np.float32)
    row[list(record.label_ids)] = 1
    return row


@contextlib.contextmanager
def _reading(record: Record) -> Iterator[None]:
    try:
        yield
    except Unusable as problem:
        raise JobError(f"The image stored for {record.uri} cannot be read: {problem.detail}.") from problem


def picture_of(selection: Selection, record: Record) -> Image.Image:
    """An 8-bit image at its stored size, with the data set's number of channels."""
    assert record.image and selection.dataset.summary.image
    with _reading(record):
        image = stored_image(record.image, selection.dataset.summary.image["encoding"])
    return image if len(image.getbands()) == selection.shape[2] else image.convert("RGB")


def _resized(image: Image.Image, selection: Selection) -> np.ndarray:
    height, width, _ = selection.shape
    size = (width or image.width, height or image.height)
    return np.asarray(image if size == image.size else image.resize(size, Image.Resampling.BILINEAR))


def _planes(selection: Selection, record: Record) -> list[np.ndarray]:
    """Each channel by itself, since Pillow holds floats in no other way."""
    assert record.image
    values = stored_values(record.image, "raw")
    values = values / np.float32(255) if values.dtype == np.uint8 else values
    channels = np.minimum(np.arange(selection.shape[2] or 0), values.shape[2] - 1)
    return [_resized(Image.fromarray(np.ascontiguousarray(values[..., c])), selection) for c in channels]


def input_of(selection: Selection, record: Record, channels_first: bool = False) -> np.ndarray:
    """A float32 embedding, or an image [H, W, C] or [C, H, W] in [0, 1]."""
    if selection.feature == "embedding":
        assert record.embedding is not None
        return record.embedding.copy()
    assert record.image
    # Pillow would weigh the colours by a fourth channel, as if it were alpha.
    if record.image.dtype != "uint8" or selection.shape[2] not in (1, 3) or record.image.depth not in (1, 3):
        return np.stack(_planes(selection, record), axis=0 if channels_first else 2)
    pixels = np.atleast_3d(_resized(picture_of(selection, record), selection))
    values = np.ascontiguousarray(pixels.transpose(2, 0, 1) if channels_first else pixels).astype(np.float32)
    values /= 255
    return values
