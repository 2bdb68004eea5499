"""Bytes as text: in the encoding that a byte-order mark names, or else in --encoding or UTF-8."""

import codecs
import contextlib
import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from typing import Any

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.packed import reading

LONGEST_ROW = 1 << 20  # characters
TOO_LONG = f"the row has more than {LONGEST_ROW:,} characters"
_BLOCK = 1 << 17
_UNDECODED = re.compile("[\udc80-\udcff]")  # what surrogateescape makes of a wrong byte
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet or an archive. Save it as CSV",
    (b"\xff\xd8\xff", b"\x89PNG"): "an image. Name its folder, or a manifest that lists it",
    (b"\x93NUMPY",): "a bare NumPy array. Save it with numpy.savez(FILE, images=..., labels=...)",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never opened",
    (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a"): (
        "compressed in a format that is not read. Unpack it, or use gzip or zip"
    ),
}


Opener = Callable[[], AbstractContextManager[Any]]  # gives a buffered stream of a file's bytes


class LongLine(str):
    """Stands for a line that is over the limit: its start, or one quote if it opens or closes a cell."""


def check_encoding(name: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise InputError(
            f"--encoding {name} is not a text encoding. Give its Python name, such as shift_jis or cp1251."
        ) from None


def encoding_of(head: bytes, encoding: str | None) -> str:
    """The encoding of a file that starts with `head`. A byte-order mark overrules --encoding."""
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), encoding or "utf-8")


def _check_is_text(path: str, head: bytes, encoding: str) -> None:
    for starts, what in _NOT_TEXT.items():
        if head.startswith(starts):
            raise InputError(f"{path} is {what}.")
    if encoding == "utf-8" and head.rstrip(b"\0").count(0) > len(head) / 50 + 1:
        raise InputError(
            f"{path} is not a text file, nor any other kind of input: see docs/inputs.md. If it is UTF-16 "
            "with no byte-order mark, give --encoding utf-16-le or utf-16-be."
        )


def _first_wrong_line(opened: Opener, encoding: str) -> int:
    number = 1
    with opened() as stream, contextlib.suppress(UnicodeError):
        for line in io.TextIOWrapper(stream, encoding, "surrogateescape"):
            if _UNDECODED.search(line):
                break
            number += 1
    return number


@contextlib.contextmanager
def decoding(opened: Opener, path: str, encoding: str | None, start: int = 0) -> Iterator[io.TextIOWrapper]:
    """The text of the file that `opened` gives, from byte `start`."""
    try:
        with opened() as stream:
            used = encoding_of(head := stream.peek(1024)[:1024], encoding)
            _check_is_text(path, head, used)
            if start:
                stream.seek(start)
            try:
                yield io.TextIOWrapper(stream, used)
            except UnicodeError:
                raise InputError(
                    f"{path}, line {_first_wrong_line(opened, used):,}, is not in "
                    f"{used.removesuffix('-sig')}. Give the file's encoding with --encoding: Excel's usual "
                    "one is cp1252, and others are cp1251, shift_jis and gbk. Or save it as UTF-8."
                ) from None
    except (storage.NotFound, storage.Forbidden) as error:
        raise InputError(str(error)) from error


def open_text(
    path: str, encoding: str | None = None, content: bytes | None = None, start: int = 0
) -> AbstractContextManager[io.TextIOWrapper]:
    """A file's text. It may be gzipped. `content` is its bytes, if they were read."""
    return decoding(lambda: reading(path, content), path, encoding, start)


def _skip_long_line(start: str, text: io.TextIOWrapper, ended: bool) -> LongLine:
    quotes = start.count('"')
    while not ended and (more := text.readline(_BLOCK)):
        quotes, ended = quotes + more.count('"'), more.endswith("\n")
    return LongLine('"' if quotes % 2 else start[:200].replace('"', ""))


def read_lines(
    path: str, encoding: str | None = None, content: bytes | None = None, start: int = 0
) -> Generator[str, None, None]:
    """Streams the lines of `open_text`, without their ends."""
    with open_text(path, encoding, content, start) as text:
        while block := text.read(_BLOCK):
            block += text.readline(LONGEST_ROW + 1)
            lines = block.removesuffix("\n").split("\n")
            # Files that were joined keep their byte-order marks; DOS ends a file with Ctrl-Z.
            if "\ufeff" in block or "\x1a" in block or "\0" in block:
                lines = [line.rstrip("\x1a\0").lstrip("\ufeff") for line in lines]
            if len(lines[-1]) > LONGEST_ROW:
                lines[-1] = _skip_long_line(lines[-1], text, block.endswith("\n"))
            yield from lines
