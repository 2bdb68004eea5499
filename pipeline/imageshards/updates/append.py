"""--append: what stays as the data set has it, and what a row does to the records that its image has."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from imageshards.columns import KeptColumn, converted
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.item import Item
from imageshards.objects import ObjectCounts
from imageshards.options import DEFAULTS
from imageshards.output import Labels, Shard, Summary, migrate
from imageshards.output.shards import Sharding, partitions_for
from imageshards.rows import Row
from imageshards.updates.images import ImageFacts

# All the records of a data set are made with one value of each of these.
_FIXED = (
    *("records", "output_format", "image_encoding", "resize", "resize_mode", "preprocess", "original_size"),
    *("group_column", "target_column", "objects", "compression", "ignore_profiles"),
)
_INHERITED = (
    *_FIXED,
    *("model", "image_size", "split", "stratify", "seed", "min_side", "max_aspect_ratio"),
    *("keep_columns", "caption_column"),
)
WHOLE_INPUT = "Run the job on the whole input, without --append: nothing is embedded again."


def inherited_flags(appended_to: Summary) -> dict[str, Any]:
    """The data set's flags that say what to make.

    Flags about the input are left out, since additions may come in any layout.
    """
    flags = {name: appended_to.settings[name] for name in _INHERITED if name in appended_to.settings}
    if appended_to.model:
        flags["model"] = (
            appended_to.model.get("location") or flags.get("model") or appended_to.model["source"]
        )
    return flags


def check_flags(appended_to: Summary, flags: Mapping[str, Any], model: Mapping[str, Any] | None) -> None:
    advice = "Leave the flag out, or change it in a run on the whole input."
    for name in _FIXED:
        had = appended_to.settings.get(name, DEFAULTS[name])
        if flags[name] != had and (name, flags[name]) != ("compression", appended_to.compression):
            made = f"with --{name}" if had else f"without --{name}"
            made += f" {had}" if had and had is not True else ""
            raise InputError(
                f"--append cannot add other records to a data set that was made {made}. {advice}"
            )
    old = appended_to.model
    if old and model and any(old[key] != model[key] for key in ("fingerprint", "size")):
        raise InputError(
            f"The data set was embedded with {old['source']} in {old['precision']}, and "
            "--append cannot add another model's embeddings. Give that model as --model, with its files as "
            f"they were: its fingerprint was {old['fingerprint']}, not {model['fingerprint']}."
        )
    if flags["stratify"] and flags["group_column"] and not migrate.notes_groups(appended_to):
        raise InputError(f"This data set does not yet note its records' groups. {WHOLE_INPUT}")


def dictionary_after(
    appended_to: Summary, dictionary: Sequence[str] | None, is_given: bool
) -> tuple[str, ...] | None:
    """The labels by id, if they are not to be found in the data. The data set's keep their ids."""
    labels = tuple(appended_to.labels)
    if dictionary and is_given:
        if tuple(dictionary[: len(labels)]) != labels:
            raise InputError(
                "With --append, labels keep their ids, so --input_dict must start with the lines of the data "
                "set's labels.txt. Add new labels after those, or leave it out."
            )
        return tuple(dictionary)
    if appended_to.settings.get("input_dict"):
        return labels
    known = set(labels)
    return (*labels, *(name for name in dictionary if name not in known)) if dictionary else None


def is_small(shard: Shard, fill: int) -> bool:
    """Whether the next additions to its split take it in, so that small shards do not pile up."""
    return shard.appended and 2 * shard.records < fill


