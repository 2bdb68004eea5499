"""A record: what a row becomes, whatever the output format."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np

from imageshards.objects import Object, ObjectSpec
from imageshards.rows import Value


@dataclass(frozen=True, slots=True)
class StoredImage:
    data: bytes
    height: int
    width: int
    depth: int = 3
    dtype: str = "uint8"


class SourceSize(NamedTuple):
    """The size of the original image, once it is upright."""

    width: int
    height: int
    orientation: int = 1  # the EXIF tag that turned it


@dataclass(frozen=True)
class RowFields:
    """All that a record takes from its row. An update notices a change in any field that is declared here."""

    uri: str
    label_ids: tuple[int, ...]
    _: KW_ONLY
    columns: Mapping[str, Value] = field(default_factory=dict)
    objects: tuple[Object, ...] | None = None  # None in a data set with no annotations


@dataclass(frozen=True)
class Record(RowFields):
    """A row's fields, with those made from its image. The name of each of those is its `SavedField.kind`."""

    embedding: np.ndarray | None = None
    image: StoredImage | None = None
    mask: StoredImage | None = None  # a grey PNG of class ids


@dataclass(frozen=True)
class RecordSpec:
    """What all the records of a data set have in common."""

    labels: Sequence[str] = ()  # names by id
    multi_label: bool = False
    dimension: int = 0  # 0 without embeddings
    image_encoding: str | None = None  # None without images
    columns: Mapping[str, str] = field(default_factory=dict)  # the kept ones, with their types
    captions: bool = False  # the column `caption` is each image's caption
    objects: ObjectSpec | None = None
    compressed: bool = True  # where the format leaves that open

    @functools.cached_property
    def class_names(self) -> list[str]:
        """Other tools refuse a name twice, and a dictionary may have blank or repeated lines."""
        last = {name: number for number, name in enumerate(self.labels) if name}
        return [name if last.get(name) == n else f"{name}(unused {n})" for n, name in enumerate(self.labels)]
