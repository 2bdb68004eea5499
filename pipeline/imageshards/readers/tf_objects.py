"""Images with their boxes or class masks, as Keras's detectors and segmenters take them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from imageshards.formats import detection
from imageshards.readers.selection import NO_LABEL, Selection

_LABEL, _CROWD = f"{detection.OBJECT}class/label", f"{detection.OBJECT}is_crowd"


def _class_mask(record: Any, selection: Selection) -> Any:
    data = tf.io.parse_single_example(record, {detection.CLASS_MASK: tf.io.FixedLenFeature([], tf.string)})
    mask = tf.io.decode_png(data[detection.CLASS_MASK], 1)
    mask = tf.image.resize(mask, selection.shape[:2], "nearest") if selection.resizes else mask
    return tf.ensure_shape(tf.cast(mask[..., 0], tf.int32), selection.shape[:2])


def _boxes(record: Any, image: Any, room: int) -> dict[str, Any]:
    """Corners in pixels and classes from 0, without the crowds, and padded to `room` objects."""
    kinds = dict.fromkeys(detection.CORNERS, tf.float32) | dict.fromkeys((_LABEL, _CROWD), tf.int64)
    lists = {
        name: tf.io.FixedLenSequenceFeature([], kind, allow_missing=True) for name, kind in kinds.items()
    }
    parsed = tf.io.parse_single_example(record, lists)
    size = tf.cast(tf.gather(tf.shape(image), [1, 0, 1, 0]), tf.float32)
    boxes = tf.stack([parsed[name] for name in detection.CORNERS], axis=1) * size
    boxes, labels = (tf.boolean_mask(values, parsed[_CROWD] == 0) for values in (boxes, parsed[_LABEL] - 1))
    spare = room - tf.shape(labels)[0]
    return {
        "boxes": tf.ensure_shape(tf.pad(boxes, [[0, spare], [0, 0]], constant_values=NO_LABEL), [room, 4]),
        "labels": tf.ensure_shape(tf.pad(labels, [[0, spare]], constant_values=NO_LABEL), [room]),
    }


def examples(
    records: tf.data.Dataset, selection: Selection, batch_size: int | None, columns: Callable[[Any], Any]
) -> tf.data.Dataset:
    spec, about = selection.objects, selection.dataset.summary.objects
    assert spec and about

    @tf.autograph.experimental.do_not_convert
    def example(record: Any) -> tuple[Any, ...]:
        data = tf.io.parse_single_example(record, {detection.IMAGE: tf.io.FixedLenFeature([], tf.string)})
        image = (
            tf.cast(tf.io.decode_jpeg(data[detection.IMAGE], 3, dct_method="INTEGER_ACCURATE"), tf.float32)
            / 255
        )
        if selection.resizes:
            image = tf.clip_by_value(tf.image.resize(image, selection.shape[:2], antialias=True), 0, 1)
        target = _boxes(record, image, max(about["most_in_a_record"], 1)) if spec.boxes else {}
        if spec.class_mask:
            target["class_mask"] = _class_mask(record, selection)
        return (
            tf.ensure_shape(image, selection.shape),
            target if spec.boxes else target["class_mask"],
            *columns(record),
        )

    found = records.map(example, tf.data.AUTOTUNE)
    if not batch_size:
        return found
    return found.ragged_batch(batch_size) if selection.columns else found.batch(batch_size)
