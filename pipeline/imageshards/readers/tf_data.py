"""`imageshards.load`: a data set as a `tf.data.Dataset`."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from more_itertools import constrained_batches

from imageshards import storage
from imageshards.columns import MISSING, element_type
from imageshards.errors import InputError
from imageshards.formats import detection
from imageshards.formats.framing import read_records
from imageshards.formats.tfrecord import EXACT, serialise
from imageshards.output import Shard
from imageshards.output.summary import record_spec
from imageshards.readers.dataset import Dataset
from imageshards.readers.selection import (
    NO_LABEL,
    Feature,
    ImageSize,
    Selection,
    Unlabelled,
    check_positive,
    select,
)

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


def _object_examples(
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


_SHARDS_AT_ONCE = 8
_RECORDS_A_STEP = 128
_BYTES_A_STEP = 4 << 20


def load(
    prefix: str | os.PathLike[str],
    split: str | None = None,
    *,
    batch_size: int | None = 32,
    shuffle: bool = False,
    repeat: bool = False,
    seed: int | None = None,
    feature: Feature | None = None,
    image_size: ImageSize | None = None,
    unlabelled: Unlabelled = "skip",
    columns: Sequence[str] = (),
    version: int | None = None,
) -> tf.data.Dataset:
    """The data set at `prefix`, in any format, as `(inputs, labels)` for Keras's `fit`.

    Inputs are float32: embeddings, or images in [0, 1]. Labels are int64 ids, or float32 multi-hot rows if
    any record has several, or the float32 targets of --target_column. The result has `label_names`.
    With objects, labels are `{"boxes", "labels"}`, padded with -1; with class masks alone, the masks.

    Args:
        split: "train", "validation", "test" or "all". Required if the data set has splits.
        batch_size: None gives single examples.
        shuffle: a new order in each epoch, drawn from `seed`. Otherwise the order is that of the shards.
        repeat: go on for ever.
        feature: "embedding" or "image". By default embeddings, if the records have them.
        image_size: resize images to this side, or to (height, width).
        unlabelled: "skip" records with no label, or "keep" them with the label -1 (multi-hot: all zeros;
            a target: NaN). A data set with no label at all is read whole.
        columns: kept columns to give as well, as `(inputs, labels, {name: values})`.
        version: an earlier version that is kept. By default the current one.
    """
    if batch_size is not None:
        check_positive("batch_size", batch_size)
    if repeat not in (True, False):
        raise InputError(f"repeat must be True or False, not {repeat!r}. For a count, use .repeat(count).")
    selection = select(prefix, split, feature, image_size, unlabelled, columns, version)
    if batch_size is not None:
        selection.require_one_shape(", or batch_size=None")

    records = _serialised(selection, shuffle, seed)
    if selection.skips:
        records = records.batch(_RECORDS_A_STEP).map(partial(_only_labelled, selection)).unbatch()
    records = records.apply(tf.data.experimental.assert_cardinality(selection.count))
    if shuffle:
        records = records.shuffle(selection.shuffle_buffer(), seed)
    if repeat:
        records = records.repeat()

    examples = _examples(records, selection, batch_size, repeat).prefetch(tf.data.AUTOTUNE)
    examples.label_names = selection.label_names
    return examples


def _examples(
    records: tf.data.Dataset, selection: Selection, batch_size: int | None, repeat: bool
) -> tf.data.Dataset:
    if selection.objects:
        examples = _object_examples(records, selection, batch_size, partial(_columns, selection))
    elif selection.feature == "image":
        examples = records.map(partial(_image_example, selection), tf.data.AUTOTUNE)
        if batch_size:
            examples = examples.ragged_batch(batch_size) if selection.columns else examples.batch(batch_size)
    else:  # parsing a whole batch in one step is several times faster
        examples = records.batch(batch_size or _RECORDS_A_STEP)
        examples = examples.map(partial(_embedding_batch, selection), tf.data.AUTOTUNE)
        if not batch_size:
            count = tf.data.INFINITE_CARDINALITY if repeat else selection.count
            examples = examples.unbatch().apply(tf.data.experimental.assert_cardinality(count))
    return examples


def _reader(dataset: Dataset, shards: Sequence[Shard]) -> Callable[[Any], tf.data.Dataset]:
    """Gives a shard's serialised Examples, by its number."""

    def generated(steps: Callable[[Dataset, Shard], Iterator[Any]], shape: list[Any], number: Any) -> Any:
        spec = tf.TensorSpec(shape, tf.string)
        return tf.data.Dataset.from_generator(
            lambda n: steps(dataset, shards[n]), args=(number,), output_signature=spec
        )

    if storage.is_shared(dataset.prefix.folder) or dataset.summary.output_format != "tfrecord":
        # Through our own client, for the same credentials and retries as the job had.
        return lambda number: generated(_steps, [None], number).prefetch(2).unbatch()
    return lambda number: generated(_held_open, [2], number).flat_map(_in_file)


def _serialised(selection: Selection, shuffle: bool, seed: int | None) -> tf.data.Dataset:
    if not shuffle:
        return tf.data.Dataset.range(len(selection.shards)).flat_map(
            _reader(selection.dataset, selection.shards)
        )
    strands, sizes = [], []
    for shards in selection.strands():
        at_once = 1 if shards[0].appended else min(len(shards), _SHARDS_AT_ONCE)
        numbers = tf.data.Dataset.range(len(shards)).shuffle(len(shards), seed)
        strands.append(
            numbers.interleave(_reader(selection.dataset, shards), at_once, num_parallel_calls=at_once)
        )
        sizes.append(sum(shard.records for shard in shards))
    weights = [size / sum(sizes) for size in sizes]
    return tf.data.Dataset.sample_from_datasets(strands, weights, seed, rerandomize_each_iteration=True)


