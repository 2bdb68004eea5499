"""On a cluster, downloads are a step of their own: few workers may ask one host, and all should embed."""

import functools
import json
import uuid
from collections.abc import Iterator, Sequence
from functools import partial

import apache_beam as beam
from more_itertools import chunked

from imageshards import storage
from imageshards.blocks import PlacedItems, in_order
from imageshards.environment import threads_for
from imageshards.images import FilePicture
from imageshards.item import Download, PlacedItem
from imageshards.output import Run, ownership
from imageshards.output.digests import digest
from imageshards.output.parts import PART_BYTES
from imageshards.rows import Unusable
from imageshards.stage import FlatMap, Group, GroupBlocks, Map, PCollection, Stage
from imageshards.steps.cores.threads import Lane, MemoryClaim, WorkQueue
from imageshards.steps.load import Loader
from imageshards.steps.plan import OutputPlan, work_address

_WAITING = 64  # finished downloads that may be in memory

_Answer = tuple[int, Download, bytes]


def _ask(loader: Loader, number: int, item: PlacedItem, memory: MemoryClaim) -> _Answer:
    try:
        found = loader.find(item, memory)
    except Unusable as problem:
        return number, Download(problem.version, reason=problem.reason, detail=problem.detail), b""
    data = found.picture.data if isinstance(found.picture, FilePicture) else b""
    memory.kept = len(data)
    return number, Download(found.version), data


def _answers(loader: Loader, items: Sequence[PlacedItem], cores: int) -> Iterator[_Answer]:
    work_queue = WorkQueue[_Answer](cores, depth=_WAITING)
    try:
        for number, item in enumerate(items):
            lane = Lane(storage.host_of(item.row.location) or "", loader.web.connections)
            work_queue.submit(lane, partial(_ask, loader, number, item))
        while work_queue.open:
            yield work_queue.take()
    finally:
        work_queue.close()


def _saved(answers: Iterator[_Answer], folder: str) -> Iterator[tuple[int, Download]]:
    path, held = "", bytearray()
    for number, download, data in answers:
        if data:
            path = path if held else storage.join(folder, uuid.uuid4().hex)
            download = download._replace(path=path, offset=len(held), length=len(data))
            held += data
        yield number, download
        if len(held) >= PART_BYTES:
            storage.write(path, bytes(held))
            held.clear()
    if held:
        storage.write(path, bytes(held))


def download(loader: Loader, items: Sequence[PlacedItem], folder: str, cores: int) -> list[PlacedItem]:
    """A list of the answers is written last, so that a worker that repeats these rows asks no host again."""
    rows = [(item.row.location, item.row.source, item.row.line) for item in items]
    listed = storage.join(folder, digest(rows) + ".json")
    try:
        downloads = [Download(*fields) for fields in json.loads(storage.read(listed))]
    except storage.NotFound:
        downloads = [one for _, one in sorted(_saved(_answers(loader, items, cores), folder))]
        storage.write(listed, json.dumps(downloads).encode())
    return [item.with_(download=one) for item, one in zip(items, downloads, strict=True)]


_ROWS_AT_ONCE = 4096  # the most that a lost worker's successor downloads again


def _those(items: PlacedItems, loader: Loader, asking: bool) -> PlacedItems:
    return PlacedItems([item for item in items if loader.asks_host(item) == asking])


def _download(group: Group, loader: Loader, processes: int | None, run: Run) -> Iterator[PlacedItems]:
    with run.working():
        ordered = (item for items in in_order(group[1]) for item in sorted(items, key=PlacedItem.position))
        for items in chunked(ordered, _ROWS_AT_ONCE):
            ownership.check_claim(run.prefix, run.id)
            yield PlacedItems(download(loader, items, run.staged("downloads"), threads_for(processes)))


class DownloadImages(Stage[PlacedItems, PlacedItems]):
    """A host's rows go to at most `workers_for_a_host` keys. PlacedItems that need no download pass by."""

    output_plan: PCollection[OutputPlan]
    loader: Loader
    workers_for_a_host: int
    processes: int | None  # on a machine. None means one for each core
    run: Run

    def expand(self, items: PCollection[PlacedItems]) -> PCollection[PlacedItems]:
        address = functools.partial(work_address, workers_for_a_host=self.workers_for_a_host)
        groups = items | "Asking" >> Map(_those, self.loader, True) | GroupBlocks(address, self.output_plan)
        downloaded = groups | "Download" >> FlatMap(_download, self.loader, self.processes, self.run)
        return (downloaded, items | "Others" >> Map(_those, self.loader, False)) | beam.Flatten()
