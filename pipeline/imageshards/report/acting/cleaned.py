"""A manifest of the data set with findings acted on, and the command that runs it.

review.js applies edits and joins the lines as `Manifest.csv` does, to the same bytes.
"""

import base64
import json
import os
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from imageshards import storage
from imageshards.dataset.rejections import as_text
from imageshards.inputs import looks_like_image
from imageshards.options import DEFAULTS
from imageshards.readers.dataset import Dataset
from imageshards.report.acting.edits import Edit
from imageshards.report.acting.user_columns import CLEANED
from imageshards.report.checks.catalog import Entry
from imageshards.rows import Value, has_scheme

MODEL_LABELLED = "model_labelled"
# The job's settings that still apply. The others told how to read its own manifest, or how to run.
_CARRIED = (
    *("image_size", "preprocess", "records", "output_format", "image_encoding", "resize", "num_shards"),
    *("seed", "allow_private_hosts", "download_timeout", "connections_per_host"),
)


def _text(value: Value) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, str):
        # A space keeps a spreadsheet from running a formula, as an apostrophe would, and `run` strips it.
        return value if as_text(value) == value else " " + value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=_text)


def is_model_labelled(cells: Mapping[str, Value]) -> bool:
    """In an earlier round of cleaning."""
    return _text(cells.get(MODEL_LABELLED)).lower() == "true"


def _cells(values: Iterable[Value]) -> str:
    """Each is quoted, so that a semicolon or a tab in one is never taken for the delimiter."""
    text = "".join(',"' + _text(value).replace('"', '""') + '"' for value in values)
    return text.encode(errors="backslashreplace").decode()


def _address(entry: Entry) -> str:
    location = entry.location or entry.uri
    if location.startswith("/") and (location != location.strip() or not location.isprintable()):
        return "file://" + quote(os.fsencode(location))
    return location


class Line(NamedTuple):
    """A row, in pieces of CSV that each start with their comma."""

    image: str
    split: str
    columns: str
    labels: str
    model_labelled: bool


@dataclass(frozen=True)
class Manifest:
    header: str  # up to the user's last column
    lines: list[Line]  # by row
    names: Sequence[str]

    @classmethod
    def of(
        cls, entries: Sequence[Entry], names: Sequence[str], columns: Sequence[Mapping[str, Value]]
    ) -> "Manifest":
        """`columns` holds the user's other cells, by row."""
        others = list({name: None for cells in columns for name in cells if name != MODEL_LABELLED})
        lines = [
            Line(
                _cells([_address(entry)])[1:],
                _cells([entry.split]),
                _cells(map(cells.get, others)),
                _cells([names[label] for label in entry.label_ids] or [""]),
                is_model_labelled(cells),
            )
            for entry, cells in zip(entries, columns, strict=True)
        ]
        return cls("image_uri,split" + _cells(map(_own_name, others)), lines, names)

    def changes(self, edit: Edit) -> dict[str, str | bool]:
        """The fields of its row's line that an edit sets."""
        changes: dict[str, str | bool] = {"split": _cells([edit.split])} if edit.split else {}
        if edit.label_ids is not None:
            labels = _cells([self.names[label] for label in edit.label_ids] or [""])
            if edit.by_model or labels != self.lines[edit.row].labels:
                changes |= {"labels": labels, "model_labelled": edit.by_model}
        return changes

    def order(self) -> list[int]:
        return sorted(range(len(self.lines)), key=self.lines.__getitem__)

    def csv(self, edits: Sequence[Edit]) -> bytes:
        lines, dropped = self.lines.copy(), {row for edit in edits for row in edit.dropped}
        for edit in edits:
            lines[edit.row] = lines[edit.row]._replace(**self.changes(edit))  # type: ignore[arg-type]
        kept = [lines[row] for row in self.order() if row not in dropped]
        marks = (',"false"', ',"true"') if any(line.model_labelled for line in kept) else ("", "")
        # The labels come last, where a row may have several.
        header = f"{self.header}{marks[0] and ',' + MODEL_LABELLED},label\n"
        rows = (f"{n.image}{n.split}{n.columns}{marks[n.model_labelled]}{n.labels}\n" for n in kept)
        return (header + "".join(rows)).encode()

    def reading_flags(self, entries: Sequence[Entry]) -> dict[str, str]:
        """What `run` must be told to read it. Usually nothing."""
        flags, has_columns = {}, bool(self.lines and self.lines[0].columns)
        if has_columns or not all(looks_like_image(_address(entry)) for entry in entries):
            flags["uri_column"] = "image_uri"
        if has_columns:
            flags["label_column"] = "label"
        if any(not (e.location or e.uri.startswith("/") or has_scheme(e.uri)) for e in entries):
            flags["image_root"] = "IMAGE_FOLDER"
        return flags


def _own_name(column: str) -> str:
    return f"input_{column}" if column.lower() in ("image_uri", "split", "label") else column


def command(
    dataset: Dataset,
    spelled: str,
    side_folder: str,
    reading_flags: Mapping[str, str],
    columns: Collection[str],
) -> str:
    """Rebuilds the data set in its place, where every embedding can be reused."""
    summary, settings = dataset.summary, dataset.summary.settings
    flags = {"input_path": storage.join(side_folder, CLEANED)}
    if dataset.described and any(summary.labels) and storage.exists(dataset.prefix.beside("labels.txt")):
        flags["input_dict"] = storage.join(side_folder, "labels.txt")
    flags |= reading_flags
    if kept := settings.get("keep_columns"):
        flags["keep_columns"] = "+".join(map(_own_name, kept.split("+")))
    if (group := settings.get("group_column")) and group in columns:  # for the next report
        flags["group_column"] = _own_name(group)
    flags["output_path"] = spelled if dataset.described else "NEW_PREFIX"
    if summary.model and summary.model["source"]:
        flags["model"] = settings.get("model") or summary.model["source"]
    for name in _CARRIED:
        if (value := settings.get(name, DEFAULTS[name])) != DEFAULTS[name]:
            flags[name] = "true" if value is True else str(value)
    words = (
        f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
        for name, value in flags.items()
    )
    return " ".join(["imageshards run", *words])
