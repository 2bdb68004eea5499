"""Images inside other files, listed by a manifest in a shuffled order: the cost of a row at two sizes."""

import random
import sys
from pathlib import Path

from benchmarks.bench import ROOT, Bench, job
from benchmarks.measure import print_table

_LAYOUTS = ("parquet of images", "zip", "tar", "tar.gz", "webdataset", "tfrecord", "gzipped tfrecord", "npz")
_FEW, _MANY = 1000, 10_000


def containers(bench: Bench) -> None:
    sys.path.append(str(ROOT / "tests"))
    from support import data, inputs

    pictures = [data.encoded(data.picture(n, (64, 64))) for n in range(100)]
    start_up, rows = bench.ours(bench.flowers, "--records=image")(1).seconds, []
    for layout in _LAYOUTS:
        costs = []
        for count in (_FEW, _MANY):
            cells = {"label": "a", "caption": "", "patient": 0}
            items = [{"name": f"{n}.jpg", "bytes": pictures[n % 100], **cells} for n in range(count)]
            path = Path(
                inputs.write_files(bench.scratch / f"{layout}{count}", inputs.LAYOUTS[layout][1](items))
            )
            listed = [(row.location, "a") for row in inputs.read(path)]
            manifest = data.write_manifest(
                bench.scratch, [("image_uri", "label"), *random.Random(0).sample(listed, count)]
            )
            seconds = job(manifest, bench.output(), "--records=image", "--uri_column=image_uri").seconds
            costs.append(1000 * (seconds - start_up) / count)
        rows.append([layout, *(f"{cost:.2f} ms" for cost in costs), f"{costs[1] / costs[0]:.2f}"])
    print_table(
        "The time for a row, beyond start-up", ["", f"{_FEW:,} rows", f"{_MANY:,} rows", "ratio"], rows
    )
