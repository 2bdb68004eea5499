"""A JSON array of objects, with columns as keys, or in Label Studio's export format."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from imageshards.errors import InputError
from imageshards.inputs.base import SAMPLE_ROWS, File, FileKind, Reading
from imageshards.inputs.tables.values import Table, as_cells, one_row_for_each_task
from imageshards.inputs.text import open_text
from imageshards.rows import Unusable

_BLOCK = 1 << 20
_LONGEST_ITEM = 64 << 20  # characters
_BETWEEN = re.compile(r"[\s,]*")


def items_in(file: File) -> Iterator[Any]:
    """One at a time, so that memory does not grow with the file.

    ijson cannot do this: it refuses NaN, which Python and pandas write for an empty cell.
    """
    decode = json.JSONDecoder().raw_decode
    with open_text(file.path, file.settings.encoding, file.content) as source:
        text, position = source.read(_BLOCK).partition("[")[2], 0
        while True:
            position = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
            if text.startswith("]", position):
                if (text[position + 1 :] + source.read(_BLOCK)).strip():
                    raise ValueError("there is more text after the end of its array")
                return
            try:
                item, position = decode(text, position)
            except (json.JSONDecodeError, RecursionError) as error:
                if len(text) - position > _LONGEST_ITEM or not (
                    more := source.read(max(_BLOCK, len(text) - position))
                ):
                    raise ValueError(f"it is not valid JSON near {text[position:][:60]!r}") from error
                text, position = text[position:] + more, 0
            else:
                yield item


def _choices(annotation: dict[str, Any], path: str) -> dict[str, list[str]]:
    """An annotation's choices, by the name of the control in which they were made."""
    chosen: dict[str, list[str]] = {}
    for result in annotation.get("result") or ():
        if "original_width" in result and result["type"] != "choices":
            raise InputError(f"{path} has regions after its first tasks. Give --input_format label_studio.")
        if result["type"] == "choices":
            chosen.setdefault(result["from_name"], []).extend(result["value"]["choices"])
    return {name: sorted(choices) for name, choices in chosen.items()}


def _from_label_studio(task: dict[str, Any], path: str) -> dict[str, Any] | Unusable:
    """A task as a row of Label Studio's own CSV."""
    made = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    made = [annotation for annotation in made if annotation.get("ground_truth")] or made
    answers = [_choices(annotation, path) for annotation in made]
    if any(answer != answers[0] for answer in answers):
        return Unusable("malformed_row", "its annotations disagree, and none is marked as the ground truth")
    return {**task["data"], "annotator": None, **(answers[0] if answers else {})}


def _records(file: File) -> Iterator[dict[str, Any] | Unusable]:
    for item in items_in(file):
        if not isinstance(item, dict):
            yield Unusable("malformed_row", "it is not a JSON object")
        elif isinstance(item.get("data"), dict) and isinstance(item.get("annotations"), list):
            try:
                yield _from_label_studio(item, file.path)
            except (LookupError, TypeError, AttributeError):
                yield Unusable("malformed_row", "its annotations are not in Label Studio's format")
        else:
            yield item


class JsonArray(FileKind):
    name, layout = "JSON array", "manifest"

    def matches(self, path: str, head: bytes) -> bool:
        return bool(re.match(rb'[\xef\xbb\xbf\xff\xfe\s]*\[\s*\{\s*"', head.replace(b"\0", b"")))

    def first_cells(self, file: File) -> list[list[str]]:
        return as_cells([r for r in islice(_records(file), SAMPLE_ROWS) if isinstance(r, dict)])

    def read(self, file: File) -> Reading:
        """A row's line is its number in the array."""
        records = _records(file)
        first = list(islice(records, SAMPLE_ROWS))
        sample = [record for record in first if isinstance(record, dict)]
        if any("annotator" in record for record in sample):  # the first tasks need not have been labelled
            sample += islice(
                (r for r in _records(file) if isinstance(r, dict) and list(r)[-1:] != ["annotator"]), 20
            )
        table = Table(file, sample)
        yield table.taken
        rows = (
            table.row(record, number) if isinstance(record, dict) else record.rejection("", file.path, number)
            for number, record in enumerate(chain(first, records), 1)
        )
        yield from one_row_for_each_task(table.columns.header, rows)
