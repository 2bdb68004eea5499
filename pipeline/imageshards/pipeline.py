"""The whole pipeline: read, plan, load, embed, write, commit."""

from dataclasses import dataclass

import apache_beam as beam

from imageshards.output import Run
from imageshards.output.schema import OutputSettings
from imageshards.stage import PCollection
from imageshards.steps.chain import LoadSettings
from imageshards.steps.check import CheckRows
from imageshards.steps.commit import ClaimOutput, Commit
from imageshards.steps.compare import Compare
from imageshards.steps.plan import PlanSettings, plan
from imageshards.steps.process import EmbedSettings, ProcessImages, in_batches
from imageshards.steps.read import ReadSettings, read
from imageshards.steps.write import WriteShards
from imageshards.updates.join import UpdateSettings, match


@dataclass(frozen=True)
class Job:
    """Each step's settings, as the launcher has decided them."""

    run: Run
    read: ReadSettings
    update: UpdateSettings
    plan: PlanSettings
    load: LoadSettings
    embed: EmbedSettings | None  # None if there is nothing to embed
    output: OutputSettings
    overwrite: bool


def build(pipeline: beam.Pipeline, job: Job) -> None:
    run = job.run
    start: PCollection[bytes] = pipeline | "Start" >> beam.Impulse()
    previous = start | ClaimOutput(run)

    rows_read, row_counts = read(start, job.read, run)
    matched = match(rows_read, row_counts, previous, job.update, run)
    placed, output_plan = plan(matched, row_counts, previous, job.plan, run)

    batches = in_batches(placed, output_plan, job.load, run)
    saved = batches | ProcessImages(job.load, job.embed, output_plan, matched.moved, run)  # load, embed, save

    shard_plan = saved | CheckRows(rows_read, matched, output_plan, previous, job.output, run)
    shards = saved | WriteShards(shard_plan, previous, job.output.settings_ids, job.update.reuses, run)
    changes = shards | Compare(saved, shard_plan, previous, run) if job.update.has_work else None
    _ = shards | Commit(shard_plan, changes, job.overwrite, run)
