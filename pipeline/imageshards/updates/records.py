"""--append: the data set's records as items, and those that a decision dropped from it."""

import dataclasses
from collections.abc import Collection, Iterator

from imageshards import storage
from imageshards.errors import JobError
from imageshards.item import Checkpoint, ExistingRecord, Item, Undecided
from imageshards.objects import Object
from imageshards.output import Prefix, Shard, Summary, migrate
from imageshards.output.index import IndexLine, PreviousShard, index_lines, records_in, until_damage
from imageshards.output.parts import bytes_in, from_entry, write_part
from imageshards.output.shards import current_files, retired_files
from imageshards.records import Record, RowFields
from imageshards.rows import Row
from imageshards.updates.append import WHOLE_INPUT
from imageshards.updates.identity import given_name, without_secrets
from imageshards.updates.images import DroppedRecord


def damaged(old: PreviousShard) -> JobError:
    return JobError(
        f"{old.prefix.shard(old.shard.name)} or its index is missing or damaged, so nothing can be appended. "
        + WHOLE_INPUT.partition(":")[0]
        + "."
    )


def _undecided(entry: IndexLine) -> Undecided:
    labels, numbers, objects, outlines = entry.undecided or (None, None, (), ())
    return Undecided(
        None if labels is None else tuple(labels),
        None if numbers is None else tuple(numbers),
        tuple([(n, Object(*(tuple(v) if isinstance(v, list) else v for v in one))) for n, one in objects]),  # type: ignore[arg-type]
        tuple(outlines),
    )


def _as_item(record: Record, entry: IndexLine, found: Checkpoint, summary: Summary, shard: str) -> Item:
    labels = tuple([summary.labels[label] for label in record.label_ids])
    row = Row(record.uri, found.location, found.location, labels, source=shard, group=entry.group)
    row = dataclasses.replace(row, columns=tuple(record.columns.items()), targets=tuple(summary.targets))
    fields = RowFields(**{name: getattr(record, name) for name in RowFields.__dataclass_fields__})
    existing = ExistingRecord(fields, entry.extras, entry.group, shard, found, _undecided(entry))
    return Item(without_secrets(row), (found,), existing, carried=fields, undecided=existing.undecided)


def carried_items(old: PreviousShard, summary: Summary) -> Iterator[Item]:
    files, count = current_files(old.prefix, old.shard), 0
    if old.shard.index_crc32c is not None and not old.is_whole():
        raise damaged(old)
    found_lines = zip(old.checkpoints(), until_damage(index_lines(files, summary)), strict=False)
    for (found, line), record in zip(found_lines, records_in(files.shard, summary), strict=False):
        if not {field.settings_id for field in found.saved_fields}.issuperset(old.settings_ids):
            raise damaged(old)
        yield _as_item(record, line, found, summary, old.shard.name)
        count += 1
    if count != old.shard.records:
        raise damaged(old)


@dataclasses.dataclass(frozen=True)
class RetiredShard:
    """A shard that only an earlier version has, as a source of the records with some names."""

    prefix: Prefix
    version: Summary
    shard: Shard
    names: Collection[str]
    settings_ids: tuple[str, ...]

    def records(self) -> Iterator[DroppedRecord]:
        """The named records that were made with today's settings. Their fields are copied into parts."""
        files, version = retired_files(self.prefix, self.shard), self.version
        entries = list(until_damage(index_lines(files, version)))
        wanted = {n for n, entry in enumerate(entries) if given_name(entry.uri) in self.names}
        if not wanted or storage.checksum(files.shard) != self.shard.crc32c:
            return
        for number, record in enumerate(records_in(files.shard, version)):
            if number in wanted and {field[0] for field in entries[number].saved_fields}.issuperset(
                self.settings_ids
            ):
                yield DroppedRecord(version.version, self._copied(record, entries[number]))

    def _copied(self, record: Record, entry: IndexLine) -> Item:
        saved_fields = [from_entry(field, "", 0) for field in entry.saved_fields]
        data = [bytes_in(record, field) for field in saved_fields]
        found = entry.checkpoint(saved_fields, self.shard.split)
        found = dataclasses.replace(
            found, saved_fields=write_part(self.prefix, [found], data)[0].saved_fields
        )
        item = _as_item(record, entry, found, self.version, self.shard.name)
        if item.undecided.labels is None and (migrate.is_current(self.version) or not self.version.edits):
            # No decision had replaced its labels then, whatever was decided since.
            item = item.with_(undecided=item.undecided._replace(labels=item.row.labels))
        return item.with_(row=dataclasses.replace(item.row, split=self.shard.split), existing=None)
