"""From a checked job's options to each step's settings."""

import os
from collections.abc import Sequence
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from imageshards import storage
from imageshards.images import ImageSpec
from imageshards.inputs import Input
from imageshards.inputs.locations import file_of
from imageshards.launch import runners
from imageshards.launch.checks import CheckedJob
from imageshards.options import Options
from imageshards.output import Run
from imageshards.output.parts import FieldSettings
from imageshards.output.schema import OutputRules, OutputSettings
from imageshards.pipeline import Job
from imageshards.rows import Row, has_scheme
from imageshards.steps.chain import LoadSettings
from imageshards.steps.load import Loader, SizeRules
from imageshards.steps.plan import PlanSettings
from imageshards.steps.process import EmbedSettings
from imageshards.steps.read import ReadSettings
from imageshards.updates.identity import ContentReader
from imageshards.updates.join import UpdateSettings
from imageshards.updates.joiner import JoinSettings


def _has_relative_paths(options: Options) -> bool:
    paths = [options.input_path, options.input_dict, options.image_root, options.mask_root]
    if options.model and os.path.exists(options.model):
        paths.append(options.model)
    return any(not (os.path.isabs(path) or has_scheme(str(path))) for path in paths if path)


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


def _output_rules(checked: CheckedJob) -> OutputRules:
    options = checked.options
    return OutputRules(
        options.seed,
        options.num_shards,
        with_images=options.records != "embedding",
        dictionary=checked.input.dictionary,
        original_size=options.original_size,
        resizes=bool(options.resize),
        stores_jpeg=options.records != "embedding" and options.image_encoding == "jpeg",
    )


def _described_model(checked: CheckedJob) -> dict[str, Any] | None:
    """A job that only applies decisions loads no model, and keeps the data set's."""
    if checked.model:
        return checked.model.describe()
    return checked.appended_to.model if checked.appended_to else None


def _load_settings(checked: CheckedJob, run: Run, beam_options: PipelineOptions) -> LoadSettings:
    options, sample = checked.options, checked.input.sample
    model_input = checked.model.input_for(options.preprocess) if checked.model else None
    fields = FieldSettings.of(
        _described_model(checked), options.preprocess, _image_spec(options), model_input
    )
    sizes = SizeRules(options.min_side, options.max_aspect_ratio, options.original_size)
    workers = runners.worker_processes(beam_options)
    asks_hosts = any(storage.host_of(row.location) for row in sample)
    return LoadSettings(
        Loader(run.id, fields, checked.web, options.max_failure_ratio, sizes, options.annotation_frame),
        options.batch_size,
        runners.processes_on_a_machine(beam_options),
        _most_helpers(options, beam_options, sample),
        asks_hosts,
        workers_for_a_host=None if workers == 1 else checked.workers_for_a_host,
        downloads_first=workers is None and asks_hosts,
    )


def _output_settings(checked: CheckedJob, fields: FieldSettings) -> OutputSettings:
    """With no input, the data set goes on describing the one that it was made from."""
    options, source, old = checked.options, checked.input.source, checked.appended_to
    layout, started_in = (old.layout, old.started_in) if old else (None, None)
    if source:
        layout = source.layout_name()
        started_in = storage.absolute(".") if _has_relative_paths(options) else None
    return OutputSettings(
        output_format=options.output_format,
        model=_described_model(checked),
        image_encoding=None if options.records == "embedding" else options.image_encoding,
        settings_ids=fields.names,
        flags=checked.flags,
        warnings=checked.warnings,
        dictionary=checked.input.dictionary,
        input_layout=layout,
        started_in=started_in,
        has_input=bool(source),
        max_failure_ratio=options.max_failure_ratio,
    )


def _update_settings(checked: CheckedJob, output: OutputSettings, run: Run) -> UpdateSettings:
    options, source = checked.options, checked.input.source
    edits, old = checked.edit_files, checked.appended_to
    reuses = checked.has_work and not options.fresh
    may_relabel = bool(edits and (edits.given or (old and old.edits.get("unmatched"))))
    reader = ContentReader(run.id, checked.web, options.annotation_frame)
    return UpdateSettings(
        JoinSettings(reader, options.on_conflict, bool(source), bool(edits), options.stratify and reuses),
        _output_rules(checked),
        output,
        edits,
        has_work=checked.has_work,
        reuses=reuses,
        appends=bool(old),
        opens_all=checked.splits.needs_other_rows or may_relabel,
        names_may_clash=bool(source and _names_may_clash(options, source)),
    )


def job_for(checked: CheckedJob, run: Run, beam_options: PipelineOptions) -> Job:
    options, splits = checked.options, checked.splits
    load = _load_settings(checked, run, beam_options)
    output = _output_settings(checked, load.loader.field_settings)
    counts_labels = checked.input.dictionary is None or splits.stratify
    return Job(
        run,
        ReadSettings(checked.input.source, splits, counts_labels),
        _update_settings(checked, output, run),
        PlanSettings(splits, _output_rules(checked), counts_labels, options.fresh),
        load,
        EmbedSettings(checked.model, options.engine) if checked.model else None,
        output,
        options.overwrite,
    )
