"""Saving each batch's new work as a part, and describing the records that it will become."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import apache_beam as beam

from imageshards import storage
from imageshards.checkpoints.parts import write_part
from imageshards.checkpoints.pieces import Recipes, piece_of
from imageshards.counts import Counts
from imageshards.dataset import ownership
from imageshards.dataset.digests import hash_of, record_hash
from imageshards.dataset.plan import split_of
from imageshards.item import Checkpoint, Item, PlannedRecord, quickly
from imageshards.stages.base import Overlapping, PCollection, Stage, bulky
from imageshards.stages.blocks import PlannedRecords, Rejections
from imageshards.stages.load import Batch
from imageshards.stages.status import Run

_SECONDS_BETWEEN_CHECKS = 60


@bulky
@dataclass(frozen=True)
class SavedBatch:
    slices: list[tuple[str, PlannedRecords]]  # by shard, records of one partition
    rejections: Rejections
    counts: Counts


def count_rows(items: Sequence[Item], counts: Counts) -> None:
    """The 2017 recipe's counts of labels, which include rows whose image is then rejected."""
    for (ids, unknown), rows in Counter([(item.label_ids, item.unknown_labels) for item in items]).items():
        counts.unknown_labels.update(dict.fromkeys(unknown, rows))
        counts.counters.update(
            labelsCount=rows * len(ids), unknown_label=rows * len(unknown), unlabeled_image=rows * (not ids)
        )


def count_records(items: Sequence[Item], recipes: Recipes, counts: Counts) -> None:
    counts.counters.update(
        csvRowsCount=len(items), existingFile=len(items), embedding_good=len(items) * bool(recipes.embedding)
    )
    for (shard, ids), records in Counter([(item.shard, item.label_ids) for item in items]).items():
        counts.shard_records[shard] += records
        counts.records[split := split_of(shard)] += records
        counts.labels.update({(split, label): records for label in ids or (None,)})
        counts.multi_label |= len(ids) > 1
    for item in items:
        if item.row.targets and None not in map(dict(item.row.columns).get, item.row.targets):
            counts.labels[split_of(item.shard), None] -= 1  # its targets stand for a label


def _write_new_work(items: Sequence[Item], run: Run, recipes: Recipes) -> dict[int, Checkpoint]:
    """By the items' positions."""
    checkpoints, data = {}, []
    for number, item in enumerate(items):
        if not (found := item.checkpoint):
            continue
        made = (recipes.embedding, item.embedding), (recipes.image, item.image)
        if new := [piece_of(recipe, content) for recipe, content in made if content is not None]:
            checkpoints[number] = found.with_pieces([piece for piece, _ in new])
            data += [content for _, content in new]
        elif found.failure:
            checkpoints[number] = found
    return dict(zip(checkpoints, write_part(run.prefix, list(checkpoints.values()), data), strict=True))


def save(batch: Batch, run: Run, recipes: Recipes) -> SavedBatch:
    counts = Counts(model_loads={batch.model_load} if batch.model_load else set())
    written = _write_new_work(batch.items, run, recipes)
    slices: dict[tuple[str, int], list[PlannedRecord]] = defaultdict(list)
    rejections, records, forms = [], [], set()
    for number, item in enumerate(batch.items):
        checkpoint = item.checkpoint
        counts.versions_hash += hash_of(item.row.location, checkpoint.version if checkpoint else "")
        if item.rejection:
            rejections.append(item.rejection)
            counts.add_rejection(item.rejection)
            continue
        assert checkpoint
        counts.counters["embedded"] += item.embedding is not None
        counts.counters["reused"] += bool(checkpoint.pieces) and item.embedding is None
        for piece in checkpoint.pieces:
            counts.shard_sources.add((item.shard, "" if piece.record is None else piece.file))
            if piece.record is not None and not any(
                c.rank == item.rank and piece in c.pieces for c in item.checkpoints
            ):
                counts.reordered.add(piece.file)
        if number in written:
            checkpoint = checkpoint.with_pieces([*checkpoint.pieces, *written[number].pieces])
        forms.update([piece.form for piece in checkpoint.pieces if piece.kind == "image"])
        records.append(item)
        planned = quickly(
            PlannedRecord, fields=item.row_fields(), checkpoint=checkpoint, position=item.position()
        )
        counts.shard_hashes[item.shard] += record_hash(planned)
        slices[item.shard, item.partition].append(planned)
    for form in forms:
        counts.add_form(form)
    count_rows(batch.items, counts)
    count_records(records, recipes, counts)
    blocks = [(shard, PlannedRecords(some, partition)) for (shard, partition), some in slices.items()]
    return SavedBatch(blocks, Rejections(rejections), counts)


class _SaveFn(Overlapping):
    def __init__(self, run: Run, recipes: Recipes) -> None:
        self._run, self._recipes, self.status = run, recipes, run.status

    def setup(self) -> None:
        self._depth = min(4, storage.concurrency(self._run.prefix.folder))
        self._writers = ThreadPoolExecutor(self._depth, "imageshards-write")
        self._checked = time.monotonic()

    def start_bundle(self) -> None:
        self._pending: deque[Future[SavedBatch]] = deque()
        self._worked = False

    def _save(self, batch: Batch) -> SavedBatch:
        with self._run.working():
            saved = save(batch, self._run, self._recipes)
        self.status.report_done(len(batch.items))
        return saved

    def take(self, batch: Batch, _: None) -> Iterator[SavedBatch]:
        if time.monotonic() - self._checked > _SECONDS_BETWEEN_CHECKS:  # work for a lost prefix is wasted
            ownership.check_claim(self._run.prefix, self._run.id)
            self._checked = time.monotonic()
        self._worked = True
        if self._depth > 1:
            self._pending.append(self._writers.submit(self._save, batch))
        else:
            yield self._save(batch)

    def give(self, everything: bool) -> Iterator[SavedBatch]:
        while self._pending and (everything or self._pending[0].done() or len(self._pending) > self._depth):
            yield self._pending.popleft().result()
        if everything and self._worked:
            self.status.report_done(0, at_once=True)

    def teardown(self) -> None:
        self._writers.shutdown(wait=False)


@dataclass(eq=False)
class SaveCheckpoints(Stage[Batch, SavedBatch]):
    """It takes no side input: Flink and Spark would end the fused step there, and move every batch."""

    run: Run
    recipes: Recipes

    def expand(self, batches: PCollection[Batch]) -> PCollection[SavedBatch]:
        return batches | "Save" >> beam.ParDo(_SaveFn(self.run, self.recipes), None).with_output_types(
            SavedBatch
        )
