"""`imageshards unpack`."""

import argparse

from imageshards import storage
from imageshards.cli.terminal import say
from imageshards.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="the job's --output_path")
    parser.add_argument("folder", metavar="DIR", help="a new folder")
    parser.add_argument("--layout", required=True, choices=("yolo", "coco", "class_folders"))


def main(args: argparse.Namespace) -> int:
    from imageshards.readers import Dataset
    from imageshards.readers.unpacking import Unpacker

    dataset = Dataset.open(args.prefix)
    storage.check_path(args.folder, "The folder")
    unpacker = Unpacker(dataset, storage.absolute(args.folder))
    {"yolo": unpacker.yolo, "coco": unpacker.coco, "class_folders": unpacker.class_folders}[args.layout]()
    say(f"Wrote {counted(dataset.summary.records, 'image')} to {args.folder}, in the layout {args.layout}.")
    for note in unpacker.notes:
        say(f"Warning: {note}")
    return 0
