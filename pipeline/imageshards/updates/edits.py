"""--edits: which of the decisions on an image holds, and what it does to the image's items."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from more_itertools import map_reduce, partition

from imageshards.columns import MODEL_LABELLED
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.crops import crop_row
from imageshards.item import Item
from imageshards.objects import OBJECT_MARK
from imageshards.output.edits import APPLIED, DROP, KEEP, LABEL, OUTLINE, RESET, STALE, Decision, key_of
from imageshards.rows import EXCLUDED, DroppedObject
from imageshards.updates.append import NOT_NOTED, REPLACE
from imageshards.updates.identity import ContentReader, ImageContent
from imageshards.updates.images import ImageFacts

_NEEDS_INPUT = (
    "--edits needs the input's own values for {rows}, such as {examples}, and the data set no longer has "
    "them. Nothing was changed. Give the --input_path that lists those images too, with --append."
)


def under_current_names(given: Iterable[Decision], stored: Iterable[Decision]) -> Iterator[Decision]:
    """The given decisions, under the names that their images have now. So a file can be given again."""
    moved = map_reduce((one for one in stored if one.decided_as), lambda one: key_of(one.decided_as))
    for one in given:
        for old in moved.get(key_of(one.uri), ()):
            if one.digest == old.digest if one.digest else one.ruling == old.ruling:
                one = replace(one, uri=old.uri, decided_as=old.decided_as)
                break
        yield one


def _with_digests(decisions: Sequence[Decision]) -> Iterator[Decision]:
    """A line that repeats a stored decision is about the same image as that."""
    for one in decisions:
        same = (old for old in decisions if not old.line and old.ruling == one.ruling)
        old = next(same, None) if one.line and one.digest is None else None
        yield replace(old, line=one.line) if old else one


def _latest(decisions: Sequence[Decision]) -> Decision:
    given = sorted((one for one in decisions if one.line), key=lambda one: one.line)
    for one in given:
        if one.ruling != given[0].ruling:
            raise InputError(
                f"Lines {given[0].line} and {one.line} of --edits decide differently on {one.uri}. Keep one. "
                'Several labels go in one cell, as ["cat", "dog"].'
            )
    stored = next((one for one in decisions if not one.line), None)
    if not (given and stored):
        return (given or decisions)[0]
    noted = ("digest", "version", "decided_as", "location")
    return replace(given[0], **{name: getattr(given[0], name) or getattr(stored, name) for name in noted})


def split_by_pixels(decisions: Sequence[Decision], digest: str) -> tuple[Decision | None, list[Decision]]:
    """Divides the decisions under one name into the one about the image with this digest, and the others.

    If the digest is not known, the newest decision is taken to be about the image.
    """
    decisions = sorted(_with_digests(decisions), key=lambda one: (-bool(one.line), one.digest or ""))
    digest = digest or next((one.digest for one in decisions if one.digest), "")
    by_image = {
        key: _latest(some) for key, some in map_reduce(decisions, lambda d: d.digest or digest).items()
    }
    return by_image.pop(digest, None), list(by_image.values())


def undo_decisions(image: ImageFacts, counts: Counts) -> tuple[str, ...] | None:
    """Gives its records the input's labels again, and brings back those that are no longer dropped.

    Returns the labels that a stored decision gives the image.
    """
    own = [one for one in image.decisions if image.is_about(one) and one.digest in (None, "", image.digest)]
    stored = next((one for one in own if not one.line), None)
    given = next((one for one in own if one.line), None)
    if stored and given and given.action != DROP:
        lacking = sum(type(one) is not DroppedObject and one.reason == EXCLUDED for one in image.rejections)
        if stored.action == DROP and stored.was_seen and not image.rows:
            _bring_back(image, None, counts)
        elif stored.drops_repeats and not given.drops_repeats and lacking:
            _bring_back(image, lacking, counts)
    is_labelled = bool(stored and stored.action == LABEL)
    for number, item in enumerate(image.records):
        labels = NOT_NOTED if item.undecided.labels is None and is_labelled else item.undecided.labels
        if labels is not None:
            item = _with_labels(item, labels, by_model=False)
            image.records[number] = item.with_(undecided=item.undecided._replace(labels=None))
    return stored.labels if stored and is_labelled else None


def _bring_back(image: ImageFacts, how_many: int | None, counts: Counts) -> None:
    """Gives the image its dropped records back, from the newest version that has the most of them."""
    alike = (one for one in image.dropped if one.item.checkpoints[0].digest in ("", image.digest))
    versions = map_reduce(alike, lambda one: one.version, lambda one: one.item)
    if not versions:
        counts.stop(_NEEDS_INPUT, image.uri)
        return

    def is_there(item: Item) -> bool:
        labels = item.row.labels if item.undecided.labels is None else item.undecided.labels
        return any(
            labels == (one.row.labels if one.undecided.labels is None else one.undecided.labels)
            and _cells(item) == _cells(one)
            and item.checkpoints[0].split == one.checkpoints[0].split
            for one in image.records
        )

    records = versions[max(versions, key=lambda number: (len(versions[number]), number))]
    image.records += sorted(records, key=is_there)[:how_many]
    image.rejections = [one for one in image.rejections if one.reason not in (EXCLUDED, "image_rejected")]


def _cells(item: Item) -> dict[str, object]:
    return {name: value for name, value in item.row.columns if name != MODEL_LABELLED and value is not None}


def _with_labels(item: Item, labels: tuple[str, ...], by_model: bool) -> Item:
    columns = dict(item.row.columns)
    if by_model or MODEL_LABELLED in columns:
        columns[MODEL_LABELLED] = by_model
    return item.with_(row=replace(item.row, labels=labels, columns=(*columns.items(),)))


def _relabelled(item: Item, decision: Decision) -> Item:
    if (item.carried and item.carried.objects) or (
        item.row.annotation and item.row.annotation.shapes is not None
    ):
        raise InputError(
            f"--edits gives a label to {item.row.uri}, whose labels are its objects'. Name one of those, as "
            f"in {item.row.uri}{OBJECT_MARK}0."
        )
    item = item.with_(undecided=item.undecided._replace(labels=item.row.labels))
    return _with_labels(item, decision.labels, decision.model_labelled)


def _is_evaluated(item: Item) -> bool:
    split = item.row.split or (item.existing and item.existing.checkpoint.split)
    return split in ("validation", "test")


def apply_decision(decision: Decision | None, items: Sequence[Item], counts: Counts) -> Iterator[Item]:
    """Drops, relabels or keeps the items, which are all those of one image."""
    action, drops_repeats = (decision.action, decision.drops_repeats) if decision else (KEEP, False)
    ordered = sorted(
        items, key=lambda one: (not _is_evaluated(one), not one.existing, one.row.source, one.row.line)
    )
    for number, item in enumerate(ordered):
        if action == DROP:
            yield item.rejected(EXCLUDED, "dropped by --edits")
        elif drops_repeats and number and not _is_evaluated(item):
            yield item.rejected(EXCLUDED, "a repeat of its image, dropped by --edits")
        elif decision and action == LABEL:
            yield _relabelled(item, decision)
        else:
            if item.row.labels == NOT_NOTED:
                counts.stop(_NEEDS_INPUT, item.row.uri)
            yield item


def as_applied(decision: Decision, content: ImageContent, location: str) -> Decision:
    found = {"digest": content.digest, "version": content.version} if content.digest else {}
    return replace(decision, state=APPLIED, location=location, **found)  # type: ignore[arg-type]


def _object_number(decision: Decision) -> int:
    number = decision.uri.rpartition(OBJECT_MARK)[2]
    return int(number) if number.isascii() and number.isdigit() and len(number) < 10 else -1


def _outline(checksums: Sequence[int], number: int) -> str:
    if not 0 <= number < len(checksums):
        return OUTLINE
    return f"{OUTLINE}{checksums[number]:08x}x{checksums.count(checksums[number])}"


def _stale(decisions: Iterable[Decision]) -> Iterable[Decision]:
    return {one.digest: replace(one, state=STALE) for one in decisions}.values()


def _on_annotation(
    item: Item, number: int, some: list[Decision], has_same_pixels: bool, reader: ContentReader
) -> Iterator[Decision]:
    """An object is known by the pixels in its box, or by its outline if they were never read."""
    shapes = (item.row.annotation and item.row.annotation.shapes) or ()
    exists = 0 <= number < len(shapes)
    now = reader.of(crop_row(item.row, number, reader.annotation_frame)) if exists else ImageContent()
    outline = _outline([shape.checksum() for shape in shapes], number)

    def is_outdated(one: Decision) -> bool:
        if not (exists and one.version.startswith(OUTLINE)):
            return False
        if one.digest:  # of two equal boxes, the one that is left may not be the one that was dropped
            return one.version.rpartition("x")[2] != outline.rpartition("x")[2]
        return one.version != outline or bool(item.checkpoints and not has_same_pixels)

    current, outdated = map(list, partition(is_outdated, _with_digests(some)))
    holding, others = split_by_pixels(current, now.digest)
    if holding:
        yield as_applied(holding, now._replace(version=outline), item.row.location) if exists else holding
    else:
        yield from _stale([*others, *outdated])


def _on_record(item: Item, number: int, some: list[Decision], counts: Counts) -> Iterator[Decision]:
    """The decisions on an object of a stored record.

    There is no original to check a new one against, and a stored one has had its effect already.
    """
    undecided = item.existing.undecided if item.existing else item.undecided
    outline = _outline(undecided.outlines, number)
    current, outdated = partition(
        lambda one: one.version.startswith(OUTLINE) and one.version != outline, _with_digests(some)
    )
    holding, others = split_by_pixels(list(current), "")
    if not holding:
        yield from _stale(outdated)
        return
    if holding.line and undecided.numbers is None:
        counts.stop(_NEEDS_INPUT, holding.uri)
    may_apply = holding.line or holding.action == KEEP
    if number in dict(undecided.objects) or (may_apply and number in (undecided.numbers or ())):
        version = outline if holding.line else holding.version
        holding = replace(holding, state=APPLIED, location=item.checkpoints[0].location, version=version)
    yield from [holding] if holding.line else [holding, *others]


def with_object_edits(
    item: Item, decisions: Sequence[Decision], has_same_pixels: bool, reader: ContentReader, counts: Counts
) -> tuple[Item, list[Decision]]:
    """Gives the decisions on a photo's objects back, with what became of them."""
    has_shapes = bool(item.row.annotation and item.row.annotation.shapes)
    keeps_objects = bool(item.existing and has_same_pixels) and not (
        has_shapes
        and (item.on_conflict == REPLACE or (item.existing and not item.existing.undecided.numbers))
    )
    on_record, lasting = bool(item.carried) or keeps_objects, list[Decision]()
    for number, some in map_reduce(decisions, _object_number).items():
        lasting += (
            _on_record(item, number, some, counts)
            if on_record
            else _on_annotation(item, number, some, has_same_pixels, reader)
        )
    holding = [one for one in lasting if one.state == APPLIED]
    edits = {
        _object_number(one): None if one.action in (KEEP, RESET) else one.labels
        for one in holding
        if one.line or not on_record
    }
    if edits:
        labels = (*item.row.labels, *(labels[0] for labels in edits.values() if labels))
        item = _with_labels(item, tuple(dict.fromkeys(labels)), any(one.model_labelled for one in holding))
    return item.with_(object_edits=tuple(edits.items())), lasting
