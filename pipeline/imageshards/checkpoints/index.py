"""A shard's index, which makes the shard itself a file of checkpoints: one line for each record."""

import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Collection, Iterator
from typing import Any

import google_crc32c
from isal import igzip
from more_itertools import chunked, constrained_batches

from imageshards import storage
from imageshards.checkpoints.parts import PART_BYTES, write_part
from imageshards.checkpoints.pieces import bytes_in, content_of, from_entry
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import Shard
from imageshards.errors import JobError
from imageshards.formats import FORMATS, Damaged, tfrecord
from imageshards.formats.framing import BROKEN_GZIP
from imageshards.item import Checkpoint, Piece
from imageshards.records import Record, RecordSpec, SourceSize

_form_as_json = functools.lru_cache(1024)(functools.partial(json.dumps, separators=(",", ":")))


def index_line(checkpoint: Checkpoint, rank: int) -> bytes:
    """A JSON list, spelled out, since an encoder takes longer to set up than to run."""
    pieces = ",".join(
        [f'["{p.recipe}",{p.length},{p.crc},{_form_as_json(p.form)}]' for p in checkpoint.pieces]
    )
    location, version = json.dumps(checkpoint.location), json.dumps(checkpoint.version)
    size = _form_as_json(checkpoint.source_size)
    return f'[{location},{version},"{checkpoint.digest}",{rank},[{pieces}],{size}]\n'.encode()


def index_entries(prefix: Prefix, shard_name: str) -> Iterator[list[Any]]:
    """Each record's location, version, digest, rank and pieces."""
    try:
        with storage.open_read(prefix.index(shard_name)) as file:
            for lines in chunked(igzip.IGzipFile(fileobj=file, mode="rb"), 2048):
                for entry in json.loads(b"[" + b",".join(lines) + b"]"):
                    # Format 1 has a list of pieces, each led by the location and the version.
                    yield [*entry[0][:2], "", -1, [p[2:] for p in entry]] if type(entry[0]) is list else entry
    except (*BROKEN_GZIP, ValueError, TypeError, LookupError) as error:
        raise Damaged(f"its index is broken ({error})") from error


@dataclasses.dataclass(frozen=True)
class PreviousShard:
    """A shard of the previous run, as a source of the pieces that `recipes` name."""

    prefix: Prefix
    shard: Shard
    output_format: str
    format_version: int
    recipes: Collection[str]

    def is_whole(self) -> bool:
        """Whether the shard and its index are as this version of the format wrote them."""
        files = {self.prefix.index(self.shard.name): self.shard.index_crc32c, self._path: self.shard.crc32c}
        with contextlib.suppress(storage.NotFound):
            return self.format_version > 1 and all(storage.checksum(p) == crc for p, crc in files.items())
        return False

    def checkpoints(self) -> Iterator[Checkpoint]:
        """Of a whole shard, only the index is parsed. What any other still holds is copied into parts."""
        return self._listed() if self.is_whole() else self._salvaged()

    def records(self) -> Iterator[Record]:
        try:
            yield from FORMATS[self.output_format].read(self._path, RecordSpec())
        except Damaged as error:
            raise JobError(f"{self._path} changed while it was being read. Run the job again.") from error

    def unpack(self, path: str) -> None:
        """Writes the pieces end to end, where they can be read in any order."""
        with storage.create(path) as file:
            for checkpoint, record in zip(self._listed(), self.records(), strict=False):
                file.write(b"".join(bytes_in(record, piece) for piece in checkpoint.pieces))

    @property
    def _path(self) -> str:
        return self.prefix.shard(self.shard.name)

    def _listed(self) -> Iterator[Checkpoint]:
        name, offset = self.shard.name, 0
        for number, (location, version, digest, rank, listed, *more) in enumerate(
            index_entries(self.prefix, name)
        ):
            pieces = []
            for entry in listed:
                if entry[0] in self.recipes:
                    pieces.append(from_entry(entry, name, offset, number))
                    offset += entry[1]
            size = SourceSize(*more[0]) if more and more[0] else None
            yield Checkpoint(location, version, digest, tuple(pieces), size, rank, self.shard.split)

    def _sound(self, piece: Piece, record: Record) -> tuple[Piece, bytes] | None:
        checked = data = bytes_in(record, piece)
        if self.format_version == 1:  # its checksums are of a piece's tf.train.Features
            encode: Any = tfrecord.image_features if piece.kind == "image" else tfrecord.embedding_features
            checked = encode(content_of(piece, data))
        if google_crc32c.value(checked) != piece.crc:
            return None
        return Piece(piece.recipe, len(data), google_crc32c.value(data), piece.form), data

    def _surviving(self) -> Iterator[tuple[Checkpoint, list[bytes]]]:
        records = _until_damage(FORMATS[self.output_format].read(self._path, RecordSpec()))
        # Beyond the damage, a row still keeps its split.
        for checkpoint, record in zip(
            _until_damage(self._listed()), itertools.chain(records, itertools.repeat(None)), strict=False
        ):
            sound = [found for piece in checkpoint.pieces if record and (found := self._sound(piece, record))]
            yield (
                dataclasses.replace(checkpoint, pieces=tuple(p for p, _ in sound)),
                [data for _, data in sound],
            )

    def _salvaged(self) -> Iterator[Checkpoint]:
        for batch in constrained_batches(
            self._surviving(), PART_BYTES, 4096, lambda found: sum(map(len, found[1])), strict=False
        ):
            listed = [checkpoint for checkpoint, _ in batch]
            saved = write_part(self.prefix, listed, [data for _, pieces in batch for data in pieces])
            yield from (dataclasses.replace(c, pieces=s.pieces) for c, s in zip(listed, saved, strict=True))


def _until_damage(values: Iterator[Any]) -> Iterator[Any]:
    with contextlib.suppress(storage.NotFound, Damaged):
        yield from values
