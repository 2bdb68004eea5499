"""Descriptions travel in blocks, since a runner's cost for each element is many times ours for a row."""

import itertools
import pickle
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import apache_beam as beam
from isal import isal_zlib

from imageshards.dataset.edits import Decision
from imageshards.errors import JobError
from imageshards.item import Checkpoint, Item, PlannedRecord
from imageshards.rows import Rejection, Row
from imageshards.stages.base import Overlapping, PCollection, Stage, as_one, bulky

T = TypeVar("T")
_HELD_BY_A_WORKER = 32_768
_SORTED_IN_MEMORY = 32 << 20


@bulky
class Block(Generic[T]):
    """Some values, which are compressed if they leave the process. `order` sorts the blocks of a key."""

    def __init__(self, values: list[T] | bytes, order: int = 0) -> None:
        self._values, self.order = values, order

    def __iter__(self) -> Iterator[T]:
        values = self._values
        return iter(pickle.loads(isal_zlib.decompress(values)) if isinstance(values, bytes) else values)

    def packed(self) -> bytes:
        values = self._values
        return values if isinstance(values, bytes) else isal_zlib.compress(pickle.dumps(values, 5), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.packed(), self.order)


@bulky
class Rows(Block[Row]):
    pass


@bulky
class Items(Block[Item]):
    pass


@bulky
class PlannedRecords(Block[PlannedRecord]):
    pass


@bulky
class Checkpoints(Block[Checkpoint]):
    pass


@bulky
class Rejections(Block[Rejection]):
    pass


@bulky
class Decisions(Block[Decision]):
    pass


def one_of(text: str, things: int, together: int = 16_384) -> tuple[int, int]:
    """An address that gathers about `together` of so many `things` by a text of theirs."""
    return zlib.crc32(text.encode(errors="surrogateescape")) % (things // together + 1), 0


class _KeyFn(Overlapping):
    def __init__(self, address: Callable[[Any, Any], tuple[int, int]]) -> None:
        self._address = address

    def start_bundle(self) -> None:
        self._by_address: dict[tuple[int, int], list[Any]] = defaultdict(list)
        self._held = 0

    def take(self, block: Block, side: Any) -> None:
        self._kind, by_address, address = type(block), self._by_address, self._address
        for value in block:
            by_address[address(value, side)].append(value)
            self._held += 1

    def give(self, everything: bool) -> Iterator[tuple[int, Block]]:
        if everything or self._held >= _HELD_BY_A_WORKER:
            by_address = self._by_address
            self.start_bundle()
            for (key, order), values in by_address.items():
                yield key, self._kind(values, order)


@dataclass(eq=False)
class KeyBlocks(Stage[Any, tuple[int, Any]]):
    """Makes blocks anew, ready for a shuffle, by each value's `address(value, side)`: a key and an order."""

    address: Callable[[Any, Any], tuple[int, int]]
    side: PCollection[Any] | None = None  # of one element

    def expand(self, blocks: PCollection[Any]) -> PCollection[tuple[int, Any]]:
        side = None if self.side is None else as_one(self.side)
        keying = beam.ParDo(_KeyFn(self.address), side)
        return blocks | "Key" >> keying.with_output_types(tuple[int, Block])


def in_order(blocks: Iterable[Block[T]]) -> Iterator[list[T]]:
    """The values of each `order` together, from the lowest. Past a bound, blocks wait in a file."""
    places = []
    try:
        with tempfile.SpooledTemporaryFile(_SORTED_IN_MEMORY) as spool:
            for block in blocks:
                places.append((block.order, spool.tell(), spool.write(block.packed())))
            for _, same in itertools.groupby(sorted(places), lambda place: place[0]):
                values: list[T] = []
                for _, offset, length in same:
                    spool.seek(offset)
                    values.extend(Block(spool.read(length)))
                yield values
    except OSError as error:
        raise JobError(
            f"Cannot write a temporary file: {error}. Point TMPDIR at a folder with room."
        ) from error
