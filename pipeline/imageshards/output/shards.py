"""A record's shard and position, which follow from its key and the seed, and each shard's name and files."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from more_itertools import map_reduce

from imageshards import storage
from imageshards.inputs.locations import turn_in_stream
from imageshards.output.digests import digest
from imageshards.output.prefix import Prefix
from imageshards.output.summary import Shard, Summary
from imageshards.rows import SPLITS, Row, composed

RANKS = 1 << 64
# A partition is the unit of work. Small ones spread a small job; large ones cost less in a shuffle.
_FEWEST_IN_A_PARTITION, _MOST_IN_A_PARTITION, _ENOUGH_PARTITIONS = 256, 4096, 2048
_MOST_SHARDS = 99_999
_LINES_TOGETHER = 1024


def rank(key: str, seed: int, purpose: bytes = b"order") -> int:
    text = f"{seed}:{composed(key)}".encode(errors="surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8, person=purpose).digest())


def split_of(shard: str) -> str | None:
    """The split in a name from `Sharding.shard_of`."""
    split = shard.partition("-")[0]
    return split if split in SPLITS else None


def partitions_for(rows: int) -> int:
    in_one = min(max(rows // _ENOUGH_PARTITIONS, _FEWEST_IN_A_PARTITION), _MOST_IN_A_PARTITION)
    return max(1, math.ceil(rows / in_one))


@dataclass(frozen=True)
class Sharding:
    """Partitions and shards are both ranges of ranks, so neighbours stay together."""

    seed: int
    shards: Mapping[str | None, int]
    partitions: int
    mark: str = ""  # in the names of appended shards

    @classmethod
    def for_rows(cls, rows: Mapping[str | None, int], seed: int, shards: int | None, fill: int) -> "Sharding":
        """`rows` counts each split. Without a number of `shards`, each gets about `fill` rows."""
        counts = dict(rows)
        if None in counts and len(counts) > 1:
            counts["train"] = counts.get("train", 0) + counts.pop(None)
        chosen = {split: shards or min(_MOST_SHARDS, math.ceil(n / fill)) for split, n in counts.items()}
        return cls(seed, chosen, partitions_for(sum(counts.values())))

    def partition_of(self, rank: int) -> int:
        return rank * self.partitions // RANKS

    def work_address(self, row: Row, partition: int, workers_for_a_host: int | None) -> tuple[int, int]:
        """A key and an order: by partition, so that a part's records are neighbours in their shard, unless
        rows must stay together. A stream's key is negative.
        """
        if row.stream:
            return -1 - (rank(row.stream, 0) >> 2), turn_in_stream(row) // _LINES_TOGETHER
        host = storage.host_of(row.location) if workers_for_a_host else None
        if host and workers_for_a_host:
            return self.partitions + (
                rank(host, 0) + partition % workers_for_a_host
            ) % self.partitions, partition
        return partition, 0

    def shard_of(self, split: str | None, rank: int) -> str:
        """A provisional name: the final one depends on which shards turn out to be empty."""
        split = split if split or None in self.shards else "train"
        return f"{split or 'all'}-{self.mark}{rank * self.shards.get(split, 1) // RANKS:05d}"


RETIRED = "shards"


class ShardFiles(NamedTuple):
    shard: str
    index_file: str


def new_shard_id(name: str, size: int, crc32c: int) -> str:
    return digest(name, size, crc32c)[:24]


def shard_id(shard: Shard) -> str:
    return shard.id or new_shard_id(shard.name, shard.bytes, shard.crc32c)


def current_files(prefix: Prefix, shard: Shard) -> ShardFiles:
    return ShardFiles(prefix.shard(shard.name), prefix.index(shard.name))


def retired_files(prefix: Prefix, shard: Shard) -> ShardFiles:
    """Where a shard's files lie once only earlier versions use them.

    No other content ever has these names.
    """
    stem = prefix.kept(RETIRED, shard_id(shard))
    return ShardFiles(stem, f"{stem}-{shard.index_crc32c or 0:08x}.jsonl.gz")


def names_when_retired(prefix: Prefix, summary: Summary) -> dict[str, str]:
    """The retired path of each shard and index, by its path while `summary` is the current version."""
    return {
        now: later
        for shard in summary.shards
        for now, later in zip(current_files(prefix, shard), retired_files(prefix, shard), strict=True)
    }


class ShardLocator:
    """Finds the files of any kept version, as long as `current` is the current one."""

    def __init__(self, prefix: Prefix, current: Summary) -> None:
        self._prefix = prefix
        self._in_use = {later: now for now, later in names_when_retired(prefix, current).items()}

    def of(self, shard: Shard) -> ShardFiles:
        return ShardFiles(*(self._in_use.get(path, path) for path in retired_files(self._prefix, shard)))


def final_names(prefix: Prefix, shards: Iterable[str], suffix: str) -> dict[str, str]:
    """By provisional name and in their order, the shards numbered without gaps."""
    by_split = map_reduce(sorted(shards), split_of)
    return {
        name: prefix.shard_name(split, number, len(by_split[split]), suffix)
        for split in (None, *SPLITS)
        for number, name in enumerate(by_split.get(split, ()))
    }
