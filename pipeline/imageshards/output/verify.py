"""Checking the files at a prefix against `dataset.json`."""

from concurrent.futures import ThreadPoolExecutor

from imageshards import storage
from imageshards.formats import FORMATS, Damaged
from imageshards.output.ownership import neighbours_shards
from imageshards.output.prefix import Prefix
from imageshards.output.shards import ShardFiles, ShardLocator, current_files
from imageshards.output.summary import Shard, Summary, record_spec
from imageshards.output.versions import earlier_versions, version_folders


def _shard_fault(files: ShardFiles, summary: Summary, shard: Shard) -> str | None:
    path, index = files
    if not (entry := storage.find(path)):
        return "missing"
    if entry.size != shard.bytes:
        return f"damaged: it has {entry.size:,} bytes, not {shard.bytes:,}"
    if storage.checksum(path) != shard.crc32c:
        return "damaged: its CRC32C checksum is not the one recorded"
    try:
        count = sum(1 for _ in FORMATS[summary.output_format].read(path, record_spec(summary)))
    except Damaged as error:
        return f"damaged: {error}"
    if count != shard.records:
        return f"damaged: it has {count:,} records, not {shard.records:,}"
    # Shards are often copied without their indexes, which only updates need.
    if (
        shard.index_crc32c is not None
        and storage.exists(index)
        and storage.checksum(index) != shard.index_crc32c
    ):
        return f"whole, but its index {index} is damaged"
    return None


def faults(prefix: Prefix, summary: Summary) -> dict[str, str]:
    """What is wrong, by file name."""
    places, earlier = ShardLocator(prefix, summary), earlier_versions(prefix)
    shards = {current_files(prefix, shard): (shard.name, summary, shard) for shard in summary.shards}
    for number, version in earlier.items():
        for shard in version.shards:
            shards.setdefault(places.of(shard), (f"{shard.name} of version {number}", version, shard))
    with ThreadPoolExecutor(8) as pool:
        checked = pool.map(lambda files: _shard_fault(files, *shards[files][1:]), shards)
        found = {name: fault for (name, _, _), fault in zip(shards.values(), checked, strict=True) if fault}
    for number in set(summary.history.get("kept", ())) & set(version_folders(prefix)) - earlier.keys():
        found[f"dataset.json of version {number}"] = "missing or damaged"
    if summary.edits and not storage.exists(prefix.beside("edits.csv")):
        found["edits.csv"] = "missing, and with it the decisions that later runs would apply"
    listed = {shard.name for shard in summary.shards} | neighbours_shards(prefix).keys()
    for name in (entry.name for entry in prefix.matches()):
        if prefix.is_shard_name(name, summary.output_format) and name not in listed:
            found[name] = "stray: dataset.json does not list it. Delete it, or run the job with --overwrite"
    if (total := sum(shard.records for shard in summary.shards)) != summary.records:
        found["dataset.json"] = f"damaged: its shards add up to {total:,} records, not {summary.records:,}"
    return found
