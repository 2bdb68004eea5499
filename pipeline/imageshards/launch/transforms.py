"""Transforms for other people's pipelines."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from imageshards import models, storage
from imageshards.blocks import PlacedItems
from imageshards.errors import InputError
from imageshards.inputs import InputSettings, first_rows, open_input
from imageshards.item import PlacedItem
from imageshards.launch import runners
from imageshards.options import FLAGS, Options, PathName
from imageshards.output import Status
from imageshards.output.parts import FieldSettings
from imageshards.rows import DroppedObject, Rejection, Row
from imageshards.stage import WithSeveralOutputs
from imageshards.steps.chain import LoadSettings
from imageshards.steps.load import Batch, Loader
from imageshards.steps.process import EmbedSettings, LoadAndEmbed
from imageshards.steps.read import ReadInput, RowsRead

_REJECTED = "rejected"


class Outputs(NamedTuple):
    """Every element of the input is accounted for in one of the two."""

    results: beam.PCollection
    rejected: beam.PCollection


@dataclass(frozen=True, eq=False)
class Embedding:
    image_uri: str
    labels: tuple[str, ...]
    split: str | None
    vector: np.ndarray


def _rows(lines: RowsRead) -> Iterator[Row]:
    return iter(lines.rows)


def _rejections(lines: RowsRead) -> Iterator[Rejection]:
    return (one for one in lines.rejections if not isinstance(one, DroppedObject))


class ReadRows(WithSeveralOutputs):
    """Reads any input as a job does, into `Row`s and `Rejection`s."""

    def __init__(self, input_path: PathName, **flags: Any) -> None:
        """`flags` are those of `run` that say how to read it, such as `input_format` or `uri_column`."""
        super().__init__()
        if unknown := flags.keys() - (InputSettings.__dataclass_fields__.keys() & FLAGS.keys()):
            raise InputError(f"ReadRows takes the flags about reading an input, and {min(unknown)} is none.")
        options = Options(input_path=input_path, output_path="unused", **flags)
        self._source = open_input(InputSettings.of(options))
        first_rows(self._source)

    def expand(self, begin: beam.pvalue.PBegin) -> Outputs:
        lines = begin | beam.Impulse() | ReadInput(self._source, Status())
        # The shuffle keeps what follows from being fused with the one worker that reads a manifest.
        return Outputs(lines | beam.FlatMap(_rows) | beam.Reshuffle(), lines | beam.FlatMap(_rejections))


def _item(element: Any, windowed: Any = beam.DoFn.WindowedValueParam) -> PlacedItems:
    origin = windowed.with_value(None)
    match element:
        case Row():
            return PlacedItems([PlacedItem(element, origin=origin)])
        case str():
            return PlacedItems([PlacedItem(Row(element, storage.absolute(element), element), origin=origin)])
        case (str(name), bytes(data)):
            return PlacedItems([PlacedItem(Row(name, name, name), data=data, origin=origin)])
    raise InputError(f"EmbedImages takes a path, a Row or (name, bytes), not {type(element).__name__}.")


def _results(batch: Batch) -> Iterator[Any]:
    for item in batch.items:
        row, origin = item.row, item.origin
        if item.embedding is None:
            yield beam.pvalue.TaggedOutput(_REJECTED, origin.with_value(item.rejection))
        else:
            yield origin.with_value(Embedding(row.uri, row.labels, row.split, item.embedding))


class EmbedImages(WithSeveralOutputs):
    """Embeds images in batches, into `Embedding`s and `Rejection`s that keep their windows and timestamps.

    An element is a path or a URI, a `Row`, or a pair of a name and an image file's bytes. The model
    is prepared when the transform is made, and loaded once in each worker process.
    """

    def __init__(
        self,
        model: PathName | None = None,
        *,
        image_size: int | None = None,
        preprocess: str = "standard",
        engine: str = "auto",
        batch_size: int = Options.batch_size,
    ) -> None:
        super().__init__()
        self._options = options = Options(
            input_path="unused",
            output_path="unused",
            model=model,
            image_size=image_size,
            preprocess=preprocess,
            engine=engine,
            batch_size=batch_size,
        )
        self._model = models.prepare(options.model_source, options.image_size, options.engine)
        if preprocess == "classic":
            self._model.check_classic()

    def expand(self, images: beam.PCollection) -> Outputs:
        options = self._options
        # A runner may have been given to the pipeline, and not among its options.
        beam_options = PipelineOptions([], **images.pipeline.options.get_all_options(drop_default=True))
        beam_options.view_as(StandardOptions).runner = type(images.pipeline.runner).__name__
        model = runners.for_workers(self._model, beam_options)
        processes = runners.processes_on_a_machine(beam_options)
        fields = FieldSettings.of(
            model.describe(), options.preprocess, None, model.input_for(options.preprocess)
        )
        loader = Loader(uuid.uuid4().hex, fields)
        outputs = (
            images
            | "Describe" >> beam.Map(_item)
            | LoadAndEmbed(
                LoadSettings(loader, options.batch_size, processes), EmbedSettings(model, options.engine)
            )
            | "Unbatch" >> beam.FlatMap(_results).with_outputs(_REJECTED, main="results")
        )
        return Outputs(outputs.results, outputs.rejected)
