"""The decisions that a data set has already, and the findings that they answered.

A decision's `about` is a list of marks. `TOPIC:accept:ID` and `TOPIC:dismiss:ID` are the answers to findings,
and `keep:hand`, `drop:hand` and `label:hand` are what a person chose for the image itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from imageshards import storage
from imageshards.output import edits
from imageshards.output.edits import KEEP, LABEL, Decision, key_of
from imageshards.readers import Dataset
from imageshards.report.checks.catalog import RecordInfo

KEPT_BY_HAND, LABELLED_BY_HAND = "keep:hand", "label:hand"


def _with_marks(decision: Decision) -> Decision:
    """A decision that a person typed, or that an earlier release wrote, has none."""
    if ":" in decision.about:
        return decision
    if decision.about == "copies":
        return replace(decision, about="copies:accept" if decision.drops_repeats else "copies:dismiss")
    marks = {
        KEEP: f"{KEPT_BY_HAND} {LABELLED_BY_HAND}",
        LABEL: "labels:accept" if decision.model_labelled else LABELLED_BY_HAND,
    }
    return replace(decision, about=marks.get(decision.action, "drop:hand"))


@dataclass(frozen=True)
class StoredDecisions:
    by_row: dict[int, Decision]
    without_record: list[Decision]  # on images that were left out, and on single objects

    @classmethod
    def of(cls, dataset: Dataset, entries: Sequence[RecordInfo]) -> "StoredDecisions":
        path = dataset.prefix.beside(edits.NAME)
        if not (dataset.summary.edits and storage.exists(path)):
            return cls({}, [])
        stored = {(key_of(one.uri), one.digest or ""): _with_marks(one) for one in edits.read_decisions(path)}
        keys, by_row = [key_of(entry.uri) for entry in entries], {}
        for row, (key, entry) in enumerate(zip(keys, entries, strict=True)):
            if decision := stored.get((key, entry.digest)) or stored.get((key, "")):
                by_row[row] = decision
        present = set(keys)
        others = {key: one for (key, _), one in stored.items() if key not in present and one.action != KEEP}
        return cls(by_row, list(others.values()))

    def has(self, row: int, *marks: str) -> bool:
        return row in self.by_row and any(mark.startswith(marks) for mark in self.by_row[row].about.split())

    def settles_label(self, row: int) -> bool:
        return self.has(row, "labels:", LABELLED_BY_HAND)

    def keeps(self, row: int, topic: str) -> bool:
        """Whether a person has said that this image stays, in spite of findings on this topic."""
        return self.has(row, f"{topic}:dismiss", KEPT_BY_HAND)

    def keeps_copies(self, rows: Sequence[int]) -> bool:
        """Whether all of them were kept on purpose. Of accepted copies, that is true of only one."""
        others = [row for row in rows if not self.keeps(row, "copies")]
        return not others or (len(others) == 1 and self.has(others[0], "copies:accept"))
