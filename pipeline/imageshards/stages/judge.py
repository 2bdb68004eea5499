"""Listing the rejections, and letting the job go on only if they are few enough."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.pvalue import AsIter
from more_itertools import map_reduce

from imageshards import storage
from imageshards.counts import Counts
from imageshards.dataset import ownership, rejections
from imageshards.dataset.census import Layout
from imageshards.dataset.ownership import PreviousRun
from imageshards.dataset.summary import read_summary
from imageshards.dataset.verdict import OutputSettings, Verdict, as_it_was, decide
from imageshards.errors import JobError
from imageshards.stages.base import PCollection, Stage, Sum, as_one
from imageshards.stages.blocks import Rejections
from imageshards.stages.read import Lines
from imageshards.stages.save import SavedBatch
from imageshards.stages.status import Run

ChunkKey = tuple[bytes, int]


def _counts(outcome: Lines | SavedBatch) -> Counts:
    for name, count in outcome.counts.counters.items():
        beam.metrics.Metrics.counter("main", name).inc(count)
    return outcome.counts


def _by_chunk(outcome: Lines | SavedBatch) -> Iterator[tuple[ChunkKey, Rejections]]:
    for key, some in map_reduce(outcome.rejections, rejections.chunk_of).items():
        yield key, Rejections(some)


def _write_chunk(group: tuple[ChunkKey, Iterable[Rejections]], run: Run) -> tuple[ChunkKey, str]:
    key, blocks = group
    path = run.staged("rejected", hashlib.sha256(repr(key).encode()).hexdigest()[:32])
    with run.status.noting_failure():
        storage.write(path, rejections.csv_lines(rejection for block in blocks for rejection in block))
    return key, path


def judge(
    counts: Counts,
    chunks: Iterable[tuple[ChunkKey, str]],
    layout: Layout,
    previous: PreviousRun,
    unchanged: bool,
    settings: OutputSettings,
    max_failure_ratio: float,
    run: Run,
) -> Verdict:
    with run.working():
        ownership.check_claim(run.prefix, run.id)
        if unchanged:
            storage.copy(run.prefix.beside("rejected.csv"), run.staged("rejected.csv"))
            return as_it_was(read_summary(run.prefix), run.id)
        rejections.join_chunks((path for _, path in sorted(chunks)), run.staged("rejected.csv"))
        failed = run.prefix.beside("failed-rejected.csv")
        if failure := rejections.failure(counts, max_failure_ratio, failed):
            storage.move(run.staged("rejected.csv"), failed)
            raise JobError(failure)
        if (seen := counts.counters["csvRowsCount"] - counts.unreadable_rows) != layout.rows:
            raise JobError(
                f"The runner lost or repeated work: {seen:,} of {layout.rows:,} rows came through."
            )
        return decide(counts, layout, previous, settings, run.prefix, run.id)


@dataclass(eq=False)
class Judge(Stage[SavedBatch, Verdict]):
    lines: PCollection[Lines]
    layout: PCollection[Layout]
    previous: PCollection[PreviousRun]
    unchanged: PCollection[bool] | None
    settings: OutputSettings
    max_failure_ratio: float
    run: Run

    def expand(self, saved: PCollection[SavedBatch]) -> PCollection[Verdict]:
        # Each is taken apart where it is made: a Flatten of the whole would carry the rows along.
        outcomes = {"Read": self.lines, "Saved": saved}
        counts = [each | f"{name}Counts" >> beam.Map(_counts) for name, each in outcomes.items()]
        rejected = [each | f"{name}Rejections" >> beam.FlatMap(_by_chunk) for name, each in outcomes.items()]
        chunks = (
            rejected | "Rejections" >> beam.Flatten() | beam.GroupByKey() | beam.Map(_write_chunk, self.run)
        )
        total = beam.CombineGlobally(Sum(Counts, self.run.status)).with_output_types(Counts)
        unchanged = self.unchanged is not None and as_one(self.unchanged)
        sides = AsIter(chunks), as_one(self.layout), as_one(self.previous), unchanged
        deciding = beam.Map(judge, *sides, self.settings, self.max_failure_ratio, self.run)
        return counts | "Counts" >> beam.Flatten() | "Sum" >> total | "Decide" >> deciding
