"""A shard's index, which makes the shard itself a file of checkpoints: one line for each record."""

import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import google_crc32c
from isal import igzip
from more_itertools import chunked, constrained_batches

from imageshards import storage
from imageshards.errors import JobError
from imageshards.formats import FORMATS, Damaged
from imageshards.formats.framing import BROKEN_GZIP
from imageshards.item import AS_GIVEN, Checkpoint, PlannedRecord, SavedField
from imageshards.output import migrate
from imageshards.output.ownership import PreviousRun
from imageshards.output.parts import MASK, PART_BYTES, bytes_in, from_entry, write_part
from imageshards.output.prefix import Prefix
from imageshards.output.shards import ShardFiles, current_files
from imageshards.output.status import Run
from imageshards.output.summary import Shard, Summary, record_spec
from imageshards.records import Record, RecordSpec, SourceSize

_as_json = functools.lru_cache(4096)(functools.partial(json.dumps, separators=(",", ":")))
_quoted = json.encoder.encode_basestring_ascii


class IndexLine(NamedTuple):
    """What the index says of one record."""

    location: str
    version: str
    digest: str
    rank: int
    saved_fields: list[Any]
    source_size: list[int] | None
    uri: str
    label_ids: Sequence[int]
    extras: str
    group: str | None
    undecided: list[Any] | None = None
    is_outdated: bool = False  # the file has it in an earlier format, so an update must write it again

    def checkpoint(self, saved_fields: Sequence[SavedField], split: str | None) -> Checkpoint:
        size = SourceSize(*self.source_size) if self.source_size else None
        return Checkpoint(self.uri, *self[:3], tuple(saved_fields), size, self.rank, split)


def index_line(planned: PlannedRecord) -> bytes:
    """An `IndexLine` as a JSON list, spelled out, since an encoder takes longer to set up than to run."""
    found, fields = planned.checkpoint, planned.fields
    saved_fields = ",".join(
        [f'["{p.settings_id}",{p.length},{p.crc},{_as_json(p.form)}]' for p in found.saved_fields]
    )
    image = f'{_quoted(found.location)},{_quoted(found.version)},"{found.digest}"'
    group = _quoted(planned.group) if planned.group else "null"
    row = f'{_quoted(fields.uri)},{_as_json(fields.label_ids)},"{planned.extras}",{group}'
    row += f",{json.dumps(planned.undecided)}" if planned.undecided != AS_GIVEN else ""
    return f"[{image},{planned.position[0]},[{saved_fields}],{_as_json(found.source_size)},{row}]\n".encode()


def _parsed(path: str) -> Iterator[list[Any]]:
    with storage.open_read(path) as file:
        for lines in chunked(igzip.IGzipFile(fileobj=file, mode="rb"), 2048):
            yield from json.loads(b"[" + b",".join(lines) + b"]")


def records_in(path: str, summary: Summary) -> Iterator[Record]:
    yield from FORMATS[summary.output_format].read(path, record_spec(summary))


def index_lines(files: ShardFiles, summary: Summary) -> Iterator[IndexLine]:
    records = until_damage(records_in(files.shard, summary))
    try:
        yield from itertools.starmap(
            IndexLine, migrate.index_lines(_parsed(files.index_file), records, summary)
        )
    except (*BROKEN_GZIP, ValueError, TypeError, LookupError) as error:
        raise Damaged(f"its index is broken ({error})") from error


def _names(line: str) -> tuple[str, str]:
    if "\\" not in line and line.endswith('",null]'):  # nothing is escaped, and the last text is `extras`
        return line.split('"', 2)[1], line.rsplit('"', 4)[1]
    parsed = IndexLine(*json.loads(line))
    return parsed.location, parsed.uri


def names_in(files: ShardFiles) -> list[tuple[str, str]]:
    """Each record's location and URI, from an index in today's format, in a third of `index_lines`' time."""
    try:
        return list(map(_names, igzip.decompress(storage.read(files.index_file)).decode().split("\n")[:-1]))
    except (*BROKEN_GZIP, ValueError, TypeError) as error:
        raise Damaged(f"its index is broken ({error})") from error


