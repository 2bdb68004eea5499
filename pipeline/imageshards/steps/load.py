"""Loading: fetching and decoding, on threads, the images that earlier work does not cover."""

import dataclasses
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from imageshards import storage
from imageshards.blocks import Task
from imageshards.columns import ORIGINAL_SIZE
from imageshards.images import FilePicture
from imageshards.inputs.crops import BOX_MARK
from imageshards.inputs.fetching import FetchedImage, Picture, find_picture
from imageshards.item import Checkpoint, Download, FailedDownload, LoadedItem, PlacedItem, SavedField, quickly
from imageshards.output.digests import digest as digest_of
from imageshards.output.migrate import is_work_on
from imageshards.output.parts import MASK, PART_BYTES, FieldSettings, entry_of, saved_field_of
from imageshards.records import SourceSize
from imageshards.rows import FILTERED, Row, Unusable
from imageshards.steps.annotate import Annotator
from imageshards.steps.cores.threads import Lane, MemoryClaim, WorkQueue
from imageshards.updates.moves import MovedImages

_BYTES_TO_DECODE_A_PIXEL = 8
# The only outcomes of a download that remove a finished record.
_GONE = ("not_found", "opted_out", FILTERED)


@dataclass(frozen=True)
class SizeRules:
    """What depends on the size of the original image."""

    min_side: int | None = None
    max_aspect_ratio: float | None = None
    as_columns: bool = False

    def __bool__(self) -> bool:
        return bool(self.min_side or self.max_aspect_ratio or self.as_columns)

    def check(self, size: SourceSize) -> None:
        short, long = sorted(size[:2])
        shown = f"it is {size.width} by {size.height} pixels"
        if self.min_side and short < self.min_side:
            raise Unusable(FILTERED, f"{shown}, under --min_side {self.min_side}")
        if self.max_aspect_ratio and long > self.max_aspect_ratio * short:
            raise Unusable(FILTERED, f"{shown}, over --max_aspect_ratio {self.max_aspect_ratio:g}")


def _downloaded(download: Download, memory: MemoryClaim) -> FetchedImage:
    if download.reason:
        raise Unusable(download.reason, download.detail)
    if not download.path:
        return FetchedImage(download.version, None)
    memory.for_file(download.length)
    return FetchedImage(download.version, FilePicture(storage.read(*download[1:4])))


