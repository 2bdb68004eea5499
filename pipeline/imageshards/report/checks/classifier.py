"""How well a linear classifier does on the embeddings."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from more_itertools import sliced
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import normalize

from imageshards.report.checks.catalog import Entry
from imageshards.report.checks.labelling import Labelling, one_each
from imageshards.report.phases import Tracker, in_threads

FOLDS = 5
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
    """For each, how many before it are the same."""
    order = np.argsort(labels, kind="stable")
    places = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.asarray(places[order.argsort()])


def _answers(points: np.ndarray, labels: np.ndarray, training: np.ndarray, asked: np.ndarray) -> np.ndarray:
    if len(training) > TRAINING_RECORDS:
        # A few of each class go first, so that the sample misses none.
        training = np.random.default_rng(0).permutation(training)
        training = training[np.argsort(_place_in_label(labels[training]) >= 10, kind="stable")]
        training = training[:TRAINING_RECORDS]
    model = LogisticRegression(C=3, max_iter=200).fit(normalize(points[training]), labels[training])
    return np.concatenate([model.predict(normalize(points[some])) for some in sliced(asked, _ROWS_AT_ONCE)])


def evaluate(
    points: np.ndarray, entries: Sequence[Entry], labelling: Labelling, track: Tracker
) -> Evaluation:
    """No record is scored by a classifier that saw it, or a copy of it."""
    labels, distinct, stand_ins = labelling.labels, labelling.distinct, labelling.stand_ins
    is_held_out = np.array([entry.split in _HELD_OUT for entry in entries])
    held_out = one_each(labelling.rows[is_held_out[labelling.rows]], stand_ins)
    training = distinct[~np.isin(distinct, stand_ins[is_held_out])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of a slow fit, or of a class that a split lacks
        if len(held_out) >= _FEWEST_HELD_OUT and len(np.unique(labels[training])) > 1:
            trials, splits = [(training, held_out)], {entries[row].split for row in held_out}
        else:
            folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(distinct, labels[distinct])
            trials, splits = [(distinct[outside], distinct[inside]) for outside, inside in folds], set()
        answers = in_threads(lambda t: _answers(points, labels, *t), trials, "Training a classifier", track)
        rows = np.concatenate([asked for _, asked in trials])
        given, predicted = labels[rows], np.concatenate(list(answers))
        right = int((given == predicted).sum())
        interval = binomtest(right, len(given)).proportion_ci(method="wilson")
        return Evaluation(
            held_out=tuple(name for name in _HELD_OUT if name in splits),
            rows=rows,
            accuracy=right / len(given),
            interval=(float(interval.low), float(interval.high)),
            balanced_accuracy=float(balanced_accuracy_score(given, predicted)),
            baseline=float(np.bincount(given).max() / len(given)),
            classes=labelling.classes.tolist(),
            confusion=confusion_matrix(given, predicted, labels=labelling.classes),
            sampled=len(trials[0][0]) > TRAINING_RECORDS,
        )
