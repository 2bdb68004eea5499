"""Assigning the splits that depend on other rows, under --stratify and --group_column."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from more_itertools import chunked, map_reduce

from imageshards.blocks import Block, Items
from imageshards.item import Item
from imageshards.output import Status
from imageshards.output.schema import RowCounts
from imageshards.output.shards import rank
from imageshards.output.splits import Cohort, SplitRules, cohort_name
from imageshards.stage import FlatMap, Group, GroupBlocks, Map, PCollection, Stage, bulky, field_of, values_in

# A label with more rows is balanced in parts of this size, each to within a row or a group.
_ROWS_TOGETHER = 20_000


@bulky
class Cohorts(Block[Cohort]):
    pass


@bulky
@dataclass(frozen=True)
class PartlySplit:
    items: Items
    cohorts: Cohorts  # their splits are still open


def _by_cohort(item: Item, row_counts: RowCounts) -> tuple[int, int]:
    return rank(cohort_name(item.row), 0, b"cohort") % (row_counts.size // _ROWS_TOGETHER + 1), 0


def assign(group: Group, rules: SplitRules, status: Status) -> PartlySplit:
    cohorts = map_reduce((values_in(group)), lambda item: cohort_name(item.row))
    with status.noting_failure():
        kinds: Any = map_reduce((value for items in cohorts.values() for value in rules.assign(items)), type)
    return PartlySplit(Items(kinds.get(Item, [])), Cohorts(kinds.get(Cohort, [])))


def _by_label(cohort: Cohort, row_counts: RowCounts) -> tuple[int, int]:
    label = cohort.label(row_counts.labels)
    rows = row_counts.labels[label] if label else row_counts.size - row_counts.labels.total()
    return rank(label, cohort.draw % (max(rows, 0) // _ROWS_TOGETHER + 1)) >> 1, 0


def balance(group: Group, rules: SplitRules) -> Iterator[Items]:
    return map(Items, chunked(rules.balance(values_in(group)), 2048))


class AssignSplits(Stage[Items, Items]):
    rules: SplitRules
    row_counts: PCollection[RowCounts]
    status: Status

    def expand(self, items: PCollection[Items]) -> PCollection[Items]:
        cohorts = items | "ByCohort" >> GroupBlocks(_by_cohort, self.row_counts)
        partly = cohorts | "Assign" >> Map(assign, self.rules, self.status)
        labels = field_of(partly, "cohorts") | "ByLabel" >> GroupBlocks(_by_label, self.row_counts)
        balanced = labels | "Balance" >> FlatMap(balance, self.rules)
        return (field_of(partly, "items"), balanced) | beam.Flatten()
