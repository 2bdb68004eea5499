"""Loading images on a process's threads, and gathering them into batches."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import apache_beam as beam

from imageshards.checkpoints.loader import Loader
from imageshards.checkpoints.moved import MovedImages
from imageshards.checkpoints.parts import PART_BYTES
from imageshards.environment.cores import threads_for
from imageshards.environment.workers import Allowance, Lane, Session
from imageshards.item import Item
from imageshards.rows import Unusable
from imageshards.stages.base import Overlapping, PCollection, Stage, as_one, bulky
from imageshards.stages.blocks import Items
from imageshards.stages.status import Status

_MOST_ITEMS_IN_A_BATCH = 256
_FETCHES_FOR_A_CORE = 16
# Rows that may wait for a thread: a few, or many where the next ones may be in a lane that is free.
_BACKLOG, _LONG_BACKLOG = 64, 20_000
# Handing an image to a thread costs more than it gains if the image takes less than this.
_QUICK_SECONDS = 0.0004
_NOTHING_MOVED = MovedImages()


@bulky
@dataclass(frozen=True)
class Batch:
    """Items with their pixels or embeddings. It never leaves its process."""

    items: tuple[Item, ...]
    model_load: str | None = None


class _LoadFn(Overlapping):
    def __init__(self, loader: Loader, batch_size: int, processes: int | None, status: Status) -> None:
        self._loader, self._batch_size, self._processes, self.status = loader, batch_size, processes, status

    def setup(self) -> None:
        self._cores = threads_for(self._processes)
        self._processor = Lane("processor", self._cores)
        self._storage = Lane("storage", min(96, (self._cores + 1) * _FETCHES_FOR_A_CORE))
        self._session: Session[Item] | None = None

    def start_bundle(self) -> None:
        self.teardown()  # a bundle that failed may have left work behind
        self._session = Session(self._cores, depth=max(2 * self._cores, min(self._batch_size, 128)))
        self._items: list[Item] = []
        self._images = self._bytes = 0

    def take(self, items: Items, moved: MovedImages | None) -> Iterator[Batch]:
        session, loader, moved = self._session, self._loader, moved or _NOTHING_MOVED
        assert session
        at_once, credit = Allowance(), 3 * _QUICK_SECONDS
        for item in items:
            if item.is_carried or item.rejection:
                yield from self._add(item)
                continue
            lane = loader.lane_of(item, self._storage)
            if not lane and credit > 0:
                started = time.perf_counter()
                item = loader.load(item, moved, at_once)
                # One slow image counts for only so much: the thread may just have lost its turn.
                credit += _QUICK_SECONDS - min(time.perf_counter() - started, 3 * _QUICK_SECONDS)
                credit = min(credit, 50 * _QUICK_SECONDS)
                yield from self._add(item)
                continue
            found = None
            if item.row.stream:
                try:
                    fetched = loader.fetch(item, at_once)
                except Unusable as problem:
                    fetched = item.rejected(problem.reason, problem.detail)
                if isinstance(fetched, Item):
                    yield from self._add(fetched)
                    continue
                found = fetched
            session.submit(lane or self._processor, partial(loader.load, item, moved, found=found))
            # A stream's rows wait with their files in memory, so few of them may.
            most = self._cores if found else _BACKLOG
            has_own_lane = lane not in (None, self._storage)
            while session.done or session.backlog > (
                _LONG_BACKLOG if has_own_lane and session.is_held_up() else most
            ):
                yield from self._add(session.take())

    def give(self, everything: bool) -> Iterator[Batch]:
        while everything and self._session and self._session.open:
            yield from self._add(self._session.take())
        if everything:
            self.teardown()
            if self._items:
                yield Batch(tuple(self._items))

    def _add(self, item: Item) -> tuple[Batch, ...]:
        self._items.append(item)
        self._images += item.pixels is not None
        self._bytes += len(item.image.data) if item.image else 0
        long = len(self._items) >= max(self._batch_size, _MOST_ITEMS_IN_A_BATCH)
        if not (long or self._images >= self._batch_size or self._bytes >= PART_BYTES):
            return ()
        items, self._items, self._images, self._bytes = self._items, [], 0, 0
        return (Batch(tuple(items)),)

    def teardown(self) -> None:
        if self._session:
            self._session.close()
        self._session = None


@dataclass(eq=False)
class LoadImages(Stage[Items, Batch]):
    """A bad image stays in its batch, as a rejection."""

    loader: Loader
    batch_size: int
    processes: int | None  # on a machine. None means one for each core
    status: Status
    moved: PCollection[MovedImages] | None = None

    def expand(self, items: PCollection[Items]) -> PCollection[Batch]:
        moved = None if self.moved is None else as_one(self.moved)
        load = _LoadFn(self.loader, self.batch_size, self.processes, self.status)
        return items | "Load" >> beam.ParDo(load, moved).with_output_types(Batch)
