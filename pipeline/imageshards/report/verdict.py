"""The findings in words: the verdict that opens the page, and the notes on how it was reached."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from imageshards.columns import MODEL_LABELLED
from imageshards.output.edits import ACTIONS
from imageshards.report.checks import captions, classifier, labelling, neighbours, space
from imageshards.report.findings import Findings
from imageshards.report.kinds import FLAWS
from imageshards.rows import LEFT_OUT
from imageshards.wording import counted

_UNEVEN = 5
_WEAK_ACCURACY, _WEAK_R2 = 0.7, 0.5
_LONGEST_NAME = 40

Level = Literal["problem", "check", "good", "note"]
_ORDER = ("problem", "check", "good", "note")


@dataclass(frozen=True)
class Line:
    level: Level
    section: str
    text: str


def shortened(text: str, most: int = _LONGEST_NAME) -> str:
    """Cut in the middle, since a path's end is what tells it from others."""
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(map(shortened, names[:3])) + more


def _duplicates(found: Findings) -> Iterator[Line]:
    groups = [group for group in found.groups if not group.placeholder]  # those have their own line
    if leaks := sum(group.leak for group in groups):
        text = f"{counted(leaks, 'picture is', 'pictures are')} in more than one split"
        yield Line("problem", "duplicates", f"{text}, which inflates test scores.")
    if conflicts := sum(group.conflict for group in groups):
        text = f"{counted(conflicts, 'picture has', 'pictures have')} copies whose labels disagree."
        yield Line("problem", "duplicates", text)
    if found.copies:
        text = f"{counted(found.copies, 'record is a copy of another', 'records are copies of others')}."
        yield Line("check", "duplicates", text)
    elif found.are_crops:
        yield Line("good", "duplicates", "No box is in its photo twice.")
    elif not (found.unseen or found.groups):
        new = "new " if found.stored.by_row else ""
        yield Line("good", "duplicates", f"No {new}duplicates were found, exact or altered.")
    if found.alike_crops:
        leaks = sum(group.leak for group in found.alike_crops)
        text = (
            f"{counted(len(found.alike_crops), 'object looks', 'objects look')} the same in several photos, "
            f"{leaks:,} of them across splits. A report on the whole photos finds those that are copies."
        )
        yield Line("problem" if leaks else "check", "duplicates", text)
    if found.unseen:
        text = f"{counted(found.unseen, 'image was', 'images were')} not read, so faults may be missed."
        yield Line("note", "method", text)


def _flaws(found: Findings) -> Iterator[Line]:
    counts = Counter(flaws[0] for flaws in found.flaws.values())
    if placeholders := counts.pop("placeholder", 0):
        text = f"{placeholders:,} records show a placeholder, the same picture from many addresses."
        yield Line("problem", "flaws", text)
    if counts:
        kinds = ", ".join(f"{counts[name]:,} {words}" for name, words in FLAWS.items() if counts[name])
        yield Line(
            "check", "flaws", f"{counted(counts.total(), 'image has', 'images have')} a flaw: {kinds}."
        )
    for name, count in found.usual_flaws.items():
        text = f"{count:,} images are {FLAWS[name]}. That is usual in this data set, so they are not listed."
        yield Line("note", "method", text)
    if not (found.flaws or found.usual_flaws or found.unseen or found.stored.by_row):
        yield Line("good", "method", "No image is blank, blurred, badly exposed, tiny or oddly shaped.")


def _overlap(found: Findings) -> Iterator[Line]:
    if not found.comparison:
        return
    other, unseen = shortened(str(found.comparison.dataset.prefix), 60), found.comparison.unseen
    if rows := sum(len(one.rows) for one in found.overlaps):
        yield Line("problem", "overlap", f"{counted(rows, 'record is', 'records are')} also in {other}.")
    elif not (unseen or found.unseen):
        yield Line(
            "good", "overlap", f"No {'further ' * bool(found.comparison.overlaps)}picture is also in {other}."
        )
    if unseen:
        text = f"{counted(unseen, 'image')} of {other} could not be read, so an overlap may be missed."
        yield Line("check", "overlap", text)


