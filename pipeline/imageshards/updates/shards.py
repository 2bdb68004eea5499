"""--append: choosing the shards that must be opened, without shuffling the records of the others."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import google_crc32c
import numpy as np
from apache_beam.pvalue import AsIter

from imageshards import storage
from imageshards.blocks import Rows
from imageshards.errors import JobError
from imageshards.formats import FORMATS, Damaged
from imageshards.output import Run
from imageshards.output.index import PreviousShard, previous_shards
from imageshards.output.ownership import PreviousRun
from imageshards.output.schema import OutputRules, OutputSettings, RowCounts
from imageshards.output.summary import object_spec
from imageshards.stage import FlatMap, Map, PCollection, Spread, Stage, as_one
from imageshards.updates.append import AppendTarget, check_flags, is_small
from imageshards.updates.identity import Places, given_name
from imageshards.updates.records import damaged

_HASHES_TOGETHER = 2_000_000
_ALWAYS = "\0"  # all rows have it, and so does a shard whose index is in an earlier format
Hashes = tuple[int, tuple[str, bytes]]  # a key, and some hashes with their shard's name, or "" for rows


def _divided(texts: Iterable[str], shard: str, previous: PreviousRun) -> Iterator[Hashes]:
    encoded = [text.encode(errors="surrogateescape") for text in texts]
    # Two different checksums make 64 bits in a third of BLAKE2's time. A collision only opens a shard.
    halves = [
        np.fromiter(map(crc, encoded), "<u4", len(encoded)) for crc in (zlib.crc32, google_crc32c.value)
    ]
    hashes = np.stack(halves, axis=1).view("<u8").ravel()
    hashes.sort()  # `searchsorted` is then several times as fast
    keys = hashes % np.uint64(2 * previous.summary.records // _HASHES_TOGETHER + 1)
    return ((int(key), (shard, hashes[keys == key].tobytes())) for key in np.unique(keys))


def _hash_rows(rows: Rows, previous: PreviousRun, run: Run) -> Iterator[Hashes]:
    """A row may be of a record's image if it has its name or its place."""
    places = Places([*previous.summary.folders, run.prefix.folder])
    texts = [text for row in rows for text in (given_name(row.uri), places.of(row.location))]
    return _divided([*texts, _ALWAYS], "", previous)


def _hash_shard(old: PreviousShard, previous: PreviousRun, run: Run) -> Iterator[Hashes]:
    with run.working():
        try:
            names, is_outdated = old.names()
        except (storage.NotFound, Damaged) as error:
            raise damaged(old) from error
        found = storage.find(old.prefix.shard(old.shard.name))
        if not found or (found.size, len(names)) != (old.shard.bytes, old.shard.records):
            raise damaged(old)
    folders = [*previous.summary.folders, run.prefix.folder]
    places = [at for at, _ in names]
    places = list(map(Places(folders).of, places)) if len(set(folders)) > 1 else places
    texts = [*places, *(given_name(uri) for _, uri in names), *[_ALWAYS] * is_outdated]
    return _divided(texts, old.shard.name, previous)


def _touched(group: tuple[int, Iterable[tuple[str, bytes]]]) -> Iterator[str]:
    blocks = list(group[1])
    rows = np.sort(np.frombuffer(b"".join(data for shard, data in blocks if not shard), "<u8"))
    for shard, data in blocks:
        hashes = np.frombuffer(data, "<u8")
        if shard and rows.size and (rows.take(np.searchsorted(rows, hashes), mode="clip") == hashes).any():
            yield shard


def _changes_every_shard(
    row_counts: RowCounts, previous: PreviousRun, rules: OutputRules, flags: Any
) -> bool:
    old = previous.summary
    columns = {column.name: column.type for column in rules.columns(row_counts, old.columns)}
    has_captions = bool(old.settings.get("caption_column"))
    if columns != old.columns or has_captions != bool(flags["caption_column"]):
        return True
    if rules.objects(row_counts, old) != object_spec(old):
        return True
    labels = list(rules.labels(row_counts, old.labels).names)
    is_new = labels != old.labels or (row_counts.multi_label and not old.multi_label)
    return is_new and (FORMATS[old.output_format].names_labels or bool(old.objects))


class ChooseShards(Stage[Rows, AppendTarget]):
    row_counts: PCollection[RowCounts]
    previous: PCollection[PreviousRun]
    rules: OutputRules
    settings: OutputSettings
    needs_all: bool  # the rows' splits or the decisions depend on every record
    run: Run

    def expand(self, rows: PCollection[Rows]) -> PCollection[AppendTarget]:
        run, previous = self.run, as_one(self.previous)
        shards = self.previous | FlatMap(previous_shards, run, ()) | Spread()
        hashes = (
            rows | "Rows" >> FlatMap(_hash_rows, previous, run),
            shards | "Shards" >> FlatMap(_hash_shard, previous, run),
        )
        touched = hashes | beam.Flatten() | beam.GroupByKey() | "Match" >> FlatMap(_touched)
        more = self.rules, self.settings, self.needs_all, run
        return self.row_counts | "Choose" >> Map(_choose, AsIter(touched), previous, *more)


def _choose(
    row_counts: RowCounts,
    touched: Iterable[str],
    previous: PreviousRun,
    rules: OutputRules,
    settings: OutputSettings,
    needs_all: bool,
    run: Run,
) -> AppendTarget:
    with run.working():
        old, dictionary = previous.summary, settings.dictionary
        if not old.shards or (dictionary and list(dictionary[: len(old.labels)]) != old.labels):
            raise JobError(f"{run.prefix} has changed since this job was launched. Run the job again.")
        check_flags(old, settings.flags, settings.model)
        opened = [*touched, *(shard.name for shard in old.shards if is_small(shard, rules.fill))]
        if needs_all or _changes_every_shard(row_counts, previous, rules, settings.flags):
            opened = list(previous.by_name)
        return AppendTarget(
            old,
            frozenset(opened),
            rules.labels(row_counts, old.labels),
            rules.columns(row_counts, old.columns),
        )
