"""Planning the output: the labels' ids, each row's shard, and the batches in which rows are loaded."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from imageshards.blocks import Items, PlacedItems, in_order
from imageshards.columns import MODEL_LABELLED, KeptColumn, check_unchanged, values_of
from imageshards.errors import InputError
from imageshards.inputs.locations import turn_in_stream
from imageshards.item import Item, PlacedItem
from imageshards.objects import ObjectSpec
from imageshards.output import Labels, Run, Status, ownership
from imageshards.output.ownership import PreviousRun
from imageshards.output.schema import OutputRules, RowCounts
from imageshards.output.shards import Sharding, rank
from imageshards.output.splits import SplitRules
from imageshards.stage import FlatMap, Group, GroupBlocks, Map, PCollection, Stage, Sum, as_one
from imageshards.steps.split import AssignSplits
from imageshards.updates.append import AppendTarget
from imageshards.updates.join import Matched

_GEOMETRY = re.compile(r"(?i).*(bbox|boxes|keypoints|landmarks|polygons?|[xy]_?m(in|ax)).*|box|objects")


@dataclass(frozen=True)
class OutputPlan:
    rows: int
    sharding: Sharding
    labels: Labels
    columns: tuple[KeptColumn, ...]
    warnings: tuple[str, ...]
    lines_hash: int
    targets: tuple[str, ...]
    appended_to: AppendTarget | None = None  # under --append
    objects: ObjectSpec | None = None


def _warnings(
    row_counts: RowCounts, sharding: Sharding, columns: Sequence[KeptColumn], resizes: bool
) -> Iterator[str]:
    for column in (column for column in columns if column.source not in ("", column.name)):
        yield f"Records have their own field called {column.source!r}, so that column is {column.name!r}."
    if row_counts.splits[None] and None not in sharding.shards:
        yield f"{row_counts.splits[None]:,} rows name no split, and went to train. --split divides them."
    if resizes and (placed := [column.name for column in columns if _GEOMETRY.fullmatch(column.source)]):
        yield (
            f"--resize does not move what the column {placed[0]!r} may hold. docs/objects.md lists the "
            "inputs whose boxes follow their pixels."
        )


def plan_output(
    row_counts: RowCounts, rules: OutputRules, earlier_labels: Sequence[str], appended_to: AppendTarget | None
) -> OutputPlan:
    if appended_to:
        appended_to, sharding = appended_to.plan(row_counts.splits, row_counts.size, rules.seed, rules.fill)
    else:
        sharding = Sharding.for_rows(row_counts.splits, rules.seed, rules.shards, rules.fill)
    old = appended_to.summary if appended_to else None
    labels = rules.labels(row_counts, earlier_labels)
    columns = rules.columns(row_counts, old.columns if old else {})
    renamed = {column.source: column.name for column in columns}
    return OutputPlan(
        rows=row_counts.rows,
        sharding=sharding,
        labels=labels,
        columns=columns,
        warnings=(*_warnings(row_counts, sharding, columns, rules.resizes), *sorted(labels.warnings())[:10]),
        lines_hash=row_counts.lines_hash,
        targets=tuple(renamed[name] for name in row_counts.targets) or tuple(old.targets if old else ()),
        appended_to=appended_to,
        objects=rules.objects(row_counts, old),
    )


def is_addition(item: Item, split: str | None) -> bool:
    """Whether it needs a place in that split, and has none there yet."""
    return not item.rejection and not (item.existing and item.existing.checkpoint.split == split)


class _Placer:
    def __init__(self, output_plan: OutputPlan) -> None:
        self._output_plan = output_plan
        self._sharding = output_plan.sharding
        self._ids_of = functools.cache(output_plan.labels.ids_of)

    def _decided_ids(self, uri: str, labels: tuple[str, ...], numbered: bool) -> tuple[int, ...]:
        ids, unknown = self._ids_of(labels, numbered)
        if unknown:
            raise InputError(
                f"--edits gives {uri} the label {unknown[0]!r}, which the dictionary lacks. Fix the "
                "label, or give an --input_dict that lists it."
            )
        return ids

    def _labels(self, item: Item) -> dict[str, Any]:
        row, names = item.row, self._output_plan.labels.names
        if (given := item.undecided.labels) is None:
            stored = item.existing.fields.label_ids if item.existing else ()
            if stored and row.labels == tuple([names[label] for label in stored]):
                return {"label_ids": stored}  # a dictionary may list a name twice
            ids, unknown = self._ids_of(row.labels, row.numbered)
            return {"label_ids": ids, "unknown_labels": tuple(unknown)}
        ids, unknown = self._ids_of(given, row.numbered)
        undecided = item.undecided._replace(labels=(*(names[label] for label in ids), *unknown))
        return {"label_ids": self._decided_ids(row.uri, row.labels, row.numbered), "undecided": undecided}

    def _with_categories(self, item: PlacedItem) -> PlacedItem:
        row = item.row
        edited = {
            number: label
            for number, labels in item.object_edits
            for label in self._decided_ids(row.uri, (labels or ())[:1], row.numbered)
        }
        shapes = (row.annotation and row.annotation.shapes) or ()
        found = enumerate(self._ids_of((shape.label,), row.numbered)[0] for shape in shapes)
        categories = tuple([ids[0] if ids else edited.get(number) for number, ids in found])
        return item.with_(categories=categories, edited_categories=tuple(edited.items()))

    def place(self, item: Item, split: str | None) -> PlacedItem:
        row, old, output_plan, sharding = item.row, item.existing, self._output_plan, self._sharding
        record = old.checkpoint if old else item.checkpoints[0] if item.carried else None
        order = (record.rank or 0) if record else rank(row.key, sharding.seed)
        shard = sharding.shard_of(split, order)
        if (
            old
            and output_plan.appended_to
            and old.checkpoint.split == split
            and old.shard not in output_plan.appended_to.absorbed
        ):
            shard = output_plan.appended_to.slots[old.shard]
        item = item.placed(
            **self._labels(item),
            rank=order,
            partition=sharding.partition_of(order),
            shard=shard,
            columns=values_of(row.columns, output_plan.columns) if output_plan.columns else (),
        )
        if row.annotation or item.object_edits:
            item = self._with_categories(item)
        if old and old.fields.columns:
            check_unchanged(row.uri, old.fields.columns, output_plan.columns)
        if old and item.fallback:
            item = item.with_(fallback=self.place(item.fallback, old.checkpoint.split))
        return item


def place(items: Iterable[Item], output_plan: OutputPlan, rules: SplitRules) -> Iterator[PlacedItem]:
    placer = _Placer(output_plan)
    return (placer.place(i, i.split if rules.needs_other_rows else rules.split_for(i)) for i in items)


def _count(items: Items, rules: SplitRules, are_assigned: bool, with_labels: bool) -> RowCounts:
    row_counts = RowCounts()
    for item in items:
        row_counts.size += 1
        split = item.split if are_assigned else rules.split_for(item)
        if is_addition(item, split):
            row_counts.splits[split] += 1
        if with_labels and not item.rejection:
            row_counts.labels.update(item.row.labels)
        if dict(item.row.columns).get(MODEL_LABELLED) is True:
            row_counts.columns[MODEL_LABELLED] = "bool"
    return row_counts


def _corrected(recount: RowCounts, row_counts: RowCounts) -> RowCounts:
    columns = recount.columns | row_counts.columns
    return dataclasses.replace(
        row_counts, size=recount.size, splits=recount.splits, labels=recount.labels, columns=columns
    )


class Recount(Stage[Items, RowCounts]):
    """Counts the rows again, after a stage that has changed the rows' labels or splits."""

    row_counts: PCollection[RowCounts]
    rules: SplitRules
    are_assigned: bool
    with_labels: bool
    status: Status

    def expand(self, items: PCollection[Items]) -> PCollection[RowCounts]:
        counted = items | Map(_count, self.rules, self.are_assigned, self.with_labels)
        total = beam.CombineGlobally(Sum(RowCounts, self.status)).with_output_types(RowCounts)
        return counted | "Sum" >> total | Map(_corrected, as_one(self.row_counts))


