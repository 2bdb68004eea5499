"""The whole analysis of a data set."""

import csv
import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

from imageshards import storage
from imageshards.errors import InputError
from imageshards.readers import Dataset
from imageshards.readers.pictures import Pictures
from imageshards.report.checks import space
from imageshards.report.checks.boxes import ClassSizes, class_sizes, repeated_boxes
from imageshards.report.checks.captions import Mismatch, find_mismatches
from imageshards.report.checks.catalog import Catalog, RecordInfo, gather
from imageshards.report.checks.classifier import Evaluation, evaluate
from imageshards.report.checks.duplicates import (
    Group,
    are_repeats,
    find_duplicates,
    find_repeated_crops,
    originals,
)
from imageshards.report.checks.flaws import find_flaws
from imageshards.report.checks.labelling import Labelling, NotApplicable
from imageshards.report.checks.overlap import Comparison, Overlap, compare
from imageshards.report.checks.sketches import Sketches
from imageshards.report.checks.suggestions import Suggestion, suggest_labels
from imageshards.report.checks.suspects import Suspect, find_suspects
from imageshards.report.checks.targets import Regression, TargetError, regress
from imageshards.report.decisions import StoredDecisions
from imageshards.report.phases import Tracker
from imageshards.training.reading import group_number, has_groups

T = TypeVar("T")
_OUTLIERS = 100
_SMALLEST_TELLING_CROP = 32
_REJECTIONS_READ = 100_000
_EXAMPLES_OF_A_REASON = 3


@dataclass(frozen=True)
class LabelCheck:
    evaluation: Evaluation
    suspects: list[Suspect]  # the likeliest first
    judged: int  # records
    left_out: int


@dataclass(frozen=True)
class Findings:
    dataset: Dataset
    entries: list[RecordInfo]
    are_crops: bool
    groups: list[Group]
    alike_crops: list[Group]  # in different photos, which may be copies of each other
    stored: StoredDecisions
    comparison: Comparison | None
    flaws: dict[int, tuple[str, ...]]  # by row, the gravest first
    usual_flaws: dict[str, int]  # the counts of those too usual in this data set to list
    suggestions: list[Suggestion]
    why_unsuggested: str
    judgement: LabelCheck | None
    why_unjudged: str
    regression: Regression | None
    mismatches: list[Mismatch]
    why_no_captions: str
    class_sizes: list[ClassSizes]
    repeated_boxes: dict[int, str]  # by row
    in_doubt: list[int]  # rotated images whose annotations may lie in either frame
    distinct: int  # how many different pictures there are
    outliers: list[tuple[int, float]]  # row and distance, the strangest first
    usual_distance: float
    dots: list[tuple[int, float, float]]  # row, x and y
    rejected_examples: dict[str, list[dict[str, str]]]
    not_finite: int
    storage_failure: str | None

    @property
    def unseen(self) -> int:
        return sum(entry.image is None for entry in self.entries)

    @property
    def copies(self) -> int:
        return sum(_surplus(group, self.entries) for group in self.groups if not group.placeholder)

    @property
    def placeholders(self) -> int:
        return sum("placeholder" in flaws for flaws in self.flaws.values())

    @property
    def flawed(self) -> int:
        return len(self.flaws) - self.placeholders

    @property
    def overlaps(self) -> list[Overlap]:
        if not (other := self.comparison):
            return []
        return [one for one in other.overlaps if not all(self.stored.keeps(r, other.topic) for r in one.rows)]

    @property
    def target_errors(self) -> list[TargetError]:
        errors = self.regression.errors if self.regression else []
        return [one for one in errors if not self.stored.keeps(one.row, "errors")]

    @property
    def suspects(self) -> list[Suspect]:
        return self.judgement.suspects if self.judgement else []

    @property
    def label_counts(self) -> dict[int, int]:
        """The records of each label that has a name, by id."""
        summary = self.dataset.summary
        totals = np.sum([split.label_counts for split in summary.splits], axis=0)
        return {label: int(totals[label]) for label, name in enumerate(summary.labels) if name}

    def label_text(self, row: int) -> str:
        return ", ".join(self.dataset.names(self.entries[row].label_ids))


