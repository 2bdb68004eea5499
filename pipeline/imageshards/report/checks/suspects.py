"""The labels that the other records contradict.

Ridge regression tells in closed form what it would predict for a record had it never seen it. So each label
is judged by all the other records, with no folds and no sample, in time that is linear in the records.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from more_itertools import map_reduce, sliced
from scipy.optimize import minimize
from scipy.special import softmax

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
        self._gram, self._inverse = gram, np.linalg.inv(gram)
        self._coefficients = self._inverse @ moments
        groups = labelling.groups
        self._members = {} if groups is None else map_reduce(training.tolist(), groups.item)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        points = self._points[rows]
        lengths = np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
        return np.column_stack([points / lengths, np.ones(len(rows))])

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._columns[rows, None] == np.arange(len(self._labelling.classes)))

    def _without(self, members: np.ndarray) -> np.ndarray:
        """The coefficients, had these rows not been learnt."""
        features, weights = self._features(members), self._weights[members]
        errors = self._targets(members) - features @ self._coefficients
        if len(members) < features.shape[1]:  # Woodbury's identity gives the same from a smaller system
            pull = self._inverse @ features.T
            change = pull @ np.linalg.solve(np.diag(1 / weights) - features @ pull, errors)
        else:
            weighted = features.T * weights
            change = np.linalg.solve(self._gram - weighted @ features, weighted @ errors)
        return np.asarray(self._coefficients - change)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """[N, classes], each as if neither the row, nor a copy of it, nor its group had been learnt."""
        if (groups := self._labelling.groups) is None:
            return self._scores_without_each(rows)
        features, scores = self._features(rows), np.empty((len(rows), len(self._labelling.classes)))
        for group, places in map_reduce(range(len(rows)), groups[rows].item).items():
            scores[places] = features[places] @ self._without(np.array(self._members.get(group, ()), int))
        return scores

    def _scores_without_each(self, rows: np.ndarray) -> np.ndarray:
        """Where each picture is a group of its own, Sherman-Morrison does all the rows at once."""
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
            """The loss, and its gradient."""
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

    rows = labelling.rows
    if labelling.groups is not None:  # so that each group is left out once, and not in every step
        rows = rows[np.argsort(labelling.groups[rows], kind="stable")]
    steps = list(sliced(rows, _ROWS_AT_ONCE))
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
