"""A linear head: what it predicts, and the loss by which it is fitted."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, log_softmax, softmax

# One label for each image, several labels, or numbers.
Task = Literal["label", "labels", "targets"]


@dataclass(frozen=True, eq=False)
class Head:
    """A linear head on embeddings as the model gives them.

    Standardisation and calibration are in its weights.
    """

    task: Task
    weights: np.ndarray  # float32 [D, K]
    bias: np.ndarray  # float32 [K]

    def outputs(self, embeddings: np.ndarray) -> np.ndarray:
        """[N, K]: probabilities, or the targets' values."""
        return activate(self.task, embeddings @ self.weights + self.bias)


def activate(task: Task, scores: np.ndarray) -> np.ndarray:
    if task == "targets":
        return scores
    return np.asarray(softmax(scores, axis=1) if task == "label" else expit(scores))


def chosen(task: Task, probabilities: np.ndarray) -> np.ndarray:
    """bool [N, K]: the likeliest label, and where there may be several, all that are likelier than not."""
    marks = probabilities >= 0.5 if task == "labels" else np.zeros(probabilities.shape, bool)
    marks[np.arange(len(marks)), probabilities.argmax(axis=1)] = True
    return marks


def loss_and_slopes(task: Task, scores: np.ndarray, answers: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss, and its gradient by `scores`. Both arrays are [N, K]."""
    if task == "label":
        logs = log_softmax(scores, axis=1)
        losses, slopes = -logs * answers, np.exp(logs) - answers
    elif task == "labels":
        losses, slopes = np.logaddexp(0, scores) - scores * answers, expit(scores) - answers
    else:
        slopes = scores - answers
        losses = slopes**2 / 2
    # Far smaller ones would be subnormal in the next product, which then takes a hundred times as long.
    slopes[np.abs(slopes) < 1e-12] = 0
    return float(losses.sum(dtype=np.float64)), slopes
