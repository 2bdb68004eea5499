"""What `imageshards inspect` shows: as data, and as lines of text."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from imageshards.columns import element_type
from imageshards.formats import FORMATS
from imageshards.output import Shard, Summary
from imageshards.output.summary import record_spec
from imageshards.readers.dataset import Dataset
from imageshards.records import Record
from imageshards.wording import amount, counted

_FLOATS_SHOWN = 4
_LABELS_SHOWN = 30


def _schema(summary: Summary) -> dict[str, dict[str, Any]]:
    """Each field's type, and its length unless that varies, under the format's own names."""
    schema: dict[str, dict[str, Any]] = {"image_uri": {"type": "bytes", "length": 1}}
    unlabelled = sum(split.unlabelled for split in summary.splits)
    if unlabelled < summary.records:
        schema["label"] = {"type": "int64", "length": None if summary.multi_label or unlabelled else 1}
    if summary.model:
        schema["embedding"] = {"type": "float", "length": summary.model["dimension"]}
    if summary.image:
        schema["image_raw"] = {"type": "bytes", "length": 1, **summary.image}
        schema |= {side: {"type": "int64", "length": 1} for side in ("height", "width", "depth")}
    if summary.objects:
        names = ["objects"] * summary.objects["boxes"] + ["mask"] * summary.objects["class_mask"]
        schema |= {name: {"type": "lists" if name == "objects" else "png", "length": 1} for name in names}
    for name, kind in summary.columns.items():
        schema[name] = {
            "type": element_type(kind) or kind,
            "length": None if element_type(kind) else 1,
            "kept": True,
        }
    stored_as, spec = FORMATS[summary.output_format].stored_as, record_spec(summary)
    return {own: field for name, field in schema.items() if (own := stored_as(name, spec))}


def _record(dataset: Dataset, record: Record, split: str | None) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "image_uri": record.uri,
        "split": split,
        "label": list(record.label_ids),
        "label_names": dataset.names(record.label_ids),
    }
    if record.embedding is not None:
        start = record.embedding[:_FLOATS_SHOWN]
        shown["embedding_start"] = [float(str(value)) if np.isfinite(value) else None for value in start]
    if image := record.image:
        shown |= {
            "height": image.height,
            "width": image.width,
            "depth": image.depth,
            "bytes": len(image.data),
        }
    if record.objects is not None:
        names = dataset.summary.labels
        shown["objects"] = [
            {"label": names[o.category], "box": [round(v, 2) for v in o.box]} for o in record.objects
        ]
    if record.columns:
        shown["columns"] = json.loads(json.dumps(record.columns, default=repr), parse_constant=lambda _: None)
    return shown


def overview(dataset: Dataset, shards: Sequence[Shard], first: int) -> dict[str, Any]:
    """The whole data set's counts, and the `first` records of `shards`."""
    summary = dataset.summary
    records = (_record(dataset, record, shard.split) for shard in shards for record in dataset.records(shard))
    return {
        "prefix": str(dataset.prefix),
        "has_dataset_json": dataset.described,
        "records": summary.records,
        "rejected": summary.rejected if dataset.described else None,
        "rejections": summary.rejections,
        "output_format": summary.output_format,
        "shards": len(summary.shards),
        "bytes": sum(shard.bytes for shard in summary.shards),
        "model": summary.model,
        "schema": _schema(summary),
        "labels": summary.labels,
        "objects": summary.objects,
        "version": summary.version,
        "multi_label": summary.multi_label,
        "splits": [vars(split) for split in summary.splits],
        "first_records": list(islice(records, first)),
    }


def _table(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True))
        yield ("  " + "  ".join(cells)).rstrip()


def _feature_line(name: str, feature: dict[str, Any], multi_label: bool) -> list[str]:
    length = feature["length"] or ("any number" if multi_label or "kept" in feature else "0 or 1")
    shape = " x ".join(str(side or "any") for side in feature.get("shape", ()))
    detail = f"{feature['encoding']}, {feature['dtype']}, {shape}" if shape else ""
    return [name, f"{feature['type']} [{length}]", detail]


def _counts(found: dict[str, Any]) -> Iterator[str]:
    splits = found["splits"]

    def row(title: str, counts: list[int]) -> list[str]:
        return [title, *(f"{count:,}" for count in counts + [sum(counts)] * (len(splits) > 1))]

    named = [(number, name) for number, name in enumerate(found["labels"]) if name]
    rows = [["", *(split["name"] or "records" for split in splits), *["all"] * (len(splits) > 1)]]
    for number, name in named[:_LABELS_SHOWN]:
        title = name if name == str(number) else f"{number} {name}"
        rows.append(row(title, [split["label_counts"][number] for split in splits]))
    if any(unlabelled := [split["unlabelled"] for split in splits]):
        rows.append(row("no label", unlabelled))
    rows.append(row("all records", [split["records"] for split in splits]))
    yield from _table(rows, "<" + ">" * (len(rows[0]) - 1))
    if len(named) > _LABELS_SHOWN:
        yield f"  These are the first {_LABELS_SHOWN} of {len(named):,} labels; --json lists them all."


def record_lines(records: Sequence[dict[str, Any]]) -> Iterator[str]:
    rows = []
    for record in records:
        content = []
        if "height" in record:
            content.append(f"{record['height']} x {record['width']} x {record['depth']}")
        content += [counted(len(record["objects"]), "object")] if record.get("objects") else []
        if start := record.get("embedding_start"):
            content.append(f"[{', '.join('nan' if x is None else f'{x:.3f}' for x in start)}, ...]")
        content += (
            f"{name}={str(value)[:40]!r}" for name, value in list(record.get("columns", {}).items())[:3]
        )
        labels = ", ".join(record["label_names"]) or "(no label)"
        rows.append([record["image_uri"].replace("\n", "\\n"), labels, "  ".join(content)])
    return _table(rows, "<<<")


def lines(found: dict[str, Any]) -> Iterator[str]:
    size, shards = found["bytes"], found["shards"]
    yield found["prefix"]
    yield f"  records   {found['records']:,}, in {counted(shards, 'shard')} ({amount(size)})"
    if found["output_format"] != "tfrecord":
        yield f"  format    {found['output_format']}"
    if not found["has_dataset_json"]:
        yield "  note      no dataset.json: counted from the shards, which name neither labels nor model"
    elif model := found["model"]:
        yield f"  model     {model['source']}, {model['size']} pixels, {model['precision']}"
    if found["objects"] and found["objects"]["boxes"]:
        yield f"  objects   {found['objects']['count']:,}; the counts below are of images"
    if found["rejected"]:
        yield "  rejected  " + ", ".join(f"{why} ({count:,})" for why, count in found["rejections"].items())
    yield "\nSchema"
    yield from _table(
        [_feature_line(name, kind, found["multi_label"]) for name, kind in found["schema"].items()], "<<<"
    )
    yield "\nCounts"
    yield from _counts(found)
    if found["first_records"]:
        yield "\nFirst records"
        yield from record_lines(found["first_records"])
