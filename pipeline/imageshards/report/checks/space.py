"""The embeddings as points: made compact, searched for outliers, and laid out as a map."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
from more_itertools import sliced
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from imageshards.readers import Dataset
from imageshards.report.checks.neighbours import largest
from imageshards.report.phases import Tracker, in_threads

DIMENSIONS = 256
BASIS_RECORDS = 10_000
REFERENCE_RECORDS = 5_000
MAP_RECORDS = 1_500
NEIGHBOURS = 5
FEWEST_RECORDS = 12
_MAP_DIMENSIONS = 50
_ROWS_AT_ONCE = 1024


def _finite(embeddings: np.ndarray) -> np.ndarray:
    return np.nan_to_num(embeddings, posinf=0, neginf=0)


@dataclass(frozen=True)
class Basis:
    """Centres embeddings, and keeps their main components."""

    mean: np.ndarray
    # One for all features: scaling each by its own spread would raise the noise, and hide wrong labels.
    scale: float
    components: np.ndarray  # [D, at most DIMENSIONS]

    @classmethod
    def of(cls, dataset: Dataset, track: Tracker) -> "Basis":
        """From the start of each shard, which is a fair sample since shards are shuffled."""
        share, shards = BASIS_RECORDS / dataset.summary.records, dataset.summary.shards
        tracked = track(shards, "Sampling the embeddings", len(shards))
        heads = (islice(dataset.records(shard), math.ceil(shard.records * share)) for shard in tracked)
        sample = _finite(np.array([record.embedding for head in heads for record in head]))
        mean = sample.mean(axis=0)
        sample -= mean
        if not sample.any():
            return cls(mean, 1, np.eye(sample.shape[1], 1, dtype=np.float32))
        components = randomized_svd(sample, min(DIMENSIONS, *sample.shape), n_iter=2, random_state=0)[2]
        return cls(mean, float(sample.std()), components.T)

    def apply(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the length that each had before its lesser components were dropped."""
        centred = (_finite(embeddings) - self.mean) / self.scale
        return centred @ self.components, np.linalg.norm(centred, axis=1)


def sample_of(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def strangeness(points: np.ndarray, lengths: np.ndarray, rows: np.ndarray, track: Tracker) -> np.ndarray:
    """For each of `rows`, the mean cosine distance to its nearest neighbours among a sample of the others."""
    reference = sample_of(rows, REFERENCE_RECORDS)
    others = normalize(points[reference])

    def distances(some: np.ndarray) -> np.ndarray:
        cosines = largest(normalize(points[some]) @ others.T, NEIGHBOURS + 1)[1]
        cosines = np.where(np.isin(some, reference), cosines[1:], cosines[:-1])  # not its own nearest
        # What the main components leave out is unlike the other records, and counts as such.
        kept = np.linalg.norm(points[some], axis=1) / np.maximum(lengths[some], 1e-9)
        return np.asarray(1 - cosines.mean(axis=0) * kept)

    steps = list(sliced(rows, _ROWS_AT_ONCE))
    return np.concatenate(list(in_threads(distances, steps, "Looking for outliers", track)))


def lay_out(points: np.ndarray) -> np.ndarray:
    """[N, 2] in [0, 1]."""
    unit = normalize(points[:, :_MAP_DIMENSIONS])
    if unit.shape[1] < 2 or np.allclose(unit, unit[0], atol=1e-6):  # t-SNE divides by their spread
        return np.full((len(points), 2), 0.5)
    perplexity = min(30, (len(points) - 1) / 3)
    places = TSNE(perplexity=perplexity, max_iter=500, angle=0.7, random_state=0).fit_transform(unit)
    return np.asarray((places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9))
