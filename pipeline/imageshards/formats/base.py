"""What every output format offers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO, Protocol

import numpy as np
from more_itertools import chunked

from imageshards.records import Record, RecordSpec


class Damaged(Exception):
    """A file of records fails a check."""


@dataclass(frozen=True)
class ShardsOnDisk:
    """A finished data set on the disk, as the lines that load it must name it."""

    folder: str
    config: str | None  # its name in the folder's card, if it is listed there
    shards: Mapping[str, tuple[str, int]]  # by split: its shards' path up to their numbers, and their count


class OutputFormat(Protocol):
    """A format is a class that derives from this, and a line in `formats.FORMATS`."""

    suffix: str
    foreign_suffix: str  # a pattern for the endings that other tools give such shards
    names_labels: bool = True  # the shards hold the labels' names, and not only their ids
    has_card: bool = True  # Hugging Face's `datasets` can load it
    counts_file: str | None = None  # a file beside the shards in which its readers look up their sizes
    our_reader: str = "load_torch"  # to suggest where `usage` does not serve

    def write(self, file: BinaryIO, records: Iterable[Record], spec: RecordSpec, name: str) -> None:
        """Writes a shard, in bounded memory. `name` is unique in the data set, and has no dot."""

    def read(self, path: str, spec: RecordSpec) -> Iterator[Record]:
        """A shard's records, with the kept columns that `spec` names. Raises `Damaged` at the first fault."""

    def suffix_for(self, spec: RecordSpec) -> str:
        return self.suffix

    def usage(self, dataset: ShardsOnDisk) -> list[str]:
        """A few lines of Python that load the data set in the tool that fits the format."""
        return []

    def side_files(self, spec: RecordSpec) -> dict[str, bytes]:
        """By name, what its readers need in the data set's side folder."""
        return {}

    def card_features(self, spec: RecordSpec) -> list[dict[str, Any]]:
        """The types to declare in the card, if `datasets` cannot tell them from the shards."""
        return []

    def stored_as(self, field: str, spec: RecordSpec) -> str | None:
        """This format's name for a field of a TFRecord. None if it does not store that."""
        return field

    def embeddings(self, path: str) -> Iterator[np.ndarray]:
        """A shard's embeddings alone, as float32 [N, D] for a few thousand records at a time."""
        for vectors in chunked((record.embedding for record in self.read(path, RecordSpec())), 4096):
            yield np.array(vectors)

    def records_at(self, path: str, positions: Collection[int]) -> dict[int, Record]:
        """Some of a shard's records, by position. Only their URIs and labels need be filled in."""
        records = enumerate(islice(self.read(path, RecordSpec()), max(positions) + 1))
        return {position: record for position, record in records if position in positions}


def raw_dtype(data: bytes, height: int, width: int, depth: int) -> str:
    return "float32" if len(data) == 4 * height * width * depth else "uint8"
