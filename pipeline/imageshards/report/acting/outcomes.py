"""What becomes of each image under --accept, and the decisions that bring it about.

page/outcomes.js has the same rule, with the dismissals and the choices by hand that only the page has.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from imageshards.output.edits import DROP, KEEP, LABEL, Decision
from imageshards.report.acting.questions import COPIES, Labels, Review, ReviewedImage


@dataclass
class Outcome:
    dropped: bool = False
    drops_repeats: bool = False
    labels: Labels | None = None  # None leaves each record its own
    by_model: bool = False
    marks: list[str] = field(default_factory=list)  # see report/decisions.py

    def records_left(self, image: ReviewedImage) -> int:
        return 0 if self.dropped else len(image.rows) - image.repeats * self.drops_repeats


def _agreed(votes: Sequence[Labels], multi_label: bool) -> Labels:
    """All of the labels if a record may have several. Otherwise the commonest, and none in a tie."""
    if multi_label:
        return tuple(sorted({label for labels in votes for label in labels}))
    ranked = Counter(votes).most_common(2)
    return ranked[0][0] if len(ranked) == 1 or ranked[0][1] > ranked[1][1] else ()


def _vote(review: Review, outcomes: dict[int, Outcome], survivor: int, copies: Sequence[int]) -> None:
    """Labels chosen by hand count first, then those of labelled images, and last a model's suggestions."""
    kept, ranks, by_people = review.images[survivor], defaultdict[int, list[Labels]](list), set[str]()
    for number in copies:
        image, proposed = review.images[number], outcomes[number].labels
        if image.evaluated == kept.evaluated:
            votes = [labels for own in image.labellings if (labels := proposed or own)]
            if votes:
                ranks[0 if image.labelled_by_hand else 1 if any(image.labellings) else 2] += votes
            if not (proposed or (image.stored and image.stored.model_labelled)):
                by_people.update(*votes)
    if ranks and not kept.labelled_by_hand:
        outcome, labels = outcomes[survivor], _agreed(ranks[min(ranks)], review.multi_label)
        outcome.labels = labels if any(set(own) != set(labels) for own in kept.labellings) else None
        outcome.by_model = not by_people.issuperset(labels)


def outcomes_of(review: Review) -> dict[int, Outcome]:
    """The outcome of each image that an accepted question is about, by the image's number."""
    outcomes: dict[int, Outcome] = defaultdict(Outcome)
    # Copies come last, so that one of them stays if the other findings leave any.
    for question in sorted(filter(review.is_preset, review.questions), key=lambda one: one.kind == COPIES):
        for number in question.images:
            outcomes[number].marks.append(f"{question.topic}:accept:{question.id}")
        if question.label is not None:
            outcome = outcomes[question.images[0]]
            outcome.labels, outcome.by_model = (question.label,), True
            continue
        left = [number for number in question.images if not outcomes[number].dropped]
        staying = set(left).intersection(question.spared)
        if question.kind == COPIES and left and not staying:
            staying = {left[0]}
            if review.copies_vote:
                _vote(review, outcomes, left[0], question.images)
        for number in left:
            outcomes[number].dropped = number not in staying
            outcomes[number].drops_repeats = question.kind == COPIES and review.images[number].repeats > 0
    return dict(outcomes)


def decision_for(image: ReviewedImage, outcome: Outcome) -> Decision:
    """The decision that brings an outcome about.

    It replaces the stored one, and so repeats what that still has to say.
    """
    if outcome.dropped:
        return Decision(image.uri, DROP, about=" ".join(sorted(outcome.marks)), digest=image.digest)
    stored = image.stored or Decision(image.uri, KEEP)
    decision = Decision(
        image.uri,
        stored.action,
        stored.labels,
        stored.model_labelled,
        drops_repeats=stored.drops_repeats or outcome.drops_repeats,
        about=" ".join(sorted({*stored.about.split(), *outcome.marks})),
        digest=image.digest,
    )
    if outcome.labels is None:
        return decision
    return replace(decision, action=LABEL, labels=outcome.labels, model_labelled=outcome.by_model)
