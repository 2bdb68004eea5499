"""Jobs that are long enough to be shared among processes."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imageshards
from imageshards import JobError, models, storage
from imageshards.cli.main import main
from imageshards.launch import runners
from imageshards.steps.cores import processes
from support import data, web

ROWS = 330
IMAGES = {f"{n}.jpg": data.encoded(data.picture(n)) for n in range(ROWS)}


@pytest.fixture
def started(monkeypatch):
    """The processes that were given a task."""
    found, start = set(), processes.Helper.start_task
    monkeypatch.setattr(
        processes.Helper, "start_task", lambda one, *more: (found.add(one.process), start(one, *more))[1]
    )
    return found


def content(prefix):
    shards = {path.rpartition("/")[2]: storage.read(path) for path in data.shard_paths(prefix)}
    return shards, data.rejections_of(prefix), data.summary_of(prefix)["counters"]


def flags_for(site, folder, **more):
    manifest = data.write_manifest(folder, [(f"{site.url}/{name}", "cat") for name in IMAGES])
    paths = {"input_path": manifest, "output_path": f"{folder}/out/d"}
    return paths | {"records": "image", "allow_private_hosts": True, "processes": 3} | more


@pytest.mark.parametrize(
    ("folder", "output_format"), [("local", "webdataset"), ("gs", "tfrecord")], indirect=["folder"]
)
def test_they_write_what_one_process_writes_also_in_an_update(folder, output_format, tmp_path, started):
    manifest = data.write_images(tmp_path, ROWS)
    (tmp_path / "images/3.jpg").write_bytes(IMAGES["3.jpg"][:700])
    (tmp_path / "images/4.jpg").unlink()
    flags = {"input_path": manifest, "records": "image", "output_format": output_format, "num_shards": 4}
    for rejected in ({"truncated": 1, "not_found": 1}, {"truncated": 1}):
        started.clear()
        imageshards.run(**flags, output_path=f"{folder}/one/d", processes=1)
        assert not started
        assert imageshards.run(**flags, output_path=f"{folder}/three/d", processes=3).rejections == rejected
        assert [process.poll() for process in started] == [-signal.SIGKILL] * 3
        assert content(f"{folder}/three/d") == content(f"{folder}/one/d")
        assert main(["verify", f"{folder}/three/d"]) == 0
        (tmp_path / "images/4.jpg").write_bytes(IMAGES["4.jpg"])


@pytest.mark.parametrize(("limit", "processes"), [(7, 3), (2, 2)])
def test_together_they_reach_a_hosts_limit_and_keep_to_it(tmp_path, started, limit, processes):
    with web.Site(IMAGES) as site:
        site.delay = 0.004 * limit
        assert imageshards.run(**flags_for(site, tmp_path, connections_per_host=limit)).records == ROWS
    assert (site.most_open, len(site.connections), len(started)) == (limit, limit, processes)
    assert set(site.counts.values()) == {1}


@settings(derandomize=True, max_examples=60)
@given(st.text(), st.integers(1, 64), st.integers(0, 40))
def test_a_process_gets_a_hosts_rows_in_proportion_to_its_connections(host, processes, more):
    limit = processes + more
    rules = [storage.WebRules(connections=limit, process=n, processes=processes) for n in range(processes)]
    owners = [rules[0].owner(host, turn) for turn in range(2 * limit)]
    assert [2 * one.connections_to(host) for one in rules] == list(map(owners.count, range(processes)))


def test_one_that_is_killed_fails_the_job_and_the_next_run_ends_it(tmp_path, started):
    with web.Site(IMAGES) as site:
        site.on_request = lambda: len(site.requests) == 100 and next(iter(started)).kill()
        with pytest.raises(JobError, match="was killed, most likely for lack of memory"):
            imageshards.run(**flags_for(site, tmp_path))
        assert all(process.poll() for process in started)
        assert not data.shard_paths(f"{tmp_path}/out/d")
        assert imageshards.run(**flags_for(site, tmp_path)).records == ROWS


@pytest.mark.parametrize("processes", [1, 3])
def test_slow_downloads_are_saved_long_before_a_batch_is_full(tmp_path, processes):
    parts, asked = tmp_path / "out/_d/tmp/parts", []
    with web.Site(IMAGES) as site:

        def hurry_once_saved():
            if site.delay and any(path.is_file() for path in parts.rglob("*")):
                site.delay = 0
                asked.append(len(site.requests))

        site.delay, site.on_request = 0.1, hurry_once_saved
        imageshards.run(**flags_for(site, tmp_path, processes=processes, connections_per_host=3))
    assert asked[0] < 200


def test_a_fault_of_the_job_that_one_meets_keeps_its_message(tmp_path):
    with web.Site(IMAGES) as site:
        parts = tmp_path / "out/_d/tmp/parts"
        site.on_request = lambda: parts.exists() or parts.write_text("in the way")
        with pytest.raises(JobError, match=r"^cannot write .*/parts/.*: Not a directory$"):
            imageshards.run(**flags_for(site, tmp_path))


def test_a_script_runs_once_and_they_do_not_outlive_it(tmp_path):
    with web.Site(IMAGES) as site:
        site.gate, asked = threading.Event(), threading.Event()
        site.on_request = asked.set
        script = tmp_path / "script.py"
        note = f"open({str(tmp_path / 'runs')!r}, 'a').write('run')"
        script.write_text(f"import imageshards; {note}; imageshards.run(**{flags_for(site, tmp_path)!r})")
        with subprocess.Popen([sys.executable, script]) as job:
            assert asked.wait(100)
            children = psutil.Process(job.pid).children()
            os.kill(job.pid, signal.SIGKILL)
        deadline = time.monotonic() + 30
        while any(map(is_alive, children)) and time.monotonic() < deadline:
            time.sleep(0.05)
        site.gate.set()
    assert list(map(is_alive, children)) == [False] * 3
    assert (tmp_path / "runs").read_text() == "run"


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def submitted(monkeypatch):
    """How many images the engine of this process was given."""
    counts, submit = [], models.Engine.submit
    monkeypatch.setattr(
        models.Engine, "submit", lambda one, images: (counts.append(len(images)), submit(one, images))[1]
    )
    return counts


@pytest.mark.parametrize("preprocess", ["standard", pytest.param("classic", marks=pytest.mark.slow)])
def test_they_feed_one_model_and_write_what_one_process_writes(run, tmp_path, started, submitted, preprocess):
    data.write_images(tmp_path, ROWS)
    (tmp_path / "images/3.jpg").write_bytes(IMAGES["3.jpg"][:700])
    for count in (1, 3):
        flags = {"records": "both", "num_shards": 4, "processes": count, "preprocess": preprocess}
        run(tmp_path, output_path=f"{tmp_path}/{count}/d", **flags)
    assert (len(started), sum(submitted)) == (3, 2 * (ROWS - 1))
    assert content(f"{tmp_path}/3/d") == content(f"{tmp_path}/1/d")


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("on_the_web", [False, True])
def test_an_image_that_is_listed_five_times_is_embedded_once(run, tmp_path, submitted, processes, on_the_web):
    data.write_images(tmp_path, 70)
    with web.Site(IMAGES) as site:
        folder = site.url if on_the_web else "images"
        data.write_manifest(tmp_path, [(f"{folder}/{n}.jpg", label) for label in "abcde" for n in range(70)])
        summary = run(tmp_path, processes=processes, batch_size=7, allow_private_hosts=True)
    records = data.records_of(tmp_path / "out/train")
    assert (summary.records, sum(submitted)) == (350, 70)
    assert (
        len({(r["image_uri"], *r["embedding"]) for r in records})
        == len({tuple(r["embedding"]) for r in records})
        == 70
    )


def test_a_default_timeout_for_sockets_does_not_end_them(run, tmp_path, request):
    request.addfinalizer(partial(socket.setdefaulttimeout, socket.getdefaulttimeout()))
    socket.setdefaulttimeout(0.01)
    data.write_images(tmp_path, ROWS)
    assert run(tmp_path, processes=2).records == ROWS


def test_a_fault_of_the_engine_stops_the_job_with_its_message(run, tmp_path, monkeypatch):
    def fail(engine, images):
        raise JobError("The GPU is gone.")

    data.write_images(tmp_path, ROWS)
    monkeypatch.setattr(models.Engine, "submit", fail)
    with pytest.raises(JobError, match=r"^The GPU is gone\.$"):
        run(tmp_path, processes=2)


def test_bundles_that_run_at_once_share_them_as_on_a_gpu_worker(
    run, tmp_path, started, submitted, monkeypatch
):
    data.write_images(tmp_path, 4 * ROWS)
    run(tmp_path, output_path=f"{tmp_path}/alone/d", processes=1, num_shards=4)
    pipeline_options = runners.pipeline_options

    def with_four_threads(*given):
        (options := pipeline_options(*given)).view_as(runners.DirectOptions).direct_num_workers = 4
        return options

    monkeypatch.setattr(runners, "pipeline_options", with_four_threads)
    run(tmp_path, output_path=f"{tmp_path}/shared/d", processes=3, num_shards=4)
    assert (len(started), sum(submitted)) == (3, 8 * ROWS)
    assert content(f"{tmp_path}/shared/d") == content(f"{tmp_path}/alone/d")
