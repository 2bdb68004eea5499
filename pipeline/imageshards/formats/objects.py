"""A record's objects as Hugging Face's guides have them: a list for each property."""

import hashlib
from collections.abc import Mapping
from typing import Any

from imageshards.objects import Object, ObjectSpec
from imageshards.records import Record


def image_id(uri: str) -> int:
    """A number that stays with the image, and that a float64 holds exactly."""
    return int.from_bytes(hashlib.blake2b(uri.encode(errors="surrogateescape"), digest_size=7).digest()) >> 3


def padded_keypoints(one: Object, spec: ObjectSpec) -> list[float]:
    return [*one.keypoints, *[0.0] * (3 * spec.keypoints - len(one.keypoints))]


def as_lists(record: Record, spec: ObjectSpec) -> dict[str, list[Any]]:
    objects = record.objects or ()
    assert record.image
    lists: dict[str, list[Any]] = {
        "bbox": [
            [left, top, right - left, bottom - top] for left, top, right, bottom in (o.box for o in objects)
        ],
        "category": [one.category for one in objects],
        "area": [one.area for one in objects],
        "iscrowd": [one.crowd for one in objects],
        "difficult": [one.difficult for one in objects],
    }
    if spec.masks:
        size = [record.image.height, record.image.width]
        lists["segmentation"] = [{"size": size, "counts": o.counts} if o.counts else None for o in objects]
    if spec.keypoints:
        lists["keypoints"] = [padded_keypoints(one, spec) for one in objects]
    return lists


def from_lists(lists: Mapping[str, list[Any]] | None) -> tuple[Object, ...]:
    if not lists:
        return ()
    objects = []
    for number, (left, top, width, height) in enumerate(lists["bbox"]):
        plain = (lists[name][number] for name in ("category", "area", "iscrowd", "difficult"))
        mask = lists["segmentation"][number] if "segmentation" in lists else None
        points = tuple(lists["keypoints"][number]) if "keypoints" in lists else ()
        box = left, top, left + width, top + height
        objects.append(Object(box, *plain, mask["counts"] if mask else None, points))  # type: ignore[call-arg]
    return tuple(objects)
