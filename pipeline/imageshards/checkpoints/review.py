"""Applying a person's decisions to the rows that they name."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from more_itertools import map_reduce

from imageshards.checkpoints.identity import Identifier, Identity
from imageshards.columns import MODEL_LABELLED
from imageshards.dataset.edits import APPLIED, DROP, LABEL, STALE, Decision, key_of
from imageshards.errors import InputError
from imageshards.item import Item
from imageshards.rows import EXCLUDED

# States that end before a decision is written down.
ECHO = "echo"  # a copy under the URI at which it was first made, so that its file can be given again
REPLACED = "replaced"  # another was made for the image that has its URI now. It lasts if its own is found


def with_echoes(stored: Iterable[Decision]) -> Iterator[Decision]:
    for decision in stored:
        yield decision
        if decision.decided_as:
            yield replace(decision, uri=decision.decided_as, state=ECHO)


def _is_evaluated(item: Item) -> bool:
    split = item.row.split or (item.existing and item.existing.checkpoint.split)
    return split in ("validation", "test")


def _relabelled(item: Item, decision: Decision) -> Item:
    columns = dict(item.row.columns)
    if decision.model_labelled or MODEL_LABELLED in columns:
        columns[MODEL_LABELLED] = decision.model_labelled
    return item.with_(row=dataclasses.replace(item.row, labels=decision.labels, columns=(*columns.items(),)))


def applied(decision: Decision, items: Sequence[Item]) -> Iterator[Item]:
    """For all the rows of one URI."""
    ordered = sorted(items, key=lambda item: (not _is_evaluated(item), item.row.source, item.row.line))
    for number, item in enumerate(ordered):
        item = item.with_(action=decision.action)
        if decision.action == DROP:
            yield item.rejected(EXCLUDED, "--edits drops it")
        elif decision.drops_repeats and number and not _is_evaluated(item):
            yield item.rejected(EXCLUDED, "--edits drops the repeats of its image")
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
        yield replace(holding, state=APPLIED, **(now._asdict() if now.digest else {}))
    yield from applied(holding, items) if holding else items
    for one in decisions:
        if one is not holding and one.digest and one.digest != now.digest:
            yield replace(one, state=REPLACED if holding and now.digest else STALE)


def review(
    items: Iterable[Item], decisions: Iterable[Decision], images: Identifier
) -> Iterator[Item | Decision]:
    """Gives every item back, and every decision that lasts, with its state."""
    decided = {key: _merged(some) for key, some in map_reduce(decisions, lambda d: key_of(d.uri)).items()}
    named: dict[str, list[Item]] = {}
    for item in items:
        if decided and decided.get(key := key_of(item.row.uri)):
            named.setdefault(key, []).append(item)
        else:
            yield item
    known = (Identity(decided[key][0].digest or "", decided[key][0].version) for key in named)
    asked = [(some[0], identity) for some, identity in zip(named.values(), known, strict=True)]
    for (key, some), now in zip(named.items(), images.identify(asked), strict=True):
        yield from _settle(decided.pop(key), some, now)
    for some_decisions in decided.values():
        yield from some_decisions
