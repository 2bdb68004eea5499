import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imageshards import InputError
from imageshards.inputs import dictionary_text, read_dictionary
from imageshards.output import Labels


@pytest.mark.parametrize(
    "content",
    [
        "daisy\n\nrosé, red\n".encode(),
        "daisy\r\n\r\nrosé, red\r\n\r\n".encode("utf-8-sig"),
        " daisy \n \nrosé, red".encode("utf-16"),
        'daisy;;\n;;\n"rosé, red";;\n'.encode(),
    ],
)
def test_a_dictionary_is_read_however_it_was_saved_and_blank_lines_hold_their_ids(tmp_path, content):
    (tmp_path / "dict.txt").write_bytes(content)
    assert read_dictionary(str(tmp_path / "dict.txt")) == ("daisy", "", "rosé, red")


def test_an_empty_dictionary_is_refused(tmp_path):
    (tmp_path / "dict.txt").write_text("\n")
    with pytest.raises(InputError, match="no labels"):
        read_dictionary(str(tmp_path / "dict.txt"))


@given(st.lists(st.text('a",; é', min_size=1, max_size=6).map(str.strip).filter(bool), min_size=1))
def test_labels_txt_reads_back_as_written(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "labels.txt"
    path.write_text(dictionary_text(names))
    assert read_dictionary(str(path)) == tuple(names)


def test_a_label_matches_one_entry_but_for_case_or_unicode_form():
    labels = Labels(["Rosé", "cat", "CAT"], from_dictionary=True)
    assert labels.id_of(unicodedata.normalize("NFD", "ROSÉ")) == 0
    assert [labels.id_of(name) for name in ("cat", "CAT", "Cat", "dog", "")] == [1, 2, None, None, None]


def test_numbers_are_ids_only_where_the_format_says_so():
    labels = Labels(["tench", "goldfish"], from_dictionary=True)
    assert (labels.id_of("1"), labels.id_of("1", numbered=True), labels.id_of("2", numbered=True)) == (
        None,
        1,
        None,
    )
    assert Labels(["3", "8"], from_dictionary=True).id_of("1", numbered=True) is None


def test_a_name_listed_twice_takes_its_last_line_with_a_warning():
    labels = Labels(["crane", "dog", "crane"], from_dictionary=True)
    assert labels.id_of("crane") == 2
    assert "'crane' more than once" in labels.warnings().pop()


@pytest.mark.parametrize(
    ("seen", "earlier", "names"),
    [
        (["c10", "c2", "B", "a"], [], ["a", "B", "c2", "c10"]),
        (["10", "2", "x"], [], ["2", "10", "x"]),
        (["3", "1"], [], ["0", "1", "2", "3"]),
        (["002", "000"], [], ["000", "1", "002"]),
        (["100000", "2"], [], ["2", "100000"]),
        (["07", "7"], [], ["07", "7"]),
        (["ant", "dog"], ["dog", "cat"], ["dog", "cat", "ant"]),
        (["3"], ["0", "1"], ["0", "1", "2", "3"]),
        (["0"], ["dog"], ["dog", "0"]),
        ([], [], []),
    ],
)
def test_labels_found_in_the_data_are_numbered(seen, earlier, names):
    labels = Labels.found(seen, earlier)
    assert list(labels.names) == names
    assert [names[labels.id_of(name)] for name in seen] == seen


def test_found_labels_that_differ_in_case_stay_apart_with_a_warning():
    labels = Labels.found(["cat", "Cat", "é", unicodedata.normalize("NFD", "é")])
    assert labels.names == ("Cat", "cat", "é")
    assert "'Cat' and 'cat'" in labels.warnings().pop()


def test_a_dictionary_that_starts_with_a_heading_keeps_its_line_numbers_with_a_warning():
    labels = Labels(["Class name", "cat"], from_dictionary=True)
    assert labels.id_of("cat") == 1
    assert "If it is a heading" in labels.warnings().pop()
