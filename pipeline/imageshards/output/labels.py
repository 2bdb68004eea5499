"""Label names and their ids, and warnings for labels that cannot be what the user meant."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from imageshards.output.summary import Split
from imageshards.rows import composed

_LARGEST_OWN_ID = 99_999
MOST_USUAL_CLASSES = 22_000  # ImageNet-21k has fewer
_HEADING = re.compile(r"(labels?|class(es)?|categor(y|ies))([ _]?names?)?:?|names?", re.IGNORECASE)
_FLOAT = re.compile(r"-?[0-9]{1,18}(\.[0-9]{0,30}(e\+[01][0-9])?|,00?)")
_BLANK = re.compile(r"-1|nan|NaN|NA|<NA>|#?N/A|null|NULL|None")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())


def _loose(name: str) -> str:
    """The name without what people vary by accident: case, width, spacing, invisible marks and a last full
    stop.
    """
    visible = "".join(letter for letter in _folded(_whole(name)) if unicodedata.category(letter) != "Cf")
    return " ".join(visible.split()).rstrip(".。") or name


def _whole(name: str) -> str:
    """A whole number without the fraction that pandas and NumPy give it."""
    if not _FLOAT.fullmatch(name):
        return name
    number = Decimal(name.replace(",", "."))
    return str(int(number)) if number == int(number) else name


def _number(name: str) -> int | None:
    whole = name.isascii() and name.isdigit() and len(name) < 20 and int(name) <= _LARGEST_OWN_ID
    return int(name) if whole else None


def _blanks(names: Collection[str]) -> set[str]:
    """The labels that stand for none, which they do only among numbers. -1 and 1 alone are two classes."""
    blanks = {name for name in names if _BLANK.fullmatch(_whole(name))}
    numbers = {_whole(name) for name in names if name not in blanks}
    if not all(number.isdecimal() for number in numbers):
        return set()
    minus = {name for name in blanks if _whole(name) == "-1"}
    return blanks - minus if numbers == {"1"} else blanks if numbers else minus


def _one_spelling(names: set[str], earlier: Collection[str]) -> set[str]:
    """Reads 1.0 as 1 if all the labels are whole numbers, or if both are there."""
    every = {*names, *earlier}
    if all(_whole(name).removeprefix("-").isdecimal() for name in every):
        return set(map(_whole, names))
    return {_whole(name) if _whole(name) in every else name for name in names}


def _natural(name: str) -> tuple[list[tuple[int, str] | str], str]:
    # Numbers are compared by length, then as text, so that no length is too great.
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(parts)], name


class Labels:
    def __init__(self, names: Sequence[str], from_dictionary: bool, blanks: Collection[str] = ()) -> None:
        self.names = tuple(names)
        self._blanks = frozenset(blanks)
        self._from_dictionary = from_dictionary
        # Of a name that is listed twice the last line counts, as in the 2017 recipe.
        self._ids = {name: number for number, name in enumerate(names) if name}
        self._composed = {composed(name): number for name, number in self._ids.items()}
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in self._ids:
            self._alike[_loose(name)].append(name)
        self._numbers_are_ids = all(_number(name) in (None, i) for i, name in enumerate(names))

    @classmethod
    def found(cls, seen: Iterable[str], earlier: Sequence[str] = ()) -> "Labels":
        """Numbers the labels seen in the data. The `earlier` ones keep their ids."""
        seen, known = set(map(composed, seen)), set(map(composed, earlier))
        blanks = _blanks(seen | known) - known
        seen = _one_spelling(seen - blanks - known, known) | (seen & known)
        new = seen - known - set(map(_whole, known))
        own = {number: name for name in new if (number := _number(name)) is not None}
        too_sparse = max(own, default=0) > max(MOST_USUAL_CLASSES, 100 * len(seen), len(earlier))
        if (
            not too_sparse
            and len(own) == len(new)
            and all(_number(name) == i for i, name in enumerate(earlier))
        ):
            # A gap is filled with its own number, which a later spelling such as "07" may take over.
            names = [*earlier, *map(str, range(len(earlier), max(own, default=-1) + 1))]
            used = {_number(name) for name in seen if name not in new}
            if not used & own.keys():
                return cls([own.get(i, name) for i, name in enumerate(names)], False, blanks)
        return cls([*earlier, *sorted(new, key=_natural)], False, blanks)

    def id_of(self, name: str, numbered: bool = False) -> int | None:
        """None for an unknown label. If `numbered`, a number that names no entry is itself an id."""
        if name in self._ids:
            return self._ids[name]
        if composed(name) in self._composed:
            return self._composed[composed(name)]
        alike = self._alike.get(_loose(name), [])
        if len(alike) > 1:
            alike = [other for other in alike if _folded(other) == _folded(_whole(name))]
        if len(alike) == 1:
            return self._ids[alike[0]]
        number = _number(_whole(name)) if numbered and self._numbers_are_ids else None
        return number if number is not None and number < len(self.names) else None

    def ids_of(self, names: Iterable[str], numbered: bool = False) -> tuple[tuple[int, ...], list[str]]:
        """A row's ids, sorted, and its unknown labels."""
        found = {name: self.id_of(name, numbered) for name in names if name not in self._blanks}
        unknown = [name for name, number in found.items() if number is None and _whole(name) != "-1"]
        return tuple(sorted({number for number in found.values() if number is not None})), unknown

    def warnings(self) -> set[str]:
        if self._from_dictionary:
            heading = f"{self.names[0]!r} has id 0 in the dictionary. If it is a heading, delete it."
            return ({heading} if _HEADING.fullmatch(self.names[0]) else set()) | {
                f"The dictionary lists {name!r} more than once; its id is {self._ids[name]}, the last."
                for number, name in enumerate(self.names)
                if name and self._ids[name] != number
            }
        blanks = " and ".join(map(repr, sorted(self._blanks)))
        unlabelled = (
            f"Among numbers, {blanks} was read as no label. If it is a class, list it in an --input_dict."
        )
        return ({unlabelled} if blanks else set()) | {
            f"The labels {' and '.join(map(repr, names))} differ only in case, width, spacing or a full "
            "stop, and were kept apart. To merge them, give an --input_dict that lists one."
            for names in self._alike.values()
            if len(names) > 1
        }


