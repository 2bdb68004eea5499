"""The logic of the two joins: from the facts under one name, or with one digest, to items."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from more_itertools import map_reduce

from imageshards import storage
from imageshards.counts import Counts
from imageshards.item import Checkpoint, Item, quickly
from imageshards.output.edits import DROP, RESET, STALE, Decision, key_of
from imageshards.output.schema import is_plain_file
from imageshards.rows import EXCLUDED, DroppedObject, Rejection, Row
from imageshards.updates import edits, moves
from imageshards.updates.append import ADD, AppendTarget, Merger
from imageshards.updates.identity import (
    ContentReader,
    ImageContent,
    Places,
    given_name,
    number_of,
    numbered,
    photo_of,
)
from imageshards.updates.images import Fact, ImageFacts, known_images, listed_images, name_apart, pair, uri_of

# The state of a decision whose image's name now belongs to another image, with a decision of its own. It is
# dropped unless the second join finds its image under a new name.
_REPLACED = "replaced"


@dataclass(frozen=True)
class JoinSettings:
    reader: ContentReader
    on_conflict: str | None = None
    has_input: bool = True
    has_edits: bool = False
    keeps_splits: bool = False  # --stratify: an image has the split that it had
    # These are known only once the job runs.
    places: Places = field(default_factory=lambda: Places(()))
    appended_to: AppendTarget | None = None  # under --append

    @property
    def follows(self) -> bool:
        """Whether a moved image has more to take along than its embedding."""
        return not self.appended_to and (self.has_edits or self.keeps_splits)


def _preference(checkpoint: Checkpoint) -> tuple[Any, ...]:
    """Where two attempts made the same field, every runner must pick the same one: a shard's, if any."""
    return checkpoint.rank is None, [(one.file, one.offset) for one in checkpoint.saved_fields]


def _distinct(checkpoints: list[Checkpoint]) -> tuple[Checkpoint, ...]:
    """An image that is listed a thousand times needs only one of its checkpoints."""
    ordered = sorted(checkpoints, key=_preference, reverse=True)
    kinds = {
        (c.version, c.digest, c.rank, c.split, c.failure, *(p.settings_id for p in c.saved_fields)): c
        for c in ordered
    }
    return tuple(sorted(kinds.values(), key=_preference))