def _surplus(group: Group, entries: Sequence[RecordInfo]) -> int:
    """How many of its records are copies. Those of the best image that differ, as by a caption, are not."""
    own = [entries[row] for row in group.rows if entries[row].uri == entries[group.rows[0]].uri]
    return len(group.rows) - (1 if are_repeats(own) else len(own))


def _is_in_several_photos(group: Group, entries: Sequence[RecordInfo]) -> bool:
    """Specks look alike by chance, and do not count."""
    image = entries[group.rows[0]].image
    is_speck = image is not None and (image.plain or min(image.size) < _SMALLEST_TELLING_CROP)
    return not is_speck and len({entries[row].photo for row in group.rows}) > 1


def _rejected_examples(dataset: Dataset) -> dict[str, list[dict[str, str]]]:
    examples: dict[str, list[dict[str, str]]] = defaultdict(list)
    try:
        with storage.open_read(dataset.prefix.beside("rejected.csv")) as file:
            lines = csv.DictReader(io.TextIOWrapper(file, "utf-8", "replace", newline=""), restval="")
            for line in islice(lines, _REJECTIONS_READ):
                if len(some := examples[line.get("reason", "")]) < _EXAMPLES_OF_A_REASON:
                    uri = storage.without_secrets(line.get("image_uri", ""))
                    some.append({"image_uri": uri, "detail": storage.redact(line.get("detail", ""))})
    except (storage.NotFound, csv.Error):
        return dict(examples)  # the counts are in dataset.json, and stand without examples
    return dict(examples)


def _if_possible(check: Callable[[], T]) -> tuple[T | None, str]:
    """A check's result, or why there is none. The other findings do not depend on it."""
    try:
        return check(), ""
    except (NotApplicable, InputError) as reason:
        return None, str(reason)


def _groups(dataset: Dataset, entries: Sequence[RecordInfo]) -> np.ndarray | None:
    if dataset.summary.settings.get("group_column") and not any(entry.group for entry in entries):
        raise NotApplicable("the index does not have the records' groups. Run the job again")
    return np.array([group_number(e.uri, e.group) for e in entries]) if has_groups(dataset.summary) else None


def _judge(
    dataset: Dataset, catalog: Catalog, kept: np.ndarray, spared: set[int], track: Tracker
) -> LabelCheck:
    if dataset.summary.objects:
        raise NotApplicable(
            "the labels are those of objects. To check them, make a second data set with --objects crops"
        )
    if not dataset.summary.model:
        raise NotApplicable("the records have no embeddings")
    labelling = Labelling.of(catalog.entries, kept, _groups(dataset, catalog.entries))
    suspects = [one for one in find_suspects(catalog.points, labelling, track) if one.row not in spared]
    evaluation = evaluate(catalog.points, catalog.entries, labelling, track)
    return LabelCheck(evaluation, suspects, len(labelling.rows), labelling.left_out)


