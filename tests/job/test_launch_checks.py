"""What is refused before any work starts."""

import json
import shutil
from pathlib import Path

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import imageshards
from imageshards import InputError
from imageshards.cli.main import main
from imageshards.launch.checks import check_job
from imageshards.options import Options
from imageshards.output import Prefix, Run, Status
from support import data


def prepare_for_a_cluster(**flags):
    options = Options(records="image", **flags)
    run = Run("run", Prefix.parse(options.output_path), Status())
    return check_job(options, run, PipelineOptions(["--runner=FlinkRunner"]))


def test_a_mistyped_bucket_is_refused(bucket):
    manifest = data.write_images(bucket, 1)
    with pytest.raises(InputError, match=r"--output_path gs://no-such-bucket/train cannot be written"):
        prepare_for_a_cluster(input_path=manifest, output_path="gs://no-such-bucket/train")


def test_workers_are_not_started_for_images_that_cannot_be_read(tmp_path):
    flags = {"input_path": data.write_images(tmp_path, 30), "output_path": tmp_path / "out/train"}
    with pytest.raises(InputError, match=r"None of the 12 images tried.*not_found.*--image_root"):
        prepare_for_a_cluster(**flags, image_root=tmp_path / "elsewhere")
    (tmp_path / "images/0.jpg").unlink()
    assert prepare_for_a_cluster(**flags).input.source


def test_an_unwritable_temporary_folder_is_named(tmp_path, monkeypatch, capsys):
    manifest = data.write_images(tmp_path, 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert main(["run", f"--input_path={manifest}", f"--output_path={tmp_path}/out/", "--records=image"]) == 1
    assert "TMPDIR" in capsys.readouterr().err


@pytest.mark.parametrize("first", ["d", "d-train"])
def test_a_shard_that_another_data_set_lists_is_never_replaced(run, tmp_path, first):
    data.write_images(tmp_path, 6)
    flags = {"d": {"split": "50/50"}, "d-train": {}}
    (second,) = flags.keys() - {first}
    run(tmp_path, output_path=tmp_path / first, records="image", **flags[first])
    for overwrite in (False, True):
        with pytest.raises(InputError, match=rf"belong to the data set {tmp_path / first}, "):
            run(
                tmp_path, output_path=tmp_path / second, records="image", overwrite=overwrite, **flags[second]
            )
    assert main(["verify", str(tmp_path / first)]) == 0


def test_data_sets_with_like_names_may_share_a_folder_if_their_shards_differ(run, tmp_path):
    data.write_images(tmp_path, 3)
    for name in ("d-train", "d", "d-train"):
        run(tmp_path, output_path=tmp_path / name, records="image", overwrite=True)
    assert sorted(path.name for path in tmp_path.glob("d-*")) == [
        "d-00000-of-00001.tfrecord.gz",
        "d-train-00000-of-00001.tfrecord.gz",
    ]


@pytest.mark.parametrize("source", ["resnet50", "hf://timm/convnext_tiny"])
def test_the_2017_recipes_pixels_are_refused_for_another_model(tmp_path, source):
    folder = shutil.copytree(Path(__file__).parent.parent / "models/format_1/float32", tmp_path / "model")
    about = json.loads((folder / "imageshards.json").read_text())
    (folder / "imageshards.json").write_text(json.dumps(about | {"source": source}))
    paths = {"input_path": data.write_images(tmp_path, 1), "output_path": tmp_path / "d"}
    with pytest.raises(InputError, match=f"{source} is another model"):
        imageshards.run(**paths, model=folder, preprocess="classic")
