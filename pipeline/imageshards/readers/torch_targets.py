"""A record's objects as torchvision's detectors take them."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from imageshards.formats.objects import image_id, padded_keypoints
from imageshards.images import masks
from imageshards.images.geometry import Placement
from imageshards.objects import ObjectSpec, Runs
from imageshards.records import Record


def collate(examples: Sequence[tuple[Any, ...]]) -> tuple[list[Any], ...]:
    """For a DataLoader: lists of images and of targets, since both differ in size."""
    return tuple(map(list, zip(*examples, strict=True)))


def _tensor(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(pixels, order="C"))


def target_of(record: Record, spec: ObjectSpec, size: tuple[int, int], with_crowds: bool) -> Any:
    """For its image at `size`, a width and a height. With class masks alone, the mask."""
    assert record.image
    own = record.image.width, record.image.height
    placement = Placement(own, 1, own, (0, 0, *own), size)
    class_mask = _tensor(placement.pixels(masks.values_in(record.mask.data))).long() if record.mask else None
    if not spec.boxes:
        return class_mask
    objects = [one for one in record.objects or () if with_crowds or not one.crowd]
    scale = torch.tensor(size) / torch.tensor(own)
    target: dict[str, Any] = {
        "boxes": torch.tensor([one.box for one in objects], dtype=torch.float32).reshape(-1, 4)
        * scale.repeat(2),
        "labels": torch.tensor([one.category + 1 for one in objects], dtype=torch.int64),
        "area": torch.tensor([one.area for one in objects], dtype=torch.float32) * scale.prod(),
        "iscrowd": torch.tensor([one.crowd for one in objects], dtype=torch.int64),
        "image_id": image_id(record.uri),
    }
    if spec.masks:
        pixels = np.zeros((len(objects), *size[::-1]), np.uint8)
        for number, one in enumerate(objects):
            if one.counts:
                pixels[number] = placement.pixels(masks.pixels_of(Runs(*own[::-1], one.counts)))
        target["masks"] = torch.from_numpy(pixels)
    if spec.keypoints:
        points = torch.tensor([padded_keypoints(one, spec) for one in objects], dtype=torch.float32)
        target["keypoints"] = points.reshape(-1, spec.keypoints, 3) * torch.cat([scale, torch.ones(1)])
    return target if class_mask is None else target | {"class_mask": class_mask}


def for_transforms(target: Any, size: tuple[int, int]) -> Any:
    """In the types by which torchvision's v2 transforms know what to move with the image."""
    if not importlib.util.find_spec("torchvision"):
        return target
    from torchvision import tv_tensors

    if not isinstance(target, dict):
        return tv_tensors.Mask(target)
    wrapped = {name: tv_tensors.Mask(target[name]) for name in ("masks", "class_mask") if name in target}
    boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size[::-1])
    return target | wrapped | {"boxes": boxes}
