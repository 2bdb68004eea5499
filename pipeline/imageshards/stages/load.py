"""Fetching and decoding the images, as far as earlier work does not make that needless."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import apache_beam as beam

from imageshards import storage
from imageshards.checkpoints.moved import MovedImages
from imageshards.checkpoints.parts import PART_BYTES
from imageshards.checkpoints.pieces import Recipes
from imageshards.environment.cores import threads_for
from imageshards.images.pictures import FilePicture
from imageshards.inputs.fetching import Found, find_picture
from imageshards.item import Checkpoint, Item, Piece, quickly
from imageshards.rows import Unusable
from imageshards.stages.base import Overlapping, PCollection, Stage, as_one, bulky
from imageshards.stages.blocks import Items
from imageshards.stages.status import Status
from imageshards.stages.workers import Allowance, Lane, Session

_BYTES_TO_DECODE_A_PIXEL = 8
_MOST_ITEMS_IN_A_BATCH = 256
_FETCHES_FOR_A_CORE = 16
# Rows that may wait for a thread: a few, or many where the next ones may be on a host that is free.
_BACKLOG, _WEB_BACKLOG = 64, 20_000
# Handing an image to a thread costs more than it gains if the image takes less than this.
_QUICK_SECONDS = 0.0004
_NOTHING_MOVED = MovedImages()


@bulky
@dataclass(frozen=True)
class Batch:
    """Items with their pixels or embeddings. It never leaves its process."""

    items: tuple[Item, ...]
    model_load: str | None = None


@dataclass(frozen=True)
class Loader:
    run_id: str
    recipes: Recipes
    web: storage.WebRules = storage.DEFAULT_WEB_RULES
    max_failure_ratio: float = 0

    def fetch(self, item: Item, allowance: Allowance) -> Found | Item:
        """An item if that is all there is to do."""
        row, names = item.row, self.recipes.names
        if item.data is not None:
            return Found("", FilePicture(item.data))
        # The last is the newest: work of runs that did not finish comes after the data set's.
        whole = [c for c in item.checkpoints if tuple([piece.recipe for piece in c.pieces]) == names]
        if item.checkpoints and storage.host_of(row.location):
            if whole and whole[-1].rank is None:
                return item.with_(checkpoint=whole[-1])
            for reason, detail, ratio, *rules in (c.failure for c in item.checkpoints if c.failure):
                # A higher ratio says that the user accepts these rejections. Otherwise they are tried again.
                if ratio < self.max_failure_ratio and rules == self._web_settings():
                    return item.rejected(reason, detail)
        found = find_picture(
            row, self.run_id, whole[-1].version if whole else None, allowance.for_file, self.web
        )
        if found.picture:
            return found
        same = [checkpoint for checkpoint in whole if checkpoint.version == found.version]
        return item.with_(checkpoint=next((c for c in same if c.rank == item.rank), same[0]))

    def decode(self, item: Item, found: Found, moved: MovedImages, allowance: Allowance) -> Item:
        picture, recipes = found.picture, self.recipes
        assert picture
        digest = picture.digest()
        same = (c for c in item.checkpoints if c.digest == digest or c.version == found.version)
        have: dict[str, Piece] = {}
        for piece in (*(piece for c in same for piece in c.pieces), *moved.pieces_of(digest)):
            have.setdefault(piece.recipe, piece)
        pixels = image = None
        allowance.for_pixels(picture.pixel_count * _BYTES_TO_DECODE_A_PIXEL)
        if recipes.model_input and recipes.embedding not in have:
            pixels = picture.model_input(recipes.model_input)
        if recipes.image_spec and recipes.image not in have:
            image = picture.stored(recipes.image_spec)
            allowance.kept = len(image.data)
        reused = tuple([have[name] for name in recipes.names if name in have])
        checkpoint = quickly(
            Checkpoint, location=item.row.location, version=found.version, digest=digest, pieces=reused
        )
        return item.with_(checkpoint=checkpoint, pixels=pixels, image=image)

    def load(self, item: Item, moved: MovedImages, allowance: Allowance, found: Found | None = None) -> Item:
        fetched: Found | Item | None = found
        try:
            fetched = fetched or self.fetch(item, allowance)
            return fetched if isinstance(fetched, Item) else self.decode(item, fetched, moved, allowance)
        except Unusable as problem:
            item = item.rejected(problem.reason, problem.detail)
            if not storage.host_of(item.row.location):
                version = fetched.version if isinstance(fetched, Found) else problem.version
                return item.with_(checkpoint=Checkpoint(item.row.location, version, "", ()))
            failure = problem.reason, problem.detail, self.max_failure_ratio, *self._web_settings()
            return item.with_(checkpoint=Checkpoint(item.row.location, "", "", (), failure=failure))

    def _web_settings(self) -> list[object]:
        return [self.web.allow_private_hosts, self.web.timeout]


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
            host = storage.host_of(location := item.row.location)
            waits = item.data is None and not item.row.stream and (host or storage.concurrency(location) > 1)
            if not waits and credit > 0:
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
            lane = (
                Lane(host, loader.web.connections)
                if host and waits
                else self._storage
                if waits
                else self._processor
            )
            session.submit(lane, partial(loader.load, item, moved, found=found))
            # A stream's rows wait with their files in memory, so few of them may.
            most = self._cores if found else _BACKLOG
            while session.done or session.backlog > (
                _WEB_BACKLOG if host and waits and session.is_held_up() else most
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
