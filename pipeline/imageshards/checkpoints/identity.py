"""Which image a row names now, for the steps that must know that before the images are loaded."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from imageshards import storage
from imageshards.inputs.fetching import find_picture
from imageshards.inputs.locations import turn_in_stream
from imageshards.item import Item
from imageshards.rows import Unusable

_MOST_THREADS = 16


class Identity(NamedTuple):
    digest: str = ""  # empty if the image cannot be read
    version: str = ""


@dataclass(frozen=True)
class Identifier:
    run_id: str
    web: storage.WebRules = storage.DEFAULT_WEB_RULES
    annotation_frame: str | None = None

    def _identify(self, item: Item, known: Identity) -> Identity:
        noted = [Identity(c.digest, c.version) for c in item.checkpoints if c.digest and c.version]
        known = noted[-1] if noted else known
        if item.is_carried:
            return known if noted else Identity()
        try:
            found = find_picture(item.row, self.run_id, known.version or None, web=self.web)
        except Unusable:
            return Identity()
        return Identity(found.picture.digest(), found.version) if found.picture else known

    def identify(self, asked: Sequence[tuple[Item, Identity]]) -> list[Identity]:
        """Each item comes with what its image was last known to be, which may spare reading it."""
        rows = [item.row for item, _ in asked]
        streamed = sorted((row.stream, turn_in_stream(row), n) for n, row in enumerate(rows) if row.stream)
        found = {n: self._identify(*asked[n]) for _, _, n in streamed}
        rest = [n for n in range(len(rows)) if n not in found]
        threads = min(_MOST_THREADS, max((storage.concurrency(rows[n].location) for n in rest), default=1))
        with ThreadPoolExecutor(threads) as pool:
            identities = (pool.map if threads > 1 else map)(lambda n: self._identify(*asked[n]), rest)
            found.update(zip(rest, identities, strict=True))
        return [found[n] for n in range(len(rows))]
