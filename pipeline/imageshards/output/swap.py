"""Putting a staged data set in the place of the earlier one, by a journal of the steps that lead there.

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
from dataclasses import dataclass

from imageshards import storage
from imageshards.inputs.dictionary import dictionary_text
from imageshards.output import cards, ownership
from imageshards.output.history import VersionPlan, succeed
from imageshards.output.prefix import Prefix
from imageshards.output.shards import RETIRED, names_when_retired
from imageshards.output.summary import Summary, to_json
from imageshards.output.versions import LISTS, parse_summary, version_folders


@dataclass(frozen=True)
class Step:
    """Moves `source` to `path`, or else removes that `version` of it. Paths start at the prefix's folder."""

    path: str
    source: str | None = None
    version: str | None = None
    keep_at: str | None = None  # where the file that is at `path` goes first
    # For a step whose source a later run may make again: a file that exists until this swap has ended.
    guard: str | None = None

    def __post_init__(self) -> None:
        if ".." in f"{self.path}/{self.source}/{self.keep_at}".split("/"):
            raise ValueError("it leads out of the folder")


@dataclass(frozen=True)
class Journal:
    run_id: str
    first: tuple[Step, ...]  # `dataset.json` goes, so that it never describes shards other than those on disk
    shards: tuple[Step, ...]  # in any order
    last: tuple[Step, ...]  # in this order, which ends with `dataset.json`


class _Planner:
    def __init__(self, prefix: Prefix, run_id: str) -> None:
        self._prefix, self._run_id = prefix, run_id

    def _relative(self, path: str | None) -> str | None:
        return path and path[len(self._prefix.folder.rstrip("/")) + 1 :]

    def staged(self, name: str) -> str:
        return self._prefix.staged(self._run_id, name)

    def step(
        self,
        path: str,
        source: str | None,
        present: storage.FileInfo | None = None,
        keep_at: str | None = None,
    ) -> list[Step]:
        """No step, if nothing comes and nothing is there."""
        if not (source or present):
            return []
        keep_at = keep_at if present else None
        may_recur = keep_at or (source and not source.startswith(self.staged("")))
        step = Step(
            self._relative(path) or "",
            self._relative(source),
            present.version if present and not source else None,
            self._relative(keep_at),
            self._relative(self.staged("dataset.json")) if may_recur else None,
        )
        return [step]

    def removals(self, entries: Iterable[storage.FileInfo]) -> list[Step]:
        return [step for entry in entries for step in self.step(entry.path, None, entry)]

    def shard_steps(
        self,
        succession: VersionPlan,
        staged: Mapping[str, str],
        present: Mapping[str, storage.FileInfo],
        before: Mapping[str, str],
        retired: Mapping[str, storage.FileInfo],
    ) -> list[Step]:
        """`before` has the retired names of the previous version's files that are `present`."""
        prefix = self._prefix
        after = names_when_retired(prefix, succession.summary)
        at_hand = {name: name for name in retired} | {name: path for path, name in before.items()}
        sources = dict(staged)
        for path, name in after.items():
            if path in staged or before.get(path) == name or not (source := at_hand.get(name)):
                continue
            if source in after:  # its name is wanted for another file, and steps cannot wait for one another
                storage.copy(source, source := self.staged(name.rpartition("/")[2]))
            sources[path] = source
        kept = succession.kept.values()
        needed = {name for version in kept for name in names_when_retired(prefix, version).values()}
        needed -= set(after.values())
        staying = {path for path, name in after.items() if before.get(path) == name}
        moving = set(sources.values())
        steps = []
        for path in sorted(sources.keys() | (present.keys() - staying - moving)):
            keep_at = before[path] if before.get(path) in needed else None
            steps += self.step(path, sources.get(path), present.get(path), keep_at)
        return steps + self.removals(e for name, e in retired.items() if name not in needed | moving)

    def side_steps(self, summary: Summary, previous: Summary, folder: str | None) -> list[Step]:
        """Stages the small files too. Those of the previous version go into `folder`, if it is kept."""
        prefix = self._prefix
        sources = {
            prefix.beside(n): self.staged(n) if storage.exists(self.staged(n)) else None for n in LISTS
        }
        own = [*sources, prefix.beside("labels.txt")]
        files = cards.files_for(prefix, summary, previous) | {
            prefix.beside("failed-rejected.csv"): None,
            prefix.beside("labels.txt"): dictionary_text(summary.labels).encode(),
            prefix.summary: to_json(summary),
        }
        for path, content in files.items():
            sources[path] = None if content is None else self.staged(path.rpartition("/")[2])
            if content is not None:
                storage.write(self.staged(path.rpartition("/")[2]), content)
        steps = []
        for path, source in sources.items():
            keep_at = storage.join(folder, path.rpartition("/")[2]) if folder and path in own else None
            steps += self.step(path, source, storage.find(path) if keep_at or not source else None, keep_at)
        return steps


def _occupants(
    prefix: Prefix, summary: Summary, previous: ownership.PreviousRun, overwrite: bool
) -> dict[str, storage.FileInfo]:
    ownership.check_names(prefix, [split.name for split in summary.splits])
    shards = ownership.occupants(prefix, previous, summary.output_format, overwrite).replaceable
    return {e.path: e for e in (*shards, *storage.children(prefix.beside("index"))) if not e.is_folder}


def plan_swap(
    prefix: Prefix, summary: Summary, staged: Mapping[str, str], changes: Counter[str], overwrite: bool
) -> Journal:
    """`staged` maps the names of staged shards to final ones. The other shards are at the prefix already.

    All that needs room is written here, before anything is replaced.
    """
    planner, previous = _Planner(prefix, summary.run_id), ownership.read_previous(prefix)
    present = _occupants(prefix, summary, previous, overwrite)
    sizes = {prefix.shard(shard.name): shard.bytes for shard in previous.shards}
    before = {
        path: name
        for path, name in names_when_retired(prefix, previous.summary).items()
        if path in present and sizes.get(path, present[path].size) == present[path].size
    }
    retired = {entry.path: entry for entry in storage.children(prefix.kept(RETIRED))}
    succession = succeed(prefix, summary, previous.summary, changes, {*before.values(), *retired})

    sources = {}
    for name, final in staged.items():
        sources[prefix.shard(final)] = planner.staged(name)
        sources[prefix.index(final)] = planner.staged(f"{name}.index")
    shards = planner.shard_steps(succession, sources, present, before, retired)
    for number in set(version_folders(prefix)) - succession.kept.keys():
        shards += planner.removals(storage.walk(prefix.kept(str(number))))

    number = previous.summary.version
    folder = prefix.kept(str(number)) if previous.shards and number in succession.kept else None
    last = planner.side_steps(succession.summary, previous.summary, folder)
    old_summary = storage.find(prefix.summary) if shards or folder else None
    first = planner.step(prefix.summary, None, old_summary, folder and storage.join(folder, "dataset.json"))
    return Journal(summary.run_id, tuple(first), tuple(shards), tuple(last))


_PROPOSAL = "swap.json"


def _read_journal(prefix: Prefix) -> tuple[Journal, str] | None:
    """The journal of a swap that is under way, and its file's version."""
    try:
        found = storage.fetch(prefix.journal, None, 1 << 30, lambda size: None)
        fields = json.loads(found.data or b"")
        steps = (tuple(Step(**step) for step in fields[name]) for name in ("first", "shards", "last"))
        return Journal(fields["run_id"], *steps), found.version
    except storage.NotFound:
        return None
    except (ValueError, KeyError, TypeError):  # one that cannot be carried out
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
