import warnings

import pytest

import imageshards
from cluster.jobs import ROWS
from imageshards import models, storage
from support import buckets, data


@pytest.fixture(scope="module")
def manifest(request, tmp_path_factory):
    try:
        return request.getfixturevalue("shared_data") / "flowers" / "all.csv"
    except pytest.skip.Exception:
        warnings.warn("The real test images are absent, so the cluster gets drawn ones.", stacklevel=1)
        data.write_images(folder := tmp_path_factory.mktemp("drawn"), ROWS)
        return folder / "all.csv"


@pytest.fixture(scope="module")
def proxy(s3_server):
    with buckets.Proxy(s3_server) as proxy:
        yield proxy


@pytest.fixture
def launcher(cluster, tiny_model, request):
    """The user's machine, and the only one that has the model."""
    machine = cluster.machine(request.node.name)
    models.save(models.prepare(tiny_model), str(machine.folder / "model"))
    cluster.wait_for_nodes(2)
    yield machine
    machine.stop()
    cluster.cancel_jobs()  # or one that a failed test left would hold the slots


@pytest.fixture
def assert_as_local(tiny_model, tmp_path):
    """Runs the job again without a cluster, and compares the two data sets."""

    def compare(flags, **different):
        prefix, local = flags["output_path"], tmp_path / "local" / "d"
        imageshards.run(**flags | different | {"output_path": local, "model": tiny_model})
        ours, theirs = data.summary_of(prefix), data.summary_of(local)
        for name in ("splits", "labels", "rejections"):
            assert ours[name] == theirs[name]
        for record, expected in zip(data.records_of(prefix), data.records_of(local), strict=True):
            assert record == expected | {"embedding": pytest.approx(expected["embedding"], abs=1e-5)}
        assert not list(storage.walk(data.beside(prefix, "tmp")))

    return compare