def _contents(found: Findings) -> Iterator[Line]:
    if found.mismatches:
        yield Line("check", "captions", f"{counted(len(found.mismatches), 'caption')} may not fit the image.")
    if found.repeated_boxes:
        text = f"{counted(len(found.repeated_boxes), 'image has', 'images have')} one box on top of another."
        yield Line("check", "repeated_boxes", text)
    if found.in_doubt:
        text = f"{counted(len(found.in_doubt), 'rotated image')} may be annotated in the other frame."
        yield Line("check", "in_doubt", text)
    if decisions := sum(found.dataset.summary.edits.get(action, 0) for action in ACTIONS):
        yield Line("note", "images", f"Not asked again: {counted(decisions, 'earlier decision')}.")


def _classifier(found: Findings) -> Iterator[Line]:
    if found.regression:
        for name, one in found.regression.metrics["targets"].items():
            text = f"A linear fit misses {shortened(name)} by {one['mean_absolute_error']:.4g} on average"
            level: Level = "good" if (one["r2"] or 0) > _WEAK_R2 else "check"
            yield Line(level, "errors", f"{text}, and explains {max(one['r2'] or 0, 0):.0%} of its variance.")
        return
    if not found.judgement:
        yield Line("note", "method", f"Labels and accuracy were not checked, since {found.why_unjudged}.")
        return
    result = found.judgement.evaluation
    weak = result.accuracy < _WEAK_ACCURACY or result.interval[0] <= result.baseline
    if likely := sum(suspect.likely for suspect in found.judgement.suspects):
        text = f"{counted(likely, 'label')} may well be wrong"
        yield Line(
            "check", "labels", text + (", though the classifier is a weak judge here." if weak else ".")
        )
    elif not weak:
        yield Line("good", "labels", "No label looks clearly wrong.")
    how = "on held-out records" if result.held_out else "in cross-validation"
    text = f"A linear classifier is {result.accuracy:.1%} accurate {how}"
    text += f"; always giving the commonest label scores {result.baseline:.1%}." if weak else "."
    yield Line("check" if weak else "good", "accuracy", text)
    if flattering := sum(
        found.entries[row].columns.get(MODEL_LABELLED) in (True, "true") for row in result.rows
    ):
        text = f"{counted(flattering, 'scored record is', 'scored records are')} model-labelled"
        yield Line("check", "accuracy", f"{text}, which flatters the accuracy.")


def _balance(found: Findings) -> Iterator[Line]:
    summary = found.dataset.summary
    names, counts = summary.labels, found.label_counts
    used = {label: count for label, count in counts.items() if count}
    training = next((split for split in summary.splits if split.name == "train"), None)
    if training and (untrained := [names[label] for label in used if not training.label_counts[label]]):
        yield Line("problem", "balance", f"The train split has no record of {_some(untrained)}.")
    if used and (empty := [names[label] for label in counts if label not in used]):
        yield Line("check", "balance", f"No record has the label {_some(empty)}.")
    if len(used) > 1:
        most, least = max(used, key=used.__getitem__), min(used, key=used.__getitem__)
        if used[most] >= _UNEVEN * used[least]:
            text = f"{shortened(names[most])} has {used[most]:,} records, and "
            text += f"{shortened(names[least])} has {used[least]:,}"
            yield Line("check", "balance", f"The labels are uneven: {text}.")
    if used and not summary.objects and (unlabelled := sum(split.unlabelled for split in summary.splits)):
        yield Line("check", "balance", f"{counted(unlabelled, 'record has', 'records have')} no label.")
    if summary.unknown_labels:
        text = f"Labels that the dictionary lacks were dropped: {_some(list(summary.unknown_labels))}."
        yield Line("check", "balance", text)


