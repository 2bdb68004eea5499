"""How an input is read, as far as a few seconds tell."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from more_itertools import interleave_longest

from imageshards import storage
from imageshards.counts import Counts
from imageshards.inputs.base import ColumnsTaken, Input, Reading
from imageshards.inputs.tables.ranges import Range
from imageshards.rows import DroppedObject, Rejection, Row

_SECONDS, _MOST_ROWS = 2, 50_000
_CHUNKS_AT_ONCE, _ROWS_SHOWN = 64, 10


@dataclass
class Preview:
    is_whole: bool = True  # and not only a sample
    rows: int = 0
    objects: int = 0
    first: list[tuple[Row, str | None]] = field(default_factory=list)  # with their splits
    labels: Counter[str] = field(default_factory=Counter)
    splits: Counter[str | None] = field(default_factory=Counter)
    columns: dict[str, list[str]] = field(default_factory=dict)  # by their job
    counts: Counts = field(default_factory=Counts)

    def add(self, value: Row | Rejection | Counts, split_of: Callable[[Row], str | None]) -> None:
        if isinstance(value, Counts):
            self.counts.add(value)
            self.columns = self.columns or (value.jobs if isinstance(value, ColumnsTaken) else {})
        elif isinstance(value, Rejection):
            self.counts.add_rejection(value)
            self.rows += not isinstance(value, DroppedObject)
        else:
            self.rows += 1
            for shape in (value.annotation and value.annotation.shapes) or ():
                self.objects += 1
                if shape.fault:
                    self.counts.warnings.add(
                        f"Some objects will be dropped: {shape.fault.partition(':')[0]}."
                    )
            self.labels.update(value.labels)
            self.splits[split := split_of(value)] += 1
            self.first += [(value, split)] * (len(self.first) < _ROWS_SHOWN)


def _in_turns(source: Input) -> Reading:
    """Reads from many files or folders at once, so that the first rows are a fair sample."""

    def read(chunk: object) -> Reading:
        parts = list(source.divide(chunk))
        for part in [chunk] if any(isinstance(part, Range) for part in parts) else parts:
            yield from source.read(part)

    chunks: Iterator[object] = source.chunks()
    while some := [read(chunk) for _, chunk in zip(range(_CHUNKS_AT_ONCE), chunks, strict=False)]:
        yield from interleave_longest(*some)


def _is_absent(path: str) -> bool:
    """Only a disk is asked: a bucket may be closed to this machine, and open to the workers."""
    return not storage.is_shared(path) and not storage.exists(path)


def preview(source: Input, split_of: Callable[[Row], str | None]) -> Preview:
    found, deadline = Preview(is_whole=source.starts_at_once()), time.monotonic() + _SECONDS
    for value in _in_turns(source) if found.is_whole else source.sample():
        found.add(value, split_of)
        if found.rows >= _MOST_ROWS or (found.rows >= 2000 and time.monotonic() > deadline):
            found.is_whole = False
            break
    files = [row.location for row, _ in found.first if "#" not in row.location]
    if absent := list(filter(_is_absent, files)):
        found.counts.warnings.add(
            f"{len(absent)} of the first {len(files)} images are not there, such as {absent[0]}. "
            "--image_root says where relative paths start."
        )
    return found
