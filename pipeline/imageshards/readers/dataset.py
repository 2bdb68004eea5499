"""A data set that is open for reading, while updates may rename or replace its files."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import TypeVar

import numpy as np

from imageshards import storage
from imageshards.errors import InputError, JobError
from imageshards.formats import FORMATS, Damaged
from imageshards.output import Prefix, Shard, Summary
from imageshards.output.index import IndexLine, index_lines
from imageshards.output.shards import ShardFiles, ShardLocator
from imageshards.output.summary import NoDataset, Unfinished, record_spec
from imageshards.output.versions import read_summary, read_version
from imageshards.readers.faults import explaining
from imageshards.readers.survey import survey
from imageshards.records import Record
from imageshards.rows import split_named
from imageshards.storage.base import patience

ALL = "all"
T = TypeVar("T")
_LONGEST_WAIT = 60  # seconds, for a swap to end
_END = object()


class ShardFinder:
    """Every swap first removes `dataset.json`, so a file opened while that stayed is the right one."""

    def __init__(self, prefix: Prefix, version: int) -> None:
        self._prefix, self._version = prefix, version
        self._known: tuple[str, ShardLocator] | None = None

    def _stamp(self) -> str | None:
        entry = storage.find(self._prefix.summary)
        return entry.version if entry else None

    def _replaced(self) -> JobError:
        return JobError(
            f"{self._prefix} was updated while it was being read, and version {self._version} cannot be had. "
            "Open it again. A higher --keep_versions lets readers go on."
        )

    def _places(self) -> tuple[str, ShardLocator]:
        deadline = time.monotonic() + min(_LONGEST_WAIT, patience())
        while True:
            stamp, known = self._stamp(), self._known
            if known and known[0] == stamp:
                return known
            try:
                places = ShardLocator(self._prefix, read_summary(self._prefix))
                self._known = (stamp, places) if stamp else known
            except (Unfinished, NoDataset) as error:
                is_gone = isinstance(error, NoDataset) and not self._stamp()
                if is_gone or time.monotonic() > deadline:
                    raise self._replaced() from error
                time.sleep(0.05)

    def files(self, shard: Shard) -> ShardFiles:
        """Where the shard's files lie at this moment."""
        return self._places()[1].of(shard)

    def read(self, shard: Shard, start: Callable[[ShardFiles], Iterator[T]]) -> Iterator[T]:
        """The values that `start` reads from a shard's files, which it opens before it gives the first."""
        given = 0
        while True:
            stamp, places = self._places()
            try:
                values = start(files := places.of(shard))
                first = next(islice(values, given, None), _END)
                if self._stamp() != stamp:
                    continue
                while first is not _END:
                    yield first  # type: ignore[misc]
                    given, first = given + 1, next(values, _END)
                return
            except (storage.StorageError, Damaged) as error:
                if self._stamp() != stamp:  # in a bucket, an open file does not outlast its move
                    continue
                if isinstance(error, storage.NotFound) and files.shard.startswith(self._prefix.kept("")):
                    raise self._replaced() from error
                raise


def _not_as_described(path: str) -> JobError:
    return JobError(
        f"{path} does not hold what dataset.json says. If a job is replacing it, wait for that to end; if "
        "not, run its job again."
    )


def _without_secrets(record: Record) -> Record:
    """A data set keeps them until its next update."""
    uri = storage.without_secrets(record.uri)
    return record if uri == record.uri else replace(record, uri=uri)


