"""Writing a data set's report beside it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from imageshards import storage
from imageshards.readers.dataset import Dataset
from imageshards.readers.pictures import Pictures
from imageshards.report import document, verdict
from imageshards.report.acting import cleaned
from imageshards.report.acting.edits import edits_for
from imageshards.report.acting.kinds import DEFAULT_KINDS
from imageshards.report.acting.user_columns import CLEANED
from imageshards.report.findings import analyse
from imageshards.report.page import rendering
from imageshards.report.phases import Tracker, untracked


@dataclass(frozen=True)
class Report:
    verdict: list[verdict.Line]
    folder: str  # as the user would write it
    rows: int  # of the cleaned manifest
    command: str  # that runs it


def write_report(
    prefix: str | os.PathLike[str],
    image_root: str | None = None,
    originals: bool = True,
    accept: Sequence[str] = DEFAULT_KINDS,
    track: Tracker = untracked,
) -> Report:
    """Writes `report.html`, `report.json` and `cleaned.csv` into the data set's side folder."""
    dataset = Dataset.open(prefix)
    pictures = Pictures(dataset, image_root, originals)
    # BLAS and OpenMP threads spin while they wait, which is ruinous when another job shares the cores.
    with threadpool_limits(1):
        found = analyse(dataset, pictures, track)
    lines = verdict.verdict(found)

    # The prefix as it was given, which is shorter.
    spelled, name = os.fspath(prefix), dataset.prefix.name
    if spelled.startswith("~"):  # which a shell would not expand between quotes
        spelled = str(dataset.prefix)
    within = spelled.removesuffix(name) if spelled.rpartition("/")[2] == name else spelled.rstrip("/") + "/"
    folder = f"{within}_{name}"

    manifest = cleaned.Manifest.of(found.entries, dataset.summary.labels, found.columns)
    edits = list(edits_for(found))
    accepted = [edit for edit in edits if edit.kind in accept]
    dropped = {row for edit in accepted for row in edit.dropped}
    labels = {edit.row: edit.label_ids for edit in accepted if edit.label_ids is not None}
    rows = len(found.entries) - len(dropped)
    command = cleaned.command(
        dataset, spelled, folder, manifest.reading_flags(found.entries), found.columns[0]
    )
    about_cleaned = {
        "path": storage.join(folder, CLEANED),
        "rows": rows,
        "lost_label": sum(not ids and row not in dropped for row, ids in labels.items()),
        "command": command,
        "accepted": list(accept),
    }
    files = {
        CLEANED: manifest.csv(accepted),
        "report.json": document.to_json(found, lines, about_cleaned),
        "report.html": rendering.render(found, pictures, lines, manifest, edits, about_cleaned, track),
    }
    for file_name, content in files.items():
        storage.write(dataset.prefix.beside(file_name), content)
    return Report(lines, folder, rows, command)
