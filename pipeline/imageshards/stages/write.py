"""From saved work to staged shards."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.pvalue import AsIter

from imageshards.checkpoints.assembly import PieceReader, StagedShard, unpacked_path, write_shard
from imageshards.checkpoints.index import PreviousShard
from imageshards.dataset.ownership import PreviousRun
from imageshards.dataset.summary import record_spec
from imageshards.dataset.verdict import Verdict
from imageshards.formats import FORMATS
from imageshards.stages.base import PCollection, Spread, Stage, as_one
from imageshards.stages.blocks import PlannedRecords, in_order
from imageshards.stages.reuse import previous_shard
from imageshards.stages.save import SavedBatch
from imageshards.stages.status import Run


def _slices(saved: SavedBatch) -> list[tuple[str, PlannedRecords]]:
    return saved.slices


def _to_unpack(
    verdict: Verdict, previous: PreviousRun, recipes: tuple[str, ...], run: Run
) -> list[PreviousShard]:
    return [previous_shard(previous, run, recipes, name) for name in verdict.unpacked]


def _unpack(old: PreviousShard, run: Run) -> str:
    with run.working():
        old.unpack(unpacked_path(run.prefix, run.id, old.shard.name))
    return old.shard.name


def assemble(
    shard: tuple[str, Iterable[PlannedRecords]],
    verdict: Verdict,
    previous: PreviousRun,
    _unpacked: Iterable[str],  # only to wait for
    recipes: tuple[str, ...],
    run: Run,
) -> Iterator[StagedShard]:
    name, slices = shard
    if name in verdict.kept:
        return
    with run.working():
        sources = functools.partial(previous_shard, previous, run, recipes)
        reader = PieceReader(run.prefix, run.id, sources, verdict.unpacked)
        planned = (one for some in in_order(slices) for one in sorted(some, key=lambda one: one.position))
        output_format, spec = FORMATS[verdict.summary.output_format], record_spec(verdict.summary)
        yield write_shard(run.staged(name), planned, reader, output_format, spec)


@dataclass(eq=False)
class WriteShards(Stage[SavedBatch, StagedShard]):
    """Writes those that are not on disk already, once the verdict has let the job go on."""

    verdict: PCollection[Verdict]
    previous: PCollection[PreviousRun]
    recipes: tuple[str, ...]
    reuses: bool
    run: Run

    def expand(self, saved: PCollection[SavedBatch]) -> PCollection[StagedShard]:
        previous, unpacked = as_one(self.previous), ()
        if self.reuses:
            listed = self.verdict | beam.FlatMap(_to_unpack, previous, self.recipes, self.run)
            unpacked = AsIter(listed | Spread() | "Unpack" >> beam.Map(_unpack, self.run))
        writing = beam.FlatMap(assemble, as_one(self.verdict), previous, unpacked, self.recipes, self.run)
        return saved | beam.FlatMap(_slices) | beam.GroupByKey() | "Write" >> writing
