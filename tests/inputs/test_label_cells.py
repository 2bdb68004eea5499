"""Labels as pandas, NumPy and export tools write them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imageshards import InputError
from imageshards.inputs.tables.label_cells import listed
from imageshards.output import Labels
from support.inputs import csv_text, json_lines, parquet


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("image,class_0,class_1\na.jpg,1,0\nb.jpg,1,1\nc.jpg,0,0", {}, ["class_0", "class_0 class_1", ""]),
        ("image,label,label\na.jpg,1,0\nb.jpg,0,1", {}, ["0", "1"]),
        ("image,cat,dog,n\na.jpg,1.0,0.0,5\nb.jpg,,1.0,1", {"label_column": "cat+dog"}, ["cat", "dog"]),
        ("image,cat,dog\na.jpg,True,False\nb.jpg,-1,1", {"label_column": "cat+dog"}, ["cat", "dog"]),
        ("image;cat;dog\na.jpg;1,0;0,0\nb.jpg;;x", {"label_column": "2+3"}, ["cat", "dog"]),
        ("a.jpg,1,0,0\nb.jpg,0,1,1", {"label_column": "2+3+4"}, ["0", "1 2"]),
        ("image,a+b\na.jpg,cat", {"label_column": "a+b"}, ["cat"]),
        ("image,label\na.jpg,[1 0 0]\nb.jpg,[0 1 1]", {}, ["0", "1 2"]),
        ("image,label\na.jpg,[0. 1.]\nb.jpg,[1. 0.]", {}, ["1", "0"]),
        ('image,label\na.jpg,"[0, 1]"\nb.jpg,[1]', {}, ["0 1", "1"]),
        ("a.jpg,0,1\nb.jpg,1\nc.jpg,0", {}, ["0 1", "1", "0"]),
        ("image,labels\na.jpg,['cat', 'dog']\nb.jpg,[]", {}, ["cat dog", ""]),
        ('image,labels\na.jpg,"[cat, dog]"\nb.jpg,set()', {}, ["cat dog", ""]),
        ("image,label\na.jpg,tensor(3)\nb.jpg,tensor([4])", {}, ["3", "4"]),
        ("image,label\na.jpg,(1)\nb.jpg,[unknown]", {}, ["(1)", "[unknown]"]),
        ("image,label\na.jpg,[1]", {"label_separator": "none"}, ["[1]"]),
    ],
)
def test_cells_give_their_labels(rows, text, flags, expected):
    assert [row.labels for row in rows(text, **flags)] == [tuple(labels.split()) for labels in expected]


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("image,cat,dog\na.jpg,1,0\nb.jpg,0,1", {}, r"--label_column cat\+dog"),
        ("a.jpg,1,0,0\nb.jpg,0,1,1", {}, r"--label_column 2\+3\+4"),
        ("a.jpg 1 0 0\nb.jpg 0 1 1", {}, r"--label_column 2\+3\+4"),
        ("image,cat,kind\na.jpg,1,pug", {"label_column": "cat+kind"}, "0 and 1, and line 2 has 'pug'"),
        ("image,cat,dog\na.jpg,1,0", {"label_column": "cat+fox"}, "fox names no column"),
    ],
)
def test_indicators_that_are_not_certain_are_refused_with_the_flag(rows, text, flags, words):
    with pytest.raises(InputError, match=words):
        rows(text, **flags)


def test_a_cell_that_is_no_indicator_rejects_its_row(rows):
    found = rows("image,cat,dog\na.jpg,1,0\nb.jpg,0,1\nc.jpg,0.5,0\n", label_column="cat+dog")
    assert (found[2].line, found[2].reason) == (4, "malformed_row")


@pytest.mark.parametrize("encode", [csv_text, json_lines, parquet])
def test_indicators_and_lists_read_alike_in_every_table(rows, encode):
    table = [{"image": "a.jpg", "cat": True, "dog": 1.0}, {"image": "b.jpg", "cat": False, "dog": 1.0}]
    assert [row.labels for row in rows(encode(table), label_column="cat+dog")] == [("cat", "dog"), ("dog",)]
    table = [{"image": "a.jpg", "labels": ["sea lion", "dog"]}, {"image": "b.jpg", "labels": []}]
    assert [row.labels for row in rows(encode(table))] == [("sea lion", "dog"), ()]


@given(
    st.lists(st.text("ab é'\",[]\\", min_size=1).map(str.strip).filter(bool), max_size=4),
    st.sampled_from(
        [
            repr,
            json.dumps,
            lambda x: repr(tuple(x)),
            lambda x: str(np.array(x)),
            lambda x: repr(list(np.array(x))),
        ]
    ),
)
def test_a_printed_list_gives_its_items(names, printed):
    assert listed(printed(names)) == names


@pytest.mark.parametrize(
    ("seen", "ids", "warned"),
    [
        (["1.0", "2.0", "1"], [1, 2, 1], False),
        (["1.000000000000000000e+00", "0,0"], [1, 0], False),
        (["1.0", "1", "cat"], [0, 0, 1], False),
        (["0.5", "1.0"], [0, 1], False),
        (["-1", "0", "2"], [None, 0, 2], True),
        (["-1.0", "nan", "0.0", "1.0"], [None, None, 0, 1], True),
        (["-1", "1"], [1, 0], False),
        (["None", "cat"], [1, 0], False),
        (["cat", "cat."], [0, 1], True),
        (["cat", "ｃａｔ"], [0, 1], True),
        (["sea lion", "sea\u00a0lion\u200b"], [0, 1], True),
    ],
)
def test_numbers_blanks_and_near_misses(seen, ids, warned):
    labels = Labels.found(seen)
    assert [next(iter(labels.ids_of([name])[0]), None) for name in seen] == ids
    assert not any(labels.ids_of([name])[1] for name in seen)
    assert bool(labels.warnings()) == warned


LABELS = st.sets(st.sampled_from(["0", "1", "1.0", "01", "2.0", "-1", "nan", "1.5", "cat", "Cat", "cat."]))


@given(LABELS, LABELS)
def test_an_update_keeps_every_id_and_knows_every_label(before, after):
    first = Labels.found(before)
    second = Labels.found(before | after, first.names)
    assert not second.ids_of(before | after)[1]
    for name in before:
        assert first.ids_of([name])[0] in ((), second.ids_of([name])[0])
