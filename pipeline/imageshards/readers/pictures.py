"""The picture behind a record: the one stored in it, or else the file that it was made from."""

import contextlib
import re
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np
from more_itertools import constrained_batches
from PIL import Image

from imageshards import storage
from imageshards.environment import usable_cores
from imageshards.errors import Error
from imageshards.images import ArrayPicture, FilePicture
from imageshards.images.decode import decoding, open_image, orientation, render
from imageshards.images.jpeg import fit
from imageshards.images.resizing import resized
from imageshards.inputs import file_of, row_at
from imageshards.inputs.fetching import Picture, find_picture
from imageshards.output import Shard
from imageshards.readers.dataset import Dataset
from imageshards.records import Record, StoredImage
from imageshards.rows import Row, Unusable

T = TypeVar("T")
_IMAGES_AT_ONCE, _BYTES_AT_ONCE = 256, 64 << 20
_NUMBER, _STRETCH = re.compile(r"#([0-9]{1,18})(?:/|$)"), 4096


@dataclass(frozen=True, slots=True)
class SmallPicture:
    """An image, made small."""

    image: Image.Image  # RGB
    size: tuple[int, int]  # width and height, before that
    digest: str  # of the file or the array that it came from
    file_size: int = 0


@dataclass(frozen=True, slots=True)
class Request:
    """A request for a record's picture, at most `side` pixels long."""

    row: int  # the caller's number for it
    uri: str
    location: str | None  # where the job found the original
    stored: StoredImage | None
    side: int


_Placed = tuple[Request, list[Row]]


def stored_image(image: StoredImage, encoding: str) -> Image.Image:
    """A stored image of 8-bit pixels, as Pillow's."""
    if encoding == "raw":
        pixels = stored_values(image, encoding)
        return Image.fromarray(pixels[..., 0] if image.depth == 1 else pixels)
    with decoding(image.data):
        opened, mode = open_image(image.data), "L" if image.depth == 1 else "RGB"
        opened.load()
        return opened if opened.mode == mode else opened.convert(mode)


def stored_values(image: StoredImage, encoding: str) -> np.ndarray:
    """[H, W, C], in uint8 or float32."""
    if encoding == "raw":
        return np.frombuffer(image.data, image.dtype).reshape(image.height, image.width, image.depth)
    return np.atleast_3d(np.asarray(stored_image(image, encoding)))


def _preview(picture: Picture, side: int) -> SmallPicture:
    if isinstance(picture, ArrayPicture):
        image = picture.image().convert("RGB")
        return SmallPicture(resized(image, fit(image.size, side)), image.size, picture.digest())
    data = picture.data
    with decoding(data):
        image = open_image(data)
        size = (image.height, image.width) if orientation(image) >= 5 else image.size
        return SmallPicture(render(image, fit(size, side)).convert("RGB"), size, picture.digest(), len(data))


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    if values.dtype == np.uint8:
        return 0, 255
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = float(finite.min()), float(finite.max())
    fitting = (pair for pair in ((0, 1), (-1, 1), (0, 255)) if pair[0] <= low and high <= pair[1])
    return next(fitting, (low, max(high, low + 1)))


