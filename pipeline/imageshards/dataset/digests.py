"""Two digests of all that a data set was made from. A run that finds both the same has nothing to do."""

import dataclasses
import hashlib
import operator
from collections.abc import Iterable

from imageshards.counts import Counts
from imageshards.item import PlannedRecord
from imageshards.rows import Rejection, Row

_fields_of = operator.attrgetter(*(field.name for field in dataclasses.fields(Row)))


def hash_of(*values: object) -> int:
    """Workers add these up, so that the order of their work does not show."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=16).digest())


def record_hash(planned: PlannedRecord) -> int:
    """Stands for a record and its line of the index."""
    found = planned.checkpoint
    image = found.location, found.version, found.digest, found.source_size, [p.crc for p in found.pieces]
    return hash_of(planned.position[0], vars(planned.fields), image)


def lines_hash(rows: Iterable[Row], rejections: Iterable[Rejection], counts: Counts) -> int:
    noted = counts.counters, counts.skipped_files, sorted(counts.warnings), sorted(counts.skipped_names)
    return hash_of(list(map(_fields_of, rows)), list(rejections), noted)


def digest(*values: object) -> str:
    return f"{hash_of(*values):032x}"
