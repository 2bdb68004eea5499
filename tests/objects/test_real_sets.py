"""Real exports, against the tools that others read them with."""

import io
import json
import random
from pathlib import Path

import globox
import numpy as np
import pytest
import supervision
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from support import data
from support.models import prepare_or_skip
from support.reports import report_of


def ours(dataset, records):
    labels = dataset.summary.labels
    return {Path(name).stem: [(labels[o.category], o.box) for o in r.objects] for name, r in records.items()}


def by_globox(annotations):
    return {Path(one.image_id).stem: [(box.label, box.ltrb) for box in one.boxes] for one in annotations}


def assert_same(found, expected, pixels=1.01):
    assert found
    for name, boxes in found.items():
        others = expected.get(name, [])
        assert sorted(label for label, _ in boxes) == sorted(label for label, _ in others), name
        for label, box in boxes:
            assert min(np.abs(np.subtract(box, c)).max() for n, c in others if n == label) <= pixels, name


@pytest.mark.slow
def test_every_format_of_one_set_gives_the_same_boxes(convert, sets):
    folder = sets / "multi-voc100"
    expected = by_globox(globox.AnnotationSet.from_pascal_voc(next(folder.glob("gts/pascal*"))))
    layouts = set()
    for export in sorted(set(folder.glob("gts/*")) - {folder / "gts/tfrecord_format"}):  # that has no images
        dataset, records = convert(export, image_root=folder / "images")
        assert_same(ours(dataset, records), expected)
        assert dataset.summary.objects["count"] == 273 or dataset.summary.layout == "labelme"
        layouts.add(dataset.summary.layout)
    assert layouts == {"voc", "cvat", "coco", "yolo", "box_csv", "labelme"}


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("coco-tiny/annotations/instances_val2017.json", "coco-tiny/val2017"),
        ("coco-tiny/annotations/person_keypoints_val2017.json", "coco-tiny/val2017"),
        ("coco-compressed-rle/panoptic_coco_detection_format.json", "coco-compressed-rle/input_images"),
    ],
)
def test_coco_agrees_with_pycocotools(convert, sets, file, images):
    dataset, records = convert(sets / file, image_root=sets / images, output_format="parquet")
    coco = COCO()
    coco.dataset = json.loads((sets / file).read_text())
    coco.dataset["annotations"] = [one | {"id": n} for n, one in enumerate(coco.dataset["annotations"])]
    coco.createIndex()
    assert dataset.summary.objects["count"] == len(coco.anns)
    for number, image in coco.imgs.items():
        for one, theirs in zip(records[image["file_name"]].objects, coco.imgToAnns[number], strict=True):
            x, y, width, height = theirs["bbox"]
            assert np.allclose(one.box, (x, y, x + width, y + height), atol=0.02)
            assert dataset.summary.labels[one.category] == coco.cats[theirs["category_id"]]["name"]
            runs = {"size": [image["height"], image["width"]], "counts": one.counts}
            assert np.array_equal(rle.decode(runs), coco.annToMask(theirs))
            assert np.allclose(one.keypoints, theirs.get("keypoints", ())) and one.crowd == theirs["iscrowd"]


@pytest.mark.parametrize(("name", "folder"), [("voc-bccd", "Annotations"), ("voc-masks", "Annotations")])
def test_voc_agrees_with_globox(convert, sets, name, folder):
    dataset, records = convert(sets / name)
    assert_same(ours(dataset, records), by_globox(globox.AnnotationSet.from_pascal_voc(sets / name / folder)))
    for file, record in records.items():
        if record.mask:
            theirs = Image.open(sets / name / "SegmentationClass" / f"{Path(file).stem}.png")
            assert np.array_equal(Image.open(io.BytesIO(record.mask.data)), theirs)


@pytest.mark.parametrize("name", ["yolo-cones", "yolo-seg-crops"])
def test_yolo_agrees_with_supervision(convert, sets, name):
    dataset, records = convert(sets / name, output_format="webdataset")
    expected = {}
    for split in ("train", "valid", "test"):
        paths = (str(sets / name / part) for part in (f"{split}/images", f"{split}/labels", "data.yaml"))
        read = supervision.DetectionDataset.from_yolo(*paths)
        for path, found in read.annotations.items():
            expected[Path(path).stem] = [
                (read.classes[n], box) for n, box in zip(found.class_id, found.xyxy, strict=True)
            ]
    assert len(records) == len(expected) and len(dataset.summary.splits) == 3
    assert_same(ours(dataset, records), expected)


def test_a_box_csv_agrees_with_pandas(convert, sets):
    import pandas

    table = pandas.read_csv(next((sets / "csv-buses").rglob("*.csv")))
    expected = {
        Path(name).stem: [
            (row["class"], tuple(row[["xmin", "ymin", "xmax", "ymax"]])) for _, row in rows.iterrows()
        ]
        for name, rows in table.groupby("filename")
    }
    assert_same(ours(*convert(sets / "csv-buses")), expected, pixels=0.01)


def test_labelme_agrees_with_globox(convert, sets):
    folder = next(sets.glob("labelme/bbox_detection/**/*.json")).parent
    assert_same(ours(*convert(folder)), by_globox(globox.AnnotationSet.from_labelme(folder)))


def test_binary_masks_in_a_folder_of_their_own(convert, sets):
    folder = sets / "semantic-membrane"
    _, records = convert(folder / "image", mask_root=folder / "label")
    for name, record in records.items():
        theirs = np.asarray(Image.open(folder / "label" / name).convert("L"))
        assert np.array_equal(Image.open(io.BytesIO(record.mask.data)), theirs > 127)


@pytest.mark.slow
def test_the_report_finds_boxes_of_the_wrong_class(convert, sets, tmp_path):
    prepare_or_skip("resnet50")
    lines, dice, planted = (sets / "voc-bccd/test.csv").read_text().splitlines(), random.Random(0), set()
    names = sorted({line.split(",")[1] for line in lines[1:]})
    rows = [line.split(",") for line in lines[1:1200]]
    for number in dice.sample(range(len(rows)), len(rows) // 20):
        rows[number][1] = dice.choice([name for name in names if name != rows[number][1]])
        planted.add(f"{rows[number][0]}#object={sum(row[0] == rows[number][0] for row in rows[:number])}")
    table = data.write_manifest(tmp_path, [lines[0].split(","), *rows])
    dataset, _ = convert(table, image_root=sets / "voc-bccd/JPEGImages", objects="crops", model="resnet50")
    report_of(str(dataset.prefix))
    suspects = json.loads(Path(dataset.prefix.beside("report.json")).read_text())["suspect_labels"]
    listed = {one["image_uri"].rpartition("/")[2] for one in suspects[: 2 * len(planted)]}
    print(f"{len(listed & planted)} of {len(planted)}")
    assert len(listed & planted) >= 0.7 * len(planted)
