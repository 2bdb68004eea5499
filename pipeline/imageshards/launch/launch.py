"""Building a job's graph and running it, with its progress and its errors brought back from the workers."""

import contextlib
import logging
import tempfile
import threading
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from imageshards import environment, storage
from imageshards.counts import Watcher
from imageshards.errors import Error, InputError, JobError
from imageshards.launch import dataflow, runners
from imageshards.launch.checks import check_job
from imageshards.launch.job import job_for
from imageshards.models.engines.gpu import REQUIRE_GPU
from imageshards.options import Options
from imageshards.output import Prefix, Run, Status, Summary
from imageshards.output.ownership import new_run_id
from imageshards.output.versions import read_summary
from imageshards.pipeline import build
from imageshards.steps.chain import FEWEST_ROWS, start_helpers
from imageshards.steps.cores.processes import stop_helpers

_log = logging.getLogger("imageshards")


@contextlib.contextmanager
def open_status(beam_options: PipelineOptions, prefix: Prefix, run_id: str) -> Iterator[Status]:
    if not runners.is_local(beam_options):
        # Dataflow shows its own progress, and may have thousands of workers.
        seconds = None if runners.is_dataflow(beam_options) else 2
        gpu = {REQUIRE_GPU: "1"} if dataflow.has_gpus(beam_options) else {}
        yield Status(prefix.staged(run_id, "status"), seconds, variables=environment.for_workers() | gpu)
        return
    with tempfile.TemporaryDirectory(prefix="imageshards-status-", ignore_cleanup_errors=True) as folder:
        storage.write(storage.join(folder, "launcher"), b"")
        yield Status(folder, 0.1, with_launcher=True)


@contextlib.contextmanager
def watching(status: Status, watcher: Watcher) -> Iterator[None]:
    ended = threading.Event()

    def follow() -> None:
        told = ""
        while status.seconds and not ended.wait(status.seconds):
            with contextlib.suppress(Error):  # the job's own requests will say what is wrong
                watcher(*status.progress())
            # A cluster tries again, perhaps for minutes.
            if not status.with_launcher and (failure := status.failure()) and str(failure) != told:
                _log.warning("A step failed, and the runner may try it again: %s", told := str(failure))

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()


@contextlib.contextmanager
def plain_errors(status: Status, is_local: bool) -> Iterator[None]:
    """Gives back Ctrl-C, or an error of ours, that a runner has wrapped or turned into text."""
    try:
        yield
    except Exception as error:
        chain: list[BaseException] = [error]
        while cause := chain[-1].__cause__ or chain[-1].__context__:
            chain.append(cause)
        if any(isinstance(link, KeyboardInterrupt) for link in chain):
            raise KeyboardInterrupt from None
        # Beam raises a copy of a step's error, with the step's name added, and marks that copy.
        ours = (link for link in chain if isinstance(link, Error) and not hasattr(link, "_tagged_with_step"))
        if found := next(ours, None) or status.failure():
            raise (InputError if isinstance(found, InputError) else JobError)(str(found)) from error
        if is_local:
            raise
        raise JobError(f"{error}\nRun the same command again to go on: finished work is kept.") from error


def _pipeline(beam_options: PipelineOptions) -> beam.Pipeline:
    try:
        return beam.Pipeline(options=beam_options)
    except ValueError as error:  # Beam's own checks of its options
        raise InputError(" ".join(str(error).split())) from error


def launch(options: Options, watcher: Watcher = lambda total, done: None) -> Summary | None:
    """Runs a job to its end. None if it was only handed over, as a template's launcher does."""
    prefix = Prefix.parse(options.output_path)
    beam_options = runners.pipeline_options(options, prefix)
    run_id = new_run_id(prefix)
    storage.temporary_folder()
    pipeline = _pipeline(beam_options)
    refusals = dataflow.explain_refusals if runners.is_dataflow(beam_options) else contextlib.nullcontext
    with open_status(beam_options, prefix, run_id) as status, contextlib.ExitStack() as stack:
        stack.callback(stop_helpers, run_id)
        run = Run(run_id, prefix, status)
        checked = check_job(options, run, beam_options)
        job = job_for(checked, run, beam_options)
        if checked.input.is_long and not checked.has_work and runners.worker_processes(beam_options) == 1:
            start_helpers(job.load, run, FEWEST_ROWS)  # they get ready while Beam does
        build(pipeline, job)
        with plain_errors(status, runners.is_local(beam_options)), watching(status, watcher):
            with refusals():
                result = pipeline.run()
            if runners.only_translates(beam_options):
                return None
            if runners.is_dataflow(beam_options):
                _log.info(
                    "Dataflow job %s has started. It goes on if you stop this command.", result.job_id()
                )
                if beam_options.view_as(StandardOptions).no_wait_until_finish:
                    return None
            with refusals():
                state = result.wait_until_finish()
    summary = read_summary(prefix) if storage.exists(prefix.summary) else None
    if not summary or summary.run_id != run_id:
        raise JobError(f"The job ended as {state}, but the data set at {prefix} is not its own.")
    watcher(rows := summary.counters["csvRowsCount"], rows)
    return summary
