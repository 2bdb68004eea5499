"""Finding out which image each row, record and decision is about, and giving each image a name of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from more_itertools import map_reduce

from imageshards import storage
from imageshards.inputs.locations import locate
from imageshards.item import Checkpoint, Item
from imageshards.output.edits import DROP, Decision, key_of
from imageshards.output.migrate import is_work_on
from imageshards.rows import Rejection, Row, Unusable
from imageshards.updates.identity import ImageContent, Places, number_of, numbered, photo_of


class EarlierRejection(NamedTuple):
    """A line of the data set's `rejected.csv` or `dropped_objects.csv`."""

    rejection: Rejection


class DroppedRecord(NamedTuple):
    """A record from an earlier version, in case the decision that dropped it is taken back."""

    version: int
    item: Item


# What the join gathers. An item is a record that --append carries, and a rejection is one of this run.
Fact = Row | Checkpoint | Item | Decision | Rejection | EarlierRejection | DroppedRecord


def uri_of(fact: Fact) -> str:
    if isinstance(fact, Row | Checkpoint | Decision):
        return fact.uri
    if isinstance(fact, Item):
        return fact.row.uri
    if isinstance(fact, Rejection):
        return fact.image_uri
    return fact.rejection.image_uri if isinstance(fact, EarlierRejection) else fact.item.row.uri


@dataclass(eq=False)
class ImageFacts:
    """All that a run knows of one image."""

    uri: str
    place: str
    digest: str = ""  # as the data set has it
    is_known: bool = False  # the data set has a record of it, or has dropped it
    now: ImageContent = field(default_factory=ImageContent)  # of its rows' file
    rows: list[Row] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    records: list[Item] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)  # on it and on its objects
    rejections: list[Rejection] = field(default_factory=list)
    dropped: list[DroppedRecord] = field(default_factory=list)

    def last_seen(self, places: Places, place: str) -> ImageContent | None:
        """What the file at that place was. Another file's version says nothing about it."""
        noted: list[Checkpoint | Decision] = [*filter(self.is_about, self.decisions), *self.checkpoints]
        here = [one for one in noted if one.digest and one.version and places.of(one.location) == place]
        return ImageContent(here[-1].digest or "", here[-1].version) if here else None

    def is_about(self, decision: Decision) -> bool:
        """Whether it is on the image itself, and not on one of its objects."""
        return (photo_of(decision.uri) == decision.uri) == (photo_of(self.uri) == self.uri)

    def has_pixels_of(self, other: "ImageFacts") -> bool:
        if self.digest:
            return self.digest == other.now.digest
        return self.place == other.place and any(is_work_on(c, *other.now[:2]) for c in self.checkpoints)

    def take(self, known: "ImageFacts", appends: bool) -> None:
        """Makes these rows that image's."""
        self.digest, self.is_known = known.digest, known.is_known
        for name in ("checkpoints", "records", "decisions", "rejections", "dropped"):
            getattr(self, name)[:0] = getattr(known, name)
        self.uri = known.uri if appends and known.is_known else numbered(self.uri, number_of(known.uri))
        self.decisions = [moved_to(decision, self.uri) for decision in self.decisions]


def _free_name(uri: str, taken: set[str]) -> str:
    """The URI, numbered if it is taken. The result is added to `taken`."""
    names = (numbered(uri, number) for number in count(len(taken) + 1))
    name = next(name for name in names if key_of(name) not in taken) if key_of(uri) in taken else uri
    taken.add(key_of(name))
    return name


def _recorded(facts: Sequence[Fact], places: Places) -> list[ImageFacts]:
    """The images that have records. If two have one name, the second gets a name of its own."""
    images: dict[tuple[str, str], ImageFacts] = {}
    for fact in facts:
        found = fact.checkpoints[0] if isinstance(fact, Item) else fact
        if isinstance(found, Checkpoint) and found.rank is not None:
            place = places.of(found.location)
            key = key_of(found.uri), found.digest or place
            image = images.setdefault(key, ImageFacts(found.uri, place, found.digest, is_known=True))
            image.checkpoints.append(found)
            image.records += [fact] if isinstance(fact, Item) else []
    ordered = sorted(images.values(), key=lambda image: (number_of(image.uri), image.place, image.digest))
    taken, seen = {key for key, _ in images}, set()
    for image in ordered:
        image.uri = _free_name(image.uri, taken) if key_of(image.uri) in seen else image.uri
        seen.add(key_of(image.uri))
    return ordered


def moved_to(decision: Decision, uri: str) -> Decision:
    """`uri` is the new name of its image, or of its object's photo."""
    uri = photo_of(uri) + decision.uri.removeprefix(photo_of(decision.uri))
    first = decision.decided_as or decision.uri
    return replace(decision, uri=uri, decided_as=first if key_of(first) != key_of(uri) else "")


