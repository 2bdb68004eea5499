"""The earlier versions of a data set: which are kept, and where their files lie.

`_NAME/versions/N/` has a version's `dataset.json` and its lists. Its shards and indexes lie where the current
version has them, or else in `_NAME/versions/shards/`, named by their ids.
"""

import contextlib
import json

from imageshards import storage
from imageshards.errors import InputError
from imageshards.formats import FORMATS
from imageshards.output import migrate
from imageshards.output.prefix import Prefix
from imageshards.output.summary import (
    FORMAT_VERSION,
    NoDataset,
    Shard,
    Split,
    Summary,
    Unfinished,
    from_fields,
)


def parse_summary(data: bytes, prefix: Prefix) -> Summary:
    try:
        fields = json.loads(data)
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{prefix} has format version {fields['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade imageshards."
            )
        shards = [from_fields(Shard, shard) for shard in fields["shards"]]
        if any("/" in shard.name for shard in shards):
            raise ValueError("a shard's name is a path")
        if fields.get("output_format", "tfrecord") not in FORMATS:
            raise ValueError("its output_format is unknown")
        splits = [from_fields(Split, split) for split in fields.get("splits", ())]
        fields = migrate.summary_fields(fields)
        return from_fields(Summary, {**fields, "shards": shards, "splits": splits})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Unfinished(
            f"{prefix.summary} is damaged ({error}). Run the job again with --overwrite to rebuild it."
        ) from error


def read_summary(prefix: Prefix) -> Summary:
    try:
        return parse_summary(storage.read(prefix.summary), prefix)
    except storage.NotFound:
        if storage.exists(prefix.journal):
            raise Unfinished(
                f"{prefix} is incomplete: a run was stopped while it put its shards in place, or is doing so "
                "now. Run the same command again to finish it; no image is embedded twice."
            ) from None
        raise NoDataset(f"There is no finished data set at {prefix}: {prefix.summary} is absent.") from None


# What a run lists beside the shards. Each version has its own.
LISTS = ("rejected.csv", "edits.csv", "dropped_objects.csv")


def version_folders(prefix: Prefix) -> list[int]:
    folders = (entry.name for entry in storage.children(prefix.kept()) if entry.is_folder)
    return sorted(int(name) for name in folders if name.isdecimal())


def earlier_versions(prefix: Prefix) -> dict[int, Summary]:
    """The kept versions, from the oldest. One whose `dataset.json` is absent or damaged is left out."""
    found = {}
    for number in version_folders(prefix):
        with contextlib.suppress(storage.NotFound, Unfinished):
            found[number] = parse_summary(storage.read(prefix.kept(str(number), "dataset.json")), prefix)
    return found


def read_version(prefix: Prefix, number: int) -> Summary:
    current = read_summary(prefix)
    if number == current.version:
        return current
    earlier = earlier_versions(prefix)
    if number not in earlier:
        kept = ", ".join(map(str, [*earlier, current.version]))
        raise InputError(f"{prefix} has no version {number}. It has {kept}; --keep_versions keeps more.")
    return earlier[number]
