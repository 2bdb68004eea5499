"""An update's graph: one join by name, and one by content for what is left."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter
from more_itertools import chunked, map_reduce

from imageshards import storage
from imageshards.blocks import Block, Items, Rejections, Rows
from imageshards.counts import Counts
from imageshards.errors import JobError
from imageshards.item import Item, quickly
from imageshards.output import Run, edits, parts, rejections
from imageshards.output.edits import DROP, Decision, DecisionCounts
from imageshards.output.index import PreviousShard, previous_shards
from imageshards.output.ownership import PreviousRun
from imageshards.output.schema import OutputRules, OutputSettings, RowCounts
from imageshards.output.shards import retired_files
from imageshards.output.versions import earlier_versions
from imageshards.rows import DroppedObject, Rejection
from imageshards.stage import (
    FlatMap,
    Group,
    GroupBlocks,
    Map,
    PCollection,
    Spread,
    Stage,
    as_one,
    bulky,
    field_of,
    one_of,
    values_in,
)
from imageshards.updates.append import AppendTarget
from imageshards.updates.edits import under_current_names
from imageshards.updates.identity import Places, given_name, photo_of
from imageshards.updates.images import EarlierRejection, Fact, ImageFacts, uri_of
from imageshards.updates.joiner import Joiner, JoinSettings, content_key
from imageshards.updates.moves import MovedImages, table_for
from imageshards.updates.records import RetiredShard, carried_items
from imageshards.updates.shards import ChooseShards
from imageshards.updates.unchanged import DropIf, FindUnchanged

_FACTS_IN_A_BLOCK = 2048
_FILES_TOGETHER = 32  # of the table of moved images: about as many images as any other key has


@bulky
class Facts(Block[Fact]):
    pass


@bulky
class Images(Block[ImageFacts]):
    pass


@dataclass(frozen=True)
class EditFiles:
    """The decisions that the data set keeps, and those that this run was given."""

    given: str | None
    encoding: str | None = None

    def stored(self, run: Run) -> Iterator[Decision]:
        path = run.prefix.beside(edits.NAME)
        return edits.read_decisions(path) if storage.exists(path) else iter(())

    def new(self, run: Run) -> Iterator[Decision]:
        if self.given:
            yield from under_current_names(
                edits.read_decisions(self.given, True, self.encoding), self.stored(run)
            )

    def taken_back(self, run: Run) -> frozenset[str]:
        """The names of the images whose dropped records may have to come back."""
        wanted = {given_name(one.uri) for one in self.new(run) if one.action != DROP}
        dropped = (given_name(one.uri) for one in self.stored(run) if one.action == DROP or one.drops_repeats)
        return frozenset(wanted.intersection(dropped))


@dataclass(frozen=True)
class FactSource:
    """Something that holds facts. Wrapped to be pickled."""

    value: PreviousShard | RetiredShard | EditFiles | type[Rejection] | str | list[str]


def _sources(
    previous: PreviousRun,
    appended_to: AppendTarget | None,
    settings_ids: tuple[str, ...],
    files: EditFiles | None,
    run: Run,
) -> Iterator[FactSource]:
    with run.working():
        found: list[Any] = previous_shards(previous, run, settings_ids)
        if appended_to:
            found = [
                *(old for old in found if old.shard.name in appended_to.opened),
                Rejection,
                DroppedObject,
            ]
        if files and previous.summary.edits and not (files.given or any(files.stored(run))):
            stored = run.prefix.beside(edits.NAME)
            raise JobError(f"{stored} is missing. Give a copy as --edits, or go on with --edits none.")
        if appended_to and files and (names := files.taken_back(run)):
            found += _retired_shards(appended_to, names, settings_ids, run)
        yield from map(
            FactSource,
            [*found, *filter(None, [files]), *(parts.part_folders(run.prefix) if settings_ids else ())],
        )


def _retired_shards(
    appended_to: AppendTarget, names: frozenset[str], settings_ids: tuple[str, ...], run: Run
) -> Iterator[RetiredShard]:
    current = {retired_files(run.prefix, shard) for shard in appended_to.summary.shards}
    for version in earlier_versions(run.prefix).values():
        if version.labels == appended_to.summary.labels[: len(version.labels)] or not version.objects:
            about = dataclasses.replace(PreviousRun(version).without_shards, labels=version.labels)
            for shard in version.shards:
                if retired_files(run.prefix, shard) not in current:
                    yield RetiredShard(run.prefix, about, shard, names, settings_ids)


def _divided(source: FactSource, run: Run) -> Iterator[FactSource]:
    """A folder of parts becomes lists of a few."""
    with run.working():
        value = source.value
        yield from map(FactSource, chunked(parts.parts_in(value), 16)) if isinstance(value, str) else [source]


def _facts_in(source: Any, previous: PreviousRun, appends: bool, run: Run) -> Iterable[Fact]:
    match source:
        case PreviousShard() if appends:
            return carried_items(source, previous.summary)
        case PreviousShard(settings_ids=()):  # --fresh: they tell only which image had which name
            return (dataclasses.replace(found, version="", split=None) for found in source.checkpoints())
        case PreviousShard():
            return source.checkpoints()
        case RetiredShard():
            return source.records()
        case EditFiles():
            return (one for some in (source.stored(run), source.new(run)) for one in some)
        case list():
            return (found for path in source for found in parts.scan_part(path))
    name = rejections.DROPPED if source is DroppedObject else rejections.REJECTED
    return map(EarlierRejection, rejections.read_list(run.prefix.beside(name), source))


def _read(source: FactSource, previous: PreviousRun, appends: bool, run: Run) -> Iterator[Facts]:
    with run.working():
        yield from map(Facts, chunked(_facts_in(source.value, previous, appends, run), _FACTS_IN_A_BLOCK))


class ReadEarlierWork(Stage[PreviousRun, Facts]):
    """The data set's records and decisions, and the parts of runs that did not finish."""

    previous: PCollection[PreviousRun]
    appended_to: PCollection[AppendTarget] | None
    settings_ids: tuple[str, ...]
    edit_files: EditFiles | None
    run: Run

    def expand(self, needed: PCollection[PreviousRun]) -> PCollection[Facts]:
        appended_to, run = self.appended_to and as_one(self.appended_to), self.run
        return (
            needed
            | "List" >> FlatMap(_sources, appended_to, self.settings_ids, self.edit_files, run)
            | "SpreadFolders" >> Spread()
            | "ListParts" >> FlatMap(_divided, run)
            | "SpreadFiles" >> Spread()
            | "Read" >> FlatMap(_read, as_one(self.previous), bool(self.appended_to), run)
        )


