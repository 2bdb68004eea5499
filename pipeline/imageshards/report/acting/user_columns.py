"""The user's other columns, which the cleaned manifest carries on."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from imageshards import storage
from imageshards.columns import MODEL_LABELLED
from imageshards.dataset.wording import counted
from imageshards.errors import Error
from imageshards.inputs import InputSettings, open_input
from imageshards.inputs.base import NoColumns
from imageshards.readers.dataset import Dataset
from imageshards.report.acting.commands import started_in
from imageshards.report.checks.catalog import Entry
from imageshards.report.phases import Tracker
from imageshards.rows import Row, Value, has_scheme

CLEANED = "cleaned.csv"
Columns = Mapping[str, Value]
_Given = dict[str, list[tuple[tuple[str, ...], Columns]]]  # by URI, the labels and the cells of its rows


def input_path(dataset: Dataset) -> str:
    """If the input is the cleaned manifest, which is about to be replaced, a copy as the job read it."""
    prefix, path = dataset.prefix, str(dataset.summary.settings["input_path"])
    folder, _, name = f"/{path}".rpartition("/")
    if not (folder.endswith(f"/_{prefix.name}") and re.fullmatch(r"cleaned(-\d+)?\.csv", name)):
        return path
    copy = prefix.beside(f"input-{dataset.summary.run_id}.csv")
    if not storage.exists(copy) and storage.exists(prefix.beside(name)):
        storage.delete_all([entry.path for entry in storage.children(storage.parent(copy), "input-")])
        storage.copy(prefix.beside(name), copy)
    return copy


def _from_input(dataset: Dataset, track: Tracker) -> _Given:
    settings = dataset.summary.settings
    flags = {f.name: settings[f.name] for f in dataclasses.fields(InputSettings) if f.name in settings}
    flags |= {"input_path": input_path(dataset), "keep_columns": "all"}
    for name in ("input_path", "image_root"):
        if flags.get(name) and not has_scheme(flags[name]):
            flags[name] = os.path.join(started_in(dataset) or "", os.path.expanduser(flags[name]))
    source = open_input(InputSettings(**flags, own_files=dataset.prefix.beside("")))
    rows = (row for chunk in source.chunks() for row in source.read(chunk) if isinstance(row, Row))
    given: _Given = defaultdict(list)
    for row in track(rows, "Reading the input's other columns", dataset.summary.records):
        if row.columns:
            given[row.uri].append((row.labels, dict(row.columns)))
    return given


def user_columns(dataset: Dataset, entries: Sequence[Entry], track: Tracker) -> tuple[list[Columns], str]:
    """Each record's cells, from the job's input or else from the record; and why any may be missing."""
    own = [entry.columns for entry in entries]
    if dataset.summary.objects or dataset.summary.settings.get("objects") == "crops":
        return own, ""
    try:
        given = _from_input(dataset, track) if "input_path" in dataset.summary.settings else {}
    except NoColumns:
        return own, ""
    except Error as error:
        return own, f"The input was not read: {error}"

    def cells_of(entry: Entry) -> Columns:
        """An image that is listed twice has two records, and each gets the cells of one row."""
        if not (rows := given.get(entry.uri)):
            return entry.columns
        labels = set(dataset.names(entry.label_ids))
        cells = rows.pop(next((n for n, row in enumerate(rows) if set(row[0]) == labels), 0))[1]
        return {**cells, MODEL_LABELLED: True} if entry.columns.get(MODEL_LABELLED) is True else cells

    gone = sum(entry.uri not in given for entry in entries) if given else 0
    problem = f"The input has no cells for {counted(gone, 'record')}." if gone else ""
    return list(map(cells_of, entries)), problem
