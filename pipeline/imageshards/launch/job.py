"""Checking a job, and turning its options into each stage's settings. Nothing here grows with the data."""

import dataclasses
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from apache_beam.options.pipeline_options import PipelineOptions
from more_itertools import consume

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.images import ImageSpec
from imageshards.inputs import Input, InputSettings, dictionary_for, first_rows, open_input
from imageshards.inputs.base import FIRST_ROWS, NoColumns
from imageshards.inputs.dictionary import encoding_of_side_file, read_dictionary
from imageshards.inputs.fetching import find_picture
from imageshards.inputs.locations import file_of
from imageshards.launch import dataflow, runners
from imageshards.models import Model
from imageshards.options import Options
from imageshards.output import Prefix, Run, Summary, edits, ownership, swap
from imageshards.output.parts import FieldSettings, part_folders
from imageshards.output.schema import OutputRules, OutputSettings
from imageshards.output.splits import SplitRules
from imageshards.pipeline import Job
from imageshards.rows import Row, Unusable, has_scheme
from imageshards.steps.chain import LoadSettings
from imageshards.steps.load import Loader, SizeRules
from imageshards.steps.plan import PlanSettings
from imageshards.steps.process import EmbedSettings
from imageshards.steps.read import ReadSettings
from imageshards.updates import append
from imageshards.updates.identity import ContentReader
from imageshards.updates.join import EditFiles, UpdateSettings
from imageshards.updates.joiner import JoinSettings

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


def _has_relative_paths(options: Options) -> bool:
    paths = [options.input_path, options.input_dict, options.image_root, options.mask_root]
    if options.model and os.path.exists(options.model):
        paths.append(options.model)
    return any(not (os.path.isabs(path) or has_scheme(str(path))) for path in paths if path)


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


def _image_spec(options: Options) -> ImageSpec | None:
    if options.records == "embedding":
        return None
    size = str(options.resize or "") or None, options.resize_mode
    return ImageSpec(options.image_encoding, *size, options.ignore_profiles)


def _most_helpers(options: Options, beam_options: PipelineOptions, sample: Sequence[Row]) -> int | None:
    # Every helper would read a stream from its start, and index a file in which images are found by name.
    in_files = any(row.stream or (file_of(row.location) != row.location and not row.member) for row in sample)
    processes = runners.processes_on_a_machine(beam_options)
    if in_files or not (processes and options.input_path):
        return 0
    return options.processes and options.processes // processes


def _names_may_clash(options: Options, source: Input) -> bool:
    """Whether two rows may give one name to different files.

    They cannot in one manifest or one tree of class folders, where all paths start at one place.
    """
    is_one_file = storage.exists(storage.absolute(str(options.input_path)))
    return not (is_one_file or source.layout_name() == "class_folders")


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
class _Input:
    """What the launcher learns from the input's first rows."""

    source: Input | None = None
    dictionary: tuple[str, ...] | None = None
    sample: Sequence[Row] = ()
    has_annotations: bool = False
    is_long: bool = False  # it goes on beyond the sample


def _look_at_input(options: Options, own_flags: frozenset[str], prefix: Prefix) -> _Input:
    if not options.input_path:
        path = options.input_dict and storage.absolute(str(options.input_dict))
        return _Input(dictionary=read_dictionary(path, options.encoding) if path else None)
    settings, source = _open_input(options, own_flags, prefix)
    first = list(source.sample())
    rows = [row for row in first if isinstance(row, Row)]
    more = any(map(_shows_annotations, first)), len(first) >= FIRST_ROWS
    return _Input(source, dictionary_for(settings, source), rows, *more)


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


def _output_rules(options: Options, dictionary: tuple[str, ...] | None) -> OutputRules:
    return OutputRules(
        options.seed,
        options.num_shards,
        with_images=options.records != "embedding",
        dictionary=dictionary,
        original_size=options.original_size,
        resizes=bool(options.resize),
        stores_jpeg=options.records != "embedding" and options.image_encoding == "jpeg",
    )


