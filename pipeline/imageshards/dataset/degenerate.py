"""A net under every reader: labels that cannot be what the user meant."""

import re
from collections.abc import Iterator, Mapping, Sequence

from imageshards.dataset.labels import MOST_USUAL_CLASSES
from imageshards.dataset.summary import Split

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
