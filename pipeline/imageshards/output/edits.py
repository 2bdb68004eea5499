"""The file of a person's decisions: reading the one that is given, and the one that a data set keeps."""

import contextlib
import csv
import io
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.tables.cells import Cells, read_cells
from imageshards.inputs.tables.label_cells import as_text, indicator, listed, one_line
from imageshards.inputs.text import read_lines
from imageshards.output.digests import hash_of
from imageshards.rows import composed, has_scheme
from imageshards.wording import counted

NAME = "edits.csv"
DROP, LABEL, KEEP, RESET = ACTIONS = ("drop", "label", "keep", "reset")
COLUMNS = (
    "image_uri",
    "action",
    "label",
    "model_labelled",
    "repeats",
    "about",
    "digest",
    "version",
    "decided_as",
    "location",
)
HEADER = (",".join(COLUMNS) + "\n").encode()
APPLIED, STALE, ABSENT = "applied", "stale", "absent"
OUTLINE = "outline:"  # then an annotation's checksum, and how many of its photo's annotations have that
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_TIDY = re.compile(r"/?(?:[\w-][\w.-]*+/)*+[\w-][\w.-]*+", re.ASCII)
_LIST_STARTS = ("[", "(", "{")
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Decision:
    uri: str
    action: str
    labels: tuple[str, ...] = ()
    model_labelled: bool = False
    drops_repeats: bool = False  # of the rows that list this URI, one stays
    about: str = ""  # the report's note of the findings that were answered
    # Of the image that it is about. Empty for whichever is there, and None if its file does not say.
    digest: str | None = None
    version: str = ""  # of the file that had this digest, which spares reading it again. Or an OUTLINE
    decided_as: str = ""  # its first URI, if the image has moved since
    location: str = ""  # where its image was last found, however the URI is spelled
    line: int = 0  # in the file that this run was given
    state: str = ABSENT

    @property
    def was_seen(self) -> bool:
        """Whether a job or a report has found its image."""
        return bool(self.digest or self.location)

    @property
    def ruling(self) -> tuple[object, ...]:
        return self.action, self.labels, self.model_labelled, self.drops_repeats, self.about


def as_written(uri: str) -> str:
    return storage.without_secrets(uri).encode(errors="backslashreplace").decode().replace("\r", "\\r")


def key_of(uri: str) -> str:
    """The same for every spelling of a URI that a CSV file may hold."""
    if _TIDY.fullmatch(uri):  # nearly always, and an update asks for every row and record
        return uri
    text = as_written(uri).strip()
    return text if has_scheme(text) else composed(posixpath.normpath(text))


