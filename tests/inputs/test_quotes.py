"""Valid CSV is read as the csv module reads it, whole or in ranges of bytes."""

import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imageshards import storage
from imageshards.inputs import InputSettings, open_input
from imageshards.inputs.tables import ranges
from imageshards.inputs.tables.cells import read_cells
from imageshards.inputs.text import LONGEST_ROW
from support.inputs import csv_text, divided, json_lines, parquet, read, warnings_of

PIECES = [
    "a",
    "é",
    " ",
    ",",
    ";",
    "\t",
    "|",
    '"',
    '""',
    "\n",
    "\n\n",
    "b.jpg",
    "File: c.jpg",
    "\nd.jpg,rose\n",
]
CELLS = st.lists(st.sampled_from([*PIECES, "\nimage,label,notes\n", "\\", "'"]), max_size=7).map("".join)


@settings(max_examples=200)
@given(
    notes=st.lists(CELLS, min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(range(3)),
)
def test_valid_csv_is_read_as_the_csv_module_reads_it(tmp_path_factory, notes, delimiter, quoting, order):
    table = [("image", "label", "notes"), *((f"{n}.jpg", "daisy", note) for n, note in enumerate(notes))]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([row[i] for i in order] for row in table)
    path = tmp_path_factory.getbasetemp() / "valid.csv"
    path.write_bytes(text.getvalue().encode())
    expected = csv.DictReader(io.StringIO(text.getvalue(), newline=""), delimiter=delimiter)
    assert [(row.uri, row.labels, row.columns) for row in read(path, keep_columns="notes")] == [
        (row["image"], (row["label"],), (("notes", row["notes"].strip()),)) for row in expected
    ]


def test_two_stray_quotes_that_swallow_rows_get_a_warning(rows, tmp_path):
    found = rows('a.jpg,"cat\nb.jpg,dog\nc.jpg,12"\nd.jpg,dog\n')
    assert [row.uri for row in found] == ["a.jpg", "d.jpg"]
    assert "line 1: a quoted cell runs on" in warnings_of(tmp_path / "m.csv")


LONG = "x" * (5 << 20)


@pytest.mark.parametrize(
    "cell",
    [LONG, f'"{LONG}"', f'"{LONG}\nc.jpg,x"', f'"one\nc.jpg,{LONG}"', '"' + ("y" * 999 + "\n") * 5000 + '"'],
    ids=["bare", "quoted", "first line", "last line", "short lines"],
)
def test_a_cell_of_5_mb_rejects_its_own_row_by_line_and_limit(rows, cell):
    first, long, last = rows(f"image,label,notes\na.jpg,cat,\nb.jpg,dog,{cell}\nd.jpg,cat,\n")
    assert (first.uri, last.uri, last.line) == ("a.jpg", "d.jpg", 4 + cell.count("\n"))
    assert (long.line, long.reason) == (3, "malformed_row") and f"{LONGEST_ROW:,}" in long.detail


def test_a_row_at_the_limit_is_read_and_so_are_the_lines_of_json_beside_a_longer_one(rows):
    (row,) = rows("image,caption\na.jpg," + "x" * (LONGEST_ROW - 6), keep_columns="caption")
    assert len(row.columns[0][1]) == LONGEST_ROW - 6
    found = rows(json_lines({"image": f"{n}.jpg", "caption": LONG if n == 1 else ""} for n in range(3)))
    assert [getattr(row, "reason", None) for row in found] == [None, "malformed_row", None]


@given(st.lists(CELLS, min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_cells_past_the_csv_modules_limit_are_read_alike_and_the_limit_stays(notes, delimiter):
    text, values = io.StringIO(), ["x" * 140_000 + '"', *notes, "end"]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerow(values)
    (row,) = read_cells(text.getvalue().removesuffix("\n").split("\n"), delimiter)
    assert row.values == [value.strip() for value in values] and csv.field_size_limit() == 131_072


def chunks_of(path, **flags):
    return list(divided(open_input(InputSettings(str(path), **flags))))


@settings(max_examples=120)
@given(
    notes=st.lists(CELLS, min_size=8, max_size=30),
    strays=st.lists(st.tuples(st.integers(0, 2000), st.sampled_from(['"', "\n", "\r", ',"'])), max_size=2),
    range_bytes=st.integers(20, 150),
    overlap=st.integers(1, 8),
)
def test_ranges_give_the_rows_and_line_numbers_of_the_whole_file(
    tmp_path_factory, notes, strays, range_bytes, overlap
):
    text = csv_text(
        [{"image": f"{n}.jpg", "label": "x", "notes": note} for n, note in enumerate(notes)]
    ).decode()
    for position, stray in strays:
        position = 30 + position % (len(text) - 30)
        text = text[:position] + stray + text[position:]
    path = tmp_path_factory.getbasetemp() / "ranges.csv"
    path.write_bytes(text.encode())
    flags = {"keep_columns": "notes", "uri_column": "image"}
    whole = read(path, **flags)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranges, "RANGE_BYTES", range_bytes)
        patch.setattr(ranges, "OVERLAP_LINES", overlap)
        assert read(path, **flags) == whole


RECORDS = [{"image": f"{n}.jpg", "label": "猫", "caption": f'No. {n},\n"quoted"'} for n in range(4000)]


@pytest.mark.parametrize(
    ("content", "encoding", "divides"),
    [
        (csv_text(RECORDS), None, True),
        (csv_text(RECORDS).decode().encode("utf-8-sig"), None, True),
        (csv_text(RECORDS).decode().encode("shift_jis"), "shift_jis", True),
        (json_lines(RECORDS), None, True),
        (csv_text(RECORDS).decode().encode("utf-16"), None, False),
        (csv_text(RECORDS).decode().encode("iso2022_jp"), "ISO-2022-JP", False),
        (gzip.compress(csv_text(RECORDS), 0), None, False),
    ],
    ids=["csv", "bom", "shift_jis", "json lines", "utf-16", "iso2022", "gzip"],
)
def test_a_large_file_is_divided_where_that_is_safe(folder, monkeypatch, content, encoding, divides):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 40_000)
    storage.write(path := f"{folder}/m", content)
    assert len(chunks_of(path, encoding=encoding)) == (len(content) // 40_000 + 1 if divides else 1)
    found = read(path, encoding=encoding, keep_columns="caption")
    assert [{"image": row.uri, "label": row.labels[0], **dict(row.columns)} for row in found] == RECORDS


def test_parquet_is_divided_by_row_groups(tmp_path):
    (tmp_path / "m").write_bytes(parquet([{"url": f"{n}.jpg"} for n in range(25_000)], row_group_size=5000))
    assert [list(chunk.part) for chunk in chunks_of(tmp_path / "m")] == [[0, 1], [2, 3], [4]]
    assert [(row.line, row.uri) for row in read(tmp_path / "m")] == [
        (n + 1, f"{n}.jpg") for n in range(25_000)
    ]