class Pictures:
    """Finds the pictures of one data set. Any thread may ask."""

    def __init__(self, dataset: Dataset, image_root: str | None = None, originals: bool = True) -> None:
        self._dataset, self._originals = dataset, originals
        self._given_root = storage.absolute(image_root) if image_root else None
        self._session = uuid.uuid4().hex
        self.storage_failure: str | None = None  # after one, no more is asked of a remote storage
        settings = dataset.summary.settings
        root = settings.get("image_root") or settings.get("input_path", "").rpartition("/")[0]
        # A manifest's paths start at its folder; a folder's or an array's, where the job was started.
        self._roots = [storage.absolute(root or "."), storage.absolute(".")]
        self._web = storage.WebRules.of(settings)
        self._decoders = threading.Semaphore(usable_cores())  # many more threads may wait for the network

    def located(self, shard: Shard) -> Iterator[tuple[Record, str | None]]:
        """A shard's records, each with where the job found its image, if the shard's index is there."""
        locations = self._dataset.locations(shard)
        for record in self._dataset.records(shard):
            yield record, next(locations, None)

    def _places(self, uri: str, indexed: str | None) -> list[Row]:
        """Where an image may be, the likeliest first."""
        given = [(uri, self._given_root)] if self._given_root else []
        rows = {}
        for name, root in given + ([(indexed, "/")] if indexed else [(uri, root) for root in self._roots]):
            with contextlib.suppress(Unusable):
                row = row_at(name, root)
                rows[row.location] = row
        return list(rows.values())

    def _of_stored(self, image: StoredImage, side: int) -> SmallPicture | None:
        form = self._dataset.summary.image
        try:
            if not form or form["encoding"] == "jpeg":
                return _preview(FilePicture(image.data), side)
            values = stored_values(image, "raw")
            return _preview(ArrayPicture(values, *_usual_range(values)), side)
        except Unusable:
            return None

    def _of_original(self, row: Row, side: int) -> SmallPicture | None:
        remote = storage.is_shared(row.location)
        if not self._originals or (remote and self.storage_failure):
            return None
        try:
            picture = find_picture(row, self._session, web=self._web).picture
            with self._decoders:
                return _preview(picture, side) if picture else None
        except (Unusable, Error) as error:
            if remote and isinstance(error, storage.StorageError):
                self.storage_failure = str(error)
            return None

    def _find(self, request: Request, places: list[Row]) -> tuple[SmallPicture | None, str | None]:
        if request.stored:
            # Only the report's links need the original, so it is looked for only where that is cheap.
            there = (row.location for row in places if row.location == request.location or _may_exist(row))
            return self._of_stored(request.stored, request.side), next(there, None)
        for row in places:
            if preview := self._of_original(row, request.side):
                return preview, row.location
        return None, request.location

    def find(self, record: Record, indexed: str | None, side: int) -> tuple[SmallPicture | None, str | None]:
        """A record's picture, at most `side` pixels long, and where its original is, if that is known."""
        request = Request(0, record.uri, indexed, record.image, side)
        return self._find(request, self._places(record.uri, indexed))

    def visit(
        self, requests: Iterable[Request], use: Callable[[Request, SmallPicture | None, str | None], T]
    ) -> Iterator[T]:
        """Calls `use` with what `find` would give for each, from several threads and in any order."""
        stretches: dict[tuple[str, int], list[tuple[int, _Placed]]] = defaultdict(list)

        def serve(placed: _Placed) -> T:
            return use(placed[0], *self._find(*placed))

        def serve_in_order(stretch: list[tuple[int, _Placed]]) -> list[T]:
            return [serve(placed) for _, placed in sorted(stretch, key=lambda numbered: numbered[0])]

        def size(request: Request) -> int:
            return len(request.stored.data) if request.stored else 0

        cores = min(8, usable_cores())
        for batch in constrained_batches(requests, _BYTES_AT_ONCE, _IMAGES_AT_ONCE, size, strict=False):
            ready, threads = [], cores
            for request in batch:
                places = self._places(request.uri, request.location)
                location = places[0].location if places and not request.stored else ""
                # A file of numbered images, such as Parquet, is cheap to read only from start to end.
                if number := _NUMBER.match(location, len(file := file_of(location))):
                    stretches[file, int(number[1]) // _STRETCH].append((int(number[1]), (request, places)))
                else:
                    ready.append((request, places))
                    threads = max(threads, storage.concurrency(location))
            with ThreadPoolExecutor(threads) as pool:
                yield from pool.map(serve, ready)
        with ThreadPoolExecutor(cores) as pool:
            yield from chain.from_iterable(pool.map(serve_in_order, stretches.values()))


def _may_exist(row: Row) -> bool:
    try:
        return storage.is_shared(row.location) or storage.exists(file_of(row.location))
    except storage.StorageError:
        return False
