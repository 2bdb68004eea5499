"""A data set as PyTorch's `IterableDataset`, with targets as torchvision takes them."""

import importlib.util
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from imageshards.formats.objects import image_id, padded_keypoints
from imageshards.images import masks
from imageshards.images.geometry import Placement
from imageshards.objects import ObjectSpec
from imageshards.output import Shard
from imageshards.readers.examples import input_of, label_of, picture_of
from imageshards.readers.selection import Selection
from imageshards.records import Record
from imageshards.rows import Runs


def collate(examples: Sequence[tuple[Any, ...]]) -> tuple[list[Any], ...]:
    """For a DataLoader: lists of images and of targets, since both differ in size."""
    return tuple(map(list, zip(*examples, strict=True)))


def _tensor(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(pixels, order="C"))


def target_of(record: Record, spec: ObjectSpec, size: tuple[int, int], with_crowds: bool) -> Any:
    """The target for a record's image at `size`, a width and a height.

    With class masks alone, it is the mask.
    """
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
    """The target in the types by which torchvision's v2 transforms know what to move with the image."""
    if not importlib.util.find_spec("torchvision"):
        return target
    from torchvision import tv_tensors

    if not isinstance(target, dict):
        return tv_tensors.Mask(target)
    wrapped = {name: tv_tensors.Mask(target[name]) for name in ("masks", "class_mask") if name in target}
    boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size[::-1])
    return target | wrapped | {"boxes": boxes}


def _stretch(shards: Sequence[Shard], start: int, stop: int) -> Iterator[tuple[Shard, int, int]]:
    """Some records of the shards laid end to end, as shards with a start and a stop."""
    for shard in shards:
        if max(start, 0) < min(stop, shard.records):
            yield shard, max(start, 0), stop
        start, stop = start - shard.records, stop - shard.records


def _apportioned(sizes: Sequence[int], count: int) -> list[int]:
    """How many of the first `count` records come from each strand. No share falls as `count` grows."""
    shares, rest = [], sum(sizes)
    for size in sizes:
        shares.append(count * size // rest)
        count, rest = count - shares[-1], rest - size
    return shares


def _mixed(
    strands: Sequence[Iterator[Record]], sizes: Sequence[int], dice: random.Random
) -> Iterator[Record]:
    left, numbers = list(sizes), range(len(sizes))
    for _ in range(sum(sizes)):
        (number,) = dice.choices(numbers, left)
        left[number] -= 1
        yield next(strands[number])
    for strand in strands:
        yield from strand  # nothing, but a shard is checked at its end


def _shuffled(records: Iterable[Record], size: int, dice: random.Random) -> Iterator[Record]:
    held: list[Record] = []
    for record in records:
        held.append(record)
        other = dice.randrange(len(held))
        held[other], held[-1] = held[-1], held[other]
        if len(held) > size:
            yield held.pop()
    yield from held


def _process_group() -> tuple[int, int] | None:
    distributed = torch.distributed
    started = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if started else None


class TorchDataset(torch.utils.data.IterableDataset):
    def __init__(
        self,
        selection: Selection,
        shuffle: bool,
        seed: int,
        transform: Callable[..., Any] | None,
        crowds: bool,
    ) -> None:
        self._selection, self._shuffle, self._seed, self._transform = selection, shuffle, seed, transform
        self._group, self._crowds = _process_group(), crowds
        self.collate = collate
        # Shared, so that it also reaches a DataLoader's persistent workers.
        self._epoch = torch.tensor(-1).share_memory_()
        self.label_names: list[str] = selection.label_names

    def set_epoch(self, epoch: int) -> None:
        """Call it on every rank before each epoch, as with `DistributedSampler`."""
        self._epoch.fill_(epoch)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_group": _process_group() or self._group}  # a spawned worker has none

    def _rank(self) -> tuple[int, int]:
        """This process's number, and how many there are."""
        return _process_group() or self._group or (0, 1)

    def __len__(self) -> int:
        """The records of this rank. Of several ranks that skip unlabelled ones, an equal share."""
        rank, ranks = self._rank()
        return (rank + 1) * self._selection.count // ranks - rank * self._selection.count // ranks

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        selection, epoch = self._selection, int(self._epoch)
        rank, ranks = self._rank()
        worker = torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        strands = selection.strands() if self._shuffle else [selection.shards]
        for shards in strands if self._shuffle else ():  # every reader must draw the same order of shards
            random.Random(f"{self._seed}:{epoch}").shuffle(shards)
        sizes = [sum(shard.records for shard in shards) for shards in strands]
        part, parts = rank * workers + number, ranks * workers
        starts, stops = (_apportioned(sizes, edge * sum(sizes) // parts) for edge in (part, part + 1))
        streams = list(map(self._records, strands, starts, stops))
        if not self._shuffle:
            return map(self._example, filter(selection.takes, streams[0]))
        # Without set_epoch, PyTorch's own generator makes each pass differ.
        draw = int(torch.randint(1 << 62, ())) if epoch < 0 else epoch
        dice = random.Random(f"{self._seed}:{draw}:{rank}:{number}")
        shares = [stop - start for start, stop in zip(starts, stops, strict=True)]
        records = filter(selection.takes, _mixed(streams, shares, dice) if streams[1:] else streams[0])
        return map(self._example, _shuffled(records, selection.shuffle_buffer(), dice))

    def _records(self, shards: Sequence[Shard], start: int, stop: int) -> Iterator[Record]:
        for shard, first, last in _stretch(shards, start, stop):
            yield from islice(self._selection.dataset.records(shard), first, last)

    def _example(self, record: Record) -> tuple[Any, ...]:
        selection = self._selection
        if self._transform and selection.feature == "image" and not selection.holds_floats:
            value = picture_of(selection, record)
        else:
            value = torch.from_numpy(input_of(selection, record, channels_first=True))
        if selection.objects and record.image:
            size = selection.shape[1] or record.image.width, selection.shape[0] or record.image.height
            example = value, target_of(record, selection.objects, size, self._crowds)
            if self._transform:
                example = self._transform(value, for_transforms(example[1], size))
        else:
            label = torch.from_numpy(label_of(selection, record))
            example = self._transform(value) if self._transform else value, label
        return (*example, selection.filled_columns(record)) if selection.columns else example
