"""Whose files stand at a prefix, and which job may change them."""

import contextlib
import functools
import time
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from imageshards import storage
from imageshards.errors import InputError, JobError
from imageshards.output.prefix import Prefix
from imageshards.output.summary import NoDataset, Shard, Summary, Unfinished
from imageshards.output.versions import read_summary
from imageshards.rows import SPLITS


@dataclass(frozen=True)
class PreviousRun:
    """The finished data set that a run finds at its prefix. If there is none, its summary is empty."""

    summary: Summary = field(default_factory=lambda: Summary(records=0, rejected=0, labels=[], shards=[]))

    @property
    def shards(self) -> list[Shard]:
        return self.summary.shards

    @functools.cached_property
    def without_shards(self) -> Summary:
        """What it takes to read one shard. It travels with each, so it leaves out what grows with them."""
        lists: dict[str, Any] = {
            name: [] for name in ("shards", "splits", "labels", "skipped_files", "skipped_lines")
        }
        return replace(self.summary, **lists)

    @functools.cached_property
    def by_name(self) -> dict[str, Shard]:
        return {shard.name: shard for shard in self.shards}


def read_previous(prefix: Prefix) -> PreviousRun:
    try:
        return PreviousRun(read_summary(prefix))
    except (NoDataset, Unfinished):
        return PreviousRun()  # nothing vouches for the shards, so they count as someone else's


def neighbours_shards(prefix: Prefix) -> dict[str, Prefix]:
    """Shards of the data sets whose names can be ours too: `d-train` beside `d`, or the reverse."""
    stem, _, last = prefix.name.rpartition("-")
    names = [f"{prefix.name}-{split}" for split in SPLITS] + ([stem] if stem and last in SPLITS else [])
    present = {entry.name for entry in storage.children(prefix.folder, f"_{stem or prefix.name}")}
    neighbours = [Prefix(prefix.folder, name) for name in names if f"_{name}" in present]
    return {shard.name: other for other in neighbours for shard in read_previous(other).shards}


def check_names(prefix: Prefix, splits: Collection[str | None]) -> None:
    """Refuses to write splits whose shards would be named as another data set's are."""
    stems = {prefix.stem(split) for split in splits}
    for name, other in neighbours_shards(prefix).items():
        if (stem := name.rsplit("-", 3)[0]) in stems:
            raise InputError(
                f"The shards {stem}-* belong to the data set {other}, and this job's would have those names "
                "too. Choose another --output_path, or delete that data set."
            )


@dataclass(frozen=True)
class MatchingFiles:
    """The files that match NAME*."""

    replaceable: list[storage.FileInfo]  # our shards, and those that --overwrite gives up
    others: list[str]  # they are left alone


def occupants(prefix: Prefix, previous: PreviousRun, output_format: str, overwrite: bool) -> MatchingFiles:
    theirs = neighbours_shards(prefix)
    own = {name for name in previous.by_name if prefix.is_shard_name(name, previous.summary.output_format)}
    found = MatchingFiles([], [])
    for entry in prefix.matches():
        if entry.name not in theirs and (
            entry.name in own or prefix.is_shard_name(entry.name, output_format)
        ):
            found.replaceable.append(entry)
        else:
            found.others.append(entry.name)
    if (foreign := [entry.path for entry in found.replaceable if entry.name not in own]) and not overwrite:
        more = f" and {len(foreign) - 1} more like it" if len(foreign) > 1 else ""
        raise InputError(
            f"{foreign[0]}{more}: named as this job's shards would be, but not in any readable "
            f"{prefix.summary}. Choose another --output_path, or give --overwrite to replace such files."
        )
    return found


def holder(prefix: Prefix) -> str | None:
    """The run that may finish at the prefix."""
    try:
        return storage.read(prefix.token).decode(errors="replace")
    except storage.NotFound:
        return None


def started_at(run_id: str | None) -> int:
    """When a run started, in milliseconds since 1970. 0 for an id that does not tell."""
    time_part, dash, _ = (run_id or "").partition("-")
    return int(time_part) if dash and time_part.isdecimal() else 0


def latest_start(prefix: Prefix) -> int:
    """The later start of two runs: the one that holds the prefix, and the last that finished there."""
    return max(started_at(holder(prefix)), started_at(read_previous(prefix).summary.run_id))


def new_run_id(prefix: Prefix) -> str:
    """An id whose time is later than every run's so far, even where machines' clocks disagree."""
    try:
        latest = latest_start(prefix)
    except storage.StorageError:  # the launcher's checks explain it
        latest = 0
    return f"{max(time.time_ns() // 10**6, latest + 1)}-{uuid.uuid4().hex[:18]}"


class Overtaken(JobError):
    """A newer job has claimed the prefix."""

    @classmethod
    def at(cls, prefix: Prefix) -> "Overtaken":
        return cls(f"A newer job has taken over {prefix}, so this one stops and leaves the data set to it.")


def check_claim(prefix: Prefix, run_id: str) -> None:
    current = holder(prefix)
    if current == run_id:
        return
    # While there is a journal, the newer job may be finishing our swap from our staged files.
    if not storage.exists(prefix.journal):
        # The newer job removes tmp/ when it ends. If it has ended, what was written since is ours to remove.
        storage.delete_tree(prefix.staged(run_id) if current else prefix.tmp)
    raise Overtaken.at(prefix)


@contextlib.contextmanager
def unless_overtaken(prefix: Prefix, run_id: str) -> Iterator[None]:
    """If work fails because a newer job has changed the files under it, says that."""
    try:
        yield
    except (JobError, InputError) as error:
        if isinstance(error, storage.NotFound) or not isinstance(error, storage.StorageError | Overtaken):
            check_claim(prefix, run_id)
        raise
