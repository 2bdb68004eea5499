"""Numbering the labels, giving each row its shard, and dividing the rows into partitions of work."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from imageshards.columns import values_of
from imageshards.dataset import ownership
from imageshards.dataset.census import Census, Layout, LayoutRules
from imageshards.dataset.ownership import PreviousRun
from imageshards.dataset.plan import rank
from imageshards.dataset.splits import SplitRules
from imageshards.item import Item
from imageshards.stages.base import PCollection, Stage, as_one
from imageshards.stages.blocks import Items, KeyBlocks, in_order
from imageshards.stages.status import Run, Status


def lay_out(census: Census, previous: PreviousRun, rules: LayoutRules, fresh: bool, run: Run) -> Layout:
    with run.working():
        run.status.report_total(census.splits.total())
        layout = rules.lay_out(census, () if fresh else previous.labels)
        ownership.check_names(run.prefix, layout.plan.shards)
        return layout


@dataclass(eq=False)
class LayOut(Stage[Census, Layout]):
    rules: LayoutRules
    fresh: bool
    previous: PCollection[PreviousRun]
    run: Run

    def expand(self, census: PCollection[Census]) -> PCollection[Layout]:
        return census | "Decide" >> beam.Map(lay_out, as_one(self.previous), self.rules, self.fresh, self.run)


def place(items: Items, layout: Layout, rules: SplitRules) -> Items:
    plan, ids_of = layout.plan, functools.cache(layout.labels.ids_of)
    placed = []
    for item in items:
        row = item.row
        order = rank(row.key, plan.seed)
        shard = plan.shard_of(item.split if rules.needs_other_rows else rules.drawn(row), order)
        ids, unknown = ids_of(row.labels, row.numbered)
        where = {"rank": order, "partition": plan.partition_of(order), "shard": shard}
        columns = values_of(row.columns, layout.columns) if layout.columns else ()
        placed.append(item.with_(**where, label_ids=ids, unknown_labels=tuple(unknown), columns=columns))
    return Items(placed)


@dataclass(eq=False)
class PlaceRows(Stage[Items, Items]):
    """Gives each item its rank, its partition, its shard, its label ids and its columns."""

    layout: PCollection[Layout]
    rules: SplitRules

    def expand(self, items: PCollection[Items]) -> PCollection[Items]:
        return items | "Place" >> beam.Map(place, as_one(self.layout), self.rules)


def _address(item: Item, layout: Layout, workers_for_a_host: int | None) -> tuple[int, int]:
    return layout.plan.work_address(item.row, item.partition, workers_for_a_host)


def _in_turn(group: tuple[int, Iterable[Any]], status: Status) -> Iterator[Items]:
    with status.noting_failure():
        for items in in_order(group[1]):
            yield Items(sorted(items, key=Item.position if group[0] >= 0 else lambda item: (item.row.line,)))


@dataclass(eq=False)
class PlanBatches(Stage[Items, Items]):
    """Its shuffle mixes the classes and spreads the work.

    A web host's rows go to at most `workers_for_a_host` keys, and so to at most so many workers.
    """

    layout: PCollection[Layout]
    workers_for_a_host: int | None
    status: Status

    def expand(self, items: PCollection[Items]) -> PCollection[Items]:
        address = functools.partial(_address, workers_for_a_host=self.workers_for_a_host)
        return (
            items
            | KeyBlocks(address, self.layout)
            | beam.GroupByKey()
            | "Order" >> beam.FlatMap(_in_turn, self.status)
        )