@dataclass(frozen=True)
class AppendTarget:
    """The data set that a run appends to."""

    summary: Summary
    opened: frozenset[str]  # the shards whose records go down the graph. The others stay as they are
    labels: Labels  # with those that the rows add
    columns: tuple[KeptColumn, ...]  # likewise
    absorbed: frozenset[str] = frozenset()  # those of them whose records join the additions

    @functools.cached_property
    def slots(self) -> dict[str, str]:
        """Each shard's provisional name, which keeps its place and is unlike any that was used before."""
        shards, mark = enumerate(self.summary.shards), f"v{self.summary.version + 1}"
        return {shard.name: f"{shard.split or 'all'}-{number:06d}{mark}" for number, shard in shards}

    @property
    def carried(self) -> int:
        return sum(shard.records for shard in self.summary.shards if shard.name in self.opened)

    def untouched(self) -> dict[str, Shard]:
        """The shards that stay as they are, by provisional name."""
        return {
            self.slots[shard.name]: shard for shard in self.summary.shards if shard.name not in self.opened
        }

    def holds_additions(self, names: Collection[str]) -> set[str]:
        """Which of these provisional names are of shards that hold appended records."""
        return set(names) - {self.slots[shard.name] for shard in self.summary.shards if not shard.appended}

    def plan(
        self, rows: Mapping[str | None, int], size: int, seed: int, fill: int
    ) -> tuple["AppendTarget", Sharding]:
        """`rows` counts the additions to each split, and `size` all the items."""
        added, is_split = Counter(rows), any(split.name for split in self.summary.splits)
        if is_split:
            added["train"] += added.pop(None, 0)
        elif any(added):
            raise InputError(f"The data set has no splits, and these rows would have. {WHOLE_INPUT}")
        small = [s for s in self.summary.shards if added[s.split] and is_small(s, fill)]
        for shard in small:
            added[shard.split] += shard.records
        shards = {split: max(1, round(count / fill)) for split, count in added.items()}
        plan = Sharding(seed, shards if is_split else {None: 1} | shards, partitions_for(size))
        appended_to = dataclasses.replace(self, absorbed=frozenset(shard.name for shard in small))
        return appended_to, dataclasses.replace(plan, mark=f"a{self.summary.version + 1}x")

    def counts(self) -> Counts:
        """The counts of the records that are there, as the run that wrote them had them."""
        summary, counts = self.summary, Counts(multi_label=self.summary.multi_label)
        for split in summary.splits:
            counts.records[split.name] = split.records
            counts.labels[split.name, None] = split.unlabelled
            counts.labels.update({(split.name, i): n for i, n in enumerate(split.label_counts)})
        if about := summary.objects:
            kept = {(split.name, i): n for split in summary.splits for i, n in enumerate(split.object_counts)}
            counts.objects = ObjectCounts(
                Counter(kept), most=about["most_in_a_record"], mask_ids=set(about["mask_ids"])
            )
            counts.objects.in_doubt = set(about["in_doubt"])
            counts.objects.about = {
                name: about[name] for name in ("source_ids", "mask_classes") if name in about
            }
        if summary.image:
            height, width, depth = summary.image["shape"]
            counts.form = height, width, depth, summary.image["dtype"]
        return counts


REPLACE, ADD = "replace", "add"
NOT_NOTED = ("\0",)  # stands for the input's labels of a relabelled record whose index does not have them
# The causes for which a job stops, each with its message.
CONFLICT = (
    "The input disagrees with the data set in {rows}, such as {examples}. Nothing was changed. To correct "
    "the records, give --on_conflict replace. To keep them, and add the rows as further records, objects or "
    "images, give --on_conflict add."
)
_AMBIGUOUS = (
    "--on_conflict replace cannot tell which of an image's records to replace in {rows}, such as {examples}. "
    "Nothing was changed. Append all the rows that such an image should have, or give --on_conflict add."
)
_LABELS, _SPLIT, _GROUP = ("labels",), ("split",), ("group",)  # unlike any column's name

Decided = tuple[str, ...] | None  # the labels that a decision gives an image, if one does
Fields = dict[Any, Any]  # what a row or a record says, without what is empty


def _without_blanks(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value not in (None, "", ()) and value == value}


def _differing(stored: Fields, said: Fields) -> list[Any]:
    """The names that both have, with other values. NaN in a list equals itself as text."""
    return [n for n in said if n in stored and stored[n] != said[n] and repr(stored[n]) != repr(said[n])]


@dataclass
class _Record:
    item: Item
    fields: Fields
    row: Row | None = None  # the last that repeated or updated it

    @classmethod
    def of(cls, item: Item) -> "_Record":
        row, split = item.row, item.checkpoints[0].split
        fields: Fields = {_LABELS: tuple(sorted(row.labels)), _SPLIT: split, _GROUP: row.group}
        return cls(item, _without_blanks(fields | dict(row.columns)))

    def as_row(self, template: Row) -> Row:
        columns = dict(self.fields)
        labels, split, group = (columns.pop(name, None) for name in (_LABELS, _SPLIT, _GROUP))
        if labels == tuple(sorted(self.item.row.labels)):
            labels = self.item.row.labels
        if template.annotation and template.annotation.shapes is not None:
            labels = tuple(dict.fromkeys((*(labels or ()), *template.labels)))
        split = None if split == self.item.checkpoints[0].split else split
        cells = tuple((dict(self.item.row.columns) | columns).items())
        return replace(template, labels=labels or (), split=split, group=group, columns=cells)