@dataclass(frozen=True)
class EditsChunk:
    """A stretch of the new `edits.csv`."""

    path: str
    outcomes: DecisionCounts


@bulky
@dataclass(frozen=True)
class Joined:
    items: Items
    rejections: Rejections  # those of earlier runs that stay on the lists
    counts: Counts
    edits: list[EditsChunk]
    left: Images
    table_files: list[int]


@dataclass(frozen=True)
class JoinPlan:
    settings: JoinSettings
    images: int  # about how many there are
    table: MovedImages


def _plan(
    row_counts: RowCounts,
    previous: PreviousRun,
    appended_to: AppendTarget | None,
    settings: JoinSettings,
    run: Run,
) -> JoinPlan:
    places = Places([*previous.summary.folders, run.prefix.folder])
    images = (
        row_counts.rows + appended_to.carried
        if appended_to
        else max(row_counts.rows, previous.summary.records)
    )
    settings = dataclasses.replace(settings, places=places, appended_to=appended_to)
    return JoinPlan(settings, images, table_for(images, run.staged("moved")))


def _joined(joiner: Joiner, name: str, run: Run, table_files: Iterable[int] = ()) -> Joined:
    chunks = [EditsChunk(run.staged("edits", name), DecisionCounts())] if joiner.decisions else []
    for chunk in chunks:
        storage.write(chunk.path, edits.csv_lines(joiner.decisions))
        for decision in joiner.decisions:
            chunk.outcomes.note(decision)
    rejected, left = Rejections(joiner.rejections), Images(joiner.left)
    return Joined(Items(joiner.items), rejected, joiner.counts, chunks, left, list(table_files))


def _name_address(fact: Fact, plan: JoinPlan) -> tuple[int, int]:
    return one_of(photo_of(given_name(uri_of(fact))), plan.images)  # an object goes with its photo


def _join_by_name(group: Group, plan: JoinPlan, run: Run) -> Joined:
    with run.working():
        joiner = Joiner(plan.settings)
        joiner.by_name(values_in(group))
        return _joined(joiner, f"1-{group[0]:08d}", run)


class JoinByName(Stage[Rows, Joined]):
    """Brings a row together with the records, the work and the decisions that have its name."""

    others: list[PCollection[Any] | None]
    plan: PCollection[JoinPlan]
    run: Run

    def expand(self, rows: PCollection[Rows]) -> PCollection[Joined]:
        groups = rows | GroupBlocks(_name_address, self.plan, self.others)
        return groups | "Join" >> Map(_join_by_name, as_one(self.plan), self.run)


def _if_lost(images: Images, plan: JoinPlan) -> Iterator[bool]:
    """Whether one has lost its rows, and has a decision or a split to give to the rows that it has now."""
    gone = (image for image in images if not image.rows and image.digest)
    if any(image.decisions or (plan.settings.keeps_splits and image.checkpoints) for image in gone):
        yield True


def _look(images: Images, lost: Iterable[bool], plan: JoinPlan, run: Run) -> Images:
    some = list(images)
    if any(lost):
        with run.working():
            Joiner(plan.settings).look(some)
    return Images(some)


