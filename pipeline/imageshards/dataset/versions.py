"""The earlier versions of a data set: which are kept, and where their files lie.

`_NAME/versions/N/` has a version's `dataset.json` and its lists. Its shards and indexes lie where the current
version has them, or else in `_NAME/versions/shards/`, named by their ids.
"""

import contextlib
from typing import NamedTuple

from imageshards import storage
from imageshards.dataset.digests import digest
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import Shard, Summary, Unfinished, parse_summary, read_summary
from imageshards.errors import InputError

RETIRED = "shards"
# What a run lists beside the shards. Each version has its own.
LISTS = ("rejected.csv", "edits.csv", "dropped_objects.csv")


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
    """Where they lie once the current version has no use for them. No other content ever has these names."""
    stem = prefix.kept(RETIRED, shard_id(shard))
    return ShardFiles(stem, f"{stem}-{shard.index_crc32c or 0:08x}.jsonl.gz")


def names_when_retired(prefix: Prefix, summary: Summary) -> dict[str, str]:
    """Of each shard and index, by its path while `summary` is the current version."""
    return {
        now: later
        for shard in summary.shards
        for now, later in zip(current_files(prefix, shard), retired_files(prefix, shard), strict=True)
    }


class Places:
    """Finds the files of any kept version, as long as `current` is the current one."""

    def __init__(self, prefix: Prefix, current: Summary) -> None:
        self._prefix = prefix
        self._in_use = {later: now for now, later in names_when_retired(prefix, current).items()}

    def of(self, shard: Shard) -> ShardFiles:
        return ShardFiles(*(self._in_use.get(path, path) for path in retired_files(self._prefix, shard)))


def version_folders(prefix: Prefix) -> list[int]:
    folders = (entry.name for entry in storage.children(prefix.kept()) if entry.is_folder)
    return sorted(int(name) for name in folders if name.isdecimal())


def earlier_versions(prefix: Prefix) -> dict[int, Summary]:
    """From the oldest. One whose `dataset.json` is absent or damaged is no longer a version."""
    found = {}
    for number in version_folders(prefix):
        with contextlib.suppress(storage.NotFound, Unfinished):
            found[number] = parse_summary(storage.read(prefix.kept(str(number), "dataset.json")), prefix)
    return found


def read_version(prefix: Prefix, number: int) -> Summary:
    current = read_summary(prefix)
    if number == current.version:
        return current
    earlier = earlier_versions(prefix)
    if number not in earlier:
        kept = ", ".join(map(str, [*earlier, current.version]))
        raise InputError(f"{prefix} has no version {number}. It has {kept}; --keep_versions keeps more.")
    return earlier[number]
