"""`make cluster-test`: the command on a real Flink cluster, whose machines share only the storage."""

import os
import pty
import re
import shutil
import termios
import threading

import pytest

from cluster.flink import Flink
from cluster.jobs import ROWS, start, succeed
from cluster.machines import wait_for, workers
from support import data, web
from support.buckets import BUCKET
from support.offline import Handler, Server

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster(proxy, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        with Flink(tmp_path_factory.mktemp("cluster")) as cluster:
            cluster.add_node()
            cluster.add_node()
            yield cluster


def kill_workers(cluster):
    for worker in (worker for node in cluster.nodes if node.processes for worker in workers(node)):
        worker.kill()


def test_a_job_and_its_update_on_a_shared_disk(cluster, launcher, manifest, assert_as_local, tmp_path):
    rows = [line.split(",") for line in manifest.read_text().splitlines()]
    some = [row for number, row in enumerate(rows) if number % 7]
    flags = {"image_root": manifest.parent, "output_path": tmp_path / "out" / "d", "num_shards": 3}
    flags |= {"split": "80/20", "stratify": True, "records": "both", "resize": 64}
    flags["input_path"] = data.write_manifest(tmp_path, [*some, ("absent.jpg", "roses")])
    summary = succeed(start(cluster, launcher, flags))
    assert "Wrote 600 records to 6 shards" in summary and "rejected   not_found (1)" in summary
    assert_as_local(flags)

    flags["input_path"] = manifest
    summary = succeed(start(cluster, launcher, flags))
    embedded, reused = map(int, re.search(r"(\d+) embedded, (\d+) reused", summary).groups())
    assert (embedded + reused, reused >= 600, embedded > 90) == (ROWS, True, True)
    assert data.summary_of(flags["output_path"])["counters"]["model_loads"] == 2  # one on each machine
    assert_as_local(flags)


class _Images(Handler):
    def do_GET(self):
        self.server.answers.acquire()
        self.reply(200, (self.server.folder / self.path[1:]).read_bytes())


class Gate(Server):
    """Serves a folder, but only as many files as it is allowed to. That holds a job in the middle."""

    def __init__(self, folder):
        self.folder, self.answers = folder, threading.Semaphore(0)
        super().__init__(_Images)

    def allow(self, count, job):
        self.answers.release(count)
        wait_for(f"{count} requests", lambda: not self.answers._value, job)


def test_a_job_on_s3_outlives_a_worker_and_then_a_task_manager(cluster, launcher, manifest, assert_as_local):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with Gate(manifest.parent) as gate, open(screen, "rb", buffering=0) as shown:
        flags = {"input_path": manifest, "output_path": f"s3://{BUCKET}/killed/d", "num_shards": 3}
        flags |= {"image_root": gate.url, "allow_private_hosts": True, "download_timeout": 600}
        job = start(cluster, launcher, flags, stderr=terminal)
        os.set_blocking(screen, False)
        gate.allow(200, job)
        shutil.rmtree(launcher.folder / "model")
        _, second = cluster.nodes
        kill_workers(cluster)

        gate.allow(100, job)
        second.stop()
        cluster.add_node()

        gate.answers.release(10 * ROWS)
        wait_for("progress", lambda: re.search(rb"\| [1-9]\d*/700 images", shown.read() or b""), job)
        wait_for("the end", lambda: not shown.read() and job.poll() is not None, seconds=600)
        assert f"Wrote {ROWS} records" in succeed(job)
    os.close(terminal)
    assert_as_local(flags, image_root=manifest.parent)
    assert cluster.restarts() >= 2


def test_a_job_outlives_its_workers_while_it_writes_and_while_it_commits(
    cluster, launcher, manifest, proxy, assert_as_local
):
    """`proxy` sees each request to the bucket before it is carried out."""
    moments = {"writing": r"PUT .*/tmp/.*/all-\d+$", "commit": r"PUT .*/written/d-\d+-of-"}

    def kill_at_a_moment(method, path):
        for name in [name for name, pattern in moments.items() if re.match(pattern, f"{method} {path}")]:
            del moments[name]
            kill_workers(cluster)
            return "lost"

    proxy.fault = kill_at_a_moment
    flags = {"input_path": manifest, "output_path": f"s3://{BUCKET}/written/d", "num_shards": 3}
    assert f"Wrote {ROWS} records" in succeed(start(cluster, launcher, flags))
    assert not moments and cluster.restarts() >= 2
    assert_as_local(flags)


def test_a_hosts_limit_is_reached_and_held_and_every_machine_embeds(cluster, launcher, tmp_path):
    with web.Site({f"{n}.jpg": data.encoded(data.picture(n)) for n in range(2000)}) as site:
        site.delay, rows = 0.05, [(f"{site.url}/{name}", "a") for name in site.files]
        flags = {"input_path": data.write_manifest(tmp_path, rows), "output_path": tmp_path / "out/d"}
        succeed(start(cluster, launcher, flags | {"allow_private_hosts": True, "connections_per_host": 24}))
    counters = data.summary_of(flags["output_path"])["counters"]
    assert (site.most_open, counters["embedded"], counters["model_loads"]) == (24, 2000, 2)


def test_a_failure_on_a_worker_reaches_the_user_in_plain_words(cluster, launcher, manifest, tmp_path):
    good = [line.split(",") for line in manifest.read_text().splitlines()[:20]]
    rows = data.write_manifest(tmp_path, good + [(f"absent/{n}.jpg", "cat") for n in range(20)])
    flags = {"input_path": rows, "image_root": manifest.parent, "output_path": tmp_path / "out" / "d"}
    job = start(cluster, launcher, flags)
    _, errors = job.communicate(timeout=600)
    assert job.returncode == 1
    assert "Warning: A step failed, and the runner may try it again: 20 of 40 rows" in errors
    assert re.search(r"imageshards: error: 20 of 40 rows .*--max_failure_ratio", errors, re.DOTALL), errors
    assert not re.search("Traceback|java", errors)
    assert data.shard_paths(flags["output_path"]) == []
