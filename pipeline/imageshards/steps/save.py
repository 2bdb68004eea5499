"""Saving each batch's new work as a part, and counting and describing the records that it will become."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from more_itertools import map_reduce

from imageshards import storage
from imageshards.blocks import PlannedRecords, Rejections, Task
from imageshards.counts import Counts
from imageshards.item import Checkpoint, LoadedItem, PlannedRecord, quickly
from imageshards.objects import ObjectCounts
from imageshards.output import Run, ownership
from imageshards.output.digests import extras_hash, hash_of, record_hash
from imageshards.output.parts import MASK, FieldSettings, saved_field_of, write_part
from imageshards.output.shards import split_of
from imageshards.records import RowFields
from imageshards.rows import EXCLUDED, Rejection
from imageshards.steps.annotate import all_dropped
from imageshards.steps.load import Batch
from imageshards.updates.objects import with_final_objects

_LabelledAs = tuple[str | None, tuple[int | None, ...]]  # a split, and label ids, or None for no label


def count_rows(items: Sequence[LoadedItem], has_model: bool, counts: Counts) -> None:
    """The 2017 recipe's counters, whose counts of labels include rows whose image is then rejected."""
    rows = [item for item in items if not item.carried]
    for (ids, unknown), some in Counter([(item.label_ids, item.unknown_labels) for item in rows]).items():
        counts.unknown_labels.update(dict.fromkeys(unknown, some))
        counts.counters.update(
            labelsCount=some * len(ids), unknown_label=some * len(unknown), unlabeled_image=some * (not ids)
        )
    for item in rows:
        checkpoint = item.checkpoint
        counts.versions_hash += hash_of(item.row.location, checkpoint.version if checkpoint else "")
        if checkpoint and not item.rejection:
            counts.accepted += 1
            counts.counters["embedded"] += item.embedding is not None
            counts.counters["reused"] += bool(checkpoint.saved_fields) and item.embedding is None
            if item.unchecked:
                counts.unchecked[storage.host_of(item.row.location) or ""] += 1
            if target := storage.redirect_target(checkpoint.version):
                counts.add_redirects(target, {storage.without_secrets(item.row.location)}, 1)
    good = counts.accepted
    counts.counters.update(csvRowsCount=good, existingFile=good, embedding_good=good * has_model)
    counts.rows, counts.carried = len(rows), sum(item.existing is not None for item in items)


def _labelled_as(split: str | None, fields: RowFields, targets: Sequence[str]) -> _LabelledAs:
    has_targets = bool(targets) and None not in map(fields.columns.get, targets)
    return split, fields.label_ids or (() if has_targets or fields.objects is not None else (None,))


def _count_labels(kinds: Counter[_LabelledAs], sign: int, counts: Counts) -> None:
    for (split, ids), records in kinds.items():
        counts.records[split] += sign * records
        counts.labels.update({(split, label): sign * records for label in ids})
        counts.multi_label |= len(ids) > 1


def count_records(
    items: Sequence[LoadedItem], planned: Sequence[tuple[LoadedItem, PlannedRecord]], counts: Counts
) -> None:
    """Existing records count as taken away, and again among the `planned` ones if they stay."""
    old = ((item.existing, item.row.targets) for item in items if item.existing)
    _count_labels(Counter([_labelled_as(e.checkpoint.split, e.fields, t) for e, t in old]), -1, counts)
    new = [_labelled_as(split_of(item.shard), one.fields, item.row.targets) for item, one in planned]
    _count_labels(Counter(new), 1, counts)
    for item, one in planned:
        counts.shard_records[item.shard] += 1
        counts.shard_hashes[item.shard] += record_hash(one)
    for form in {p.form for _, one in planned for p in one.checkpoint.saved_fields if p.kind == "image"}:
        counts.add_form(form)


def count_objects(
    items: Sequence[LoadedItem], planned: Sequence[tuple[LoadedItem, PlannedRecord]], counts: Counts
) -> None:
    for old in (item.existing for item in items if item.existing and item.existing.fields.objects):
        counts.of_objects().kept.subtract(
            (old.checkpoint.split, o.category) for o in old.fields.objects or ()
        )
    for item in (item for item, _ in planned if item.objects is not None):
        total = counts.of_objects().add(item.object_counts or ObjectCounts())
        total.kept.update((split_of(item.shard), one.category) for one in item.objects or ())
        total.most = max(total.most, len(item.objects or ()))