@dataclass(frozen=True)
class Dataset:
    prefix: Prefix
    summary: Summary
    finder: ShardFinder | None  # None if there is no dataset.json, and a survey describes the shards

    @classmethod
    def open(cls, path: str | os.PathLike[str], version: int | None = None) -> "Dataset":
        prefix = Prefix.parse(path)
        if isinstance(version, bool) or not isinstance(version, Integral | None):
            raise InputError(f"version must be a whole number, not {version!r}.")
        try:
            summary = read_summary(prefix) if version is None else read_version(prefix, int(version))
        except NoDataset:
            if version is not None:
                raise
            summary = None
        if summary is None:
            return cls(prefix, survey(prefix), None)
        finder = ShardFinder(prefix, summary.version)
        present = {entry.name for entry in prefix.matches()} if version is None else set()
        paths = (finder.files(shard).shard for shard in summary.shards if shard.name not in present)
        if missing := sorted(path for path in paths if not storage.exists(path)):
            more = f", with {len(missing) - 1} more" if len(missing) > 1 else ""
            raise JobError(
                f"The shard {missing[0]} is missing{more}. Copy the data set again, or run its job again."
            )
        return cls(prefix, summary, finder)

    @property
    def described(self) -> bool:
        return self.finder is not None

    def read(self, shard: Shard, start: Callable[[str], Iterator[T]]) -> Iterator[T]:
        """What `start` reads from the shard's file, wherever an update has put that."""
        path = self.prefix.shard(shard.name)
        with explaining(path):
            yield from (
                self.finder.read(shard, lambda files: start(files.shard)) if self.finder else start(path)
            )

    def shards(self, split: str | None) -> list[Shard]:
        """The shards of one split, or of `ALL`. None will do where there is nothing to choose."""
        names = [part.name for part in self.summary.splits if part.name]
        if split == ALL or (split is None and len(self.summary.splits) <= 1):
            return self.summary.shards
        listed = ", ".join(map(repr, names))
        if split is None:
            raise InputError(
                f"{self.prefix} has splits. Name one with split= ({listed}), or give split='all'."
            )
        if split_named(str(split)) not in names:
            has = f"Its splits are {listed}." if names else "It has none: run its job with --split 80/10/10."
            raise InputError(f"{self.prefix} has no split {split!r}. {has}")
        return [shard for shard in self.summary.shards if shard.split == split_named(split)]

    def records(self, shard: Shard) -> Iterator[Record]:
        """A shard's records, checked against the summary so that a caller may size arrays by it."""
        count, path, spec = 0, self.prefix.shard(shard.name), record_spec(self.summary)
        for record in self.read(shard, lambda found: FORMATS[self.summary.output_format].read(found, spec)):
            if (count := count + 1) > shard.records or not self._fits(record):
                raise _not_as_described(path)
            yield _without_secrets(record)
        if count != shard.records:
            raise _not_as_described(path)

    def embeddings(self, shard: Shard) -> Iterator[np.ndarray]:
        """A shard's embeddings alone, in order, as float32 [N, D] for a few thousand records at a time."""
        count = 0
        for vectors in self.read(shard, FORMATS[self.summary.output_format].embeddings):
            count += len(vectors)
            yield vectors
        if count != shard.records:
            raise _not_as_described(self.prefix.shard(shard.name))

    def records_at(self, shard: Shard, positions: Sequence[int]) -> list[Record]:
        """Some of a shard's records, for their URIs and labels: the other fields may be absent."""
        if not positions:
            return []
        reader = FORMATS[self.summary.output_format].records_at
        (found,) = self.read(shard, lambda path: iter([reader(path, set(positions))]))
        if found.keys() != set(positions):
            raise _not_as_described(self.prefix.shard(shard.name))
        return [_without_secrets(found[position]) for position in positions]

    def entries(self, shard: Shard) -> Iterator[IndexLine]:
        """The shard's index. It ends early if that is absent or damaged."""
        if self.finder:
            with contextlib.suppress(JobError, Damaged):
                yield from self.finder.read(shard, lambda files: index_lines(files, self.summary))

    def locations(self, shard: Shard) -> Iterator[str]:
        """Where the job found each record's image, as far as the index tells."""
        return (entry.location for entry in self.entries(shard))

    def _fits(self, record: Record) -> bool:
        summary = self.summary
        floats = 0 if record.embedding is None else len(record.embedding)
        return (
            floats == (summary.model["dimension"] if summary.model else 0)
            and (record.image is not None or not summary.image)
            and max(record.label_ids, default=-1) < len(summary.labels)
        )

    def names(self, label_ids: Sequence[int]) -> list[str]:
        return [self.summary.labels[label] for label in label_ids]
