"""Sending a job to Dataflow: what is filled in, what is staged and what is refused."""

import os
import shutil
import sys

import pytest
from google.auth.compute_engine import detect_gce_residency_linux

import imageshards
from cloud import stand_ins
from cloud.play_workers import graph_of, run_graph
from cloud.stand_ins import JOB_ID, NO_PIP_FREEZE, WORKERS
from imageshards import models, storage
from imageshards.errors import InputError, JobError
from imageshards.launch import runners
from imageshards.options import Options
from imageshards.output import Prefix
from support import data, offline
from support.models import serve_as_hub

PLACE = ["--project=test-project", "--region=us-central1"]


def completed(*beam_args, output_path="gs://out/sets/My Photos"):
    options = Options(input_path="gs://in/all.csv", output_path=output_path, cloud=True, beam_args=beam_args)
    return runners.pipeline_options(options, Prefix.parse(output_path)).get_all_options()


def versions(folder):
    return {entry.path: entry.version for entry in storage.walk(folder)}


def endpoint(google):
    # Beam speaks plain HTTP only to "localhost".
    return f"--dataflow_endpoint=http://localhost:{google.server_port}"


def test_beam_validates_the_options(image, translate):
    with pytest.raises(InputError, match=r"Invalid job_name \(My_Job\)"):
        translate("--job_name=My_Job")


def test_an_update_is_translated_without_touching_the_data_set(image, translate, bucket):
    imageshards.run(input_path=f"{bucket}/all.csv", output_path=f"{bucket}/out/train")
    before = versions(f"{bucket}/out")
    data.write_manifest(bucket, [(f"images/{n}.jpg", "cat") for n in range(5)])
    storage.write(f"{bucket}/images/4.jpg", data.encoded(data.picture(4)))

    _, graph = translate()
    assert versions(f"{bucket}/out") == before
    run_graph(graph, in_process=True)
    counters = data.summary_of(f"{bucket}/out/train")["counters"]
    assert (counters["reused"], counters["embedded"]) == (4, 1)


def test_a_model_that_is_not_in_the_image_is_staged_once(
    translate, bucket, tiny_model, monkeypatch, tmp_path
):
    monkeypatch.setenv("IMAGESHARDS_CACHE", str(tmp_path / "launcher"))
    with serve_as_hub(tiny_model) as hub:
        translate(model=hub.handle)
        staged, downloads = versions(f"{bucket}/staging/imageshards-models"), len(hub.requests)
        _, graph = translate(model=hub.handle)
        assert staged and versions(f"{bucket}/staging/imageshards-models") == staged
        assert len(hub.requests) == downloads

    # The workers have neither the hub nor the launcher's disk.
    shutil.rmtree(tmp_path / "launcher")
    monkeypatch.setenv("IMAGESHARDS_CACHE", str(tmp_path / "worker"))
    run_graph(graph)
    assert len(data.records_of(f"{bucket}/out/train")) == 4


def test_the_images_model_is_staged_only_for_workers_with_another_image(image, translate, bucket, in_image):
    staging = f"{bucket}/staging/imageshards-models"
    translate()
    translate(model=models.prepare(in_image["IMAGESHARDS_MODEL"]).source)
    assert not versions(staging)
    translate("--sdk_container_image=example.com/other:1")
    assert any(path.endswith("/saved_model.pb") for path in versions(staging))


@pytest.mark.parametrize("flag", ["input_path", "output_path", "input_dict", "image_root", "model"])
def test_a_local_path_is_refused(image, translate, tmp_path, flag):
    with pytest.raises(InputError, match=f"--{flag} {tmp_path} is a local path, which Dataflow's workers"):
        translate(**{flag: tmp_path})


@pytest.mark.parametrize("flag", ["temp_location", "staging_location"])
def test_a_local_location_is_refused_before_beam_makes_a_bucket_for_it(flag):
    with pytest.raises(InputError, match=f"--{flag} /tmp is a local path"):
        completed(*PLACE, WORKERS, f"--{flag}=/tmp")


def test_a_manifest_of_local_images_is_refused(image, translate, bucket):
    data.write_manifest(bucket, [("/photos/0.jpg", "cat")])
    with pytest.raises(InputError, match=r"all.csv, line 1: /photos/0.jpg is a local path"):
        translate()


def test_cloud_fills_in_the_rest():
    options = completed(*PLACE, WORKERS)
    assert (options["runner"], options["temp_location"]) == ("DataflowRunner", "gs://out/sets/_dataflow")
    assert options["job_name"].startswith("imageshards-my-photos-20")
    assert not options["experiments"]
    assert completed(*PLACE, WORKERS, "--temp_location=gs://bare")["temp_location"] == "gs://bare/"


