import gzip
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imageshards import InputError
from imageshards.output import Prefix
from imageshards.output.index import names_in
from imageshards.output.shards import ShardFiles, Sharding, rank, split_of
from imageshards.output.splits import SplitRules
from imageshards.rows import Row

ROWS = [Row(f"{n}.jpg", f"/photos/{n}.jpg", f"{n}.jpg") for n in range(5000)]


def test_ranks_are_part_of_the_format():
    assert (rank("daisy/1.jpg", 0), rank("daisy/1.jpg", 0, b"split")) == (
        5821140589830711304,
        4885303646388969852,
    )


def test_splits_follow_the_percentages_and_the_seed():
    splits = [SplitRules((80, 15, 5), seed=0).drawn(row) for row in ROWS]
    shares = {name: count / len(ROWS) for name, count in Counter(splits).items()}
    assert shares == pytest.approx({"train": 0.8, "validation": 0.15, "test": 0.05}, abs=0.015)
    assert splits != [SplitRules((80, 15, 5), seed=1).drawn(row) for row in ROWS]


def test_an_image_keeps_its_split_when_others_are_added_and_every_split_fills_its_shards():
    small, large = (
        Sharding.for_rows({"train": size, "validation": size}, 0, None, fill=100) for size in (10, 400)
    )
    places = [(SplitRules((50, 50)).drawn(row), rank(row.key, 0)) for row in ROWS]
    assert [split_of(small.shard_of(*at)) for at in places] == [
        split_of(large.shard_of(*at)) for at in places
    ]
    sizes = Counter(large.shard_of(*at) for at in places)
    assert len(sizes) == 8
    assert max(sizes.values()) < 1.25 * min(sizes.values())


@pytest.mark.parametrize(
    ("given", "folder", "name"),
    [
        ("/a/b", "/a", "b"),
        ("/a/b/", "/a/b", "data"),
        ("/b", "/", "b"),
        ("gs://x", "gs://x", "data"),
        ("gs://x/y", "gs://x", "y"),
    ],
)
def test_prefixes(given, folder, name):
    assert Prefix.parse(given) == Prefix(folder, name)


@pytest.mark.parametrize("given", ["ftp://host/train", "out/_"])
def test_a_prefix_that_cannot_work_is_refused(given):
    with pytest.raises(InputError):
        Prefix.parse(given)


@given(st.lists(st.tuples(*[st.text(st.sampled_from('a"\\],[nul1\né'))] * 4), max_size=3), st.booleans())
def test_the_quick_reading_of_an_index_finds_any_names(tmp_path_factory, texts, has_size):
    fields = [["image-1", 1, 2, [3, 4, 3, "uint8"]], ["mask-1", 1, 2, None]]
    size = [1, 2, 1] if has_size else None
    lines = [[at, version, "ab", 7, fields, size, uri, [0], "", group] for at, version, uri, group in texts]
    path = tmp_path_factory.getbasetemp() / "index.gz"
    path.write_bytes(
        gzip.compress("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode())
    )
    assert names_in(ShardFiles("", str(path))) == [(at, uri) for at, _, uri, _ in texts]
