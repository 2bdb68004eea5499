"""What must be known of all the rows before the first image is read: their labels, columns and objects."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import PIL

from imageshards import storage
from imageshards.columns import IMAGE_SIDES, ORIGINAL_SIZE, KeptColumn, common_type, kept_columns, type_of
from imageshards.errors import InputError
from imageshards.formats import FORMATS
from imageshards.objects import ObjectSpec
from imageshards.output.digests import digest
from imageshards.output.labels import Labels
from imageshards.output.summary import FORMAT_VERSION, Summary, object_spec
from imageshards.records import RecordSpec
from imageshards.rows import Row

MOST_LABELS = 100_000
MOST_COLUMNS = 10_000
RECORDS_IN_A_SHARD = {"embedding": 10_000, "image": 2_000}


def is_plain_file(row: Row) -> bool:
    """Whether its image's version can be asked for without reading the image or asking a web host."""
    has_mask = row.annotation and row.annotation.mask
    return "#" not in row.location and not storage.host_of(row.location) and not has_mask


@dataclass
class RowCounts:
    rows: int = 0
    size: int = 0  # the items: under --append, existing records may be among them
    splits: Counter[str | None] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    columns: dict[str, str] = field(default_factory=dict)  # their types
    targets: tuple[str, ...] = ()
    multi_label: bool = False
    objects: ObjectSpec | None = None
    annotated: int = 0  # rows
    lines_hash: int = 0
    plain_files: bool = True

    def add_rows(self, rows: Iterable[Row], with_labels: bool) -> None:
        labels, columns = self.labels, self.columns
        for row in rows:
            self.targets = self.targets or row.targets
            self.multi_label |= len(row.labels) > 1
            if row.annotation:
                self.objects = ObjectSpec.of(row.annotation) | self.objects
                self.annotated = self.annotated + 1
            for label in row.labels if with_labels else ():
                labels[label] += 1
            for name, value in row.columns:
                if (kind := columns.get(name, "")) != "string":
                    columns[name] = common_type(kind, type_of(value, row.untyped))

    def add(self, other: "RowCounts") -> "RowCounts":
        self.rows += other.rows
        self.size += other.size
        self.objects = other.objects | self.objects if other.objects else self.objects
        self.annotated += other.annotated
        self.multi_label |= other.multi_label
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
class OutputRules:
    seed: int = 0
    shards: int | None = None
    with_images: bool = False
    dictionary: tuple[str, ...] | None = None
    original_size: bool = False
    resizes: bool = False
    stores_jpeg: bool = False

    @property
    def fill(self) -> int:
        """The records of a shard of about 100 MB, with photos of an ordinary size."""
        return RECORDS_IN_A_SHARD["image" if self.with_images else "embedding"]

    def labels(self, row_counts: RowCounts, earlier: Sequence[str]) -> Labels:
        if self.dictionary is None:
            return Labels.found(set(row_counts.labels), earlier)
        return Labels(self.dictionary, from_dictionary=True)

    def columns(self, row_counts: RowCounts, earlier: Mapping[str, str]) -> tuple[KeptColumn, ...]:
        sizes = ORIGINAL_SIZE * self.original_size
        types = row_counts.columns | dict.fromkeys(row_counts.targets, "float64")
        earlier = {name: kind for name, kind in earlier.items() if name not in sizes}
        reserved = (
            *IMAGE_SIDES * self.with_images,
            *sizes,
            *("objects", "mask", "image_id") * bool(row_counts.objects),
        )
        kept = kept_columns(types, reserved, earlier)
        return (*kept, *(KeptColumn("", name, "int64") for name in sizes))

    def objects(self, row_counts: RowCounts, appended_to: Summary | None) -> ObjectSpec | None:
        earlier = object_spec(appended_to) if appended_to else None
        if row_counts.objects and not self.stores_jpeg:
            raise InputError(
                "The input has objects or masks, which need the images as JPEG. Give --records image or "
                "both, without --image_encoding raw. To embed each object, give --objects crops."
            )
        kinds = {(spec.boxes, spec.class_mask) if spec else None for spec in (row_counts.objects, earlier)}
        if 0 < row_counts.annotated < row_counts.rows or (appended_to and row_counts.rows and len(kinds) > 1):
            raise InputError(
                "Only some of the records would have objects or masks, and a trainer would take the others "
                "for background. Make a data set of each kind."
            )
        return row_counts.objects | earlier if row_counts.objects else earlier


@dataclass(frozen=True)
class OutputSettings:
    """What the launcher knows of the data set to be."""

    output_format: str = "tfrecord"
    model: dict[str, Any] | None = None
    image_encoding: str | None = None
    settings_ids: tuple[str, ...] = ()
    flags: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # only to be recorded
    warnings: tuple[str, ...] = ()
    dictionary: tuple[str, ...] | None = None
    input_layout: str | None = None
    started_in: str | None = None
    has_input: bool = True
    max_failure_ratio: float = 0

    def summed_up(self) -> str:
        """A digest of the settings.

        It covers Pillow's version, since another may read a file that this one rejects.
        """
        flags = {name: value for name, value in self.flags.items() if name != "keep_versions"}
        return digest(
            dataclasses.replace(self, flags=flags, started_in=None), FORMAT_VERSION, PIL.__version__
        )

    def shard_digest(self, spec: RecordSpec, rows_hash: int) -> str:
        """Two shards of one name hold the same records if this is equal."""
        labels = list(spec.labels) if FORMATS[self.output_format].names_labels or spec.objects else []
        about = self.output_format, self.settings_ids, labels, spec.multi_label, dict(spec.columns)
        return digest(about, rows_hash, spec.captions, spec.objects, spec.compressed)
