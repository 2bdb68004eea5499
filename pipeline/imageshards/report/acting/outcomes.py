"""What becomes of each image when some questions are accepted, and the decisions that bring it about.

page/outcomes.js does the same for the page, where a person may also decide on an image by hand.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from imageshards.dataset.edits import DROP, KEEP, LABEL, Decision
from imageshards.report.acting.kinds import DEFAULT_KINDS, EVALUATION
from imageshards.report.acting.questions import Image, Labels, Question, Questions

COPIES = "copies"


@dataclass
class Outcome:
    dropped: bool = False
    labels: Labels | None = None  # None leaves each row its own
    by_model: bool = False
    drops_repeats: bool = False
    looked_at: bool = False  # for its own sake, and not only as one of some copies

    def relabels(self, image: Image) -> bool:
        return self.labels is not None and any(set(own) != set(self.labels) for own in image.labellings)


def agreed(votes: Sequence[Labels], several: bool) -> Labels:
    """All of the labels if a record may have several. Otherwise the commonest, and none in a tie."""
    if several:
        return tuple(sorted({label for labels in votes for label in labels}))
    ranked = Counter(votes).most_common(2)
    return ranked[0][0] if len(ranked) == 1 or ranked[0][1] > ranked[1][1] else ()


class _Acting:
    def __init__(self, asked: Questions, spares_evaluation: bool) -> None:
        self._images, self._labelling, self._spares = asked.images, asked.labelling, spares_evaluation
        self.outcomes: dict[int, Outcome] = defaultdict(Outcome)

    def _stays(self, question: Question, number: int) -> bool:
        is_spared = self._spares and question.kind in DEFAULT_KINDS and self._images[number].evaluated > 0
        return is_spared or number in question.settled

    def on_images(self, question: Question) -> None:
        for number in question.images:
            outcome = self.outcomes[number]
            if question.label is not None:
                outcome.labels, outcome.by_model, outcome.looked_at = (question.label,), True, True
            elif self._stays(question, number):
                outcome.drops_repeats = True
            else:
                outcome.dropped = True

    def _relabel(self, survivor: int, members: Sequence[int]) -> None:
        """A label that a model gave to an unlabelled image counts only if no copy has another."""
        given, corrected, guessed = list[Labels](), list[Labels](), list[Labels]()
        for number in members:
            labellings, labels = self._images[number].labellings, self.outcomes[number].labels
            if labels is None:
                given += filter(None, labellings)
            else:
                (corrected if any(labellings) else guessed).extend([labels] * len(labellings))
        if votes := given + corrected or guessed:
            outcome, labels = self.outcomes[survivor], agreed(votes, self._labelling == "several")
            outcome.labels, outcome.by_model = labels, any(name not in set().union(*given) for name in labels)

    def on_copies(self, question: Question) -> None:
        """After the other questions, so that one copy stays if any is left."""
        left = [number for number in question.images if not self.outcomes[number].dropped]
        staying = {number for number in left if self._stays(question, number)}
        if left and not staying:
            staying = {left[0]}
            is_evaluated = bool(self._images[left[0]].evaluated)  # then the training copies have no say
            if self._labelling:
                voters = [n for n in question.images if bool(self._images[n].evaluated) == is_evaluated]
                self._relabel(left[0], voters)
        for number in left:
            self.outcomes[number].dropped = number not in staying
            self.outcomes[number].drops_repeats = number in staying


def outcomes_of(asked: Questions, accept: Collection[str]) -> dict[int, Outcome]:
    """By image, for those that an accepted question is about."""
    acting = _Acting(asked, EVALUATION not in accept)
    accepted = [question for question in asked.questions if set(question.kinds) & set(accept)]
    for question in sorted(accepted, key=lambda question: question.kind == COPIES):
        (acting.on_copies if question.kind == COPIES else acting.on_images)(question)
    return dict(acting.outcomes)


def _decision(image: Image, outcome: Outcome) -> Decision:
    if outcome.dropped:
        return Decision(image.uri, DROP, digest=image.digest)
    # A decision replaces the one before it, and so must repeat what that one still has to say.
    earlier = image.earlier or Decision(image.uri, KEEP, about=COPIES)
    repeats, about = (
        outcome.drops_repeats or earlier.drops_repeats,
        "" if outcome.looked_at else earlier.about,
    )
    decision = Decision(
        image.uri, earlier.action, earlier.labels, earlier.model_labelled, repeats, about, image.digest
    )
    if outcome.relabels(image):
        return replace(decision, action=LABEL, labels=outcome.labels or (), model_labelled=outcome.by_model)
    return decision


def decisions_for(asked: Questions, outcomes: dict[int, Outcome]) -> Iterator[Decision]:
    """An image that stays gets one too, or a later run might take it for a dropped copy that has moved."""
    return (_decision(asked.images[number], outcome) for number, outcome in outcomes.items())


def by_row(asked: Questions, outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
    """For the rows that are dropped or relabelled."""
    rows = {}
    for number, outcome in outcomes.items():
        image = asked.images[number]
        for place, row in enumerate(image.rows):
            is_repeat = place and outcome.drops_repeats and place >= image.evaluated
            if outcome.dropped or is_repeat:
                rows[row] = Outcome(dropped=True)
            elif outcome.relabels(image):
                rows[row] = outcome
    return rows
