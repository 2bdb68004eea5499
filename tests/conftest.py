import functools
import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from imageshards.formats import FORMATS
from support import buckets, offline

ROOT = Path(__file__).parent.parent
# Kept for the one test that may use a real bucket.
USERS_ENVIRONMENT = dict(os.environ)

offline.isolate()
os.environ.pop("IMAGESHARDS_MODEL", None)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["IMAGESHARDS_CACHE"] = str(ROOT / ".pytest_cache" / "imageshards")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_other_host():
    """Many libraries swallow the fence's error, so it is raised again here."""
    yield
    refused, offline.FENCE.refused[:] = set(offline.FENCE.refused), []
    assert not refused, "The test tried to reach these hosts. Use a loopback server or a fake resolver."


@pytest.fixture(scope="session")
def shared_data():
    """The public test images, which the repository does not hold: see docs/development.md."""
    folder = Path(os.environ.get("IMAGESHARDS_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the real test images are absent: set IMAGESHARDS_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support.models import save_tiny_model

    folder = tmp_path_factory.mktemp("tiny") / "model"
    save_tiny_model(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """A folder as transformers saves it. The model takes 32 pixels, and gives 16 numbers."""
    from support.torch_models import save_transformers

    return save_transformers(tmp_path_factory.mktemp("clip"), "clip")


@pytest.fixture(scope="session")
def pets_flags(tmp_path_factory, tiny_model):
    from support import pets

    return pets.FLAGS | {"input_path": pets.write_input(tmp_path_factory.mktemp("pets")), "model": tiny_model}


@pytest.fixture(scope="session")
def pets_as(tmp_path_factory, pets_flags):
    """Gives the prefix of `support.pets` in an output format. Copy it before you change it."""
    import imageshards

    @functools.cache
    def prefix_of(output_format):
        prefix = f"{tmp_path_factory.mktemp(output_format)}/pets"
        imageshards.run(**pets_flags, output_path=prefix, output_format=output_format)
        return prefix

    return prefix_of


@pytest.fixture(params=FORMATS)
def output_format(request):
    return request.param


@pytest.fixture(scope="session")
def emulator():
    with buckets.emulator() as url:
        yield url


@pytest.fixture
def bucket(emulator, monkeypatch):
    """An empty gs:// folder on the emulator."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator)
    return f"gs://{buckets.BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def proxy(emulator, bucket, monkeypatch):
    """Sends every request for `bucket` through a `buckets.Proxy`."""
    with buckets.Proxy(emulator) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with buckets.s3_server() as url:
        yield url


@pytest.fixture
def s3_bucket(s3_server, monkeypatch):
    """An empty s3:// folder on moto's server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    return f"s3://{buckets.BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def s3_proxy(s3_server, s3_bucket, monkeypatch):
    """Sends every request for `s3_bucket` through a `buckets.Proxy`."""
    with buckets.Proxy(s3_server) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture(params=["gs", "s3"])
def proxied(request):
    """An empty folder and the proxy before it, once for each service."""
    names = {"gs": ("bucket", "proxy"), "s3": ("s3_bucket", "s3_proxy")}[request.param]
    return tuple(map(request.getfixturevalue, names))


@pytest.fixture(params=["local", "gs"])
def folder(request, tmp_path):
    """An empty folder's path, on the disk and on the emulator. Parametrize it indirectly to add "s3"."""
    fixture = {"gs": "bucket", "s3": "s3_bucket"}.get(request.param)
    return request.getfixturevalue(fixture) if fixture else str(tmp_path)
