"""The principal axes of some embeddings. Along them a fit takes a few steps, where it would take hundreds."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

# Of the median variance. A feature that is nearly constant is not blown up to the size of the others.
_VARIANCE_FLOOR = 0.05


@dataclass(frozen=True, eq=False)
class Axes:
    """`(embeddings - mean) @ matrix` are standardised and then turned, which changes no distance."""

    mean: np.ndarray  # [D]
    matrix: np.ndarray  # [D, R]
    variances: np.ndarray  # [R]

    @classmethod
    def of(cls, embeddings: np.ndarray, standardise: bool) -> "Axes":
        """Without `standardise`, all features are scaled alike."""
        count, dimension = embeddings.shape
        mean = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32)
        scaled = embeddings - mean
        variances = np.einsum("nd,nd->d", scaled, scaled) / count
        if not variances.any():
            return cls(mean, np.zeros((dimension, 1), np.float32), np.zeros(1))
        if standardise:
            scales = np.sqrt(variances + _VARIANCE_FLOOR * np.median(variances[variances > 0]))
        else:
            scales = np.full_like(variances, np.sqrt(variances.mean()))
        scaled /= scales
        if count > dimension:
            sums, directions = eigh(scaled.T @ scaled, driver="evd")
        else:  # the weights lie in the span of the examples, which is the smaller space
            sums, mixtures = eigh(scaled @ scaled.T, driver="evd")
            real = sums > 1e-6 * sums[-1]
            sums, directions = sums[real], scaled.T @ (mixtures[:, real] / np.sqrt(sums[real]))
        return cls(mean, directions / scales[:, None], np.maximum(sums, 0) / count)

    def apply(self, embeddings: np.ndarray) -> np.ndarray:
        return np.asarray((embeddings - self.mean) @ self.matrix)

    def for_embeddings(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From weights along the axes, with the bias as their last row, to the embeddings' own."""
        weights = self.matrix @ parameters[:-1]
        return weights, parameters[-1] - self.mean @ weights
