"""Whether a data set's class masks are black and white, ids or colours, and what their classes are called."""

import contextlib
import csv
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from more_itertools import chunked

from imageshards.errors import InputError
from imageshards.images import masks
from imageshards.inputs.tables.columns import plain
from imageshards.inputs.tables.label_cells import one_line
from imageshards.inputs.trees.tree import Tree, base_of
from imageshards.rows import MaskFile, Unusable

Colour = tuple[int, ...]
_CLASS_LIST = re.compile(
    r"(?i)labelmap\.(txt|csv)|(class_names|classes|labels|label_colou?rs)\.txt|_classes\.csv|.*class_dict.*\.csv"
)
_NO_CLASS = re.compile(r"(?i)_*(ignored?|void|unlabell?ed|border|boundary)_*")
_MASKS_LOOKED_AT, _MOST_TRIED = 16, 400  # masks that are all black tell nothing
_LEAST_GREY_LEVEL = 50


@dataclass(frozen=True)
class MaskKind:
    file: MaskFile  # with no row
    classes: tuple[str, ...] = ()  # by id
    class_list: str = ""  # the name of the file that they come from


class _ClassLine(NamedTuple):
    name: str
    number: int | None = None
    colour: Colour = ()


def _parts(cell: str) -> list[str]:
    """A colour may be one cell, as (0, 128, 0) is."""
    return cell.split(",") if re.fullmatch(r"[\d\s,()\[\]]+", cell) else [cell]


def _class_line(line: str, header: list[str]) -> _ClassLine:
    """A name with an id, a colour, both or neither, before or after it."""
    line = re.sub(r"#([0-9a-fA-F]{6})\b", lambda found: ",".join(map(str, bytes.fromhex(found[1]))), line)
    delimiter = max(",;\t", key=line.count)
    cells = next(csv.reader([line if '"' in line else line.replace(":", delimiter)], delimiter=delimiter))
    cells = [part.strip(" ()[]").removesuffix(".0") for cell in cells for part in _parts(cell)]
    if spaced := re.fullmatch(r"((?:\d+ +)+)(\D.*)|(\D[^,;:\t]*?)((?: +\d+){3})", line.replace("\t", " ")):
        cells = [*(spaced[1] or spaced[4]).split(), spaced[2] or spaced[3]]
    numbers, words = [int(c) for c in cells if c.isdecimal()], [c for c in cells if c and not c.isdecimal()]
    if not words or len(numbers) not in (1, 3, 4) or max(numbers) > masks.IGNORED:
        return _ClassLine(line)
    initials = [name[:1] for name in header if name in ("r", "g", "b", "red", "green", "blue")]
    colour = tuple(numbers[-3:][:: -1 if initials == ["b", "g", "r"] else 1]) if len(numbers) > 1 else ()
    return _ClassLine(one_line(words[0]), None if len(numbers) == 3 else numbers[0], colour)


def _classes_in(tree: Tree, name: str) -> tuple[list[str], list[Colour]]:
    """The names by id, and the colours if it gives any."""
    lines = [line.strip() for line in tree.lines(name) if line.strip()[:1] not in ("", "#")]
    has_header = name.endswith(".csv") and bool(lines) and not re.search(r"\d", lines[0])
    header = list(map(plain, re.split("[,;\t]", lines.pop(0)))) if has_header else []
    found = [_class_line(line, header) for line in lines if line != "__ignore__"]
    if any(one.colour for one in found) and (odd := [one.name for one in found if not one.colour]):
        raise InputError(f"{tree.path_of(name)} gives no colour from 0 to 255 on the line {odd[0][:80]!r}.")
    is_numbered = bool(found) and all(one.number is not None for one in found)
    if is_numbered and any(
        one.number == masks.IGNORED and not _NO_CLASS.fullmatch(one.name) for one in found
    ):
        # White is a class here, so the numbers are shades of grey and no ids.
        return [one.name for one in found], [one.colour or (one.number or 0,) * 3 for one in found]
    by_id = {one.number or 0: one for one in found} if is_numbered else dict(enumerate(found))
    by_id.pop(masks.IGNORED, None)
    listed = [by_id.get(number, _ClassLine("")) for number in range(max(by_id, default=-1) + 1)]
    has_colours = all(one.colour for one in found)
    return [one.name for one in listed], [one.colour for one in listed if has_colours]


