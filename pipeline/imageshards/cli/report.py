"""`imageshards report`."""

import argparse
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from imageshards.cli.terminal import say
from imageshards.report.kinds import DEFAULT_KINDS, KINDS, kinds_named
from imageshards.wording import counted

T = TypeVar("T")
_SECONDS_BETWEEN_LOG_LINES = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", metavar="PREFIX", help="the job's --output_path")
    parser.add_argument(
        "--image_root", metavar="PATH", help="where relative image paths start, if they moved"
    )
    parser.add_argument(
        "--skip_originals",
        action="store_true",
        help="read the shards alone: faster, but unless they store images there are no thumbnails, no flaws "
        "are found, and only exact copies are",
    )
    parser.add_argument(
        "--accept",
        metavar="KINDS",
        default="+".join(DEFAULT_KINDS),
        help=f"the findings that accepted.csv acts on, joined with +: {', '.join(KINDS)}; or flaws, all or "
        "none (default: %(default)s)",
    )
    parser.add_argument(
        "--against",
        metavar="PREFIX",
        help="another data set, such as a benchmark, to look for the same pictures in",
    )


def _track(steps: Iterable[T], phase: str, total: int) -> Iterator[T]:
    """A bar for each phase on a terminal; elsewhere, a line as it starts and then now and again."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        layout = "{desc:<34}{percentage:3.0f}% |{bar}| {remaining} left"
        yield from tqdm(steps, phase, total, leave=False, bar_format=layout)
        return
    say(f"{phase}...", sys.stderr)
    logged = time.monotonic()
    for done, step in enumerate(steps, 1):
        if time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES and done < total:
            say(f"{phase}: {done / total:.0%}", sys.stderr)
            logged = time.monotonic()
        yield step


def report(
    prefix: str,
    image_root: str | None = None,
    originals: bool = True,
    accept: Sequence[str] = DEFAULT_KINDS,
    against: str | None = None,
) -> str:
    """Writes a report, prints its verdict, and returns the page's path."""
    from imageshards.report.verdict import headline
    from imageshards.report.writing import write_report

    written = write_report(prefix, image_root, originals, accept, _track, against)
    lines = (f"  {line.level:<9}{line.text}" for line in written.verdict)
    say("\n".join([f"{headline(written.verdict)}.", *lines]))
    for warning in written.warnings:
        say(f"Warning: {warning}", sys.stderr)
    if written.dropped or written.relabelled:
        does = f"leaves out {counted(written.dropped, 'record')} and relabels {written.relabelled:,}"
        say(f"--accept {'+'.join(accept)} {does}. To apply that, and keep it for every later run:")
        say(f"  {written.command or f'run its job with --edits {shlex.quote(written.edits)}'}")
    if written.held_back:
        say(
            f"--accept leaves {counted(written.held_back, 'finding')} for you to decide on the page, since "
            "validation, test or a right box could suffer."
        )
    return written.page


def main(args: argparse.Namespace) -> int:
    page = report(
        args.prefix, args.image_root, not args.skip_originals, kinds_named(args.accept), args.against
    )
    say(f"To look at each finding and decide on it, open {page}")
    return 0
