"""Giving an item its rank, its shard, its label ids and its columns."""

import functools
from collections.abc import Iterable, Iterator

from imageshards.checkpoints.existing import as_item
from imageshards.columns import values_of
from imageshards.dataset.census import Layout
from imageshards.dataset.edits import LABEL
from imageshards.dataset.plan import rank
from imageshards.dataset.splits import SplitRules
from imageshards.errors import InputError
from imageshards.item import Item


def is_addition(item: Item, split: str | None) -> bool:
    """Whether it needs a place in that split, and has none there yet."""
    return not item.rejection and not (item.existing and item.existing.checkpoint.split == split)


class _Placer:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._plan, self._ids_of = layout, layout.plan, functools.cache(layout.labels.ids_of)

    def _labels(self, item: Item) -> tuple[tuple[int, ...], list[str]]:
        row = item.row
        if item.existing and item.is_carried and item.action != LABEL:
            return item.existing.fields.label_ids, []
        ids, unknown = self._ids_of(row.labels, row.numbered)
        if unknown and item.action == LABEL:
            raise InputError(
                f"--edits gives {row.uri} the label {unknown[0]!r}, which the dictionary lacks. Fix the "
                "label, or give an --input_dict that lists it."
            )
        return ids, unknown

    def place(self, item: Item, split: str | None) -> Item:
        row, old, layout, plan = item.row, item.existing, self._layout, self._plan
        order = (old.checkpoint.rank or 0) if old else rank(row.key, plan.seed)
        ids, unknown = self._labels(item)
        earlier = old.fields.columns if old else {}
        cells = () if item.is_carried and item.action != LABEL else row.columns
        item = item.with_(
            rank=order,
            partition=plan.partition_of(order),
            shard=plan.shard_of(split, order),
            label_ids=ids,
            unknown_labels=tuple(unknown),
            columns=values_of(cells, layout.columns, earlier) if layout.columns else (),
        )
        if row.annotation and row.annotation.shapes:
            found = (self._ids_of((shape.label,), row.numbered)[0] for shape in row.annotation.shapes)
            item = item.with_(categories=tuple([some[0] if some else None for some in found]))
        if not (old and layout.base):
            return item
        if old.checkpoint.split == split and old.shard not in layout.base.absorbed:
            item = item.with_(shard=layout.base.slots[old.shard])
        if item.is_carried:
            return item
        record = as_item(old, layout.labels.names, layout.targets)
        return item.with_(fallback=self.place(record, old.checkpoint.split))


def place(items: Iterable[Item], layout: Layout, rules: SplitRules) -> Iterator[Item]:
    placer = _Placer(layout)
    return (placer.place(i, i.split if rules.needs_other_rows else rules.split_for(i)) for i in items)
