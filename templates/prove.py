"""Proves the whole path on a real project: builds the template, launches ten images, waits and verifies."""

import argparse
import io
import subprocess
import sys
import time
import uuid
from pathlib import Path

from PIL import Image

from imageshards import storage
from imageshards.errors import Error, InputError, JobError
from imageshards.output import Prefix
from imageshards.output.verify import faults
from imageshards.output.versions import read_summary

_HERE = Path(__file__).absolute().parent
_IMAGES = 10
_ENDS = {f"JOB_STATE_{state}" for state in ("DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED")}
_PATIENCE_SECONDS = 3600
_POLL_SECONDS = 20


def _call(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise JobError(f"{Path(command[0]).name} failed, for the reason above.")
    return done.stdout.strip()


def _upload_images(folder: str) -> None:
    lines = []
    for number in range(_IMAGES):
        image = io.BytesIO()
        Image.linear_gradient("L").rotate(36 * number).convert("RGB").save(image, "JPEG")
        storage.write(f"{folder}/images/{number}.jpg", image.getvalue())
        lines.append(f"{folder}/images/{number}.jpg,{'odd' if number % 2 else 'even'}\n")
    storage.write(f"{folder}/all.csv", "".join(lines).encode())
    storage.write(f"{folder}/dict.txt", b"even\nodd\n")


def _wait(job: str, place: list[str]) -> None:
    deadline, last = time.monotonic() + _PATIENCE_SECONDS, None
    while True:
        state = _call("gcloud", "dataflow", "jobs", "describe", job, *place, "--format=value(currentState)")
        if state != last:
            print(f"Job {job}: {state}", flush=True)
        if state == "JOB_STATE_DONE":
            return
        if state in _ENDS:
            raise JobError(f"Job {job} ended as {state}. Its log is in the Dataflow console.")
        if time.monotonic() > deadline:
            raise JobError(
                f"Job {job} has not ended. Stop it: gcloud dataflow jobs cancel {job} {' '.join(place)}"
            )
        last = state
        time.sleep(_POLL_SECONDS)


def prove(bucket: str, project: str, region: str, model: str) -> None:
    if not (storage.is_shared(bucket) and project and region):
        raise InputError("Name all three: make test-dataflow BUCKET=gs://BUCKET PROJECT=ID REGION=REGION")
    folder = storage.join(bucket, f"imageshards-test-{uuid.uuid4().hex[:8]}")
    template, output = f"{folder}/template.json", f"{folder}/out/data"
    place = [f"--project={project}", f"--region={region}"]
    print(f"Working in {folder}, which is removed if all goes well.", flush=True)
    _upload_images(folder)
    print(_call(_HERE / "build.sh", template, *place, f"--model={model or 'inception_v3'}"), flush=True)
    paths = [f"--input_path={folder}/all.csv", f"--input_dict={folder}/dict.txt", f"--output_path={output}"]
    settings = [f"--staging-location={folder}/staging", "--max-workers=1"]
    _wait(_call(_HERE / "run.sh", template, *place, *paths, "--", *settings), place)

    prefix = Prefix.parse(output)
    summary = read_summary(prefix)
    if (found := faults(prefix, summary)) or summary.records != _IMAGES:
        raise JobError(f"{output} has {summary.records} of {_IMAGES} records. Faults: {found or 'none'}.")
    storage.delete_tree(folder)
    print(f"Dataflow wrote {summary.records} records, and they verify. The image stays in Artifact Registry.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("bucket", "project", "region", "model"):
        parser.add_argument(f"--{name}", default="")
    try:
        prove(**vars(parser.parse_args()))
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
