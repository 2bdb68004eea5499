"""What the analysis needs of each record, gathered in one pass over the shards and one over the images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from more_itertools import chunked, consume

from imageshards.readers.dataset import Dataset
from imageshards.readers.pictures import Pictures, Preview, Request
from imageshards.report.checks import alignment
from imageshards.report.checks.flaws import PREVIEW_SIDE, Measures, measure
from imageshards.report.checks.sketches import OUTLINE_LENGTH, PALETTE_LENGTH, Sketch, Sketches
from imageshards.report.checks.space import Basis
from imageshards.report.phases import Tracker
from imageshards.rows import Value


@dataclass(slots=True)
class Entry:
    """A record, without its bulk."""

    uri: str
    label_ids: tuple[int, ...]
    split: str | None
    location: str | None = None  # of the original
    image: Measures | None = None  # None if it was not found
    columns: Mapping[str, Value] = field(default_factory=dict)


class Catalog:
    """A record's row is its position in the data set."""

    def __init__(self, count: int, dimensions: int, sketches: Sketches) -> None:
        self.entries: list[Entry] = []
        self.sketches = sketches
        self.outlines = np.zeros((count, OUTLINE_LENGTH), np.float32)
        self.palettes = np.zeros((count, PALETTE_LENGTH), np.float16)
        self.coarse = np.zeros((count, alignment.COARSE**2), np.float16)
        self.points = np.zeros((count, dimensions), np.float32)  # with no columns if there are no embeddings
        self.lengths = np.zeros(count, np.float32)
        self.not_finite = 0  # how many embeddings hold NaN or infinity

    def add_image(self, row: int, preview: Preview) -> None:
        """Any thread may call this."""
        self.sketches[row] = sketch = Sketch.of(preview.image)
        self.outlines[row], self.palettes[row] = sketch.outline(), sketch.palette()
        self.coarse[row] = alignment.coarse(sketch.grey)
        self.entries[row].image = measure(preview, sketch)

    def images(self) -> dict[int, Measures]:
        return {row: entry.image for row, entry in enumerate(self.entries) if entry.image}


def _requests(
    dataset: Dataset, pictures: Pictures, basis: Basis | None, catalog: Catalog
) -> Iterator[Request]:
    """Enters the records in the catalog, and asks for the image of each."""
    for shard in dataset.summary.shards:
        for chunk in chunked(pictures.located(shard), 16 if dataset.summary.image else 512):
            start = len(catalog.entries)
            if basis:
                rows, embeddings = slice(start, start + len(chunk)), np.array([r.embedding for r, _ in chunk])
                catalog.not_finite += int((~np.isfinite(embeddings).all(axis=1)).sum())
                catalog.points[rows], catalog.lengths[rows] = basis.apply(embeddings)
            for row, (record, indexed) in enumerate(chunk, start):
                catalog.entries.append(
                    Entry(record.uri, record.label_ids, shard.split, columns=record.columns)
                )
                yield Request(row, record.uri, indexed, record.image, PREVIEW_SIDE)


def gather(dataset: Dataset, pictures: Pictures, sketches: Sketches, track: Tracker) -> Catalog:
    total = sum(shard.records for shard in dataset.summary.shards)
    basis = Basis.of(dataset, track) if dataset.summary.model else None
    catalog = Catalog(total, basis.components.shape[1] if basis else 0, sketches)

    def enter(request: Request, preview: Preview | None, location: str | None) -> None:
        catalog.entries[request.row].location = location
        if preview:
            catalog.add_image(request.row, preview)

    entered = pictures.visit(_requests(dataset, pictures, basis, catalog), enter)
    consume(track(entered, "Looking at the images", total))
    return catalog
