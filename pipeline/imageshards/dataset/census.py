"""What must be known of all the rows before the first image is read, and the layout that follows from it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from imageshards import storage
from imageshards.columns import KeptColumn, common_type, kept_columns, type_of
from imageshards.dataset.labels import Labels
from imageshards.dataset.plan import Plan
from imageshards.errors import InputError
from imageshards.rows import Row

MOST_LABELS = 100_000
MOST_COLUMNS = 10_000


def is_plain_file(row: Row) -> bool:
    """Whether its image's version can be asked for without reading the image or asking a web host."""
    return "#" not in row.location and not storage.host_of(row.location)


@dataclass
class Census:
    splits: Counter[str | None] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    columns: dict[str, str] = field(default_factory=dict)  # their types
    targets: tuple[str, ...] = ()
    lines_hash: int = 0
    plain_files: bool = True

    def add_rows(self, rows: Iterable[Row], with_labels: bool) -> None:
        labels, columns = self.labels, self.columns
        for row in rows:
            self.targets = self.targets or row.targets
            for label in row.labels if with_labels else ():
                labels[label] += 1
            for name, value in row.columns:
                if (kind := columns.get(name, "")) != "string":
                    columns[name] = common_type(kind, type_of(value, row.untyped))

    def add(self, other: "Census") -> "Census":
        self.splits.update(other.splits)
        self.labels.update(other.labels)
        self.targets = max(self.targets, other.targets)
        self.lines_hash += other.lines_hash
        self.plain_files &= other.plain_files
        for name, kind in other.columns.items():
            self.columns[name] = common_type(self.columns.get(name, ""), kind)
        if len(self.labels) > MOST_LABELS:
            raise InputError(
                f"The input has over {MOST_LABELS:,} different labels, such as {max(self.labels)[:80]!r}. "
                "If that column holds ids or captions, name the labels' column with --label_column, or give "
                "--label_column none. If they are classes, list them in --input_dict, without --stratify."
            )
        if len(self.columns) > MOST_COLUMNS:
            raise InputError(
                f"The input has more than {MOST_COLUMNS:,} columns. Name some in --keep_columns."
            )
        return self


@dataclass(frozen=True)
class Layout:
    rows: int
    plan: Plan
    labels: Labels
    columns: tuple[KeptColumn, ...]
    warnings: tuple[str, ...]
    lines_hash: int
    targets: tuple[str, ...]


@dataclass(frozen=True)
class LayoutRules:
    seed: int = 0
    shards: int | None = None
    with_images: bool = False
    dictionary: tuple[str, ...] | None = None

    def lay_out(self, census: Census, earlier_labels: tuple[str, ...]) -> Layout:
        # For shards of about 100 MB, with photos of an ordinary size.
        plan = Plan.for_rows(census.splits, self.seed, self.shards, 2_000 if self.with_images else 10_000)
        if self.dictionary is None:
            labels = Labels.found(set(census.labels), earlier_labels)
        else:
            labels = Labels(self.dictionary, from_dictionary=True)
        columns = kept_columns(census.columns | dict.fromkeys(census.targets, "float64"), self.with_images)
        warnings = [
            f"Records have a field of their own called {column.source!r}, so that column is {column.name!r}."
            for column in columns
            if column.name != column.source
        ]
        if None in census.splits and len(census.splits) > 1:
            warnings.append(
                f"{census.splits[None]:,} rows name no split, and went to train. --split divides them."
            )
        warnings += sorted(labels.warnings())[:10]
        renamed = {column.source: column.name for column in columns}
        targets = tuple(renamed[name] for name in census.targets)
        rows = census.splits.total()
        return Layout(rows, plan, labels, columns, tuple(warnings), census.lines_hash, targets)
