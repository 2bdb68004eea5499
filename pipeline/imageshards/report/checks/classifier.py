"""How well a linear classifier does on the embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from more_itertools import sliced
from sklearn.metrics import confusion_matrix
from sklearn.preprocessing import normalize

from imageshards.report.checks.catalog import RecordInfo
from imageshards.report.checks.labelling import Labelling, one_each
from imageshards.report.phases import Tracker
from imageshards.training.examples import Examples
from imageshards.training.fitting import fit
from imageshards.training.metrics import wilson_interval

TRAINING_RECORDS = 20_000
_FEWEST_HELD_OUT = 30
_HELD_OUT = ("validation", "test")
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Evaluation:
    held_out: tuple[str, ...]  # the splits that were scored; none under cross-validation
    rows: np.ndarray  # that were scored
    accuracy: float
    interval: tuple[float, float]  # 95%
    balanced_accuracy: float
    baseline: float  # the share of the commonest label
    classes: list[int]
    confusion: np.ndarray  # rows are the given labels
    sampled: bool

    @property
    def records(self) -> int:
        return len(self.rows)


def _place_in_label(labels: np.ndarray) -> np.ndarray:
    """For each record, how many before it have the same label."""
    order = np.argsort(labels, kind="stable")
    places = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.asarray(places[order.argsort()])


def _examples(points: np.ndarray, labelling: Labelling, rows: np.ndarray) -> Examples:
    groups = None if labelling.groups is None else labelling.groups[rows]
    return Examples(normalize(points[rows]), labelling.labels[rows, None] == labelling.classes, groups)


def _sample(labels: np.ndarray, training: np.ndarray) -> np.ndarray:
    """A few of each class go first, so that it misses none."""
    if len(training) <= TRAINING_RECORDS:
        return training
    training = np.random.default_rng(0).permutation(training)
    order = np.argsort(_place_in_label(labels[training]) >= 10, kind="stable")
    return np.asarray(training[order][:TRAINING_RECORDS])


def _answers(
    points: np.ndarray, labelling: Labelling, training: np.ndarray, asked: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and the labels that they get. With none `asked`, those of `training`, by cross-validation."""
    sample = _sample(labelling.labels, training)
    fitted = fit("label", _examples(points, labelling, sample), every_fold=asked is None, standardise=False)
    rows, columns = ([sample[fitted.rows]], [fitted.outputs.argmax(axis=1)]) if asked is None else ([], [])
    if asked is None:  # the rest of the records too, unless the head has learnt from their groups
        asked = np.setdiff1d(training, sample) if labelling.groups is None else sample[:0]
    for some in sliced(asked, _ROWS_AT_ONCE):
        rows.append(some)
        columns.append(fitted.head.outputs(normalize(points[some])).argmax(axis=1))
    return np.concatenate(rows), labelling.classes[np.concatenate(columns)]


def evaluate(
    points: np.ndarray, entries: Sequence[RecordInfo], labelling: Labelling, track: Tracker
) -> Evaluation:
    """No record is scored by a classifier that saw it, a copy of it, or its group."""
    labels, distinct, stand_ins = labelling.labels, labelling.distinct, labelling.stand_ins
    is_held_out = np.array([entry.is_evaluated for entry in entries])
    held_out = one_each(labelling.rows[is_held_out[labelling.rows]], stand_ins)
    training = distinct[~np.isin(distinct, stand_ins[is_held_out])]
    is_enough = len(held_out) >= _FEWEST_HELD_OUT and len(np.unique(labels[training])) > 1
    trial = (training, held_out) if is_enough else (distinct, None)
    ((rows, predicted),) = track(
        (_answers(points, labelling, *t) for t in [trial]), "Training a classifier", 1
    )
    confusion = confusion_matrix(labels[rows], predicted, labels=labelling.classes)
    right, totals = np.diag(confusion), confusion.sum(axis=1)
    splits = {entries[row].split for row in rows} if is_enough else set()
    return Evaluation(
        held_out=tuple(name for name in _HELD_OUT if name in splits),
        rows=rows,
        accuracy=float(right.sum() / len(rows)),
        interval=wilson_interval(int(right.sum()), len(rows)),
        balanced_accuracy=float(np.mean(right[totals > 0] / totals[totals > 0])),
        baseline=float(totals.max() / len(rows)),
        classes=labelling.classes.tolist(),
        confusion=confusion,
        sampled=len(trial[0]) > TRAINING_RECORDS,
    )
