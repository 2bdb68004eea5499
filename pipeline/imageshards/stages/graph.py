"""The whole pipeline."""

from dataclasses import dataclass

import apache_beam as beam

from imageshards.checkpoints.loader import Loader
from imageshards.dataset.census import LayoutRules
from imageshards.dataset.ownership import PreviousRun
from imageshards.dataset.splits import SplitRules
from imageshards.dataset.verdict import OutputSettings
from imageshards.inputs import Input
from imageshards.models import Model
from imageshards.stages.base import PCollection
from imageshards.stages.blocks import Items, Rows
from imageshards.stages.commit import ClaimOutput, Commit
from imageshards.stages.embed import EmbedBatches
from imageshards.stages.judge import Judge
from imageshards.stages.load import LoadImages
from imageshards.stages.plan import LayOut, PlaceRows, PlanBatches
from imageshards.stages.read import ReadInput, TakeCensus, rows_of
from imageshards.stages.reuse import (
    FindCheckpoints,
    IndexMovedImages,
    ReadCheckpoints,
    as_items,
    items_of,
    unclaimed_of,
)
from imageshards.stages.save import SaveCheckpoints
from imageshards.stages.splits import AssignSplits, RecallSplits, RecountSplits
from imageshards.stages.status import Run
from imageshards.stages.unchanged import DropIf, FindUnchanged
from imageshards.stages.write import WriteShards


@dataclass(frozen=True)
class Job:
    """What the launcher decides. It stays there: each stage takes only its own settings."""

    run: Run
    source: Input
    splits: SplitRules
    layout: LayoutRules
    loader: Loader
    output: OutputSettings
    model: Model | None
    engine: str
    batch_size: int
    processes: int | None  # on a machine. None means one for each core
    workers_for_a_host: int | None  # how many may ask one web host at once. None if all share a process
    reuses: bool  # there is earlier work at the prefix, and it may be used
    fresh: bool
    overwrite: bool


def build(pipeline: beam.Pipeline, job: Job) -> None:
    run, status, recipes = job.run, job.run.status, job.loader.recipes
    start: PCollection[bytes] = pipeline | "Start" >> beam.Impulse()
    previous = start | ClaimOutput(run)
    lines = start | ReadInput(job.source, status)
    rows: PCollection[Rows] = lines | "Rows" >> beam.Map(rows_of)
    census = lines | TakeCensus(job.splits, job.layout.dictionary is None or job.splits.stratify, status)

    items: PCollection[Items]
    if job.reuses:
        unchanged = rows | FindUnchanged(census, previous, job.output.summed_up(), run)
        rows = rows | "DropRows" >> DropIf(unchanged)
        sources: PCollection[PreviousRun] = previous | "DropShards" >> DropIf(unchanged)
        matched = rows | FindCheckpoints(sources | ReadCheckpoints(run, recipes.names), census, previous)
        items = matched | "Items" >> beam.Map(items_of)
        moved = matched | IndexMovedImages(run, census, previous)
        if job.splits.stratify:
            items = items | RecallSplits(matched | beam.Map(unclaimed_of), job.splits.seed, census)
    else:
        items, moved, unchanged = rows | "Items" >> beam.Map(as_items), None, None
    if job.splits.needs_other_rows:
        items = items | AssignSplits(job.splits, census, status)
        census = items | RecountSplits(census)
    layout = census | LayOut(job.layout, job.fresh, previous, run)

    planned = items | PlaceRows(layout, job.splits) | PlanBatches(layout, job.workers_for_a_host, status)
    batches = planned | LoadImages(job.loader, job.batch_size, job.processes, status, moved)
    if job.model:
        batches = batches | EmbedBatches(job.model, job.engine, job.processes, status)
    saved = batches | SaveCheckpoints(run, recipes)

    verdict = saved | Judge(lines, layout, previous, unchanged, job.output, job.loader.max_failure_ratio, run)
    shards = saved | WriteShards(verdict, previous, recipes.names, job.reuses, run)
    _ = shards | Commit(verdict, job.overwrite, run)
