"""Finding out, with no shuffle of rows and no index read, that an update has nothing to do."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from apache_beam.pvalue import AsIter

from imageshards import storage
from imageshards.blocks import Rows
from imageshards.output import Run
from imageshards.output.digests import digest, hash_of
from imageshards.output.index import PreviousShard, previous_shards
from imageshards.output.ownership import PreviousRun
from imageshards.output.schema import RowCounts
from imageshards.stage import FlatMap, In, Map, PCollection, Spread, Stage, as_one


def _same_rows(row_counts: RowCounts, previous: PreviousRun, settings: str, run: Run) -> bool:
    with run.working():
        same = row_counts.plain_files and previous.summary.digests.get("rows") == digest(
            settings, row_counts.lines_hash
        )
        return same and storage.exists(run.prefix.beside("rejected.csv"))


def _version_hash(location: str) -> int:
    try:
        found = storage.find(location)
    except storage.Forbidden:
        return 0  # unlike the hash of any version
    return hash_of(location, found.version if found else "")


def _versions_hash(rows: Rows, same_rows: bool, run: Run) -> str:
    """The sum of the hashes of the images' versions. It is text, since Beam's integers have 64 bits."""
    if not (locations := [row.location for row in rows] if same_rows else []):
        return "0"
    with run.working(), ThreadPoolExecutor(threads := storage.concurrency(locations[0])) as pool:
        return str(sum((pool.map if threads > 1 else map)(_version_hash, locations)))


def _shards(same_rows: bool, previous: PreviousRun, run: Run) -> Iterable[PreviousShard]:
    return previous_shards(previous, run, ()) if same_rows else ()


def _is_whole(shard: PreviousShard, run: Run) -> bool:
    with run.working():
        return shard.is_whole()


def _decide(same_rows: bool, hashes: Iterable[str], whole: Iterable[bool], previous: PreviousRun) -> bool:
    return (
        same_rows and all(whole) and previous.summary.digests.get("images") == digest(sum(map(int, hashes)))
    )


class FindUnchanged(Stage[Rows, bool]):
    """True if the rows, the settings, every image's version and every shard are as the last run left them.

    Images are asked for their versions only if the rows and the settings are the same.
    """

    row_counts: PCollection[RowCounts]
    previous: PCollection[PreviousRun]
    settings: str
    run: Run

    def expand(self, rows: PCollection[Rows]) -> PCollection[bool]:
        run, previous = self.run, as_one(self.previous)
        same = self.row_counts | "SameRows" >> Map(_same_rows, previous, self.settings, run)
        hashes = rows | "Versions" >> Map(_versions_hash, as_one(same), run)
        whole = same | FlatMap(_shards, previous, run) | Spread() | Map(_is_whole, run)
        return same | "Decide" >> Map(_decide, AsIter(hashes), AsIter(whole), previous)


def _unless(value: In, unchanged: bool) -> list[In]:
    return [] if unchanged else [value]


class DropIf(Stage[In, In]):
    unchanged: PCollection[bool]

    def expand(self, elements: PCollection[In]) -> PCollection[In]:
        keeping = FlatMap(_unless, as_one(self.unchanged)).with_output_types(elements.element_type)
        return elements | "Drop" >> keeping