def _plan_at_prefix(
    row_counts: RowCounts,
    previous: PreviousRun,
    appended_to: AppendTarget | None,
    rules: OutputRules,
    fresh: bool,
    run: Run,
) -> OutputPlan:
    with run.working():
        run.status.report_total(row_counts.rows)
        output_plan = plan_output(row_counts, rules, () if fresh else previous.summary.labels, appended_to)
        ownership.check_names(run.prefix, output_plan.sharding.shards)
        return output_plan


class PlanOutput(Stage[RowCounts, OutputPlan]):
    rules: OutputRules
    fresh: bool
    previous: PCollection[PreviousRun]
    appended_to: PCollection[AppendTarget] | None
    run: Run

    def expand(self, row_counts: PCollection[RowCounts]) -> PCollection[OutputPlan]:
        sides = as_one(self.previous), None if self.appended_to is None else as_one(self.appended_to)
        return row_counts | "Decide" >> Map(_plan_at_prefix, *sides, self.rules, self.fresh, self.run)


def _place(items: Items, output_plan: OutputPlan, rules: SplitRules, status: Status) -> PlacedItems:
    with status.noting_failure():
        return PlacedItems(list(place(items, output_plan, rules)))


class PlaceRows(Stage[Items, PlacedItems]):
    """Gives each item its rank, its partition, its shard, its label ids and its columns."""

    output_plan: PCollection[OutputPlan]
    rules: SplitRules
    status: Status

    def expand(self, items: PCollection[Items]) -> PCollection[PlacedItems]:
        return items | "Place" >> Map(_place, as_one(self.output_plan), self.rules, self.status)


