"""The transform that runs load, embed and save as one step."""

import uuid
from dataclasses import dataclass
from functools import partial

import apache_beam as beam
from apache_beam.utils.shared import Shared

from imageshards.blocks import Chain, PlacedItems, Task
from imageshards.environment import threads_for
from imageshards.item import PlacedItem
from imageshards.models import Model, load_engine
from imageshards.output import Run, Status
from imageshards.stage import PCollection, RunTask, Stage, as_one, bulky
from imageshards.steps.chain import ImageWork, LoadedModel, LoadSettings, SharedWork, start_helpers
from imageshards.steps.download import DownloadImages
from imageshards.steps.embed import EmbedTask
from imageshards.steps.load import Batch, LoadTask
from imageshards.steps.plan import OutputPlan, PlanBatches
from imageshards.steps.save import SavedBatch
from imageshards.updates.moves import MovedImages

bulky(Batch)
bulky(SavedBatch)


@dataclass(frozen=True)
class EmbedSettings:
    model: Model
    engine: str


def _load_model(settings: EmbedSettings, processes: int | None) -> LoadedModel:
    engine = load_engine(settings.model, settings.engine, threads_for(processes))
    beam.metrics.Metrics.counter("main", "model_loads").inc()
    return LoadedModel(engine, uuid.uuid4().hex)


class _Tasks:
    """Makes each bundle's task, and holds the process's one model, which `Shared` would otherwise drop."""

    def __init__(self, settings: LoadSettings, embed: EmbedSettings | None) -> None:
        self._settings, self._embed, self._shared = settings, embed, Shared()

    def _model(self, embed: EmbedSettings) -> LoadedModel:
        self._held: LoadedModel = self._shared.acquire(partial(_load_model, embed, self._settings.processes))
        return self._held

    def processing(
        self, run: Run, output_plan: OutputPlan, moved: MovedImages | None
    ) -> Task[PlacedItem, SavedBatch]:
        helpers = start_helpers(self._settings, run, output_plan.rows)  # they get ready while the model loads
        work = ImageWork(self._settings, run, moved)
        model = self._model(self._embed) if self._embed else None
        if helpers:
            return SharedWork(work, model, helpers, output_plan.rows)
        return work.chain(threads_for(self._settings.processes), model)

    def embedding(self) -> Task[PlacedItem, Batch]:
        settings, model = self._settings, self._embed and self._model(self._embed)
        assert model
        loading = LoadTask(settings.loader, settings.batch_size, threads_for(settings.processes), None)
        return Chain(loading, EmbedTask(model.engine, model.name))


class ProcessImages(Stage[PlacedItems, SavedBatch]):
    """Loads, embeds and saves in one step, so that no runner moves pixels. A bad image is rejected."""

    settings: LoadSettings
    embed: EmbedSettings | None
    output_plan: PCollection[OutputPlan]
    moved: PCollection[MovedImages] | None
    run: Run

    def expand(self, items: PCollection[PlacedItems]) -> PCollection[SavedBatch]:
        process = RunTask(partial(_Tasks(self.settings, self.embed).processing, self.run), self.run.status)
        sides = {"output_plan": as_one(self.output_plan), "moved": self.moved and as_one(self.moved)}
        return items | "Process" >> beam.ParDo(process, **sides).with_output_types(SavedBatch)


class LoadAndEmbed(Stage[PlacedItems, Batch]):
    """Loads and embeds for someone else's pipeline, and saves nothing."""

    settings: LoadSettings
    embed: EmbedSettings

    def expand(self, items: PCollection[PlacedItems]) -> PCollection[Batch]:
        embed = RunTask(_Tasks(self.settings, self.embed).embedding, Status())
        return items | "Embed" >> beam.ParDo(embed).with_output_types(Batch)


def in_batches(
    items: PCollection[PlacedItems], output_plan: PCollection[OutputPlan], settings: LoadSettings, run: Run
) -> PCollection[PlacedItems]:
    askers = settings.workers_for_a_host
    if settings.downloads_first and askers:
        items = items | DownloadImages(output_plan, settings.loader, askers, settings.processes, run)
    return items | PlanBatches(output_plan, askers, run.status)
