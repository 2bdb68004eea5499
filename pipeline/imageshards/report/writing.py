"""Writing a data set's report beside it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from imageshards import storage
from imageshards.dataset import edits
from imageshards.errors import InputError
from imageshards.readers.dataset import Dataset
from imageshards.readers.pictures import Pictures
from imageshards.report import document, verdict
from imageshards.report.acting import cleaned
from imageshards.report.acting.commands import edits_command
from imageshards.report.acting.kinds import DEFAULT_KINDS
from imageshards.report.acting.outcomes import Outcome, by_row, decisions_for, outcomes_of
from imageshards.report.acting.questions import questions_for
from imageshards.report.acting.saving import DOCUMENT, OwnFiles
from imageshards.report.acting.user_columns import CLEANED, input_path
from imageshards.report.findings import Findings, analyse
from imageshards.report.page import rendering
from imageshards.report.phases import Tracker, untracked

ACCEPTED = "accepted.csv"


@dataclass(frozen=True)
class Report:
    verdict: list[verdict.Line]
    page: str
    edits: str  # the file of the accepted decisions
    dropped: int  # records, by those
    relabelled: int
    command: str | None  # that applies them, if the job is known
    warnings: list[str]


def _write_cleaned(
    found: Findings, rows: dict[int, Outcome], accept: Sequence[str], files: OwnFiles
) -> dict[str, Any] | None:
    dataset = found.dataset
    if dataset.summary.objects or dataset.summary.settings.get("objects") == "crops":
        return None  # a manifest cannot hold those
    manifest = cleaned.Manifest(found.entries, dataset.summary.labels, found.columns)
    path = files.write(CLEANED, manifest.csv(rows))
    if damaged := manifest.damaged_columns(dataset.summary.columns):
        files.notes.append(
            f"{CLEANED} holds only text, so a data set that is rebuilt from it gets other types or values "
            f"in: {', '.join(damaged)}. With --edits they stay as they are."
        )
    return {
        "path": path,
        "rows": len(found.entries) - sum(outcome.dropped for outcome in rows.values()),
        "lost_label": sum(outcome.labels == () for outcome in rows.values()),
        "command": cleaned.command(dataset, manifest, path),
        "accepted": list(accept),
    }


def write_report(
    prefix: str | os.PathLike[str],
    image_root: str | None = None,
    originals: bool = True,
    accept: Sequence[str] = DEFAULT_KINDS,
    track: Tracker = untracked,
    against: str | None = None,
) -> Report:
    """Writes the page, `report.json`, `accepted.csv` and `cleaned.csv` into the data set's side folder."""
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
    lines, asked = verdict.verdict(found), questions_for(found)
    outcomes = outcomes_of(asked, accept)
    rows = by_row(asked, outcomes)
    dropped = sum(outcome.dropped for outcome in rows.values())
    given = input_path(dataset) if "input_path" in dataset.summary.settings else ""
    notes = list(verdict.notes(found))
    by_hand = edits_command(dataset, given, rendering.SAVED_FILE)
    page = rendering.render(found, pictures, lines, asked, accept, by_hand, notes, track)

    files = OwnFiles(dataset.prefix)
    path = files.write(ACCEPTED, edits.HEADER + edits.csv_lines(decisions_for(asked, outcomes)))
    command, counts = (
        edits_command(dataset, given, path),
        {"dropped": dropped, "relabelled": len(rows) - dropped},
    )
    acted = {
        "edits": {"path": path, **counts, "command": command, "accepted": list(accept)},
        "cleaned_manifest": _write_cleaned(found, rows, accept, files),
        "files": files.digests,
    }
    storage.write(dataset.prefix.beside(DOCUMENT), document.to_json(found, lines, acted, notes + files.notes))
    storage.write(page_path := dataset.prefix.beside("report.html"), page)
    return Report(lines, page_path, path, **counts, command=command, warnings=files.notes)
