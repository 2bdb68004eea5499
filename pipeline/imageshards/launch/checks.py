"""What the launcher finds out and checks before a job starts. Nothing here grows with the data."""

import dataclasses
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from more_itertools import consume

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs import Input, InputSettings, dictionary_for, first_rows, open_input
from imageshards.inputs.base import FIRST_ROWS, NoColumns
from imageshards.inputs.dictionary import encoding_of_side_file, read_dictionary
from imageshards.inputs.fetching import find_picture
from imageshards.launch import dataflow, runners
from imageshards.models import Model
from imageshards.options import Options
from imageshards.output import Prefix, Run, Summary, edits, ownership, swap
from imageshards.output.parts import part_folders
from imageshards.output.splits import SplitRules
from imageshards.rows import Row, Unusable
from imageshards.updates import append
from imageshards.updates.join import EditFiles

_CONNECTIONS_OF_A_PROCESS = 64
_DECISIONS_TRIED = 1000
_SIZE_WITHOUT_A_MODEL = (
    "--image_size is the size of a model's input, and this job has no model, so the images keep their size. "
    "To store smaller ones, give --resize {}."
)
_IMAGES_TRIED = 12  # a job tolerates ten rejections


def _readable_images(rows: Sequence[Row], run_id: str, web: storage.WebRules) -> list[str]:
    """Tries a few. Workers take minutes to start, and would then reject every row."""

    def problem_of(row: Row) -> Unusable | None:
        try:
            find_picture(row, run_id, web=web)
        except Unusable as problem:
            return problem
        return None

    tried = rows[:: max(1, len(rows) // _IMAGES_TRIED)][:_IMAGES_TRIED]
    with ThreadPoolExecutor(1 if any(row.stream for row in tried) else _IMAGES_TRIED) as pool:
        problems = list(pool.map(problem_of, tried))
    if problems and problems[0] and all(problems):
        raise InputError(
            f"None of the {len(tried)} images tried can be read. The first is {problems[0].reason}: "
            f"{storage.redact(problems[0].detail)}. Check the paths, --image_root and this account's "
            "permissions, or give --max_failure_ratio 1 to start all the same."
        )
    return [row.location for row, problem in zip(tried, problems, strict=True) if not problem]


def _check_output(prefix: Prefix, options: Options, splits: set[str | None]) -> tuple[bool, tuple[str, ...]]:
    """Gives whether there is earlier work, and any warnings."""
    try:
        storage.check_writable(prefix.beside())
    except InputError as error:
        raise InputError(f"--output_path {prefix} cannot be written: {error}") from error
    if storage.exists(prefix.journal):  # the job finishes that swap first, and looks afterwards
        return True, ()
    previous = ownership.read_previous(prefix)
    ownership.check_names(prefix, splits)
    others = ownership.occupants(prefix, previous, options.output_format, options.overwrite).others
    names = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
    warning = f"A trainer that reads {prefix}* will also take {names}, which this job leaves alone."
    return bool(previous.shards or part_folders(prefix)), (warning,) if others else ()


def _data_set_at(prefix: Prefix) -> Summary | None:
    """The data set as the job will find it, once it has finished any swap that was decided."""
    try:
        summary = swap.pending_summary(prefix) or ownership.read_previous(prefix).summary
    except storage.Forbidden:  # `_check_output` explains it
        return None
    return summary if summary.shards else None


def _open_input(options: Options, own_flags: frozenset[str], prefix: Prefix) -> tuple[InputSettings, Input]:
    """Additions need not have the columns that the data set keeps."""
    settings = InputSettings.of(options, own_files=prefix.beside())
    while True:
        try:
            source = open_input(settings)
            if options.append:
                first_rows(source)
            return settings, source
        except NoColumns as error:
            fewer: dict[str, Any] = {}
            for flag in {"keep_columns", "caption_column"}.intersection(settings.column_flags) - own_flags:
                names = getattr(settings, flag).split("+")
                if error.column in (None, *names):
                    fewer[flag] = "+".join(n for n in names if error.column not in (None, n)) or None
            if not fewer:
                raise
            settings = dataclasses.replace(settings, **fewer)


def _shows_annotations(value: object) -> bool:
    return bool(value.objects if isinstance(value, Counts) else isinstance(value, Row) and value.annotation)


def _edit_files(options: Options, prefix: Prefix, previous: Summary | None) -> EditFiles | None:
    if options.edits == "none":
        return None
    if not options.edits:
        has_some = (previous and previous.edits) or storage.exists(prefix.beside(edits.NAME))
        return EditFiles(None) if has_some else None
    storage.check_path(str(options.edits), "--edits")
    path = storage.absolute(str(options.edits))
    encoding = encoding_of_side_file(path, options.encoding)
    consume(edits.read_decisions(path, True, encoding), _DECISIONS_TRIED)
    return EditFiles(path, encoding)


def _web_rules(options: Options, askers: int, sample: Sequence[Row], run_id: str) -> storage.WebRules:
    remote = [row.location for row in sample if storage.is_shared(row.location)]
    in_buckets = [location for location in remote if not storage.host_of(location)]
    return dataclasses.replace(
        storage.WebRules.of(options.settings(), run_id),
        connections=options.connections_per_host // askers,
        sampled=tuple(in_buckets[:: len(in_buckets) // _IMAGES_TRIED + 1]),
    )


def _split_rules(options: Options, previous: Summary | None) -> SplitRules:
    drawn_alike = previous and all(previous.settings.get(n) == getattr(options, n) for n in ("split", "seed"))
    return SplitRules(
        options.split_percentages,
        options.seed,
        options.stratify,
        by_group=bool(options.group_column),
        keeps_signed=bool(drawn_alike and options.split),
    )


def _recorded_flags(options: Options, previous: Summary | None) -> dict[str, Any]:
    flags = {name: storage.redact(v) if isinstance(v, str) else v for name, v in options.settings().items()}
    if previous and options.keep_versions is None:
        flags["keep_versions"] = previous.settings.get("keep_versions")
    if previous and not options.input_path:  # the records still come from the last input, by its flags
        flags |= {
            name: previous.settings[name]
            for name in flags.keys() - options.given
            if name in previous.settings
        }
    return flags


def _appended_to(options: Options, prefix: Prefix, previous: Summary | None) -> Summary | None:
    """The data set whose records stay."""
    if not (previous or options.input_path):
        raise InputError(f"There is no data set at {prefix} to apply --edits to. Give --input_path too.")
    return previous if options.keeps_records else None


@dataclass(frozen=True)
class InputSample:
    """What the launcher learns from the input's first rows."""

    source: Input | None = None
    dictionary: tuple[str, ...] | None = None
    sample: Sequence[Row] = ()
    has_annotations: bool = False
    is_long: bool = False  # it goes on beyond the sample


def _look_at_input(options: Options, own_flags: frozenset[str], prefix: Prefix) -> InputSample:
    if not options.input_path:
        path = options.input_dict and storage.absolute(str(options.input_dict))
        return InputSample(dictionary=read_dictionary(path, options.encoding) if path else None)
    settings, source = _open_input(options, own_flags, prefix)
    first = list(source.sample())
    rows = [row for row in first if isinstance(row, Row)]
    more = any(map(_shows_annotations, first)), len(first) >= FIRST_ROWS
    return InputSample(source, dictionary_for(settings, source), rows, *more)


def _downloading(
    options: Options, beam_options: PipelineOptions, sample: Sequence[Row], tries_images: bool, run_id: str
) -> tuple[storage.WebRules, int]:
    """The rules for a worker's downloads, and how many workers may ask one host."""
    # On a cluster, as few processes as can keep the connections busy: no more may be running.
    enough = math.ceil(options.connections_per_host / _CONNECTIONS_OF_A_PROCESS)
    askers = min(runners.worker_processes(beam_options) or enough, options.connections_per_host)
    web = _web_rules(options, askers, sample, run_id)
    if tries_images and not runners.is_local(beam_options) and options.max_failure_ratio < 1:
        good_urls = tuple(filter(storage.host_of, _readable_images(sample, run_id, web)))
        web = dataclasses.replace(web, good_urls=good_urls[:5])
    return web, askers


def _model(options: Options, beam_options: PipelineOptions, previous: Summary | None, run: Run) -> Model:
    model = runners.choose_model(options, beam_options, run.staged("model"))
    had = previous and previous.model and (previous.settings.get("preprocess"), previous.model["fingerprint"])
    if options.preprocess == "classic" and had != ("classic", model.fingerprint):  # a stored data set updates
        model.check_classic()
    return model


def _other_embeddings(previous: Summary | None, model: Model | None, preprocess: str) -> tuple[str, ...]:
    """A warning, if the run replaces the data set's embeddings with another kind."""
    if not (previous and previous.model and model):
        return ()
    old, old_preprocess = previous.model, previous.settings.get("preprocess", "standard")
    if (old.get("fingerprint"), old_preprocess) == (model.fingerprint, preprocess):
        return ()
    return (
        f"Version {previous.version} was embedded with {old['source']} ({old.get('fingerprint')}) and "
        f"--preprocess {old_preprocess}. This one has {model.source} ({model.fingerprint}) and {preprocess}, "
        "so a classifier that was trained on that version does not fit it.",
    )


@dataclass(frozen=True)
class CheckedJob:
    options: Options  # with the flags that the data set and the input imply
    flags: dict[str, Any]  # as `dataset.json` will record them
    input: InputSample
    appended_to: Summary | None
    has_work: bool  # there is earlier work at the prefix
    splits: SplitRules
    edit_files: EditFiles | None
    web: storage.WebRules
    workers_for_a_host: int
    model: Model | None  # None if there is nothing to embed
    warnings: tuple[str, ...]


def check_job(options: Options, run: Run, beam_options: PipelineOptions) -> CheckedJob:
    """Makes every check that costs little, the cheapest first."""
    previous, own_flags = _data_set_at(run.prefix), options.given
    if appended_to := _appended_to(options, run.prefix, previous):
        options = options.with_defaults(append.inherited_flags(appended_to))
    found = _look_at_input(options, own_flags, run.prefix)
    if found.has_annotations and options.objects != "crops":
        options = options.with_defaults({"records": "image"})
    options.check_complete()
    flags, rows = _recorded_flags(options, previous), found.sample
    if appended_to:
        append.check_flags(appended_to, flags, None)
        dictionary = append.dictionary_after(appended_to, found.dictionary, bool(options.input_dict))
        found = dataclasses.replace(found, dictionary=dictionary)
        flags["input_dict"] = flags["input_dict"] or appended_to.settings.get("input_dict")
    if runners.is_dataflow(beam_options):
        dataflow.refuse_local_paths((f"{row.source}, line {row.line}:", row.location) for row in rows)

    splits = _split_rules(options, previous)
    has_work, warnings = _check_output(run.prefix, options, set(filter(None, map(splits.drawn, rows))))
    if options.records == "image" and options.image_size and not options.resize:
        warnings += (_SIZE_WITHOUT_A_MODEL.format(options.image_size),)
    edit_files = _edit_files(options, run.prefix, previous)
    web, askers = _downloading(options, beam_options, rows, bool(appended_to) or not has_work, run.id)

    embeds = options.records != "image" and found.source
    model = _model(options, beam_options, previous, run) if embeds else None
    if appended_to and model:
        append.check_flags(appended_to, flags, model.describe())
    warnings += _other_embeddings(previous, model, options.preprocess)
    return CheckedJob(
        options, flags, found, appended_to, has_work, splits, edit_files, web, askers, model, warnings
    )