def verdict(found: Findings) -> list[Line]:
    """The gravest first."""
    summary = found.dataset.summary
    lines = [*_duplicates(found), *_overlap(found), *_flaws(found), *_classifier(found), *_balance(found)]
    lines += _contents(found)
    if found.suggestions:
        text = f"The model suggests a label for {counted(len(found.suggestions), 'unlabelled record')}."
        lines.append(Line("check", "suggestions", text))
    if faults := {reason: count for reason, count in summary.rejections.items() if reason not in LEFT_OUT}:
        reasons = _some([reason.replace("_", " ") for reason in faults])
        text = f"{counted(sum(faults.values()), 'row was', 'rows were')} rejected ({reasons})."
        lines.append(Line("check", "rejections", text))
    if found.not_finite:
        text = f"{counted(found.not_finite, 'embedding holds', 'embeddings hold')} NaN or infinity."
        lines.append(Line("problem", "method", f"{text} Check the model."))
    return sorted(lines, key=lambda line: _ORDER.index(line.level))


def headline(lines: Sequence[Line]) -> str:
    problems, checks = (sum(line.level == level for line in lines) for level in ("problem", "check"))
    if problems:
        return f"{counted(problems, 'problem')} to fix before training"
    return f"No serious problem, and {counted(checks, 'thing')} to check" if checks else "No problem found"


def samples(found: Findings) -> Iterator[str]:
    """Wherever less than the whole data set was used."""
    distinct = found.distinct
    if found.dots and len(found.dots) < distinct:
        yield f"The map is a random sample: {len(found.dots):,} of {distinct:,} different pictures."
    if distinct - found.unseen > neighbours.EXACT_RECORDS:
        yield (
            f"Among more than {neighbours.EXACT_RECORDS:,} pictures, the search for cropped, mirrored, "
            "turned and watermarked copies is approximate, and may miss some."
        )
    if found.dots and distinct > space.REFERENCE_RECORDS:
        yield f"Outliers' distances are measured to a random sample of {space.REFERENCE_RECORDS:,}."
    if found.judgement and found.judgement.evaluation.sampled:
        yield (
            f"The classifier learns from a sample of {classifier.TRAINING_RECORDS:,} records, so one "
            "trained on them all may do better."
        )
    model = found.dataset.summary.model
    if found.dataset.summary.settings.get("caption_column") and len(found.entries) > captions.MOST_CAPTIONS:
        yield f"The captions that were checked are a random sample of {captions.MOST_CAPTIONS:,}."
    if model and len(found.entries) > space.BASIS_RECORDS:
        yield f"The principal components come from a sample of about {space.BASIS_RECORDS:,}."


def notes(found: Findings) -> Iterator[str]:
    """What limited the analysis."""
    if found.unseen:
        yield (
            f"{counted(found.unseen, 'image was', 'images were')} not read. Those records have no "
            "thumbnail, and only identical files are found among them, by their embeddings. If the images "
            "have moved, give --image_root."
        )
    if found.storage_failure:
        yield f"Reading images from remote storage stopped at this error: {found.storage_failure}"
    if found.why_unjudged:
        yield f"Nothing was trained, since {found.why_unjudged}."
    if found.judgement and (left_out := found.judgement.left_out):
        yield (
            f"The classifier leaves out {counted(left_out, 'record')} with several labels, or with a label "
            f"that has fewer than {labelling.FEWEST_IMAGES} different images or is not among the "
            f"{labelling.MOST_CLASSES:,} commonest."
        )
    if found.why_unsuggested:
        yield f"No labels were suggested for the unlabelled records. {found.why_unsuggested}"
    if found.why_no_captions:
        yield f"The captions were not checked. {found.why_no_captions}"
    if not found.dots:
        few = f"there are fewer than {space.FEWEST_RECORDS} different pictures"
        why = few if found.dataset.summary.model else "the records have no embeddings"
        yield f"There is no map or list of outliers, since {why}."
    if not found.dataset.described:
        yield "These shards have no dataset.json, so labels go by number and rejections are not known."
