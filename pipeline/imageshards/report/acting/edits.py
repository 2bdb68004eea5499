"""What accepting each finding does to the manifest."""

from collections.abc import Iterator
from dataclasses import dataclass

from imageshards.report.checks.duplicates import Group
from imageshards.report.findings import Findings


@dataclass(frozen=True, slots=True)
class Edit:
    kind: str  # one of `kinds.KINDS`, or "doubts" for a label that is less likely to be wrong
    row: int  # the one that the finding is about
    dropped: tuple[int, ...] = ()
    label_ids: tuple[int, ...] | None = None  # for `row`, if they change
    split: str | None = None  # likewise

    @property
    def by_model(self) -> bool:
        return self.kind in ("labels", "doubts", "suggestions")


def kept_split(found: Findings, group: Group) -> str | None:
    """Under --group_column a record stays in its split, since moving it would leak its group."""
    grouped = found.dataset.summary.settings.get("group_column")
    return found.entries[group.rows[0]].split if grouped else group.split


def edits_for(found: Findings) -> Iterator[Edit]:
    """In the order in which they apply."""
    for suggestion in found.suggestions:  # first, since a labelled copy knows better than the model
        yield Edit("suggestions", suggestion.row, label_ids=(suggestion.label,))
    for group in found.groups:
        labels = group.label_ids if group.label_ids or group.conflict else None
        yield Edit("copies", group.rows[0], group.rows[1:], labels, kept_split(found, group))
        if group.placeholder:
            yield Edit("placeholder", group.rows[0], group.rows)
    for suspect in found.suspects:
        yield Edit("labels" if suspect.likely else "doubts", suspect.row, label_ids=(suspect.suggested,))
    yield from (Edit(flaw, row, (row,)) for row, flaw in found.flaws.items() if flaw != "placeholder")
