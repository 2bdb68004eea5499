"""Two digests of all that a data set was made from. A run that finds both the same has nothing to do."""

import dataclasses
import hashlib
import operator
from collections.abc import Iterable

from imageshards.columns import MODEL_LABELLED
from imageshards.counts import Counts
from imageshards.item import AS_GIVEN, PlannedRecord
from imageshards.records import Record, RowFields
from imageshards.rows import Rejection, Row

_fields_of = operator.attrgetter(*(field.name for field in dataclasses.fields(Row)))
_NO_EXTRAS = {"uri", "label_ids"} | (
    Record.__dataclass_fields__.keys() - RowFields.__dataclass_fields__.keys()
)


def hash_of(*values: object) -> int:
    """Workers add these up, so that the order of their work does not show."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=16).digest())


def extras_hash(fields: RowFields) -> str:
    """A hash of all that a record takes from its row besides its URI and labels. Empty if that is nothing."""
    extras = {name: value for name, value in vars(fields).items() if name not in _NO_EXTRAS}
    if fields.columns:  # a record is no other for lacking a column that others have gained
        cells = (cell for cell in fields.columns.items() if cell[1] is not None)
        extras["columns"] = sorted(cell for cell in cells if cell != (MODEL_LABELLED, False))
    given = sorted((name, value) for name, value in extras.items() if value)
    return digest(given)[:20] if given else ""


def record_hash(planned: PlannedRecord) -> int:
    """Stands for a record and its line of the index."""
    found = planned.checkpoint
    image = (
        found.location,
        found.version,
        found.digest,
        found.source_size,
        [p.crc for p in found.saved_fields],
    )
    fields = planned.fields
    line = planned.position[0], fields.uri, fields.label_ids, planned.extras, planned.group, image
    return hash_of(*line) if planned.undecided == AS_GIVEN else hash_of(*line, planned.undecided)


def lines_hash(rows: Iterable[Row], rejections: Iterable[Rejection], counts: Counts) -> int:
    noted = counts.counters, counts.skipped_files, sorted(counts.warnings), sorted(counts.skipped_names)
    return hash_of(list(map(_fields_of, rows)), list(rejections), noted, counts.objects)


def digest(*values: object) -> str:
    return f"{hash_of(*values):032x}"
