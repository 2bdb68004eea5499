"""What differs between two versions. Records are paired by their URIs, and the rest by their images."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from more_itertools import peekable

from imageshards import storage
from imageshards.output.digests import extras_hash
from imageshards.output.index import IndexLine, index_lines, records_in, until_damage
from imageshards.output.parts import MASK
from imageshards.output.shards import ShardFiles, ShardLocator, shard_id
from imageshards.output.summary import Summary

KINDS = ("added", "removed", "changed", "relabelled", "moved")
RENAMED, INTO_TRAIN, OTHER_PIXELS = "renamed", "into_train", "other_pixels"
# Removed, and neither renamed nor left out by a decision or a filter. The second kind was appended.
LOST, LOST_ADDITION = "lost", "lost_addition"


class ComparedRecord(NamedTuple):
    """As much of a record as a comparison needs. What its index does not say is empty."""

    is_new: bool
    uri: str
    split: str | None
    labels: tuple[str, ...]
    other_fields: str  # a hash
    settings_ids: str = ""
    digest: str = ""
    version: str = ""
    appended: bool = False


@dataclass
class Differences:
    found: list[tuple[str, str]] = field(default_factory=list)  # the kind, and the record's URI
    unpaired: list[ComparedRecord] = field(default_factory=list)

    def counted(self) -> Counter[str]:
        return Counter(kind for kind, _ in self.found)


def _content_differs(old: ComparedRecord, new: ComparedRecord) -> bool:
    if old.other_fields != new.other_fields or (
        old.settings_ids and new.settings_ids and old.settings_ids != new.settings_ids
    ):
        return True
    if old.digest and new.digest:
        return old.digest != new.digest
    return bool(old.version and new.version) and storage.coarse(old.version) != storage.coarse(new.version)


def _kinds(old: ComparedRecord, new: ComparedRecord) -> Iterator[str]:
    if _content_differs(old, new):
        yield "changed"
    if old.digest and new.digest and old.digest != new.digest:
        yield OTHER_PIXELS
    if set(old.labels) != set(new.labels):
        yield "relabelled"
    was, now = old.split or "train", new.split or "train"  # with no splits, all is trained on
    if was != now:
        yield "moved"
        if now == "train":
            yield INTO_TRAIN


def _pair(
    listings: Iterable[ComparedRecord], keys: Sequence[Callable[[ComparedRecord], Hashable]]
) -> tuple[list[tuple[ComparedRecord, ComparedRecord]], list[ComparedRecord]]:
    """Old with new, by each key in turn. Gives the pairs and the rest."""
    pairs, rest = [], sorted(listings, key=lambda one: (one.is_new, one.uri, one.split or "", *one[3:]))
    for key in keys:
        waiting: dict[Hashable, list[ComparedRecord]] = defaultdict(list)
        alone = []
        for listing in rest:
            if not listing.is_new:
                waiting[key(listing)].append(listing)
            elif old := waiting.get(key(listing)):
                pairs.append((old.pop(), listing))
            else:
                alone.append(listing)
        rest = [*(old for some in waiting.values() for old in some), *alone]
    return pairs, rest


def compare_by_uri(listings: Iterable[ComparedRecord], left_out: Container[str] = ()) -> Differences:
    """Compares all the old and new records of some URIs.

    Where a URI has several, like is paired with like.
    """
    keys = [
        lambda one: (one.uri, one.digest, one.split, one.labels, one.other_fields),
        lambda one: (one.uri, one.digest, one.split),
        lambda one: (one.uri, one.digest),
        lambda one: one.uri,
    ]
    pairs, rest = _pair(listings, keys)
    found = [(kind, new.uri) for old, new in pairs for kind in _kinds(old, new)]
    found += [("added" if one.is_new else "removed", one.uri) for one in rest]
    return Differences(found, [one for one in rest if one.is_new or one.uri not in left_out])


def compare_by_image(unpaired: Iterable[ComparedRecord]) -> Differences:
    """A renamed image is removed under one URI and added under another, and may have changed its split."""
    keys: list[Callable[[ComparedRecord], Hashable]] = [
        lambda one: (one.digest, one.split, one.labels),
        lambda one: (one.digest, one.split),
        lambda one: one.digest,
    ]
    listings = list(unpaired)
    pairs, rest = _pair([one for one in listings if one.digest], keys)
    lost = [one for one in (*rest, *(one for one in listings if not one.digest)) if not one.is_new]
    found = [(kind, new.uri) for old, new in pairs for kind in (RENAMED, *_kinds(old, new))]
    return Differences(found + [(LOST_ADDITION if one.appended else LOST, one.uri) for one in lost])


def compare(listings: Iterable[ComparedRecord]) -> Differences:
    by_uri = compare_by_uri(listings)
    return Differences(by_uri.found + compare_by_image(by_uri.unpaired).found)


@dataclass(frozen=True)
class ComparedShard:
    files: ShardFiles
    split: str | None
    appended: bool = False


@dataclass(frozen=True)
class ShardPair:
    """Two shards that are likely to have the same records, or one alone."""

    old: ComparedShard | None
    new: ComparedShard | None


def keeps_label_ids(old: Summary, new: Summary) -> bool:
    """Whether a shard that both have means the same in both."""
    return all(one == other for one, other in zip(old.labels, new.labels, strict=False))


def paired(old: dict[str, ComparedShard], new: dict[str, ComparedShard]) -> list[ShardPair]:
    """Pairs the old and the new shards that have the same name."""
    return [ShardPair(old.get(name), new.get(name)) for name in old | new]


def pairs_between(old: Summary, new: Summary, places: ShardLocator) -> list[ShardPair]:
    """The shards to compare between two versions that are kept."""
    same = set(map(shard_id, old.shards)) & set(map(shard_id, new.shards))
    same = same if keeps_label_ids(old, new) else set()
    sides = (
        {
            shard.name: ComparedShard(places.of(shard), shard.split)
            for shard in one.shards
            if shard_id(shard) not in same
        }
        for one in (old, new)
    )
    return paired(*sides)


def _lines_of(files: ShardFiles, summary: Summary) -> Iterator[IndexLine]:
    """The index's lines, up to any damage. Without an index, the records give most of what is needed."""
    if lines := peekable(until_damage(index_lines(files, summary))):
        return lines
    records = until_damage(records_in(files.shard, summary))
    return (IndexLine("", "", "", -1, [], None, r.uri, r.label_ids, extras_hash(r), None) for r in records)


