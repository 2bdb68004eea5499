"""`imageshards search`."""

import argparse
import dataclasses
import json

from imageshards.cli.terminal import say
from imageshards.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="the job's --output_path")
    query = parser.add_mutually_exclusive_group(required=True)
    query.add_argument("--image", metavar="FILE", help="find the records most like this image")
    query.add_argument(
        "--text", metavar="WORDS", help="find what these words describe (needs an image-text model)"
    )
    parser.add_argument("--top", type=int, default=10, metavar="N", help="show N records (default: 10)")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--model", metavar="PATH", help="the data set's model, if it has moved")


def main(args: argparse.Namespace) -> int:
    from imageshards.readers import Dataset
    from imageshards.readers.embedder import Embedder
    from imageshards.readers.search import nearest

    if args.top < 1:
        raise InputError(f"--top must be 1 or more, not {args.top}.")
    if not (args.image or args.text or "").strip():
        raise InputError("There is nothing to search for. Give --image FILE or --text WORDS.")
    dataset = Dataset.open(args.prefix)
    model = dataset.summary.model
    if args.text and model and not model.get("text_tower"):  # before the model is looked for, or downloaded
        raise InputError(
            f"The model of {args.prefix} cannot embed text. Search with --image, or make the data set with "
            "an image-text model, such as --model siglip_base."
        )
    embedder = Embedder(args.prefix, args.model)
    (query,) = embedder.texts([args.text]) if args.text else embedder.images([args.image])
    hits = nearest(dataset, query, args.top)
    if args.json:
        say(json.dumps([dataclasses.asdict(hit) for hit in hits], indent=1))
        return 0
    columns = [[f"{hit.score:.4f}", hit.split or "", ", ".join(hit.labels)] for hit in hits]
    widths = [max(map(len, column)) for column in zip(*columns, strict=True)]
    for hit, cells in zip(hits, columns, strict=True):
        say("  ".join([*(cell.ljust(n) for cell, n in zip(cells, widths, strict=True) if n), hit.image_uri]))
    return 0
