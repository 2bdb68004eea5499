"""A record: what a row becomes, whatever the output format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from imageshards.rows import Value


@dataclass(frozen=True, slots=True)
class StoredImage:
    data: bytes
    height: int
    width: int
    depth: int = 3
    dtype: str = "uint8"


@dataclass(frozen=True, slots=True)
class Record:
    uri: str
    label_ids: tuple[int, ...]
    embedding: np.ndarray | None
    image: StoredImage | None
    columns: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class RecordSpec:
    """What all the records of a data set have in common."""

    labels: Sequence[str] = ()  # names by id
    multi_label: bool = False
    dimension: int = 0  # 0 without embeddings
    image_encoding: str | None = None  # None without images
    columns: Mapping[str, str] = field(default_factory=dict)  # the kept ones, with their types
    captions: bool = False  # the column `caption` is each image's caption
