"""Applying a person's decisions to the rows that they name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from more_itertools import map_reduce

from imageshards.checkpoints.identity import Identifier, Identity
from imageshards.columns import MODEL_LABELLED
from imageshards.dataset.edits import APPLIED, DROP, LABEL, STALE, Decision, as_written, key_of
from imageshards.errors import InputError
from imageshards.inputs.annotated.base import labels_of
from imageshards.inputs.crops import crop_row
from imageshards.item import Item
from imageshards.objects import OBJECT_MARK
from imageshards.rows import EXCLUDED

# States that end before a decision is written down.
ECHO = "echo"  # a copy under the URI at which it was first made, so that its file can be given again
REPLACED = "replaced"  # another was made for the image that has its URI now. It lasts if its own is found


def with_echoes(decisions: Iterable[Decision]) -> Iterator[Decision]:
    for decision in decisions:
        yield decision
        if decision.decided_as and not decision.line:
            yield replace(decision, uri=decision.decided_as, state=ECHO)


def place_of(item: Item) -> str:
    """Of an object, its photo's."""
    return as_written(item.row.location).partition(OBJECT_MARK)[0]


def moved_to(decision: Decision, uri: str) -> Decision:
    first = decision.decided_as or decision.uri
    return replace(decision, uri=uri, decided_as=first if key_of(first) != key_of(uri) else "")


def respelled(decisions: Iterable[Decision], rows: Iterable[tuple[str, str]]) -> Iterator[Decision]:
    """Under the URIs that their files have now, as when a folder is given by another path.

    `rows` has the place and the URI of each row. Of a URI that names an object, the photo's part counts.
    """
    uris = map_reduce(rows, lambda row: row[0], lambda row: row[1].partition(OBJECT_MARK)[0])
    for decision in decisions:
        photo, mark, number = decision.uri.partition(OBJECT_MARK)
        now = uris.get(decision.location) if decision.location else None
        if now and key_of(photo) not in map(key_of, now):
            yield moved_to(decision, min(now) + mark + number)
        else:
            yield decision


def _is_evaluated(item: Item) -> bool:
    split = item.row.split or (item.existing and item.existing.checkpoint.split)
    return split in ("validation", "test")


def _relabelled(item: Item, decision: Decision) -> Item:
    if item.objects or (item.row.annotation and item.row.annotation.shapes is not None):
        raise InputError(
            f"--edits gives a label to {item.row.uri}, whose labels are its objects'. Name one of those, as "
            f"in {item.row.uri}{OBJECT_MARK}0."
        )
    columns = dict(item.row.columns)
    if decision.model_labelled or MODEL_LABELLED in columns:
        columns[MODEL_LABELLED] = decision.model_labelled
    return item.with_(row=replace(item.row, labels=decision.labels, columns=(*columns.items(),)))


def applied(decision: Decision, items: Sequence[Item]) -> Iterator[Item]:
    """For all the rows of one URI."""
    ordered = sorted(items, key=lambda item: (not _is_evaluated(item), item.row.source, item.row.line))
    for number, item in enumerate(ordered):
        item = item.with_(action=decision.action)
        if decision.action == DROP:
            yield item.rejected(EXCLUDED, "dropped by --edits")
        elif decision.drops_repeats and number and not _is_evaluated(item):
            yield item.rejected(EXCLUDED, "a repeat of its image, dropped by --edits")
        else:
            yield _relabelled(item, decision) if decision.action == LABEL else item


def _merged(decisions: Sequence[Decision]) -> list[Decision]:
    """Of those for one URI, the new ones come first. One that the data set has already is not new."""
    given = sorted((one for one in decisions if one.line), key=lambda one: one.line)
    stored = sorted((one for one in decisions if not one.line), key=lambda one: (one.digest, one.uri))
    new: dict[str, Decision] = {}
    for one in given:
        first = new.setdefault(one.digest or "", one)
        if first.ruling != one.ruling:
            raise InputError(
                f"Lines {first.line} and {one.line} of --edits decide differently on {one.uri}. Keep one. "
                'Several labels go in one cell, as ["cat", "dog"].'
            )
    for digest, one in list(new.items()):
        same = [old for old in stored if old.ruling == one.ruling and one.digest in (None, old.digest)]
        if same:
            stored[stored.index(same[0])] = replace(same[0], line=one.line)
            del new[digest]
    stored = [old for old in stored if old.state != ECHO and not (old.digest and old.digest in new)]
    return [*new.values(), *(old for old in stored if old.digest or not new)]


