import dataclasses
import shutil

import numpy as np
import pytest

from imageshards import InputError, JobError, models, storage
from imageshards.models.model import DESCRIPTION_FILE, list_files


def test_a_model_is_staged_once(prepared, bucket):
    staged = models.stage(prepared, bucket)
    assert staged == dataclasses.replace(prepared, folder=f"{bucket}/{prepared.fingerprint}")
    before = list_files(bucket)
    assert models.stage(prepared, bucket) == staged
    assert models.stage(staged, f"{bucket}/elsewhere") == staged
    assert list_files(bucket) == before


@pytest.mark.parametrize("name", [DESCRIPTION_FILE, "openvino/model.bin"])
def test_an_incomplete_stage_is_done_again(prepared, bucket, name):
    staged = models.stage(prepared, bucket)
    storage.delete(f"{staged.folder}/{name}")
    models.stage(prepared, bucket)
    assert models.prepare(staged.folder) == staged


@pytest.mark.parametrize(
    ("engine", "needed", "unneeded"),
    [("openvino", "model.bin", "saved_model.pb"), ("tensorflow", "saved_model.pb", "model.bin")],
)
def test_a_worker_fetches_its_engines_files_once(
    prepared, empty_cache, bucket, embed, images, expected, engine, needed, unneeded
):
    staged = models.stage(prepared, bucket)
    embed(staged, images, engine)
    fetched = {path.name for path in empty_cache.rglob("*")}
    assert needed in fetched
    assert unneeded not in fetched
    for entry in list_files(bucket).values():
        storage.delete(entry.path)
    np.testing.assert_allclose(embed(staged, images, engine), expected, atol=1e-5)


def test_a_worker_refuses_a_model_that_was_replaced_or_removed(prepared, tmp_path):
    saved = models.save(prepared, str(tmp_path / "model"))
    with pytest.raises(JobError, match="was replaced"):
        models.load_engine(dataclasses.replace(saved, fingerprint="another"), "auto", 1)
    shutil.rmtree(saved.folder)
    with pytest.raises(JobError, match="no longer in"):
        models.load_engine(saved, "auto", 1)


def test_save_leaves_other_peoples_files_alone(prepared, folder):
    storage.write(f"{folder}/saved_model.pb", b"mine")
    with pytest.raises(InputError, match="not empty"):
        models.save(prepared, folder)
    assert list(list_files(folder)) == ["saved_model.pb"]

    models.save(prepared, f"{folder}/new")
    storage.write(f"{folder}/new/notes.txt", b"mine")
    models.save(prepared, f"{folder}/new")
    assert set(list_files(f"{folder}/new")) == {*list_files(prepared.folder), "notes.txt"}


def test_a_save_that_was_cut_short_can_be_run_again(prepared, folder, monkeypatch):
    real_copy = storage.copy

    def copy_one(source, target):
        real_copy(source, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "copy", copy_one)
        models.save(prepared, folder)
    with pytest.raises(InputError):
        models.prepare(folder)
    assert models.save(prepared, folder) == models.prepare(folder)
