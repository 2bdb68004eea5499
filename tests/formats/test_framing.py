import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imageshards.formats import framing as records
from imageshards.formats.tfrecord import serialise
from imageshards.records import Record, RecordSpec, StoredImage


@given(
    uri=st.text(),
    labels=st.lists(st.integers(0, 2**40), max_size=4),
    vector=st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=40),
    image=st.binary(min_size=1, max_size=300),
)
def test_tensorflow_parses_what_we_encode(uri, labels, vector, image):
    from tensorflow.core.example.example_pb2 import Example

    record = Record(uri, tuple(labels), np.array(vector), StoredImage(image, 300, 200, 3))
    parsed = Example.FromString(serialise(record, RecordSpec())).features.feature
    values = {name: list(getattr(value, value.WhichOneof("kind")).value) for name, value in parsed.items()}
    expected = {"image_uri": [uri.encode()], "embedding": vector, "image_raw": [image]}
    expected |= {"height": [300], "width": [200], "depth": [3]} | ({"label": labels} if labels else {})
    assert values == expected


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=4), st.data())
def test_any_changed_byte_is_noticed(contents, draw):
    stream = bytearray(b"".join(map(records.framed, contents)))
    assert list(records.unframed(io.BytesIO(stream))) == contents
    with pytest.raises(records.Damaged, match="ends inside"):
        list(records.unframed(io.BytesIO(stream[: -draw.draw(st.integers(1, 15))])))
    stream[draw.draw(st.integers(0, len(stream) - 1))] ^= draw.draw(st.integers(1, 255))
    with pytest.raises(records.Damaged, match="CRC"):
        list(records.unframed(io.BytesIO(stream)))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_shard_is_read_gzipped_or_not(tmp_path, pack):
    (tmp_path / "shard").write_bytes(pack(records.framed(b"one") + records.framed(b"two")))
    assert list(records.read_records(str(tmp_path / "shard"))) == [b"one", b"two"]
