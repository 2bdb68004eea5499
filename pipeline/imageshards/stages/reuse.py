"""Joining rows with what earlier runs computed for their images. Only positions are shuffled."""

import dataclasses
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter
from more_itertools import chunked

from imageshards.checkpoints import parts
from imageshards.checkpoints.index import PreviousShard
from imageshards.checkpoints.moved import MovedImages
from imageshards.dataset.census import Census
from imageshards.dataset.ownership import PreviousRun
from imageshards.item import Checkpoint, Item, quickly
from imageshards.rows import Row
from imageshards.stages.base import PCollection, Stage, as_one, bulky
from imageshards.stages.blocks import Checkpoints, Items, KeyBlocks, Rows
from imageshards.stages.status import Run

_ROWS_IN_A_JOIN = 16_384
_CHECKPOINTS_IN_A_BLOCK = 2048


def previous_shard(previous: PreviousRun, run: Run, recipes: tuple[str, ...], name: str) -> PreviousShard:
    versions = previous.output_format, previous.format_version
    return PreviousShard(run.prefix, previous.by_name[name], *versions, recipes)


def previous_shards(previous: PreviousRun, run: Run, recipes: tuple[str, ...]) -> list[PreviousShard]:
    return [previous_shard(previous, run, recipes, name) for name in previous.by_name]


def _sources(previous: PreviousRun, run: Run, recipes: tuple[str, ...]) -> list[PreviousShard | str]:
    with run.working():
        return [*previous_shards(previous, run, recipes), *parts.part_folders(run.prefix)]


def _files(source: PreviousShard | str, run: Run) -> Iterator[PreviousShard | list[str]]:
    with run.working():
        yield from chunked(parts.parts_in(source), 16) if isinstance(source, str) else [source]


def _scan(source: PreviousShard | list[str], run: Run) -> Iterator[Checkpoints]:
    with run.working():
        if isinstance(source, PreviousShard):
            found = source.checkpoints()
        else:
            found = (checkpoint for path in source for checkpoint in parts.scan_part(path))
        yield from map(Checkpoints, chunked(found, _CHECKPOINTS_IN_A_BLOCK))


@dataclass(eq=False)
class ReadCheckpoints(Stage[PreviousRun, Checkpoints]):
    """Those in the previous run's shards, and in the parts of runs that did not finish."""

    run: Run
    recipes: tuple[str, ...]

    def expand(self, previous: PCollection[PreviousRun]) -> PCollection[Checkpoints]:
        return (
            previous
            | "ListFolders" >> beam.FlatMap(_sources, self.run, self.recipes)
            | "SpreadFolders" >> beam.Reshuffle()
            | "ListFiles" >> beam.FlatMap(_files, self.run)
            | "SpreadFiles" >> beam.Reshuffle()
            | "Scan" >> beam.FlatMap(_scan, self.run)
        )


@bulky
@dataclass(frozen=True)
class MatchedRows:
    items: Items
    unclaimed: Checkpoints  # no row has their location


def _most_images(census: Census, previous: PreviousRun) -> int:
    return max(census.splits.total(), sum(shard.records for shard in previous.shards))


def _by_location(value: Row | Checkpoint, images: int) -> tuple[int, int]:
    return zlib.crc32(value.location.encode(errors="surrogateescape")) % (images // _ROWS_IN_A_JOIN + 1), 0


def _preference(checkpoint: Checkpoint) -> tuple[Any, ...]:
    """Where two attempts made the same piece, every runner must pick the same one: a shard's, if any."""
    return checkpoint.rank is None, [(piece.file, piece.offset) for piece in checkpoint.pieces]


def join(group: tuple[int, Iterable[Any]]) -> MatchedRows:
    rows: list[Row] = []
    found: dict[str, list[Checkpoint]] = defaultdict(list)
    for block in group[1]:
        if isinstance(block, Rows):
            rows.extend(block)
        else:
            for checkpoint in block:
                found[checkpoint.location].append(checkpoint)
    known = {}
    for location, some in found.items():
        if len(some) > 1:  # an image that is listed a thousand times needs only one of its checkpoints
            some.sort(key=_preference, reverse=True)
            kinds = {(c.version, c.rank, c.split, c.failure, *(p.recipe for p in c.pieces)): c for c in some}
            some = sorted(kinds.values(), key=_preference)
        known[location] = tuple(some)
    unclaimed = known.keys() - {row.location for row in rows}
    return MatchedRows(
        Items([quickly(Item, row=row, checkpoints=known.get(row.location, ())) for row in rows]),
        Checkpoints([c for location in unclaimed for c in known[location] if c.digest and c.pieces]),
    )


def items_of(matched: MatchedRows) -> Items:
    return matched.items


def as_items(rows: Rows) -> Items:
    return Items([quickly(Item, row=row) for row in rows])


@dataclass(eq=False)
class FindCheckpoints(Stage[Rows, MatchedRows]):
    checkpoints: PCollection[Checkpoints]
    census: PCollection[Census]
    previous: PCollection[PreviousRun]

    def expand(self, rows: PCollection[Rows]) -> PCollection[MatchedRows]:
        images = self.census | "Size" >> beam.Map(_most_images, as_one(self.previous))
        both = (
            rows | "Rows" >> KeyBlocks(_by_location, images),
            self.checkpoints | "Checkpoints" >> KeyBlocks(_by_location, images),
        )
        return both | beam.Flatten() | beam.GroupByKey() | "Join" >> beam.Map(join)


def unclaimed_of(matched: MatchedRows) -> Checkpoints:
    return matched.unclaimed


def _table(census: Census, previous: PreviousRun, run: Run) -> MovedImages:
    return MovedImages.for_at_most(_most_images(census, previous), run.staged("moved"))


def _by_digest(checkpoint: Checkpoint, table: MovedImages) -> tuple[int, int]:
    return table.file_of(checkpoint.digest), 0


def _write(group: tuple[int, Iterable[Any]], table: MovedImages, run: Run) -> int:
    with run.working():
        table.write(group[0], (checkpoint for block in group[1] for checkpoint in block))
    return group[0]


def _filled(table: MovedImages, written: Iterable[int]) -> MovedImages:
    return dataclasses.replace(table, written=frozenset(written))


@dataclass(eq=False)
class IndexMovedImages(Stage[MatchedRows, MovedImages]):
    run: Run
    census: PCollection[Census]
    previous: PCollection[PreviousRun]

    def expand(self, matched: PCollection[MatchedRows]) -> PCollection[MovedImages]:
        table = self.census | "Size" >> beam.Map(_table, as_one(self.previous), self.run)
        groups = matched | beam.Map(unclaimed_of) | KeyBlocks(_by_digest, table) | beam.GroupByKey()
        written = groups | "Write" >> beam.Map(_write, as_one(table), self.run)
        return table | "List" >> beam.Map(_filled, AsIter(written))
