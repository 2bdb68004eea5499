"""`imageshards verify`."""

import argparse

from imageshards.cli.terminal import say
from imageshards.output import Prefix
from imageshards.output.versions import earlier_versions, read_summary
from imageshards.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="the job's --output_path")


def main(args: argparse.Namespace) -> int:
    from imageshards.output.verify import faults

    prefix = Prefix.parse(args.prefix)
    summary = read_summary(prefix)
    found = faults(prefix, summary)
    for name, fault in found.items():
        say(f"{name}: {fault}.")
    if found:
        say(f"{args.prefix} has {counted(len(found), 'fault')}. Run its job again to rebuild it.")
        return 1
    shards = counted(len(summary.shards), "shard")
    kept = len(earlier_versions(prefix))
    more = f", and {counted(kept, 'earlier version')}" if kept else ""
    say(f"{args.prefix} is whole: {counted(summary.records, 'record')} in {shards}{more}.")
    return 0
