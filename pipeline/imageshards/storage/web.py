"""Files at http(s) URLs, which can be read but not listed or written."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import BinaryIO, NoReturn

from imageshards.errors import InputError
from imageshards.rows import Unusable
from imageshards.storage import downloads
from imageshards.storage.base import Fetched, FileInfo, Forbidden, NotFound, Reserve, StorageError, WebRules
from imageshards.storage.connections import Deadline, Reply, Url
from imageshards.storage.hosts import FailedRequest, hosts_for
from imageshards.storage.remote import CHUNK, PassingError, Remote, spooling
from imageshards.storage.secrets import redact

# For URLs that the user typed, such as a manifest's. The time is for one range, or a file that has none.
_TYPED = WebRules(allow_private_hosts=True, timeout=600)
_LONGEST_WAIT = 900  # seconds that a host may ask for
_ERRORS = {"not_found": NotFound, "invalid_uri": NotFound, "forbidden": Forbidden}


@contextlib.contextmanager
def _get(path: str, headers: dict[str, str], expected: tuple[int, ...]) -> Iterator[Reply]:
    hosts, deadline = hosts_for(_TYPED), Deadline(_TYPED.timeout)
    with downloads.get(hosts, Url.parse(path), lambda url: headers, deadline, expected) as (reply, _):
        yield reply


class Web(Remote):
    def fetch(
        self, path: str, known_version: str | None, limit: int, reserve: Reserve, web: WebRules
    ) -> Fetched:
        return downloads.fetch(path, known_version, limit, reserve, web)

    def explain(self, error: Exception, verb: str, path: str) -> StorageError | None:
        if isinstance(error, FailedRequest):
            # A mistyped host or port is told at once.
            is_lasting = error.cause or error.wait > _LONGEST_WAIT
            return StorageError(error.detail) if is_lasting else PassingError(error.detail, wait=error.wait)
        return _ERRORS.get(error.reason, StorageError)(error.detail) if isinstance(error, Unusable) else None

    def _ranged(self, path: str) -> tuple[FileInfo, bool]:
        """A file, and whether its host sends ranges of it. HEAD is not used: signed URLs refuse it."""
        with _get(path, {"Range": "bytes=0-0"}, (200, 206, 416)) as reply:
            total = reply.headers.get("Content-Range", "").rpartition("/")[2]
            size = (
                int(total) if total.isdecimal() else downloads.length_of(reply) if reply.status == 200 else 0
            )
            ranged = total.isdecimal() and "Content-Encoding" not in reply.headers
            return FileInfo(path, size, downloads.stated_version(reply)), ranged

    def describe(self, path: str) -> FileInfo:
        return self._ranged(path)[0]

    def download(self, path: str, start: int, length: int | None, version: str | None) -> bytes:
        span = {"Range": f"bytes={start}-{start + length - 1 if length else ''}"} if start or length else {}
        with _get(path, span, (200, 206, 416)) as reply:
            if reply.status == 416:
                return b""
            if version and downloads.stated_version(reply) != version:
                raise StorageError("it changed while it was being read")
            skipped = start if reply.status == 200 else 0
            if skipped > CHUNK:
                raise StorageError("its host does not send parts of a file, so download it first")
            data, end = bytearray(), skipped + length if length else None
            for piece in downloads.pieces(reply):
                data += piece
                if end and len(data) >= end:
                    break
            return bytes(data[skipped:end])

    def open_read(self, path: str) -> BinaryIO:
        entry, ranged = self.call("read", path, self._ranged, path)
        if ranged:
            return self.open_entry(entry)
        with spooling():
            spool = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it

        def request() -> None:
            spool.truncate(spool.seek(0))
            with _get(path, {}, (200,)) as reply:
                for piece in downloads.pieces(reply):
                    with spooling():
                        spool.write(piece)

        self.call("read", path, request)
        spool.seek(0)
        return spool

    def children(self, folder: str, prefix: str) -> Iterator[FileInfo]:
        return iter(())

    def walk(self, folder: str) -> Iterator[FileInfo]:
        return iter(())

    def check_writable(self, path: str, *more: object) -> NoReturn:
        raise InputError(f"{redact(path)} cannot be written: http(s) is for input only.")

    create = move = delete = check_writable
