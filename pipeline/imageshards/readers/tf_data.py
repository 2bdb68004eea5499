"""`imageshards.load`."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from more_itertools import constrained_batches

from imageshards import storage
from imageshards.columns import MISSING, element_type
from imageshards.dataset.summary import Shard
from imageshards.errors import InputError
from imageshards.formats.framing import read_records
from imageshards.formats.tfrecord import EXACT, serialise
from imageshards.readers.dataset import Dataset
from imageshards.readers.faults import explaining
from imageshards.readers.selection import (
    NO_LABEL,
    Feature,
    ImageSize,
    Selection,
    Unlabelled,
    check_positive,
    select,
)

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
) -> tf.data.Dataset:
    """The data set at `prefix`, in any format, as `(inputs, labels)` for Keras's `fit`.

    Inputs are float32: embeddings, or images in [0, 1]. Labels are int64 ids, or float32 multi-hot rows if
    any record has several, or the float32 targets of --target_column. The result has `label_names`.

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
    """
    if batch_size is not None:
        check_positive("batch_size", batch_size)
    if repeat not in (True, False):
        raise InputError(f"repeat must be True or False, not {repeat!r}. For a count, use .repeat(count).")
    selection = select(prefix, split, feature, image_size, unlabelled, columns)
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

    if selection.feature == "image":
        examples = records.map(partial(_image_example, selection), tf.data.AUTOTUNE)
        if batch_size:
            examples = examples.ragged_batch(batch_size) if selection.columns else examples.batch(batch_size)
    else:  # parsing a whole batch in one step is several times faster
        examples = records.batch(batch_size or _RECORDS_A_STEP)
        examples = examples.map(partial(_embedding_batch, selection), tf.data.AUTOTUNE)
        if not batch_size:
            count = tf.data.INFINITE_CARDINALITY if repeat else selection.count
            examples = examples.unbatch().apply(tf.data.experimental.assert_cardinality(count))
    examples = examples.prefetch(tf.data.AUTOTUNE)
    examples.label_names = selection.label_names
    return examples


def _serialised(selection: Selection, shuffle: bool, seed: int | None) -> tf.data.Dataset:
    dataset = selection.dataset
    paths = [dataset.prefix.shard(shard.name) for shard in selection.shards]
    if storage.is_shared(dataset.prefix.folder) or dataset.summary.output_format != "tfrecord":
        # Through our own client, for the same credentials and retries as the job had.
        def read(number: Any) -> tf.data.Dataset:
            steps = tf.data.Dataset.from_generator(
                lambda n: map(list, _steps(dataset, selection.shards[n])),
                args=(number,),
                output_signature=tf.TensorSpec([None], tf.string),
            )
            return steps.prefetch(2).unbatch()
    else:
        kinds = ["GZIP" if dataset.described or _is_gzip(path) else "" for path in paths]

        def read(number: Any) -> tf.data.Dataset:
            return tf.data.TFRecordDataset(tf.gather(paths, number), tf.gather(kinds, number))

    numbers = tf.data.Dataset.range(len(paths))
    if not shuffle:
        return numbers.flat_map(read)
    at_once = min(len(paths), _SHARDS_AT_ONCE)
    return numbers.shuffle(len(paths), seed).interleave(read, at_once, num_parallel_calls=at_once)


def _is_gzip(path: str) -> bool:
    return storage.read(path, 0, 3) == b"\x1f\x8b\x08"


def _steps(dataset: Dataset, shard: Shard) -> Iterator[tuple[bytes, ...]]:
    """A shard of any format as serialised Examples, many at a time."""
    with explaining(path := dataset.prefix.shard(shard.name)):
        if dataset.summary.output_format == "tfrecord":
            examples = read_records(path)
        else:
            examples = (serialise(record, dataset.summary.columns) for record in dataset.records(shard))
        yield from constrained_batches(examples, _BYTES_A_STEP, strict=False)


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
