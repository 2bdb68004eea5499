"""Lines of a text file, however it was saved."""

import codecs
import io
import re
from collections.abc import Generator

import chardetng_py

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.packed import reading

LONGEST_ROW = 1 << 20  # characters
TOO_LONG = f"the row has more than {LONGEST_ROW:,} characters"
_BLOCK = 1 << 17
_UNDECODED = re.compile("[\udc80-\udcff]")
# What Windows-1252 makes of Mac, DOS, Japanese or Russian text that is too short for the detector.
_GARBLED = re.compile(r"[\ufffd‚ƒˆ˜]|[a-z][„ŠŽŒŸ]|\w[„ŠŽŒŸ][a-z]|\b[À-ÿ]{3,}\b")
_BALTIC = ("cp1257", "ISO-8859-4")  # the detector's guess for a lone "château" or "naïve"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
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


class LongLine(str):
    """Stands for a line that is over the limit: its start, or one quote if it opens or closes a cell."""


def check_encoding(name: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise InputError(
            f"--encoding {name} is not a text encoding. Give its Python name, such as shift_jis or cp1251."
        ) from None


def unicode_form(head: bytes) -> str | None:
    """The encoding that a byte-order mark names, or UTF-16 if every other byte is zero."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    wide = max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8
    unmarked = ("utf-16-be" if even > odd else "utf-16-le") if wide else None
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), unmarked)


def _check_is_text(path: str, head: bytes) -> None:
    for starts, what in _NOT_TEXT.items():
        if head.startswith(starts):
            raise InputError(f"{path} is {what}.")
    if not unicode_form(head) and head.rstrip(b"\0").count(0) > len(head) / 50 + 1:
        raise InputError(f"{path} is not a text file, nor any other kind of input. See docs/inputs.md.")


def guess_encoding(text: bytes) -> str:
    return chardetng_py.detect(text).replace("windows-", "cp")


def _check_is_windows_1252(path: str, lines: list[str]) -> str:
    """Gives a line to show. Any other encoding must be named, since a wrong guess would garble labels."""
    sample = "\n".join(filter(_UNDECODED.search, lines)).encode(errors="surrogateescape")
    guess, western = guess_encoding(sample), sample.decode("cp1252", "replace")
    if guess in _BALTIC and len({byte for byte in sample if byte > 127}) == 1:
        guess = "cp1252"
    guessed = sample.decode(guess, "replace")
    example = repr(guessed.partition("\n")[0][:80])
    if guessed != western:
        raise InputError(
            f"{path} is not UTF-8. If {example} reads right, give --encoding {guess}; if not, give its "
            "real encoding, such as --encoding cp1252."
        )
    if _GARBLED.search(western):
        raise InputError(
            f"{path} is not UTF-8, and as Windows-1252 it looks garbled. Give its encoding, such as "
            "--encoding mac_roman, cp850, cp1251, shift_jis or cp1252."
        )
    return example


def _as_windows_1252(line: str) -> str:
    return line.encode(errors="surrogateescape").decode("cp1252", "replace")


def _skip_long_line(start: str, text: io.TextIOWrapper, ended: bool) -> LongLine:
    quotes = start.count('"')
    while not ended and (more := text.readline(_BLOCK)):
        quotes, ended = quotes + more.count('"'), more.endswith("\n")
    return LongLine('"' if quotes % 2 else start[:200].replace('"', ""))


def read_lines(
    path: str,
    encoding: str | None = None,
    warnings: set[str] | None = None,
    start: int = 0,
    content: bytes | None = None,
) -> Generator[str, None, None]:
    """Streams a file's lines from byte `start`, without their ends. The file may be gzipped."""
    example = None
    try:
        with reading(path, content) as stream:
            marked = None
            if start:
                stream.seek(start)
            else:
                _check_is_text(path, head := stream.peek(1024)[:1024])
                marked = unicode_form(head)
            used = marked or encoding or "utf-8"
            text = io.TextIOWrapper(stream, used, "surrogateescape")
            while block := text.read(_BLOCK):
                block += text.readline(LONGEST_ROW + 1)
                lines = block.removesuffix("\n").split("\n")
                if not block.isascii() and _UNDECODED.search(block):
                    if encoding or used != "utf-8":
                        raise InputError(f"{path} is not all in {used}. Give the right --encoding.")
                    example = example or _check_is_windows_1252(path, lines)
                    if warnings is not None:
                        shown = (
                            "that" if start else example
                        )  # one warning serves all of a file's later ranges
                        warnings.add(
                            f"{path} was read as Windows-1252. If {shown} is wrong, give --encoding."
                        )
                    lines = [_as_windows_1252(line) if _UNDECODED.search(line) else line for line in lines]
                # Files that were joined keep their byte-order marks; DOS ends a file with Ctrl-Z.
                if "\ufeff" in block or "\x1a" in block or "\0" in block:
                    lines = [line.rstrip("\x1a\0").lstrip("\ufeff") for line in lines]
                if len(lines[-1]) > LONGEST_ROW:
                    lines[-1] = _skip_long_line(lines[-1], text, block.endswith("\n"))
                yield from lines
    except (storage.NotFound, storage.Forbidden) as error:
        raise InputError(str(error)) from error
