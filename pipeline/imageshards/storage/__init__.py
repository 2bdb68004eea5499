"""Files by path, wherever they are kept. Writes are atomic, and passing errors are retried."""

import contextlib
import fnmatch
import functools
import os
import pkgutil
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO

import google_crc32c
from more_itertools import chunked

from imageshards.errors import InputError
from imageshards.rows import has_scheme
from imageshards.storage.base import (
    DEFAULT_WEB_RULES,
    Fetched,
    FileInfo,
    FileSystem,
    Forbidden,
    NotFound,
    Reserve,
    StorageError,
    TooLarge,
    WebRules,
)
from imageshards.storage.local import Disk, coarse, start_flushing, temporary_folder
from imageshards.storage.secrets import redact, without_secrets

__all__ = [
    "DEFAULT_WEB_RULES",
    "Fetched",
    "FileInfo",
    "Forbidden",
    "NotFound",
    "Reserve",
    "StorageError",
    "TooLarge",
    "WebRules",
    "coarse",
    "redact",
    "start_flushing",
    "temporary_folder",
    "without_secrets",
]


@dataclass(frozen=True)
class _Scheme:
    system: str  # MODULE:CLASS in this package, imported when it is first used
    concurrency: int
    is_web: bool = False


_SCHEMES = {
    "gs": _Scheme("gcs:CloudStorage", 32),
    "s3": _Scheme("s3:S3", 32),
    "http": _Scheme("web:Web", 128, is_web=True),
    "https": _Scheme("web:Web", 128, is_web=True),
}
_DISK: FileSystem = Disk()
_HOST = re.compile(r"\w+://(?:[^/?#\\]*@)?([^/?#\\]*?)(?::80|:443)?(?:[/?#\\]|\Z)")


def _scheme(path: str) -> _Scheme | None:
    name, found, _ = path.partition("://")
    return _SCHEMES.get(name.lower()) if found else None


@functools.cache
def _load(system: str) -> FileSystem:
    return pkgutil.resolve_name(f"{__name__}.{system}")()


def _system(path: str) -> FileSystem:
    return _load(scheme.system) if (scheme := _scheme(path)) else _DISK


def is_shared(path: str) -> bool:
    """Whether every machine finds the same file under this name."""
    return _scheme(path) is not None


def concurrency(path: str) -> int:
    """How many requests are worth having open at once. 1 where there is no waiting to hide."""
    return scheme.concurrency if (scheme := _scheme(path)) else 1


def host_of(path: str) -> str | None:
    """The web host that a fetch would ask, to which only so many requests may be open. None for a storage."""
    found = (scheme := _scheme(path)) and scheme.is_web and _HOST.match(path)
    # Never empty: callers go by this to keep a row's URL to the rules for the web.
    return (found[1].lower() or "no host") if found else None


def is_root(path: str) -> bool:
    """Whether this is a bare bucket or host, with no name after it."""
    return is_shared(path) and "/" not in path.partition("://")[2].rstrip("/")


def check_path(path: str, flag: str) -> None:
    """Raises `InputError` if `path` has a scheme that is unknown, or whose extra is not installed."""
    if has_scheme(path) and not is_shared(path):
        known = ", ".join(f"{name}://" for name in _SCHEMES)
        raise InputError(f"{flag} {redact(path)}: give a local path, or one that starts with {known}.")
    _system(path)


def check_writable(folder: str) -> None:
    """Raises `InputError` unless files can be made in `folder`. It leaves nothing behind."""
    temporary_folder()
    _system(folder).check_writable(folder)


def absolute(path: str) -> str:
    if not is_shared(path):
        return os.path.abspath(os.path.expanduser(path))
    name, _, rest = path.partition("://")
    return f"{name.lower()}://{re.sub('/+$', '/', rest) if rest.endswith('//') else rest}"


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names]) if folder else "/".join(names)


def resolve(root: str, relative: str) -> str:
    """`relative` below the folder `root`, without `.`, `..` and doubled slashes. It stays in the bucket."""
    if not (scheme := _scheme(root)):
        return posixpath.normpath(join(root, relative))
    name, _, rest = root.partition("://")
    bucket, _, folder = rest.partition("/")
    relative, mark, query = relative.partition("?") if scheme.is_web else (relative, "", "")
    path = posixpath.normpath("/" + f"{folder}/{relative}".lstrip("/"))
    return f"{name}://{bucket}{path}{mark}{query}"