@dataclass(frozen=True)
class Loader:
    run_id: str
    field_settings: FieldSettings
    web: storage.WebRules = storage.DEFAULT_WEB_RULES
    max_failure_ratio: float = 0
    sizes: SizeRules = SizeRules()
    annotation_frame: str | None = None

    def lane_of(self, item: PlacedItem, storage_lane: Lane) -> Lane | None:
        """What fetching its image waits for. None if there is no waiting to hide."""
        if item.data is not None or item.row.stream:
            return None
        if item.download:
            return storage_lane if storage.concurrency(item.download.path) > 1 else None
        host = storage.host_of(item.row.location)
        if host:
            return Lane(host, self.web.connections_to(host))
        return storage_lane if storage.concurrency(item.row.location) > 1 else None

    def _whole(self, item: PlacedItem) -> list[Checkpoint]:
        """The checkpoints that leave nothing to do.

        The newest is last: unfinished runs come after the data set.
        """
        names, needs_size = self.field_settings.names, bool(self.sizes or item.row.annotation)
        return [
            c
            for c in item.checkpoints
            if tuple([p.settings_id for p in c.saved_fields if p.settings_id != MASK]) == names
            and (c.source_size or not needs_size)
        ]

    def _finished(self, item: PlacedItem, checkpoint: Checkpoint, **made: Any) -> LoadedItem:
        uri, location = item.row.uri, storage.without_secrets(item.row.location)
        if checkpoint.location != location or checkpoint.uri != uri:
            checkpoint = dataclasses.replace(checkpoint, uri=uri, location=location)
        if self.sizes and (size := checkpoint.source_size):
            self.sizes.check(size)
            if self.sizes.as_columns:
                made["columns"] = (*item.columns[:-2], *zip(ORIGINAL_SIZE, size, strict=False))
        item = item.loaded(checkpoint=checkpoint, **made)
        has_mask = checkpoint.saved_fields and checkpoint.saved_fields[-1].settings_id == MASK
        return self._annotated(item, checkpoint) if item.row.annotation or has_mask else item

    def _annotated(self, item: LoadedItem, checkpoint: Checkpoint) -> LoadedItem:
        saved_fields = [field for field in checkpoint.saved_fields if field.settings_id != MASK]
        if item.row.annotation and self.field_settings.image_spec and checkpoint.source_size:
            form: Any = (item.image.height, item.image.width) if item.image else saved_fields[-1].form
            annotator = Annotator(self.field_settings.image_spec, self.annotation_frame)
            item = annotator.annotate(item, checkpoint.source_size, (form[1], form[0]), self._picture)
        if item.mask:
            new, _ = saved_field_of(MASK, item.mask)
            known = (field for c in (checkpoint, *item.checkpoints) for field in c.saved_fields)
            same = [field for field in known if entry_of(field) == entry_of(new)]
            saved_fields, item = saved_fields + same[:1], item.with_(mask=None) if same else item
        return item.with_(checkpoint=checkpoint.with_saved_fields(saved_fields))

    def _picture(self, row: Row) -> Picture | None:
        return find_picture(row, self.run_id, web=self.web).picture

    def _accepted_failures(self, item: PlacedItem) -> Iterator[FailedDownload]:
        """A higher ratio says that the user accepts the last run's rejections. Otherwise they are tried."""
        for checkpoint in item.checkpoints:
            failure = checkpoint.failure
            if not failure or checkpoint.version != digest_of(item.row.location):  # it may be signed anew
                continue
            same_rules = (failure.allow_private_hosts, failure.timeout) == self._web_settings()
            may_pass_now = failure.reason == "opted_out" and self.web.own_hosts
            if same_rules and not may_pass_now and failure.max_failure_ratio < self.max_failure_ratio:
                yield failure

    def asks_host(self, item: PlacedItem) -> bool:
        """Whether `fetch` would download one plain file for it."""
        row = item.row
        if item.carried or item.rejection or row.member or row.stream or BOX_MARK in row.location:
            return False
        is_resumed = any(checkpoint.rank is None for checkpoint in self._whole(item)[-1:])
        return bool(storage.host_of(row.location)) and not (is_resumed or any(self._accepted_failures(item)))

    def find(self, item: PlacedItem, memory: MemoryClaim) -> FetchedImage:
        whole = self._whole(item) if item.checkpoints else ()
        known = whole[-1].version if whole else None
        return find_picture(item.row, self.run_id, known, memory.for_file, self.web)

    def fetch(self, item: PlacedItem, memory: MemoryClaim) -> FetchedImage | LoadedItem:
        """Fetches the image.

        Gives a finished item instead if earlier work or an accepted failure covers it.
        """
        if item.data is not None:
            return FetchedImage("", FilePicture(item.data))
        row, whole = item.row, self._whole(item)
        if item.checkpoints and storage.host_of(row.location):
            if whole and whole[-1].rank is None:
                return self._finished(item, whole[-1])
            for failure in self._accepted_failures(item):
                return item.loaded().rejected(failure.reason, failure.detail)
        found = _downloaded(item.download, memory) if item.download else self.find(item, memory)
        if found.picture:
            return found
        same = [checkpoint for checkpoint in whole if checkpoint.version == found.version]
        return self._finished(item, next((c for c in same if c.rank == item.rank), same[0]))

    def decode(
        self, item: PlacedItem, found: FetchedImage, moved: MovedImages, memory: MemoryClaim
    ) -> LoadedItem:
        picture, field_settings = found.picture, self.field_settings
        assert picture
        digest, size = picture.digest(), picture.source_size()
        if self.sizes:
            self.sizes.check(size)
        same = (c for c in item.checkpoints if is_work_on(c, digest, found.version))
        have: dict[str, SavedField] = {}
        for field in (
            *(field for c in same for field in c.saved_fields),
            *moved.saved_fields_of(digest),
        ):
            have.setdefault(field.settings_id, field)
        pixels = image = None
        memory.for_pixels(picture.pixel_count * _BYTES_TO_DECODE_A_PIXEL)
        if field_settings.model_input and field_settings.embedding not in have:
            pixels = picture.model_input(field_settings.model_input)
        if field_settings.image_spec and field_settings.image not in have:
            image = picture.stored(field_settings.image_spec)
            memory.kept = len(image.data)
        checkpoint = quickly(
            Checkpoint,
            uri=item.row.uri,
            location=storage.without_secrets(item.row.location),
            version=found.version,
            digest=digest,
            saved_fields=tuple([have[name] for name in field_settings.names if name in have]),
            source_size=size,
        )
        return self._finished(item, checkpoint, pixels=pixels, image=image)

    def try_fetch(self, item: PlacedItem, memory: MemoryClaim) -> FetchedImage | LoadedItem:
        try:
            found = self.fetch(item, memory)
        except Unusable as problem:
            return self._failed(item, problem, problem.version)
        if isinstance(found, FetchedImage) and isinstance(found.picture, FilePicture):
            memory.kept = len(found.picture.data)
        return found

    def load(
        self, item: PlacedItem, moved: MovedImages, memory: MemoryClaim, found: FetchedImage | None = None
    ) -> LoadedItem:
        fetched = found or self.try_fetch(item, memory)
        if isinstance(fetched, LoadedItem):
            return fetched
        memory.kept = 0
        try:
            return self.decode(item, fetched, moved, memory)
        except Unusable as problem:
            return self._failed(item, problem, fetched.version)

    def _failed(self, item: PlacedItem, problem: Unusable, version: str) -> LoadedItem:
        uri, location = item.row.uri, storage.without_secrets(item.row.location)
        rejected = item.loaded().rejected(problem.reason, problem.detail)
        if not storage.host_of(location) or problem.reason == FILTERED:
            return rejected.with_(checkpoint=Checkpoint(uri, location, version, "", ()))
        if problem.reason not in _GONE and (whole := self._whole(item)):
            try:
                return self._finished(item, whole[-1], unchecked=True)
            except Unusable as other:
                return item.loaded().rejected(other.reason, other.detail)
        failure = FailedDownload(
            problem.reason, problem.detail, self.max_failure_ratio, *self._web_settings()
        )
        asked = digest_of(item.row.location)
        return rejected.with_(checkpoint=Checkpoint(uri, location, asked, "", (), failure=failure))

    def _web_settings(self) -> tuple[bool, float]:
        return self.web.allow_private_hosts, self.web.timeout


