"""What the page's scripts get: the images, the questions about them, and the pictures."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from imageshards import storage
from imageshards.inputs import looks_like_image
from imageshards.report.acting.questions import Image, Questions
from imageshards.report.checks.catalog import Entry
from imageshards.report.findings import Findings


def _link(location: str | None) -> str | None:
    """To the original, if a browser can open it."""
    if location and location.startswith("/") and looks_like_image(location):
        return "file://" + quote(os.fsencode(location))
    return (
        location if location and storage.host_of(location) and storage.redact(location) == location else None
    )


def _shown(entry: Entry) -> dict[str, Any]:
    return {"size": entry.image.size if entry.image else None, "link": _link(entry.location)}


def _image(found: Findings, image: Image) -> dict[str, Any]:
    earlier = image.earlier and {
        "action": image.earlier.action,
        "labels": image.earlier.labels,
        "byModel": image.earlier.model_labelled,
        "dropsRepeats": image.earlier.drops_repeats,
        "about": image.earlier.about,
    }
    splits = [found.entries[row].split for row in image.rows]
    return {**vars(image), "earlier": earlier, "splits": splits, **_shown(found.entries[image.rows[0]])}


def content(
    found: Findings,
    asked: Questions,
    accept: Sequence[str],
    pictures: Mapping[int, str],
    their_pictures: Mapping[int, str],
) -> dict[str, Any]:
    summary, others = found.dataset.summary, {}
    if other := found.comparison:
        for row in (row for overlap in found.overlaps for row in overlap.others):
            entry = other.entries[row]
            about = {"uri": storage.redact(entry.uri), "labels": other.dataset.names(entry.label_ids)}
            others[row] = about | {"split": entry.split, "picture": their_pictures.get(row), **_shown(entry)}
    return {
        "prefix": str(found.dataset.prefix),
        "name": found.dataset.prefix.name,
        "records": len(found.entries),
        "labels": sorted(set(filter(None, summary.labels))),
        "labelling": asked.labelling,
        "takesNewLabels": not summary.settings.get("input_dict"),
        "accept": list(accept),
        "images": [_image(found, image) for image in asked.images],
        "questions": [vars(question) for question in asked.questions],
        "pictures": pictures,
        "others": others,
    }
