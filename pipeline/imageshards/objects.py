"""Objects in images as a record holds them, and the counts of what became of them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from imageshards.rows import Annotation, Corners

OBJECT_MARK = "#object="  # in the URI of one object, before its number among the shapes of its image
_MOST_NAMED = 100


class Object(NamedTuple):
    """An object as a record holds it, in the pixels of the stored image."""

    box: Corners
    category: int
    area: float
    crowd: bool = False
    difficult: bool = False
    counts: str | None = None  # of its mask's `Runs`
    keypoints: tuple[float, ...] = ()


@dataclass(frozen=True)
class ObjectSpec:
    """What the records of a data set with annotations hold."""

    boxes: bool = False
    masks: bool = False  # one for each object
    keypoints: int = 0  # for each object
    class_mask: bool = False

    def __or__(self, other: "ObjectSpec | None") -> "ObjectSpec":
        return ObjectSpec(*map(max, vars(self).values(), vars(other).values())) if other else self

    @classmethod
    def of(cls, annotation: Annotation) -> "ObjectSpec":
        shapes = annotation.shapes or ()
        masks = any(shape.polygons or shape.runs for shape in shapes)
        keypoints = max((len(shape.keypoints) // 3 for shape in shapes), default=0)
        return cls(annotation.shapes is not None, masks, keypoints, annotation.mask is not None)


@dataclass
class ObjectCounts:
    """What became of the objects."""

    kept: Counter[tuple[str | None, int]] = field(default_factory=Counter)  # by split and class
    repaired: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # one dropped object's detail for each reason
    not_stored: Counter[str] = field(default_factory=Counter)  # by the kind of shape
    noted: Counter[str] = field(default_factory=Counter)  # what may be worth a warning
    most: int = 0  # in one record
    mask_ids: set[int] = field(default_factory=set)
    in_doubt: set[str] = field(default_factory=set)  # the first rotated images whose frame is uncertain
    about: dict[str, Any] = field(default_factory=dict)  # what the input says of its classes

    def add(self, other: "ObjectCounts") -> "ObjectCounts":
        for name in ("kept", "repaired", "dropped", "not_stored", "noted"):
            getattr(self, name).update(getattr(other, name))
        for reason, detail in other.examples.items():
            self.examples[reason] = min(detail, self.examples.get(reason, detail))
        self.most = max(self.most, other.most)
        self.mask_ids |= other.mask_ids
        self.in_doubt = set(sorted(self.in_doubt | other.in_doubt)[:_MOST_NAMED])
        self.about |= other.about
        return self
