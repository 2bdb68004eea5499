"""Data sets as format version 4 wrote them. Never write them anew: every later release must open them.

Version 1 has three photos of a cat and a dog. Version 2 drops a cat, relabels a dog and drops a photo.
"""

from pathlib import Path

import imageshards
from imageshards.cli.main import main
from imageshards.readers import Dataset
from support import data, pets

FOLDER = Path(__file__).with_name("format_4")
FIRST = {f"{n}.jpg": ["cat", "dog"] for n in range(3)}


def classes(prefix, version=None):
    dataset = Dataset.open(prefix, version)
    records = [record for shard in dataset.summary.shards for record in dataset.records(shard)]
    return {Path(r.uri).name: dataset.names([one.category for one in r.objects]) for r in records}


def test_every_version_is_read_whole_and_its_decisions_can_be_taken_back(output_format, tmp_path):
    prefix = pets.copied(f"{FOLDER}/{output_format}/drawn", tmp_path)
    assert main(["verify", prefix]) == 0
    assert (classes(prefix, 1), classes(prefix)) == (FIRST, {"0.jpg": ["dog"], "1.jpg": ["cat", "emu"]})
    lines = [(f"in/images/{name}", "reset") for name in ("0.jpg#object=0", "1.jpg#object=1", "2.jpg")]
    imageshards.run(
        output_path=prefix, edits=data.write_manifest(tmp_path, [("image_uri", "action"), *lines])
    )
    assert classes(prefix) == FIRST
