"""The commonest faults of converters, each on images in all eight EXIF orientations."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as rle

import imageshards
from imageshards import storage
from support import annotated, data
from support.annotated import Photo
from support.inputs import write_files, zipped

TAGS = range(1, 9)
BOX = (10, 5, 30, 15)
UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # the transposition that each tag takes back


def stored(upright, tag):
    return upright.transpose(Image.Transpose(UNDO[tag])) if tag > 1 else upright


def turned(boxes, size=(100, 40), declared=None):
    """Eight files that all show one upright picture, which is white within BOX."""
    upright, photos = Image.new("RGB", size), []
    upright.paste("white", BOX)
    for tag in TAGS:
        exif = Image.Exif()
        exif[0x0112] = tag
        content = data.encoded(stored(upright, tag), exif=exif, quality=95)
        assert ImageOps.exif_transpose(Image.open(io.BytesIO(content))).size == size
        photos.append(Photo(f"{tag}.jpg", content, declared or size, boxes))
    return photos


def boxes_of(records):
    """They must be the same in every record."""
    assert len(records) == 8
    (found,) = {tuple(tuple(np.round(o.box, 2).tolist()) for o in r.objects) for r in records.values()}
    return list(found)


def bright(record):
    return Image.open(io.BytesIO(record.image.data)).convert("L").point(lambda v: 255 * (v > 127)).getbbox()


@pytest.mark.parametrize("layout", annotated.LAYOUTS)
def test_boxes_lie_on_the_upright_pixels(convert, layout):
    dataset, records = convert(annotated.LAYOUTS[layout](turned([("cat", BOX)])))
    assert (dataset.summary.layout, boxes_of(records)) == (layout, [BOX])
    assert {bright(record) for record in records.values()} == {BOX}


def test_boxes_in_the_stored_frame_are_turned_with_the_image_and_resized(convert):
    marked, photos = Image.new("L", (100, 40)), turned([])
    marked.paste(255, BOX)
    for tag in TAGS:
        own = stored(marked, tag)
        photos[tag - 1] = photos[tag - 1]._replace(size=own.size, boxes=[("cat", own.getbbox())])
    _, records = convert(annotated.coco(photos), annotation_frame="stored", resize="200x40")
    assert boxes_of(records) == [(20, 5, 60, 15)]
    assert {bright(record) for record in records.values()} == {(20, 5, 60, 15)}

    dataset, records = convert(annotated.coco(photos))  # only a quarter turn shows in the declared size
    assert {tuple(np.round(records[f"{tag}.jpg"].objects[0].box)) for tag in (1, 5, 6, 7, 8)} == {BOX}
    assert {"2.jpg", "3.jpg", "4.jpg"} <= {
        uri.rpartition("/")[2] for uri in dataset.summary.objects["in_doubt"]
    }


def test_a_box_over_the_border_is_clipped_and_one_outside_is_listed(convert):
    boxes = [("cat", (90, 10, 102, 30)), ("cat", (120, 5, 130, 15))]
    dataset, records = convert(annotated.coco(turned(boxes)), annotation_frame="upright")
    assert boxes_of(records) == [(90, 10, 100, 30)]
    assert (dataset.summary.objects["repaired"], dataset.summary.objects["dropped"]) == (
        {"clipped": 8},
        {"outside": 8},
    )
    listed = data.rejections_of(dataset.prefix, "dropped_objects.csv")
    assert [(line["reason"], line["source"].rpartition("/")[2]) for line in listed] == [
        ("outside", "annotations.json")
    ] * 8


def test_reversed_corners_are_sorted_and_empty_boxes_dropped_unless_many_are(convert):
    assert boxes_of(convert(annotated.voc(turned([("cat", (29, 5, 11, 15))])))[1]) == [BOX]
    dataset, records = convert(annotated.coco(turned([("cat", (5, 5, 5, 14)), ("cat", BOX)])))
    assert (boxes_of(records), dataset.summary.objects["dropped"]) == ([BOX], {"empty": 8})
    with pytest.raises(
        imageshards.JobError, match="Of 1 objects, 1 are empty, as in: its box 5, 5, 5, 14 has no area"
    ):
        convert(annotated.coco([annotated.photo(0, [("cat", (5, 5, 5, 14))])]))
    with pytest.raises(imageshards.JobError, match="another convention"):
        convert(annotated.voc(turned([("cat", (30, 15, 20, 10))] * 2)))


def test_ids_with_gaps_are_numbered_for_each_trainer(convert):
    dataset, records = convert(annotated.coco(turned([("dog", BOX)]), ids={"cat": 0, "dog": 13}))
    assert (dataset.summary.labels, {r.objects[0].category for r in records.values()}) == (
        ["cat", "dog"],
        {1},
    )
    assert "13" in json.dumps(dataset.summary.objects["source_ids"])
    assert {target["labels"].item() for _, target in imageshards.load_torch(str(dataset.prefix))} == {2}
    assert b'id: 2\n  name: "dog"' in storage.read(dataset.prefix.beside("label_map.pbtxt"))


def test_labels_are_found_or_the_job_stops(convert):
    files = annotated.yolo(turned([("cat", BOX)]))
    roboflow = {f"train/{name}": content for name, content in files.items() if name != "data.yaml"}
    assert boxes_of(convert(roboflow | {"data.yaml": b"train: ../train/images\nnames: [cat]\n"})[1]) == [BOX]
    with pytest.raises(imageshards.Error, match="labels"):
        convert({name.replace("labels/", "labels/old_"): content for name, content in files.items()})


def test_a_wrong_size_and_name_in_xml_give_way_to_the_file(convert):
    photos = turned([("cat", (4.5, 5, 30, 15))], declared=(0, 0))
    assert boxes_of(convert(annotated.voc(photos, filename="old.jpg"))[1]) == [(4.5, 5, 30, 15)]


def test_a_misspelt_class_is_never_given_id_0(convert, tmp_path):
    (tmp_path / "dict.txt").write_text("dog\ncat\n")
    dataset, records = convert(
        annotated.voc(turned([("cat", BOX), ("kat", BOX)])), input_dict=tmp_path / "dict.txt"
    )
    assert {tuple(one.category for one in r.objects) for r in records.values()} == {(1,)}
    assert dataset.summary.objects["dropped"] == {"unknown_label": 8}


def test_masks_are_neither_lost_nor_fatal(convert):
    _, records = convert(annotated.coco(turned([("cat", BOX)]), segmentation=[[1, 1, 4, 4]]))
    assert boxes_of(records) == [BOX]

    pixels = np.zeros((40, 100), np.uint8, order="F")
    pixels[5:15, 10:30], pixels[8, 20] = 1, 0
    runs = {"size": [40, 100], "counts": rle.encode(pixels)["counts"].decode()}
    files = annotated.coco(turned([("cat", BOX)]), segmentation=runs, iscrowd=1)
    dataset, records = convert(files)
    assert {(r.objects[0].counts, r.objects[0].area) for r in records.values()} == {(runs["counts"], 199)}
    assert "--no_crowds" in str(dataset.summary.warnings)
    assert not any(r.objects[0].crowd for r in convert(files, no_crowds=True)[1].values())


def test_a_palette_mask_keeps_its_ids_through_a_resize(convert):
    ids = np.repeat(np.repeat(np.array([[0, 1], [15, 255]], np.uint8), 20, axis=0), 50, axis=1)
    mask = Image.fromarray(ids)
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    files = {f"images/{one.name}": one.content for one in turned([])}
    files |= {f"masks/{tag}.png": data.encoded(mask, "PNG") for tag in TAGS}
    _, records = convert(files, resize=50)
    for record in records.values():
        written = Image.open(io.BytesIO(record.mask.data))
        assert written.mode == "L" and np.array_equal(written, ids[::2, ::2])


def test_source_ids_are_whole_numbers(convert):
    import tensorflow as tf

    dataset, _ = convert(annotated.coco(turned([("cat", BOX)])))
    examples = map(
        tf.train.Example.FromString,
        tf.data.TFRecordDataset(data.shard_paths(dataset.prefix)).as_numpy_iterator(),
    )
    assert len({int(one.features.feature["image/source_id"].bytes_list.value[0]) for one in examples}) == 8


@pytest.mark.parametrize("layout", annotated.LAYOUTS)
def test_each_layout_is_read_from_a_zip_in_a_bucket(convert, bucket, layout):
    path = write_files(bucket, {"set.zip": zipped(annotated.LAYOUTS[layout]([annotated.PHOTO]))})
    (record,) = convert(path)[1].values()
    assert np.allclose(
        [one.box for one in record.objects], [box for _, box in annotated.PHOTO.boxes], atol=0.01
    )


def test_a_changed_box_reads_no_image_and_edits_and_additions_hold(convert, tmp_path, monkeypatch):
    from imageshards.steps.load import Loader

    photos = [annotated.photo(n, annotated.PHOTO.boxes) for n in range(3)]
    flags = {"output_path": tmp_path / "o/d"}
    write_files(tmp_path / "set", annotated.coco(photos[:2]))
    convert(tmp_path / "set", **flags)
    photos[0] = photos[0]._replace(boxes=[("cat", (1, 2, 3, 4)), ("dog", BOX)])
    (tmp_path / "set/annotations.json").write_bytes(annotated.coco(photos[:2])["annotations.json"])
    with monkeypatch.context() as patch:
        patch.setattr(Loader, "decode", None)
        dataset, records = convert(tmp_path / "set", **flags)
    assert (
        np.allclose(records["0.jpg"].objects[0].box, (1, 2, 3, 4)) and dataset.summary.changes["changed"] == 1
    )

    uri = records["1.jpg"].uri
    (tmp_path / "e.csv").write_text(
        f"image_uri,action,label\n{uri}#object=0,drop,\n{uri}#object=1,label,cat\n"
    )
    convert(tmp_path / "set", edits=tmp_path / "e.csv", **flags)
    (tmp_path / "more.csv").write_text(f"image_uri,action,label\n{records['0.jpg'].uri}#object=0,drop,\n")
    _, records = convert(annotated.voc(photos[2:]), append=True, edits=tmp_path / "more.csv", **flags)
    assert {name: [one.category for one in r.objects] for name, r in records.items()} == {
        "0.jpg": [1],
        "1.jpg": [0],
        "2.jpg": [0, 1],
    }


def test_roboflows_masks_lie_beside_their_images(convert):
    mask = data.encoded(Image.new("L", (100, 40), 2), "PNG")
    files = {
        "a.jpg": annotated.PHOTO.content,
        "a_mask.png": mask,
        "_classes.csv": b"Pixel Value, Class\n0, background\n2, road\n",
    }
    dataset, records = convert(
        {
            f"{split}/{split}{name}".replace(f"{split}_c", "_c"): content
            for split in ("train", "test")
            for name, content in files.items()
        }
    )
    assert (dataset.summary.labels, len(dataset.summary.splits)) == (["background", "", "road"], 2)
    assert {name: Image.open(io.BytesIO(r.mask.data)).getextrema() for name, r in records.items()} == {
        "traina.jpg": (2, 2),
        "testa.jpg": (2, 2),
    }


@pytest.mark.parametrize(
    ("columns", "cells"),
    [("x1,y1,x2,y2", "10,5,30,15"), ("x_min,y_min,width,height", "10,5,20,10"), ("x,y,w,h", "")],
)
def test_a_csv_with_other_names_for_its_boxes_is_no_list_of_labels(convert, columns, cells):
    text = f"image_name,label_name,{columns}\n" + "".join(
        f"0.jpg,{name},{cells}\n" for name in ("cat", "dog")
    )
    files = {"boxes.csv": text.encode(), "images/0.jpg": annotated.PHOTO.content}
    if cells:
        assert np.allclose([one.box for one in convert(files)[1]["0.jpg"].objects], [BOX, BOX])
    else:
        with pytest.raises(imageshards.InputError, match="a centre and a size"):
            convert(files)


def test_labelmes_flags_are_labels(convert):
    files = annotated.labelme([annotated.photo(0, [])])
    files["0.json"] = json.dumps(
        json.loads(files["0.json"]) | {"flags": {"__ignore__": False, "cat": True}}
    ).encode()
    dataset, records = convert(files, records="image")
    assert (dataset.names(records["0.jpg"].label_ids), dataset.summary.objects) == (["cat"], None)


def test_copies_with_drawn_boxes_are_not_the_images(convert):
    _, records = convert(annotated.voc([annotated.PHOTO]) | {"AnnotationsVisualization/0.jpg": b"drawn"})
    assert "/JPEGImages/" in records["0.jpg"].uri


def test_images_that_coco_lists_and_that_lie_elsewhere_get_advice_that_works(tmp_path, convert):
    files = annotated.coco([annotated.PHOTO])
    write_files(
        tmp_path, {"in/annotations.json": files["annotations.json"], "apart/0.jpg": files["images/0.jpg"]}
    )
    with pytest.raises(imageshards.Error, match=r"not_found.*give their folder as --image_root") as refusal:
        convert(tmp_path / "in")
    assert "manifest" not in str(refusal.value)
    assert list(convert(tmp_path / "in", image_root=tmp_path / "apart")[1]) == ["0.jpg"]
