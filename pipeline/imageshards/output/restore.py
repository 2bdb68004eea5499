"""Making a new version that equals an earlier one. It only moves files, so it needs no pipeline."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

from imageshards import storage
from imageshards.errors import JobError
from imageshards.output import ownership, swap
from imageshards.output.changes import differences
from imageshards.output.prefix import Prefix
from imageshards.output.shards import ShardLocator, shard_id
from imageshards.output.summary import History, Summary
from imageshards.output.versions import LISTS, read_summary, read_version


def _check_whole(wanted: Summary, places: ShardLocator) -> None:
    def is_whole(path: str, crc32c: int) -> bool:
        return storage.exists(path) and storage.checksum(path) == crc32c

    paths = [places.of(shard).shard for shard in wanted.shards]
    with ThreadPoolExecutor(8) as pool:
        for path, whole in zip(
            paths, pool.map(is_whole, paths, [s.crc32c for s in wanted.shards]), strict=True
        ):
            if not whole:
                raise JobError(f"Version {wanted.version} cannot be restored: {path} is missing or damaged.")


def _swap_in(prefix: Prefix, wanted: Summary, current: Summary, run_id: str) -> None:
    places = ShardLocator(prefix, current)
    _check_whole(wanted, places)
    for name in LISTS:
        if storage.exists(kept := prefix.kept(str(wanted.version), name)):
            storage.copy(kept, prefix.staged(run_id, name))
    summary = dataclasses.replace(
        wanted,
        run_id=run_id,
        shards=[dataclasses.replace(shard, id=shard_id(shard)) for shard in wanted.shards],
        settings=wanted.settings | {"keep_versions": current.settings.get("keep_versions")},
        history=History(made_by=run_id, restored=wanted.version, warnings=wanted.history.get("warnings", [])),
    )
    changes = differences(current, wanted, places).counted()
    swap.take_steps(prefix, swap.begin(prefix, summary, {}, changes, overwrite=False))
    swap.end(prefix, run_id)


def restore(prefix: Prefix, number: int) -> Summary:
    """The parts that unfinished runs have left stay where they are."""
    if not storage.exists(prefix.journal):
        read_version(prefix, number)  # before a running job is displaced
    run_id = ownership.new_run_id(prefix)
    swap.claim(prefix, run_id)
    with ownership.unless_overtaken(prefix, run_id):
        current = read_summary(prefix)
        if number != current.version:
            _swap_in(prefix, read_version(prefix, number), current, run_id)
    storage.delete_tree(prefix.staged(run_id))
    if ownership.holder(prefix) == run_id:
        storage.delete(prefix.token)
        storage.delete_empty_folders(prefix.tmp)
    return read_summary(prefix)
