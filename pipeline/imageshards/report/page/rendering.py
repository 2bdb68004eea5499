"""`report.html`: which findings are shown, and filling the template with them."""

import base64
import gzip
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from imageshards.dataset.wording import counted
from imageshards.readers.pictures import Pictures
from imageshards.report import verdict
from imageshards.report.acting.cleaned import Manifest
from imageshards.report.acting.edits import Edit, kept_split
from imageshards.report.acting.kinds import FLAWS
from imageshards.report.checks import classifier, space
from imageshards.report.checks.classifier import Evaluation
from imageshards.report.checks.duplicates import Group
from imageshards.report.checks.suggestions import Suggestion
from imageshards.report.checks.suspects import LIKELY_MARGIN, Suspect
from imageshards.report.findings import Findings
from imageshards.report.page.thumbnails import CARD_SIDE, DOT_SIDE, thumbnails
from imageshards.report.phases import Tracker

_GROUPS, _OF_A_GROUP = 60, 4
_SUSPECTS, _FEWEST_SUSPECTS, _OUTLIERS = 60, 6, 12
_OF_A_FLAW, _SUGGESTIONS = 12, 48
MOST_MANIFEST_BYTES = 16 << 20  # compressed: about a million rows
_LABELS, _EXAMPLES = 30, 4
_MATRIX_LABELS, _CONFUSIONS = 15, 5
_COLOURS = 10


@dataclass(frozen=True)
class LabelRow:
    label: int
    count: int
    by_split: list[int]
    examples: list[int]


