"""Checking that every row came through and that few were rejected, and deciding which shards to write."""

import dataclasses
import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter
from more_itertools import map_reduce, unique_justseen

from imageshards import storage
from imageshards.blocks import Rejections
from imageshards.counts import Counts
from imageshards.errors import InputError, JobError
from imageshards.formats import FORMATS
from imageshards.output import Prefix, Run, Shard, Summary, edits, ownership, rejections
from imageshards.output.edits import DecisionCounts
from imageshards.output.ownership import PreviousRun
from imageshards.output.rejections import objects_failure
from imageshards.output.schema import OutputSettings
from imageshards.output.shards import final_names, shard_id, split_of
from imageshards.output.summary import record_spec
from imageshards.output.versions import LISTS
from imageshards.output.writing import ShardPlan
from imageshards.stage import FlatMap, Map, PCollection, Stage, Sum, as_one
from imageshards.steps.plan import OutputPlan
from imageshards.steps.read import RowsRead
from imageshards.steps.save import SavedBatch
from imageshards.steps.summarize import summarize, with_edits
from imageshards.updates.join import EditsChunk, Joined, Matched
from imageshards.wording import counted

ChunkKey = tuple[str, bytes, int]
Outcome = RowsRead | Joined | SavedBatch


def _counts(outcome: Outcome) -> Counts:
    for name, count in outcome.counts.counters.items():
        beam.metrics.Metrics.counter("main", name).inc(count)
    return outcome.counts


def _by_chunk(outcome: Outcome) -> Iterator[tuple[ChunkKey, Rejections]]:
    for key, some in map_reduce(outcome.rejections, rejections.chunk_of).items():
        yield key, Rejections(some)


def _write_chunk(group: tuple[ChunkKey, Iterable[Rejections]], run: Run) -> tuple[ChunkKey, str]:
    key, blocks = group
    path = run.staged("rejected", hashlib.sha256(repr(key).encode()).hexdigest()[:32])
    with run.status.noting_failure():
        storage.write(path, rejections.csv_lines(rejection for block in blocks for rejection in block))
    return key, path


def _join_lists(
    chunks: list[tuple[ChunkKey, str]],
    counts: Counts,
    output_plan: OutputPlan,
    has_input: bool,
    max_ratio: float,
    run: Run,
) -> None:
    """Raises `JobError` if either list is too long."""
    failed = run.prefix.beside("failed-rejected.csv")
    failures = {
        rejections.REJECTED: rejections.failure(
            counts, max_ratio, failed, bool(output_plan.appended_to), has_input
        )
    }
    if counts.objects or counts.still_dropped:
        failures[rejections.DROPPED] = objects_failure(counts.of_objects(), max_ratio, failed)
    for name, failure in failures.items():
        paths = (path for key, path in chunks if key[0] == name)
        rejections.join_chunks(rejections.HEADER, paths, failed if failure else run.staged(name))
        if failure:
            raise JobError(failure)


def _edits_in(joined: Joined) -> list[EditsChunk]:
    return joined.edits


def _check_stops(counts: Counts) -> None:
    messages = [
        cause.format(rows=counted(rows, "row"), examples="; ".join(counts.stop_examples[cause]))
        for cause, rows in sorted(counts.stops.items())
    ]
    if messages:
        raise InputError("\n".join(messages))


def _join_edits(chunks: Iterable[EditsChunk], run: Run) -> DecisionCounts:
    ordered = sorted(chunks, key=lambda chunk: chunk.path)
    outcomes = functools.reduce(DecisionCounts.add, (chunk.outcomes for chunk in ordered), DecisionCounts())
    outcomes.check()
    if ordered:
        rejections.join_chunks(edits.HEADER, (chunk.path for chunk in ordered), run.staged(edits.NAME))
    return outcomes


# A previous shard that more new ones draw on is unpacked once, and not read through by each of them.
_MOST_READERS = 4


def _at(prefix: Prefix, summary: Summary, earlier_folders: list[str]) -> Summary:
    return dataclasses.replace(summary, folders=list(unique_justseen([*earlier_folders, prefix.folder])))


def as_it_was(summary: Summary, settings: OutputSettings, prefix: Prefix, run_id: str) -> ShardPlan:
    """The plan for a run that found nothing changed: every shard stays."""
    counters = summary.counters | {"embedded": 0, "reused": summary.records, "model_loads": 0}
    shards, flags = {shard.name: shard for shard in summary.shards}, dict(settings.flags)
    summary = dataclasses.replace(
        summary, run_id=run_id, counters=counters, settings=flags, started_in=settings.started_in, shards=[]
    )
    return ShardPlan(
        _at(prefix, summary, summary.folders), shards, {name: name for name in shards}, frozenset()
    )


def _to_unpack(counts: Counts, kept: Mapping[str, str], before: Mapping[str, Shard]) -> frozenset[str]:
    pairs = [(name, source) for name, source in counts.shard_sources if source and name not in kept]
    readers, sources = Counter(source for _, source in pairs), Counter(name for name, _ in pairs)
    return frozenset(
        source
        for name, source in pairs
        if readers[source] > _MOST_READERS
        or source in counts.reordered
        # An appended shard spans all the ranks, so it would stay open from the first record to the last.
        or (before[source].appended and sources[name] > _MOST_READERS)
    )


