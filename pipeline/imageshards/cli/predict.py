"""`imageshards predict`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from imageshards import options, storage
from imageshards.cli.terminal import progress_bar, say
from imageshards.errors import InputError, JobError
from imageshards.wording import counted

if TYPE_CHECKING:
    from imageshards.readers import Dataset
    from imageshards.training.folder import Trained
    from imageshards.training.predicting import Line

_IMAGES_BETWEEN_REPORTS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="what `imageshards train` wrote")
    parser.add_argument(
        "--input_path",
        metavar="PATH",
        required=True,
        help="an image, any input of run, or the prefix of a data set, whose embeddings are then used",
    )
    parser.add_argument("--output_path", metavar="FILE.csv", required=True, help="where the predictions go")
    parser.add_argument("--model", metavar="PATH", help="the model that was trained on, if it has moved")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is changed or not ours")
    parser.add_argument(
        "--top", type=int, default=1, metavar="K", help="list the K likeliest labels (default: 1)"
    )
    options.add_arguments(parser, options.INPUT_FLAGS)


def _dataset_at(path: str) -> "Dataset | None":
    """A file or a folder of images goes before a data set of the same name, as `photos` beside `_photos`."""
    from imageshards.output import Prefix
    from imageshards.readers import Dataset

    storage.check_path(path, "--input_path")
    whole = storage.absolute(path)
    if storage.host_of(whole) or storage.exists(whole):
        return None
    prefix = Prefix.parse(path)
    if prefix.folder != whole.rstrip("/") and next(storage.children(whole), None):
        return None
    shards = (entry for entry in prefix.matches() if prefix.is_shard_name(entry.name, "tfrecord"))
    return Dataset.open(path) if storage.exists(prefix.summary) or any(shards) else None


def _lines(folder: str, trained: "Trained", given: options.Options, top: int) -> tuple[int, Iterable["Line"]]:
    from imageshards.readers.embedder import ModelEmbedder
    from imageshards.training import predicting, sources
    from imageshards.training.reading import check_same_embeddings

    dataset = _dataset_at(str(given.input_path))
    if dataset:
        count = dataset.summary.records + dataset.summary.rejected
        rejected = predicting.from_rejections(dataset)
        if dataset.summary.model:
            check_same_embeddings(trained.provenance, dataset, "give predict the images themselves")
            return count, chain(predicting.from_embeddings(trained, dataset, top), rejected)
        images = sources.stored_images(dataset)
    else:
        rows = sources.list_rows(given)
        if not rows:
            raise InputError(f"--input_path {storage.redact(str(given.input_path))} has no rows or images.")
        count, rejected, images = len(rows), iter(()), sources.images_of_rows(rows, sources.web_rules(given))
    embedder = ModelEmbedder(
        trained.provenance.find_model(folder, given.model), trained.provenance.preprocess
    )
    return count, chain(
        predicting.from_images(trained, embedder, images, given.connections_per_host, top), rejected
    )


def _with_progress(lines: Iterable["Line"], count: int) -> Iterator["Line"]:
    with progress_bar() as watch:
        watch(count, 0)
        for done, line in enumerate(lines, 1):
            if done % max(_IMAGES_BETWEEN_REPORTS, count // 2000) == 0 or done == count:
                watch(count, done)
            yield line


def _commonest(counts: Counter[str]) -> str:
    shown = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(10))
    return shown + ", ..." * (len(counts) > 10)


def predict(spelled_folder: str, given: options.Options, top: int = 1) -> None:
    from imageshards.training import folder as folders
    from imageshards.training import outputs
    from imageshards.training.predicting import write_csv

    trained = folders.read(folder := folders.located(spelled_folder))
    if top != 1 and (trained.head.task != "label" or top < 1):
        raise InputError("--top must be 1 or more, and needs a classifier that gives an image one label.")
    top = min(top, len(trained.names))
    storage.check_path(spelled := str(given.output_path), "--output_path")
    outputs.check_file(path := storage.absolute(spelled), given.overwrite)
    count, lines = _lines(folder, trained, given, top)
    labels, reasons = write_csv(path, _with_progress(lines, count), top)
    outputs.note_file(path)
    if not labels:
        raise JobError(f"No image could be read: {_commonest(reasons)}. {spelled} has the cause for each.")
    say(f"Wrote {counted(labels.total(), 'prediction')} to {spelled}.")
    if trained.head.task != "targets":
        say(f"  {_commonest(labels)}")
    if reasons:
        failed = counted(reasons.total(), "image")
        say(
            f"Warning: no prediction for {failed}: {_commonest(reasons)}. See the column `error`.", sys.stderr
        )


def input_options(args: argparse.Namespace, output_path: str) -> options.Options:
    # No label is needed, so no doubt about which column holds them need stop the command.
    return options.from_arguments(args, output_path=output_path, label_column=args.label_column or "none")


def main(args: argparse.Namespace) -> int:
    predict(args.folder, input_options(args, args.output_path), args.top)
    return 0
