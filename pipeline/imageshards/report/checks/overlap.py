"""The pictures that another data set has too, such as a benchmark."""

import zlib
from dataclasses import dataclass, replace

from imageshards.readers import Dataset
from imageshards.readers.pictures import Pictures
from imageshards.report.checks.catalog import Catalog, RecordInfo, add_records, size_of
from imageshards.report.checks.duplicates import find_duplicates
from imageshards.report.phases import Tracker


@dataclass(frozen=True)
class Overlap:
    rows: tuple[int, ...]
    others: tuple[int, ...]  # rows of the other data set


@dataclass(frozen=True)
class Comparison:
    dataset: Dataset  # the other one
    pictures: Pictures
    entries: list[RecordInfo]
    overlaps: list[Overlap]

    @property
    def topic(self) -> str:
        """Dismissing the overlap with one data set says nothing about that with another."""
        return f"overlap-{zlib.crc32(ascii(str(self.dataset.prefix)).encode()):x}"

    @property
    def unseen(self) -> int:
        return sum(entry.image is None for entry in self.entries)


def _embedded_alike(one: Dataset, other: Dataset) -> bool:
    ways = {
        ((summary.model or {}).get("fingerprint"), summary.settings.get("preprocess"))
        for summary in (one.summary, other.summary)
    }
    return len(ways) == 1 and ways.pop()[0] is not None


def compare(
    catalog: Catalog, dataset: Dataset, other: Dataset, pictures: Pictures, track: Tracker
) -> Comparison:
    own, both = len(catalog.entries), catalog.with_room(size_of(other), _embedded_alike(dataset, other))
    add_records(both, other, pictures, track)
    theirs = both.entries[own:]
    both.entries[own:] = [replace(entry, label_ids=()) for entry in theirs]  # its ids mean other labels
    overlaps = [
        Overlap(
            tuple(row for row in group.rows if row < own),
            tuple(row - own for row in group.rows if row >= own),
        )
        for group in find_duplicates(both, track)
    ]
    return Comparison(other, pictures, theirs, [one for one in overlaps if one.rows and one.others])
