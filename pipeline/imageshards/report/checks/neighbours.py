"""Each vector's nearest others, in time close to linear."""

from collections.abc import Iterator

import numpy as np
from more_itertools import sliced
from sklearn.preprocessing import normalize

EXACT_RECORDS = 3000
_VECTORS_A_CENTRE, _CENTRES_A_VECTOR = 300, 3


def largest(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[count, N] each: the columns and the values of every row's largest scores. It spoils `scores`."""
    rows, columns, values = np.arange(len(scores)), [], []
    for _ in range(count):  # for a few, much faster than a partition
        columns.append(scores.argmax(axis=1))
        values.append(scores[rows, columns[-1]])
        scores[rows, columns[-1]] = -np.inf
    return np.array(columns), np.array(values)


def _cells(unit: np.ndarray) -> Iterator[np.ndarray]:
    """Overlapping sets of similar vectors: each vector joins its nearest few of some random centres."""
    if len(unit) <= EXACT_RECORDS:
        yield np.arange(len(unit))
        return
    centres = np.random.default_rng(0).choice(unit, len(unit) // _VECTORS_A_CENTRE, replace=False)
    joined = np.hstack([largest(some @ centres.T, _CENTRES_A_VECTOR)[0] for some in sliced(unit, 4096)])
    members = np.argsort(joined, axis=None, kind="stable") % len(unit)
    for cell in np.split(members, np.cumsum(np.bincount(joined.ravel()))[:-1]):
        yield from np.array_split(cell, len(cell) // EXACT_RECORDS + 1)


def nearest_pairs(vectors: np.ndarray, count: int) -> np.ndarray:
    """[P, 2]: each of two or more vectors with its `count` nearest by cosine, both by position."""
    unit = normalize(vectors.astype(np.float32), copy=False)
    keys, cosines = [], []
    for cell in _cells(unit):
        if len(cell) > 1:
            scores = unit[cell] @ unit[cell].T
            np.fill_diagonal(scores, -np.inf)
            columns, values = largest(scores, min(count, len(cell) - 1))
            keys.append((cell * len(unit) + cell[columns]).ravel())
            cosines.append(values.ravel())
    distinct, first = np.unique(np.concatenate(keys), return_index=True)
    pairs = np.column_stack(np.divmod(distinct, len(unit)))
    pairs = pairs[np.lexsort((-np.concatenate(cosines)[first], pairs[:, 0]))]
    return np.asarray(pairs[np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0]) < count])
