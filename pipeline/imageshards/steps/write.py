"""From saved work to staged shards."""

import functools
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection

import apache_beam as beam
from apache_beam.pvalue import AsIter

from imageshards.blocks import PlannedRecords, Task
from imageshards.output import Run
from imageshards.output.index import previous_shard
from imageshards.output.ownership import PreviousRun
from imageshards.output.writing import ShardPlan, Slices, StagedShard, WriteTask, unpacked_path
from imageshards.stage import FlatMap, Map, PCollection, RunTask, Spread, Stage, as_one
from imageshards.steps.cores.processes import Helper, Helpers, ProcessTask, helpers_of
from imageshards.steps.save import SavedBatch


def _slices(saved: SavedBatch) -> list[tuple[str, PlannedRecords]]:
    return saved.slices


def _to_unpack(shard_plan: ShardPlan) -> list[str]:
    return list(shard_plan.unpacked)


def _unpack(name: str, previous: PreviousRun, settings_ids: tuple[str, ...], run: Run) -> str:
    with run.working():
        previous_shard(previous, run, settings_ids, name).unpack(unpacked_path(run.prefix, run.id, name))
    return name


class _SharedWriting(ProcessTask[Slices, StagedShard]):
    def __init__(self, make: Callable[[], WriteTask], helpers: Helpers) -> None:
        super().__init__(helpers, together=1)
        self._make = make

    def start_in(self, helper: Helper, number: int) -> Connection:
        return helper.start_task(self._make, ())


def _writing(
    settings_ids: tuple[str, ...],
    run: Run,
    shard_plan: ShardPlan,
    previous: PreviousRun,
    unpacked: Iterable[str],
) -> Task[Slices, StagedShard]:
    """`unpacked` is a side input only so that the runner waits for it."""
    make, helpers = functools.partial(WriteTask, settings_ids, run, shard_plan, previous), helpers_of(run.id)
    return _SharedWriting(make, helpers) if helpers.started else make()


class WriteShards(Stage[SavedBatch, StagedShard]):
    """Writes the shards that are not on disk already, once the checks have let the job go on."""

    shard_plan: PCollection[ShardPlan]
    previous: PCollection[PreviousRun]
    settings_ids: tuple[str, ...]
    reuses: bool
    run: Run

    def expand(self, saved: PCollection[SavedBatch]) -> PCollection[StagedShard]:
        previous, unpacked = as_one(self.previous), ()
        if self.reuses:
            listed = self.shard_plan | FlatMap(_to_unpack) | Spread()
            unpacked = AsIter(listed | "Unpack" >> Map(_unpack, previous, self.settings_ids, self.run))
        write = RunTask(functools.partial(_writing, self.settings_ids, self.run), self.run.status)
        sides = {"shard_plan": as_one(self.shard_plan), "previous": previous, "unpacked": unpacked}
        shards = saved | FlatMap(_slices) | beam.GroupByKey()
        return shards | "Write" >> beam.ParDo(write, **sides).with_output_types(StagedShard)
