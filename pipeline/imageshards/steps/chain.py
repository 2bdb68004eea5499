"""Chaining load, embed and save, in this process or in a helper for each of its cores."""

import math
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection

from imageshards import storage
from imageshards.blocks import Chain
from imageshards.environment import threads_for
from imageshards.item import PlacedItem
from imageshards.models import Engine
from imageshards.output import Run
from imageshards.steps.cores.processes import Helper, Helpers, ProcessTask, helpers_of
from imageshards.steps.cores.remote_engine import RemoteEngine, channels_to
from imageshards.steps.embed import EmbedTask
from imageshards.steps.load import Loader, LoadTask
from imageshards.steps.save import SavedBatch, SaveTask
from imageshards.updates.moves import MovedImages

FEWEST_ROWS = 300  # for which helpers are worth their start
_ROWS_FOR_A_HELPER = 64


@dataclass(frozen=True)
class LoadSettings:
    loader: Loader
    batch_size: int
    processes: int | None  # Beam's, on a machine. None means one for each core
    most_helpers: int | None = 0  # for each of those. None means one for each of its cores
    asks_hosts: bool = False
    workers_for_a_host: int | None = None  # that may ask one web host at once. None if there is only one
    downloads_first: bool = False  # since most workers may not ask a given host


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    name: str  # of this copy, by which a job counts how often its model was loaded


def start_helpers(settings: LoadSettings, run: Run, rows: int) -> Helpers | None:
    """Starts the job's helpers. None if this process does better alone, as for a job of few `rows`."""
    most = threads_for(settings.processes) if settings.most_helpers is None else settings.most_helpers
    if settings.asks_hosts and not settings.downloads_first:  # each needs a connection to any host
        most = min(most, settings.loader.web.connections)
    if most < 2 or rows < FEWEST_ROWS:
        return None
    helpers = helpers_of(run.id)
    helpers.start(min(most, rows // _ROWS_FOR_A_HELPER), __name__)
    return helpers


@dataclass(frozen=True)
class ImageWork:
    """All that a process needs to load, embed and save images, other than the model."""

    settings: LoadSettings
    run: Run
    moved: MovedImages | None

    @property
    def input_size(self) -> int:
        assert self.settings.loader.field_settings.model_input
        return self.settings.loader.field_settings.model_input.size

    def chain(self, cores: int, model: LoadedModel | None) -> Chain:
        loader = self.settings.loader
        loading = LoadTask(loader, self.settings.batch_size, cores, self.moved)
        embedding = [EmbedTask(model.engine, model.name)] if model else []
        return Chain(loading, *embedding, SaveTask(self.run, loader.field_settings))

    def for_helper(self, web: storage.WebRules) -> "ImageWork":
        return replace(self, settings=replace(self.settings, loader=replace(self.settings.loader, web=web)))


class _InAHelper(Chain):
    """The chain, with an engine that sends its pixels through `channels` to the process with the model."""

    def __init__(self, work: ImageWork, cores: int, model_name: str, *channels: int) -> None:
        self._engine = RemoteEngine(work.input_size, channels) if channels else None
        super().__init__(work.chain(cores, LoadedModel(self._engine, model_name) if self._engine else None))

    def close(self) -> None:
        super().close()
        if self._engine:
            self._engine.close()


class SharedWork(ProcessTask[PlacedItem, SavedBatch]):
    """Divides a bundle's items among helpers. `rows` is the size of the whole job."""

    def __init__(self, work: ImageWork, model: LoadedModel | None, helpers: Helpers, rows: int) -> None:
        # Many turns for each, so that all end together. Long ones, so that a shard's fields lie together.
        together = min(max(rows // (64 * len(helpers.started)), 8), 64 if model else 256)
        super().__init__(helpers, together)
        self._work, self._model = work, model
        self._cores = math.ceil(threads_for(work.settings.processes) / len(helpers.started))
        self._web = replace(work.settings.loader.web, processes=len(self.helpers))
        self._turn, self._last_location = 0, ""

    def start_in(self, helper: Helper, number: int) -> Connection:
        make = partial(_InAHelper, self._work.for_helper(replace(self._web, process=number)), self._cores)
        if not self._model:
            return helper.start_task(partial(make, ""), ())
        with channels_to(self._model.engine, self._work.input_size) as channels:
            return helper.start_task(partial(make, self._model.name), channels)

    def owner(self, item: PlacedItem) -> int | None:
        """A web host's rows go to the helpers that have its connections, in proportion."""
        if item.download or not (host := storage.host_of(item.row.location)):
            return None
        self._turn += item.row.location != self._last_location
        self._last_location = item.row.location
        return self._web.owner(host, self._turn)

    def belong_together(self, item: PlacedItem, following: PlacedItem) -> bool:
        return item.row.location == following.row.location
