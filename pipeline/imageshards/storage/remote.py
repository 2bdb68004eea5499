"""What the storages across a network share: retries, reading by ranges, and writing by way of a spool."""

import contextlib
import io
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, TypeVar

import tenacity

from imageshards.errors import InputError
from imageshards.storage.base import FileInfo, NotFound, Reserve, StorageError, TooLarge, patience
from imageshards.storage.local import temporary_folder
from imageshards.storage.secrets import redact

T = TypeVar("T")

CHUNK = 8 << 20
_AFTER_SEEK = 64 << 10


class PassingError(StorageError):
    """A failure that may not happen again."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait  # the seconds that the server asked for


def _wait_asked_for(state: tenacity.RetryCallState) -> float:
    return getattr(state.outcome and state.outcome.exception(), "wait", 0)


def may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status not in (501, 505))


class Body(io.BytesIO):
    """A download's destination, which asks for memory as it grows and stops at a limit."""

    def __init__(self, limit: int, reserve: Reserve) -> None:
        super().__init__()
        self._limit, self._reserve, self._reserved = limit, reserve, 0

    def restart(self) -> None:
        self.seek(0)
        self.truncate()

    def expect(self, size: int, spare: int = 0) -> None:
        if size > self._limit:
            raise TooLarge(f"it has over {self._limit:,} bytes")
        if size > self._reserved:
            self._reserve(size + spare - self._reserved)
            self._reserved = size + spare

    def write(self, chunk: Any) -> int:
        self.expect(self.tell() + len(chunk), spare=1 << 18)
        return super().write(chunk)


class _Ranges(io.RawIOBase):
    """One version of a file, read by ranges. They start small after a seek, and grow as reading goes on."""

    def __init__(self, system: "Remote", entry: FileInfo) -> None:
        self._system, self._entry = system, entry
        self._position = self._start = 0
        self._window, self._ahead = b"", CHUNK // 32

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._entry.size)[whence]
        if position < 0:
            raise OSError("cannot seek to before the start of a file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(partial(self.read, CHUNK), b""))

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._entry.size:
            return 0
        if not 0 <= self._position - self._start < len(self._window):
            self._load(len(buffer))
        data = memoryview(self._window)[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _load(self, wanted: int) -> None:
        path, start = self._entry.path, self._position
        skipped = start - self._start - len(self._window)
        self._ahead = min(4 * self._ahead, CHUNK) if 0 <= skipped < _AFTER_SEEK else _AFTER_SEEK
        length = min(max(wanted, self._ahead), CHUNK, self._entry.size - start)
        data = self._system.call(
            "read", path, self._system.download, path, start, length, self._entry.version
        )
        if len(data) != length:
            raise StorageError(f"cannot read {redact(path)}: it changed while it was being read")
        self._start, self._window = start, data


@contextlib.contextmanager
def spooling() -> Iterator[None]:
    """Explains the failure of a temporary file that stands in for a remote one."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write a temporary file in {temporary_folder()}: {error}. "
            "Set TMPDIR to a writable folder with free space."
        ) from error


class Remote(ABC):
    """A `FileSystem` built on single requests, which `call` repeats and explains."""

    @abstractmethod
    def explain(self, error: Exception, verb: str, path: str) -> StorageError | None:
        """What a request's error means. A `PassingError` is tried again. None if it is not the service's."""

    @abstractmethod
    def describe(self, path: str) -> FileInfo:
        """Asks for a file's size and version."""

    @abstractmethod
    def download(self, path: str, start: int, length: int | None, version: str | None) -> bytes:
        """Asks for a range of a file. What lies past its end is left out."""

    def call(self, verb: str, path: str, request: Callable[..., T], *args: Any) -> T:
        """Makes a request, repeats it while its failure may pass, and puts a lasting failure into words."""

        def once() -> T:
            try:
                return request(*args)
            except Exception as error:
                if explained := self.explain(error, verb, path):
                    raise explained from error
                raise

        seconds = patience()
        backoff = tenacity.wait_random_exponential(multiplier=0.1, max=seconds / 8)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            wait=lambda state: _wait_asked_for(state) + backoff(state),
            stop=tenacity.stop_after_delay(seconds) & tenacity.stop_after_attempt(3),
            reraise=True,
        )
        try:
            return retrying(once)
        except PassingError as error:
            raise StorageError(
                f"cannot {verb} {redact(path)}: the server kept failing ({error}) for {seconds:g} seconds. "
                "Run the same command again: finished work is kept."
            ) from error
        except StorageError as error:
            raise type(error)(f"cannot {verb} {redact(path)}: {error}") from error

    def read(self, path: str, start: int, length: int | None) -> bytes:
        return self.call("read", path, self.download, path, start, length, None) if length != 0 else b""

    def open_read(self, path: str) -> BinaryIO:
        return self.open_entry(self.call("read", path, self.describe, path))

    def open_entry(self, entry: FileInfo) -> BinaryIO:
        return io.BufferedReader(_Ranges(self, entry), _AFTER_SEEK)

    def find(self, path: str) -> FileInfo | None:
        try:
            return self.call("read", path, self.describe, path)
        except NotFound:
            return None

    def stored_checksum(self, path: str) -> int | None:
        return None


class Buckets(Remote):
    """A `Remote` that can also be listed and written."""

    @abstractmethod
    def page(self, start: str, delimiter: str, token: str | None) -> tuple[list[FileInfo], str | None]:
        """Asks for some of the paths that begin with `start`, and the token for the next ones."""

    @abstractmethod
    def upload(self, path: str, file: BinaryIO, size: int) -> None:
        """Sends a whole file."""

    @abstractmethod
    def delete(self, path: str, version: str | None) -> None: ...

    def _list(self, folder: str, prefix: str, delimiter: str) -> Iterator[FileInfo]:
        start, token = f"{folder.removesuffix('/')}/{prefix}", None  # a key may hold "//"
        with contextlib.suppress(NotFound):
            while True:
                entries, token = self.call("list", folder, self.page, start, delimiter, token)
                # Consoles mark an empty folder with an object whose name ends in a slash.
                yield from (entry for entry in entries if not (entry.is_folder and entry.version))
                if not token:
                    return

    def children(self, folder: str, prefix: str) -> Iterator[FileInfo]:
        return self._list(folder, prefix, "/")

    def walk(self, folder: str) -> Iterator[FileInfo]:
        return self._list(folder, "", "")

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        # Spooled, so that a failed upload can start again.
        with tempfile.SpooledTemporaryFile(CHUNK) as spool:
            file: Any = spool
            with spooling():
                yield file
                size = file.seek(0, io.SEEK_END)
            self.call("write", path, self.upload, path, file, size)

    def check_writable(self, folder: str) -> None:
        trial = f"{folder.rstrip('/')}/.{uuid.uuid4().hex}.trial"
        try:
            self.call("write to", folder, self.upload, trial, io.BytesIO(), 0)
            self.delete(trial, None)
        except StorageError as error:
            if isinstance(error.__cause__, PassingError):
                raise
            raise InputError(str(error)) from error
