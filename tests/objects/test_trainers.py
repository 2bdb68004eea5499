"""What we write, in the hands of the real clients."""

import functools
import importlib.util
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

import imageshards
from imageshards.cli.main import main
from support import annotated, data
from support.inputs import write_files
from support.reports import report_of

BOXES = [[10, 5, 30, 15], [50, 10, 90, 40]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Two photos with two objects, and one with none."""
    photos = [annotated.photo(n, annotated.PHOTO.boxes * (n < 2)) for n in range(3)]
    fields = json.loads((files := annotated.coco(photos))["annotations.json"])
    for one in fields["annotations"]:
        x, y, width, height = one["bbox"]
        one["segmentation"] = [[x, y, x + width, y, x + width, y + height, x, y + height]]
    write_files(
        folder := tmp_path_factory.mktemp("objects"),
        files | {"annotations.json": json.dumps(fields).encode()},
    )
    return folder


@pytest.fixture(scope="module")
def written(source, tmp_path_factory):
    @functools.cache
    def prefix_of(output_format):
        prefix = f"{tmp_path_factory.mktemp(output_format)}/d"
        imageshards.run(input_path=source, output_path=prefix, output_format=output_format)
        return prefix

    return prefix_of


@pytest.fixture(scope="module")
def garden_decoder(request):
    """Its package pins another TensorFlow, so only this module of it is loaded."""
    folder = Path(sys.prefix, "model-garden")
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={folder}"]
        subprocess.run([*install, "tf-models-official==2.20.0"], check=True)
    source = (folder / "official/vision/dataloaders/tf_example_decoder.py").read_text()
    source = source.replace("import tensorflow as tf, tf_keras", "import tensorflow as tf")
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("garden", None))
    source = source.replace("from official.vision.dataloaders import decoder", "").replace(
        "decoder.Decoder", "object"
    )
    exec(source, vars(module))
    return module.TfExampleDecoder(include_mask=True)


def test_model_gardens_decoder(written, garden_decoder):
    import tensorflow as tf

    decoded = [
        garden_decoder.decode(one) for one in tf.data.TFRecordDataset(data.shard_paths(written("tfrecord")))
    ]
    background, one, _ = sorted(decoded, key=lambda one: len(one["groundtruth_classes"]))
    assert background["groundtruth_boxes"].shape == (0, 4) and one["image"].shape == (40, 100, 3)
    assert one["groundtruth_classes"].numpy().tolist() == [1, 2]
    assert np.allclose(one["groundtruth_boxes"].numpy()[:, [1, 0, 3, 2]] * [100, 40, 100, 40], BOXES)
    assert one["groundtruth_instance_masks"].numpy().sum(axis=(1, 2)).tolist() == [200, 1200]
    assert tf.strings.to_number(one["source_id"], tf.int32) > 0


def test_hugging_face_datasets(written, tmp_path):
    import datasets

    loaded = datasets.load_dataset(str(Path(written("parquet")).parent), cache_dir=str(tmp_path))["train"]
    assert loaded.features["objects"]["category"].feature.names == ["cat", "dog"]
    row = max(loaded, key=lambda row: len(row["objects"]["bbox"]))
    assert (row["image"].size, row["objects"]["bbox"]) == ((100, 40), [[10, 5, 20, 10], [50, 10, 40, 30]])
    assert rle.decode(row["objects"]["segmentation"][0]).sum() == 200


def test_webdataset(written):
    import webdataset

    samples = list(
        webdataset.WebDataset(data.shard_paths(written("webdataset")), shardshuffle=False).decode("pil")
    )
    assert sorted(one["json"]["objects"]["category"] for one in samples) == [[], [0, 1], [0, 1]]


def test_a_torchvision_detector_takes_a_training_step(written):
    import torch
    import torchvision

    torch.set_num_threads(1)
    examples = imageshards.load_torch(written("parquet"))
    images, targets = next(iter(torch.utils.data.DataLoader(examples, 3, collate_fn=examples.collate)))
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = torchvision.models.detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1),))
    few = {"rpn_post_nms_top_n_train": 8, "box_batch_size_per_image": 8}
    model = torchvision.models.detection.MaskRCNN(backbone, 3, 40, 100, rpn_anchor_generator=anchors, **few)
    losses = model(images, targets)
    sum(losses.values()).backward()
    assert "loss_mask" in losses and all(loss.isfinite() for loss in losses.values())
    assert backbone.weight.grad.abs().sum() > 0


def test_torchvisions_transforms_move_the_boxes(written, output_format):
    from torchvision.transforms import v2

    flipped = imageshards.load_torch(written(output_format), transform=v2.RandomHorizontalFlip(1))
    _, target = max(flipped, key=lambda example: len(example[1]["boxes"]))
    assert np.allclose(target["boxes"], [[70, 5, 90, 15], [10, 10, 50, 40]], atol=0.01)
    assert target["masks"][0, 5:15, 70:90].all() and target["masks"][0].sum() == 200


def test_keras_gets_padded_boxes(written, output_format):
    ((images, targets),) = imageshards.load(written(output_format), image_size=(80, 100))
    order = np.argsort(targets["labels"][:, 0])
    assert images.shape == (3, 80, 100, 3) and targets["labels"].numpy()[order].tolist() == [
        [-1, -1],
        [0, 1],
        [0, 1],
    ]
    assert np.allclose(targets["boxes"][order[-1]], np.multiply(BOXES, [1, 2, 1, 2]), atol=0.01)


def test_unpacked_folders_are_read_by_supervision_and_pycocotools(written, tmp_path):
    import supervision

    for layout in ("yolo", "coco"):
        assert main(["unpack", written("tfrecord"), str(tmp_path / layout), "--layout", layout]) == 0
    paths = (str(tmp_path / "yolo" / part) for part in ("images/train", "labels/train", "data.yaml"))
    read = supervision.DetectionDataset.from_yolo(*paths)
    found = max(read.annotations.values(), key=len)
    assert (read.classes, len(read)) == (["cat", "dog"], 3) and np.allclose(found.xyxy, BOXES, atol=1)

    coco = COCO(next((tmp_path / "coco").rglob("*.json")))
    assert sorted(coco.annToMask(one).sum() for one in coco.anns.values()) == [200, 200, 1200, 1200]
    assert all(list((tmp_path / "coco").rglob(image["file_name"])) for image in coco.imgs.values())


def test_our_own_shards_are_an_input(written, convert, output_format):
    dataset, records = convert(f"{written(output_format)}-*", resize=50)
    record = max(records.values(), key=lambda record: len(record.objects))
    assert (len(records), dataset.summary.labels) == (3, ["cat", "dog"])
    assert np.allclose([one.box for one in record.objects], np.divide(BOXES, 2), atol=0.01)
    assert [one.area for one in record.objects] == [50, 300]


def test_crops_are_records_of_their_own_and_are_split_by_photo(convert, tmp_path):
    photos = [annotated.photo(n, annotated.PHOTO.boxes) for n in range(12)]
    dataset, records = convert(annotated.coco(photos), objects="crops", records="image", split="50/50")
    splits = {
        (record.uri.partition("#")[0], shard.split)
        for shard in dataset.summary.shards
        for record in dataset.records(shard)
    }
    assert (len(records), len(splits), len(dataset.summary.splits)) == (24, 12, 2)
    crop, whole = records["3.jpg#object=1"], Image.open(io.BytesIO(photos[3].content))
    assert dataset.names(crop.label_ids) == ["dog"]
    assert (
        np.abs(np.asarray(Image.open(io.BytesIO(crop.image.data)), float) - whole.crop(BOXES[1])).mean() < 4
    )


def test_the_report_counts_objects_and_finds_repeated_boxes(convert):
    photos = [annotated.PHOTO, annotated.photo(1, [("cat", (10, 5, 30, 15)), ("dog", (10, 5, 30, 15.1))])]
    dataset, _ = convert(annotated.coco(photos))
    report_of(str(dataset.prefix))
    found = json.loads(Path(dataset.prefix.beside("report.json")).read_text())["objects"]
    assert [(one["label"], one["objects"], one["images"]) for one in found["classes"]] == [
        ("cat", 2, 2),
        ("dog", 2, 2),
    ]
    assert [Path(uri).name for uri in found["repeated_boxes"]] == ["1.jpg"]