def _settle(decisions: Sequence[Decision], items: Sequence[Item], now: Identity) -> Iterator[Item | Decision]:
    """The first that is about the image that is there now holds. So does any, if that cannot be read."""
    holding = next(
        (one for one in decisions if not (one.digest and now.digest) or one.digest == now.digest), None
    )
    if holding:
        found = now._asdict() if now.digest else {}
        yield replace(holding, state=APPLIED, location=place_of(items[0]), **found)
    yield from applied(holding, items) if holding else items
    for one in decisions:
        if one is not holding and one.digest and one.digest != now.digest:
            yield replace(one, state=REPLACED if holding and now.digest else STALE)


def _with_objects_decided(photo: Item, crops: dict[int, Item]) -> Item:
    """Carries the decisions on some of its objects over to their photo."""
    annotation, columns = photo.row.annotation, dict(photo.row.columns)
    assert annotation and annotation.shapes
    shapes = list(annotation.shapes)
    for number, crop in crops.items():
        if crop.rejection or not crop.row.labels:
            shapes[number] = shapes[number]._replace(fault="dropped by --edits")
        else:
            shapes[number] = shapes[number]._replace(label=crop.row.labels[0])
            columns |= dict(crop.row.columns)
    annotation = annotation._replace(shapes=tuple(shapes))
    return photo.with_(
        row=replace(photo.row, annotation=annotation, labels=labels_of(shapes), columns=(*columns.items(),))
    )


def _review_objects(
    photo: Item, decided: dict[str, list[Decision]], images: Identifier
) -> Iterator[Item | Decision]:
    """Gives the photo back last."""
    shapes, key, crops = (
        (photo.row.annotation and photo.row.annotation.shapes) or (),
        key_of(photo.row.uri),
        {},
    )
    for number in range(len(shapes)):
        if decisions := decided.pop(f"{key}{OBJECT_MARK}{number}", None):
            crop = Item(crop_row(photo.row, number, images.annotation_frame))
            for value in _settle(decisions, [crop], images.identify([(crop, Identity())])[0]):
                if isinstance(value, Item):
                    crops[number] = value
                else:
                    yield value
    yield _with_objects_decided(photo, crops) if crops else photo


def _is_new(decisions: Sequence[Decision]) -> bool:
    """Only a job notes a file's version."""
    return any(one.line and not one.version for one in decisions)


def _review_photos(
    items: Iterable[Item], decided: dict[str, list[Decision]], images: Identifier
) -> Iterator[Item | Decision]:
    new = {
        key.partition(OBJECT_MARK)[0]: key
        for key, some in decided.items()
        if OBJECT_MARK in key and _is_new(some)
    }
    for item in items:
        if new and item.is_carried and (key := new.get(key_of(item.row.uri))):
            raise InputError(
                f"--edits names {key}, and with --append the input must then hold that photo's annotations. "
                "Add them, or run the job on the whole input."
            )
        yield from _review_objects(item, decided, images) if decided and item.row.annotation else [item]


def review(
    items: Iterable[Item], decisions: Iterable[Decision], images: Identifier
) -> Iterator[Item | Decision]:
    """Gives every item back, and every decision that lasts, with its state."""
    decided = {key: _merged(some) for key, some in map_reduce(decisions, lambda d: key_of(d.uri)).items()}
    named: dict[str, list[Item]] = {}
    for value in _review_photos(items, decided, images):
        if isinstance(value, Item) and decided and decided.get(key := key_of(value.row.uri)):
            named.setdefault(key, []).append(value)
        else:
            yield value
    known = (Identity(decided[key][0].digest or "", decided[key][0].version) for key in named)
    asked = [(some[0], identity) for some, identity in zip(named.values(), known, strict=True)]
    for (key, some), now in zip(named.items(), images.identify(asked), strict=True):
        yield from _settle(decided.pop(key), some, now)
    for some_decisions in decided.values():
        yield from some_decisions
