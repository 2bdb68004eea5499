"""What the analysis needs of each record, gathered in one pass over the shards and one over the images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from more_itertools import chunked, consume

from imageshards.inputs.crops import BOX_MARK
from imageshards.objects import OBJECT_MARK
from imageshards.readers import Dataset
from imageshards.readers.pictures import Pictures, Request, SmallPicture
from imageshards.records import Record
from imageshards.report.checks import alignment
from imageshards.report.checks.flaws import PREVIEW_SIDE, Measures, measure
from imageshards.report.checks.sketches import OUTLINE_LENGTH, PALETTE_LENGTH, Sketch, Sketches
from imageshards.report.checks.space import Basis
from imageshards.report.phases import Tracker
from imageshards.rows import Value


@dataclass(slots=True)
class RecordInfo:
    """A record, without its bulk."""

    uri: str
    label_ids: tuple[int, ...]
    split: str | None
    location: str | None = None  # of the original
    image: Measures | None = None  # None if it was not found
    columns: Mapping[str, Value] = field(default_factory=dict)
    digest: str = ""  # of the original, as the job found it
    boxes: np.ndarray | None = None  # [N, 5]: the class, and the corners from 0 to 1
    cut_from: tuple[float, ...] = ()  # a crop's corners in its photo
    group: str | None = None  # its value in --group_column

    @property
    def photo(self) -> str:
        """The record's URI, or that of its photo if it is a crop."""
        return self.uri.partition(OBJECT_MARK)[0]

    @property
    def is_evaluated(self) -> bool:
        return self.split in ("validation", "test")

    @property
    def object_classes(self) -> tuple[float, ...]:
        return () if self.boxes is None else tuple(sorted(self.boxes[:, 0].tolist()))


class Catalog:
    """A record's row is its position in the data set."""

    def __init__(self, count: int, dimensions: int, sketches: Sketches) -> None:
        self.entries: list[RecordInfo] = []
        self.sketches = sketches
        self.outlines = np.zeros((count, OUTLINE_LENGTH), np.float32)
        self.palettes = np.zeros((count, PALETTE_LENGTH), np.float16)
        self.coarse = np.zeros((count, alignment.COARSE**2), np.float16)
        self.points = np.zeros((count, dimensions), np.float32)  # with no columns if there are no embeddings
        self.lengths = np.zeros(count, np.float32)
        self.not_finite = 0  # how many embeddings hold NaN or infinity
        self.basis: Basis | None = None

    def with_room(self, more: int, keeps_points: bool) -> "Catalog":
        """A copy to which another data set's records can be added."""
        count = len(self.entries)
        wider = Catalog(count + more, self.points.shape[1] * keeps_points, self.sketches)
        wider.entries, wider.not_finite = self.entries.copy(), self.not_finite
        wider.outlines[:count], wider.palettes[:count] = self.outlines, self.palettes
        wider.coarse[:count] = self.coarse
        if keeps_points:
            wider.basis, wider.points[:count], wider.lengths[:count] = self.basis, self.points, self.lengths
        return wider

    def add_image(self, row: int, preview: SmallPicture) -> None:
        """Any thread may call this."""
        self.sketches[row] = sketch = Sketch.of(preview.image)
        self.outlines[row], self.palettes[row] = sketch.outline(), sketch.palette()
        self.coarse[row] = alignment.coarse(sketch.grey)
        self.entries[row].image = measure(preview, sketch)

    def images(self) -> dict[int, Measures]:
        return {row: entry.image for row, entry in enumerate(self.entries) if entry.image}


def _boxes(record: Record) -> np.ndarray | None:
    if record.objects is None or not record.image:
        return None
    boxes = np.array([(one.category, *one.box) for one in record.objects], np.float32).reshape(-1, 5)
    return np.asarray(boxes / np.array([1, *(record.image.width, record.image.height) * 2], np.float32))


def _cut_from(location: str) -> tuple[float, ...]:
    _, mark, place = location.rpartition(BOX_MARK)
    return tuple(map(float, place.partition("&")[0].split(","))) if mark else ()


def _requests(dataset: Dataset, catalog: Catalog) -> Iterator[Request]:
    """Enters the records in the catalog, and asks for the image of each."""
    for shard in dataset.summary.shards:
        index = dataset.entries(shard)
        for chunk in chunked(dataset.records(shard), 16 if dataset.summary.image else 512):
            start = len(catalog.entries)
            if catalog.basis:
                rows, embeddings = slice(start, start + len(chunk)), np.array([r.embedding for r in chunk])
                catalog.not_finite += int((~np.isfinite(embeddings).all(axis=1)).sum())
                catalog.points[rows], catalog.lengths[rows] = catalog.basis.apply(embeddings)
            for row, record in enumerate(chunk, start):
                entry = RecordInfo(record.uri, record.label_ids, shard.split, columns=record.columns)
                entry.boxes = _boxes(record)
                if line := next(index, None):
                    entry.digest, entry.group = line.digest, line.group
                    entry.cut_from = _cut_from(line.location) if OBJECT_MARK in record.uri else ()
                catalog.entries.append(entry)
                yield Request(row, record.uri, line.location if line else None, record.image, PREVIEW_SIDE)


def size_of(dataset: Dataset) -> int:
    return sum(shard.records for shard in dataset.summary.shards)


def add_records(catalog: Catalog, dataset: Dataset, pictures: Pictures, track: Tracker) -> None:
    def enter(request: Request, preview: SmallPicture | None, location: str | None) -> None:
        catalog.entries[request.row].location = location
        if preview:
            catalog.add_image(request.row, preview)

    entered = pictures.visit(_requests(dataset, catalog), enter)
    consume(track(entered, "Looking at the images", size_of(dataset)))


def gather(dataset: Dataset, pictures: Pictures, sketches: Sketches, track: Tracker) -> Catalog:
    basis = Basis.of(dataset, track) if dataset.summary.model else None
    catalog = Catalog(size_of(dataset), basis.components.shape[1] if basis else 0, sketches)
    catalog.basis = basis
    add_records(catalog, dataset, pictures, track)
    return catalog
