"""Finding the shards of one version, while updates may rename or replace the files."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from imageshards import storage
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import NoDataset, Shard, Unfinished, read_summary
from imageshards.dataset.versions import Places, ShardFiles
from imageshards.errors import JobError
from imageshards.formats import Damaged
from imageshards.storage.base import patience

T = TypeVar("T")
_LONGEST_WAIT = 60  # seconds, for a swap to end
_END = object()


class ShardFinder:
    """Every swap first removes `dataset.json`, so a file opened while that stayed is the right one."""

    def __init__(self, prefix: Prefix, version: int) -> None:
        self._prefix, self._version = prefix, version
        self._known: tuple[str, Places] | None = None

    def _stamp(self) -> str | None:
        entry = storage.find(self._prefix.summary)
        return entry.version if entry else None

    def _replaced(self) -> JobError:
        return JobError(
            f"{self._prefix} was updated while it was being read, and version {self._version} cannot be had. "
            "Open it again. A higher --keep_versions lets readers go on."
        )

    def _places(self) -> tuple[str, Places]:
        deadline = time.monotonic() + min(_LONGEST_WAIT, patience())
        while True:
            stamp, known = self._stamp(), self._known
            if known and known[0] == stamp:
                return known
            try:
                places = Places(self._prefix, read_summary(self._prefix))
                self._known = (stamp, places) if stamp else known
            except (Unfinished, NoDataset) as error:
                is_gone = isinstance(error, NoDataset) and not self._stamp()
                if is_gone or time.monotonic() > deadline:
                    raise self._replaced() from error
                time.sleep(0.05)

    def files(self, shard: Shard) -> ShardFiles:
        """Where they lie at this moment."""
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
