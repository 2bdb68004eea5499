"""`imageshards versions`."""

import argparse
import datetime
import json
from collections.abc import Iterator
from typing import Any

from imageshards.cli.terminal import say
from imageshards.output import Prefix, Summary
from imageshards.output.changes import KINDS
from imageshards.output.history import changes_in_words, history_lines
from imageshards.output.ownership import started_at
from imageshards.output.shards import ShardLocator
from imageshards.output.versions import earlier_versions, read_summary, read_version
from imageshards.wording import counted

_URIS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="the job's --output_path")
    jobs = parser.add_mutually_exclusive_group()
    jobs.add_argument("--diff", nargs=2, type=int, metavar=("A", "B"), help="list what changed from A to B")
    jobs.add_argument("--restore", type=int, metavar="N", help="make a new version that equals N")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def _described(summary: Summary, current: Summary) -> dict[str, Any]:
    started = started_at(summary.history.get("made_by"))
    made = datetime.datetime.fromtimestamp(started // 1000, datetime.UTC).isoformat() if started else None
    return {
        "version": summary.version,
        "current": summary.version == current.version,
        "made": made,
        "records": summary.records,
        "bytes": sum(shard.bytes for shard in summary.shards),
        "changes": summary.changes,
        "restored": summary.history.get("restored"),
    }


def _listing(versions: list[Summary], current: Summary) -> Iterator[str]:
    for summary in versions:
        made = (_described(summary, current)["made"] or "")[:16].replace("T", " ")
        when = f"{made} UTC" if made else "(no date)".ljust(20)
        size = counted(summary.records, "record").rjust(18)
        now = " (current)" * (summary.version == current.version)
        yield f"{summary.version:>4}  {when}{size}  {changes_in_words(summary)}{now}"


def _diff(prefix: Prefix, numbers: list[int], as_json: bool) -> str:
    from imageshards.output.changes import differences

    old, new = (read_version(prefix, number) for number in numbers)
    found = differences(old, new, ShardLocator(prefix, read_summary(prefix))).found
    uris = {kind: sorted(uri for what, uri in found if what == kind) for kind in KINDS}
    if as_json:
        return json.dumps(uris, indent=1)
    lines = []
    for kind, some in uris.items():
        lines += [f"{kind}: {len(some):,}", *(f"  {uri}" for uri in some[:_URIS_SHOWN])]
        if len(some) > _URIS_SHOWN:
            lines.append(f"  and {len(some) - _URIS_SHOWN:,} more, which --json lists")
    return "\n".join(lines)


def main(args: argparse.Namespace) -> int:
    prefix = Prefix.parse(args.prefix)
    if args.diff:
        say(_diff(prefix, args.diff, args.json))
    elif args.restore is not None:
        from imageshards.output.restore import restore

        summary = restore(prefix, args.restore)
        done = f"{args.prefix} is as it was in version {args.restore}: {counted(summary.records, 'record')}."
        lines = [done, *history_lines(summary)]
        say(json.dumps(_described(summary, summary), indent=1) if args.json else "\n".join(lines))
    else:
        current = read_summary(prefix)
        versions = [*earlier_versions(prefix).values(), current]
        described = [_described(summary, current) for summary in versions]
        say(json.dumps(described, indent=1) if args.json else "\n".join(_listing(versions, current)))
    return 0