_ENOUGH_TO_REPEAT = 20
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?")


def _look_measured(records: Mapping[str, int]) -> bool:
    """Whether labels are numbers that classes would not have: fractions, or large and seldom shared."""
    if len(records) < 2 or not all(map(_NUMBER.fullmatch, records)):
        return False
    numbers = [abs(float(name.replace(",", "."))) for name in records]
    is_rare = sum(records.values()) < 5 * len(numbers)
    is_sparse = max(numbers) > max(100, 5 * len(numbers))
    has_fractions = not all(number.is_integer() for number in numbers)
    return (
        has_fractions
        or (is_rare and len(numbers) >= _ENOUGH_TO_REPEAT)
        or (is_sparse and (is_rare or max(numbers) > MOST_USUAL_CLASSES))
    )


def label_warnings(splits: Sequence[Split], names: Sequence[str]) -> Iterator[str]:
    advice = "Check the folders' layout, or name the labels' column with --label_column."
    totals = [sum(counts) for counts in zip(*(split.label_counts for split in splits), strict=True)]
    used = {name: total for name, total in zip(names, totals, strict=False) if total}
    records = sum(split.records for split in splits)
    if records > 1 and set(used.values()) == {records}:
        yield f"CHECK THE LABELS: every record has the same: {', '.join(map(repr, list(used)[:5]))}. {advice}"
    if _look_measured(used):
        yield (
            f"CHECK THE LABELS: {', '.join(list(used)[-3:])} and the like were taken for classes. If they "
            "are measurements, name their column with --target_column."
        )
    elif len(used) >= _ENOUGH_TO_REPEAT and set(used.values()) == {1}:
        yield f"CHECK THE LABELS: no two records share one, so they may be ids or captions. {advice}"
    labelled = [split for split in splits if any(split.label_counts)]
    for split in labelled[1:]:
        if not any(map(min, labelled[0].label_counts, split.label_counts)):
            yield f"CHECK THE LABELS: {labelled[0].name} and {split.name} have none in common. {advice}"