_MOST_ITEMS_IN_A_BATCH = 256
_SECONDS_UNSAVED = 2  # with no model to fill batches: about the most work that a kill loses
_FETCHES_FOR_A_CORE = 16
# Rows that may wait for a thread: a few, or many where the next ones may be in a lane that is free.
_BACKLOG, _LONG_BACKLOG = 64, 20_000
# Handing an image to a thread costs more than it gains if the image takes less than this.
_QUICK_SECONDS = 0.0004

_Result = tuple[PlacedItem, FetchedImage | LoadedItem]


@dataclass(frozen=True)
class Batch:
    """Items with their pixels or embeddings. It never leaves its process."""

    items: tuple[LoadedItem, ...]
    model_load: str | None = None


class LoadTask(Task[PlacedItem, Batch]):
    """A task from items to batches. A bad image stays in its batch, as a rejection."""

    def __init__(self, loader: Loader, batch_size: int, cores: int, moved: MovedImages | None) -> None:
        self._loader, self._batch_size, self._cores = loader, batch_size, cores
        self._moved = moved or MovedImages()
        self._processor = Lane("processor", cores)
        self._storage = Lane("storage", min(96, (cores + 1) * _FETCHES_FOR_A_CORE))
        self._work_queue = WorkQueue[_Result](cores, depth=max(2 * cores, min(batch_size, 128)))
        self._items: list[LoadedItem] = []
        self._images = self._bytes = 0
        self._due = 0.0

    def take(self, items: Iterable[PlacedItem]) -> Iterator[Batch]:
        at_once, credit = MemoryClaim(), 3 * _QUICK_SECONDS
        for item in items:
            if item.carried or item.rejection:
                yield from self._add(LoadedItem.as_stored(item))
                continue
            lane = self._loader.lane_of(item, self._storage)
            if lane or (credit <= 0 and self._cores > 1):
                yield from self._hand_over(item, lane)
                continue
            started = time.perf_counter()
            loaded = self._loader.load(item, self._moved, at_once)
            # One slow image counts for only so much: the thread may just have lost its turn.
            credit += _QUICK_SECONDS - min(time.perf_counter() - started, 3 * _QUICK_SECONDS)
            credit = min(credit, 50 * _QUICK_SECONDS)
            yield from self._add(loaded)
        while self._work_queue.done:
            yield from self._add(self._next())
        if self._is_due():
            yield self._batch()

    def _hand_over(self, item: PlacedItem, lane: Lane | None) -> Iterator[Batch]:
        work_queue, found = self._work_queue, None
        if item.row.stream:
            try:
                fetched: FetchedImage | LoadedItem = self._loader.fetch(item, MemoryClaim())
            except Unusable as problem:
                fetched = item.loaded().rejected(problem.reason, problem.detail)
            if isinstance(fetched, LoadedItem):
                yield from self._add(fetched)
                return
            found = fetched
        work = partial(self._load, item, found) if found or self._cores > 1 else partial(self._fetch, item)
        work_queue.submit(lane or self._processor, work)
        # A stream's rows wait with their files in memory, so few of them may.
        most = self._cores if found else _BACKLOG
        has_own_lane = lane not in (None, self._storage)
        while work_queue.done or work_queue.backlog > (
            _LONG_BACKLOG if has_own_lane and work_queue.is_held_up() else most
        ):
            yield from self._add(self._next())

    def _load(self, item: PlacedItem, found: FetchedImage | None, memory: MemoryClaim) -> _Result:
        return item, self._loader.load(item, self._moved, memory, found)

    def _fetch(self, item: PlacedItem, memory: MemoryClaim) -> _Result:
        """With one core, threads only wait. Decoding in turn is quicker, and needs less memory."""
        return item, self._loader.try_fetch(item, memory)

    def _next(self) -> LoadedItem:
        item, found = self._work_queue.take()
        if isinstance(found, LoadedItem):
            return found
        return self._loader.load(item, self._moved, MemoryClaim(), found)

    def finish(self) -> Iterator[Batch]:
        while self._work_queue.open:
            yield from self._add(self._next())
        if self._items:
            yield self._batch()

    def close(self) -> None:
        self._work_queue.close()

    def _add(self, item: LoadedItem) -> tuple[Batch, ...]:
        if not self._bytes:
            self._due = time.monotonic() + _SECONDS_UNSAVED
        self._items.append(item)
        self._images += item.pixels is not None
        self._bytes += len(item.image.data) if item.image else 0
        long = len(self._items) >= max(self._batch_size, _MOST_ITEMS_IN_A_BATCH)
        is_full = long or self._images >= self._batch_size or self._bytes >= PART_BYTES
        return (self._batch(),) if is_full or self._is_due() else ()

    def _is_due(self) -> bool:
        return bool(self._bytes) and not self._images and time.monotonic() > self._due

    def _batch(self) -> Batch:
        items, self._items, self._images, self._bytes = self._items, [], 0, 0
        return Batch(tuple(items))