class Merger:
    """Applies the table of --on_conflict. Objects are compared later, once they have been placed."""

    def __init__(self, appended_to: AppendTarget, on_conflict: str | None, counts: Counts) -> None:
        self._labels, self._on_conflict, self._counts = appended_to.labels, on_conflict, counts
        self._columns = {column.source: column for column in appended_to.columns}

    def _said_by(self, row: Row) -> Fields:
        fields: Fields = {_SPLIT: row.split, _GROUP: row.group}
        if not (row.annotation and row.annotation.shapes is not None):
            ids, unknown = self._labels.ids_of(row.labels, row.numbered)
            fields[_LABELS] = tuple(sorted(self._labels.names[label] for label in ids))
            if not row.annotation:  # or it is counted as it is loaded
                self._counts.unknown_labels.update(unknown)
        for name, value in row.columns:
            fields[self._columns[name].name] = converted(value, self._columns[name].type)
        return _without_blanks(fields)

    def _to_replace(self, row: Row, said: Fields, free: Sequence[_Record], rows_left: int) -> list[_Record]:
        """The records that are most like the row: all of them if nothing that it says tells them apart."""
        fewest = min(len(_differing(record.fields, said)) for record in free)
        nearest = [record for record in free if len(_differing(record.fields, said)) == fewest]
        if rows_left >= len(nearest):
            return nearest[:1]
        if len({repr([record.fields.get(name) for name in said]) for record in nearest}) > 1:
            self._counts.stop(_AMBIGUOUS, row.uri)
        return nearest[:1] if row.annotation else nearest

    def _update(self, rows: Sequence[Row], records: Sequence[_Record], decided: Decided) -> Iterator[Row]:
        """Gives back the rows that are further records. The records have the input's own labels."""
        is_noted = all(record.item.row.labels != NOT_NOTED for record in records)

        def clashes(record: _Record, said: Fields) -> list[Any]:
            return [name for name in _differing(record.fields, said) if is_noted or name != _LABELS]

        waiting = []
        for row in rows:
            said = self._said_by(row)
            repeats_decision = decided and said.get(_LABELS) == tuple(sorted(decided))
            if repeats_decision and is_noted and self._on_conflict != REPLACE:
                del said[_LABELS]
            open_ones = [r for r in records if not (row.annotation and r.row)]  # its objects need a record
            same = [r for r in open_ones if said.keys() <= r.fields.keys() and not _differing(r.fields, said)]
            if same:
                min(same, key=lambda r: (bool(r.row), set(r.item.row.labels) != set(row.labels))).row = row
            else:
                waiting.append((row, said))
        for number, (row, said) in enumerate(waiting):
            free = [record for record in records if not record.row]
            fitting = [
                record for record in (free if row.annotation else records) if not clashes(record, said)
            ]
            if not fitting and free and self._on_conflict == REPLACE:
                fitting = self._to_replace(row, said, free, len(waiting) - number)
            for record in fitting[:1] if row.annotation else fitting:
                record.fields, record.row = record.fields | said, row
            if not fitting and self._on_conflict:
                yield row
            elif not fitting:
                self._counts.stop(CONFLICT, _described(row, records[0].fields, said))

    def items(self, image: ImageFacts, has_same_pixels: bool, decided: Decided) -> Iterator[Item]:
        """The items of an image that has both rows and records."""
        if not has_same_pixels and self._on_conflict != REPLACE:
            self._counts.stop(CONFLICT, f"{image.uri} (other pixels)", rows=len(image.rows))
            yield from image.records
            return
        records = list(map(_Record.of, image.records))
        further = list(self._update(image.rows, records, decided))
        work = tuple(image.checkpoints)
        for record in records:
            old = record.item
            if has_same_pixels and not (record.row and record.row.annotation):
                yield old.with_(row=record.as_row(old.row)) if record.row else old
            else:
                row = record.as_row(record.row or image.rows[0])
                yield Item(row, work, old.existing, on_conflict=self._on_conflict, fallback=old)
        first = records[0].fields
        for row in further:  # the records of one image share a split, unless the input says otherwise
            split, group = row.split or first.get(_SPLIT), row.group or first.get(_GROUP)
            yield Item(replace(row, split=split, group=group), work)


def _described(row: Row, stored: Mapping[Any, Any], said: Fields) -> str:
    def shown(value: Any) -> str:
        return repr("+".join(map(str, value)) if isinstance(value, tuple) else value)[:60]

    for name in _differing(dict(stored), said):
        field = name[0] if isinstance(name, tuple) else name
        return f"{row.uri} ({field} {shown(said[name])}, where the record has {shown(stored[name])})"
    return f"{row.uri} (listed again)"