class Joiner:
    """Turns facts into items, decisions and rejections, for the images of one key of a shuffle."""

    def __init__(self, settings: JoinSettings) -> None:
        self._settings, self._places = settings, settings.places
        self.items: list[Item] = []
        self.decisions: list[Decision] = []  # those that last
        self.rejections: list[Rejection] = []
        self.counts = Counts()
        self.left: list[ImageFacts] = []  # for the second join
        appended_to = settings.appended_to
        self._merger = Merger(appended_to, settings.on_conflict, self.counts) if appended_to else None

    def by_name(self, facts: Iterable[Fact]) -> None:
        """The first join."""
        by_name = map_reduce(facts, lambda fact: given_name(uri_of(fact)))
        for name in [name for name in by_name if photo_of(name) != name and photo_of(name) in by_name]:
            if any(isinstance(fact, Row | Item | Checkpoint) for fact in by_name[photo_of(name)]):
                by_name[photo_of(name)] += [fact for fact in by_name[name] if isinstance(fact, Decision)]
                by_name[name] = [fact for fact in by_name[name] if not isinstance(fact, Decision)]
        namesakes = []
        for name, some in by_name.items():
            if item := self._as_before(some):
                self.items.append(item)
                continue
            found = list(listed_images(some, self._places))
            self.left += [image for image in found if not (image.rows or self._settings.appended_to)]
            namesakes.append(
                ([image for image in found if image.rows], known_images(name, some, self._places))
            )
        self._read([asked for listed, known in namesakes for asked in self._in_doubt(listed, known)])
        for listed, known in namesakes:
            self._settle_namesakes(listed, known)

    def _as_before(self, facts: Sequence[Fact]) -> Item | None:
        """The usual case, quickly: one row, which is new or is where its record has it."""
        if len(facts) > 2 or self._settings.follows or self._settings.appended_to:
            return None
        row, found = facts[0], facts[-1]
        row, found = (row, found) if type(row) is Row else (found, row)
        if type(row) is not Row:
            return None
        if found is row:
            return quickly(Item, row=row)
        is_same = type(found) is Checkpoint and found.uri == row.uri and found.location == row.location
        return quickly(Item, row=row, checkpoints=(found,)) if is_same else None  # type: ignore[arg-type]

    def _in_doubt(
        self, listed: Sequence[ImageFacts], known: Sequence[ImageFacts]
    ) -> Iterator[tuple[ImageFacts, Sequence[ImageFacts]]]:
        """The listed images whose pixels must be known now, each with the known ones at its place."""
        settings, has_decisions = self._settings, any(image.decisions for image in known)
        stored = [image for image in known if image.is_known]
        is_choice = bool(stored) and len(listed) + len(stored) > 2
        at_place = Counter(image.place for image in stored)
        known_at = map_reduce(known, lambda one: one.place)
        for image in listed:
            has_moved = at_place[image.place] != 1
            # Only a plain file can be asked cheaply whether it is still the same.
            may_be_swapped = settings.follows and is_plain_file(image.rows[0])
            if (
                has_decisions
                or (stored and (settings.appended_to or may_be_swapped))
                or (is_choice and has_moved)
            ):
                yield image, known_at.get(image.place, ())

    def _read(self, images: Sequence[tuple[ImageFacts, Sequence[ImageFacts]]]) -> None:
        """Finds each image's digest.

        An image comes with the known ones that it may be, which may spare reading it.
        """
        asked = []
        for image, known in images:
            seen = (one.last_seen(self._places, image.place) for one in (image, *known[::-1]))
            asked.append((image.rows[0], next(filter(None, seen), None)))
        for (image, _), content in zip(images, self._settings.reader.of_all(asked), strict=True):
            image.now = content

    def _settle_namesakes(self, listed: list[ImageFacts], known: list[ImageFacts]) -> None:
        settings = self._settings
        new_ones, gone = pair(listed, known, bool(settings.appended_to), settings.on_conflict == ADD)
        unpaired = set(new_ones)
        paired = [image for image in listed if image not in unpaired]
        name_apart(new_ones, [*paired, *(image for image in gone if image.is_known)])
        if settings.appended_to:
            self._forget_rejections(listed, gone)
            for image in paired if settings.has_input else gone:
                self.settle(image)
            self.left += [*new_ones, *gone] if settings.has_input else []
            return
        for image in gone:
            self.left += self._on_other_pixels(image, "")
        self.left += gone
        for image in listed:
            self.left += self._on_other_pixels(image, image.now.digest)
            is_new = not image.is_known or image.now.digest not in ("", image.digest)
            if settings.follows and is_new:
                self.left.append(image)
            else:
                self.settle(image)

    def _forget_rejections(self, listed: Sequence[ImageFacts], gone: Sequence[ImageFacts]) -> None:
        """A row that is listed again is judged again, whichever name it gets this time."""
        sources = {storage.redact(row.source) for image in listed for row in image.rows}
        for image in (*listed, *gone):
            image.rejections = [
                one for one in image.rejections if one.source not in sources or one.reason == EXCLUDED
            ]

    def _on_other_pixels(self, image: ImageFacts, digest: str) -> Iterator[ImageFacts]:
        """Takes from an image what belongs to others that had its name, since those may be elsewhere now."""
        own = [one for one in image.decisions if image.is_about(one)]
        holding, others = edits.split_by_pixels(own, digest or image.digest)
        image.decisions = [one for one in image.decisions if not image.is_about(one)] + [
            *filter(None, [holding])
        ]
        if not image.rows and holding:
            image.digest = image.digest or holding.digest or ""
        state = (_REPLACED if holding else STALE) if image.rows else None
        lost = {
            one.digest: ImageFacts(
                image.uri, image.place, one.digest or "", decisions=[replace(one, state=state or one.state)]
            )
            for one in others
        }
        if self._settings.follows and image.digest and digest not in ("", image.digest):
            old = lost.setdefault(image.digest, ImageFacts(image.uri, image.place, image.digest))
            old.checkpoints = [found for found in image.checkpoints if found.digest == image.digest]
        return iter(lost.values())

    def look(self, images: Iterable[ImageFacts]) -> None:
        """Reads the new ones among them, so that the second join can go by their content."""
        self._read([(image, ()) for image in images if image.rows and image.now == ImageContent()])

    def by_content(self, images: Iterable[ImageFacts]) -> None:
        """The second join, in a run on the whole input."""
        for digest, some in map_reduce(images, content_key).items():
            if digest and self._settings.follows:
                moves.follow(some)
            for image in some:
                self.settle(image)

    def by_place(self, images: Iterable[ImageFacts]) -> None:
        """The second join under --append, where a known file may be named by another path."""
        groups = [
            ([image for image in some if image.rows], [image for image in some if not image.rows])
            for some in map_reduce(images, lambda image: image.place).values()
        ]
        self._read([(new, known) for listed, known in groups for new in listed if known])
        for listed, known in groups:
            names = [image.uri for image in listed]
            _, gone = pair(listed, known, True, self._settings.on_conflict == ADD)
            for image, name in zip(listed, names, strict=True):
                image.uri = image.uri if image.is_known else name
            for image in (*listed, *gone):
                self.settle(image)

    def _items_of(self, image: ImageFacts, has_same_pixels: bool) -> list[Item]:
        """The image's items, before any decision is applied."""
        number, keeps_name = number_of(image.uri), self._settings.appended_to and image.is_known
        image.rows = [
            _renamed(row, image.uri if keeps_name else numbered(row.uri, number)) for row in image.rows
        ]
        image.checkpoints = list(_distinct([self._usable(found, image) for found in image.checkpoints]))
        if not self._merger:
            return [Item(row, tuple(image.checkpoints)) for row in image.rows]
        decided = edits.undo_decisions(image, self.counts)
        image.records = [item.with_(row=_renamed(item.row, image.uri)) for item in image.records]
        if not (image.rows and image.records):
            return image.records or [Item(row, tuple(image.checkpoints)) for row in image.rows]
        if problem := image.now.problem:
            return [*image.records, *(Item(row).rejected(*problem) for row in image.rows)]
        items = list(self._merger.items(image, has_same_pixels, decided if has_same_pixels else None))
        merged = len(image.rows) - sum(not item.carried for item in items)
        self.counts.rows += merged
        self.counts.accepted += merged
        self.counts.counters.update(csvRowsCount=merged, existingFile=merged, reused=max(merged, 0))
        return items

    def _usable(self, found: Checkpoint, image: ImageFacts) -> Checkpoint:
        """A version is of one file. If the rows' file is another, it must be read."""
        if not image.rows:
            return found
        if found.digest and found.digest == image.now.digest and image.now.version:
            return replace(found, version=image.now.version)
        return found if self._places.of(found.location) == image.place else replace(found, version="")

    def settle(self, image: ImageFacts) -> None:
        has_same_pixels = bool(image.now.problem) or not image.rows or image.has_pixels_of(image)
        items = self._items_of(image, has_same_pixels)
        now = image.now if image.now.digest else ImageContent(image.digest if image.records else "")
        holding, others = edits.split_by_pixels(
            [one for one in image.decisions if image.is_about(one)], now.digest
        )
        lasting = [replace(one, state=STALE) if items else one for one in others if not (items and holding)]
        if holding and holding.action == RESET and not (items or holding.was_seen):
            self.counts.warnings.add(f"--edits resets {holding.uri}, which names no row of the input.")
        if holding:
            is_dropped = holding.action == DROP and any(one.reason == EXCLUDED for one in image.rejections)
            location = items[0].row.location if items else holding.location
            lasting.append(edits.as_applied(holding, now, location) if items or is_dropped else holding)
        on_objects = [one for one in image.decisions if not image.is_about(one)]
        if on_objects:
            items, decisions = self._with_object_edits(items, on_objects, has_same_pixels)
            lasting += decisions
        self.items += edits.apply_decision(holding, items, self.counts) if holding or image.records else items
        self.decisions += [one for one in lasting if one.action != RESET and one.state != _REPLACED]
        self._keep_rejections(image, any(item.object_edits or not item.carried for item in items))

    def _with_object_edits(
        self, items: list[Item], decisions: list[Decision], has_same_pixels: bool
    ) -> tuple[list[Item], list[Decision]]:
        if not items:
            split_by_pixels = (
                edits.split_by_pixels(some, "")
                for some in map_reduce(decisions, lambda d: key_of(d.uri)).values()
            )
            return [], [one for holding, others in split_by_pixels for one in (holding, *others) if one]
        more = has_same_pixels, self._settings.reader, self.counts
        edited = [edits.with_object_edits(item, decisions, *more) for item in items]
        return [item for item, _ in edited], edited[0][1]

    def _keep_rejections(self, image: ImageFacts, has_new_objects: bool) -> None:
        """Keeps earlier runs' rejections on the lists, unless this run judges the same thing again."""
        for one in image.rejections:
            if isinstance(one, DroppedObject):
                if not (has_new_objects and one.reason in (EXCLUDED, "image_rejected")):
                    self.rejections.append(one)
                    self.counts.still_dropped[one.reason] += 1
            elif not image.rows or (image.records and one.reason == EXCLUDED):
                self.rejections.append(one)
                self.counts.still_rejected[one.reason] += 1


def _renamed(row: Row, uri: str) -> Row:
    return row if row.uri == uri else replace(row, uri=uri)


def content_key(image: ImageFacts) -> str:
    """The digest by which the second join gathers the image. Empty if it is not known."""
    return image.now.digest if image.rows else image.digest or next((c.digest for c in image.checkpoints), "")