def plan_record(item: LoadedItem, written: Checkpoint | None, counts: Counts) -> PlannedRecord:
    """`written` has the fields that this run has just saved."""
    checkpoint, fields, old = item.checkpoint, item.row_fields(), item.existing
    assert checkpoint
    for field in checkpoint.saved_fields:
        counts.shard_sources.add((item.shard, "" if field.record is None else field.file))
        is_in_place = any(c.rank == item.rank and field in c.saved_fields for c in item.checkpoints)
        if field.record is not None and not is_in_place:
            counts.reordered.add(field.file)
    if written:
        counts.shard_sources.add((item.shard, ""))
        checkpoint = checkpoint.with_saved_fields([*checkpoint.saved_fields, *written.saved_fields])
    extras = extras_hash(fields)
    if old and extras == extras_hash(old.fields):  # a format may round what it stores
        extras = old.extras
    return quickly(
        PlannedRecord,
        fields=fields,
        checkpoint=checkpoint,
        position=item.position(),
        extras=extras,
        group=item.row.group,
        undecided=item.undecided,
    )


_SECONDS_BETWEEN_CHECKS = 60
_checked: dict[str, float] = {}  # by run: when this process last saw that it holds its prefix


@dataclass(frozen=True)
class SavedBatch:
    slices: list[tuple[str, PlannedRecords]]  # by shard, records of one partition
    rejections: Rejections
    counts: Counts


def _write_new_work(
    items: Sequence[LoadedItem], run: Run, field_settings: FieldSettings
) -> dict[int, Checkpoint]:
    """Writes one part, and gives the checkpoints in it by their items' positions."""
    checkpoints, data = {}, []
    for number, item in enumerate(items):
        if not (found := item.checkpoint):
            continue
        made = (
            (field_settings.embedding, item.embedding),
            (field_settings.image, item.image),
            (MASK, item.mask),
        )
        if new := [
            saved_field_of(settings_id, content) for settings_id, content in made if content is not None
        ]:
            checkpoints[number] = found.with_saved_fields([field for field, _ in new])
            data += [content for _, content in new]
        elif found.failure:
            checkpoints[number] = found
    return dict(zip(checkpoints, write_part(run.prefix, list(checkpoints.values()), data), strict=True))


def save(batch: Batch, run: Run, field_settings: FieldSettings) -> SavedBatch:
    counts = Counts(model_loads={batch.model_load} if batch.model_load else set())
    items = [item if item.objects is None else with_final_objects(item, counts) for item in batch.items]
    written = _write_new_work(items, run, field_settings)
    planned, rejections = [], list[Rejection]()
    for number, item in enumerate(items):
        if not item.rejection:
            planned.append((item, plan_record(item, written.get(number), counts)))
            rejections += item.dropped
            continue
        rejections += item.rejection, *all_dropped(item.row, item.rejection.reason)
        if item.fallback and item.rejection.reason != EXCLUDED:
            record = LoadedItem.as_stored(item.fallback)
            planned.append((record, plan_record(record, None, counts)))
    for rejection in rejections:
        counts.add_rejection(rejection)
    count_objects(items, planned, counts)
    count_rows(items, bool(field_settings.embedding), counts)
    count_records(items, planned, counts)
    slices = map_reduce(planned, lambda pair: (pair[0].shard, pair[0].partition), lambda pair: pair[1])
    blocks = [(shard, PlannedRecords(some, partition)) for (shard, partition), some in slices.items()]
    return SavedBatch(blocks, Rejections(rejections), counts)


class SaveTask(Task[Batch, SavedBatch]):
    """A task from batches to saved ones. In a bucket, a few are written at once."""

    def __init__(self, run: Run, field_settings: FieldSettings) -> None:
        self._run, self._field_settings = run, field_settings
        self._depth = min(4, storage.concurrency(run.prefix.folder))
        self._writers = ThreadPoolExecutor(self._depth, "imageshards-write")
        self._pending: deque[Future[SavedBatch]] = deque()

    def _check_claim(self) -> None:
        """Work for a prefix that another run has taken is wasted."""
        now = time.monotonic()
        if now - _checked.setdefault(self._run.id, now) > _SECONDS_BETWEEN_CHECKS:
            ownership.check_claim(self._run.prefix, self._run.id)
            _checked[self._run.id] = now

    def _save(self, batch: Batch) -> SavedBatch:
        with self._run.working():
            saved = save(batch, self._run, self._field_settings)
        self._run.status.report_done(saved.counts.rows)
        return saved

    def take(self, batches: Iterable[Batch]) -> Iterator[SavedBatch]:
        for batch in batches:
            self._check_claim()
            if self._depth == 1:
                yield self._save(batch)
                continue
            self._pending.append(self._writers.submit(self._save, batch))
            while self._pending and (self._pending[0].done() or len(self._pending) > self._depth):
                yield self._pending.popleft().result()

    def finish(self) -> Iterator[SavedBatch]:
        while self._pending:
            yield self._pending.popleft().result()
        self._run.status.report_done(0, at_once=True)

    def close(self) -> None:
        self._writers.shutdown(wait=False)
