"""Beam's options: which runner a job gets, and where that runner's workers find the model."""

import argparse
import difflib
import functools
import logging
import os
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import (
    DebugOptions,
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)

from imageshards import models, storage
from imageshards.environment import usable_cores
from imageshards.errors import InputError
from imageshards.launch import dataflow
from imageshards.options import FLAGS, Options
from imageshards.output import Prefix

IMAGE_VARIABLE = "IMAGESHARDS_IMAGE"  # the template's image holds its own URI here
# DirectRunner would first try to download Prism. This is the same in-process runner, without that.
_LOCAL = "FnApiRunner"
_GLOB = "If the shell expanded a glob, put the glob in quotes."
# Without these, Flink would repeat the whole job after a failure, and start Python anew for each step.
_ON_FLINK = {"--execution_mode_for_batch": "BATCH", "--environment_cache_millis": 3000}
_log = logging.getLogger("imageshards")


class _JobOptions(PipelineOptions):
    """Beam takes a view for every check of a type, and each new view builds a parser of flags."""

    @functools.lru_cache(maxsize=64)  # noqa: B019 - options are small
    def view_as(self, cls: Any) -> Any:
        return super().view_as(cls)


def _runner(beam_options: PipelineOptions) -> str:
    name = beam_options.view_as(StandardOptions).runner or "direct"
    return str(name).rpartition(".")[2].lower().removesuffix("runner")


def is_local(beam_options: PipelineOptions) -> bool:
    return _runner(beam_options) in ("direct", "switchingdirect", "fnapi")


def is_dataflow(beam_options: PipelineOptions) -> bool:
    return _runner(beam_options) in ("dataflow", "testdataflow")


def only_translates(beam_options: PipelineOptions) -> bool:
    """Whether the job is written down for someone else to run, as under a Flex Template's launcher."""
    cloud = beam_options.view_as(GoogleCloudOptions)
    return is_dataflow(beam_options) and bool(
        cloud.template_location or beam_options.view_as(TestOptions).dry_run
    )


def worker_processes(beam_options: PipelineOptions) -> int | None:
    """How many worker processes the whole job has at most. None if that is not known."""
    if not is_local(beam_options):
        return None
    direct = beam_options.view_as(DirectOptions)
    return (
        (direct.direct_num_workers or usable_cores())
        if direct.direct_running_mode == "multi_processing"
        else 1
    )


def processes_on_a_machine(beam_options: PipelineOptions) -> int | None:
    """How many worker processes share a machine's cores. None means one for each core."""
    if is_dataflow(beam_options):
        return 1 if beam_options.view_as(DebugOptions).lookup_experiment(dataflow.ONE_PROCESS) else None
    if is_local(beam_options):
        return worker_processes(beam_options)
    return int(beam_options.view_as(PortableOptions).sdk_worker_parallelism) or None


def _parse(flags: list[str]) -> PipelineOptions:
    """Beam drops a flag that it does not know, so a mistyped one is caught here."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    parser.error = _refuse  # type: ignore[method-assign]
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for view in PipelineOptions.__subclasses__():
        view._add_argparse_args(parser)
    unknown = parser.parse_known_args(flags)[1]
    beam_options = _JobOptions(flags)
    for flag in unknown[:1] + [later for later in unknown[1:] if later.startswith("--")]:
        name = flag.partition("=")[0]
        close = difflib.get_close_matches(name.lstrip("-"), FLAGS, 1, 0.8)
        message = f"{name} is not an option of imageshards or of Beam."
        if close:
            _refuse(f"{message} Did you mean --{close[0]}?")
        if is_local(beam_options):
            _refuse(
                f"{message} See `imageshards run --help`." if name.startswith("-") else f"{message} {_GLOB}"
            )
        if name not in _ON_FLINK:
            _log.warning("%s It is left to the runner.", message)  # a service has options of its own
    return beam_options


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def pipeline_options(options: Options, prefix: Prefix) -> PipelineOptions:
    beam_options = _parse(list(options.beam_args))
    if _runner(beam_options) == "flink":
        beam_options = _JobOptions([*(f"{k}={v}" for k, v in _ON_FLINK.items()), *options.beam_args])
    standard = beam_options.view_as(StandardOptions)
    if options.cloud and not standard.runner:
        standard.runner = "DataflowRunner"
    if _runner(beam_options) == "dask":
        raise InputError(
            "DaskRunner mixes up a step's outputs without an error. Leave out --runner to run here."
        )
    # Workers import our code; the caller's main module is none of their business.
    beam_options.view_as(SetupOptions).save_main_session = False
    if is_local(beam_options):
        standard.runner = _LOCAL
        direct = beam_options.view_as(DirectOptions)
        direct.direct_num_workers = direct.direct_num_workers or usable_cores()
        if direct.direct_running_mode != "multi_processing":
            # Helpers use the cores. Beam's threads add nothing, and their timer may cut an element in two.
            direct.direct_running_mode, direct.direct_num_workers = "in_memory", 1
    elif is_dataflow(beam_options):
        dataflow.complete(beam_options, options, prefix)
    return beam_options


def _model_in_image(beam_options: PipelineOptions) -> str | None:
    """The model's folder in the workers' image, if this process runs in that same image."""
    own = os.environ.get(IMAGE_VARIABLE)
    same = own and own == beam_options.view_as(WorkerOptions).sdk_container_image
    folder = os.environ.get("IMAGESHARDS_MODEL")
    return storage.absolute(folder) if same and folder and os.path.isdir(folder) else None


def choose_model(options: Options, beam_options: PipelineOptions, spare_folder: str) -> models.Model:
    source = options.model_source
    if is_dataflow(beam_options):
        if folder := _model_in_image(beam_options):
            baked = models.prepare(folder)
            # By its name too, so that asking for the image's own model needs no download.
            if (
                source == baked.source
                and baked.precision == "float32"
                and options.image_size in (None, baked.size)
            ):
                source = folder
        from_image = os.environ.get(IMAGE_VARIABLE) and source == os.environ.get("IMAGESHARDS_MODEL")
        is_path = (
            source not in models.NAMES and "://" not in source and ("/" in source or os.path.exists(source))
        )
        if is_path and not from_image and source != folder:
            raise InputError(
                f"--model {source} is a local path, which Dataflow's workers cannot reach. Put it in Cloud "
                f"Storage with `imageshards model {source} gs://BUCKET/model`, and name that."
            )
    return for_workers(models.prepare(source, options.image_size, options.engine), beam_options, spare_folder)


def for_workers(model: models.Model, beam_options: PipelineOptions, spare_folder: str = "") -> models.Model:
    """The model, where the workers can read it: in Beam's staging location, or else in `spare_folder`."""
    if is_local(beam_options) or model.folder == _model_in_image(beam_options):
        return model
    cloud = beam_options.view_as(GoogleCloudOptions)
    if storage.is_shared(staging := cloud.staging_location or cloud.temp_location or ""):
        return models.stage(model, storage.join(staging, "imageshards-models"))
    return models.stage(model, spare_folder) if spare_folder else model
