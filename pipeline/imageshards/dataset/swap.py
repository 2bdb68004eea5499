"""Putting a staged data set in the place of the earlier one.

A swap is decided when its journal is moved into place. From then on anyone may carry it out, any number of
times: a move finds its source only once, and a removal names the version that it removes. So a run that
stalls in its swap can do nothing to the files of a run that came after it.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from imageshards import storage
from imageshards.dataset import cards, ownership
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import Summary, to_json
from imageshards.inputs.dictionary import dictionary_text

_PROPOSAL = "swap.json"


@dataclass(frozen=True)
class Step:
    """Moves `source` to `path`, or else removes that `version` of it. Paths start at the prefix's folder."""

    path: str
    source: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        if ".." in f"{self.path}/{self.source}".split("/"):
            raise ValueError("it leads out of the folder")


@dataclass(frozen=True)
class Journal:
    run_id: str
    first: tuple[Step, ...]  # `dataset.json` goes, so that it never describes shards other than those on disk
    shards: tuple[Step, ...]  # in any order
    last: tuple[Step, ...]  # in this order, which ends with `dataset.json`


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


def _take(prefix: Prefix, step: Step) -> None:
    path = storage.join(prefix.folder, step.path)
    if not step.source:
        return storage.delete(path, step.version)
    try:
        storage.move(storage.join(prefix.folder, step.source), path)
    except storage.NotFound:
        if not storage.exists(path):
            raise


def take_steps(prefix: Prefix, steps: Iterable[Step]) -> None:
    with ThreadPoolExecutor(storage.concurrency(prefix.folder)) as pool:
        list(pool.map(lambda step: _take(prefix, step), steps))


def _journal(prefix: Prefix, summary: Summary, staged: Mapping[str, str], overwrite: bool) -> Journal:
    """Also stages the small files: all that needs room is written before anything is replaced."""
    skip = len(prefix.folder.rstrip("/")) + 1

    def move(name: str, path: str) -> Step:
        return Step(path[skip:], source=prefix.staged(summary.run_id, name)[skip:])

    def removals(entries: Iterable[storage.Entry | None]) -> list[Step]:
        return [Step(entry.path[skip:], version=entry.version) for entry in entries if entry]

    ownership.check_names(prefix, [split.name for split in summary.splits])
    previous = ownership.read_previous(prefix)
    replaceable = ownership.occupants(prefix, previous, summary.output_format, overwrite).replaceable
    listed = {
        path for shard in summary.shards for path in (prefix.shard(shard.name), prefix.index(shard.name))
    }
    present = [*replaceable, *storage.children(prefix.beside("index"))]
    shards = removals(entry for entry in present if entry.path not in listed and not entry.is_folder)
    for name, final in staged.items():
        shards += [move(name, prefix.shard(final)), move(f"{name}.index", prefix.index(final))]

    files = cards.files_for(prefix, summary, previous.output_format) | {
        prefix.beside("labels.txt"): dictionary_text(summary.labels).encode(),
        prefix.summary: to_json(summary),
    }
    last = [*removals([storage.find(prefix.beside("failed-rejected.csv"))])]
    last.append(move("rejected.csv", prefix.beside("rejected.csv")))
    for path, content in files.items():
        if content is None:
            last += removals([storage.find(path)])
        else:
            storage.write(prefix.staged(summary.run_id, name := path.rpartition("/")[2]), content)
            last.append(move(name, path))
    first = removals([storage.find(prefix.summary)] if shards else [])
    return Journal(summary.run_id, tuple(first), tuple(shards), tuple(last))


def begin(prefix: Prefix, summary: Summary, staged: Mapping[str, str], overwrite: bool) -> tuple[Step, ...]:
    """Decides the swap, and gives the steps to take before `end`. `staged` maps names to final ones."""
    run_id = summary.run_id
    found = _read_journal(prefix)
    if found and found[0].run_id == run_id:  # the runner is trying this again
        journal = found[0]
    elif ownership.read_previous(prefix).run_id == run_id:
        return ()
    else:
        ownership.check_claim(prefix, run_id)
        journal = _journal(prefix, summary, staged, overwrite)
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


def claim(prefix: Prefix, run_id: str) -> None:
    """Makes this run the one that may finish at the prefix, and completes any swap that was decided."""
    storage.write(prefix.token, run_id.encode())
    ours = (prefix.parts, prefix.staged(run_id))
    others = [e.path for e in storage.children(prefix.tmp) if e.is_folder and e.path.rstrip("/") not in ours]
    for folder in others:
        storage.delete(storage.join(folder, _PROPOSAL))
    if found := _read_journal(prefix):
        take_steps(prefix, found[0].first)
        take_steps(prefix, found[0].shards)
        end(prefix, found[0].run_id)
    # Shards that failed runs staged are of no use, and may be what fills the disk.
    for folder in others:
        storage.delete_tree(folder)
