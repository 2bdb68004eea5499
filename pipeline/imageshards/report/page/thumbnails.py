"""Small images for the page, each within a budget of bytes."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat

from PIL import Image

from imageshards.images.drawing import with_annotations
from imageshards.output.edits import Decision
from imageshards.readers import Dataset
from imageshards.readers.pictures import Pictures, Request, SmallPicture
from imageshards.records import Record
from imageshards.report.checks.catalog import RecordInfo
from imageshards.report.phases import Tracker

DOT_SIDE, MOST_PICTURES, MOST_BROWSED = 112, 50_000, 10_000
_BYTES_A_PIXEL, _SMALLEST = 0.25, 44


def _side(pictures: int, budget: int, largest: int) -> int:
    """The more pictures there are, the smaller each is, so that together they stay within a budget."""
    return min(largest, max(_SMALLEST, math.isqrt(int(budget / _BYTES_A_PIXEL / max(pictures, 1)))))


def card_side(pictures: int) -> int:
    """The side of a thumbnail for an image with a finding."""
    return _side(pictures, 16 << 20, 512)


def browsing_side(pictures: int) -> int:
    """The side of a thumbnail for an image with no finding."""
    return _side(pictures, 8 << 20, 224)


def data_uri(image: Image.Image, side: int) -> str:
    image.info = {}  # no EXIF: the page is made to be sent on
    for quality in (70, 45, 20):
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=quality, method=2)
        if buffer.tell() <= _BYTES_A_PIXEL * side * side:
            return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
    return data_uri(image.resize([max(1, n * 2 // 3) for n in image.size], Image.Resampling.BICUBIC), side)


def of_originals(decisions: Mapping[int, Decision], pictures: Pictures, side: int) -> dict[int, str]:
    """Thumbnails for the decisions on images that have no record."""

    def encode(request: Request, preview: SmallPicture | None, _: str | None) -> tuple[int, str | None]:
        return request.row, data_uri(preview.image, side) if preview else None

    requests = (Request(row, one.uri, one.location or None, None, side) for row, one in decisions.items())
    return {row: uri for row, uri in pictures.visit(requests, encode) if uri}


def _requests(
    dataset: Dataset, entries: Sequence[RecordInfo], sides: Mapping[int, int], annotated: dict[int, Record]
) -> Iterator[Request]:
    start = 0
    for shard in dataset.summary.shards:
        rows = range(start, max((r for r in sides if start <= r < start + shard.records), default=-1) + 1)
        records = dataset.records(shard) if dataset.summary.image else repeat(None)
        for row, record in zip(rows, records, strict=False):
            if row in sides and (entry := entries[row]).image:
                if record and record.objects is not None:
                    annotated[row] = record
                yield Request(row, entry.uri, entry.location, record.image if record else None, sides[row])
        start += shard.records


def thumbnails(
    dataset: Dataset,
    entries: Sequence[RecordInfo],
    pictures: Pictures,
    sides: Mapping[int, int],
    track: Tracker,
) -> dict[int, str]:
    """By row, a `data:` URI of the size asked for. A picture that cannot be read is left out."""
    annotated: dict[int, Record] = {}

    def encode(request: Request, preview: SmallPicture | None, _: str | None) -> tuple[int, str | None]:
        record = annotated.pop(request.row, None)
        if not preview:
            return request.row, None
        image = with_annotations(preview.image, record) if record else preview.image
        return request.row, data_uri(image, request.side)

    made = pictures.visit(_requests(dataset, entries, sides, annotated), encode)
    return {row: uri for row, uri in track(made, "Making thumbnails", len(sides)) if uri}
