"""The findings as questions to accept or dismiss. They are about images, which may be several rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from more_itertools import map_reduce

from imageshards.dataset.edits import Decision, as_written, key_of
from imageshards.report.checks.duplicates import Group
from imageshards.report.findings import Findings

Labels = tuple[str, ...]
EVALUATED = ("validation", "test")
MOST_DOUBTS = 1000


@dataclass(frozen=True)
class Image:
    """All the rows that list one URI. A decision holds for them together."""

    uri: str
    digest: str
    rows: tuple[int, ...]
    labellings: tuple[Labels, ...]  # by row
    evaluated: int  # how many of its rows are in validation or test. Those come first
    earlier: Decision | None


@dataclass(frozen=True)
class Question:
    kinds: tuple[str, ...]  # --accept takes it under any of these. The page lists it under the first
    images: tuple[int, ...]  # of copies, the one to keep comes first
    label: str | None = None  # the one that a model proposes. Without it, accepting leaves images out
    settled: tuple[int, ...] = ()  # the images that stay by an earlier decision
    note: str = ""
    tags: tuple[str, ...] = ()
    others: tuple[int, ...] = ()  # rows of the data set that this one is compared with

    @property
    def kind(self) -> str:
        return self.kinds[0]


@dataclass(frozen=True)
class Questions:
    images: list[Image]
    questions: list[Question]
    labelling: str | None  # "one" or "several". None if labels cannot be edited


class _Asker:
    def __init__(self, found: Findings) -> None:
        self._found, self.images = found, list[Image]()
        self._numbers: dict[str, int] = {}
        self._rows = map_reduce(range(len(found.entries)), lambda row: key_of(found.entries[row].uri))

    def _image(self, row: int) -> int:
        found = self._found
        key = key_of(found.entries[row].uri)
        if key not in self._numbers:
            rows = sorted(self._rows[key], key=lambda row: found.entries[row].split not in EVALUATED)
            first = found.entries[rows[0]]
            labellings = tuple(tuple(found.dataset.names(found.entries[row].label_ids)) for row in rows)
            evaluated = sum(found.entries[row].split in EVALUATED for row in rows)
            about = tuple(rows), labellings, evaluated, found.earlier.by_row.get(row)
            self._numbers[key] = len(self.images)
            self.images.append(Image(as_written(first.uri), first.digest, *about))
        return self._numbers[key]

    def _several(self, rows: Iterable[int]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(map(self._image, rows)))

    def _settled(self, numbers: Sequence[int]) -> tuple[int, ...]:
        """A leak that nobody has seen yet counts for more than a decision to keep a training image."""
        images = {number: self.images[number] for number in numbers}
        is_new_leak = any(image.evaluated and not image.earlier for image in images.values())
        return tuple(
            n for n, image in images.items() if image.earlier and (image.evaluated or not is_new_leak)
        )

    def _of_group(self, group: Group) -> Question:
        images = self._several(group.rows)
        if group.placeholder:
            return Question(self._found.flaws[group.rows[0]], images, settled=self._settled(images))
        tags = ("labels conflict",) * group.conflict + ("leaks across splits",) * group.leak
        note = "identical" if group.exact else ", ".join(group.changes) or "resized or recompressed"
        return Question(("copies",), images, settled=self._settled(images), note=note, tags=tags)

    def _of_one(self, kind: str, row: int, note: str = "", label: int | None = None) -> Question:
        name = None if label is None else self._found.dataset.summary.labels[label]
        return Question((kind,), (self._image(row),), name, note=note)

    def questions(self) -> Iterator[Question]:
        found = self._found
        yield from map(self._of_group, found.groups)
        for overlap in found.overlaps:
            yield Question(("overlap",), self._several(overlap.rows), others=overlap.others)
        for row, flaws in found.flaws.items():
            if "placeholder" not in flaws:
                yield Question(flaws, (self._image(row),))
        for guess in reversed(found.suggestions):  # the least sure most need a look
            yield self._of_one("suggestions", guess.row, f"{guess.probability:.0%} sure", guess.label)
        for rank, suspect in enumerate(found.suspects):
            if suspect.likely or rank < MOST_DOUBTS:
                kind, note = (
                    "labels" if suspect.likely else "doubts",
                    f"{suspect.suggested_probability:.0%} sure",
                )
                yield self._of_one(kind, suspect.row, note, suspect.suggested)
        yield from (self._of_one("captions", one.row, one.caption) for one in found.mismatches)
        yield from (self._of_one("errors", one.row, one.text) for one in found.target_errors)
        yield from (self._of_one("repeated_boxes", row, text) for row, text in found.repeated_boxes.items())
        yield from (self._of_one("in_doubt", row) for row in found.in_doubt)
        yield from (self._of_one("outliers", row, f"distance {far:.2f}") for row, far in found.outliers)


def questions_for(found: Findings) -> Questions:
    asker, summary = _Asker(found), found.dataset.summary
    distinct = {(question.kind, question.images): question for question in asker.questions()}
    labelling = None if summary.objects or summary.targets else "several" if summary.multi_label else "one"
    return Questions(asker.images, list(distinct.values()), labelling)