class _MaskFacts(NamedTuple):
    """What one mask shows."""

    name: str
    colours: frozenset[Colour]
    ids: frozenset[int] | None  # its grey values or palette indexes. None if it is in colour
    is_black_and_white: bool
    is_lossy: bool


def _look(name: str, data: bytes) -> _MaskFacts | None:
    with contextlib.suppress(Unusable):
        colours, values, is_lossy = masks.colours_in(data), masks.values_in(data), masks.is_lossy(data)
        return _MaskFacts(
            name,
            frozenset(masks.distinct_colours(colours)),
            frozenset(np.unique_values(values).tolist()) if values.ndim == 2 else None,
            colours.max() > 127 and masks.is_black_and_white(colours, is_lossy),
            is_lossy,
        )
    return None


def _looks(tree: Tree, names: Sequence[str]) -> list[_MaskFacts]:
    tried = random.Random(0).sample(sorted(names), min(len(names), _MOST_TRIED))
    contents = (pair for some in chunked(tried, _MASKS_LOOKED_AT) for pair in tree.read_each(some))
    looks = (look for name, data in contents if (look := _look(name, data)))
    return list(
        islice((look for look in looks if look.colours != {masks.BLACK} or look.ids != {0}), _MASKS_LOOKED_AT)
    )


def _needs_colours(tree: Tree, look: _MaskFacts, what: str) -> InputError:
    return InputError(
        f"{tree.path_of(look.name)} has {what}, and nothing says which class each is. Put a class_dict.csv "
        f"in {tree.spelled}, with the header name,r,g,b and a line for each class, such as "
        f"road,{','.join(map(str, max(look.colours)))}."
    )


def _without_a_table(tree: Tree, looks: list[_MaskFacts], classes: list[str]) -> tuple[MaskFile, list[str]]:
    colours = frozenset[Colour]().union(*(look.colours for look in looks))
    if coloured := [look for look in looks if look.ids is None]:
        if len(colours - {masks.BLACK}) > 1 or len(classes) > 2:
            raise _needs_colours(tree, coloured[0], "colours")
        return MaskFile(None, colours=(masks.BLACK, *(colours - {masks.BLACK}))), _two(classes)
    ids = frozenset[int]().union(*(look.ids or () for look in looks)) - {0}
    are_shades = len(ids) > 1 and masks.IGNORED in ids and min(ids) >= _LEAST_GREY_LEVEL
    if are_shades and len(classes) <= min(ids) and not tree.settings.input_dict:
        raise _needs_colours(tree, looks[0], "shades of grey up to white")
    return MaskFile(None), classes


def _two(classes: list[str]) -> list[str]:
    return classes if len(classes) == 2 else ["background", *(classes or ["object"])]


def _decide(
    tree: Tree, looks: list[_MaskFacts], classes: list[str], table: list[Colour]
) -> tuple[MaskFile, list[str]]:
    telling = [look for look in looks if look.is_black_and_white or not (look.ids and look.ids <= {0, 1})]
    is_binary = not looks or 2 * sum(look.is_black_and_white for look in telling) > len(telling)
    if is_binary and len(classes) <= 2 and set(table) in (set(), {masks.BLACK, masks.WHITE}):
        return MaskFile(None, True, tuple(table)), _two(classes)
    lossy = [look.name for look in looks if look.is_lossy]
    if 2 * len(lossy) > len(looks):
        raise InputError(
            f"{tree.path_of(lossy[0])} is a JPEG file, which blurs classes. Export masks as PNG."
        )
    if not table:
        return _without_a_table(tree, looks, classes)
    # A table of colours may also come with masks of ids, for drawing them.
    fitting = [look for look in looks if look.ids is None or look.colours <= {*table, masks.VOC_BORDER}]
    are_colours = len(fitting) == len(looks) or any(look.ids is None for look in looks)
    return MaskFile(None, colours=tuple(table) * are_colours), classes


def kind_of_masks(tree: Tree, names: Sequence[str]) -> MaskKind:
    """Decides once, from some of the masks `names`, for all of them."""
    lists = (name for name in tree.survey if _CLASS_LIST.fullmatch(base_of(name)) and name.count("/") < 2)
    read = {name: _classes_in(tree, name) for name in lists}
    class_list = max(read, key=lambda name: bool(read[name][1]), default="")
    file, classes = _decide(tree, _looks(tree, names), *read.get(class_list, ([], [])))
    return MaskKind(file, tuple(classes), base_of(class_list))
