"""What Dataflow needs before a job is worth launching, and its refusals put into words."""

import contextlib
import os
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TestOptions,
    WorkerOptions,
)

from imageshards import storage
from imageshards.errors import InputError, JobError
from imageshards.options import FLAGS, Options
from imageshards.output import Prefix

ONE_PROCESS = "no_use_multiple_sdk_containers"


def refuse_local_paths(paths: Iterable[tuple[str, Any]]) -> None:
    for what, path in paths:
        if path and not storage.is_shared(str(path)):
            raise InputError(
                f"{what} {path} is a local path, which Dataflow's workers cannot reach. "
                "Use Cloud Storage, with a gs:// URI."
            )


def complete(beam_options: PipelineOptions, options: Options, prefix: Prefix) -> None:
    """Fills in what can be guessed, and refuses a job that lacks the rest. It calls no service."""
    cloud = beam_options.view_as(GoogleCloudOptions)
    refuse_local_paths((f"--{name}", getattr(options, name)) for name, flag in FLAGS.items() if flag.is_path)
    refuse_local_paths([("--edits", None if options.edits == "none" else options.edits)])
    if options.cloud:
        cloud.project = cloud.project or _gcloud_setting("project")
        cloud.region = cloud.region or _gcloud_setting("compute/region")
    if missing := list(_missing(beam_options)):
        raise InputError(" ".join(missing))
    _find_setup_file(beam_options.view_as(SetupOptions))
    _choose_locations(cloud, prefix)
    cloud.job_name = cloud.job_name or _job_name(prefix)
    if has_gpus(beam_options):  # or a process for each core would load the model onto the GPU
        beam_options.view_as(DebugOptions).add_experiment(ONE_PROCESS)
    if not (cloud.no_auth or beam_options.view_as(TestOptions).dry_run):
        _check_credentials()


def has_gpus(beam_options: PipelineOptions) -> bool:
    services = beam_options.view_as(GoogleCloudOptions).dataflow_service_options
    requests = [*(services or ()), *(beam_options.view_as(DebugOptions).experiments or ())]
    return any(request.startswith("worker_accelerator=") for request in requests)


def _gcloud_setting(name: str) -> str | None:
    if not (gcloud := shutil.which("gcloud")):
        return None
    done = subprocess.run(
        [gcloud, "config", "get", name], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    return done.stdout.strip() or None


def _missing(beam_options: PipelineOptions) -> Iterator[str]:
    cloud = beam_options.view_as(GoogleCloudOptions)
    if not cloud.project:
        yield "Dataflow needs a project: give --project."
    if not cloud.region:
        yield "Dataflow needs a region: give --region, such as --region us-central1."
    if not (
        beam_options.view_as(WorkerOptions).sdk_container_image
        or beam_options.view_as(SetupOptions).setup_file
    ):
        yield (
            "Dataflow's workers would not have imageshards. Give --sdk_container_image with the image built "
            "from its Dockerfile, or --setup_file with the path of its setup.py."
        )


def _find_setup_file(setup: SetupOptions) -> None:
    if not setup.setup_file:
        return
    # Beam changes to the file's folder, and fails on a bare `setup.py`.
    path = storage.absolute(setup.setup_file)
    if not os.path.isfile(path) or os.path.basename(path) not in ("setup.py", "pyproject.toml"):
        raise InputError(f"--setup_file must be the setup.py of an imageshards checkout, not {path}.")
    setup.setup_file = path


def _choose_locations(cloud: GoogleCloudOptions, prefix: Prefix) -> None:
    # Beam drops a location that is local or a bare bucket, and creates a bucket of its own instead.
    for name in ("temp_location", "staging_location"):
        location = getattr(cloud, name)
        refuse_local_paths([(f"--{name}", location)])
        if location and re.fullmatch("gs://[^/]+", location):
            setattr(cloud, name, location + "/")
    # Not under _NAME/tmp/, which the job deletes while its workers still need their staged files.
    cloud.temp_location = (
        cloud.temp_location or cloud.staging_location or storage.join(prefix.folder, "_dataflow")
    )


def _job_name(prefix: Prefix) -> str:
    name = re.sub("[^a-z0-9]+", "-", prefix.name.lower())[:24].strip("-") or "data"
    return f"imageshards-{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


def _check_credentials() -> None:
    """Beam would look for them for half a minute, and then go on without."""
    from imageshards.storage.gcs import LOG_IN, find_credentials

    if find_credentials() is None:
        raise InputError(f"Dataflow needs credentials, and none were found. {LOG_IN}")


@contextlib.contextmanager
def explain_refusals() -> Iterator[None]:
    """Explains Google's refusals of the calls that Beam makes as it stages, submits and follows a job."""
    from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError
    from google.api_core.exceptions import GoogleAPICallError, RetryError
    from google.auth.exceptions import GoogleAuthError

    from imageshards.storage.gcs import LOG_IN

    try:
        yield
    except DataflowJobAlreadyExistsError as error:
        raise InputError(str(error)) from error
    except GoogleAuthError as error:
        raise JobError(f"The credentials do not work ({error}). {LOG_IN}") from error
    except (GoogleAPICallError, RetryError, OSError) as error:
        raise JobError(
            f"A request to Google Cloud failed: {error}\nCheck that the project has the Dataflow API on, and "
            "that you may create jobs and write to --temp_location (see docs/dataflow.md)."
        ) from error
    except RuntimeError as error:
        if not isinstance(error.__cause__, subprocess.CalledProcessError):
            raise
        raise InputError(
            "Beam could not package the workers' code, for the reason above. Fix what --setup_file or "
            "--requirements_file names, or give --sdk_container_image instead."
        ) from error
