"""Whether a run has made a new version, which earlier ones stay, and what to say of that."""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from imageshards.dataset.changes import INTO_TRAIN, KINDS, RENAMED
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import History, Summary
from imageshards.dataset.versions import earlier_versions, retired_files, shard_id, version_folders
from imageshards.dataset.wording import amount, counted
from imageshards.rows import LEFT_OUT

_MANY_REMOVED = 0.1  # of the records


@dataclass(frozen=True)
class Succession:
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


def _warnings(
    prefix: Prefix, summary: Summary, previous: Summary, changes: Counter[str], is_kept: bool
) -> list[str]:
    way_back = (
        f"To take that back: imageshards versions {shlex.quote(str(prefix))} --restore {previous.version}"
        if is_kept
        else f"Version {previous.version} is not kept, so that cannot be taken back."
    )
    warnings = []
    if (gone := changes["removed"] - changes[RENAMED]) > _MANY_REMOVED * previous.records:
        is_meant = gone <= sum(summary.rejections.get(reason, 0) for reason in LEFT_OUT)
        hint = (
            "" if is_meant else "If the input held only additions, take that back first, then use --append. "
        )
        warnings.append(
            f"This run removed {gone:,} of {counted(previous.records, 'record')}. {hint}{way_back}"
        )
    if leaked := changes[INTO_TRAIN]:
        warnings.append(
            f"{counted(leaked, 'record')} went from validation or test into train, so scores on the earlier "
            f"version no longer compare. {way_back}"
        )
    return warnings


def _whole(prefix: Prefix, version: Summary, available: Collection[str]) -> bool:
    return all(retired_files(prefix, shard).shard in available for shard in version.shards)


def succeed(
    prefix: Prefix, summary: Summary, previous: Summary, changes: Counter[str], available: Collection[str]
) -> Succession:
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
    kept = {n: earlier[n] for n in sorted(whole[: summary.settings.get("keep_versions", 1)])}
    sizes = {retired_files(prefix, s).shard: s.bytes for version in kept.values() for s in version.shards}
    history["kept"], history["dropped"] = list(kept), sorted(earlier.keys() - kept.keys())
    history["kept_bytes"] = sum(size for name, size in sizes.items() if name not in current)
    losses = [] if is_restore else _warnings(prefix, summary, previous, changes, previous.version in kept)
    history["warnings"] = losses + [
        f"Version {n} was dropped, since a shard of it is missing or damaged."
        for n in earlier
        if n not in whole
    ]
    others = [text for text in summary.warnings if text not in summary.history.get("warnings", ())]
    warnings = [*others, *history["warnings"]]
    summary = dataclasses.replace(summary, version=number, changes=counts, history=history, warnings=warnings)
    return Succession(summary, kept)


def changes_in_words(summary: Summary) -> str:
    """Against the version before."""
    words = {"moved": "moved between splits"}
    parts = [f"{count:,} {words.get(kind, kind)}" for kind, count in summary.changes.items() if count]
    renamed, restored = summary.history.get("renamed"), summary.history.get("restored")
    text = ", ".join(parts) or ("no record changed" if summary.changes else "")
    text += f" ({renamed:,} of the added and the removed are renamed images)" if renamed else ""
    return f"version {restored} restored: {text}" if restored else text


def history_lines(summary: Summary) -> Iterator[str]:
    """For the summary of the run that has just ended."""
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
