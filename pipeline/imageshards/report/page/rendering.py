"""`report.html`: filling the template. The scripts draw the findings."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import chain, islice
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np

from imageshards import storage
from imageshards.images.drawing import colour_of
from imageshards.inputs import looks_like_image
from imageshards.inputs.crops import BOX_MARK
from imageshards.output.edits import Decision
from imageshards.readers.pictures import Pictures
from imageshards.report import verdict
from imageshards.report.acting.questions import Question, Review, ReviewedImage
from imageshards.report.checks import space
from imageshards.report.checks.catalog import RecordInfo
from imageshards.report.checks.classifier import Evaluation
from imageshards.report.checks.suspects import LIKELY_MARGIN
from imageshards.report.findings import Findings
from imageshards.report.kinds import FLAWS
from imageshards.report.page.thumbnails import (
    DOT_SIDE,
    MOST_BROWSED,
    MOST_PICTURES,
    browsing_side,
    card_side,
    of_originals,
    thumbnails,
)
from imageshards.report.phases import Tracker
from imageshards.training.fitting import FOLDS
from imageshards.wording import counted


def _link(location: str | None) -> str | None:
    """A link to the original, or to a crop's photo, if a browser can open it."""
    file = storage.without_secrets((location or "").partition(BOX_MARK)[0])
    if file.startswith("/") and looks_like_image(file):
        return "file://" + quote(os.fsencode(file))
    return file if storage.host_of(file) else None


def _original(entry: RecordInfo) -> dict[str, Any]:
    return {"size": entry.image.size if entry.image else None, "link": _link(entry.location)}


def _stored(decision: Decision) -> dict[str, Any]:
    return {
        "action": decision.action,
        "labels": decision.labels,
        "byModel": decision.model_labelled,
        "dropsRepeats": decision.drops_repeats,
        "about": decision.about,
    }


def _image(found: Findings, image: ReviewedImage) -> dict[str, Any]:
    """An image's data for the page, without the empty fields, which content.js fills in."""
    fields = {
        "digest": image.digest,
        "splits": list(dict.fromkeys(filter(None, (found.entries[row].split for row in image.rows)))),
        "evaluated": image.evaluated,
        "repeats": image.repeats,
        "stored": image.stored and _stored(image.stored),
        "labelledByHand": image.labelled_by_hand,
        **_original(found.entries[image.rows[0]]),
    }
    always = {"uri": image.uri, "row": image.rows[0], "labellings": image.labellings}
    return always | {name: value for name, value in fields.items() if value}


def _image_without_record(decision: Decision, row: int) -> dict[str, Any]:
    fields = {"uri": decision.uri, "digest": decision.digest or "", "link": _link(decision.location)}
    return fields | {"row": row, "labellings": [], "stored": _stored(decision)}


def _question(review: Review, question: Question) -> dict[str, Any]:
    fields = vars(question).copy()
    fields["oneByOne"] = fields.pop("one_by_one")
    return fields | {"isPreset": review.is_preset(question)}


def content(
    found: Findings,
    review: Review,
    without_record: Mapping[int, Decision],
    pictures: Mapping[int, str],
    their_pictures: Mapping[int, str],
) -> dict[str, Any]:
    """`without_record` is by the number that `pictures` has for each."""
    summary, others = found.dataset.summary, {}
    if other := found.comparison:
        for row in (row for overlap in found.overlaps for row in overlap.others):
            entry = other.entries[row]
            about = {"uri": entry.uri, "labels": other.dataset.names(entry.label_ids), "split": entry.split}
            others[row] = about | {"picture": their_pictures.get(row), **_original(entry)}
    images = [_image(found, image) for image in review.images]
    images += (_image_without_record(decision, row) for row, decision in without_record.items())
    return {
        "prefix": str(found.dataset.prefix),
        "run": summary.run_id,
        "name": found.dataset.prefix.name,
        "records": len(found.entries),
        "labels": sorted(set(filter(None, summary.labels))),
        "classColours": [
            (name, f"rgb{colour_of(n)}") for n, name in enumerate(summary.labels) if summary.objects
        ],
        "hasLabels": review.has_labels,
        "multiLabel": review.multi_label,
        "copiesVote": review.copies_vote,
        "areCrops": found.are_crops,
        "takesNewLabels": not summary.settings.get("input_dict"),
        "images": images,
        "questions": [_question(review, question) for question in review.questions],
        "pictures": pictures,
        "others": others,
    }


MOST_CARDS = 30_000  # of images with no finding
_SCRIPTS = (
    "content.js",
    "outcomes.js",
    "saved.js",
    "review.js",
    "dialogs.js",
    "cards.js",
    "listings.js",
    "map.js",
)
_LABELS_WITH_EXAMPLES, _EXAMPLES = 120, 4
_ANNOTATED_EXAMPLES = 12
_MATRIX_LABELS, _CONFUSIONS = 15, 5
_COLOURS = 10
_PICTURES_WITHOUT_RECORD = 500


