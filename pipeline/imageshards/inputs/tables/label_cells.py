"""The labels in a cell, as people, pandas and NumPy write them."""

import ast
import contextlib
import json
import math
import re

from imageshards.rows import Unusable

_NUMBER = r"-?\d+(?:\.\d*)?(?:e[+-]\d+)?"
_QUOTED = r"""[bu]?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|{_NUMBER})\)?")
_ITEMS = rf"\s*+(?:{_ITEM.pattern}(?:[\s,]++|(?=[\])}}])))*+"
# In round brackets only quoted items or a comma make a list: "(1)" is a label.
_LIST = re.compile(rf"\[{_ITEMS}\]|\{{{_ITEMS}\}}|\((?=\)|.*['\",]){_ITEMS}\)|set\(\)", re.DOTALL)
_BARE_LIST = re.compile(r"\[[^\[\]]+,[^\[\]]+\]|\{[^{}:]+,[^{}:]+\}")
_WRAPPED = re.compile(r"(?:tensor|array)\((.+?)(?:, dtype=[^()]+)?\)", re.DOTALL)
_LINE_BREAK = re.compile(r"\s*[\r\n]\s*")
_ON = re.compile(r"1(?:[.,]0*)?(?:e\+00)?|true|yes|x", re.IGNORECASE)
_OFF = re.compile(r"(?:0|-1)(?:[.,]0*)?(?:e\+00)?|false|no|nan|", re.IGNORECASE)
_BITS = re.compile(r"[01](?:,[01]){2,}")  # as PaddleClas writes them. "1,0" may be a number
_CHOICES = re.compile(r'\{"choices": ?(\[.*\])\}', re.DOTALL)  # as Label Studio writes several
_STRUCTURE = re.compile(r"""\[?\s*\{\s*(["']).{0,200}?\1\s*:""")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+,(?!\d{3}$)|0,)\d+", re.ASCII)  # 1,200 may be twelve hundred
_NO_NUMBER = {"", "nan", "na", "<na>", "n/a", "#n/a", "null", "none"}
STRUCTURE = '{"...": ...}'  # stands for an object, whose text may be megabytes long


def is_structure(cell: str) -> bool:
    return cell[:1] in "[{" and bool(_STRUCTURE.match(cell)) and not _CHOICES.fullmatch(cell)


def as_target(name: str, value: object) -> float | None:
    """None for an empty cell. Raises `Unusable` for anything else that is not one finite number."""
    text = as_text(value)
    if text.lower() in _NO_NUMBER:
        return None
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if _PLAIN_NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    raise Unusable("malformed_row", f"the target {name!r} is {text[:80]!r}, not a number such as 1200.5")


def as_text(value: object) -> str:
    """A typed value as a manifest would spell it."""
    if isinstance(value, str):  # JSON may hold half of a surrogate pair, which no file can store
        return value.strip() if value.isascii() else value.encode(errors="replace").decode().strip()
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, dict):
        return json.dumps(value, default=str) if list(value) == ["choices"] else STRUCTURE
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def one_line(label: str) -> str:
    """labels.txt has one label a line. Fixed-width exports pad a label with NULs."""
    return _LINE_BREAK.sub(" ", label).replace("\0", "").strip()


def listed(cell: str) -> list[str] | None:
    """The items of a cell such as ['cat', 'dog'] or [1 2]. None if it is no list."""
    if _BITS.fullmatch(cell):
        return cell.split(",")
    choices = _CHOICES.fullmatch(cell)
    if choices:
        with contextlib.suppress(ValueError, RecursionError):
            return list(map(as_text, json.loads(choices[1])))
    wrapped = _WRAPPED.fullmatch(cell)
    cell = wrapped[1] if wrapped else cell
    if _LIST.fullmatch(cell) or (wrapped and _ITEM.fullmatch(cell)):
        try:
            return [as_text(ast.literal_eval(i)) if i[-1] in "'\"" else i for i in _ITEM.findall(cell)]
        except (SyntaxError, ValueError):
            return None
    return [item.strip(" \"'") for item in cell[1:-1].split(",")] if _BARE_LIST.fullmatch(cell) else None


def indicator(cell: str) -> bool | None:
    """Whether a cell of an indicator column gives its label. None if it is neither a yes nor a no."""
    return True if _ON.fullmatch(cell) else False if _OFF.fullmatch(cell) else None


def is_bit(cell: str) -> bool:
    return bool(re.fullmatch(r"[01](?:[.,]0*)?(?:e\+00)?|true|false", cell, re.IGNORECASE))