def test_cloud_reads_gclouds_configuration(gcloud, tmp_path, monkeypatch):
    (tmp_path / "configurations").mkdir()
    settings = "[core]\nproject = mine\n[compute]\nregion = europe-west4\n"
    (tmp_path / "configurations" / "config_default").write_text(settings)
    (tmp_path / "active_config").write_text("default")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    options = completed(WORKERS)
    assert (options["project"], options["region"]) == ("mine", "europe-west4")


@pytest.mark.parametrize("flag", ["dataflow_service_options", "experiments"])
def test_a_gpu_worker_gets_one_process(flag):
    options = completed(*PLACE, WORKERS, f"--{flag}=worker_accelerator=type:nvidia-l4;count:1")
    assert "no_use_multiple_sdk_containers" in options["experiments"]


def test_a_gpu_that_was_asked_for_and_does_not_start_fails_the_job(image, translate, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    _, graph = translate("--experiments=worker_accelerator=type:nvidia-l4;count:1")
    with pytest.raises(RuntimeError, match="The GPU cannot be used"):
        run_graph(graph)
    assert "IMAGESHARDS_REQUIRE_GPU" not in os.environ


def test_a_setup_file_must_be_one(tmp_path):
    with pytest.raises(InputError, match=r"--setup_file must be the setup\.py of an imageshards checkout"):
        completed(*PLACE, f"--setup_file={tmp_path}/setup.py")


def command_line(bucket, *flags, **environment):
    paths = ["--input_path", f"{bucket}/all.csv", "--output_path", f"{bucket}/out/train"]
    return stand_ins.run(sys.executable, "-m", "imageshards", "run", *paths, *flags, environment=environment)


def test_the_2017_command_line_submits_waits_and_reports(google, bucket, prepared_model):
    data.write_images(bucket, 4)
    storage.write(f"{bucket}/dict.txt", b"cat\ndog\nfox\n")
    model = models.stage(models.prepare(prepared_model), f"{bucket}/models").folder
    google.execute = lambda job: run_graph(graph_of(job), in_process=True) or "JOB_STATE_DONE"
    old = ["--input_dict", f"{bucket}/dict.txt", "--cloud", "--project", "test-project"]
    old += ["--job_name", "flowers-1", "--num_workers", "3", "--runner", "DataflowRunner"]
    done = command_line(bucket, *old, PLACE[1], WORKERS, f"--model={model}", endpoint(google), NO_PIP_FREEZE)

    assert done.returncode == 0, done.stderr
    assert f"Dataflow job {JOB_ID} has started" in done.stderr
    assert "Wrote 4 records" in done.stdout
    (job,) = google.jobs
    assert (job["name"], job["environment"]["workerPools"][0]["numWorkers"]) == ("flowers-1", 3)


def test_with_no_region_and_no_code_for_the_workers_it_exits_2(bucket):
    done = command_line(bucket, "--cloud", "--project", "test-project", PATH="")
    assert done.returncode == 2
    assert "give --region" in done.stderr
    assert "--sdk_container_image" in done.stderr and "--setup_file" in done.stderr


@pytest.mark.skipif(
    detect_gce_residency_linux(), reason="on Compute Engine, credentials are taken for granted"
)
def test_without_credentials_it_asks_once_and_says_how_to_log_in(bucket):
    asked = []

    class NotGoogle(offline.Handler):
        def do_GET(self):
            asked.append(self.path)
            self.close_connection = True

    with offline.Server(NotGoogle) as server:
        done = command_line(bucket, "--cloud", *PLACE, WORKERS, **offline.metadata_at(server.host))
    assert (done.returncode, len(asked)) == (2, 1)
    assert "gcloud auth application-default login" in done.stderr


@pytest.fixture
def submit(google, bucket):
    data.write_images(bucket, 1)

    def submit(*more):
        paths = {"input_path": f"{bucket}/all.csv", "output_path": f"{bucket}/out/train"}
        beam_args = [*PLACE, WORKERS, endpoint(google), NO_PIP_FREEZE, *more]
        return imageshards.run(**paths, records="image", cloud=True, beam_args=beam_args)

    return submit


def test_it_need_not_wait(google, submit):
    assert submit("--no_wait_until_finish") is None
    assert len(google.jobs) == 1


def test_a_job_that_fails_is_an_error(google, submit):
    google.execute = lambda job: "JOB_STATE_FAILED"
    with pytest.raises(JobError, match=r"(?s)State: FAILED.*Run the same command again"):
        submit()


def test_dataflows_refusal_is_put_into_words(google, submit):
    google.refusal = 403, "Dataflow API has not been used in project test-project"
    with pytest.raises(JobError, match=r"(?s)has not been used in project test-project.*the Dataflow API on"):
        submit()


def test_a_package_that_does_not_build_is_put_into_words(submit, tmp_path):
    (tmp_path / "setup.py").write_text("raise SystemExit('broken')")
    with pytest.raises(InputError, match="Beam could not package the workers' code"):
        submit(f"--setup_file={tmp_path}/setup.py")
