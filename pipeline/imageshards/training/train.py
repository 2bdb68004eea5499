"""From a data set to a trained folder: which records are learnt, which tune the head, and which score it."""

import errno
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imageshards.errors import InputError, JobError
from imageshards.output import Split
from imageshards.readers import Dataset
from imageshards.readers.embedder import Provenance
from imageshards.training.examples import Examples, SpilledExamples
from imageshards.training.fitting import FOLDS, Fit, fit
from imageshards.training.folder import Trained
from imageshards.training.metrics import LabelMetrics, TargetMetrics
from imageshards.training.reading import ExampleReader, check_same_embeddings, labelled_count

# A train split with more than this is streamed, and a sample of this size settles the penalty.
FLOATS_IN_MEMORY, ROWS_IN_MEMORY = 48 << 20, 100_000
_MOST_HELD_OUT, _HELD_OUT_SHARE = 10_000, 0.05
# Fewer validation records than this say less than cross-validation on the train split does.
_FEWEST_TO_TUNE = 500

Progress = Callable[[str], object]


@dataclass(frozen=True)
class _FittedHead:
    fit: Fit
    records: int
    held_out_answers: np.ndarray
    tuned_on: str


def _splits(dataset: Dataset) -> tuple[Split, Split | None, Split | None]:
    """The splits to learn from, to tune on and to score on. No split has two of these parts."""
    summary = dataset.summary
    splits = {split.name or "train": split for split in summary.splits if labelled_count(split)}
    what = "target" if summary.targets else "label"
    if not splits:
        raise InputError(
            f"No record of {dataset.prefix} has a {what}. Run its job on an input with labels, or with "
            "--target_column. To label these images, use `imageshards predict`."
        )
    if (count := labelled_count(splits.get("train"))) < FOLDS:
        raise InputError(
            f"{dataset.prefix} has {count} records with a {what} to train on, and training needs {FOLDS}. "
            "Add images, or give the train split a larger share with --split."
        )
    if "test" not in splits:
        return splits["train"], None, splits.get("validation")
    validation = splits.get("validation")
    return (
        splits["train"],
        validation if labelled_count(validation) >= _FEWEST_TO_TUNE else None,
        splits["test"],
    )


def _check_groups_known(dataset: Dataset) -> None:
    """Without the records' groups, cross-validation would score records whose group it has learnt."""
    for shard in dataset.summary.shards if dataset.summary.settings.get("group_column") else ():
        if sum(bool(line.group) or not line.is_outdated for line in dataset.entries(shard)) != shard.records:
            raise InputError(
                f"The index of {dataset.prefix} does not have its records' groups, which cross-validation "
                "needs. Run its job again: nothing is embedded twice."
            )


def _learnable(reader: ExampleReader, split: Split, progress: Progress) -> Iterator[Examples]:
    done = 0
    for block in reader.blocks(split):
        done += len(block)
        progress(f"Reading {split.name or 'the records'}: {done:,} of {labelled_count(split):,}")
        yield reader.learnable(block)


def _sample(blocks: Iterable[Examples], share: float) -> Examples | None:
    random = np.random.default_rng(0)
    parts = [block if share >= 1 else block[random.random(len(block)) < share] for block in blocks]
    return Examples.joined(parts) if sum(map(len, parts)) >= FOLDS else None


def _spill(
    blocks: Iterable[Examples], whole: SpilledExamples, share: float, aside: list[Examples]
) -> Iterator[Examples]:
    """Passes the blocks on and writes them to `whole`, but for a `share` of their rows, which go `aside`."""
    random = np.random.default_rng(1)
    for block in blocks:
        held = random.random(len(block)) < share
        aside.append(block[held])
        try:
            whole.add(kept := block[~held])
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise JobError(
                f"{tempfile.gettempdir()} is full. Training keeps there the embeddings that do not fit in "
                "memory: set TMPDIR to a folder with more room."
            ) from error
        yield kept


