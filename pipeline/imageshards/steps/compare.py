"""Counting what a run changes in the data set, and stopping one that would remove much of it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from apache_beam.pvalue import AsIter
from more_itertools import chunked

from imageshards.blocks import Block, Rejections
from imageshards.counts import EXAMPLES
from imageshards.errors import InputError
from imageshards.output import Run, changes
from imageshards.output.changes import (
    LOST,
    LOST_ADDITION,
    ComparedRecord,
    ComparedShard,
    ShardPair,
    differing,
    keeps_label_ids,
    paired,
)
from imageshards.output.ownership import PreviousRun
from imageshards.output.shards import ShardFiles, current_files
from imageshards.output.writing import ShardPlan, StagedShard
from imageshards.rows import LEFT_OUT, Rejection
from imageshards.stage import (
    FlatMap,
    Group,
    GroupBlocks,
    Map,
    PCollection,
    Spread,
    Stage,
    as_one,
    bulky,
    field_of,
    one_of,
    values_in,
)
from imageshards.steps.save import SavedBatch
from imageshards.wording import counted

_ALWAYS_REMOVED, _SHARE_REMOVED = 10, 0.1  # a run may remove the larger of these without --overwrite


@bulky
class ComparedRecords(Block[ComparedRecord]):
    pass


@dataclass(frozen=True)
class Changes:
    counts: Counter[str]
    records: int = 0  # before
    lost: tuple[tuple[bool, str], ...] = ()  # the URIs of a few that would go, the appended ones first

    def check(self) -> None:
        """A run that mirrors a partial input would remove the rest."""
        additions, lost = self.counts[LOST_ADDITION], self.counts[LOST] + self.counts[LOST_ADDITION]
        if additions or lost > max(_ALWAYS_REMOVED, _SHARE_REMOVED * self.records):
            appended = f", {additions:,} of them appended" if additions else ""
            raise InputError(
                f"This run would remove {lost:,} of {counted(self.records, 'record')}{appended}, such as "
                f"{', '.join(uri for _, uri in self.lost)}. Nothing was changed, and finished work is kept. "
                "If the input holds only additions, give --append. If it is all that the data set should "
                "have, give --overwrite."
            )


@bulky
@dataclass(frozen=True)
class Compared:
    changes: Changes
    unpaired: ComparedRecords


def _pairs(
    shard_plan: ShardPlan, _written: Iterable[StagedShard], previous: PreviousRun, run: Run
) -> list[ShardPair]:
    old = {
        shard.name: ComparedShard(current_files(run.prefix, shard), shard.split, shard.appended)
        for shard in previous.shards
    }
    new = {}
    for name, shard in shard_plan.shards.items():
        if name not in shard_plan.kept:
            new[shard.name] = ComparedShard(
                ShardFiles(run.staged(name), run.staged(f"{name}.index")), shard.split
            )
        elif (
            keeps_label_ids(previous.summary, shard_plan.summary)
            and old[shard_plan.kept[name]].split == shard.split
        ):
            del old[shard_plan.kept[name]]
        else:
            new[shard.name] = ComparedShard(old[shard_plan.kept[name]].files, shard.split)
    return paired(old, new)


def _list(
    pair: ShardPair, shard_plan: ShardPlan, previous: PreviousRun, run: Run
) -> Iterator[ComparedRecords]:
    with run.working():
        yield from map(ComparedRecords, chunked(differing(pair, previous.summary, shard_plan.summary), 2048))


def _most_records(shard_plan: ShardPlan, previous: PreviousRun) -> int:
    return max(shard_plan.summary.records, previous.summary.records)


def _left_out(saved: SavedBatch) -> Iterator[Rejections]:
    if some := [one for one in saved.rejections if type(one) is Rejection and one.reason in LEFT_OUT]:
        yield Rejections(some)


def _by_uri(value: ComparedRecord | Rejection, records: int) -> tuple[int, int]:
    return one_of(value.uri if isinstance(value, ComparedRecord) else value.image_uri, records)


def _by_digest(listing: ComparedRecord, records: int) -> tuple[int, int]:
    return one_of(listing.digest or listing.uri, records)


def _compare_uris(group: Group) -> Compared:
    values = list(values_in(group))
    left_out = {value.image_uri for value in values if isinstance(value, Rejection)}
    found = changes.compare_by_uri((value for value in values if isinstance(value, ComparedRecord)), left_out)
    return Compared(Changes(found.counted()), ComparedRecords(found.unpaired))


def _compare_images(group: Group) -> Changes:
    found = changes.compare_by_image(values_in(group))
    lost = ((kind == LOST, uri) for kind, uri in found.found if kind in (LOST, LOST_ADDITION))
    return Changes(found.counted(), lost=tuple(sorted(lost)[:EXAMPLES]))


def _total(_: ShardPlan, previous: PreviousRun, some: Iterable[Changes], more: Iterable[Changes]) -> Changes:
    parts = [*some, *more]
    lost = sorted(example for part in parts for example in part.lost)[:EXAMPLES]
    return Changes(sum((part.counts for part in parts), Counter()), previous.summary.records, tuple(lost))


class Compare(Stage[StagedShard, Changes]):
    """Only the records that differ between a shard and the one of the same name are shuffled."""

    saved: PCollection[SavedBatch]
    shard_plan: PCollection[ShardPlan]
    previous: PCollection[PreviousRun]
    run: Run

    def expand(self, staged: PCollection[StagedShard]) -> PCollection[Changes]:
        previous, run = as_one(self.previous), self.run
        records = self.shard_plan | "Size" >> Map(_most_records, previous)
        pairs = self.shard_plan | "Pair" >> FlatMap(_pairs, AsIter(staged), previous, run) | Spread()
        listings = pairs | "List" >> FlatMap(_list, as_one(self.shard_plan), previous, run)
        left_out = self.saved | "LeftOut" >> FlatMap(_left_out)
        compared = listings | "ByUri" >> GroupBlocks(_by_uri, records, [left_out]) | Map(_compare_uris)
        images = field_of(compared, "unpaired") | "ByImage" >> GroupBlocks(_by_digest, records)
        both = AsIter(field_of(compared, "changes")), AsIter(images | Map(_compare_images))
        return self.shard_plan | "Sum" >> Map(_total, previous, *both)
