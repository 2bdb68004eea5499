"""`imageshards inspect`."""

import argparse
import json
import sys

from imageshards import storage
from imageshards.cli.terminal import say
from imageshards.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="the job's --output_path")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--first", type=int, default=5, metavar="N", help="show N records (default: 5)")
    parser.add_argument("--split", default="all", help="take the records and images shown from this split")
    parser.add_argument("--grid", metavar="FILE.png", help="write a labelled grid of sample images")
    parser.add_argument("--tensorboard", metavar="DIR", help="write that grid into a TensorBoard log folder")
    parser.add_argument(
        "--image_root", metavar="PATH", help="where relative image paths start, if they moved"
    )


def main(args: argparse.Namespace) -> int:
    from imageshards.readers import Dataset, grid, overview

    if args.first < 0:
        raise InputError(f"--first must be 0 or more, not {args.first}.")
    if args.grid and not args.grid.lower().endswith(".png"):
        raise InputError(f"--grid writes a PNG, so give it a name that ends in .png, not {args.grid}.")
    dataset = Dataset.open(args.prefix)
    shards = dataset.shards(args.split)
    found = overview.overview(dataset, shards, args.first)
    say(
        json.dumps(found, indent=1)
        if args.json
        else "\n".join(overview.lines(found | {"prefix": args.prefix}))
    )
    if args.grid or args.tensorboard:
        image = grid.draw_grid(dataset, shards, args.image_root)
        if args.grid:
            storage.write(storage.absolute(args.grid), grid.as_png(image))
            say(f"Wrote {args.grid}.", sys.stderr)
        if args.tensorboard:
            grid.write_image_summary(
                image, f"{dataset.prefix.name}/{args.split}", storage.absolute(args.tensorboard)
            )
            say(f"Wrote an image summary into {args.tensorboard}.", sys.stderr)
    return 0