def _outliers(
    catalog: Catalog, distinct: np.ndarray, track: Tracker
) -> tuple[list[tuple[int, float]], float]:
    distances = space.strangeness(catalog.points, catalog.lengths, distinct, track)
    strangest = np.argsort(-distances, kind="stable")[: min(_OUTLIERS, max(3, len(distinct) // 20))]
    return [(int(distinct[i]), float(distances[i])) for i in strangest], float(np.median(distances))


def _dots(catalog: Catalog, distinct: np.ndarray, track: Tracker) -> list[tuple[int, float, float]]:
    rows = space.sample_of(distinct, space.MAP_RECORDS)
    (places,) = track(map(space.lay_out, [catalog.points[rows]]), "Drawing the map", 1)
    return [(row, x, y) for row, (x, y) in zip(rows.tolist(), places.tolist(), strict=True)]


def analyse(
    dataset: Dataset, pictures: Pictures, track: Tracker, against: tuple[Dataset, Pictures] | None = None
) -> Findings:
    summary = dataset.summary
    with tempfile.TemporaryFile() as file:
        catalog = gather(dataset, pictures, Sketches(file), track)
        groups = find_duplicates(catalog, track)
        comparison = compare(catalog, dataset, *against, track) if against else None
    entries, stored = catalog.entries, StoredDecisions.of(dataset, catalog.entries)
    kept = originals(len(entries), groups)
    distinct, are_crops, alike_crops = np.unique(kept), summary.settings.get("objects") == "crops", []
    if are_crops:
        alike_crops = [group for group in groups if _is_in_several_photos(group, entries)]
        groups = find_repeated_crops(entries)
    groups = [
        g
        for g in groups
        if (g.leak or g.conflict or _surplus(g, entries)) and not stored.keeps_copies(g.rows)
    ]

    flaws, usual_flaws = find_flaws(catalog.images())
    placeholders = {
        row: ("placeholder", *flaws.get(row, ())) for g in groups if g.placeholder for row in g.rows
    }
    # No label fits a blank image or a placeholder.
    not_to_label = {*placeholders, *(row for row, names in flaws.items() if names[0] == "blank")}
    not_to_label.update(filter(stored.settles_label, stored.by_row))
    flaws = {row: names for row, names in flaws.items() if not stored.keeps(row, "flaws")} | placeholders

    judgement = regression = None
    if summary.targets and summary.model:
        regression, why_unjudged = _if_possible(
            lambda: regress(catalog.points, entries, distinct, summary.targets, _groups(dataset, entries))
        )
    else:
        judgement, why_unjudged = _if_possible(lambda: _judge(dataset, catalog, kept, not_to_label, track))
    unlabelled = {row for row, entry in enumerate(entries) if not entry.label_ids} - not_to_label
    if summary.targets or summary.objects or (summary.settings.get("caption_column") and not summary.labels):
        unlabelled.clear()
    suggestions, why_unsuggested = _if_possible(lambda: suggest_labels(dataset, unlabelled, track))
    mismatches, why_no_captions = _if_possible(lambda: find_mismatches(dataset, entries, track))

    has_space = summary.model and len(distinct) >= space.FEWEST_RECORDS
    outliers, usual_distance = _outliers(catalog, distinct, track) if has_space else ([], 0.0)
    in_doubt = set((summary.objects or {}).get("in_doubt", ()))
    return Findings(
        dataset=dataset,
        entries=entries,
        are_crops=are_crops,
        groups=groups,
        alike_crops=alike_crops,
        stored=stored,
        comparison=comparison,
        flaws=flaws,
        usual_flaws=usual_flaws,
        suggestions=suggestions or [],
        why_unsuggested=why_unsuggested,
        judgement=judgement,
        why_unjudged=why_unjudged,
        regression=regression,
        mismatches=[one for one in mismatches or () if not stored.keeps(one.row, "captions")],
        why_no_captions=why_no_captions,
        class_sizes=class_sizes(entries, summary.labels),
        repeated_boxes={
            row: text
            for row, text in repeated_boxes(entries, summary.labels).items()
            if not stored.keeps(row, "repeated_boxes")
        },
        in_doubt=[r for r, e in enumerate(entries) if e.uri in in_doubt and not stored.keeps(r, "in_doubt")],
        distinct=len(distinct),
        outliers=[(row, distance) for row, distance in outliers if not stored.keeps(row, "outliers")],
        usual_distance=usual_distance,
        dots=_dots(catalog, distinct, track) if has_space else [],
        rejected_examples=_rejected_examples(dataset) if summary.rejected else {},
        not_finite=catalog.not_finite,
        storage_failure=pictures.storage_failure,
    )
