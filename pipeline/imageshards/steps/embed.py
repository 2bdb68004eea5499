"""From pixels to embeddings."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache

from imageshards.blocks import Task
from imageshards.item import LoadedItem
from imageshards.models import Engine
from imageshards.steps.load import Batch

_REMEMBERED = 1024  # the rows of one image have one rank, so they come close together

_Image = tuple[str, str]  # its location and its digest
_Place = tuple[Future[np.ndarray], int]  # where its embedding will be


class _Started(NamedTuple):
    batch: Batch
    places: dict[_Image, _Place]


def _image_of(item: LoadedItem) -> _Image:
    assert item.checkpoint
    return item.checkpoint.location, item.checkpoint.digest


def _with_embedding(item: LoadedItem, places: dict[_Image, _Place]) -> LoadedItem:
    if item.pixels is None:
        return item
    vectors, number = places[_image_of(item)]
    if np.isfinite(vector := vectors.result()[number]).all():
        return item.with_(pixels=None, embedding=vector)
    problem = "bad_embedding", "the model gave NaN or infinity"
    return item.with_(pixels=None, image=None, mask=None).rejected(*problem)


class EmbedTask(Task[Batch, Batch]):
    """An image that several rows list is embedded once."""

    def __init__(self, engine: Engine, model_load: str) -> None:
        self._engine, self._model_load = engine, model_load
        self._started: deque[_Started] = deque()
        self._recent: FIFOCache[_Image, _Place] = FIFOCache(_REMEMBERED)

    def take(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._started.append(self._start(batch))
            yield from self._finished()
        yield from self._finished()

    def finish(self) -> Iterator[Batch]:
        while self._started:
            yield self._next()

    def _start(self, batch: Batch) -> _Started:
        pixels = {_image_of(item): item.pixels for item in batch.items if item.pixels is not None}
        places = {image: self._recent[image] for image in pixels if image in self._recent}
        if new := [image for image in pixels if image not in places]:
            vectors = self._engine.submit([pixels[image] for image in new])
            for number, image in enumerate(new):
                places[image] = self._recent[image] = vectors, number
        return _Started(batch, places)

    def _finished(self) -> Iterator[Batch]:
        while self._started and (self._is_too_far_ahead() or self._first_is_done()):
            yield self._next()

    def _is_too_far_ahead(self) -> bool:
        """Whether the engine has enough to go on with after the first batch."""
        return sum(len(one.batch.items) for one in islice(self._started, 1, None)) >= self._engine.appetite

    def _first_is_done(self) -> bool:
        return all(vectors.done() for vectors, _ in self._started[0].places.values())

    def _next(self) -> Batch:
        batch, places = self._started.popleft()
        return Batch(tuple([_with_embedding(item, places) for item in batch.items]), self._model_load)