def parent(path: str) -> str:
    if host_of(path):
        path = path.partition("?")[0]
    return path.rstrip("/").rpartition("/")[0] or "/"


def fetch(
    path: str, known_version: str | None, limit: int, reserve: Reserve, web: WebRules = DEFAULT_WEB_RULES
) -> Fetched:
    """Reads a row's image, of at most `limit` bytes, in one request, unless it is still at `known_version`.

    `NotFound`, `Forbidden`, `TooLarge` and `rows.Unusable` are faults of the row. Any other `StorageError` is
    the job's. Only this function keeps to `web`: the others take a URL for one that the user typed.
    """
    return _system(path).fetch(path, known_version, limit, reserve, web)


def redirect_target(version: str) -> str:
    """Stands for the address that a fetch was redirected to. Empty if it was not."""
    return version.partition(" ")[0] if version.startswith("@") else ""


def read(path: str, start: int = 0, length: int | None = None) -> bytes:
    return _system(path).read(path, start, length)


def open_read(path: str) -> BinaryIO:
    """A buffered, seekable stream of one version of a file."""
    return _system(path).open_read(path)


def checksum(path: str) -> int:
    """A file's CRC32C, which is not downloaded if its storage keeps one."""
    if (stored := _system(path).stored_checksum(path)) is not None:
        return stored
    crc = 0
    with open_read(path) as file:
        while chunk := file.read(1 << 20):
            crc = google_crc32c.extend(crc, chunk)
    return crc


def create(path: str) -> AbstractContextManager[BinaryIO]:
    """A file to write, which appears at `path` whole when the block ends, or not at all."""
    return _system(path).create(path)


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def copy(source: str, target: str) -> None:
    with open_read(source) as reader, create(target) as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)


def move(source: str, target: str, version: str | None = None) -> None:
    """Replaces `target`, in the same bucket or disk. Raises `NotFound` if `source` is gone or, where a
    `version` from `find` is given, is no longer that one; and only then.
    """
    _system(source).move(source, target, version)


def delete(path: str, version: str | None = None) -> None:
    """Removes a file if it is there and, where a `version` from `find` is given, is still that one."""
    # Asked first as well, since a disk has no precondition and some servers ignore it.
    if version is None or ((entry := find(path)) and coarse(entry.version) == coarse(version)):
        _system(path).delete(path, version)


def delete_all(paths: Iterable[str]) -> None:
    with ThreadPoolExecutor(16) as pool:
        for some in chunked(paths, 1000):
            list((pool.map if is_shared(some[0]) else map)(delete, some))


def delete_tree(folder: str) -> None:
    if is_shared(folder):
        delete_all(entry.path for entry in walk(folder))
    else:
        shutil.rmtree(folder, ignore_errors=True)


def delete_empty_folders(folder: str) -> None:
    """Deletes the empty folders below `folder`, and then that one if it is empty. Only a disk has any."""
    for inner, _, _ in () if is_shared(folder) else os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(inner)


def find(path: str) -> FileInfo | None:
    """The file at `path`; None if there is none, or a folder."""
    return _system(path).find(path)


def exists(path: str) -> bool:
    return find(path) is not None


def children(folder: str, prefix: str = "") -> Iterator[FileInfo]:
    """The files and folders directly in `folder` whose names start with `prefix`, in no set order."""
    return _system(folder).children(folder, prefix)


def walk(folder: str) -> Iterator[FileInfo]:
    """Every file below `folder`, in no set order. A link back to a folder above is not followed."""
    return _system(folder).walk(folder)


def iglob(pattern: str) -> Iterator[str]:
    """The files that match an absolute pattern with `*`, `?` or `[]`, as they are found."""
    wildcard = re.search(r"[*?[]", pattern)
    if not wildcard or host_of(pattern):
        return filter(exists, [pattern])
    folder, _, prefix = pattern[: wildcard.start()].rpartition("/")
    if folder.endswith(":/"):  # buckets are not listed
        return iter(())
    return _matches(folder + "/", prefix, *pattern[len(folder) + 1 :].split("/"))


def _matches(folder: str, prefix: str, step: str, *later: str) -> Iterator[str]:
    for entry in children(folder, prefix):
        hidden = entry.name.startswith(".") and not step.startswith(".")
        if entry.is_folder == bool(later) and not hidden and fnmatch.fnmatchcase(entry.name, step):
            yield from _matches(entry.path, "", *later) if later else [entry.path]


def glob(pattern: str) -> list[str]:
    return sorted(iglob(pattern))
