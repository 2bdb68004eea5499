"""Whether a run has made a new version, which earlier ones stay, and what to say of that."""

import dataclasses
import shlex
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from imageshards.output.changes import INTO_TRAIN, KINDS, OTHER_PIXELS, RENAMED
from imageshards.output.prefix import Prefix
from imageshards.output.shards import retired_files, shard_id
from imageshards.output.summary import History, Summary
from imageshards.output.versions import earlier_versions, version_folders
from imageshards.wording import amount, counted

_MANY_REMOVED = 0.1  # of the records
_HELD_FOR = 7 * 24 * 3600  # seconds


@dataclass(frozen=True)
class VersionPlan:
    summary: Summary  # the new `dataset.json`
    kept: Mapping[int, Summary]  # the earlier versions that stay


def _with_ids(summary: Summary, previous: Summary) -> Summary:
    """A shard that was written again with the same bytes is the same shard."""
    ids = {(shard.name, shard.bytes, shard.crc32c): shard_id(shard) for shard in previous.shards}
    shards = [
        dataclasses.replace(shard, id=ids.get((shard.name, shard.bytes, shard.crc32c), shard_id(shard)))
        for shard in summary.shards
    ]
    return dataclasses.replace(summary, shards=shards)


def _content(summary: Summary) -> tuple[object, ...]:
    return [(s.name, shard_id(s)) for s in summary.shards], summary.labels, summary.digests.get("edits")


def _warnings(prefix: Prefix, previous: Summary, changes: Counter[str], is_kept: bool) -> list[str]:
    way_back = (
        f"To take that back: imageshards versions {shlex.quote(str(prefix))} --restore {previous.version}"
        if is_kept
        else f"Version {previous.version} is not kept, so that cannot be taken back."
    )
    warnings = []
    if (gone := changes["removed"] - changes[RENAMED]) > _MANY_REMOVED * previous.records:
        warnings.append(f"This run removed {gone:,} of {counted(previous.records, 'record')}. {way_back}")
    if (replaced := changes[OTHER_PIXELS]) > _MANY_REMOVED * previous.records:
        warnings.append(f"This run replaced the images of {counted(replaced, 'record')}. {way_back}")
    if leaked := changes[INTO_TRAIN]:
        warnings.append(
            f"{counted(leaked, 'record')} went from validation or test into train, so scores on the earlier "
            f"version no longer compare. {way_back}"
        )
    return warnings


def _whole(prefix: Prefix, version: Summary, available: Collection[str]) -> bool:
    return all(retired_files(prefix, shard).shard in available for shard in version.shards)


def _retention(summary: Summary) -> int | None:
    return summary.settings.get("keep_versions")


def _held_until(previous: Summary, earlier: Collection[int], changes: Counter[str]) -> dict[str, int]:
    """A version's seven days start with the first later run that takes a record away."""
    held = previous.history.get("held_until", {})
    if changes["removed"] > changes[RENAMED] or changes[OTHER_PIXELS]:
        held = dict.fromkeys(map(str, earlier), int(time.time()) + _HELD_FOR) | held
    return {number: end for number, end in held.items() if int(number) in earlier}


def _staying(newest_first: Sequence[int], retention: int | None, held: Mapping[str, int]) -> Sequence[int]:
    if retention is not None:
        return newest_first[:retention]
    return [n for n in newest_first if n == newest_first[0] or held.get(str(n), 0) > time.time()]


def succeed(
    prefix: Prefix, summary: Summary, previous: Summary, changes: Counter[str], available: Collection[str]
) -> VersionPlan:
    """`available` has the retired names of the shards that are at hand, besides those of `summary`."""
    summary, earlier = _with_ids(summary, previous), earlier_versions(prefix)
    restored = summary.history.get("restored") if summary.history.get("made_by") == summary.run_id else None
    is_new = bool(restored or changes.total()) or _content(summary) != _content(previous)
    is_restore = bool(restored)
    if is_new:
        earlier |= {previous.version: previous} if previous.shards else {}
        number = max([*earlier, *version_folders(prefix)], default=0) + 1
        counts = {kind: changes[kind] for kind in KINDS}
        history = History(made_by=summary.run_id, renamed=changes[RENAMED])
    else:
        number, counts = previous.version, previous.changes or dict.fromkeys(KINDS, 0)
        history = History(made_by=previous.history.get("made_by", previous.run_id))
        history["renamed"], restored = previous.history.get("renamed", 0), previous.history.get("restored")
    if restored:
        history["restored"] = restored

    current = {retired_files(prefix, shard).shard for shard in summary.shards}
    whole = [n for n in sorted(earlier, reverse=True) if _whole(prefix, earlier[n], {*available, *current})]
    is_tidied = not is_restore and (is_new or _retention(summary) != _retention(previous))
    history["held_until"] = held = _held_until(previous, whole, changes)
    kept = {n: earlier[n] for n in sorted(_staying(whole, _retention(summary), held) if is_tidied else whole)}
    sizes = {retired_files(prefix, s).shard: s.bytes for version in kept.values() for s in version.shards}
    history["kept"], history["dropped"] = list(kept), sorted(earlier.keys() - kept.keys())
    history["kept_bytes"] = sum(size for name, size in sizes.items() if name not in current)
    losses = [] if is_restore else _warnings(prefix, previous, changes, previous.version in kept)
    history["warnings"] = losses + [
        f"Version {n} was dropped, since a shard of it is missing or damaged."
        for n in earlier
        if n not in whole
    ]
    others = [text for text in summary.warnings if text not in summary.history.get("warnings", ())]
    warnings = [*others, *history["warnings"]]
    summary = dataclasses.replace(summary, version=number, changes=counts, history=history, warnings=warnings)
    return VersionPlan(summary, kept)


def changes_in_words(summary: Summary) -> str:
    """Against the version before."""
    words = {"moved": "moved between splits"}
    parts = [f"{count:,} {words.get(kind, kind)}" for kind, count in summary.changes.items() if count]
    renamed, restored = summary.history.get("renamed"), summary.history.get("restored")
    text = ", ".join(parts) or ("no record changed" if summary.changes else "")
    text += f" ({renamed:,} of the added and the removed are renamed images)" if renamed else ""
    return f"version {restored} restored: {text}" if restored else text


def history_lines(summary: Summary) -> Iterator[str]:
    """What the run that has just ended prints about the versions."""
    history = summary.history
    if history.get("made_by") != summary.run_id:
        yield f"  version    {summary.version}, as before: nothing changed"
    elif summary.version > 1:
        yield f"  version    {summary.version}: {changes_in_words(summary)}"
    if kept := history.get("kept"):
        numbers = ", ".join(map(str, kept)) if len(kept) < 6 else f"{kept[0]} to {kept[-1]}"
        size, them = amount(history.get("kept_bytes", 0)), "them" if len(kept) > 1 else "it"
        versions = f"version{'s' * (len(kept) > 1)} {numbers}"
        yield f"  kept       {versions} ({size}); --keep_versions 0 drops {them}"
    if dropped := history.get("dropped"):
        numbers = ", ".join(map(str, dropped))
        yield f"  dropped    version{'s' * (len(dropped) > 1)} {numbers}; a higher --keep_versions keeps more"
