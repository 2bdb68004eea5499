"""`train`, `predict` and `export` replace only what they wrote themselves, and only if it is unchanged.

Each leaves a receipt with its files' checksums: a hidden file in its folder, or beside its file.
"""

import json
import os
from collections.abc import Iterable

from imageshards import storage
from imageshards.errors import InputError

_RECEIPT = ".imageshards"
_WAYS_OUT = "Name another, or give --overwrite."


def _checksums_in(receipt: str) -> dict[str, int]:
    try:
        return dict(json.loads(storage.read(receipt)))
    except (storage.NotFound, ValueError, TypeError):
        return {}


def _check_unchanged(folder: str, checksums: dict[str, int]) -> None:
    for name, checksum in checksums.items():
        if storage.exists(path := storage.join(folder, name)) and storage.checksum(path) != checksum:
            raise InputError(f"{path} has changed since imageshards wrote it. {_WAYS_OUT}")


def _receipt_of(path: str) -> tuple[str, str]:
    """The path of a file's receipt, and the file's name."""
    name = path.rpartition("/")[2]
    return storage.join(storage.parent(path), f".{name}{_RECEIPT}"), name


def _write_receipt(receipt: str, names: Iterable[str]) -> None:
    checksums = {name: storage.checksum(storage.join(storage.parent(receipt), name)) for name in names}
    storage.write(receipt, json.dumps(checksums).encode())


def check_file(path: str, overwrite: bool) -> bool:
    """Raises unless it may be written. Returns whether a file will be replaced."""
    if path.endswith("/") or next(storage.children(path), None) or os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file.")
    there = storage.find(path)
    if there and there.size and not overwrite:
        receipt, name = _receipt_of(path)
        if name not in (checksums := _checksums_in(receipt)):
            raise InputError(f"{path} is there already, and may be another program's. {_WAYS_OUT}")
        _check_unchanged(storage.parent(path), checksums)
    storage.check_writable(storage.parent(path))
    return bool(there and there.size)


def check_folder(folder: str, mark: str, overwrite: bool) -> bool:
    """As `check_file`. `mark` is a file that this command, and no other of ours, writes there."""
    if storage.exists(folder):
        raise InputError(f"{folder} is a file. Name a new or empty folder.")
    if next(storage.children(folder), None) and not overwrite:
        if mark not in (checksums := _checksums_in(storage.join(folder, _RECEIPT))):
            raise InputError(f"{folder} is not empty, and its files may be another program's. {_WAYS_OUT}")
        _check_unchanged(folder, checksums)
    storage.check_writable(folder)
    return storage.exists(storage.join(folder, mark))


def note_file(path: str) -> None:
    receipt, name = _receipt_of(path)
    _write_receipt(receipt, [name])


def note_folder(folder: str, names: Iterable[str]) -> None:
    _write_receipt(storage.join(folder, _RECEIPT), names)
