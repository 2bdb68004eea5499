"""What a reader was asked for, checked against the data set. All the readers share it."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from imageshards.columns import MISSING, element_type
from imageshards.errors import InputError
from imageshards.objects import ObjectSpec
from imageshards.output import Shard
from imageshards.output.summary import object_spec
from imageshards.readers.dataset import Dataset
from imageshards.records import Record

Feature = Literal["embedding", "image"]
Unlabelled = Literal["skip", "keep"]
ImageSize = int | tuple[int, int]
NO_LABEL = -1
_MOST_STRANDS = 7
_SHUFFLE_BYTES, _SHUFFLE_RECORDS = 256 << 20, 20_000

_log = logging.getLogger("imageshards")


def _filled(value: Any, kind: str) -> Any:
    if element := element_type(kind):
        return tuple(_filled(one, element) for one in value or ())
    return MISSING[kind] if value is None else value


def targets_of(record: Record, targets: Sequence[str]) -> list[float]:
    """NaN stands for a missing one."""
    return [float(_filled(record.columns[name], "float64")) for name in targets]


def is_labelled(record: Record, targets: Sequence[str]) -> bool:
    if record.objects is not None:  # an image with no object is background
        return True
    return not any(map(math.isnan, targets_of(record, targets))) if targets else bool(record.label_ids)


@dataclass(frozen=True)
class Selection:
    dataset: Dataset
    shards: list[Shard]
    feature: Feature
    shape: tuple[int | None, ...]  # of one input; a side is None where it varies
    resizes: bool
    skips: bool  # there are unlabelled records to leave out
    count: int
    columns: dict[str, str]  # the kept ones that were asked for, with their types

    @property
    def label_names(self) -> list[str]:
        """The labels by id, or the targets' names in the order of the floats."""
        return self.dataset.summary.targets or self.dataset.summary.labels

    def takes(self, record: Record) -> bool:
        return not self.skips or is_labelled(record, self.dataset.summary.targets)

    @property
    def objects(self) -> ObjectSpec | None:
        """What stands in place of the labels. An embedding goes with the classes in its image."""
        return object_spec(self.dataset.summary) if self.feature == "image" else None

    @property
    def holds_floats(self) -> bool:
        return (self.dataset.summary.image or {}).get("dtype") == "float32"

    def shuffle_buffer(self) -> int:
        """How many records to shuffle among."""
        stored = sum(shard.bytes for shard in self.shards) / sum(shard.records for shard in self.shards)
        image = self.dataset.summary.image
        if image and image["encoding"] == "raw" and None not in image["shape"]:  # these compress very well
            stored = max(stored, math.prod(image["shape"]) * (4 if self.holds_floats else 1))
        return max(16, min(self.count, _SHUFFLE_RECORDS, int(_SHUFFLE_BYTES / max(stored, 1))))

    def strands(self) -> list[list[Shard]]:
        """The shards in groups that a shuffling reader takes from in proportion.

        Any other shard is a fair sample of the first run's rows. An appended one has only later rows.
        """
        appended = [shard for shard in self.shards if shard.appended]
        groups = [appended[start::_MOST_STRANDS] for start in range(_MOST_STRANDS)]
        return list(filter(None, [[shard for shard in self.shards if not shard.appended], *groups]))

    def filled_columns(self, record: Record) -> dict[str, Any]:
        """The columns with a value in the place of a missing one, since a batch cannot hold None."""
        return {name: _filled(record.columns[name], kind) for name, kind in self.columns.items()}

    def require_one_shape(self, other_way: str = "") -> None:
        if None in self.shape:
            raise InputError(
                f"The images of {self.dataset.prefix} differ in size, so they cannot be stacked. "
                f"Give image_size=224 or image_size=(height, width){other_way}."
            )


def check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1, not {value!r}.")


def _image_shape(stored: list[int | None], image_size: ImageSize | None) -> tuple[int | None, ...]:
    height, width, depth = stored
    if image_size is not None:
        sides = tuple(image_size) if isinstance(image_size, tuple | list) else (image_size, image_size)
        if len(sides) != 2:
            raise InputError(f"image_size must be a number or (height, width), not {image_size!r}.")
        for side in sides:
            check_positive("image_size", side)
        height, width = map(int, sides)
    return height, width, depth or 3  # where depths are mixed, all become RGB


def _count_skipped(dataset: Dataset, shards: Sequence[Shard]) -> int:
    """The unlabelled records to leave out. A data set with no label at all is read whole."""
    summary, chosen = dataset.summary, {shard.split for shard in shards}
    if all(split.unlabelled == split.records for split in summary.splits):
        return 0
    total, what = sum(shard.records for shard in shards), "target" if summary.targets else "label"
    skipped = sum(split.unlabelled for split in summary.splits if split.name in chosen)
    if skipped == total:
        raise InputError(
            f"None of these {total:,} records of {dataset.prefix} has a {what}. Give unlabelled='keep' to "
            "read them all the same."
        )
    if skipped:
        _log.warning(
            f"Left out {skipped:,} of {total:,} records for having no {what}. unlabelled='keep' reads them."
        )
    return skipped


def select(
    prefix: str | os.PathLike[str],
    split: str | None,
    feature: Feature | None,
    image_size: ImageSize | None,
    unlabelled: Unlabelled,
    columns: Sequence[str] = (),
    version: int | None = None,
) -> Selection:
    if feature not in (None, "embedding", "image"):
        raise InputError(f"feature must be 'embedding' or 'image', not {feature!r}.")
    if unlabelled not in ("skip", "keep"):
        raise InputError(f"unlabelled must be 'skip' or 'keep', not {unlabelled!r}.")
    dataset = Dataset.open(prefix, version)
    summary, shards = dataset.summary, dataset.shards(split)
    feature = feature or ("embedding" if summary.model and not summary.objects else "image")
    held = summary.model if feature == "embedding" else summary.image
    if not held:
        raise InputError(f"{dataset.prefix} holds no {feature}s. Run its job with --records both.")
    if feature == "embedding" and image_size is not None:
        raise InputError("image_size applies to images, and embeddings would be read. Add feature='image'.")
    columns = [columns] if isinstance(columns, str) else columns
    if unknown := [name for name in columns if name not in summary.columns]:
        has = (
            f"It has {', '.join(summary.columns)}." if summary.columns else "Run its job with --keep_columns."
        )
        raise InputError(f"{dataset.prefix} has no column {unknown[0]!r}. {has}")
    shape = (held["dimension"],) if feature == "embedding" else _image_shape(held["shape"], image_size)

    total = sum(shard.records for shard in shards)
    skipped = _count_skipped(dataset, shards) if unlabelled == "skip" else 0
    kept = {name: summary.columns[name] for name in columns}
    return Selection(
        dataset, shards, feature, shape, image_size is not None, bool(skipped), total - skipped, kept
    )
