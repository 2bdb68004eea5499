"""From the input to rows, and their counts."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from more_itertools import chunked

from imageshards import storage
from imageshards.blocks import Rejections, Rows
from imageshards.counts import Counts
from imageshards.inputs import Input
from imageshards.inputs.tables import ranges
from imageshards.output import Run, Status
from imageshards.output.digests import lines_hash
from imageshards.output.schema import RowCounts, is_plain_file
from imageshards.output.splits import SplitRules
from imageshards.rows import Rejection, Row
from imageshards.stage import FlatMap, Map, PCollection, Spread, Stage, Sum, bulky
from imageshards.updates.identity import without_secrets

_ROWS_IN_A_BLOCK = 2048


@dataclass(frozen=True)
class Chunk:
    """What `Input.read` takes. Wrapped to be pickled: the coder for text fails on odd file names."""

    value: Any


def _chunks(_: bytes, source: Input, status: Status) -> Iterator[Chunk]:
    with status.noting_failure():
        yield from map(Chunk, source.chunks())


def _divide(chunk: Chunk, source: Input, status: Status) -> Iterator[Chunk]:
    with status.noting_failure():
        yield from map(Chunk, source.divide(chunk.value))


def _is_range(chunk: Chunk, _: int) -> int:
    return int(isinstance(chunk.value, ranges.Range))


def _count_lines(chunk: Chunk, status: Status) -> tuple[bytes, Chunk]:
    with status.noting_failure():
        return chunk.value.file.path.encode(errors="surrogateescape"), Chunk(ranges.count_lines(chunk.value))


def _join(counts: tuple[bytes, Iterable[Chunk]]) -> Iterator[Chunk]:
    return map(Chunk, ranges.join(chunk.value for chunk in counts[1]))


class ListChunks(Stage[bytes, Chunk]):
    """An input's chunks, spread over the workers. Only the list of its files or folders is made by one."""

    source: Input
    status: Status

    def expand(self, start: PCollection[bytes]) -> PCollection[Chunk]:
        listed: Any = start | "List" >> FlatMap(_chunks, self.source, self.status)
        ready, uncounted = (
            listed
            | "SpreadFiles" >> Spread()
            | "Divide" >> FlatMap(_divide, self.source, self.status)
            | beam.Partition(_is_range, 2)
        )
        counted = (
            uncounted
            | "SpreadRanges" >> Spread()
            | "CountLines" >> Map(_count_lines, self.status)
            | "ByFile" >> beam.GroupByKey()
            | "NumberLines" >> FlatMap(_join)
        )
        return (ready, counted) | beam.Flatten() | "SpreadChunks" >> Spread()


@bulky
@dataclass(frozen=True)
class RowsRead:
    """A stretch of the input."""

    rows: Rows
    rejections: Rejections
    counts: Counts


def read_chunk(chunk: Chunk, source: Input, status: Status) -> Iterator[RowsRead]:
    with status.noting_failure():
        for values in chunked(source.read(chunk.value), _ROWS_IN_A_BLOCK):
            rows, rejections, counts = [], [], Counts()
            for value in values:
                if isinstance(value, Row):
                    rows.append(without_secrets(value))
                elif isinstance(value, Rejection):
                    value = dataclasses.replace(value, image_uri=storage.without_secrets(value.image_uri))
                    rejections.append(value)
                    counts.add_rejection(value)
                else:
                    counts.add(value)
            yield RowsRead(Rows(rows), Rejections(rejections), counts)


def _no_lines(_: bytes) -> RowsRead:
    return RowsRead(Rows([]), Rejections([]), Counts())


class ReadInput(Stage[bytes, RowsRead]):
    """Takes the pipeline's impulse."""

    source: Input | None
    status: Status

    def expand(self, start: PCollection[bytes]) -> PCollection[RowsRead]:
        if not self.source:
            # Without the shuffle, the local runner fuses later steps with the claim that they wait for.
            return start | "Nothing" >> Map(_no_lines) | Spread()
        chunks = start | ListChunks(self.source, self.status)
        return chunks | "Read" >> FlatMap(read_chunk, self.source, self.status)


def row_counts_of(lines: RowsRead, rules: SplitRules, with_labels: bool) -> RowCounts:
    listed = list(lines.rows)
    row_counts = RowCounts(rows=len(listed), size=len(listed))
    row_counts.lines_hash = lines_hash(listed, lines.rejections, lines.counts)
    row_counts.plain_files = all(map(is_plain_file, listed))
    row_counts.splits.update(map(rules.drawn, listed))
    row_counts.add_rows(listed, with_labels)
    return row_counts


class CountRows(Stage[RowsRead, RowCounts]):
    rules: SplitRules
    with_labels: bool
    status: Status

    def expand(self, lines: PCollection[RowsRead]) -> PCollection[RowCounts]:
        counted = lines | "Count" >> Map(row_counts_of, self.rules, self.with_labels)
        return counted | "Sum" >> beam.CombineGlobally(Sum(RowCounts, self.status)).with_output_types(
            RowCounts
        )


@dataclass(frozen=True)
class ReadSettings:
    source: Input | None  # None if the job only applies decisions
    splits: SplitRules
    counts_labels: bool  # not if a dictionary names them, and no split depends on them


def read(
    start: PCollection[bytes], settings: ReadSettings, run: Run
) -> tuple[PCollection[RowsRead], PCollection[RowCounts]]:
    lines = start | ReadInput(settings.source, run.status)
    return lines, lines | CountRows(settings.splits, settings.counts_labels, run.status)