@tf.autograph.experimental.do_not_convert
def _in_file(path_and_kind: Any) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(path_and_kind[0], path_and_kind[1])


def _held_open(dataset: Dataset, shard: Shard) -> Iterator[list[str]]:
    """A name for the shard's file that no update can give to another, and its compression."""

    def hold(path: str) -> Iterator[list[str]]:
        with storage.open_read(path) as file:
            is_gzip = os.pread(file.fileno(), 3, 0) == b"\x1f\x8b\x08"
            yield [f"/dev/fd/{file.fileno()}", "GZIP" if is_gzip else ""]

    return dataset.read(shard, hold)


def _steps(dataset: Dataset, shard: Shard) -> Iterator[list[bytes]]:
    """A shard of any format as serialised Examples, many at a time."""
    if dataset.summary.output_format == "tfrecord":
        examples = dataset.read(shard, read_records)
    else:
        spec = record_spec(dataset.summary)
        if spec.objects:  # `load` gives no masks of single objects
            spec = dataclasses.replace(spec, objects=dataclasses.replace(spec.objects, masks=False))
        examples = (serialise(record, spec) for record in dataset.records(shard))
    return map(list, constrained_batches(examples, _BYTES_A_STEP, strict=False))


def _parse(records: Any, **features: Any) -> dict[str, Any]:
    """A batch's features, with `label` padded to [N, most labels + 1] by `NO_LABEL`."""
    label = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True, default_value=NO_LABEL)
    parsed: dict[str, Any] = tf.io.parse_example(records, {"label": label, **features})
    return parsed | {"label": tf.pad(parsed["label"], [[0, 0], [0, 1]], constant_values=NO_LABEL)}


@tf.autograph.experimental.do_not_convert
def _only_labelled(selection: Selection, records: Any) -> Any:
    if selection.dataset.summary.targets:
        return tf.boolean_mask(records, ~tf.reduce_any(tf.math.is_nan(_targets(selection, records)), axis=1))
    return tf.boolean_mask(records, tf.reduce_max(_parse(records)["label"], axis=1) > NO_LABEL)


def _targets(selection: Selection, records: Any) -> Any:
    """float32 [N, targets]."""
    names = selection.dataset.summary.targets
    return tf.cast(tf.stack([_column(records, name, "float64") for name in names], axis=1), tf.float32)


def _labels(selection: Selection, records: Any, padded: Any) -> Any:
    summary = selection.dataset.summary
    if summary.targets:
        targets = _targets(selection, records)
        return targets if len(summary.targets) > 1 else targets[:, 0]
    if summary.multi_label:
        return tf.reduce_max(tf.one_hot(padded, len(summary.labels)), axis=1)
    return tf.reduce_max(padded, axis=1)


def _column(records: Any, name: str, kind: str) -> Any:
    """A list is ragged."""
    scalar = element_type(kind) or kind
    stored, missing = (tf.string, "") if scalar in ("string", "bytes") else (tf.int64, 0)
    if scalar == "float64":
        name, missing = name + EXACT, np.array(MISSING[scalar]).view(np.int64).item()
    feature = tf.io.RaggedFeature(stored) if scalar != kind else tf.io.FixedLenFeature([], stored, missing)
    values = tf.io.parse_example(records, {name: feature})[name]
    if scalar == "float64":
        return tf.ragged.map_flat_values(tf.bitcast, values, tf.float64)
    return tf.cast(values, tf.bool) if scalar == "bool" else values


def _columns(selection: Selection, records: Any) -> tuple[dict[str, Any], ...]:
    """Nothing, or the third part of a batch."""
    columns = {name: _column(records, name, kind) for name, kind in selection.columns.items()}
    return (columns,) if columns else ()


@tf.autograph.experimental.do_not_convert
def _embedding_batch(selection: Selection, records: Any) -> tuple[Any, ...]:
    parsed = _parse(records, embedding=tf.io.FixedLenFeature(selection.shape, tf.float32))
    return parsed["embedding"], _labels(selection, records, parsed["label"]), *_columns(selection, records)


@tf.autograph.experimental.do_not_convert
def _image_example(selection: Selection, record: Any) -> tuple[Any, ...]:
    form = selection.dataset.summary.image or {}
    sides = dict.fromkeys(("height", "width", "depth"), tf.io.FixedLenFeature([], tf.int64))
    parsed = _parse(record[None], image_raw=tf.io.FixedLenFeature([], tf.string), **sides)
    data = parsed["image_raw"][0]
    if form["encoding"] == "jpeg":
        # The accurate transform is Pillow's too, so both readers give the same pixels.
        image = tf.io.decode_jpeg(data, selection.shape[2], dct_method="INTEGER_ACCURATE")
    else:
        image = tf.reshape(tf.io.decode_raw(data, form["dtype"]), [parsed[name][0] for name in sides])
        if form["shape"][2] is None:
            image = tf.gather(image, tf.minimum([0, 1, 2], tf.shape(image)[2] - 1), axis=2)
    image = tf.cast(image, tf.float32) / (255 if form["dtype"] == "uint8" else 1)
    if selection.resizes:
        image = tf.image.resize(image, selection.shape[:2], antialias=True)
        image = tf.clip_by_value(image, 0, 1) if form["dtype"] == "uint8" else image
    return (
        tf.ensure_shape(image, selection.shape),
        _labels(selection, record[None], parsed["label"])[0],
        *_columns(selection, record),
    )
