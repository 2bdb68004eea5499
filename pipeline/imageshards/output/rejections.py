"""`rejected.csv` and `dropped_objects.csv`, and whether either is too long for the job to go on."""

import contextlib
import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from imageshards import storage
from imageshards.counts import Counts, commonest_first
from imageshards.errors import InputError
from imageshards.objects import ObjectCounts
from imageshards.rows import EXCLUDED, FILTERED, LEFT_OUT, UNLISTED, DroppedObject, Rejection

REJECTED, DROPPED = "rejected.csv", "dropped_objects.csv"
HEADER = b"image_uri,source,line,reason,detail\n"
_ALWAYS_TOLERATED = 10
_LEFT_OUT_BY = {
    EXCLUDED: "--edits",
    FILTERED: "--min_side or --max_aspect_ratio",
    UNLISTED: "the input's lists",
}
_LINES_IN_A_CHUNK = 50_000
_HINTS = {
    "not_found": "If the images lie elsewhere, give their folder as --image_root. If a table's names lack "
    "their extension, give --uri_suffix.",
    "unknown_split": "Call the splits train, validation and test.",
    "forbidden": "The job's account needs permission to read the images.",
    "private_address": "If these hosts are yours, give --allow_private_hosts.",
    "opted_out": "If the images are your own, name their host in --own_hosts.",
    "timed_out": "--download_timeout allows longer.",
    "rate_limited": "A lower --connections_per_host may help.",
}


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def csv_lines(rejections: Iterable[Rejection]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for item in sorted(rejections, key=lambda item: (item.source, item.line, item.image_uri)):
        source, detail = storage.redact(item.source), storage.redact(item.detail)
        cells = storage.without_secrets(item.image_uri), source, str(item.line or ""), item.reason, detail
        writer.writerow(as_text(cell.replace("\0", "\\0").replace("\r", "\\r")) for cell in cells)
    return text.getvalue().encode(errors="backslashreplace")


def read_list(path: str, kind: type[Rejection]) -> Iterator[Rejection]:
    """The lines of `rejected.csv` or `dropped_objects.csv`, if it is there."""
    try:
        with contextlib.suppress(storage.NotFound), storage.open_read(path) as file:
            for cells in islice(csv.reader(io.TextIOWrapper(file, "utf-8-sig", newline="")), 1, None):
                uri, source, line, reason, detail = (c[1:] if as_text(c[1:]) == c else c for c in cells)
                yield kind(storage.without_secrets(uri), source, int(line or 0), reason, detail)
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path} is not as the job wrote it ({error}). Move it away, and run again."
        ) from error


def join_chunks(header: bytes, chunks: Iterable[str], path: str) -> None:
    with storage.create(path) as file:
        file.write(header)
        for chunk in chunks:
            file.write(storage.read(chunk))


def chunk_of(rejection: Rejection) -> tuple[str, bytes, int]:
    """Rejections are sorted in chunks, since all the rows may be rejected. Those of folders have no line."""
    folder = "" if rejection.line else f"\0{storage.parent(rejection.image_uri)}"
    place = storage.redact(rejection.source) + storage.redact(folder)  # Beam's debug log shows keys
    name = DROPPED if isinstance(rejection, DroppedObject) else REJECTED
    return name, place.encode(errors="surrogateescape"), min(rejection.line // _LINES_IN_A_CHUNK, 10_000)


def failure(counts: Counts, max_ratio: float, listed_in: str, appends: bool, has_input: bool) -> str | None:
    """Why the job must fail, if it must."""
    faults = Counter({reason: n for reason, n in counts.reasons.items() if reason not in LEFT_OUT})
    records, rejected = counts.accepted, faults.total()
    rows = records + rejected
    if not rows and not counts.reasons:
        return "The input has no rows or images." if has_input else None
    if not rows:
        flags = " and ".join(_LEFT_OUT_BY[reason] for reason in sorted(counts.reasons))
        return None if appends else f"Every row is left out, by {flags}. See {listed_in}."
    if records and (rejected <= _ALWAYS_TOLERATED or rejected / rows <= max_ratio):
        return None
    (reason, count), *others = commonest_first(faults).items()
    share = f"None of the {rows:,} rows is usable." if rows > 1 else "The one row is not usable."
    advice = "Fix them and run again."
    if records:
        share = f"{rejected:,} of {rows:,} rows ({rejected / rows:.1%}) were rejected, more than "
        share += f"--max_failure_ratio {max_ratio:g} allows."
        enough = math.ceil(100 * rejected / rows + 1e-9) / 100
        advice = f"Fix them, or accept them with --max_failure_ratio {enough:g}: finished work is kept."
    cause = f"The commonest reason is {reason} ({count:,}), as in: {storage.redact(counts.examples[reason])}."
    rest = f"The others are {', '.join(f'{name} ({n:,})' for name, n in others)}." if others else None
    sentences = share, cause, _HINTS.get(reason), rest, f"All are listed in {listed_in}.", advice
    return " ".join(filter(None, sentences))


_FAULTS = ("outside", "empty", "malformed")


def objects_failure(counts: ObjectCounts, max_ratio: float, listed_in: str) -> str | None:
    seen, unknown = counts.noted["seen"], counts.dropped["unknown_label"]
    if unknown and unknown == seen > _ALWAYS_TOLERATED:
        return f"No object has a label that is in the dictionary. They are listed in {listed_in}."
    dropped, suspect = sum(counts.dropped[reason] for reason in _FAULTS), counts.noted["suspect"]
    is_all = 0 < dropped == seen and max_ratio < 1
    if not is_all and dropped + suspect <= max(_ALWAYS_TOLERATED, max_ratio * seen):
        return None
    reason = max(_FAULTS, key=counts.dropped.__getitem__)
    if suspect > counts.dropped[reason]:
        cause = f"{suspect:,} have their corners reversed or lie far over the edge."
    else:
        cause = f"{counts.dropped[reason]:,} are {reason}, as in: {counts.examples[reason]}."
    if reason != "malformed" or suspect > counts.dropped[reason]:
        cause += (
            " The boxes may follow another convention than their layout's, such as corners for a width and a "
            "height."
        )
    advice = "Fix them and run again."
    if 2 * (dropped + suspect) < seen:  # with more, what is left is no data set to train on
        enough = math.ceil(100 * (dropped + suspect) / seen + 1e-9) / 100
        advice = f"Fix them, or accept them with --max_failure_ratio {enough:g}: finished work is kept."
    return f"Of {seen:,} objects, {cause} The dropped ones are listed in {listed_in}. {advice}"