def _place_of(rejection: Rejection, places: Places) -> str:
    """Where the row's file lies, if its path starts at its manifest."""
    try:
        return places.of(locate(rejection.image_uri, storage.parent(rejection.source))[1])
    except Unusable:
        return ""


def known_images(name: str, facts: Sequence[Fact], places: Places) -> list[ImageFacts]:
    """The images that the data set or the decisions have under one given name."""
    images = {key_of(image.uri): image for image in _recorded(facts, places)}
    with_records = {image.digest: image for image in images.values() if image.records}

    def named(uri: str, place: str) -> ImageFacts:
        uri = photo_of(uri) if photo_of(name) == name else uri
        found = images.setdefault(key_of(uri), ImageFacts(uri, place))
        found.place = found.place or place
        return found

    for decision in sorted((fact for fact in facts if isinstance(fact, Decision)), key=lambda one: one.line):
        image = named(decision.uri, places.of(decision.location))
        if decision.digest and decision.digest != image.digest and image.is_about(decision):
            if other := with_records.get(decision.digest):
                image, decision = other, moved_to(decision, other.uri)
            elif decision.action == DROP and not (decision.line or image.is_known):
                image.digest, image.is_known = decision.digest or "", True
        image.decisions.append(decision)
    fresh = {_line_of(fact) for fact in facts if isinstance(fact, Rejection)}
    for fact in facts:
        if isinstance(fact, DroppedRecord):
            named(uri_of(fact), "").dropped.append(fact)
        elif isinstance(fact, EarlierRejection) and _line_of(fact.rejection) not in fresh:
            named(uri_of(fact), _place_of(fact.rejection, places)).rejections.append(fact.rejection)
    return list(images.values())


def _line_of(rejection: Rejection) -> tuple[object, ...]:
    where = storage.redact(rejection.source), 0 if rejection.image_uri else rejection.line
    return type(rejection), rejection.image_uri, where


def listed_images(facts: Iterable[Fact], places: Places) -> Iterator[ImageFacts]:
    """An image for each file that the rows name, with the work that unfinished runs have done on it."""
    rows, work = [], []
    for fact in facts:
        if isinstance(fact, Row):
            rows.append(fact)
        elif isinstance(fact, Checkpoint) and fact.rank is None:
            work.append(fact)
    rows.sort(key=lambda row: (row.source, row.line))
    by_place = map_reduce(rows, lambda row: places.of(row.location))
    done = map_reduce(work, lambda found: places.of(found.location))
    for place in sorted(by_place.keys() | done.keys()):
        some, found = by_place.get(place, []), done.get(place, [])
        yield ImageFacts((some or found)[0].uri, place, rows=some, checkpoints=found)


def pair(
    listed: Sequence[ImageFacts], known: Sequence[ImageFacts], appends: bool, adds: bool
) -> tuple[list[ImageFacts], list[ImageFacts]]:
    """Gives each listed image the known one that it is. Returns the rest of both.

    If `adds`, other pixels under a known name or at a known place are a new image.
    """

    def may_change(new: ImageFacts, old: ImageFacts) -> bool:
        return not (adds and old.is_known and new.now.digest) or old.has_pixels_of(new)

    # From the surest: what the two must have in common, and what else must hold.
    likenesses: list[tuple[Callable[[ImageFacts, str], object], Callable[[ImageFacts, ImageFacts], bool]]] = [
        (lambda image, digest: (digest, image.place), lambda new, old: bool(old.digest)),
        (lambda image, digest: digest, lambda new, old: bool(old.digest)),
        (lambda image, digest: image.place, lambda new, old: old.is_known and may_change(new, old)),
        (lambda image, digest: key_of(image.uri), may_change),
        (lambda image, digest: image.place, lambda new, old: not old.is_known),
    ]
    new_ones, old_ones = list(listed), dict.fromkeys(known)
    for key, holds in likenesses if known else ():
        alike, alone = map_reduce(old_ones, lambda old: key(old, old.digest)), []  # noqa: B023
        for new in new_ones:
            candidates = alike.get(key(new, new.now.digest), ())
            if old := next((old for old in candidates if old in old_ones and holds(new, old)), None):
                del old_ones[old]
                new.take(old, appends)
            else:
                alone.append(new)
        new_ones = alone
    return new_ones, list(old_ones)


def name_apart(new_ones: Iterable[ImageFacts], others: Iterable[ImageFacts]) -> None:
    taken = {key_of(image.uri) for image in others}
    for image in new_ones:
        image.uri = _free_name(image.uri, taken)
