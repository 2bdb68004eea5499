"""--target_column and --caption_column, and labels that look like measurements."""

import pytest

from imageshards import InputError
from imageshards.output import Labels, Split
from imageshards.output.labels import label_warnings
from support.inputs import csv_text, json_lines, parquet

RECORDS = [{"image": "a.jpg", "label": "x", "price": 1200, "area": 0.5, "text": "A flat"}]


@pytest.mark.parametrize("encode", [csv_text, json_lines, parquet])
@pytest.mark.parametrize("choice", ["price+area", "3+4"])
def test_targets_are_floats_in_place_of_labels(rows, encode, choice):
    (row,) = rows(encode(RECORDS), target_column=choice, caption_column="text")
    assert (row.labels, row.targets) == ((), ("price", "area"))
    assert repr(row.columns) == repr((("price", 1200.0), ("area", 0.5), ("caption", "A flat")))


@pytest.mark.parametrize(
    ("cell", "value"),
    [("-1e3", -1000.0), ("007", 7.0), ("1,5", 1.5), ("0,125", 0.125), ("", None), ("NaN", None)],
)
def test_a_target_as_people_write_it(rows, cell, value):
    assert rows(f"image;y\na.jpg;{cell}\n", target_column="y")[0].columns == (("y", value),)


@pytest.mark.parametrize("cell", ["$12", "1,200", "inf", "1e999", "12 kg", "[1, 2]", "1_000"])
def test_a_target_that_is_no_number_rejects_its_row(rows, cell):
    bad, good = rows(f"image;y\na.jpg;{cell}\nb.jpg;2\n", target_column="y")
    assert (bad.reason, bad.line, good.uri) == ("malformed_row", 2, "b.jpg")
    assert f"the target 'y' is {cell!r}, not a number" in bad.detail


def test_without_a_header_columns_go_by_number(rows):
    (row,) = rows("a.jpg,3.5,CC0\n", target_column="2", keep_columns="3")
    assert (row.labels, row.targets) == ((), ("column_2",))
    assert dict(row.columns) == {"column_2": 3.5, "column_3": "CC0"}
    (row,) = rows("a.jpg,cat,CC0\n", keep_columns="3")
    assert (row.labels, row.columns) == (("cat",), (("column_3", "CC0"),))
    with pytest.raises(InputError, match="--target_column price names no column"):
        rows("a.jpg,3.5\n", target_column="price")


def test_the_captions_name_is_taken_from_a_column_that_had_it(rows):
    (row,) = rows("image,caption,alt\na.jpg,old,new\n", caption_column="alt", keep_columns="all")
    assert dict(row.columns) == {"caption": "new", "input_caption": "old"}


def test_a_few_huge_numbers_are_not_their_own_ids():
    assert Labels.found(["99000", "1200", "35000"]).names == ("1200", "35000", "99000")
    assert len(Labels.found(["1", "90"]).names) == 91


@pytest.mark.parametrize(
    ("records", "warns"),
    [
        ({"1200": 50, "35000": 50, "99000": 50}, True),
        ({"1.5": 50, "2": 50}, True),
        ({str(n): 1 + n % 2 for n in range(20, 44)}, True),
        ({"0": 1, "1": 1, "2": 1}, False),
        ({"0": 50, "217": 50, "482": 50}, False),
        ({"1.5": 1, "cat": 1}, False),
    ],
)
def test_labels_that_look_like_measurements_get_a_warning(records, warns):
    split = Split(None, sum(records.values()), 0, list(records.values()))
    assert ("--target_column" in " ".join(label_warnings([split], list(records)))) == warns
