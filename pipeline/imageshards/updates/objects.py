"""A record's objects in the end: the annotation's, merged with those that it had, and as a person decided."""

import math
from collections.abc import Sequence

from imageshards.counts import Counts
from imageshards.item import ExistingRecord, LoadedItem, Undecided
from imageshards.objects import Object
from imageshards.output.parts import MASK
from imageshards.rows import EXCLUDED, DroppedObject
from imageshards.updates.append import ADD, CONFLICT, REPLACE

Numbered = dict[int, Object]  # by their numbers among the annotations
Edits = dict[int, int | None]  # likewise: the decided class, or None to drop it
_TWO_MASKS = (
    "An image has one class mask, and the input has another in {rows}, such as {examples}. Nothing was "
    "changed. To take the new ones, give --on_conflict replace."
)


def _is_same(one: Object, other: Object) -> bool:
    """A format may round the coordinates that it stores."""
    ours, theirs = one.box + one.keypoints, other.box + other.keypoints
    is_close = all(math.isclose(a, b, abs_tol=0.01) for a, b in zip(ours, theirs, strict=False))
    return is_close and (one.category, one.crowd, one.counts) == (other.category, other.crowd, other.counts)


def _not_among(objects: Sequence[Object], others: Sequence[Object]) -> list[Object]:
    """The objects that `others` lacks. An object that is there twice needs two matches."""
    free, rest = list(others), []
    for one in objects:
        if (same := next((n for n, other in enumerate(free) if _is_same(one, other)), None)) is None:
            rest.append(one)
        else:
            del free[same]
    return rest


def _undone(objects: Sequence[Object], undecided: Undecided) -> tuple[Numbered, Edits]:
    """The objects as they were annotated, and the decisions that lead from there to the record."""
    stored = dict(zip(undecided.numbers or range(len(objects)), objects, strict=True))
    edits = {n: stored[n].category if n in stored else None for n, _ in undecided.objects}
    return dict(sorted((stored | dict(undecided.objects)).items())), edits


def _edits_of(item: LoadedItem, earlier: Edits) -> Edits:
    categories = dict(item.edited_categories)
    edits = earlier | {number: categories.get(number) for number, _ in item.object_edits}
    taken_back = {number for number, labels in item.object_edits if labels is None}
    return {number: category for number, category in edits.items() if number not in taken_back}


def _decided(annotated: Numbered, edits: Edits) -> Numbered:
    categories = {number: edits.get(number, one.category) for number, one in annotated.items()}
    return {n: annotated[n]._replace(category=c) for n, c in categories.items() if c is not None}


def _with_final_mask(item: LoadedItem, old: ExistingRecord, counts: Counts) -> LoadedItem:
    about = item.row.annotation and item.row.annotation.mask
    stored = [field for field in old.checkpoint.saved_fields if field.settings_id == MASK]
    if not (about and item.mask and item.checkpoint and stored):
        return item
    if about.row and item.on_conflict == REPLACE:
        return item
    if about.row:
        counts.stop(_TWO_MASKS, item.row.uri)
    return item.with_(
        mask=None, checkpoint=item.checkpoint.with_saved_fields([*item.checkpoint.saved_fields, *stored])
    )


def _merged(
    item: LoadedItem, old: ExistingRecord, annotated: Numbered, counts: Counts
) -> tuple[Numbered, Edits] | None:
    """The record's objects with the row's, and the decisions on them.

    None if the row's replace the record's.
    """
    before, edits = _undone(old.fields.objects or (), old.undecided)
    is_numbered = old.undecided.numbers is not None  # or else its index does not say what was decided either
    said = list((annotated if is_numbered else _decided(annotated, _edits_of(item, {}))).values())
    new, lacking = _not_among(said, list(before.values())), _not_among(list(before.values()), said)
    if annotated and (item.on_conflict == REPLACE or not (is_numbered or new or lacking)):
        return None
    if before and annotated and (new or lacking) and item.on_conflict != ADD:
        detail = f"{len(new)} that the record lacks, and {len(lacking)} of its {len(before)} missing"
        counts.stop(CONFLICT, f"{item.row.uri} (other objects: {detail})")
    added = dict(enumerate(new, max(before, default=-1) + 1))
    return before | added, _edits_of(item, edits) if is_numbered else {}


def with_final_objects(item: LoadedItem, counts: Counts) -> LoadedItem:
    old, row, undecided = item.existing, item.row, item.undecided
    if item.rejection or not (item.object_edits or (old and not item.carried)):
        return item
    annotated, edits = _undone(item.objects or (), undecided)
    edits = _edits_of(item, edits)
    is_same_image = old and item.checkpoint and old.checkpoint.digest == item.checkpoint.digest
    if old and is_same_image and not item.carried:
        item = _with_final_mask(item, old, counts)
        if merged := _merged(item, old, annotated, counts):
            annotated, edits = merged
            undecided = old.undecided
    final = _decided(annotated, edits)
    if undecided.numbers is not None:
        changed = tuple([(number, one) for number, one in annotated.items() if final.get(number) != one])
        undecided = undecided._replace(numbers=tuple(final), objects=changed)
    dropped = [
        DroppedObject(row.uri, row.source, row.line, EXCLUDED, f"object {number} was dropped by --edits")
        for number in sorted(annotated.keys() - final.keys())
    ]
    labels = tuple(sorted({one.category for one in final.values()})) if annotated else item.label_ids
    return item.with_(
        objects=tuple(final.values()),
        label_ids=labels,
        undecided=undecided._replace(labels=item.undecided.labels),
        dropped=(*item.dropped, *dropped),
    )
