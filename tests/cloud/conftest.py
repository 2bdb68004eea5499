import shutil

import pytest

import imageshards
from cloud.play_workers import read_job
from cloud.stand_ins import IMAGE, NO_PIP_FREEZE, WORKERS, Google, launcher_flags
from imageshards import models
from support import data


@pytest.fixture
def google():
    with Google() as server:
        yield server


@pytest.fixture(scope="session")
def gcloud():
    if not shutil.which("gcloud"):
        pytest.skip("gcloud is not installed")


@pytest.fixture(scope="session")
def prepared_model(tiny_model, tmp_path_factory):
    """What `imageshards model` leaves in the image."""
    return models.save(models.prepare(tiny_model), str(tmp_path_factory.mktemp("image") / "model")).folder


@pytest.fixture(scope="session")
def in_image(prepared_model):
    """The image's environment variables."""
    return {"IMAGESHARDS_IMAGE": IMAGE, "IMAGESHARDS_MODEL": prepared_model}


@pytest.fixture
def image(in_image, monkeypatch):
    for name, value in in_image.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def translate(bucket):
    """Does the launcher's work for four images in `bucket`, and gives the job and its graph."""
    data.write_images(bucket, 4)

    def translate(*beam_args, **flags):
        paths = {"input_path": f"{bucket}/all.csv", "output_path": f"{bucket}/out/train"}
        beam_args = [*launcher_flags(bucket, {}), WORKERS, NO_PIP_FREEZE, *beam_args]
        assert imageshards.run(**paths | flags, beam_args=beam_args) is None
        return read_job(f"{bucket}/staging/job_object")

    return translate
