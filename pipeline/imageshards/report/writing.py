"""Writing the report's files: the page, `report.json` and the accepted decisions."""

import dataclasses
import hashlib
import itertools
import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from imageshards import storage
from imageshards.errors import InputError
from imageshards.output import Prefix, edits
from imageshards.readers import Dataset
from imageshards.readers.pictures import Pictures
from imageshards.report import verdict
from imageshards.report.acting.outcomes import decision_for, outcomes_of
from imageshards.report.acting.questions import MOST_DOUBTS, Review
from imageshards.report.checks.classifier import Evaluation
from imageshards.report.checks.duplicates import Group
from imageshards.report.findings import Findings, analyse
from imageshards.report.kinds import DEFAULT_KINDS
from imageshards.report.page import rendering
from imageshards.report.phases import Tracker, untracked

FORMAT_VERSION = 2


def _group(found: Findings, group: Group) -> dict[str, Any]:
    members = [found.entries[row] for row in group.rows]
    return {
        "exact": group.exact,
        "label_conflict": group.conflict,
        "split_leak": group.leak,
        "changes": group.changes,
        "placeholder": group.placeholder,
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
        if suspect.likely or rank < MOST_DOUBTS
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


def _overlap(found: Findings) -> dict[str, Any] | None:
    if not (other := found.comparison):
        return None
    pictures = [
        {
            "image_uris": [found.entries[row].uri for row in one.rows],
            "their_image_uris": [other.entries[row].uri for row in one.others],
        }
        for one in found.overlaps
    ]
    return {"against": str(other.dataset.prefix), "images_not_read": other.unseen, "pictures": pictures}


def _objects(found: Findings) -> dict[str, Any] | None:
    if not found.dataset.summary.objects:
        return None
    return {
        "classes": [vars(one) for one in found.class_sizes],
        "repeated_boxes": [found.entries[row].uri for row in found.repeated_boxes],
        "in_doubt": [found.entries[row].uri for row in found.in_doubt],
    }


def _with_uri(found: Findings, finding: Any) -> dict[str, Any]:
    fields = dataclasses.asdict(finding)
    return {"image_uri": found.entries[fields.pop("row")].uri, **fields}


def to_json(
    found: Findings, lines: Sequence[verdict.Line], files: dict[str, Any], notes: Sequence[str]
) -> bytes:
    """`files` has the fields on the files that were written."""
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
        "duplicates": [_group(found, group) for group in found.groups],
        "suspect_labels": _suspects(found),
        "flaws": [{"image_uri": entries[row].uri, "flaws": flaws} for row, flaws in found.flaws.items()],
        "suggested_labels": [
            {
                "image_uri": entries[suggestion.row].uri,
                "suggested": summary.labels[suggestion.label],
                "probability": round(suggestion.probability, 4),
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
        "regression": found.regression.metrics if found.regression else None,
        "largest_errors": [_with_uri(found, error) for error in found.target_errors],
        "caption_mismatches": [_with_uri(found, mismatch) for mismatch in found.mismatches],
        "overlap": _overlap(found),
        "objects": _objects(found),
        **files,
        "samples": list(verdict.samples(found)),
        "notes": notes,
    }
    return (json.dumps(fields, indent=1, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


_DOCUMENT, _ACCEPTED = "report.json", "accepted.csv"


@dataclass(frozen=True)
class Report:
    verdict: list[verdict.Line]
    page: str
    edits: str  # the file of the accepted decisions
    dropped: int  # records, by those
    relabelled: int
    held_back: int  # findings that --accept names, and that must be decided one by one
    command: str | None  # that applies the decisions, if the shards have a dataset.json
    warnings: list[str]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _name_for_decisions(prefix: Prefix, content: bytes) -> str:
    """`accepted.csv`, or a numbered name if that file is no longer as the last report wrote it."""
    try:
        written = dict(json.loads(storage.read(prefix.beside(_DOCUMENT)))["files"])
    except (storage.NotFound, ValueError, LookupError, TypeError):
        written = {}

    def is_free(name: str) -> bool:
        path = prefix.beside(name)
        return not storage.exists(path) or _digest(storage.read(path)) in (
            written.get(name),
            _digest(content),
        )

    numbered = (f"accepted-{number}.csv" for number in itertools.count(2))
    return next(filter(is_free, itertools.chain([_ACCEPTED], numbered)))


def _command(dataset: Dataset, edits_path: str) -> str | None:
    words = ["imageshards", "run", "--output_path", str(dataset.prefix), "--edits", edits_path]
    return shlex.join(words) if dataset.described else None


def write_report(
    prefix: str | os.PathLike[str],
    image_root: str | None = None,
    originals: bool = True,
    accept: Sequence[str] = DEFAULT_KINDS,
    track: Tracker = untracked,
    against: str | None = None,
) -> Report:
    """Writes the page, `report.json` and `accepted.csv` into the data set's side folder."""
    dataset, other = Dataset.open(prefix), Dataset.open(against) if against else None
    if other and other.prefix == dataset.prefix:
        raise InputError(
            "--against names the data set itself. Its own copies and leaks are found without it."
        )
    pictures = Pictures(dataset, image_root, originals)
    # BLAS and OpenMP threads spin while they wait, which is ruinous when another job shares the cores.
    with threadpool_limits(1):
        found = analyse(
            dataset, pictures, track, (other, Pictures(other, None, originals)) if other else None
        )
    lines, notes, review = verdict.verdict(found), list(verdict.notes(found)), Review(found, accept)
    decided = [(review.images[number], outcome) for number, outcome in outcomes_of(review).items()]
    dropped = sum(len(image.rows) - outcome.records_left(image) for image, outcome in decided)
    relabelled = sum(outcome.records_left(image) for image, outcome in decided if outcome.labels is not None)
    page = rendering.render(found, pictures, lines, review, _command(dataset, "FILE"), notes, track)

    decisions = edits.HEADER + edits.csv_lines(itertools.starmap(decision_for, decided))
    name, warnings = _name_for_decisions(dataset.prefix, decisions), []
    if name != _ACCEPTED:
        warnings.append(f"{_ACCEPTED} was saved by someone, and stays as it is. This report's is {name}.")
    storage.write(path := dataset.prefix.beside(name), decisions)
    command, counts = _command(dataset, path), {"dropped": dropped, "relabelled": relabelled}
    files = {
        "edits": {"path": path, **counts, "command": command, "accepted": list(accept)},
        "files": {name: _digest(decisions)},
    }
    storage.write(dataset.prefix.beside(_DOCUMENT), to_json(found, lines, files, notes + warnings))
    storage.write(page_path := dataset.prefix.beside("report.html"), page)
    return Report(lines, page_path, path, dropped, relabelled, len(review.held_back), command, warnings)
