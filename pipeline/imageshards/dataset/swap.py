"""Putting a staged data set in the place of the earlier one.

A swap is decided when its journal is moved into place. From then on anyone may carry it out, any number of
times: a staged file is found only once, a removal names the version that it removes, and any other move is
made only while the swap lasts. So a run that stalls in its swap can do nothing to the files of a later run.
"""

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from imageshards import storage
from imageshards.dataset import ownership
from imageshards.dataset.journal import Journal, Step, plan_swap
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import Summary, parse_summary

_PROPOSAL = "swap.json"


def _read_journal(prefix: Prefix) -> tuple[Journal, str] | None:
    """With its version."""
    try:
        found = storage.fetch(prefix.journal, None, 1 << 30, lambda size: None)
        fields = json.loads(found.data or b"")
        steps = (tuple(Step(**step) for step in fields[name]) for name in ("first", "shards", "last"))
        return Journal(fields["run_id"], *steps), found.version
    except storage.NotFound:
        return None
    except (ValueError, KeyError, TypeError):  # format 1's, which cannot be carried out
        storage.delete(prefix.journal)
        return None


def _move_if_due(prefix: Prefix, step: Step, source: str, target: str, *needed: str) -> None:
    # The file is looked at first, so that the checks after it are about that very file.
    if not (entry := storage.find(source)):
        return
    if all(map(storage.exists, [storage.join(prefix.folder, step.guard or ""), *needed])):
        with contextlib.suppress(storage.NotFound):  # someone else has just taken this step
            storage.move(source, target, entry.version)


def _take(prefix: Prefix, step: Step) -> None:
    path = storage.join(prefix.folder, step.path)
    sources = [storage.join(prefix.folder, step.source)] if step.source else []
    if step.keep_at and not storage.exists(keep_at := storage.join(prefix.folder, step.keep_at)):
        _move_if_due(prefix, step, path, keep_at, *sources)
    if not sources:
        if not step.guard or storage.exists(storage.join(prefix.folder, step.guard)):
            storage.delete(path, step.version)
    elif step.guard:
        _move_if_due(prefix, step, sources[0], path)
        if not storage.exists(path) and storage.exists(storage.join(prefix.folder, step.guard)):
            raise storage.NotFound(f"cannot move {sources[0]}: it is gone")
    else:
        try:
            storage.move(sources[0], path)
        except storage.NotFound:
            if not storage.exists(path):
                raise


def take_steps(prefix: Prefix, steps: Iterable[Step]) -> None:
    with ThreadPoolExecutor(storage.concurrency(prefix.folder)) as pool:
        list(pool.map(lambda step: _take(prefix, step), steps))


def pending_summary(prefix: Prefix) -> Summary | None:
    """What `dataset.json` will say once a swap that was decided has been carried out."""
    if found := _read_journal(prefix):
        with contextlib.suppress(storage.NotFound):
            return parse_summary(storage.read(prefix.staged(found[0].run_id, "dataset.json")), prefix)
    return None


def begin(
    prefix: Prefix, summary: Summary, staged: Mapping[str, str], changes: Counter[str], overwrite: bool
) -> tuple[Step, ...]:
    """Decides the swap, and gives the steps to take before `end`. `staged` maps names to final ones."""
    run_id = summary.run_id
    found = _read_journal(prefix)
    if found and found[0].run_id == run_id:  # the runner is trying this again
        journal = found[0]
    elif ownership.read_previous(prefix).summary.run_id == run_id:
        return ()
    else:
        ownership.check_claim(prefix, run_id)
        journal = plan_swap(prefix, summary, staged, changes, overwrite)
        storage.write(prefix.staged(run_id, _PROPOSAL), json.dumps(dataclasses.asdict(journal)).encode())
        # The fence. A run that claims the prefix after this check either removes the proposal, so that the
        # move fails, or finds the journal and carries it out before it starts.
        ownership.check_claim(prefix, run_id)
        storage.move(prefix.staged(run_id, _PROPOSAL), prefix.journal)
    take_steps(prefix, journal.first)
    return journal.shards


def end(prefix: Prefix, run_id: str) -> None:
    """Puts `dataset.json` in place, unless that is done."""
    if (found := _read_journal(prefix)) and found[0].run_id == run_id:
        for step in found[0].last:
            _take(prefix, step)
        storage.delete(prefix.journal, found[1])
        storage.delete_empty_folders(prefix.kept())


def claim(prefix: Prefix, run_id: str) -> None:
    """Makes this run the one that may finish at the prefix, and completes any swap that was decided."""
    started = ownership.started_at(run_id)
    if ownership.latest_start(prefix) > started:  # a runner may repeat this step at any time
        raise ownership.Overtaken.at(prefix)
    storage.write(prefix.token, run_id.encode())
    folders = (e for e in storage.children(prefix.tmp) if e.is_folder and e.name not in ("parts", run_id))
    others = [entry.path for entry in folders if ownership.started_at(entry.name) <= started]
    for folder in others:
        storage.delete(storage.join(folder, _PROPOSAL))
    if found := _read_journal(prefix):
        take_steps(prefix, found[0].first)
        take_steps(prefix, found[0].shards)
        end(prefix, found[0].run_id)
    # Shards that failed runs staged are of no use, and may be what fills the disk.
    for folder in others:
        storage.delete_tree(folder)
