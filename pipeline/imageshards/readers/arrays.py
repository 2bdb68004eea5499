"""`imageshards.load_arrays` and `imageshards.iter_arrays`: the records in NumPy, without TensorFlow."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from imageshards.errors import JobError
from imageshards.readers.examples import input_of, label_of
from imageshards.readers.selection import Feature, ImageSize, Selection, Unlabelled, check_positive, select
from imageshards.rows import Value


@dataclass(frozen=True, eq=False)
class Arrays:
    """Records, one to a row."""

    inputs: np.ndarray  # float32: embeddings [N, D], or images [N, H, W, C] in [0, 1]
    # int64 ids [N]; float32 multi-hot rows [N, len(label_names)]; or float32 targets, [N] if there is one
    labels: np.ndarray
    image_uris: list[str]
    label_names: list[str]  # by id, or the targets' names
    columns: dict[str, list[Value]] = field(default_factory=dict)  # those of --keep_columns


def load_arrays(
    prefix: str | os.PathLike[str],
    split: str | None = None,
    *,
    feature: Feature | None = None,
    image_size: ImageSize | None = None,
    unlabelled: Unlabelled = "skip",
    version: int | None = None,
) -> Arrays:
    """A whole split in memory, in the order of the shards. The arguments are those of `load`."""
    selection = select(prefix, split, feature, image_size, unlabelled, version=version)
    selection.require_one_shape()
    (arrays,) = _batches(selection, selection.count)
    return arrays


def iter_arrays(
    prefix: str | os.PathLike[str],
    split: str | None = None,
    *,
    batch_size: int = 32,
    feature: Feature | None = None,
    image_size: ImageSize | None = None,
    unlabelled: Unlabelled = "skip",
    version: int | None = None,
) -> Iterator[Arrays]:
    """The same rows as `load_arrays`, a batch at a time, for data that does not fit in memory."""
    check_positive("batch_size", batch_size)
    selection = select(prefix, split, feature, image_size, unlabelled, version=version)
    selection.require_one_shape()
    return _batches(selection, batch_size)


def _batches(selection: Selection, size: int) -> Iterator[Arrays]:
    dataset, summary = selection.dataset, selection.dataset.summary
    every = (record for shard in selection.shards for record in dataset.records(shard))
    records = filter(selection.takes, every)
    shape = [side or 0 for side in selection.shape]
    names = selection.label_names
    label_shape = [len(names)] if summary.multi_label or len(summary.targets) > 1 else []
    label_type = np.float32 if summary.multi_label or summary.targets else np.int64
    for start in range(0, selection.count, size):
        rows = min(size, selection.count - start)
        inputs, labels = np.empty((rows, *shape), np.float32), np.empty((rows, *label_shape), label_type)
        batch = Arrays(inputs, labels, [], names, {name: [] for name in summary.columns})
        for row, record in enumerate(islice(records, rows)):
            inputs[row], labels[row] = input_of(selection, record), label_of(selection, record)
            batch.image_uris.append(record.uri)
            for name, values in batch.columns.items():
                values.append(record.columns[name])
        if len(batch.image_uris) < rows or (start + rows == selection.count and next(records, None)):
            raise JobError(
                f"The labels at {dataset.prefix} are not those of dataset.json. Run its job again."
            )
        yield batch