@dataclass(frozen=True)
class LabelRow:
    label: int
    count: int
    by_split: list[int]
    examples: list[int]


def _label_rows(found: Findings) -> list[LabelRow]:
    """The commonest first. Of very many labels, only those at the two ends have examples."""
    counts = found.label_counts
    ranked = sorted(counts, key=lambda label: -counts[label]) if any(counts.values()) else []
    shown = ranked[: _LABELS_WITH_EXAMPLES // 2] + ranked[-_LABELS_WITH_EXAMPLES // 2 :]
    doubted = {*(suspect.row for suspect in found.suspects), *found.flaws}
    doubted.update(row for group in found.groups for row in group.rows[1:])
    examples: dict[int, list[int]] = {label: [] for label in shown}
    for row, entry in enumerate(found.entries):
        for label in entry.label_ids if entry.image and row not in doubted else ():
            if label in examples and len(examples[label]) < _EXAMPLES:
                examples[label].append(row)
    splits = found.dataset.summary.splits
    return [
        LabelRow(n, counts[n], [split.label_counts[n] for split in splits], examples.get(n, []))
        for n in ranked
    ]


def _annotated_examples(found: Findings) -> list[int]:
    """The first records, which are in a random order, and one more for each class that they lack."""
    if not found.dataset.summary.objects:
        return []
    rows = [row for row, entry in enumerate(found.entries) if entry.image]
    firsts = {label: row for row in reversed(rows) for label in found.entries[row].label_ids}
    return list(dict.fromkeys([*rows[:_ANNOTATED_EXAMPLES], *sorted(firsts.values())]))[
        : 2 * _ANNOTATED_EXAMPLES
    ]


def _pictures(
    found: Findings, pictures: Pictures, small: list[int], large: list[int], rest: list[int], track: Tracker
) -> tuple[dict[int, str], dict[int, str]]:
    """The thumbnails of the data set, and of the one that it is compared with."""
    theirs = [row for overlap in found.overlaps for row in overlap.others][:MOST_PICTURES]
    side, other = card_side(len(large) + len(theirs)), found.comparison
    sides = dict.fromkeys(rest, browsing_side(len(rest))) | dict.fromkeys(large[:MOST_PICTURES], side)
    sides |= {row: max(DOT_SIDE, sides.get(row, 0)) for row in small}
    own = thumbnails(found.dataset, found.entries, pictures, sides, track)
    if not (other and theirs):
        return own, {}
    return own, thumbnails(other.dataset, other.entries, other.pictures, dict.fromkeys(theirs, side), track)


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
    review: Review,
    command: str | None,
    notes: Sequence[str],
    track: Tracker,
) -> bytes:
    summary = found.dataset.summary
    label_rows, annotated = _label_rows(found), _annotated_examples(found)
    small = [*(row for row, _, _ in found.dots), *(row for label in label_rows for row in label.examples)]
    examples = list(map(review.image_of, annotated))
    large = [image.rows[0] for image in review.images]
    # Every other image gets a card too, as far as there is room. Those with a decision go first.
    for row in chain(found.stored.by_row, range(min(len(found.entries), MOST_CARDS))):
        review.image_of(row)
    rest = [image.rows[0] for image in review.images[len(large) :]][: max(0, MOST_BROWSED - len(large))]
    images, their_images = _pictures(found, pictures, small, large, rest, track)
    without_record = dict(enumerate(found.stored.without_record, len(found.entries)))
    shown = dict(islice(without_record.items(), _PICTURES_WITHOUT_RECORD))
    images |= of_originals(shown, pictures, DOT_SIDE)
    colours = {row.label: number for number, row in enumerate(label_rows[:_COLOURS]) if row.count}

    files = resources.files(__package__)
    script = "\n".join((files / name).read_text("utf-8") for name in _SCRIPTS)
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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    text = environment.get_template("page.html").render(
        found=found,
        model=_model_name(summary.model),
        summary=summary,
        names=summary.labels,
        lines=lines,
        headline=verdict.headline(lines),
        label_rows=label_rows,
        label_total=sum(map(bool, found.label_counts.values())),
        kinds=Counter(question.kind for question in review.questions),
        flaw_words=FLAWS,
        colour_of=colour_of,
        examples=examples,
        cards=sum(len(image.rows) for image in review.images),
        most_browsed=MOST_BROWSED,
        content=content(found, review, without_record, images, their_images),
        matrix=_matrix(found.judgement.evaluation) if found.judgement else None,
        dots=_dots(found, colours),
        colours=colours,
        images=images,
        command=command,
        samples=list(verdict.samples(found)),
        notes=list(notes),
        method={
            "folds": FOLDS,
            "dimensions": space.DIMENSIONS,
            "neighbours": space.NEIGHBOURS,
            "margin": round(100 * LIKELY_MARGIN),
        },
        style=(files / "page.css").read_text("utf-8"),
        script=script,
        script_digest=_digest(script),
    )
    return text.lstrip().encode(errors="replace")
