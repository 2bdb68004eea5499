"""`imageshards train`."""

import argparse
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from imageshards import storage
from imageshards.cli.terminal import say
from imageshards.wording import counted

_MOST_LABELS_SHOWN, _CONFUSIONS_SHOWN = 30, 5
_SECONDS_BETWEEN_LINES = 10
_SCORED_ON = {
    "test": "of the test split",
    "validation": "of the validation split",
    "eval_path": "of --eval_path",
    "cross-validation": "by cross-validation",
    "held-out part": "that were held out",
}
_LEFT_OUT = {"unlabelled": "with nothing to predict", "not_finite": "with NaN or infinity"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="the job's --output_path")
    parser.add_argument("folder", metavar="DIR", help="where to put the result, local or in a bucket")
    parser.add_argument("--eval_path", metavar="PREFIX", help="another data set, to score on")
    parser.add_argument("--overwrite", action="store_true", help="replace files that are changed or not ours")


def _now_and_then() -> Callable[[str], None]:
    said = time.monotonic()

    def progress(text: str) -> None:
        nonlocal said
        if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            say(text, sys.stderr)

    return progress


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _label_lines(metrics: dict[str, Any], scored: str) -> Iterator[str]:
    low, high = metrics["accuracy_interval"]
    yield f"Accuracy {metrics['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}) on {scored}."
    if metrics["task"] == "labels":
        yield "Records have several labels, and one counts as right if all of them are."
    labels = list(metrics["labels"].items())
    if len(labels) > _MOST_LABELS_SHOWN:
        yield f"The {_MOST_LABELS_SHOWN} of {len(labels):,} labels with the lowest recall:"
        labels.sort(key=lambda item: 2 if item[1]["recall"] is None else item[1]["recall"])
        labels = labels[:_MOST_LABELS_SHOWN]
    width = max(len("label"), *(len(name) for name, _ in labels))
    yield f"  {'label':<{width}}  precision  recall  records"
    for name, one in labels:
        precision, recall = _figure(one["precision"], ".1%"), _figure(one["recall"], ".1%")
        yield f"  {name:<{width}}  {precision:>9}  {recall:>6}  {one['records']:>7,}"
    if metrics["confusions"]:
        yield "The commonest confusions:"
    for one in metrics["confusions"][:_CONFUSIONS_SHOWN]:
        yield f"  {one['label']} taken for {one['prediction']}: {one['records']:,}"


def _target_lines(metrics: dict[str, Any], scored: str) -> Iterator[str]:
    yield f"On {scored}:"
    for name, one in metrics["targets"].items():
        error, explained = one["mean_absolute_error"], _figure(one["r2"], ".3f")
        yield f"  {name}: mean absolute error {error:.6g}, R2 {explained}"


def describe(metrics: dict[str, Any]) -> Iterator[str]:
    yield f"Trained on {counted(metrics['training_records'], 'record')}."
    scored = f"{counted(metrics['records'], 'record')} {_SCORED_ON[metrics['scored_on']]}"
    yield from (_target_lines if metrics["task"] == "targets" else _label_lines)(metrics, scored)
    for why, count in metrics["left_out"].items():
        yield f"Left out {counted(count, 'record')} {_LEFT_OUT[why]}."
    if missing := metrics["labels_not_learnt"]:
        yield (
            f"Warning: the train split lacks {counted(len(missing), 'label')}, which will never be "
            f"predicted: {', '.join(missing[:10])}{', ...' * (len(missing) > 10)}. --stratify spreads labels "
            "over splits."
        )


def train(prefix: str, spelled: str, overwrite: bool = False, eval_path: str | None = None) -> None:
    from imageshards.readers import Dataset
    from imageshards.training import folder as folders
    from imageshards.training import outputs
    from imageshards.training.train import train as train_on

    dataset, folder = Dataset.open(prefix), folders.located(spelled)
    replaces = outputs.check_folder(folder, folders.DESCRIPTION, overwrite)
    trained, metrics = train_on(dataset, _now_and_then(), Dataset.open(eval_path) if eval_path else None)
    folders.write(folder, trained, metrics)
    say("\n".join(describe(metrics)))
    where = f"{spelled}, in place of the head that was there" if replaces else spelled
    say(f"Wrote {where}. The figures are in {storage.join(spelled, folders.METRICS)}.")


def main(args: argparse.Namespace) -> int:
    train(args.prefix, args.folder, args.overwrite, args.eval_path)
    folder = shlex.quote(args.folder)
    say(f"To use it: imageshards predict {folder} --input_path NEW_IMAGES --output_path predictions.csv")
    return 0
