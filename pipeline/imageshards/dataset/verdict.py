"""Once every row is accounted for: which shards to write, and what `dataset.json` will say."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import PIL
from more_itertools import map_reduce

from imageshards.counts import COUNTERS, Counts, commonest_first
from imageshards.dataset.census import Layout
from imageshards.dataset.degenerate import label_warnings
from imageshards.dataset.digests import digest
from imageshards.dataset.ownership import PreviousRun
from imageshards.dataset.plan import split_of
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import Shard, Split, Summary, record_spec
from imageshards.errors import InputError
from imageshards.formats import FORMATS
from imageshards.records import RecordSpec
from imageshards.rows import SPLITS
from imageshards.storage import redact

# A previous shard that more new ones draw on is unpacked once, and not read through by each of them.
_MOST_READERS = 4


@dataclass(frozen=True)
class OutputSettings:
    """What the launcher knows of the data set to be."""

    output_format: str = "tfrecord"
    model: dict[str, Any] | None = None
    image_encoding: str | None = None
    recipes: tuple[str, ...] = ()
    flags: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # only to be recorded
    warnings: tuple[str, ...] = ()
    dictionary: tuple[str, ...] | None = None
    input_layout: str | None = None

    def summed_up(self) -> str:
        """With Pillow's version, since another may read a file that this one rejects."""
        return digest(self, PIL.__version__)

    def shard_digest(self, spec: RecordSpec, rows_hash: int) -> str:
        """Two shards of one name hold the same records if this is equal."""
        labels = list(spec.labels) if FORMATS[self.output_format].names_labels else []
        about = self.output_format, self.recipes, labels, spec.multi_label, dict(spec.columns)
        return digest(about, rows_hash, *["captions"] * spec.captions)


@dataclass(frozen=True)
class Verdict:
    summary: Summary  # with no shards yet
    shards: dict[str, Shard]  # by provisional name. Sizes and checksums are known only of those kept
    kept: frozenset[str]  # they are on disk already, as they should be
    unpacked: frozenset[str]  # previous shards that must be readable in any order


def _summary(counts: Counts, layout: Layout, settings: OutputSettings, run_id: str) -> Summary:
    image = None
    if counts.form:
        *shape, dtype = counts.form
        if dtype is None:
            raise InputError(
                "Raw images cannot be both floats and bytes in one data set. Convert some of the arrays."
            )
        image = {"encoding": settings.image_encoding, "dtype": dtype, "shape": shape}
    names = layout.labels.names
    splits = [
        Split(
            name,
            counts.records[name],
            counts.labels[name, None],
            [counts.labels[name, i] for i in range(len(names))],
        )
        for name in (None, *SPLITS)
        if counts.records[name]
    ]
    warnings = [*settings.warnings, *sorted(counts.warnings), *layout.warnings]
    if counts.skipped_files:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.skipped_files.items()))
        named = ", ".join(path.rpartition("/")[2] for path in sorted(counts.skipped_names)[:3])
        warnings.append(f"Files were skipped: {kinds}" + (f", such as {named}." if named else "."))
    return Summary(
        run_id=run_id,
        records=counts.records.total(),
        rejected=counts.reasons.total(),
        labels=list(names),
        multi_label=counts.multi_label,
        model=settings.model,
        image=image,
        output_format=settings.output_format,
        columns={column.name: column.type for column in layout.columns},
        targets=list(layout.targets),
        layout=settings.input_layout,
        settings=dict(settings.flags),
        digests={
            "rows": digest(settings.summed_up(), layout.lines_hash),
            "images": digest(counts.versions_hash),
        },
        counters={name: counts.counters[name] for name in COUNTERS}
        | {"model_loads": len(counts.model_loads)},
        rejections=commonest_first(counts.reasons),
        unknown_labels=commonest_first(counts.unknown_labels, 100),
        skipped_files=[redact(path) for path in sorted(counts.skipped_names)],
        skipped_lines=[
            redact(path) + f", line {n}: {what}" for path, n, what in sorted(counts.skipped_lines)
        ],
        warnings=[*map(redact, warnings), *label_warnings(splits, names)],
        splits=splits,
        shards=[],
    )


def final_names(prefix: Prefix, shards: Iterable[str], output_format: str) -> dict[str, str]:
    """By provisional name and in their order, the shards numbered without gaps."""
    by_split = map_reduce(sorted(shards), split_of)
    return {
        name: prefix.shard_name(split, number, len(by_split[split]), output_format)
        for split in (None, *SPLITS)
        for number, name in enumerate(by_split.get(split, ()))
    }


def as_it_was(summary: Summary, run_id: str) -> Verdict:
    """For a run that found nothing changed."""
    counters = summary.counters | {"embedded": 0, "reused": summary.records, "model_loads": 0}
    shards = {shard.name: shard for shard in summary.shards}
    summary = dataclasses.replace(summary, run_id=run_id, counters=counters, shards=[])
    return Verdict(summary, shards, frozenset(shards), frozenset())


def decide(
    counts: Counts,
    layout: Layout,
    previous: PreviousRun,
    settings: OutputSettings,
    prefix: Prefix,
    run_id: str,
) -> Verdict:
    summary = _summary(counts, layout, settings, run_id)
    spec, before = record_spec(summary), previous.by_name
    sources = map_reduce(counts.shard_sources, lambda pair: pair[0], lambda pair: pair[1], set)
    shards, kept = {}, set()
    for name, final in final_names(prefix, counts.shard_records, settings.output_format).items():
        content = settings.shard_digest(spec, counts.shard_hashes[name])
        if sources.get(name) == {final} and before[final].digest == content:
            shards[name] = before[final]
            kept.add(name)
        else:
            shards[name] = Shard(final, split_of(name), counts.shard_records[name], 0, 0, digest=content)
    readers = Counter(source for name, source in counts.shard_sources if source and name not in kept)
    unpacked = {
        source for source, count in readers.items() if count > _MOST_READERS or source in counts.reordered
    }
    return Verdict(summary, shards, frozenset(kept), frozenset(unpacked))
