"""The item that goes down the graph, and the descriptions of finished work that it carries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np

from imageshards.counts import Form
from imageshards.objects import Object, ObjectCounts
from imageshards.records import RowFields, SourceSize, StoredImage
from imageshards.rows import Rejection, Row

P = ParamSpec("P")
T = TypeVar("T")

# None of these has slots: without them they are pickled several times faster.


@dataclass(frozen=True)
class SavedField:
    """Where the bytes of one embedding, or of one stored image, can be read."""

    settings_id: str  # KIND-HASH, where the hash stands for every setting that the bytes depend on
    length: int
    crc: int
    form: Form | None  # None for an embedding
    file: str = ""  # a part, or a shard of the previous run
    offset: int = 0  # in the part, or in the shard once it is unpacked
    record: int | None = None  # its record's number, if `file` is a shard

    @property
    def kind(self) -> str:
        """The field of `Record` that it fills."""
        return self.settings_id.partition("-")[0]


class FailedDownload(NamedTuple):
    """Why a download failed, and the settings under which it did."""

    reason: str
    detail: str
    max_failure_ratio: float
    allow_private_hosts: bool
    timeout: float


class Download(NamedTuple):
    """What a web host answered in an earlier stage, and where the bytes wait."""

    version: str
    path: str = ""  # none if the known version is still there
    offset: int = 0
    length: int = 0
    reason: str = ""  # why the row is rejected, if it is
    detail: str = ""


@dataclass(frozen=True)
class Checkpoint:
    """What a run computed for one version of an image."""

    uri: str
    location: str  # without secrets
    version: str
    digest: str  # of the content. Empty if it is not known
    saved_fields: tuple[SavedField, ...]
    source_size: SourceSize | None = None
    # Its place in the previous run's data set. Work of a run that did not finish has none.
    rank: int | None = None
    split: str | None = None
    failure: FailedDownload | None = None

    def with_saved_fields(self, saved_fields: list[SavedField]) -> "Checkpoint":
        fields: Any = vars(self) | {
            "saved_fields": tuple(sorted(saved_fields, key=lambda field: field.settings_id))
        }
        return quickly(Checkpoint, **fields)


class Undecided(NamedTuple):
    """What the input said of a record, as far as decisions hide it. With it, they can be taken back."""

    labels: tuple[str, ...] | None = None  # None unless a decision has replaced them
    numbers: tuple[int, ...] | None = None  # of the record's objects among the annotations, if it has any
    objects: tuple[tuple[int, Object], ...] = ()  # by number, those that were dropped or relabelled
    outlines: tuple[int, ...] = ()  # by number, each annotation's `Shape.checksum`


AS_GIVEN = Undecided()  # no decision hides anything


@dataclass(frozen=True)
class ExistingRecord:
    """A record of the data set that a run appends to."""

    fields: RowFields
    extras: str  # as its index has it
    group: str | None
    shard: str  # the file's name
    checkpoint: Checkpoint  # with its rank and its split
    undecided: Undecided


@dataclass(frozen=True)
class Item:
    """A row, with what the data set has of its image and what a person decided."""

    row: Row
    checkpoints: tuple[Checkpoint, ...] = ()
    existing: ExistingRecord | None = None  # under --append: the record that it updates, or is
    carried: RowFields | None = None  # if it is made from a stored record, so that there is no image to load
    fallback: "Item | None" = None  # the existing record, which stays if this row cannot be used
    on_conflict: str | None = None  # what to do if its objects differ from the existing record's
    undecided: Undecided = AS_GIVEN
    # By an object's number: its decided labels, of which none drops it, or None for the annotation's.
    object_edits: tuple[tuple[int, tuple[str, ...] | None], ...] = ()
    split: str | None = None  # only where it depends on other rows
    rejection: Rejection | None = None

    def _copied(self, kind: type[T], fields: dict[str, object]) -> T:
        """As `dataclasses.replace`, in a tenth of the time, and to a later type if need be."""
        known: Any = kind
        if not fields.keys() <= known.__dataclass_fields__.keys():
            raise TypeError(
                f"{kind.__name__} has no field {min(fields.keys() - known.__dataclass_fields__)!r}"
            )
        item = object.__new__(kind)
        object.__setattr__(item, "__dict__", self.__dict__ | fields)
        return item

    def with_(self, **fields: object) -> Self:
        return self._copied(type(self), fields)

    def placed(self, **fields: object) -> "PlacedItem":
        return self._copied(PlacedItem, fields)

    def rejected(self, reason: str, detail: str) -> Self:
        return self.with_(rejection=self.row.rejected(reason, detail))


@dataclass(frozen=True)
class PlacedItem(Item):
    """An item with its place in the output, and its labels and columns as the records have them."""

    rank: int = 0
    partition: int = 0
    shard: str = ""
    label_ids: tuple[int, ...] = ()
    unknown_labels: tuple[str, ...] = ()
    columns: tuple[tuple[str, Any], ...] = ()
    categories: tuple[int | None, ...] = ()  # of its shapes. None for an unknown label
    edited_categories: tuple[tuple[int, int], ...] = ()  # the ids for `object_edits`
    download: Download | None = None  # on a cluster
    # In someone else's pipeline: the image's bytes if they came along, and the window and timestamp.
    data: bytes | None = None
    origin: Any = None

    def position(self) -> tuple[Any, ...]:
        """The order of a shard's records."""
        row = self.row
        return self.rank, row.location, row.labels, row.source, row.line

    def loaded(self, **fields: object) -> "LoadedItem":
        return self._copied(LoadedItem, fields)


@dataclass(frozen=True)
class LoadedItem(PlacedItem):
    """An item with what was made of its image. It never crosses a shuffle."""

    checkpoint: Checkpoint | None = None  # the image as it is now, and the earlier work that still holds
    pixels: np.ndarray | None = None  # for the model, which replaces them with `embedding`
    embedding: np.ndarray | None = None
    image: StoredImage | None = None
    objects: tuple[Object, ...] | None = None
    mask: StoredImage | None = None
    object_counts: ObjectCounts | None = None
    dropped: tuple[Rejection, ...] = ()
    unchecked: bool = False  # its host gave no usable answer, so the image is taken to be as it was

    @classmethod
    def as_stored(cls, item: Item) -> "LoadedItem":
        """The loaded form of a placed item that needs no image, since it is carried or rejected."""
        if not item.carried:
            return item._copied(cls, {})
        return item._copied(cls, {"checkpoint": item.checkpoints[0], "objects": item.carried.objects})

    def row_fields(self) -> RowFields:
        uri, columns = self.row.uri, dict(self.columns)
        return quickly(RowFields, uri=uri, label_ids=self.label_ids, columns=columns, objects=self.objects)


@dataclass(frozen=True)
class PlannedRecord:
    """A record whose fields are saved. Its shard is written from this alone."""

    fields: RowFields
    checkpoint: Checkpoint
    position: tuple[Any, ...]  # starts with the rank
    extras: str  # a hash of the fields other than the URI and the labels
    group: str | None
    undecided: Undecided


def quickly(kind: Callable[P, T], /, *_: P.args, **fields: P.kwargs) -> T:
    """As `kind(**fields)` for a frozen dataclass, in a third of the time. It stores no defaults, so the
    value is also smaller in a shuffle.
    """
    value: T = object.__new__(kind)  # type: ignore[arg-type]
    object.__setattr__(value, "__dict__", fields)
    return value