def work_address(
    item: PlacedItem, output_plan: OutputPlan, workers_for_a_host: int | None
) -> tuple[int, int]:
    return output_plan.sharding.work_address(
        item.row, item.partition, None if item.download else workers_for_a_host
    )


def _turn(item: PlacedItem) -> tuple[int, int]:
    return turn_in_stream(item.row), item.row.line


def _in_turn(group: Group, status: Status) -> Iterator[PlacedItems]:
    with status.noting_failure():
        for items in in_order(group[1]):
            yield PlacedItems(sorted(items, key=PlacedItem.position if group[0] >= 0 else _turn))


class PlanBatches(Stage[PlacedItems, PlacedItems]):
    """Its shuffle mixes the classes and spreads the work.

    Rows that must still ask a web host go to at most `workers_for_a_host` keys for each host.
    """

    output_plan: PCollection[OutputPlan]
    workers_for_a_host: int | None
    status: Status

    def expand(self, items: PCollection[PlacedItems]) -> PCollection[PlacedItems]:
        address = functools.partial(work_address, workers_for_a_host=self.workers_for_a_host)
        return items | GroupBlocks(address, self.output_plan) | "Order" >> FlatMap(_in_turn, self.status)


@dataclass(frozen=True)
class PlanSettings:
    splits: SplitRules
    rules: OutputRules
    counts_labels: bool
    fresh: bool


def plan(
    matched: Matched,
    row_counts: PCollection[RowCounts],
    previous: PCollection[PreviousRun],
    settings: PlanSettings,
    run: Run,
) -> tuple[PCollection[PlacedItems], PCollection[OutputPlan]]:
    items, splits, status = matched.items, settings.splits, run.status
    if matched.differs:
        row_counts = items | "RecountRows" >> Recount(
            row_counts, splits, False, settings.counts_labels, status
        )
    if splits.needs_other_rows:
        items = items | AssignSplits(splits, row_counts, status)
        row_counts = items | "RecountSplits" >> Recount(
            row_counts, splits, True, settings.counts_labels, status
        )
    output_plan = row_counts | PlanOutput(settings.rules, settings.fresh, previous, matched.appended_to, run)
    return items | PlaceRows(output_plan, splits, status), output_plan