def _escaped(cell: str) -> str:
    """The cell with a quote in front, if a spreadsheet would run it as a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _labels_in(cell: str) -> tuple[str, ...]:
    names = listed(cell) if cell.startswith(_LIST_STARTS) else None
    if cell.startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            names = list(map(as_text, json.loads(cell)))
    return tuple(dict.fromkeys(filter(None, map(one_line, [cell] if names is None else names))))


def label_cell(labels: tuple[str, ...]) -> str:
    is_plain = len(labels) == 1 and not labels[0].startswith(_LIST_STARTS)
    return labels[0] if is_plain else json.dumps(labels, ensure_ascii=False)


def _decision(row: Cells, header: list[str], path: str, is_given: bool) -> Decision:
    cells = {name: _unescaped(row.at(number)) for number, name in enumerate(header)}
    action, label, version = cells["action"].lower(), cells.get("label", ""), cells.get("version", "")
    problems = {
        row.fault: row.fault,
        "it has more cells than the header: quote cells with commas": len(row.values) > len(header),
        "it names no image": not cells["image_uri"],
        f"{cells['action'][:80]!r} is not an action: write drop, label, keep or reset": action not in ACTIONS,
        "it gives no label. For none, write []": action == LABEL and not label,
    }
    for problem in filter(problems.get, problems):
        raise InputError(f"{storage.redact(path)}, line {row.line}: {problem}.")
    return Decision(
        cells["image_uri"],
        action,
        _labels_in(label) if action == LABEL else (),
        action == LABEL and bool(indicator(cells.get("model_labelled", ""))),
        cells.get("repeats", "").lower() == DROP,
        cells.get("about", ""),
        cells.get("digest"),
        version if cells.get("digest") or version.startswith(OUTLINE) else "",
        cells.get("decided_as", ""),
        cells.get("location", ""),
        row.line if is_given else 0,
    )


def read_decisions(path: str, is_given: bool = False, encoding: str | None = None) -> Iterator[Decision]:
    lines = read_lines(path, encoding)
    top = list(islice(lines, 20))
    heading = next((line for line in top if "image_uri" in line.lower()), "")
    rows = read_cells(chain(top, lines), max(",;\t|", key=heading.count))
    filled = (row for row in rows if row.values and not row.values[0].startswith("sep="))
    header = [name.lower() for name in next(filled, Cells(0, [])).values]
    if not {"image_uri", "action"} <= set(header):
        raise InputError(f"{storage.redact(path)} must start with the header image_uri,action,label.")
    return (_decision(row, header, path, is_given) for row in filled if row.values[0].lower() != header[0])


def csv_lines(decisions: Iterable[Decision]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for one in sorted(decisions, key=lambda one: (as_written(one.uri), one.digest or "")):
        label = label_cell(one.labels) if one.action == LABEL else ""
        marks = "true" * one.model_labelled, DROP * one.drops_repeats, one.about
        image = one.digest or "", one.version, as_written(one.decided_as), as_written(one.location)
        writer.writerow(map(_escaped, (as_written(one.uri), one.action, label, *marks, *image)))
    return text.getvalue().encode(errors="backslashreplace")


@dataclass
class DecisionCounts:
    """What became of the decisions."""

    counts: Counter[str] = field(default_factory=Counter)  # by action if applied, or else by state
    names: dict[str, list[str]] = field(default_factory=dict)  # a few of those that need a warning
    hash: int = 0
    given: int = 0
    given_in_vain: int = 0

    def note(self, decision: Decision) -> None:
        never_seen = decision.state == ABSENT and not decision.was_seen
        kind = decision.action if decision.state == APPLIED else "unmatched" if never_seen else decision.state
        self.counts[kind] += 1
        self.given += bool(decision.line)
        self.given_in_vain += bool(decision.line) and never_seen
        self.hash += hash_of(key_of(decision.uri), decision.ruling, decision.digest or "")
        if kind in (STALE, "unmatched"):
            self.names[kind] = sorted([*self.names.get(kind, ()), decision.uri])[:_NAMES_SHOWN]

    def add(self, other: "DecisionCounts") -> "DecisionCounts":
        self.counts.update(other.counts)
        self.hash += other.hash
        self.given += other.given
        self.given_in_vain += other.given_in_vain
        for kind, names in other.names.items():
            self.names[kind] = sorted([*self.names.get(kind, ()), *names])[:_NAMES_SHOWN]
        return self

    def _listed(self, kind: str) -> str:
        more = self.counts[kind] - len(self.names[kind])
        return ", ".join(self.names[kind]) + (f" and {more:,} more" if more else "")

    def check(self) -> None:
        if self.given and self.given == self.given_in_vain:
            raise InputError(
                f"No row has an image_uri that --edits names, such as {self.names['unmatched'][0]}. Write "
                "them as `imageshards preview` shows them. Finished work is kept."
            )

    def warnings(self) -> Iterator[str]:
        if self.counts[STALE]:
            yield (
                f"{counted(self.counts[STALE], 'decision is', 'decisions are')} stale and not applied, since "
                f"the image has changed: {self._listed(STALE)}."
            )
        if self.counts["unmatched"]:
            some = counted(self.counts["unmatched"], "decision names", "decisions name")
            yield f"{some} no row of the input: {self._listed('unmatched')}."