def _learn(
    reader: ExampleReader, training: Split, tuning: Split | None, every_fold: bool, progress: Progress
) -> _FittedHead:
    count, room = labelled_count(training), min(ROWS_IN_MEMORY, FLOATS_IN_MEMORY // reader.width)
    most_held_out = min(_MOST_HELD_OUT, room // 2)
    held_out = None
    if tuning:
        held_out = _sample(_learnable(reader, tuning, progress), most_held_out / labelled_count(tuning))
    tuned_on = "validation" if held_out else "cross-validation"
    blocks, aside = _learnable(reader, training, progress), list[Examples]()
    with tempfile.TemporaryFile() as file:
        whole = SpilledExamples(file) if count > room else None
        # A random part would cut through groups, or an image's captions. Those are cross-validated instead.
        sets_aside = whole is not None and not held_out and not (reader.has_groups or reader.has_captions)
        if whole is not None:
            blocks = _spill(blocks, whole, sets_aside * min(_HELD_OUT_SHARE, most_held_out / count), aside)
        if not (sample := _sample(blocks, room / count)):
            raise InputError("Nearly all the records to train on hold NaN or infinity. Check the model.")
        if every_fold and sample.groups is not None and len(np.unique(sample.groups)) < 2:
            raise InputError("All the records are of one group or one photo, so none is left to score on.")
        if sets_aside:
            held_out, tuned_on = Examples.joined(aside), "held-out part"
            aside.clear()
        progress("Choosing the penalty")
        passes = itertools.count(1)
        result = fit(
            reader.task,
            sample,
            held_out,
            whole=whole,
            every_fold=every_fold,
            on_pass=lambda: progress(f"Fitting: pass {next(passes)} over the records"),
        )
    answers = (held_out or sample).answers[result.rows]
    return _FittedHead(result, whole.rows if whole else len(sample), answers, tuned_on)


def _check_evaluation(dataset: Dataset, other: Dataset) -> None:
    if other.prefix == dataset.prefix:
        raise InputError(
            "--eval_path names the data set to train on. Leave it out, to score on held-out records."
        )
    check_same_embeddings(Provenance.of(dataset), other, "leave out --eval_path")


def train(
    dataset: Dataset, progress: Progress = lambda text: None, evaluation: Dataset | None = None
) -> tuple[Trained, dict[str, Any]]:
    """The head, and the content of metrics.json. It is scored on all of `evaluation`, if that is given."""
    provenance = Provenance.of(dataset)
    training, tuning, scoring = _splits(dataset)
    if not scoring:
        _check_groups_known(dataset)
    scorer = reader = ExampleReader(dataset, training)
    scored = [scoring] if scoring else []
    if evaluation:
        _check_evaluation(dataset, evaluation)
        scorer, scored = reader.for_scoring(evaluation), evaluation.summary.splits
    learnt = _learn(reader, training, tuning, not scored, progress)

    head, names = learnt.fit.head, scorer.names + scorer.unlearnt_names
    metrics = TargetMetrics(names) if head.task == "targets" else LabelMetrics(head.task, names)
    for block in (block for split in scored for block in scorer.blocks(split)):
        metrics.add(block.answers, head.outputs(block.inputs))
        progress(f"Scoring: {metrics.records:,} of {sum(map(labelled_count, scored)):,}")
    scored_on = scoring.name if scoring and metrics.records else learnt.tuned_on
    if evaluation:
        scored_on = "eval_path"
        if not metrics.records:
            raise InputError(
                f"{evaluation.prefix} has no record with a label and finite numbers to score on."
            )
    if not metrics.records:
        answers = np.pad(learnt.held_out_answers, ((0, 0), (0, len(reader.unlearnt_names))))
        metrics.add(answers, learnt.fit.outputs)

    trained = Trained(head, reader.names, provenance, str(dataset.prefix), dataset.summary.version)
    return trained, {
        **metrics.result(),
        "task": head.task,
        "records": metrics.records,
        "scored_on": scored_on,
        "training_records": learnt.records,
        "tuned_on": learnt.tuned_on,
        "penalty": learnt.fit.penalty,
        "left_out": dict(+reader.left_out),
        "labels_not_learnt": scorer.unlearnt_names,
        "dataset": trained.dataset,
        "dataset_version": trained.dataset_version,
        "model_fingerprint": provenance.model.get("fingerprint"),
    }
