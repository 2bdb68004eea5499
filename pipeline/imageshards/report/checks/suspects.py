"""The labels that the other records contradict.

Ridge regression tells in closed form what it would predict for a record had it never seen it. So each label
is judged by all the other records, with no folds and no sample, in time that is linear in the records.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from more_itertools import sliced
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.preprocessing import normalize

from imageshards.report.checks.labelling import Labelling
from imageshards.report.checks.space import sample_of
from imageshards.report.phases import Tracker, in_threads

LIKELY_MARGIN = 0.7
_PENALTY = 1.0
_DOUBTED_MARGIN = 0.6  # the second round learns without these
_MOST_DOUBTED = 0.4  # of each label's records, so that one that is hard to learn is still learnt
_USUAL_NOISE = 0.05
_SCALES = np.geomspace(1, 300, 30)
_MIXING, _MOST_MIXED = 6.0, 30
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Suspect:
    row: int
    label: int
    suggested: int
    label_probability: float
    suggested_probability: float
    copy_agrees: bool = False  # the same picture is also there under the suggested label

    @property
    def margin(self) -> float:
        return self.suggested_probability - self.label_probability

    @property
    def likely(self) -> bool:
        return self.copy_agrees or self.margin >= LIKELY_MARGIN


class _Ridge:
    def __init__(self, points: np.ndarray, labelling: Labelling, training: np.ndarray) -> None:
        self._points, self._labelling = points, labelling
        self._columns = np.searchsorted(labelling.classes, labelling.labels)
        counts = np.bincount(self._columns[training], minlength=len(labelling.classes))
        # Half way to equal classes: a rare one is neither drowned nor taken to be common.
        self._weights = np.zeros(len(points))
        self._weights[training] = np.sqrt(counts.mean() / counts[self._columns[training]])
        gram, moments = _PENALTY * np.eye(points.shape[1] + 1), np.zeros((points.shape[1] + 1, len(counts)))
        for rows in sliced(training, _ROWS_AT_ONCE):
            features = self._features(rows)
            weighted = features.T * self._weights[rows]
            gram += weighted @ features
            moments += weighted @ self._targets(rows)
        self._inverse = np.linalg.inv(gram)
        self._coefficients = self._inverse @ moments

    def _features(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([normalize(self._points[rows]), np.ones(len(rows))])

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._columns[rows, None] == np.arange(len(self._labelling.classes)))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """[N, classes], each as if neither the row nor a copy of it had been learnt (Sherman-Morrison)."""
        learnt = self._labelling.stand_ins[rows]
        own, theirs = self._features(rows), self._features(learnt)
        pull = theirs @ self._inverse * self._weights[learnt, None]
        share = np.vecdot(pull, own) / (1 - np.vecdot(pull, theirs))
        errors = self._targets(learnt) - theirs @ self._coefficients
        return np.asarray(own @ self._coefficients - share[:, None] * errors)

    def calibration(self) -> Callable[[np.ndarray], np.ndarray]:
        """From scores to probabilities, fitted on a sample in which some labels are taken to be wrong."""
        rows = sample_of(self._labelling.distinct, _ROWS_AT_ONCE)
        scores, targets = self.scores(rows), self._targets(rows)
        count = scores.shape[1]

        def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
            """With its gradient."""
            table = softmax(logits, axis=1)
            right = (1 - _USUAL_NOISE) * table[targets]
            either = right + _USUAL_NOISE / count
            return float(-np.log(either).sum()), (table - targets) * (right / either)[:, None]

        scale = min(_SCALES, key=lambda scale: loss(scale * scores)[0])
        if count > _MOST_MIXED:
            return lambda scores: softmax(scale * scores, axis=1)

        # A class that lies between others never scores highest, so each is also told from the others' scores.
        def mixed_loss(mixing: np.ndarray) -> tuple[float, np.ndarray]:
            value, slopes = loss(scale * scores + _MIXING * scores @ mixing.reshape(count, count))
            return value + mixing @ mixing / 2, (_MIXING * scores.T @ slopes).ravel() + mixing

        mixing = minimize(mixed_loss, np.zeros(count**2), jac=True, method="L-BFGS-B").x.reshape(count, count)
        return lambda scores: softmax(scale * scores + _MIXING * scores @ mixing, axis=1)


def _round(
    points: np.ndarray, labelling: Labelling, training: np.ndarray, phase: str, track: Tracker
) -> list[Suspect]:
    ridge = _Ridge(points, labelling, training)
    probabilities, labels, classes = ridge.calibration(), labelling.labels, labelling.classes

    def doubted(rows: np.ndarray) -> list[Suspect]:
        table = probabilities(ridge.scores(rows))
        own, best = table[labels[rows, None] == classes], table.max(axis=1)
        columns = rows, labels[rows], classes[table.argmax(axis=1)], own, best
        return [Suspect(*one) for one in zip(*(c[own < best].tolist() for c in columns), strict=True)]

    steps = list(sliced(labelling.rows, _ROWS_AT_ONCE))
    return [suspect for some in in_threads(doubted, steps, phase, track) for suspect in some]


def find_suspects(points: np.ndarray, labelling: Labelling, track: Tracker) -> list[Suspect]:
    """The likeliest first."""
    distinct, labels = labelling.distinct, labelling.labels
    spare, doubted = _MOST_DOUBTED * np.bincount(labels[distinct]), []
    first = _round(points, labelling, distinct, "Checking the labels", track)
    for suspect in sorted(first, key=lambda suspect: -suspect.margin):
        is_learnt = labelling.stand_ins[suspect.row] == suspect.row
        if is_learnt and suspect.margin >= _DOUBTED_MARGIN and spare[suspect.label] >= 1:
            spare[suspect.label] -= 1
            doubted.append(suspect.row)
    trusted = distinct[~np.isin(distinct, doubted)]
    suspects = _round(points, labelling, trusted, "Checking them without the doubted ones", track)
    pictures = labelling.stand_ins
    given = set(zip(pictures.tolist(), labels.tolist(), strict=True))
    suspects = [replace(one, copy_agrees=(pictures[one.row], one.suggested) in given) for one in suspects]
    return sorted(suspects, key=lambda suspect: (not suspect.likely, suspect.label_probability))
