"""Finding images that were moved or renamed by their content, so that their work and decisions follow."""

import dataclasses
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from more_itertools import map_reduce

from imageshards import storage
from imageshards.item import Checkpoint, SavedField
from imageshards.output.edits import ABSENT, DROP
from imageshards.output.parts import from_entry
from imageshards.updates.images import ImageFacts, moved_to


def _by_ending(
    new_ones: Sequence[ImageFacts], old_ones: Sequence[ImageFacts]
) -> Iterator[tuple[ImageFacts, ImageFacts]]:
    """Pairs them by their paths, those that end most alike first. Of equals, the earliest is taken."""
    paths = [[(image.place or image.uri).split("/")[::-1] for image in side] for side in (new_ones, old_ones)]
    free, waiting = list(range(len(new_ones))), set(range(len(old_ones)))
    for depth in range(max(map(len, paths[0]), default=0), -1, -1):
        alike = map_reduce(sorted(waiting, reverse=True), lambda n: tuple(paths[1][n][:depth]))  # noqa: B023
        alone = []
        for number in free:
            if found := alike.get(tuple(paths[0][number][:depth])):
                waiting.remove(other := found.pop())
                yield new_ones[number], old_ones[other]
            else:
                alone.append(number)
        free = alone


def _turn(old: ImageFacts) -> tuple[int, str]:
    """A copy that nobody decided on may have moved too, and must not be taken for the dropped one."""
    actions = {decision.action for decision in old.decisions if old.is_about(decision)}
    return 2 if DROP in actions else 0 if actions else 1, old.uri


def follow(images: Sequence[ImageFacts]) -> None:
    """Passes work and decisions from images that have lost their rows to new ones. All have one digest."""
    new_ones = sorted((image for image in images if image.rows), key=lambda image: image.uri)
    old_ones = sorted((image for image in images if not image.rows), key=_turn)
    for new, old in _by_ending(new_ones, old_ones):
        # The split of the image that had this name before no longer counts.
        new.checkpoints = [*old.checkpoints, *(replace(found, split=None) for found in new.checkpoints)]
        if not any(map(new.is_about, new.decisions)):
            new.decisions += [replace(moved_to(one, new.uri), state=ABSENT) for one in old.decisions]
            old.decisions = []


_IN_A_FILE = 512


@dataclass(frozen=True)
class MovedImages:
    folder: str = ""
    files: int = 1
    written: frozenset[int] = frozenset()

    def file_of(self, digest: str) -> int:
        return int(digest[:12], 16) % self.files

    def write(self, number: int, checkpoints: Iterable[Checkpoint]) -> None:
        first: dict[tuple[str, str], SavedField] = {}  # of a thousand copies, one is enough
        for checkpoint in checkpoints:
            for field in checkpoint.saved_fields:
                key = checkpoint.digest, field.settings_id
                first[key] = min(field, first.get(key, field), key=lambda one: (one.file, one.offset))
        lines = (f"{digest} {json.dumps(dataclasses.astuple(p))}\n" for (digest, _), p in first.items())
        storage.write(storage.join(self.folder, str(number)), "".join(sorted(lines)).encode())

    def saved_fields_of(self, digest: str) -> list[SavedField]:
        if (number := self.file_of(digest)) not in self.written:
            return []
        _, *found = (b"\n" + storage.read(storage.join(self.folder, str(number)))).split(
            f"\n{digest} ".encode()
        )
        listed = (json.loads(rest.partition(b"\n")[0]) for rest in found)
        return [from_entry(fields[:4], *fields[4:]) for fields in listed]


def table_for(most_images: int, folder: str) -> MovedImages:
    return MovedImages(folder, max(1, math.ceil(most_images / _IN_A_FILE)))
