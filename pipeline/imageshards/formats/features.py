"""The features of a `tf.train.Example`, encoded directly: no TensorFlow, and no Python for each float."""

import functools
from typing import Any

import numpy as np

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@functools.lru_cache(4096)
def head(field: int, length: int) -> bytes:
    return bytes((field << 3 | 2, length)) if length < 0x80 else bytes([field << 3 | 2]) + _varint(length)


def _feature(name: str, kind: int, *values: bytes) -> bytes:
    """Numbers come packed, as one value."""
    parts = [part for value in values for part in (head(1, len(value)), value)]
    # From the inside out, so that a large value is copied once.
    length, key = sum(map(len, parts)), name.encode()
    start = head(kind, length)
    start = head(1, len(key)) + key + head(2, len(start) + length) + start
    return b"".join([head(1, len(start) + length), start, *parts])


@functools.lru_cache(4096)
def integers(name: str, values: tuple[int, ...]) -> bytes:
    return _feature(name, _INT64_LIST, b"".join([_varint(value % (1 << 64)) for value in values]))


def floats(name: str, values: Any) -> bytes:
    return _feature(name, _FLOAT_LIST, np.asarray(values, "<f4").tobytes())


def strings(name: str, *values: bytes) -> bytes:
    return _feature(name, _BYTES_LIST, *values)
