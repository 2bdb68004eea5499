"""A record's fields are declared once, and the product leaves its caller's process as it was."""

import dataclasses
import io
import os
import pickle
import subprocess
import sys

import pytest
from PIL import Image

from imageshards import environment
from imageshards.images import FilePicture, ImageSpec
from imageshards.item import Item, LoadedItem
from imageshards.output import Status
from imageshards.records import Record
from imageshards.rows import Row
from support import data


def test_an_update_notices_a_new_field_of_a_record(run, tmp_path, monkeypatch):
    data.write_images(tmp_path, 2)
    row_fields, weights = LoadedItem.row_fields, []

    def with_weight(item):
        fields = row_fields(item)
        vars(fields)["weight"] = weights[-1]
        return fields

    @dataclasses.dataclass(frozen=True)
    class Weighted(Record):
        weight: int = 0

    monkeypatch.setattr(LoadedItem, "row_fields", with_weight)
    monkeypatch.setattr("imageshards.output.writing.Record", Weighted)
    digests = []
    for batch_size, weight in enumerate([1, 1, 2], 1):  # another flag, or the run would end early
        weights.append(weight)
        digests.append(run(tmp_path, records="image", batch_size=batch_size).shards[0].digest)
    assert digests[0] == digests[1] != digests[2]


def test_a_wrong_field_of_an_item_is_an_error():
    with pytest.raises(TypeError, match="embeding"):
        Item(Row("a", "a", "a")).with_(embeding=1)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_source_size_is_that_of_the_upright_image(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = FilePicture(data.encoded(data.picture(0, (48, 40)), kind, exif=exif))
    before, stored = picture.source_size(), picture.stored(ImageSpec())
    assert before == picture.source_size() == (stored.width, stored.height, orientation)


def test_a_worker_takes_the_launchers_settings_and_leaves_its_environment(monkeypatch):
    monkeypatch.setattr(environment, "from_launcher", {})
    status = pickle.loads(pickle.dumps(Status(variables={"IMAGESHARDS_X": "1"}, launcher="another")))
    with status.noting_failure():
        assert (environment.setting("IMAGESHARDS_X"), os.environ.get("IMAGESHARDS_X")) == ("1", None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_pillows_limit_is_neither_changed_nor_in_the_way(kind, monkeypatch):
    assert Image.MAX_IMAGE_PIXELS == 89_478_485
    content = data.encoded(data.picture(0), kind)
    with monkeypatch.context() as patch:
        patch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
        stored = FilePicture(content).stored(ImageSpec(resize="20x10"))
    assert Image.open(io.BytesIO(stored.data)).size == (20, 10)


def test_verify_fails_also_when_nobody_reads_its_output(run, tmp_path):
    data.write_images(tmp_path, 2)
    run(tmp_path, records="image")
    os.unlink(data.shard_paths(tmp_path / "out/train")[0])
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "imageshards", "verify", f"{tmp_path}/out/train"]
    assert subprocess.run(command, stdout=writing).returncode == 1
