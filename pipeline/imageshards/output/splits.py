"""Which split a row goes to."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from imageshards import storage
from imageshards.errors import InputError
from imageshards.item import Item
from imageshards.objects import OBJECT_MARK
from imageshards.output.shards import RANKS, rank
from imageshards.rows import SPLITS, Row


@dataclass(frozen=True)
class Cohort:
    """Rows that name no split and must share one: those of a group, or the repeats of one image."""

    items: tuple[Item, ...]
    draw: int
    split: str | None  # the one that they have in the data set already

    def label(self, counts: Mapping[str, int]) -> str:
        """The label to balance it by: of each row's rarest, the commonest."""
        rarest = (min(sorted(item.row.labels), key=counts.__getitem__, default="") for item in self.items)
        return Counter(sorted(rarest)).most_common(1)[0][0]


def cohort_name(row: Row) -> str:
    """The crops of one photo stay together, as the rows of a group do."""
    return f"group:{row.group}" if row.group else row.key.partition(OBJECT_MARK)[0]


@dataclass(frozen=True)
class SplitRules:
    percentages: tuple[float, ...] = ()
    seed: int = 0
    stratify: bool = False
    by_group: bool = False
    # Earlier releases drew a URL's split from its secrets too. Such a row keeps what it got.
    keeps_signed: bool = False

    @property
    def needs_other_rows(self) -> bool:
        return self.stratify or self.by_group

    def drawn(self, row: Row) -> str | None:
        """The row's own split, or else one drawn from its key alone, so that other rows cannot change it."""
        if row.split or not self.percentages:
            return row.split
        draw = rank(cohort_name(row), self.seed, b"split") * 100 / RANKS
        return SPLITS[sum(draw >= bound for bound in itertools.accumulate(self.percentages[:-1]))]

    def split_for(self, item: Item) -> str | None:
        """The item's split, unless --stratify or --group_column lets other rows decide it."""
        row = item.row
        if item.existing and not row.split:
            return item.existing.checkpoint.split
        if self.keeps_signed and not row.split and storage.without_secrets(row.location) != row.location:
            return next((c.split for c in item.checkpoints if c.split), None) or self.drawn(row)
        return self.drawn(row)

    def assign(self, items: Sequence[Item]) -> Iterator[Item | Cohort]:
        """Takes the rows of one `cohort_name`.

        Gives those whose split is now known, and a cohort of the rest.
        """
        row = items[0].row
        fixed = (self.split_for(item) for item in items if item.row.split or item.existing)
        named = sorted(set(filter(None, fixed))) if row.group else []
        if len(named) > 1:
            raise InputError(
                f"{row.source} puts the group {row.group!r} in both {named[0]} and {named[1]}. "
                "Give its rows one split, or leave out --group_column."
            )
        open_items = []
        for item in items:
            if self.stratify and not (item.row.split or item.rejection) and (item.existing or not named):
                open_items.append(item)
            else:
                yield item.with_(split=named[0] if named else self.split_for(item))
        if open_items:
            before = Counter(sorted(c.split for item in open_items for c in item.checkpoints if c.split))
            kept = before.most_common(1)[0][0] if before else None
            yield Cohort(tuple(open_items), rank(cohort_name(row), self.seed, b"split"), kept)

    def balance(self, cohorts: Iterable[Cohort]) -> Iterator[Item]:
        """Splits the cohorts of one label.

        Each new one, the largest first, goes where most rows are lacking.
        """
        ordered = sorted(cohorts, key=lambda cohort: (not cohort.split, -len(cohort.items), cohort.draw))
        total = sum(len(cohort.items) for cohort in ordered)
        lacking = {
            name: total * share / 100 for name, share in zip(SPLITS, self.percentages, strict=False) if share
        }
        for cohort in ordered:
            split = cohort.split or max(lacking, key=lacking.__getitem__)
            if split in lacking:
                lacking[split] -= len(cohort.items)
            yield from (item.with_(split=split) for item in cohort.items)
