"""`imageshards run`."""

import argparse
import contextlib
import re
import shlex
import time
from collections.abc import Iterator

from imageshards import options, storage
from imageshards.cli.terminal import children_muted, progress_bar, say
from imageshards.formats import FORMATS, ShardsOnDisk
from imageshards.output import Prefix, Summary
from imageshards.output.cards import config_in_card
from imageshards.output.history import history_lines
from imageshards.wording import amount, counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s --input_path PATH [--input_dict PATH] --output_path PREFIX [flags] [Beam options]"
    )
    parser.epilog = "Any Beam pipeline option may follow, such as --project, --region or --num_workers."
    options.add_arguments(parser)


def _most(counts: dict[str, int], quote: bool = False) -> str:
    shown = [f"{repr(name) if quote else name} ({count:,})" for name, count in list(counts.items())[:10]]
    return ", ".join(shown) + (", and more in dataset.json" if len(counts) > 10 else "")


def object_lines(summary: Summary, prefix: Prefix) -> Iterator[str]:
    about = summary.objects or {}
    if about.get("boxes"):
        more = ", with masks where the input has them" * about["masks"]
        more += f", {about['keypoints']} keypoints each" * bool(about["keypoints"])
        yield f"  objects    {about['count']:,}{more}; at most {about['most_in_a_record']:,} in a record"
    if about.get("class_mask"):
        yield f"  masks      class ids {', '.join(map(str, about['mask_ids'][:30]))}"
    for name in ("repaired", "dropped", "not_stored"):
        if about.get(name):
            where = f": see {prefix.beside('dropped_objects.csv')}" * (name == "dropped")
            yield f"  {name.replace('_', ' '):<11}{_most(about[name])}{where}"


def _headline(summary: Summary, seconds: float, given: options.Options) -> str:
    size = amount(sum(shard.bytes for shard in summary.shards))
    took = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
    records, shards = counted(summary.records, "record"), counted(len(summary.shards), "shard")
    if not given.input_path:
        return f"Applied the decisions in {took}. The data set has {records} in {shards} ({size})."
    if given.append and not summary.digests.get("rows"):
        rows = counted(summary.counters["csvRowsCount"], "row")
        return f"Read {rows} to append in {took}. The data set has {records} in {shards} ({size})."
    return f"Wrote {records} to {shards} ({size}) in {took}."


def describe(summary: Summary, prefix: Prefix, config: str | None) -> Iterator[str]:
    counters = summary.counters
    yield from history_lines(summary)
    yield f"  layout     {summary.layout}"
    for split in summary.splits:
        pattern = f"{prefix}-{split.name}-*" if split.name else f"{prefix}-*"
        yield f"  {split.name or 'shards':<11}{pattern}" + (f"  ({split.records:,})" if split.name else "")
    if model := summary.model:
        work = f"{counters['embedded']:,} embedded, {counters['reused']:,} reused"
        yield f"  model      {model['source']}, {model['dimension']} floats, {model['precision']}: {work}"
    elif counters["reused"]:
        yield f"  reused     {counters['reused']:,}"
    names = [name for name in summary.labels if name]
    unlabelled = sum(split.unlabelled for split in summary.splits)
    listed = f"{len(names):,}: {', '.join(names[:8])}{', ...' * (len(names) > 8)}" if names else "none"
    yield f"  labels     {listed}" + (
        f"; {counted(unlabelled, 'record')} with none" if unlabelled and names else ""
    )
    yield from object_lines(summary, prefix)
    if summary.targets:
        yield f"  targets    {', '.join(summary.targets)}"
    if summary.edits:
        states = {"on images not read this time" if k == "absent" else k: n for k, n in summary.edits.items()}
        yield f"  edits      {_most(states)}: kept in {prefix.beside('edits.csv')}"
    if summary.unknown_labels:
        yield f"  unknown    not in the dictionary, so dropped: {_most(summary.unknown_labels, quote=True)}"
    if summary.rejected:
        yield f"  rejected   {_most(summary.rejections)}: see {prefix.beside('rejected.csv')}"
    yield from (f"  skipped    {line}" for line in summary.skipped_lines[:5])
    if more := summary.skipped_lines[5:]:
        yield f"  skipped    {counted(len(more), 'more line')}, which dataset.json lists"
    if summary.columns:
        kinds = [f"{name} ({kind})" for name, kind in summary.columns.items()]
        yield f"  columns    {', '.join(kinds[:10])}{', ...' * (len(kinds) > 10)}"
    yield "To load it:"
    yield from (f"  {line}" for line in usage_lines(summary, prefix, config))
    yield from (f"Warning: {warning}" for warning in summary.warnings)


def run_job(given: options.Options) -> Summary | None:
    """Runs a job with a progress bar, and prints its summary."""
    started = time.monotonic()
    from imageshards.launch.launch import launch

    has_children = any("multi_processing" in argument for argument in given.beam_args)
    with children_muted() if has_children else contextlib.nullcontext(), progress_bar() as watcher:
        summary = launch(given, watcher)
    if summary:
        prefix, spelled = Prefix.parse(given.output_path), str(given.output_path)
        # As the user wrote it, which is usually shorter.
        folder = spelled.removesuffix(prefix.name).rstrip("/") if spelled.endswith(prefix.name) else spelled
        shown = prefix if storage.is_shared(spelled) else Prefix(folder, prefix.name)
        headline = _headline(summary, time.monotonic() - started, given)
        say("\n".join([headline, *describe(summary, shown, config_in_card(prefix))]))
    return summary


def main(args: argparse.Namespace) -> int:
    given = options.from_arguments(args, beam_args=tuple(args.beam_args))
    if not run_job(given):
        say(f"Handed over. When the job has ended: imageshards verify {shlex.quote(str(given.output_path))}")
    return 0


# The other tools take these for parts of a pattern or of a URL.
_SPECIAL = re.compile(r"[][{}*?#$~:;\\]")


def _with_our_reader(summary: Summary, prefix: Prefix) -> list[str]:
    split = summary.splits[0]
    arguments = [repr(str(prefix)), *[repr(split.name)] * bool(split.name)]
    if (summary.objects or not summary.model) and summary.image and None in summary.image["shape"][:2]:
        arguments.append("image_size=224")
    if split.unlabelled == split.records and any(s.unlabelled < s.records for s in summary.splits):
        arguments.append("unlabelled='keep'")
    reader = FORMATS[summary.output_format].our_reader
    return ["import imageshards", f"dataset = imageshards.{reader}({', '.join(arguments)})"]


def usage_lines(summary: Summary, prefix: Prefix, config: str | None) -> list[str]:
    """`config` is the data set's name in its folder's card, if it is listed there."""
    # For buckets, the other tools need plug-ins.
    if storage.is_shared(prefix.folder) or _SPECIAL.search(str(prefix)):
        return _with_our_reader(summary, prefix)
    shards = {
        split.name or "train": (
            prefix.shard(prefix.stem(split.name)),
            sum(shard.split == split.name for shard in summary.shards),
        )
        for split in summary.splits
    }
    lines = FORMATS[summary.output_format].usage(ShardsOnDisk(prefix.folder, config, shards))
    return lines or _with_our_reader(summary, prefix)