def decide(
    counts: Counts,
    outcomes: DecisionCounts,
    output_plan: OutputPlan,
    previous: PreviousRun,
    settings: OutputSettings,
    prefix: Prefix,
    run_id: str,
) -> ShardPlan:
    appended_to, before = output_plan.appended_to, previous.by_name
    summary = summarize(
        appended_to.counts().add(counts) if appended_to else counts, output_plan, settings, run_id
    )
    if not summary.records:
        raise JobError("--edits leaves out every record.")
    summary = with_edits(summary, outcomes) if outcomes.counts else summary
    summary = _at(prefix, summary, appended_to.summary.folders if appended_to else [])
    spec, staying = record_spec(summary), appended_to.untouched() if appended_to else {}
    sources = map_reduce(counts.shard_sources, lambda pair: pair[0], lambda pair: pair[1], set)
    names = final_names(
        prefix, [*counts.shard_records, *staying], FORMATS[settings.output_format].suffix_for(spec)
    )
    appended, shards = appended_to.holds_additions(names) if appended_to else (), {}
    for name, final in names.items():
        content = settings.shard_digest(spec, counts.shard_hashes[name])
        (source,) = sources[name] if len(sources.get(name, ())) == 1 else ("",)
        # A shard is renamed only to a name that is free.
        if source and before[source].digest == content and (source == final or final not in before):
            staying[name] = before[source]
        where: dict[str, Any] = {"name": final, "split": split_of(name), "appended": name in appended}
        if name in staying:
            shards[name] = dataclasses.replace(staying[name], id=shard_id(staying[name]), **where)
        else:
            shards[name] = Shard(
                records=counts.shard_records[name], bytes=0, crc32c=0, digest=content, **where
            )
    kept = {name: shard.name for name, shard in staying.items()}
    return ShardPlan(summary, shards, kept, _to_unpack(counts, kept, before))


def check_rows(
    counts: Counts,
    chunks: Iterable[tuple[ChunkKey, str]],
    decisions: Iterable[EditsChunk],
    output_plan: OutputPlan,
    previous: PreviousRun,
    unchanged: bool,
    settings: OutputSettings,
    run: Run,
) -> ShardPlan:
    with run.working():
        ownership.check_claim(run.prefix, run.id)
        if unchanged:
            for name in LISTS:
                if storage.exists(run.prefix.beside(name)):
                    storage.copy(run.prefix.beside(name), run.staged(name))
            return as_it_was(previous.summary, settings, run.prefix, run.id)
        _check_stops(counts)
        _join_lists(sorted(chunks), counts, output_plan, settings.has_input, settings.max_failure_ratio, run)
        seen = counts.rows + counts.carried
        due = output_plan.rows + (output_plan.appended_to.carried if output_plan.appended_to else 0)
        if seen != due:
            raise JobError(f"The runner lost or repeated work: {seen:,} of {due:,} rows came through.")
        outcomes = _join_edits(decisions, run)
        unforeseen = previous.summary.edits and not outcomes.counts and not settings.flags.get("edits")
        if unforeseen or (settings.flags.get("append") and previous.shards and not output_plan.appended_to):
            raise JobError(f"{run.prefix} has changed since this job was launched. Run the job again.")
        return decide(counts, outcomes, output_plan, previous, settings, run.prefix, run.id)


class CheckRows(Stage[SavedBatch, ShardPlan]):
    rows_read: PCollection[RowsRead]
    matched: Matched
    output_plan: PCollection[OutputPlan]
    previous: PCollection[PreviousRun]
    settings: OutputSettings
    run: Run

    def expand(self, saved: PCollection[SavedBatch]) -> PCollection[ShardPlan]:
        # Each is taken apart where it is made: a Flatten of the whole would carry the rows along.
        joins = {f"Join{number}": each for number, each in enumerate(self.matched.joins)}
        outcomes: dict[str, PCollection[Any]] = {"Read": self.rows_read, **joins, "Saved": saved}
        counts = [each | f"{name}Counts" >> Map(_counts) for name, each in outcomes.items()]
        rejected = [each | f"{name}Rejections" >> FlatMap(_by_chunk) for name, each in outcomes.items()]
        chunks = rejected | "Rejections" >> beam.Flatten() | beam.GroupByKey() | Map(_write_chunk, self.run)
        total = beam.CombineGlobally(Sum(Counts, self.run.status)).with_output_types(Counts)
        unchanged = self.matched.unchanged is not None and as_one(self.matched.unchanged)
        edited = [each | f"{name}Edits" >> FlatMap(_edits_in) for name, each in joins.items()]
        decisions = AsIter(edited | "Edits" >> beam.Flatten()) if edited else ()
        sides = AsIter(chunks), decisions, as_one(self.output_plan), as_one(self.previous), unchanged
        deciding = Map(check_rows, *sides, self.settings, self.run)
        return counts | "Counts" >> beam.Flatten() | "Sum" >> total | "Decide" >> deciding
