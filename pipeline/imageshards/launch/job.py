"""Checking a job, and turning its options into each stage's settings. Nothing here grows with the data."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from apache_beam.options.pipeline_options import PipelineOptions

from imageshards import storage
from imageshards.checkpoints.loader import Loader
from imageshards.checkpoints.parts import part_folders
from imageshards.checkpoints.pieces import Recipes
from imageshards.dataset import ownership
from imageshards.dataset.census import LayoutRules
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.splits import SplitRules
from imageshards.dataset.verdict import OutputSettings
from imageshards.errors import InputError
from imageshards.images.pictures import ImageSpec
from imageshards.inputs import InputSettings, dictionary_for, first_rows, open_input
from imageshards.inputs.fetching import find_picture
from imageshards.launch import dataflow, runners
from imageshards.options import Options
from imageshards.rows import Row, Unusable
from imageshards.stages.graph import Job
from imageshards.stages.status import Run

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


def prepare_job(options: Options, run: Run, beam_options: PipelineOptions) -> Job:
    """Makes every check that costs little, the cheapest first."""
    settings = InputSettings.of(options, own_files=run.prefix.beside())
    source = open_input(settings)
    dictionary = dictionary_for(settings, source)
    sample = [row for row in first_rows(source) if isinstance(row, Row)]
    if runners.is_dataflow(beam_options):
        dataflow.refuse_local_paths((f"{row.source}, line {row.line}:", row.location) for row in sample)
    splits = SplitRules(options.split_percentages, options.seed, options.stratify, bool(options.group_column))
    has_work, warnings = _check_output(run.prefix, options, set(filter(None, map(splits.drawn, sample))))

    workers = runners.worker_processes(beam_options)
    askers = min(workers or options.connections_per_host, options.connections_per_host)
    web = storage.WebRules(
        options.allow_private_hosts, options.download_timeout, options.connections_per_host // askers, run.id
    )
    if not runners.is_local(beam_options) and options.max_failure_ratio < 1 and not has_work:
        good_urls = tuple(filter(storage.host_of, _readable_images(sample, run.id, web)))
        web = dataclasses.replace(web, good_urls=good_urls[:5])

    embeds = options.records != "image"
    model = runners.choose_model(options, beam_options, run.staged("model")) if embeds else None
    resize = str(options.resize) if options.resize else None
    image_spec = ImageSpec(options.image_encoding, resize) if options.records != "embedding" else None
    recipes = Recipes.of(model, options.preprocess, image_spec)
    described = model.describe() if model else None
    encoding = image_spec.encoding if image_spec else None
    flags = {name: storage.redact(v) if isinstance(v, str) else v for name, v in options.settings().items()}
    return Job(
        run=run,
        source=source,
        splits=splits,
        layout=LayoutRules(options.seed, options.num_shards, bool(image_spec), dictionary),
        loader=Loader(run.id, recipes, web, options.max_failure_ratio),
        output=OutputSettings(
            options.output_format,
            described,
            encoding,
            recipes.names,
            flags,
            warnings,
            dictionary,
            source.layout_name(),
        ),
        model=model,
        engine=options.engine,
        batch_size=options.batch_size,
        processes=runners.processes_on_a_machine(beam_options),
        workers_for_a_host=None if workers == 1 else askers,
        reuses=has_work and not options.fresh,
        fresh=options.fresh,
        overwrite=options.overwrite,
    )
