"""The decisions that a data set has already, about which the report does not ask again."""

from collections.abc import Sequence
from dataclasses import dataclass

from imageshards import storage
from imageshards.dataset import edits
from imageshards.dataset.edits import DROP, Decision, key_of
from imageshards.readers.dataset import Dataset
from imageshards.report.checks.catalog import Entry


@dataclass(frozen=True)
class Earlier:
    by_row: dict[int, Decision]

    @classmethod
    def of(cls, dataset: Dataset, entries: Sequence[Entry]) -> "Earlier":
        path = dataset.prefix.beside(edits.NAME)
        if not (dataset.summary.edits and storage.exists(path)):
            return cls({})
        kept = {(key_of(d.uri), d.digest or ""): d for d in edits.read_decisions(path) if d.action != DROP}
        by_row = {}
        for row, entry in enumerate(entries):
            key = key_of(entry.uri)
            if decision := kept.get((key, entry.digest)) or kept.get((key, "")):
                by_row[row] = decision
        return cls(by_row)

    def was_looked_at(self, row: int) -> bool:
        """For its own sake, and not only as one of some copies."""
        return row in self.by_row and not self.by_row[row].about

    def settles(self, rows: Sequence[int]) -> bool:
        return all(row in self.by_row for row in rows)
