"""Small images for the page, each within a budget of bytes."""

import base64
import io
from collections.abc import Iterator, Mapping
from itertools import repeat

from PIL import Image

from imageshards.readers.pictures import Pictures, Preview, Request
from imageshards.report.findings import Findings
from imageshards.report.phases import Tracker

CARD_SIDE, DOT_SIDE = 200, 112
# All the dots and cards then come to 13 MB in base 64 at the very worst.
_BYTES_A_PIXEL = 0.25


def data_uri(image: Image.Image, side: int) -> str:
    image.info = {}  # no EXIF: the page is made to be sent on
    for quality in (70, 45, 20):
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=quality, method=2)
        if buffer.tell() <= _BYTES_A_PIXEL * side * side:
            return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
    return data_uri(image.resize([max(1, n * 2 // 3) for n in image.size], Image.Resampling.BICUBIC), side)


def _requests(found: Findings, sides: Mapping[int, int]) -> Iterator[Request]:
    start, stored = 0, found.dataset.summary.image
    for shard in found.dataset.summary.shards:
        rows = range(start, max((r for r in sides if start <= r < start + shard.records), default=-1) + 1)
        images = (record.image for record in found.dataset.records(shard)) if stored else repeat(None)
        for row, image in zip(rows, images, strict=False):
            if row in sides and (entry := found.entries[row]).image:
                yield Request(row, entry.uri, entry.location, image, sides[row])
        start += shard.records


def thumbnails(
    found: Findings, pictures: Pictures, sides: Mapping[int, int], track: Tracker
) -> dict[int, str]:
    """By row, a `data:` URI of the size asked for. A picture that cannot be read is left out."""

    def encode(request: Request, preview: Preview | None, _: str | None) -> tuple[int, str | None]:
        return request.row, data_uri(preview.image, request.side) if preview else None

    made = track(pictures.visit(_requests(found, sides), encode), "Making thumbnails", len(sides))
    return {row: uri for row, uri in made if uri}