def _rest_address(image: ImageFacts, plan: JoinPlan) -> tuple[int, int]:
    if plan.settings.appended_to:
        return one_of(image.place or image.uri, plan.images)
    if digest := content_key(image):
        return plan.table.file_of(digest) // _FILES_TOGETHER, 0
    return one_of(image.uri, plan.images)


def _join_the_rest(group: Group, plan: JoinPlan, run: Run) -> Joined:
    with run.working():
        images, joiner = list(values_in(group)), Joiner(plan.settings)
        work = (found for image in images if not image.rows for found in image.checkpoints if found.digest)
        files = (
            {}
            if plan.settings.appended_to
            else map_reduce(work, lambda found: plan.table.file_of(found.digest))
        )
        for number, checkpoints in files.items():
            plan.table.write(number, checkpoints)
        (joiner.by_place if plan.settings.appended_to else joiner.by_content)(images)
        return _joined(joiner, f"2-{group[0]:08d}", run, files)


class JoinTheRest(Stage[Joined, Joined]):
    """Finds the images that go by another name now.

    New images are read for this only if a decision or a split depends on it. Otherwise the work on the images
    that are gone goes into a table, in which each new one is looked up once it has been fetched.
    """

    plan: PCollection[JoinPlan]
    follows: bool
    run: Run

    def expand(self, joined: PCollection[Joined]) -> PCollection[Joined]:
        left, plan = field_of(joined, "left"), as_one(self.plan)
        if self.follows:
            lost = AsIter(left | "AnyLost" >> FlatMap(_if_lost, plan))
            left = left | "Look" >> Map(_look, lost, plan, self.run)
        return left | GroupBlocks(_rest_address, self.plan) | "Join" >> Map(_join_the_rest, plan, self.run)


def _filled(plan: JoinPlan, written: Iterable[list[int]]) -> MovedImages:
    return dataclasses.replace(plan.table, written=frozenset(number for some in written for number in some))


@dataclass(frozen=True)
class UpdateSettings:
    join: JoinSettings
    rules: OutputRules
    output: OutputSettings
    edits: EditFiles | None  # None if there are no decisions
    has_work: bool  # there is earlier work at the prefix
    reuses: bool  # and --fresh was not given
    appends: bool  # to a data set that is there
    opens_all: bool  # under --append: the rows' splits or the decisions depend on every record
    names_may_clash: bool  # two rows may give one name to different files


@dataclass
class Matched:
    """The items, and what else the joins have found."""

    items: PCollection[Items]
    joins: list[PCollection[Joined]] = dataclasses.field(default_factory=list)
    differs: bool = False  # from the rows that were counted: in their number, labels or splits
    unchanged: PCollection[bool] | None = None
    appended_to: PCollection[AppendTarget] | None = None
    moved: PCollection[MovedImages] | None = None


def _as_items(rows: Rows) -> Items:
    return Items([quickly(Item, row=row) for row in rows])


def match(
    rows_read: PCollection[Any],
    row_counts: PCollection[RowCounts],
    previous: PCollection[PreviousRun],
    settings: UpdateSettings,
    run: Run,
) -> Matched:
    """Joins the rows in `rows_read` with what the prefix holds already."""
    rows, is_update = field_of(rows_read, "rows"), settings.has_work or bool(settings.edits)
    if not (is_update or settings.names_may_clash):
        return Matched(rows | "Items" >> Map(_as_items))
    needed, unchanged, appended_to, rejected = previous, None, None, None
    if settings.appends:
        appended_to = rows | ChooseShards(
            row_counts, previous, settings.rules, settings.output, settings.opens_all, run
        )
        rejected = field_of(rows_read, "rejections")
    elif settings.reuses and not settings.edits:
        unchanged = rows | FindUnchanged(row_counts, previous, settings.output.summed_up(), run)
        rows, needed = rows | "DropRows" >> DropIf(unchanged), previous | "DropShards" >> DropIf(unchanged)
    plan = row_counts | "PlanJoin" >> Map(
        _plan, as_one(previous), appended_to and as_one(appended_to), settings.join, run
    )
    settings_ids = settings.output.settings_ids if settings.reuses else ()
    earlier = (
        needed | ReadEarlierWork(previous, appended_to, settings_ids, settings.edits, run)
        if is_update
        else None
    )
    first = rows | JoinByName([earlier, rejected], plan, run)
    matched = Matched(
        field_of(first, "items"), [first], bool(appended_to or settings.edits), unchanged, appended_to
    )
    if is_update and settings.join.has_input:
        rest = first | JoinTheRest(plan, settings.join.follows and not appended_to, run)
        if appended_to or settings.join.follows:  # or else only images that have gone are left for it
            matched.items = (matched.items, field_of(rest, "items", "More")) | "AllItems" >> beam.Flatten()
            matched.joins.append(rest)
        if settings.reuses and not appended_to:
            matched.moved = plan | "MovedImages" >> Map(_filled, AsIter(field_of(rest, "table_files")))
    return matched