def _listings(
    side: ComparedShard | None, summary: Summary, is_new: bool
) -> Iterator[tuple[int, ComparedRecord]]:
    if not side:
        return
    for entry in _lines_of(side.files, summary):
        labels = tuple([summary.labels[label] for label in entry.label_ids])
        settings_ids = " ".join([f"{p[0]}:{p[2]}" if p[0] == MASK else p[0] for p in entry.saved_fields])
        fields = entry.uri, side.split, labels, entry.extras, settings_ids, entry.digest, entry.version
        yield entry.rank, ComparedRecord(is_new, *fields, side.appended)


def differing(pair: ShardPair, old: Summary, new: Summary) -> Iterator[ComparedRecord]:
    """The records that the two shards do not have alike. Both shards are in the order of the ranks."""
    both = heapq.merge(_listings(pair.old, old, False), _listings(pair.new, new, True), key=itemgetter(0))
    for _, ranked in groupby(both, itemgetter(0)):
        listings = [listing for _, listing in ranked]
        if len(listings) == 2 and listings[0].is_new != listings[1].is_new:  # nearly always, so quickly
            if listings[0][1:-2] != listings[1][1:-2] or not listings[0].digest:
                yield from listings
            continue
        olds = Counter(listing[1:] for listing in listings if not listing.is_new)
        news = Counter(listing[1:] for listing in listings if listing.is_new)
        yield from (ComparedRecord(False, *fields) for fields in (olds - news).elements())
        yield from (ComparedRecord(True, *fields) for fields in (news - olds).elements())


def differences(old: Summary, new: Summary, places: ShardLocator) -> Differences:
    """Between two versions that are kept. It holds in memory the records that differ."""
    return compare(one for pair in pairs_between(old, new, places) for one in differing(pair, old, new))
