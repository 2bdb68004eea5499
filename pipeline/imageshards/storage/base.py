"""What every storage has in common."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

from imageshards.environment import RETRY_SECONDS, setting
from imageshards.errors import JobError


class StorageError(JobError):
    """A file could not be read or written, for a reason that says nothing about its content."""


class NotFound(StorageError):
    """There is no such file."""


class Forbidden(StorageError):
    """The file is closed to these credentials."""


class TooLarge(StorageError):
    """The file is larger than the caller will take."""


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file in a listing, or a folder if `path` ends in a slash."""

    path: str
    size: int = 0
    version: str = ""

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


@dataclass(frozen=True, slots=True)
class Fetched:
    """A file's version, and its bytes unless the caller knew that version already."""

    version: str
    data: bytes | None


@dataclass(frozen=True)
class WebRules:
    """How http(s) URIs in rows are fetched."""

    allow_private_hosts: bool = False
    timeout: float = 30  # seconds for one whole download
    connections: int = 16  # the most that `processes` open to one host together
    job: str = ""  # what a process learns about hosts holds for one job
    good_urls: tuple[str, ...] = ()  # URLs that answered at launch: if none does now, the network is down
    sampled: tuple[str, ...] = ()  # some images in buckets: if one can be read, credentials are not at fault
    user_agent: str | None = None
    own_hosts: tuple[str, ...] = ()  # their X-Robots-Tag does not apply
    process: int = 0  # the number of this one
    processes: int = 1

    def owner(self, host: str, turn: int) -> int:
        """The process that has a host's connection of this turn. They go round, from a start of its own."""
        return (zlib.crc32(host.encode(errors="replace")) + turn % self.connections) % self.processes

    def connections_to(self, host: str) -> int:
        """This process's share. It has one at least, since a redirect may lead it to any host."""
        first_turn = (self.process - self.owner(host, 0)) % self.processes
        return max(1, len(range(first_turn, self.connections, self.processes)))

    @classmethod
    def of(cls, flags: Mapping[str, Any], job: str = "") -> "WebRules":
        """The rules from a job's flags, or from those that `dataset.json` has."""
        own = flags.get("own_hosts")
        return cls(
            flags.get("allow_private_hosts", cls.allow_private_hosts),
            flags.get("download_timeout", cls.timeout),
            flags.get("connections_per_host", cls.connections),
            job,
            user_agent=flags.get("user_agent"),
            own_hosts=tuple(own.lower().split("+")) if own else (),
        )


DEFAULT_WEB_RULES = WebRules()

# Told how many more bytes are about to be held in memory. It may block until there is room.
Reserve = Callable[[int], None]


class FileSystem(Protocol):
    """One kind of storage. The functions of the same names in `storage` say what each method promises."""

    def fetch(
        self, path: str, known_version: str | None, limit: int, reserve: Reserve, web: WebRules
    ) -> Fetched: ...
    def read(self, path: str, start: int, length: int | None) -> bytes: ...
    def open_read(self, path: str) -> BinaryIO: ...
    def find(self, path: str) -> FileInfo | None: ...
    def stored_checksum(self, path: str) -> int | None: ...
    def children(self, folder: str, prefix: str) -> Iterator[FileInfo]: ...
    def walk(self, folder: str) -> Iterator[FileInfo]: ...
    def check_writable(self, folder: str) -> None: ...
    def create(self, path: str) -> AbstractContextManager[BinaryIO]: ...
    def move(self, source: str, target: str, version: str | None) -> None: ...
    def delete(self, path: str, version: str | None) -> None: ...


def patience() -> float:
    """For how many seconds a failure that may pass is waited out."""
    return float(setting(RETRY_SECONDS) or 120)
