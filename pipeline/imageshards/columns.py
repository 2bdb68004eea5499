"""The types of kept columns: bool, int64, float64, string, bytes, or list<one of those>."""

import json
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from imageshards.errors import InputError
from imageshards.rows import Value

Cells = tuple[tuple[str, Value], ...]
# What stands for a missing value where there is no None: in a batch, and inside a TFRecord's list.
MISSING = {"bool": False, "int64": 0, "float64": math.nan, "string": "", "bytes": b""}
_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string", bytes: "bytes", type(None): ""}
# Only as a program writes numbers: "007" and "+44" are text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]{1,2})?|-?[1-9][eE][-+][0-9]{2}")
_OWN_NAMES = {"image_uri", "label", "labels", "label_ids", "embedding", "image", "image_raw"}
MODEL_LABELLED = "model_labelled"
ORIGINAL_SIZE = ("original_width", "original_height")
IMAGE_SIDES = ("height", "width", "depth")
_LONG = "long"  # an int64 that a float cannot hold. No record has this type
_KEEP_TYPE = "Fix the value, or change the column's type in a run on the whole input, without --append."


def element_type(kind: str) -> str | None:
    """The type of a list's values. None for any other type."""
    return kind[5:-1] if kind.startswith("list<") else None


def common_type(one: str, other: str) -> str:
    """The type that holds both. The empty type is that of a missing value."""
    if one == other or not one or not other:
        return one or other
    first, second = element_type(one), element_type(other)
    if first is not None and second is not None:
        return f"list<{common_type(first, second)}>"
    both = {one, other}
    return "float64" if both == {"int64", "float64"} else _LONG if both == {"int64", _LONG} else "string"


def type_of(value: Value, untyped: bool = False) -> str:
    """If `untyped`, the value is a cell of text, which may spell a number."""
    if isinstance(value, tuple):
        kind = ""
        for element in value:
            kind = common_type(kind, type_of(element))
        return f"list<{kind}>"
    if untyped and isinstance(value, str):
        if not _INTEGER.fullmatch(value):
            return "float64" if _FLOAT.fullmatch(value) else "string" if value else ""
        value = int(value)
    if isinstance(value, int) and abs(value) > 1 << 53:
        return _LONG if -(1 << 63) <= value < 1 << 63 else "string"
    return _TYPES[type(value)]


def converted(value: Any, kind: str) -> Any:
    if value is None or (value == "" and kind != "string"):
        return None
    if (element := element_type(kind)) is not None:
        return tuple(converted(one, element) for one in value)
    if kind == "string":
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
        return text.encode(errors="backslashreplace").decode()
    return int(value) if kind == "int64" else float(value) if kind == "float64" else value


@dataclass(frozen=True)
class KeptColumn:
    source: str  # its name in the input
    name: str  # its name in the records
    type: str


def kept_columns(
    types: Mapping[str, str], reserved: Collection[str], earlier: Mapping[str, str]
) -> tuple[KeptColumn, ...]:
    """The records' columns: those of a data set that is appended to, then the others by name.

    A reserved name gets `input_` in front.
    """
    columns = {name: KeptColumn(name, name, kind) for name, kind in earlier.items()}
    for source, kind in sorted(types.items()):
        name = source
        while name in _OWN_NAMES or name in reserved or (name != source and name in types):
            name = f"input_{name}"
        had = earlier.get(name, "")
        kind = common_type(kind, had).replace("<>", "<string>").replace(_LONG, "int64")
        if had and kind not in (had, had.replace("int64", "float64")):
            raise InputError(
                f"The data set's column {name!r} is of type {had}, and the input has a value that does not "
                f"fit: the stored ones would become text. {_KEEP_TYPE}"
            )
        columns[name] = KeptColumn(source, name, kind or "string")
    return tuple(columns.values())


def values_of(cells: Cells, columns: Collection[KeptColumn]) -> Cells:
    """The cells are named as the input names them, or as the records do."""
    found, values = dict(cells), []
    for column in columns:
        value = converted(found.get(column.source, found.get(column.name)), column.type)
        is_flag = column.name == MODEL_LABELLED and column.type == "bool"
        values.append((column.name, bool(value) if is_flag else value))
    return tuple(values)


def check_unchanged(uri: str, stored: Mapping[str, Value], columns: Collection[KeptColumn]) -> None:
    """A column of whole numbers may become one of floats only if that changes none of them."""
    for column in columns:
        if "float64" in column.type and _LONG in type_of(value := stored.get(column.name)):
            raise InputError(
                f"The input has a fraction in the column {column.name!r}, and as a float the value {value!r} "
                f"of {uri} would change. {_KEEP_TYPE}"
            )
