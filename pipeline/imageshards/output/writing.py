"""Writing a shard, and its index, from fields that lie in parts and in the previous run's shards."""

import contextlib
import functools
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, BinaryIO

import google_crc32c
from cachetools import LRUCache
from isal import igzip
from more_itertools import constrained_batches, split_when

from imageshards import storage
from imageshards.blocks import PlannedRecords, Task, in_order
from imageshards.errors import JobError
from imageshards.formats import FORMATS, OutputFormat
from imageshards.item import PlannedRecord, SavedField
from imageshards.output.index import PreviousShard, index_line, previous_shard
from imageshards.output.ownership import PreviousRun
from imageshards.output.parts import bytes_in, content_of
from imageshards.output.prefix import Prefix
from imageshards.output.status import Run
from imageshards.output.summary import Shard, Summary, record_spec
from imageshards.records import Record, RecordSpec

_WINDOW_BYTES, _WINDOW_RECORDS = 8 << 20, 2048
_LARGEST_GAP = 128 << 10  # reading past this much costs less than another request
_OPEN_SHARDS = 8  # at any rank, one for each split would do


@dataclass(frozen=True)
class ShardPlan:
    summary: Summary  # with no shards yet
    shards: dict[str, Shard]  # by provisional name. Sizes and checksums are known only of those kept
    kept: Mapping[str, str]  # those that are on disk already, with the names that they have there
    unpacked: frozenset[str]  # previous shards that must be readable in any order


def unpacked_path(prefix: Prefix, run_id: str, shard_name: str) -> str:
    return prefix.staged(run_id, "unpacked", shard_name)


class _Cursor:
    """Reads a shard forwards."""

    def __init__(self, shard: PreviousShard) -> None:
        self._records = enumerate(shard.records())
        self.number, self._record = next(self._records)

    def record(self, number: int) -> Record:
        while self.number < number:
            self.number, self._record = next(self._records, (number, self._record))  # the CRC then tells
        return self._record


class FieldReader:
    """Gets fields' bytes with few requests. A previous shard is read once, in step with the new one."""

    def __init__(
        self, prefix: Prefix, run_id: str, previous: Callable[[str], PreviousShard], unpacked: Collection[str]
    ) -> None:
        self._prefix, self._run_id, self._previous, self._unpacked = prefix, run_id, previous, unpacked
        self._cursors: LRUCache[str, _Cursor] = LRUCache(_OPEN_SHARDS)

    def read(self, saved_fields: Sequence[SavedField]) -> list[bytes]:
        found: dict[tuple[str, int], bytes] = {}
        seekable = []
        for field in saved_fields:
            if field.record is None or field.file in self._unpacked:
                seekable.append(field)
                continue
            cursor = self._cursors.get(field.file)
            if cursor is None or cursor.number > field.record:
                cursor = self._cursors[field.file] = _Cursor(self._previous(field.file))
            found[field.file, field.offset] = bytes_in(cursor.record(field.record), field)
        seekable.sort(key=lambda field: (field.file, field.offset))
        runs = split_when(
            seekable, lambda a, b: a.file != b.file or b.offset - a.offset - a.length > _LARGEST_GAP
        )
        with ThreadPoolExecutor(threads := storage.concurrency(self._prefix.folder)) as pool:
            for more in (pool.map if threads > 1 else map)(self._read_run, runs):
                found.update(more)
        data = [found[field.file, field.offset] for field in saved_fields]
        for field, content in zip(saved_fields, data, strict=True):
            if google_crc32c.value(content) != field.crc:
                raise JobError(f"{self._path(field)} was damaged after it was written. Run the job again.")
        return data

    def _path(self, field: SavedField) -> str:
        if field.record is None:
            return storage.join(self._prefix.parts, field.file)
        if field.file in self._unpacked:
            return unpacked_path(self._prefix, self._run_id, field.file)
        return self._prefix.shard(field.file)

    def _read_run(self, run: Sequence[SavedField]) -> dict[tuple[str, int], bytes]:
        start = run[0].offset
        span = storage.read(self._path(run[0]), start, run[-1].offset + run[-1].length - start)
        return {(p.file, p.offset): span[p.offset - start : p.offset - start + p.length] for p in run}


class _Measured(io.RawIOBase):
    """Notes the size and checksum of what passes through it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size, self.crc = file, 0, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        self.size += self._file.write(data := bytes(data))
        self.crc = google_crc32c.extend(self.crc, data)
        return len(data)


@dataclass(frozen=True)
class StagedShard:
    name: str  # provisional
    records: int
    bytes: int
    crc32c: int
    index_crc32c: int


def _length(planned: PlannedRecord) -> int:
    return sum([field.length for field in planned.checkpoint.saved_fields])


def write_shard(
    path: str,
    planned: Iterable[PlannedRecord],
    reader: FieldReader,
    output_format: OutputFormat,
    spec: RecordSpec,
) -> StagedShard:
    """Writes the records, in the order given, to `path`, and their index beside it."""
    count = 0

    def records() -> Iterator[Record]:
        nonlocal count
        for window in constrained_batches(planned, _WINDOW_BYTES, _WINDOW_RECORDS, _length, strict=False):
            data = iter(reader.read([field for one in window for field in one.checkpoint.saved_fields]))
            index.write(b"".join([index_line(one) for one in window]))
            count += len(window)
            storage.start_flushing(shard)
            for one in window:
                contents = {
                    field.kind: content_of(field, next(data)) for field in one.checkpoint.saved_fields
                }
                yield Record(**vars(one.fields), **contents)

    name = path.rpartition("/")[2]
    with contextlib.ExitStack() as stack:
        shard = stack.enter_context(storage.create(path))
        shard_file: Any = _Measured(shard)
        index_file: Any = _Measured(stack.enter_context(storage.create(f"{path}.index")))
        with igzip.IGzipFile("", "wb", fileobj=index_file, mtime=0) as index:
            output_format.write(shard_file, records(), spec, name)
    return StagedShard(name, count, shard_file.size, shard_file.crc, index_file.crc)


Slices = tuple[str, Iterable[PlannedRecords]]  # of the shard with that name


@dataclass(frozen=True)
class WriteTask(Task[Slices, StagedShard]):
    settings_ids: tuple[str, ...]
    run: Run
    shard_plan: ShardPlan
    previous: PreviousRun

    def _write(self, name: str, slices: Iterable[PlannedRecords]) -> StagedShard:
        run, summary = self.run, self.shard_plan.summary
        with run.working():
            sources = functools.partial(previous_shard, self.previous, run, self.settings_ids)
            reader = FieldReader(run.prefix, run.id, sources, self.shard_plan.unpacked)
            planned = (one for some in in_order(slices) for one in sorted(some, key=lambda one: one.position))
            output_format = FORMATS[summary.output_format]
            return write_shard(run.staged(name), planned, reader, output_format, record_spec(summary))

    def take(self, shards: Iterable[Slices]) -> Iterator[StagedShard]:
        return (self._write(name, slices) for name, slices in shards if name not in self.shard_plan.kept)
