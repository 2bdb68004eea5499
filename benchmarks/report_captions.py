"""Captions that were swapped on purpose, and how many of them the report lists.

python -m benchmarks.report_captions CAPTIONS.json ..., for COCO's files of captions
"""

import csv
import json
import random
import sys
from pathlib import Path

from benchmarks.bench import job
from benchmarks.measure import print_table
from benchmarks.report_planted import DATA, KEPT
from imageshards.report.writing import write_report

_SWAPPED, _SEEDS = 10, 5


def main(files: list[str]) -> None:
    photos = {int(path.stem): str(path) for path in (DATA / "annotated/coco-tiny").glob("*2017/*.jpg")}
    written = [one for file in files for one in json.loads(Path(file).read_text())["annotations"]]
    prefix, manifest, found, false = KEPT / "captions/d", KEPT / "captions.csv", 0, 0
    KEPT.mkdir(parents=True, exist_ok=True)
    for seed in range(_SEEDS):
        dice = random.Random(seed)
        captions = {
            photos[c["image_id"]]: c["caption"]
            for c in dice.sample(written, len(written))
            if c["image_id"] in photos
        }
        swapped = dice.sample(sorted(captions), _SWAPPED)
        captions |= {photo: captions[swapped[n - 1]] for n, photo in enumerate(swapped)}
        with manifest.open("w", newline="") as file:
            csv.writer(file).writerows([("image_uri", "caption"), *captions.items()])
        job(manifest, prefix, "--model=siglip_base", "--caption_column=caption", "--label_column=none")
        write_report(prefix)
        listed = json.loads((prefix.parent / "_d/report.json").read_text())["caption_mismatches"]
        right = sum(one["image_uri"] in swapped for one in listed)
        found, false = found + right, false + len(listed) - right
    row = [f"{found} of {_SWAPPED * _SEEDS}", f"{false} of {(len(captions) - _SWAPPED) * _SEEDS}"]
    print_table("Captions that the report lists", ["swapped", "right ones"], [row])


if __name__ == "__main__":
    main(sys.argv[1:])
