"""A data set as a PyTorch `IterableDataset`."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from imageshards.dataset.summary import Shard
from imageshards.readers.examples import input_of, label_of, picture_of
from imageshards.readers.selection import Selection
from imageshards.records import Record


def _stretch(shards: Sequence[Shard], part: int, parts: int) -> Iterator[tuple[Shard, int, int]]:
    """One of `parts` equal stretches of the shards laid end to end, as shards with a start and a stop."""
    total = sum(shard.records for shard in shards)
    start, stop = part * total // parts, (part + 1) * total // parts
    for shard in shards:
        if max(start, 0) < min(stop, shard.records):
            yield shard, max(start, 0), stop
        start, stop = start - shard.records, stop - shard.records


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
        self, selection: Selection, shuffle: bool, seed: int, transform: Callable[[Any], Any] | None
    ) -> None:
        self._selection, self._shuffle, self._seed, self._transform = selection, shuffle, seed, transform
        self._group = _process_group()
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
        shards = list(selection.shards)
        if self._shuffle:  # every reader must draw the same order of shards
            random.Random(f"{self._seed}:{epoch}").shuffle(shards)
        records: Iterable[Record] = (
            record
            for shard, start, stop in _stretch(shards, rank * workers + number, ranks * workers)
            for record in islice(selection.dataset.records(shard), start, stop)
            if selection.takes(record)
        )
        if self._shuffle:
            # Without set_epoch, PyTorch's own generator makes each pass differ.
            draw = int(torch.randint(1 << 62, ())) if epoch < 0 else epoch
            dice = random.Random(f"{self._seed}:{draw}:{rank}:{number}")
            records = _shuffled(records, selection.shuffle_buffer(), dice)
        return map(self._example, records)

    def _example(self, record: Record) -> tuple[Any, ...]:
        selection = self._selection
        if self._transform and selection.feature == "image" and not selection.holds_floats:
            value = picture_of(selection, record)
        else:
            value = torch.from_numpy(input_of(selection, record, channels_first=True))
        example = (
            self._transform(value) if self._transform else value,
            torch.from_numpy(label_of(selection, record)),
        )
        return (*example, selection.filled_columns(record)) if selection.columns else example
