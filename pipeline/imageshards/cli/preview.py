"""`imageshards preview`."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from imageshards import options, storage
from imageshards.cli.terminal import say
from imageshards.counts import commonest_first
from imageshards.errors import InputError
from imageshards.wording import counted

_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --input_path PATH [any flags of run] [--json]"
    options.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def _look(given: options.Options, has_output: bool) -> dict[str, Any]:
    from imageshards.inputs import InputSettings, dictionary_for, open_input
    from imageshards.inputs.preview import preview
    from imageshards.output import Labels, Prefix
    from imageshards.output.splits import SplitRules

    settings = InputSettings.of(given, Prefix.parse(given.output_path).beside() if has_output else None)
    source = open_input(settings)
    dictionary = dictionary_for(settings, source)
    found = preview(source, SplitRules(given.split_percentages, given.seed).drawn)
    labels = Labels(dictionary, from_dictionary=True) if dictionary else Labels.found(set(found.labels))
    rows: list[dict[str, Any]] = []
    for row, split in found.first:
        names = [labels.names[number] for number in labels.ids_of(row.labels, row.numbered)[0]]
        rows.append({"image_uri": storage.redact(row.uri), "labels": names, "split": split})
        rows[-1] |= {"objects": len(row.annotation.shapes or ())} if row.annotation else {}
    counts = found.counts
    return {
        "layout": source.layout_name(),
        "is_whole": found.is_whole,
        "rows_read": found.rows,
        "objects": found.objects,
        "columns": found.columns,
        "labels": list(labels.names),
        "unknown_labels": labels.ids_of(found.labels, any(row.numbered for row, _ in found.first))[1][:100],
        "splits": {split: count for split, count in found.splits.items() if split},
        "skipped": list(map(storage.redact, sorted(counts.skipped_names))),
        "skipped_lines": [f"line {line}: {what}" for _, line, what in sorted(counts.skipped_lines)],
        "rejected": {
            why: f"{n:,}, as in: {storage.redact(counts.examples[why])}"
            for why, n in commonest_first(counts.reasons).items()
        },
        "warnings": list(map(storage.redact, sorted(counts.warnings | labels.warnings()))),
        "rows": rows,
    }


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if names[_SHOWN:] else "")


def _lines(found: dict[str, Any]) -> Iterator[str]:
    rows, names = counted(found["rows_read"], "row"), list(filter(None, found["labels"]))
    objects = f", with {counted(found['objects'], 'object')}" * bool(found["objects"])
    yield f"layout    {found['layout']}"
    yield f"read      {rows}{objects}: {'all of the input' if found['is_whole'] else 'a sample of the input'}"
    yield from (f"column    {job}: {_some(columns)}" for job, columns in found["columns"].items())
    yield f"labels    {len(names):,}: {_some(names)}" if names else "labels    none"
    if found["unknown_labels"]:
        yield f"unknown   not in the dictionary: {_some(found['unknown_labels'])}"
    yield f"splits    {', '.join(f'{name} ({n:,})' for name, n in found['splits'].items()) or 'none'}"
    skipped = ["/".join(path.split("/")[-2:]) for path in found["skipped"]] + found["skipped_lines"]
    yield f"skipped   {_some(skipped) or 'nothing'}"
    yield from (f"rejected  {why}: {example}" for why, example in found["rejected"].items())
    yield "\nFirst rows"
    for row in found["rows"]:
        yield f"  {row['image_uri']}  [{', '.join(row['labels'])}]  {row['split'] or ''}".rstrip()
    yield from (f"Warning: {warning}" for warning in found["warnings"])


def main(args: argparse.Namespace) -> int:
    given = options.from_arguments(args, output_path=args.output_path or "unused")
    if not given.input_path:  # `run` does without one, if it has --edits
        raise InputError("--input_path is required: preview shows how an input is read.")
    found = _look(given, bool(args.output_path))
    say(json.dumps(found, indent=1) if args.json else "\n".join(_lines(found)))
    return 0
