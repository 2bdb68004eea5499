"""The findings as questions to accept or dismiss.

All that can be settled before anybody answers is settled here, so that outcomes.py and page/outcomes.js,
which must agree, stay small.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from more_itertools import map_reduce

from imageshards.output.edits import Decision, as_written, key_of
from imageshards.report.checks.duplicates import Group, are_repeats
from imageshards.report.decisions import KEPT_BY_HAND, LABELLED_BY_HAND
from imageshards.report.findings import Findings
from imageshards.report.kinds import EVALUATION

Labels = tuple[str, ...]
COPIES = "copies"
MOST_DOUBTS = 1000


@dataclass(frozen=True)
class ReviewedImage:
    """All the records of one `image_uri`. It has at most one decision."""

    uri: str
    digest: str
    rows: tuple[int, ...]  # those of validation and test first
    labellings: tuple[Labels, ...]  # by row
    evaluated: bool  # it has a record in validation or test
    repeats: int  # how many of its records, from the end, say nothing new
    stored: Decision | None
    labelled_by_hand: bool


@dataclass(frozen=True)
class Question:
    kinds: tuple[str, ...]  # --accept takes it under any of these. The page lists it under the first
    topic: str  # once it is dismissed, later reports ask nothing on this topic about these images
    images: tuple[int, ...]  # of copies, the best comes first
    label: str | None = None  # the one that a model proposes. Without it, accepting leaves images out
    spared: tuple[int, ...] = ()  # the images that stay even if it is accepted
    one_by_one: str = ""  # why neither --accept nor "Accept all" takes it
    note: str = ""
    tags: tuple[str, ...] = ()
    others: tuple[int, ...] = ()  # rows of the data set that this one is compared with
    id: str = ""  # the same in a later report only if accepting it would do the same there

    @property
    def kind(self) -> str:
        return self.kinds[0]


class Review:
    """A data set's questions, and the images that they name by number."""

    def __init__(self, found: Findings, accept: Collection[str]) -> None:
        self._found, self._accept = found, set(accept)
        self._rows = map_reduce(range(len(found.entries)), lambda row: key_of(found.entries[row].uri))
        self._numbers: dict[str, int] = {}
        self.images: list[ReviewedImage] = []
        summary = found.dataset.summary
        self.multi_label = summary.multi_label
        self.has_labels = not (summary.targets or summary.objects)
        # A box with no label would be lost to its photo, so copies of a box do not vote.
        self.copies_vote = self.has_labels and not found.are_crops
        self.questions = list({one.id: one for one in map(self._completed, self._questions())}.values())

    def is_preset(self, question: Question) -> bool:
        return not (question.one_by_one or self._accept.isdisjoint(question.kinds))

    @property
    def held_back(self) -> list[Question]:
        """The questions that --accept names, and that must still be decided one by one."""
        return [one for one in self.questions if one.one_by_one and not self._accept.isdisjoint(one.kinds)]

    def image_of(self, row: int) -> int:
        found = self._found
        key = key_of(found.entries[row].uri)
        if key not in self._numbers:
            rows = sorted(self._rows[key], key=lambda row: not found.entries[row].is_evaluated)
            entries = [found.entries[row] for row in rows]
            # Beside a record in validation or test, one in train is a leak, whatever else it says.
            staying = sum(one.is_evaluated for one in entries) or (1 if are_repeats(entries) else len(rows))
            self._numbers[key] = len(self.images)
            image = ReviewedImage(
                uri=as_written(entries[0].uri),
                digest=entries[0].digest,
                rows=tuple(rows),
                labellings=tuple(tuple(found.dataset.names(entry.label_ids)) for entry in entries),
                evaluated=entries[0].is_evaluated,
                repeats=len(rows) - staying,
                stored=found.stored.by_row.get(row),
                labelled_by_hand=found.stored.has(row, LABELLED_BY_HAND),
            )
            self.images.append(image)
        return self._numbers[key]

    def _images_of(self, rows: Iterable[int]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(map(self.image_of, rows)))

    def _kept_before(self, question: Question) -> set[int]:
        """A leak that nobody has seen yet outweighs an earlier dismissal, though not a choice by hand."""
        stored, rows = self._found.stored, {n: self.images[n].rows[0] for n in question.images}
        kept = {n for n, row in rows.items() if stored.keeps(row, question.topic)}
        if any(self.images[n].evaluated for n in rows.keys() - kept):
            return {n for n in kept if self.images[n].evaluated or stored.has(rows[n], KEPT_BY_HAND)}
        return kept

    def _completed(self, question: Question) -> Question:
        """Adds what protects validation, test and boxes from answers given in bulk, and then the id."""
        images = {number: self.images[number] for number in question.images}
        spared, one_by_one = self._kept_before(question), question.one_by_one
        if EVALUATION not in self._accept:
            evaluated = {number for number, image in images.items() if image.evaluated}
            drops_repeats = question.kind == COPIES and any(image.repeats for image in images.values())
            if evaluated == images.keys() and not drops_repeats:
                one_by_one = "changes validation or test"
            else:
                spared |= evaluated
        if self._found.are_crops and question.label is None and question.kind != COPIES:
            one_by_one = "removes a box from its photo"
        members = sorted((image.uri, image.digest, number in spared) for number, image in images.items())
        digest = hashlib.blake2b(ascii((question.topic, question.label, members)).encode(), digest_size=6)
        return replace(question, spared=tuple(sorted(spared)), one_by_one=one_by_one, id=digest.hexdigest())

    def _of_group(self, group: Group) -> Question:
        images = self._images_of(group.rows)
        if group.placeholder:
            return Question(self._found.flaws[group.rows[0]], COPIES, images)
        if not group.leak:  # the copy that an earlier review kept stays, even if a better one has come
            was_kept = {n: self._found.stored.has(self.images[n].rows[0], "copies:accept") for n in images}
            images = tuple(sorted(images, key=lambda number: not was_kept[number]))
        tags = ("labels conflict",) * group.conflict + ("leaks across splits",) * group.leak
        note = "identical" if group.exact else ", ".join(group.changes) or "resized or recompressed"
        one_by_one = ""
        if self._found.are_crops:
            note, one_by_one = "one box twice", "may keep the wrong class" * group.conflict
        elif len({self._found.entries[row].object_classes for row in group.rows}) > 1:
            one_by_one = "their objects differ"
        elif (
            group.conflict
            and not group.leak
            and any(len(self.images[n].rows) > 1 + self.images[n].repeats for n in images)
        ):
            one_by_one = "one label for records that differ"
        return Question((COPIES,), COPIES, images, one_by_one=one_by_one, note=note, tags=tags)

    def _of_one(self, kind: str, row: int, note: str = "") -> Question:
        return Question((kind,), kind, (self.image_of(row),), note=note)

    def _of_label(self, kind: str, row: int, label: int, probability: float) -> Question:
        name = self._found.dataset.summary.labels[label]
        question = Question((kind,), "labels", (self.image_of(row),), name, note=f"{probability:.0%} sure")
        return replace(question, one_by_one="less likely") if kind == "doubts" else question

    def _questions(self) -> Iterator[Question]:
        found = self._found
        yield from map(self._of_group, found.groups)
        for overlap in found.overlaps:
            assert found.comparison
            images = self._images_of(overlap.rows)
            yield Question(("overlap",), found.comparison.topic, images, others=overlap.others)
        for row, flaws in found.flaws.items():
            if "placeholder" not in flaws:
                yield Question(flaws, "flaws", (self.image_of(row),))
        for guess in reversed(found.suggestions):  # the least sure most need a look
            yield self._of_label("suggestions", guess.row, guess.label, guess.probability)
        for rank, suspect in enumerate(found.suspects):
            if suspect.likely or rank < MOST_DOUBTS:
                kind = "labels" if suspect.likely else "doubts"
                yield self._of_label(kind, suspect.row, suspect.suggested, suspect.suggested_probability)
        yield from (self._of_one("captions", one.row, one.caption) for one in found.mismatches)
        yield from (self._of_one("errors", one.row, one.text) for one in found.target_errors)
        yield from (self._of_one("repeated_boxes", row, text) for row, text in found.repeated_boxes.items())
        yield from (self._of_one("in_doubt", row) for row in found.in_doubt)
        yield from (self._of_one("outliers", row, f"distance {far:.2f}") for row, far in found.outliers)