@dataclasses.dataclass(frozen=True)
class PreviousShard:
    """A shard of the previous run, as a source of the fields that `settings_ids` name."""

    prefix: Prefix
    shard: Shard
    summary: Summary  # without its list of shards
    settings_ids: Collection[str]

    def is_whole(self) -> bool:
        """Whether the shard and its index are as `dataset.json` describes them."""
        files = {self.prefix.index(self.shard.name): self.shard.index_crc32c, self._path: self.shard.crc32c}
        with contextlib.suppress(storage.NotFound):
            return all(storage.checksum(p) == crc for p, crc in files.items())
        return False

    def checkpoints(self) -> Iterator[Checkpoint]:
        """Of a whole shard, only the index is parsed. What any other still holds is copied into parts."""
        return self._listed() if self.is_whole() else self._salvaged()

    def names(self) -> tuple[list[tuple[str, str]], bool]:
        """Each record's location and URI, and whether an update must write the index again."""
        files = current_files(self.prefix, self.shard)
        if migrate.is_current(self.summary):
            return names_in(files), False
        lines = list(index_lines(files, self.summary))
        return [(one.location, one.uri) for one in lines], any(one.is_outdated for one in lines)

    def records(self) -> Iterator[Record]:
        try:
            yield from FORMATS[self.summary.output_format].read(self._path, RecordSpec())
        except Damaged as error:
            raise JobError(f"{self._path} changed while it was being read. Run the job again.") from error

    def unpack(self, path: str) -> None:
        """Writes the fields end to end, where they can be read in any order."""
        with storage.create(path) as file:
            for checkpoint, record in zip(self._listed(), self.records(), strict=False):
                file.write(b"".join(bytes_in(record, field) for field in checkpoint.saved_fields))

    @property
    def _path(self) -> str:
        return self.prefix.shard(self.shard.name)

    def _listed(self) -> Iterator[Checkpoint]:
        name, offset = self.shard.name, 0
        for number, line in enumerate(index_lines(current_files(self.prefix, self.shard), self.summary)):
            saved_fields = []
            for entry in line.saved_fields:
                if entry[0] in self.settings_ids or (entry[0] == MASK and self.settings_ids):
                    saved_fields.append(from_entry(entry, name, offset, number))
                    offset += entry[1]
            yield line.checkpoint(saved_fields, self.shard.split)

    def _sound(self, field: SavedField, record: Record) -> tuple[SavedField, bytes] | None:
        data = bytes_in(record, field)
        is_sound = google_crc32c.value(data) == field.crc
        return (
            (SavedField(field.settings_id, field.length, field.crc, field.form), data) if is_sound else None
        )

    def _surviving(self) -> Iterator[tuple[Checkpoint, list[bytes]]]:
        records = until_damage(FORMATS[self.summary.output_format].read(self._path, RecordSpec()))
        # Beyond the damage, a row still keeps its split.
        for checkpoint, record in zip(
            until_damage(self._listed()), itertools.chain(records, itertools.repeat(None)), strict=False
        ):
            sound = [
                found for field in checkpoint.saved_fields if record and (found := self._sound(field, record))
            ]
            yield (
                dataclasses.replace(checkpoint, saved_fields=tuple(p for p, _ in sound)),
                [data for _, data in sound],
            )

    def _salvaged(self) -> Iterator[Checkpoint]:
        for batch in constrained_batches(
            self._surviving(), PART_BYTES, 4096, lambda found: sum(map(len, found[1])), strict=False
        ):
            listed = [checkpoint for checkpoint, _ in batch]
            saved = write_part(
                self.prefix, listed, [data for _, saved_fields in batch for data in saved_fields]
            )
            yield from (
                dataclasses.replace(c, saved_fields=s.saved_fields)
                for c, s in zip(listed, saved, strict=True)
            )


def previous_shard(
    previous: PreviousRun, run: Run, settings_ids: tuple[str, ...], name: str
) -> PreviousShard:
    return PreviousShard(run.prefix, previous.by_name[name], previous.without_shards, settings_ids)


def previous_shards(previous: PreviousRun, run: Run, settings_ids: tuple[str, ...]) -> list[PreviousShard]:
    return [previous_shard(previous, run, settings_ids, name) for name in previous.by_name]


def until_damage(values: Iterator[Any]) -> Iterator[Any]:
    with contextlib.suppress(storage.NotFound, Damaged):
        yield from values