def _label_rows(found: Findings) -> list[LabelRow]:
    """The commonest first. Of very many labels, the two ends."""
    counts = found.label_counts
    ranked = sorted(counts, key=lambda label: -counts[label]) if any(counts.values()) else []
    shown = ranked if len(ranked) <= _LABELS else ranked[: _LABELS // 2] + ranked[-_LABELS // 2 :]
    doubted = {*(suspect.row for suspect in found.suspects), *found.flaws}
    doubted.update(row for group in found.groups for row in group.rows[1:])
    examples: dict[int, list[int]] = {label: [] for label in shown}
    for row, entry in enumerate(found.entries):
        for label in entry.label_ids if entry.image and row not in doubted else ():
            if label in examples and len(examples[label]) < _EXAMPLES:
                examples[label].append(row)
    splits = found.dataset.summary.splits
    return [LabelRow(n, counts[n], [split.label_counts[n] for split in splits], examples[n]) for n in shown]


def _shown_rows(found: Findings, group: Group) -> list[int]:
    """Of a large group, those that show its conflict or its leak."""
    telling = {(found.entries[row].label_ids, found.entries[row].split): row for row in reversed(group.rows)}
    return list(dict.fromkeys([group.rows[0], *sorted(telling.values()), *group.rows[:_OF_A_GROUP]]))[
        :_OF_A_GROUP
    ]


def _shown_suspects(found: Findings) -> list[Suspect]:
    suspects = found.suspects
    likely = sum(suspect.likely for suspect in suspects)
    return suspects[: min(_SUSPECTS, (likely // _FEWEST_SUSPECTS + 1) * _FEWEST_SUSPECTS)]


def _flaw_edits(edits: Sequence[Edit]) -> dict[str, list[Edit]]:
    return {flaw: some for flaw in FLAWS if (some := [edit for edit in edits if edit.kind == flaw])}


def _shown_suggestions(found: Findings) -> list[Suggestion]:
    """The least sure, which most need a look."""
    return found.suggestions[::-1][:_SUGGESTIONS]


def _packed(manifest: Manifest, edits: Sequence[Edit]) -> str | None:
    """What review.js makes a manifest from, gzipped and in base 64, so that no text in it can be markup."""
    fields = {
        "header": manifest.header,
        "lines": manifest.lines,
        "order": manifest.order(),
        "edits": [(edit.kind, edit.row, edit.dropped, manifest.changes(edit)) for edit in edits],
    }
    data = gzip.compress(json.dumps(fields, separators=(",", ":")).encode(), compresslevel=4, mtime=0)
    return base64.b64encode(data).decode() if len(data) <= MOST_MANIFEST_BYTES else None


def _matrix(result: Evaluation) -> dict[str, Any]:
    """The confusion matrix. Of very many labels, those with the most mistakes."""
    whole = result.confusion
    mistakes = whole - np.diag(np.diag(whole))
    shown = np.sort(np.argsort(-mistakes.sum(axis=0) - mistakes.sum(axis=1), kind="stable")[:_MATRIX_LABELS])
    worst = np.unravel_index(np.argsort(-mistakes, axis=None, kind="stable")[:_CONFUSIONS], whole.shape)
    return {
        "labels": [result.classes[i] for i in shown],
        "rows": [(result.classes[i], whole[i, shown].tolist(), int(whole[i].sum())) for i in shown],
        "confusions": [
            (result.classes[i], result.classes[j], int(mistakes[i, j]))
            for i, j in zip(*worst, strict=True)
            if mistakes[i, j]
        ],
    }


def _dots(found: Findings, colours: dict[int, int]) -> list[dict[str, Any]]:
    dots = []
    for row, x, y in found.dots:
        entry = found.entries[row]
        # Of several labels the rarest, which says most about the picture.
        colour = max((colours[label] for label in entry.label_ids if label in colours), default="x")
        label = verdict.shortened(found.label_text(row), 60) or "no label"
        uri = verdict.shortened(entry.uri, 90)
        dots.append({"x": x, "y": y, "colour": colour, "label": label, "uri": uri, "row": row})
    return dots


def _model_name(model: dict[str, Any] | None) -> str | None:
    """A local folder goes by its last name alone."""
    source = model["source"] if model else None
    return source.rstrip("/").rpartition("/")[2] if source and "://" not in source else source


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def render(
    found: Findings,
    pictures: Pictures,
    lines: Sequence[verdict.Line],
    manifest: Manifest,
    edits: Sequence[Edit],
    cleaned: dict[str, Any],
    track: Tracker,
) -> bytes:
    summary = found.dataset.summary
    label_rows, suspects = _label_rows(found), _shown_suspects(found)
    groups = [(group, _shown_rows(found, group)) for group in found.groups[:_GROUPS]]
    outliers, flaws, suggestions = found.outliers[:_OUTLIERS], _flaw_edits(edits), _shown_suggestions(found)
    small = [*(row for row, _, _ in found.dots), *(row for label in label_rows for row in label.examples)]
    large = [
        *(row for _, rows in groups for row in rows),
        *(suspect.row for suspect in suspects),
        *(suggestion.row for suggestion in suggestions),
        *(edit.row for some in flaws.values() for edit in some[:_OF_A_FLAW]),
        *(row for row, _ in outliers),
    ]
    sides = dict.fromkeys(small, DOT_SIDE) | dict.fromkeys(large, CARD_SIDE)
    images = thumbnails(found, pictures, sides, track)
    colours = {row.label: number for number, row in enumerate(label_rows[:_COLOURS]) if row.count}

    files = resources.files(__package__)
    script = "".join((files / name).read_text("utf-8") for name in ("map.js", "review.js"))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "n": "{:,}".format,
        "percent": lambda share, digits=1: f"{share:.{digits}%}",
        "counted": counted,
        "short": verdict.shortened,
    }
    text = environment.get_template("page.html").render(
        found=found,
        model=_model_name(summary.model),
        summary=summary,
        names=summary.labels,
        lines=lines,
        headline=verdict.headline(lines),
        label_rows=label_rows,
        label_total=sum(map(bool, found.label_counts.values())),
        groups=groups,
        suspects=suspects,
        flaws=[(flaw, FLAWS[flaw], len(some), some[:_OF_A_FLAW]) for flaw, some in flaws.items()],
        suggestions=suggestions,
        packed=_packed(manifest, edits),
        cards=set(large),
        kept_split=kept_split,
        outliers=outliers,
        matrix=_matrix(found.judgement.evaluation) if found.judgement else None,
        dots=_dots(found, colours),
        colours=colours,
        images=images,
        cleaned=cleaned,
        samples=list(verdict.samples(found)),
        notes=list(verdict.notes(found)),
        method={
            "folds": classifier.FOLDS,
            "dimensions": space.DIMENSIONS,
            "neighbours": space.NEIGHBOURS,
            "margin": round(100 * LIKELY_MARGIN),
        },
        style=(files / "page.css").read_text("utf-8"),
        script=script,
        script_digest=_digest(script),
    )
    return text.lstrip().encode(errors="replace")
