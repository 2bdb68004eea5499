"""The whole analysis of a data set."""

import csv
import io
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice

import numpy as np

from imageshards import storage
from imageshards.errors import InputError
from imageshards.readers.dataset import Dataset
from imageshards.readers.pictures import Pictures
from imageshards.report.acting.user_columns import Columns, user_columns
from imageshards.report.checks import space
from imageshards.report.checks.catalog import Entry, gather
from imageshards.report.checks.classifier import Evaluation, evaluate
from imageshards.report.checks.duplicates import Group, find_duplicates, originals
from imageshards.report.checks.flaws import find_flaws
from imageshards.report.checks.labelling import Labelling, NotApplicable
from imageshards.report.checks.sketches import Sketches
from imageshards.report.checks.suggestions import Suggestion, suggest_labels
from imageshards.report.checks.suspects import Suspect, find_suspects
from imageshards.report.phases import Tracker

_OUTLIERS = 100
_REJECTIONS_READ = 100_000
_EXAMPLES_OF_A_REASON = 3


@dataclass(frozen=True)
class Judgement:
    evaluation: Evaluation
    suspects: list[Suspect]  # the likeliest first
    judged: int  # records
    left_out: int


@dataclass(frozen=True)
class Findings:
    dataset: Dataset
    entries: list[Entry]
    columns: list[Columns]  # the user's other cells, by row
    why_no_columns: str
    groups: list[Group]
    flaws: dict[int, str]  # by row
    usual_flaws: dict[str, int]  # the counts of those too usual in this data set to list
    suggestions: list[Suggestion]
    why_unsuggested: str
    judgement: Judgement | None
    why_unjudged: str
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
        return sum(len(group.rows) - 1 for group in self.groups)

    @property
    def suspects(self) -> list[Suspect]:
        return self.judgement.suspects if self.judgement else []

    @property
    def label_counts(self) -> dict[int, int]:
        """By id, for the labels that have a name."""
        summary = self.dataset.summary
        totals = np.sum([split.label_counts for split in summary.splits], axis=0)
        return {label: int(totals[label]) for label, name in enumerate(summary.labels) if name}

    def label_text(self, row: int) -> str:
        return ", ".join(self.dataset.names(self.entries[row].label_ids))


def _rejected_examples(dataset: Dataset) -> dict[str, list[dict[str, str]]]:
    examples: dict[str, list[dict[str, str]]] = defaultdict(list)
    try:
        with storage.open_read(dataset.prefix.beside("rejected.csv")) as file:
            lines = csv.DictReader(io.TextIOWrapper(file, "utf-8", "replace", newline=""), restval="")
            for line in islice(lines, _REJECTIONS_READ):
                if len(some := examples[line.get("reason", "")]) < _EXAMPLES_OF_A_REASON:
                    some.append({name: line.get(name, "") for name in ("image_uri", "detail")})
    except (storage.NotFound, csv.Error):
        return dict(examples)  # the counts are in dataset.json, and stand without examples
    return dict(examples)


def analyse(dataset: Dataset, pictures: Pictures, track: Tracker) -> Findings:
    summary = dataset.summary
    with tempfile.TemporaryFile() as file:
        catalog = gather(dataset, pictures, Sketches(file), track)
        groups = find_duplicates(catalog, summary.multi_label, track)
    flaws, usual_flaws = find_flaws(catalog.images())
    flaws |= {row: "placeholder" for group in groups if group.placeholder for row in group.rows}
    empty = {row for row, flaw in flaws.items() if flaw in ("blank", "placeholder")}  # no label fits them
    kept = originals(len(catalog.entries), groups)
    distinct = np.unique(kept)

    judgement, why_unjudged = None, "the records have no embeddings"
    if summary.model:
        try:
            labelling, why_unjudged = Labelling.of(catalog.entries, kept), ""
            suspects = [s for s in find_suspects(catalog.points, labelling, track) if s.row not in empty]
            evaluation = evaluate(catalog.points, catalog.entries, labelling, track)
            judgement = Judgement(evaluation, suspects, len(labelling.rows), labelling.left_out)
        except NotApplicable as reason:
            why_unjudged = str(reason)

    unlabelled = {row for row, entry in enumerate(catalog.entries) if not entry.label_ids} - empty
    try:
        suggestions, why_unsuggested = suggest_labels(dataset, unlabelled, track), ""
    except (NotApplicable, InputError) as reason:  # the other findings stand without the model
        suggestions, why_unsuggested = [], str(reason)

    outliers, usual_distance, dots = [], 0.0, []
    if summary.model and len(distinct) >= space.FEWEST_RECORDS:
        distances = space.strangeness(catalog.points, catalog.lengths, distinct, track)
        strangest = np.argsort(-distances, kind="stable")[: min(_OUTLIERS, max(3, len(distinct) // 20))]
        outliers = [(int(distinct[i]), float(distances[i])) for i in strangest]
        usual_distance = float(np.median(distances))
        rows = space.sample_of(distinct, space.MAP_RECORDS)
        (places,) = track(map(space.lay_out, [catalog.points[rows]]), "Drawing the map", 1)
        dots = [(row, x, y) for row, (x, y) in zip(rows.tolist(), places.tolist(), strict=True)]
    columns, why_no_columns = user_columns(dataset, catalog.entries, track)
    return Findings(
        dataset=dataset,
        entries=catalog.entries,
        columns=columns,
        why_no_columns=why_no_columns,
        groups=groups,
        flaws=flaws,
        usual_flaws=usual_flaws,
        suggestions=suggestions,
        why_unsuggested=why_unsuggested,
        judgement=judgement,
        why_unjudged=why_unjudged,
        outliers=outliers,
        usual_distance=usual_distance,
        dots=dots,
        rejected_examples=_rejected_examples(dataset) if summary.rejected else {},
        not_finite=catalog.not_finite,
        storage_failure=pictures.storage_failure,
    )