def _output_settings(
    options: Options, found: _Input, appended_to: Summary | None, flags: dict[str, Any], **more: Any
) -> OutputSettings:
    """With no input, the data set goes on describing the one that it was made from."""
    layout, started_in = (appended_to.layout, appended_to.started_in) if appended_to else (None, None)
    if found.source:
        layout = found.source.layout_name()
        started_in = storage.absolute(".") if _has_relative_paths(options) else None
    return OutputSettings(
        output_format=options.output_format,
        image_encoding=None if options.records == "embedding" else options.image_encoding,
        flags=flags,
        input_layout=layout,
        started_in=started_in,
        has_input=bool(found.source),
        max_failure_ratio=options.max_failure_ratio,
        **more,
    )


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


class PreparedJob(NamedTuple):
    job: Job
    is_long: bool  # the input goes on beyond the launcher's sample


def prepare_job(options: Options, run: Run, beam_options: PipelineOptions) -> PreparedJob:
    """Makes every check that costs little, the cheapest first."""
    previous, own_flags = _data_set_at(run.prefix), options.given
    if appended_to := _appended_to(options, run.prefix, previous):
        options = options.with_defaults(append.inherited_flags(appended_to))
    found = _look_at_input(options, own_flags, run.prefix)
    source, sample, dictionary = found.source, found.sample, found.dictionary
    if found.has_annotations and options.objects != "crops":
        options = options.with_defaults({"records": "image"})
    options.check_complete()
    image_spec, flags = _image_spec(options), _recorded_flags(options, previous)
    if appended_to:
        append.check_flags(appended_to, flags, None)
        dictionary = append.dictionary_after(appended_to, dictionary, bool(options.input_dict))
        flags["input_dict"] = flags["input_dict"] or appended_to.settings.get("input_dict")
    if runners.is_dataflow(beam_options):
        dataflow.refuse_local_paths((f"{row.source}, line {row.line}:", row.location) for row in sample)
    splits = _split_rules(options, previous)
    has_work, warnings = _check_output(run.prefix, options, set(filter(None, map(splits.drawn, sample))))
    if options.records == "image" and options.image_size and not options.resize:
        warnings += (_SIZE_WITHOUT_A_MODEL.format(options.image_size),)
    edit_files = _edit_files(options, run.prefix, previous)
    web, askers = _downloading(options, beam_options, sample, bool(appended_to) or not has_work, run.id)

    embeds = options.records != "image"
    model = _model(options, beam_options, previous, run) if embeds and source else None
    warnings += _other_embeddings(previous, model, options.preprocess)
    described = model.describe() if model else appended_to.model if appended_to else None
    if appended_to:
        append.check_flags(appended_to, flags, described)
    model_input = model.input_for(options.preprocess) if model else None
    field_settings = FieldSettings.of(described, options.preprocess, image_spec, model_input)

    rules, reuses = _output_rules(options, dictionary), has_work and not options.fresh
    output = _output_settings(
        options,
        found,
        appended_to,
        flags,
        model=described,
        settings_ids=field_settings.names,
        warnings=warnings,
        dictionary=dictionary,
    )
    reader = ContentReader(run.id, web, options.annotation_frame)
    may_relabel = bool(
        edit_files and (edit_files.given or (appended_to and appended_to.edits.get("unmatched")))
    )
    update = UpdateSettings(
        JoinSettings(
            reader, options.on_conflict, bool(source), bool(edit_files), options.stratify and reuses
        ),
        rules,
        output,
        edit_files,
        has_work=has_work,
        reuses=reuses,
        appends=bool(appended_to),
        opens_all=splits.needs_other_rows or may_relabel,
        names_may_clash=bool(source and _names_may_clash(options, source)),
    )
    workers, processes = runners.worker_processes(beam_options), runners.processes_on_a_machine(beam_options)
    sizes = SizeRules(options.min_side, options.max_aspect_ratio, options.original_size)
    asks_hosts = any(storage.host_of(row.location) for row in sample)
    load = LoadSettings(
        Loader(run.id, field_settings, web, options.max_failure_ratio, sizes, options.annotation_frame),
        options.batch_size,
        processes,
        _most_helpers(options, beam_options, sample),
        asks_hosts,
        workers_for_a_host=None if workers == 1 else askers,
        downloads_first=workers is None and asks_hosts,
    )
    counts_labels = dictionary is None or splits.stratify
    read = ReadSettings(source, splits, counts_labels)
    plan = PlanSettings(splits, rules, counts_labels, options.fresh)
    embed = EmbedSettings(model, options.engine) if model else None
    return PreparedJob(Job(run, read, update, plan, load, embed, output, options.overwrite), found.is_long)
