"""A data set's labelled embeddings, as examples for a head."""

import copy
import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from more_itertools import chunked

from imageshards.errors import InputError
from imageshards.objects import OBJECT_MARK
from imageshards.output import Shard, Split, Summary
from imageshards.readers import Dataset
from imageshards.readers.embedder import Provenance
from imageshards.readers.selection import is_labelled, targets_of
from imageshards.records import Record
from imageshards.training.examples import Examples
from imageshards.training.head import Task

_BLOCK_FLOATS = 2 << 20
_log = logging.getLogger("imageshards")


def labelled_count(split: Split | None) -> int:
    return split.records - split.unlabelled if split else 0


def has_groups(summary: Summary) -> bool:
    return bool(summary.settings.get("group_column")) or summary.settings.get("objects") == "crops"


def group_number(uri: str, group: str | None) -> int:
    """The same for records with one value in --group_column, or else for the crops of one photo."""
    name = ascii(group or (uri.partition(OBJECT_MARK)[0],))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())


def _described(provenance: Provenance) -> str:
    model = provenance.model
    if "fingerprint" not in model:
        return f"an unknown model of {model['dimension']} floats"
    return (
        f"{model['source']} in {model['precision']} (fingerprint {model['fingerprint']}) with --preprocess "
        f"{provenance.preprocess}"
    )


def check_same_embeddings(ours: Provenance, dataset: Dataset, other_way: str) -> None:
    theirs = Provenance.of(dataset)
    identities = {(p.model.get("fingerprint"), p.model["dimension"], p.preprocess) for p in (ours, theirs)}
    if len(identities) > 1:
        raise InputError(
            f"{dataset.prefix} has the embeddings of {_described(theirs)}, and the head is trained on those "
            f"of {_described(ours)}. Run its job with that model and --preprocess, or {other_way}."
        )
    if "fingerprint" not in ours.model:
        _log.warning("Neither data set says which model made it, so nothing checks that it was the same one.")


def _label_ids(summary: Summary, training: Split) -> tuple[list[int], list[int]]:
    """The labels that can be learnt, and those that only other splits have."""
    totals = np.sum([split.label_counts for split in summary.splits], axis=0)
    learnt = np.flatnonzero(training.label_counts)
    return learnt.tolist(), np.setdiff1d(np.flatnonzero(totals), learnt).tolist()


class ExampleReader:
    def __init__(self, dataset: Dataset, training: Split) -> None:
        summary = dataset.summary
        self._dataset = dataset
        self.task: Task = "targets" if summary.targets else "labels" if summary.multi_label else "label"
        self.has_groups, self.has_captions = has_groups(summary), bool(summary.settings.get("caption_column"))
        self.left_out: Counter[str] = Counter()  # records, by why
        learnt, unlearnt = ([], []) if summary.targets else _label_ids(summary, training)
        self._columns = {label: column for column, label in enumerate(learnt + unlearnt)}
        self.names = summary.targets or [summary.labels[label] or str(label) for label in learnt]
        self.unlearnt_names = [summary.labels[label] or str(label) for label in unlearnt]
        if not summary.targets and len(learnt) < 2:
            raise InputError(
                f"The records of {dataset.prefix} to train on all have the label {self.names[0]!r}. "
                "A classifier needs two labels or more."
            )
        assert summary.model
        self.width = max(summary.model["dimension"], len(self._columns))

    def for_scoring(self, other: Dataset) -> "ExampleReader":
        """Reads another data set's records as answers for the same head. Labels go by their names."""
        ours, theirs = self._dataset.summary, other.summary
        counts = np.sum([split.label_counts for split in theirs.splits], axis=0)
        used = {label: theirs.labels[label] or str(label) for label in np.flatnonzero(counts).tolist()}
        if theirs.targets != ours.targets or not (ours.targets or set(used.values()) & set(self.names)):
            raise InputError(
                f"{other.prefix} has none of the labels or targets of {self._dataset.prefix}. "
                "Run its job with the same --input_dict or --target_column."
            )
        reader = copy.copy(self)
        reader._dataset, reader.has_groups = other, False
        reader.unlearnt_names = [name for name in dict.fromkeys(used.values()) if name not in self.names]
        columns = {name: column for column, name in enumerate(self.names + reader.unlearnt_names)}
        reader._columns = {label: columns[name] for label, name in used.items()}
        return reader

    def _with_groups(self, shard: Shard) -> Iterator[tuple[Record, int]]:
        """Records do not hold their group: the shard's index does."""
        dataset = self._dataset
        index = dataset.entries(shard) if dataset.summary.settings.get("group_column") else iter(())
        for record in dataset.records(shard):
            group = line.group if (line := next(index, None)) else None
            yield record, group_number(record.uri, group) if self.has_groups else 0

    def blocks(self, split: Split) -> Iterator[Examples]:
        """The answers have a column for each of `names`, and then for each of `unlearnt_names`."""
        dataset, targets = self._dataset, self._dataset.summary.targets
        shards = [shard for shard in dataset.summary.shards if shard.split == split.name]
        records = (pair for shard in shards for pair in self._with_groups(shard))
        for some in chunked(records, max(1, _BLOCK_FLOATS // self.width)):
            labelled = [(record, group) for record, group in some if is_labelled(record, targets)]
            self.left_out["unlabelled"] += len(some) - len(labelled)
            if not labelled:
                continue
            inputs = np.array([record.embedding for record, _ in labelled])
            groups = np.array([group for _, group in labelled]) if self.has_groups else None
            block = Examples(inputs, self._answers([record for record, _ in labelled]), groups)
            finite = np.isfinite(block.inputs).all(axis=1) & np.isfinite(block.answers).all(axis=1)
            self.left_out["not_finite"] += int((~finite).sum())
            if finite.any():
                yield block if finite.all() else block[finite]

    def learnable(self, block: Examples) -> Examples:
        """The examples, less the labels that the head lacks and the records that have no other."""
        if not self.unlearnt_names:
            return block
        answers = block.answers[:, : len(self.names)]
        return Examples(block.inputs, answers, block.groups)[np.flatnonzero(answers.any(axis=1))]

    def _answers(self, records: Sequence[Record]) -> np.ndarray:
        if targets := self._dataset.summary.targets:
            return np.array([targets_of(record, targets) for record in records])
        answers = np.zeros((len(records), len(self.names) + len(self.unlearnt_names)), bool)
        for row, record in enumerate(records):
            for label in record.label_ids:
                answers[row, self._columns[label]] = True
        return answers
