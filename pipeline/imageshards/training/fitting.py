"""Fits a linear head: logistic or ridge regression, with its penalty chosen on held-out examples."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize, minimize_scalar
from threadpoolctl import threadpool_limits

from imageshards.environment import usable_cores
from imageshards.training.examples import Examples, SpilledExamples
from imageshards.training.head import Head, Task, activate, loss_and_slopes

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


FOLDS = 5
_ENOUGH_HELD_OUT = 2000  # no further fold is tried
_PENALTY_STEP, _MOST_PENALTIES = 10**0.5, 16
_ROWS_AT_ONCE = 2048
# The share of the loss that a step must gain. A trial need only rank the penalties.
_TRIAL_TOLERANCE, _FINAL_TOLERANCE = 3e-4, 1e-5
_MOST_STEPS, _MOST_STEPS_FROM_DISK = 200, 60

# From parameters [R + 1, K], whose last row is the bias, to the summed loss and its gradient.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Fit:
    head: Head
    penalty: float  # on half the squared weights, against the summed loss: scikit-learn's 1 / C
    # The examples that were held out, and what a head that had not seen them gave. They are rows of
    # `held_out` if that was given, and otherwise of the training examples.
    rows: np.ndarray
    outputs: np.ndarray


@dataclass(frozen=True, eq=False)
class _Candidate:
    loss: float
    penalty: float
    sharpness: float
    scores: np.ndarray
    parameters: np.ndarray  # of one trial


def _scores(parameters: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return np.asarray(inputs @ parameters[:-1] + parameters[-1])


def _block_loss(task: Task, parameters: np.ndarray, block: Examples) -> tuple[float, np.ndarray]:
    loss, slopes = loss_and_slopes(task, _scores(parameters, block.inputs), block.answers)
    return loss, np.vstack([(slopes.T @ block.inputs).T, slopes.sum(axis=0)])


def _total(parts: Iterator[tuple[float, np.ndarray]]) -> tuple[float, np.ndarray]:
    loss, gradient = next(parts)
    for more_loss, more_gradient in parts:
        loss += more_loss
        gradient += more_gradient
    return loss, gradient


def _folds(task: Task, examples: Examples) -> np.ndarray:
    """Each example's fold. Labels are spread evenly, and a group or an image's copies stay together."""
    digests = [hashlib.blake2b(row.tobytes(), digest_size=8).hexdigest() for row in examples.inputs]
    _, firsts, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    if examples.groups is not None:
        _, leaders, group_of = np.unique(examples.groups[firsts], return_index=True, return_inverse=True)
        firsts, copy_of = firsts[leaders], group_of[copy_of]
    labels = np.zeros(len(firsts)) if task == "targets" else examples.answers[firsts].argmax(axis=1)
    return np.asarray(np.argsort(labels, kind="stable").argsort()[copy_of] % FOLDS)


def _calibrate(task: Task, scores: np.ndarray, answers: np.ndarray) -> tuple[float, float]:
    """The factor on held-out scores that makes their probabilities truest, and the loss that is left."""
    if task == "targets":
        return 1, loss_and_slopes(task, scores, answers)[0]
    # As if one more example were wrong. Otherwise a few that are all right would prove certainty.
    doubt = 1 / (len(scores) + 2)
    even = 1 / answers.shape[1] if task == "label" else 0.5
    softened = (answers * (1 - doubt) + doubt * even).astype(np.float32)
    best = minimize_scalar(
        lambda power: loss_and_slopes(task, scores * np.float32(np.exp(power)), softened)[0],
        bounds=(-3, 3),
        options={"xatol": 0.01},
    )
    return float(np.exp(best.x)), float(best.fun)


class _Solver:
    """Works on examples whose inputs lie along the axes."""

    def __init__(self, task: Task, axes: Axes, pool: ThreadPoolExecutor) -> None:
        self._task, self._axes, self._pool = task, axes, pool

    def in_memory(self, examples: Examples, rows: np.ndarray | None = None) -> Objective:
        taken = examples if rows is None else examples[rows]
        blocks = [taken[start : start + _ROWS_AT_ONCE] for start in range(0, len(taken), _ROWS_AT_ONCE)]
        each = self._pool.map if len(blocks) > 1 else map
        return lambda parameters: _total(each(partial(_block_loss, self._task, parameters), blocks))

    def from_disk(
        self,
        blocks: SpilledExamples,
        scaled: Callable[[np.ndarray], np.ndarray],
        on_pass: Callable[[], object],
    ) -> Objective:
        """These inputs are plain embeddings: turning the weights costs far less than turning them."""
        axes = self._axes

        def read(number: int) -> Examples:
            block = blocks[number]
            return Examples(block.inputs, scaled(block.answers))

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            loss_of = partial(_block_loss, self._task, np.vstack(axes.for_embeddings(parameters)))
            loss, gradient = _total(self._pool.map(lambda n: loss_of(read(n)), range(len(blocks))))
            gradient[:-1] -= np.outer(axes.mean, gradient[-1])
            on_pass()
            return loss, np.vstack([axes.matrix.T @ gradient[:-1], gradient[-1]])

        return objective

    def curvature(self, parameters: np.ndarray, examples: Examples) -> float:
        """The mean second derivative of one example's loss by one of its scores."""
        if self._task == "targets":
            return 1
        outputs = activate(self._task, _scores(parameters, examples.inputs[:_ROWS_AT_ONCE]))
        return max(float((outputs * (1 - outputs)).mean()), 1e-5)

    def solve(
        self,
        objective: Objective,
        start: np.ndarray,
        penalty: float,
        curvature: float,
        tolerance: float,
        most_steps: int = _MOST_STEPS,
    ) -> np.ndarray:
        """L-BFGS, in units in which the loss curves about equally in every direction."""
        units = np.append(curvature * self._axes.variances + penalty, curvature)[:, None] ** -0.5

        def penalised(flat: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = flat.reshape(start.shape) * units
            loss, gradient = objective(parameters.astype(np.float32))
            parameters[-1] = 0  # the bias is free
            loss += penalty * float(np.vdot(parameters, parameters)) / 2
            return loss, ((gradient + penalty * parameters) * units).ravel()

        options = {"ftol": tolerance, "maxfun": most_steps, "maxcor": 6}
        found = minimize(penalised, (start / units).ravel(), jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x.reshape(start.shape) * units, np.float32)

    def choose(self, examples: Examples, trials: list[tuple[np.ndarray, Examples]]) -> _Candidate:
        """Goes from a strong penalty to ever weaker ones, each from the last one's result, while that gains.

        A trial is the rows to learn from, and the examples to answer.
        """
        answers = np.concatenate([asked.answers for _, asked in trials])
        shape = (examples.inputs.shape[1] + 1, answers.shape[1])
        solutions = [np.zeros(shape, np.float32) for _ in trials]
        strongest = max(float(self._axes.variances.sum()), 1) * (100 if self._task == "targets" else 3)
        best, misses = None, 0
        for penalty in strongest / _PENALTY_STEP ** np.arange(_MOST_PENALTIES):
            for number, (rows, _) in enumerate(trials):
                start = solutions[number]
                curvature = len(rows) * self.curvature(start, examples[rows[:_ROWS_AT_ONCE]])
                objective = self.in_memory(examples, rows)
                solutions[number] = self.solve(objective, start, penalty, curvature, _TRIAL_TOLERANCE)
                del objective  # with its copy of the examples
            scores = np.concatenate([_scores(p, t[1].inputs) for p, t in zip(solutions, trials, strict=True)])
            sharpness, loss = _calibrate(self._task, scores, answers)
            misses = 0 if best is None or loss < best.loss * (1 - 1e-3) else misses + 1
            if best is None or loss < best.loss:
                best = _Candidate(loss, float(penalty), sharpness, scores, solutions[0])
            if misses == 2:
                break
        assert best
        return best


def _cross_validation(task: Task, examples: Examples, every_fold: bool) -> list[np.ndarray]:
    """The rows that each trial holds out."""
    folds, held_out = _folds(task, examples), []
    for fold in np.unique(folds):
        held_out.append(np.flatnonzero(folds == fold))
        if not every_fold and sum(map(len, held_out)) >= _ENOUGH_HELD_OUT:
            break
    # Where all the images are the same, nothing can be held out but a copy.
    return held_out if len(held_out[0]) < len(examples) else [np.arange(1)]


def fit(
    task: Task,
    training: Examples,
    held_out: Examples | None = None,
    *,
    whole: SpilledExamples | None = None,
    every_fold: bool = False,
    standardise: bool = True,
    on_pass: Callable[[], object] = lambda: None,
) -> Fit:
    """The penalty and the calibration come from `held_out`, or else from cross-validation.

    With `whole`, `training` is a sample of it that settles the penalty, and the head learns from all of it.
    It must not hold `held_out`.
    """
    axes = Axes.of(training.inputs, standardise)
    centre, spread = np.zeros(1), np.ones(1)
    if task == "targets":
        centre, spread = training.answers.mean(axis=0), training.answers.std(axis=0)
        spread[spread == 0] = 1

    def scaled(answers: np.ndarray) -> np.ndarray:
        return ((answers - centre) / spread).astype(np.float32) if task == "targets" else answers

    examples = Examples(axes.apply(training.inputs), scaled(training.answers))
    everything = np.arange(len(examples))
    if held_out is None:
        parts = _cross_validation(task, training, every_fold)
        rows, trials = np.concatenate(parts), [(np.delete(everything, p), examples[p]) for p in parts]
    else:
        rows = np.arange(len(held_out))
        trials = [(everything, Examples(axes.apply(held_out.inputs), scaled(held_out.answers)))]

    # NumPy and SciPy each have threads that spin while they wait, and would take the cores from each other.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(8, usable_cores())) as pool:
        solver = _Solver(task, axes, pool)
        best = solver.choose(examples, trials)
        start, sharpness, scores = best.parameters, best.sharpness, best.scores
        if whole is None:
            curvature = len(examples) * solver.curvature(start, examples)
            found = solver.solve(solver.in_memory(examples), start, best.penalty, curvature, _FINAL_TOLERANCE)
        else:
            asked = trials[0][1]
            objective = solver.from_disk(whole, scaled, on_pass)
            curvature = whole.rows * solver.curvature(start * sharpness, asked)
            found = solver.solve(
                objective, start * sharpness, best.penalty, curvature, _FINAL_TOLERANCE, _MOST_STEPS_FROM_DISK
            )
            if held_out is not None:
                scores = _scores(found, asked.inputs)
                sharpness, _ = _calibrate(task, scores, asked.answers)

    # A head that has learnt from far more than the folds did needs no boost in confidence.
    factor = min(sharpness, 1) if whole is not None and held_out is None else sharpness
    weights, bias = axes.for_embeddings(found * np.float32(factor))
    head = Head(task, (weights * spread).astype(np.float32), (bias * spread + centre).astype(np.float32))
    outputs = activate(task, scores * np.float32(sharpness))
    return Fit(head, best.penalty, rows, outputs * spread + centre if task == "targets" else outputs)
