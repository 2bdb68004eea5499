"""Each tool's export is read exactly, or refused with advice that reads it. None of these runs a job."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import imageshards
from imageshards import InputError, JobError, storage
from support import annotated, data
from support.annotated import Found, advised, classes_in, found_in
from support.inputs import json_lines, parquet, read, warnings_of, write_files

BOX = (10, 5, 30, 15)
PHOTO = annotated.photo(0, [("cat", BOX)])  # of 100 by 40
JPEG = PHOTO.content


def only(found):
    (one,) = found.values()
    return one


def edited(files, old, new):
    """With other text in its annotation files."""
    changed = {
        n: c if n.endswith(".jpg") else c.replace(old.encode(), new.encode(), 1) for n, c in files.items()
    }
    assert changed != files
    return changed


def yolo(lines):
    return {"images/0.jpg": JPEG, "labels/0.txt": lines, "classes.txt": "cat\n"}


def createml(**more):
    box = {"label": "cat", "coordinates": {"x": 20, "y": 10, "width": 20, "height": 10, **more}}
    return {
        "0.jpg": JPEG,
        "_annotations.createml.json": json.dumps([{"image": "0.jpg", "annotations": [box]}]),
    }


def imagefolder(objects):
    return {"0.jpg": JPEG, "metadata.jsonl": json_lines([{"file_name": "0.jpg", "objects": objects}])}


CVATS_ANGLE = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"


@pytest.mark.parametrize(
    "files",
    [
        annotated.coco([PHOTO], segmentation=[], attributes={"occluded": False, "rotation": 90.0}),
        edited(annotated.cvat([PHOTO]), "<box ", '<box rotation="90" '),
        edited(annotated.voc([PHOTO]), "<bndbox>", CVATS_ANGLE + "<bndbox>"),
    ],
    ids=["coco", "xml", "voc"],
)
def test_cvats_rotation_gives_the_same_box_in_each_export(tmp_path, files):
    assert only(found_in(tmp_path, files)).boxes == ((15, 0, 25, 20),)


@pytest.mark.parametrize(
    "files",
    [
        createml(),
        {
            "0.jpg": JPEG,
            "b.csv": "sep=;\nBoxes of May\nfile;class;xmin;ymin;xmax;ymax\n0.jpg;cat;10;5;30;15\n",
        },
        imagefolder({"bbox": [[10, 5, 20, 10]], "categories": ["cat"]}),
        imagefolder([{"bbox": [10, 5, 20, 10], "category": "cat", "area": 200}]),
        {"0.jpg": JPEG, "_annotations.txt": "0.jpg 10,5,30,15,1\n", "_classes.txt": "dog\ncat\n"},
        {"images/0.jpg": JPEG, "labelTxt/0.txt": "imagesource:own\ngsd:null\n10 5 30 5 30 15 10 15 cat 0\n"},
        yolo("0 0.2 0.25 0.2 0.25 0.9\n"),
        yolo("0 0.2 0.25 0.2 0.25 0.4 3\n"),
        yolo("0 0.2 0.25 0.2 0.25 0.4 1\n"),
        yolo("0 .1 .125 .3 .125 .3 .375 .1 .375 0.85\n"),
        yolo("0 .1 .125 .3 .125 .3 .375 .1 .375 0.85 12\n"),
        annotated.coco([PHOTO], score=0.5, angle=0, label_color="red", segmentation=[]),
    ],
    ids=[
        *("createml", "titles", "imagefolder", "imagefolder's list", "keras", "dota"),
        *("confidence", "track", "one track"),
        *("polygon and confidence", "tracked polygon", "harmless fields"),
    ],
)
def test_it_is_one_cat_in_its_box(tmp_path, files):
    assert only(found_in(tmp_path, files)) == Found(None, ("cat",), (BOX,))


def test_roboflows_lists_of_boxes_keep_their_splits_and_background(tmp_path):
    files = {f"{split}/_classes.txt": "cat\ndog\n" for split in ("train", "valid")}
    files |= dict.fromkeys(("train/a b.jpg", "train/c.jpg", "valid/c.jpg"), JPEG)
    files["train/_annotations.txt"] = "c.jpg \na b.jpg 10,5,30,15,0 50,5,60,15,1\n"
    assert found_in(tmp_path, files | {"valid/_annotations.txt": "c.jpg 10,5,30,15,1"}) == {
        "train/a b.jpg": Found("train", ("cat", "dog"), (BOX, (50, 5, 60, 15))),
        "train/c.jpg": Found("train"),
        "valid/c.jpg": Found("validation", ("dog",), (BOX,)),
    }
    assert only(found_in(tmp_path, main="valid/_annotations.txt")) == Found(None, ("dog",), (BOX,))


def test_dota_with_a_yaml_is_not_yolo_and_has_masks(tmp_path):
    files = {"train/images/0.jpg": JPEG, "train/labelTxt/0.txt": "10 10 20 5 30 10 20 15 tug-boat 1\n"}
    files["data.yaml"] = "train: ../train/images\nnc: 1\nnames: ['tug boat']\n"
    for main in ("", "data.yaml"):
        assert only(found_in(tmp_path, files, main)) == Found("train", ("tug-boat",), (BOX,))
    (shape,) = read(tmp_path)[0].annotation.shapes
    assert (bool(shape.polygons), shape.difficult, classes_in(tmp_path)) == (True, True, ("tug-boat",))


def test_roboflows_polygons_in_voc(tmp_path):
    ring = "<polygon><x1>11</x1><y1>6</y1><x2>31</x2><y2>6</y2><x3>31</x3><y3>16</y3></polygon>"
    write_files(tmp_path, edited(annotated.voc([PHOTO]), "<bndbox>", ring + "<bndbox>"))
    (ring,) = read(tmp_path)[0].annotation.shapes[0].polygons
    assert memoryview(ring).cast("d").tolist() == [10, 5, 30, 5, 30, 15]


@pytest.mark.parametrize(
    ("files", "field"),
    [
        (annotated.coco([PHOTO], angle=30), "angle"),
        (annotated.coco([PHOTO], bbox_mode=0), "bbox_mode"),
        (annotated.coco([PHOTO], attributes={"true_class": "dog"}), "true_class"),
        (edited(annotated.coco([PHOTO]), '"width"', '"is_test": true, "width"'), "is_test"),
        (edited(annotated.voc([PHOTO]), "<xmin>", "<angle>0.5</angle><xmin>"), "angle"),
        (edited(annotated.cvat([PHOTO]), "<box ", '<box theta="3" '), "theta"),
        (edited(annotated.labelme([PHOTO]), '"label"', '"rotation": 5, "label"'), "rotation"),
        (edited(annotated.label_studio([PHOTO]), '"type"', '"image_rotation": 90, "type"'), "image_rotation"),
        (edited(annotated.yolo([PHOTO]), "names", "label_mapping: {1: 0}\nnames"), "label_mapping"),
        (createml(rotation=45), "rotation"),
        (imagefolder({"bbox": [[10, 5, 20, 10]], "category": ["cat"], "polygon": [[1, 2]]}), "polygon"),
        (
            {"0.jpg": JPEG, "b.csv": "file,class,xmin,ymin,xmax,ymax,angle\n0.jpg,cat,10,5,30,15,20\n"},
            "angle",
        ),
        (annotated.yolo([PHOTO]) | {"train.txt": "images/0.jpg edges/0.png\n"}, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_that_may_matter_stops_the_job_by_name(tmp_path, files, field):
    files = files if field else files | {"data.yaml": "train: train.txt\nnames: [cat]\n"}
    with pytest.raises(InputError, match=f"'{field or 'second_path'}'") as refusal:
        found_in(tmp_path, files)
    assert only(found_in(tmp_path, **advised(refusal))).boxes == (BOX,)


@pytest.mark.parametrize(
    ("name", "content", "words", "labels"),
    [
        ("t.csv", "file,label,is_valid\n0.jpg,cat,True\n", "'is_valid'", ("cat",)),
        ("t.csv", "file,label,x1,y1,x2,y2\n0.jpg,cat,1,1,9,9\n", "'x1', 'y1', 'x2', 'y2'", ("cat",)),
        ("t.csv", "file,label,EncodedPixels\n0.jpg,cat,1 5 20 4\n", "'EncodedPixels'", ("cat",)),
        ("t.parquet", parquet([{"file": "0.jpg", "objects": {"bbox": [[1, 1, 9, 9]]}}]), "'objects'", ()),
        ("t.jsonl", '{"file": "0.jpg", "label": "cat", "bbox": [1, 1, 9, 9]}', "'bbox'", ("cat",)),
        ("t.txt", "0.jpg night/0.jpg\n", "a second image", ()),
        ("t.txt", "0.jpg 10 5 30 15 cat\n", "look like boxes", ()),
        ("t.csv", "0.jpg,10,5,30,15,2\n", "may be a box", ("10", "5", "30", "15", "2")),
    ],
    ids=lambda value: "",
)
def test_so_does_a_column_of_a_table(tmp_path, name, content, words, labels):
    with pytest.raises(InputError, match=words) as refusal:
        found_in(tmp_path, {name: content, "0.jpg": JPEG}, name)
    assert only(found_in(tmp_path, main=name, **advised(refusal))) == Found(None, labels)


def test_retinanets_table_with_numbers_for_classes(tmp_path):
    found = found_in(
        tmp_path, {"t.csv": "0.jpg,10,5,30,15,2\n", "0.jpg": JPEG}, "t.csv", input_format="box_csv"
    )
    assert only(found) == Found(None, ("2",), (BOX,))


@pytest.mark.parametrize("line", ["0 20 10 20 10", "0 .2 .25 .2 .25 45", "0 .2 .25 .2 .25 .1 .1 2 .3 .3 2"])
def test_a_number_that_yolo_cannot_hold_means_another_format(tmp_path, line):
    with pytest.raises(InputError, match=r"0\.txt, line 1, .* another format"):
        found_in(
            tmp_path,
            yolo(line)
            | {"data.yaml": "train: images\nnames: [cat]\n", "labels/0.txt": line + "\n0 9 9 9 9 9 .5"},
        )


def test_keypoints_are_read_once_their_shape_is_given(tmp_path):
    files = yolo("0 .2 .25 .2 .25 .1 .1 2 .3 .3 2\n")
    with pytest.raises(InputError, match="kpt_shape"):
        found_in(tmp_path, files)
    assert only(
        found_in(tmp_path, {"data.yaml": "train: images\nnames: [cat]\nkpt_shape: [2, 3]"})
    ).boxes == (BOX,)


def test_one_odd_line_among_good_ones_is_dropped_and_never_repaired(tmp_path):
    lines = ["0 .1 .125 .3 .125 .3 .375"] * 3 + ["0 .2 .25 .2 .25 .4 2", "0 .1 .1 .3 .1 .3 .3 .5"]
    *good, track, cut_short = only(found_in(tmp_path, yolo("\n".join(lines)))).boxes
    assert good == [BOX] * 3 and "2 is no fraction" in track and "neither a box nor a polygon" in cut_short


FRACTIONS = st.integers(1, 99).map(lambda n: n / 100)


@given(
    st.lists(
        st.sampled_from([4, 6, 8, 12]).flatmap(lambda n: st.lists(FRACTIONS, min_size=n, max_size=n)),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["", " 0.75", " 0.75 4"]),
)
def test_yolo_lines_give_the_same_shapes_with_a_confidence_and_a_track(tmp_path_factory, objects, ending):
    folder, shapes = tmp_path_factory.getbasetemp() / "lines", []
    for end in ("", ending):
        text = "".join(f"0 {' '.join(map(str, values))}{end}\n" for values in objects)
        write_files(folder, {"images/0.jpg": JPEG, "labels/0.txt": text.encode()})
        shapes.append(read(folder)[0].annotation.shapes)
    assert shapes[0] == shapes[1] and [bool(one.polygons) for one in shapes[0]] == [
        len(v) > 4 for v in objects
    ]


def test_class_ids_past_the_names_are_blamed_on_the_names(tmp_path, tmp_path_factory):
    found_in(tmp_path, yolo("2 .2 .25 .2 .25\n" * 150 + "0 .2 .25 .2 .25\n" * 10))
    with pytest.raises(JobError) as raised:
        imageshards.run(input_path=tmp_path, output_path=tmp_path_factory.mktemp("out") / "d")
    message = str(raised.value)
    assert "its class id is 2, and the names end at 0" in message and "--input_dict" in message
    assert "convention" not in message and "--max_failure_ratio" not in message
    assert only(found_in(tmp_path, yolo("2 .2 .25 .2 .25\n"), input_dict="names.txt")) == Found(
        None, ("2",), (BOX,)
    )


def test_class_lists_that_disagree_stop_the_job(tmp_path):
    files = {
        f"{top}/{name}": content for top in ("a", "b") for name, content in yolo("0 .2 .25 .2 .25").items()
    }
    with pytest.raises(InputError, match="number the classes differently"):
        found_in(tmp_path, files | {"b/classes.txt": "dog\ncat\n"})
    assert only(found_in(tmp_path, main="b")).labels == ("dog",)


@pytest.mark.parametrize(
    ("date", "bbox", "padding"),
    [
        (None, [4, 12.5, 8, 25], 0),
        ("2021-05-01 10:00", [4, 12.5, 8, 25], 70_000),
        ("2024-11-06 10:00", [10, 5, 20, 10], 0),
    ],
)
def test_label_studios_coco_of_a_turned_photo(tmp_path, date, bbox, padding):
    """Its polygons are always stretched to the stored size, and its boxes were until late in 2022."""
    exif = Image.Exif()
    exif[0x0112] = 6
    ring = {"bbox": [4, 12.5, 8, 25], "segmentation": [[4, 12.5, 12, 12.5, 12, 37.5]]}
    about = {
        "images": [{"id": 0, "file_name": "images/0.jpg", "width": 40, "height": 100}],
        "categories": [{"id": 0, "name": "cat", "note": " " * padding}],
        "annotations": [
            {"id": n, "image_id": 0, "category_id": 0} | one for n, one in enumerate([{"bbox": bbox}, ring])
        ],
        "info": {"contributor": "Label Studio", "date_created": date},
    }
    files = {
        "result.json": json.dumps(about),
        "images/0.jpg": data.encoded(data.picture(0, (40, 100)), exif=exif),
    }
    assert only(found_in(tmp_path, files)).boxes == (BOX, BOX)


def json_min(*choices):
    rows = [
        {"image": "0.jpg", "id": 1, "kind": c, "annotator": n, "annotation_id": n}
        for n, c in enumerate(choices)
    ]
    header = ",".join(rows[0])
    table = "\n".join([header, *(",".join(map(str, row.values())) for row in rows)])
    return {"0.jpg": JPEG, "export.json": json.dumps(rows), "export.csv": table}


@pytest.mark.parametrize("main", ["export.json", "export.csv"])
def test_an_image_that_was_labelled_twice_is_one_record_or_stops_the_job(tmp_path, main):
    assert only(found_in(tmp_path, json_min("cat", "cat"), main)).labels == ("cat",)
    with pytest.raises(InputError, match=r"0\.jpg was labelled twice, as cat and as dog"):
        found_in(tmp_path, json_min("cat", "dog"), main)


def test_of_json_mins_regions_the_latest_annotation_counts(tmp_path):
    def item(number, label, day):
        region = {"x": 10, "y": 12.5, "width": 20, "height": 25, "rectanglelabels": [label]}
        region |= {"original_width": 100, "original_height": 40}
        return {"image": "0.jpg", "id": 1, "label": [region], "annotation_id": number, "updated_at": day}

    files = {
        "0.jpg": JPEG,
        "e.json": json.dumps([item(1, "cat", "2024-02-02"), item(2, "dog", "2024-02-01")]),
    }
    assert only(found_in(tmp_path, files)) == Found(None, ("cat",), (BOX,))


def test_a_coco_file_that_has_an_image_twice_stops_the_job(tmp_path):
    with pytest.raises(InputError, match=r"has images/0\.jpg twice"):
        found_in(tmp_path, annotated.coco([PHOTO, PHOTO]))


def test_nothing_but_shapes_that_are_not_stored_is_no_data_set_of_background(tmp_path):
    with pytest.raises(InputError, match="only shapes that are not stored: line"):
        found_in(tmp_path, edited(annotated.labelme([PHOTO]), "rectangle", "line"))


def test_roboflows_file_is_found_among_more_images_than_are_surveyed(tmp_path, monkeypatch):
    files = annotated.coco([PHOTO._replace(name=f"{n}.jpg") for n in range(5)])
    files = {
        "train/" + n.replace("images/", "").replace("annotations", "_annotations.coco"): c
        for n, c in files.items()
    }
    children = storage.children
    monkeypatch.setattr("imageshards.inputs.trees.tree.SAMPLE", 3)
    monkeypatch.setattr(
        storage, "children", lambda folder: iter(sorted(children(folder), key=lambda e: e.path))
    )
    assert [one.boxes for one in found_in(tmp_path, files).values()] == [(BOX,)] * 5


def test_the_flag_that_keeps_captions_is_named_and_keeps_them(tmp_path):
    write_files(tmp_path, {"a.jpg": JPEG, "b.jpg": JPEG, "b.txt": b"A wall, in red"})
    assert "--caption_column txt" in warnings_of(tmp_path)
    assert [dict(row.columns) for row in read(tmp_path, caption_column="txt")] == [
        {"caption": None},
        {"caption": "A wall, in red"},
    ]


def test_a_file_in_no_known_format_is_not_suggested_as_the_input(tmp_path):
    with pytest.raises(InputError) as refusal:
        found_in(tmp_path, {"0.jpg": JPEG, "via.json": '{"0.jpg9": {"regions": [{"label": "cat"}]}}'})
    assert "--input_path" not in str(refusal.value)
    assert only(found_in(tmp_path, **advised(refusal))) == Found(None)

    with pytest.raises(InputError, match=r"For the images alone, give \S+/raw_images/ as --input_path"):
        found_in(tmp_path, {"raw_images/0.jpg": JPEG, "samples/0.jpg": JPEG})
    assert only(found_in(tmp_path, main="raw_images")) == Found(None)


@pytest.mark.parametrize("layout", ["coco", "voc", "labelme", "box_csv", "label_studio"])
def test_annotations_in_another_encoding_are_refused_until_it_is_named(tmp_path, layout):
    files = annotated.LAYOUTS[layout]([PHOTO])
    files = {
        n: c if n.endswith(".jpg") else c.replace(b'"cat"', '"狗"'.encode("gbk")) for n, c in files.items()
    }
    files = {
        n: c.replace(b">cat<", ">狗<".encode("gbk")).replace(b",cat,", ",狗,".encode("gbk"))
        for n, c in files.items()
    }
    with pytest.raises(InputError, match=r"line \d, is not in utf-8.*--encoding"):
        found_in(tmp_path, files)
    assert only(found_in(tmp_path, encoding="gbk")).labels == ("狗",)


@pytest.mark.parametrize("layout", ["yolo", "voc", "labelme"])
def test_label_files_in_a_bucket_take_one_request_each_and_are_read_together(bucket, proxy, layout):
    write_files(bucket, annotated.LAYOUTS[layout]([PHOTO._replace(name=f"{n}.jpg") for n in range(40)]))
    source = annotated.open_input(annotated.InputSettings(bucket))
    proxy.requests.clear()
    proxy.connections.clear()
    proxy.delay = 0.02
    assert sum(getattr(row, "labels", None) == ("cat",) for row in source.read("all")) == 40
    assert len(proxy.requests) <= 45 and len(proxy.connections) > storage.concurrency(bucket) // 8


def test_yolo_lines_are_the_same_whichever_way_their_text_is_decoded(tmp_path):
    """Plain ASCII takes a short cut, and a byte-order mark does not."""
    text = "0 .2 .25 .2 .25\r\n\r\n0 .5 .5 .1 .1\r0 .7 .5 .1 .1\n\n"
    shapes = []
    for name, start in (("plain", ""), ("marked", "\ufeff")):
        found_in(tmp_path / name, yolo(start + text))
        shapes.append(read(tmp_path / name)[0].annotation.shapes)
    assert shapes[0] == shapes[1] and [shape.line for shape in shapes[0]] == [1, 3, 4]
