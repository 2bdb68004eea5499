"""`make cluster-test`: the command on a standalone Spark cluster, whose cache is short of memory."""

from collections import Counter

import pytest

from cluster.jobs import ROWS, start, succeed
from cluster.spark import Spark
from imageshards import storage
from support import buckets, data

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster(proxy, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        with Spark(tmp_path_factory.mktemp("spark")) as cluster:
            cluster.add_node()
            cluster.add_node()
            yield cluster


def test_a_job_and_its_update_embed_nothing_twice(cluster, launcher, proxy, assert_as_local, tmp_path):
    """An image that is embedded is read, and the proxy sees each read."""
    images = f"s3://{buckets.BUCKET}/spark"
    for number in range(ROWS):
        storage.write(f"{images}/{number}.jpg", data.encoded(data.picture(number)))
    flags = {"output_path": tmp_path / "out/d", "num_shards": 3, "max_failure_ratio": 1}
    for count, embedded in ((ROWS - 100, ROWS - 100), (ROWS, 100)):
        flags["input_path"] = data.write_manifest(
            tmp_path, [(f"{images}/{n}.jpg", "cat") for n in range(count)]
        )
        proxy.requests.clear()
        assert f"{embedded} embedded" in succeed(start(cluster, launcher, flags))
        reads = Counter(path for method, path in proxy.requests if method == "GET" and path.endswith(".jpg"))
        assert (len(reads), max(reads.values())) == (count, 1)
    assert_as_local(flags)
