"""Data sets of given vectors, written with no job and no model."""

import numpy as np

from imageshards import storage
from imageshards.formats import FORMATS
from imageshards.output import Prefix, Shard, Split, Summary
from imageshards.output.summary import to_json
from imageshards.records import Record, RecordSpec


def _record(uri, vector, answer, targets):
    if not targets:
        return Record(uri, tuple(map(int, answer)), vector.astype(np.float32), None)
    columns = {name: None if np.isnan(x) else float(x) for name, x in zip(targets, answer, strict=True)}
    return Record(uri, (), vector.astype(np.float32), None, columns=columns)


def write_labelled(path, parts, labels=(), targets=(), output_format="tfrecord", model=None):
    """`parts` has each split's vectors and answers: label ids or targets, a row each. URIs are `SPLIT/N`."""
    prefix, writer, shards, splits = Prefix.parse(path), FORMATS[output_format], [], []
    multi_label = not targets and any(len(ids) > 1 for _, answers in parts.values() for ids in answers)
    columns = dict.fromkeys(targets, "float64")
    for split, (vectors, answers) in parts.items():
        spec = RecordSpec(list(labels), multi_label, vectors.shape[1], columns=columns)
        name = f"{prefix.stem(split)}-00000-of-00001"
        records = [_record(f"{split}/{n}", vector, answers[n], targets) for n, vector in enumerate(vectors)]
        with storage.create(prefix.shard(name + writer.suffix)) as file:
            writer.write(file, records, spec, name)
        shards.append(Shard(name + writer.suffix, split, len(vectors), 0, 0))
        lacking = sum(None in r.columns.values() if targets else not r.label_ids for r in records)
        counts = np.bincount([label for r in records for label in r.label_ids], minlength=len(labels))
        splits.append(Split(split, len(vectors), lacking, counts.tolist()))
    summary = Summary(
        records=sum(shard.records for shard in shards),
        rejected=0,
        labels=list(labels),
        multi_label=multi_label,
        model={"source": "none", "dimension": spec.dimension, **(model or {})},
        output_format=output_format,
        columns=columns,
        targets=list(targets),
        splits=splits,
        shards=shards,
    )
    storage.write(prefix.summary, to_json(summary))
    return path


def write_vectors(path, vectors_by_split, output_format):
    """The record `SPLIT/N` has the label "even" or "odd"."""
    parts = {split: (v, np.arange(len(v))[:, None] % 2) for split, v in vectors_by_split.items()}
    return write_labelled(path, parts, ["even", "odd"], output_format=output_format)
