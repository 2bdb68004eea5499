"""Claiming the prefix at the start, and putting the data set in place at the end."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from apache_beam.pvalue import AsIter
from more_itertools import chunked

from imageshards import storage
from imageshards.errors import JobError
from imageshards.output import Run, Shard, ownership, parts, swap
from imageshards.output.migrate import remove_secrets
from imageshards.output.ownership import PreviousRun
from imageshards.output.shards import new_shard_id
from imageshards.output.versions import earlier_versions
from imageshards.output.writing import ShardPlan, StagedShard
from imageshards.stage import FlatMap, Map, PCollection, Spread, Stage, as_one
from imageshards.steps.compare import Changes

_STEPS_TOGETHER = 128


def _claim(_: bytes, run: Run) -> PreviousRun:
    with run.status.noting_failure():
        swap.claim(run.prefix, run.id)
        return ownership.read_previous(run.prefix)


class ClaimOutput(Stage[bytes, PreviousRun]):
    """Claims the prefix.

    It is a step of the graph, since a job that the launcher only translates must not displace one that runs.
    """

    run: Run

    def expand(self, start: PCollection[bytes]) -> PCollection[PreviousRun]:
        return start | "Claim" >> Map(_claim, self.run)


@dataclass(frozen=True)
class SwapSteps:
    steps: list[swap.Step]


def _measured(shard: Shard, staged: StagedShard | None) -> Shard:
    if not staged:
        return shard
    sums = {"bytes": staged.bytes, "crc32c": staged.crc32c, "index_crc32c": staged.index_crc32c}
    return dataclasses.replace(shard, **sums, id=new_shard_id(staged.name, staged.bytes, staged.crc32c))  # type: ignore[arg-type]


def begin(
    shard_plan: ShardPlan, staged: Iterable[StagedShard], changes: Changes | None, overwrite: bool, run: Run
) -> Iterator[SwapSteps]:
    with run.working():
        written = {shard.name: shard for shard in staged}
        expected = {
            name: shard.records for name, shard in shard_plan.shards.items() if name not in shard_plan.kept
        }
        if {name: shard.records for name, shard in written.items()} != expected:
            raise JobError(
                "The runner lost or repeated records as it wrote the shards. Nothing was replaced."
            )
        shards = [_measured(shard, written.get(name)) for name, shard in shard_plan.shards.items()]
        names = {name: shard_plan.shards[name].name for name in written}
        summary = dataclasses.replace(shard_plan.summary, shards=shards)
        if changes and not overwrite:
            changes.check()
        counts = changes.counts if changes else Counter(added=summary.records)
        steps = swap.begin(run.prefix, summary, names, counts, overwrite)
    yield from map(SwapSteps, chunked(steps, _STEPS_TOGETHER))


def _take(some: SwapSteps, run: Run) -> int:
    with run.working():
        swap.take_steps(run.prefix, some.steps)
    return len(some.steps)


def _end(_: ShardPlan, taken: Iterable[int], run: Run) -> Iterator[list[str]]:
    """Gives the folders of work in progress, which workers then remove."""
    with run.working():
        swap.end(run.prefix, run.id)
        staged = (entry.path for entry in storage.children(run.staged()) if entry.is_folder)
        yield from chunked([*parts.part_folders(run.prefix), *staged], 4)


def _remove(folders: list[str], run: Run) -> int:
    with run.status.noting_failure():
        for folder in folders:
            if ownership.holder(run.prefix) == run.id:  # a newer job would need them
                storage.delete_tree(folder)
    return len(folders)


def _clear(_: ShardPlan, removed: Iterable[int], run: Run) -> str:
    with run.status.noting_failure():
        remove_secrets(run.prefix, earlier_versions(run.prefix))
    _remove([run.prefix.tmp], run)
    return run.id


class Commit(Stage[StagedShard, str]):
    """Swaps the shards in, writes `dataset.json`, and removes the work in progress. Gives the run's id."""

    shard_plan: PCollection[ShardPlan]
    changes: PCollection[Changes] | None  # None if there was no data set
    overwrite: bool
    run: Run

    def expand(self, staged: PCollection[StagedShard]) -> PCollection[str]:
        shard_plan, run = self.shard_plan, self.run
        changes = self.changes and as_one(self.changes)
        steps = shard_plan | "Begin" >> FlatMap(begin, AsIter(staged), changes, self.overwrite, run)
        taken = steps | "SpreadSteps" >> Spread() | "Swap" >> Map(_take, run)
        folders = shard_plan | "End" >> FlatMap(_end, AsIter(taken), run)
        removed = folders | "SpreadFolders" >> Spread() | "Remove" >> Map(_remove, run)
        return shard_plan | "Clear" >> Map(_clear, AsIter(removed), run)
