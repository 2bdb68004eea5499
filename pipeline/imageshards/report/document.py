"""`report.json`. docs/report.md explains each field."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from imageshards.report import verdict
from imageshards.report.acting.edits import kept_split
from imageshards.report.checks.classifier import Evaluation
from imageshards.report.checks.duplicates import Group
from imageshards.report.findings import Findings

FORMAT_VERSION = 1
_SUSPECTS = 1000


def _group(found: Findings, group: Group) -> dict[str, Any]:
    members = [found.entries[row] for row in group.rows]
    return {
        "exact": group.exact,
        "label_conflict": group.conflict,
        "split_leak": group.leak,
        "changes": group.changes,
        "placeholder": group.placeholder,
        "kept_split": kept_split(found, group),
        "kept_labels": found.dataset.names(group.label_ids),
        "records": [
            {"image_uri": entry.uri, "labels": found.dataset.names(entry.label_ids), "split": entry.split}
            for entry in members
        ],
    }


def _suspects(found: Findings) -> list[dict[str, Any]]:
    names = found.dataset.summary.labels
    return [
        {
            "image_uri": found.entries[suspect.row].uri,
            "label": names[suspect.label],
            "suggested": names[suspect.suggested],
            "label_probability": round(suspect.label_probability, 4),
            "suggested_probability": round(suspect.suggested_probability, 4),
            "likely": suspect.likely,
            "split": found.entries[suspect.row].split,
        }
        for rank, suspect in enumerate(found.suspects)
        if suspect.likely or rank < _SUSPECTS
    ]


def _classifier(result: Evaluation, names: Sequence[str]) -> dict[str, Any]:
    return {
        "method": "held_out" if result.held_out else "cross_validation",
        "splits": result.held_out,
        "records": result.records,
        "accuracy": round(result.accuracy, 4),
        "accuracy_interval": np.round(result.interval, 4).tolist(),
        "balanced_accuracy": round(result.balanced_accuracy, 4),
        "baseline": round(result.baseline, 4),
        "labels": [names[label] for label in result.classes],
        "confusion": result.confusion.tolist(),
    }


def to_json(found: Findings, lines: Sequence[verdict.Line], cleaned: dict[str, Any]) -> bytes:
    summary, entries = found.dataset.summary, found.entries
    fields = {
        "format_version": FORMAT_VERSION,
        "run_id": summary.run_id or None,
        "headline": verdict.headline(lines),
        "verdict": [vars(line) for line in lines],
        "records": len(entries),
        "model": summary.model,
        "labels": summary.labels,
        "splits": [vars(split) for split in summary.splits],
        "rejections": summary.rejections,
        "images_not_read": found.unseen,
        "duplicates": [[entries[row].uri for row in group.rows] for group in found.groups],
        "duplicate_details": [_group(found, group) for group in found.groups],
        "suspect_labels": _suspects(found),
        "flaws": [{"image_uri": entries[row].uri, "flaw": flaw} for row, flaw in found.flaws.items()],
        "suggested_labels": [
            {
                "image_uri": entries[suggestion.row].uri,
                "suggested": summary.labels[suggestion.label],
                "probability": round(suggestion.probability, 4),
                "model_labelled": True,
            }
            for suggestion in found.suggestions
        ],
        "outliers": [
            {
                "image_uri": entries[row].uri,
                "labels": found.dataset.names(entries[row].label_ids),
                "distance": round(d, 4),
            }
            for row, d in found.outliers
        ],
        "classifier": _classifier(found.judgement.evaluation, summary.labels) if found.judgement else None,
        "cleaned_manifest": cleaned,
        "samples": list(verdict.samples(found)),
        "notes": list(verdict.notes(found)),
    }
    return (json.dumps(fields, indent=1, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
