import contextlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from imageshards.formats.framing import Damaged
from imageshards.formats.tfrecord import parse, serialise
from imageshards.records import Record, RecordSpec, StoredImage

FLOATS = st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=80)
LABELS = st.lists(st.integers(-1, 2**40), max_size=4)


@given(uri=st.binary(max_size=200), labels=LABELS, floats=FLOATS, packed=st.booleans())
def test_any_writers_encoding_is_parsed(old_example, uri, labels, floats, packed):
    record = parse(old_example(uri, labels, floats, packed), RecordSpec())
    assert record.uri.encode(errors="surrogateescape") == uri
    assert record.label_ids == tuple(sorted(set(labels) - {-1}))
    assert record.embedding.tolist() == floats


@given(uri=st.text(), floats=FLOATS, pixels=st.binary(min_size=6, max_size=6))
def test_our_own_records_are_parsed(uri, floats, pixels):
    record = parse(
        serialise(Record(uri, (4,), np.array(floats), StoredImage(pixels, 1, 2, 3)), RecordSpec()),
        RecordSpec(),
    )
    assert (record.uri, record.label_ids, record.image) == (uri, (4,), StoredImage(pixels, 1, 2, 3))
    assert record.embedding.tolist() == floats


@given(position=st.integers(0, 80), junk=st.binary(max_size=6), cut=st.integers(0, 6))
def test_damage_raises_nothing_but_damaged(old_example, position, junk, cut):
    whole = old_example(b"a.jpg", [1, 2], [1.0, 2.0, 3.0])
    with contextlib.suppress(Damaged):
        assert isinstance(parse(whole[:position] + junk + whole[position + cut :], RecordSpec()), Record)
