"""`imageshards demo`."""

import argparse
import dataclasses
import os
import shlex

from imageshards import storage
from imageshards.cli.predict import predict
from imageshards.cli.report import report
from imageshards.cli.run import run_job
from imageshards.cli.terminal import say
from imageshards.cli.train import train
from imageshards.errors import InputError
from imageshards.options import Options
from imageshards.rows import has_scheme

# Only the demo may swap one model for another: nothing will be trained on its embeddings.
FALLBACKS = ("hf://timm/inception_v3.tv_in1k", "resnet50")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", default="imageshards-demo", help="default: imageshards-demo"
    )


def _run_with_any_model(options: Options) -> None:
    from imageshards.models import ModelUnavailable

    sources = list(dict.fromkeys([options.model_source, *FALLBACKS]))
    for source, following in zip(sources, [*sources[1:], None], strict=True):
        words = ["--input_path", options.input_path, "--output_path", options.output_path, "--model", source]
        say(f"\n$ imageshards run {shlex.join(map(str, words))}")
        try:
            run_job(dataclasses.replace(options, model=source))
            return
        except ModelUnavailable as error:
            if not following:
                raise ModelUnavailable(
                    f"None of the demo's models could be downloaded. {error} For the demo, set "
                    "IMAGESHARDS_MODEL=DIR."
                ) from error
            say(f"{error.cause}\nThe demo goes on with {following}. A real job never swaps models.")


def main(args: argparse.Namespace) -> int:
    from imageshards.demo.inputs import MANIFEST, NEW, write_inputs
    from imageshards.readers import Dataset, overview

    if not args.folder or has_scheme(args.folder):
        raise InputError(f"The demo runs in a local folder, and {args.folder!r} is not one.")
    folder = os.path.expanduser(args.folder)
    count = write_inputs(folder)
    say(f"Drew {count} images into {folder}, with faults on purpose: a broken file, copies, wrong labels.")
    prefix = storage.join(folder, "out", "drawings")
    _run_with_any_model(Options(input_path=storage.join(folder, MANIFEST), output_path=prefix))

    say(f"\n$ imageshards inspect {shlex.quote(prefix)}")
    dataset = Dataset.open(prefix)
    say("\n".join(overview.lines(overview.overview(dataset, dataset.summary.shards, 5) | {"prefix": prefix})))

    say(f"\n$ imageshards report {shlex.quote(prefix)}")
    page = report(prefix)

    head, new, predictions = (storage.join(folder, name) for name in ("classifier", NEW, "predictions.csv"))
    say(f"\n$ imageshards train {shlex.join([prefix, head])}")
    train(prefix, head)
    say(f"\nOpen the report in a browser: {page}")

    say(f"\n$ imageshards predict {shlex.join([head, '--input_path', new, '--output_path', predictions])}")
    predict(head, Options(input_path=new, output_path=predictions))
    say("\n".join(storage.read(predictions).decode().splitlines()))
    return 0
