"""The working tree beside an earlier commit, for changes that must alter neither records nor speed."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import downloads, release
from benchmarks.bench import INCEPTION, ROOT, Bench, job
from benchmarks.growth import small_images
from benchmarks.img2dataset import url_list
from benchmarks.measure import print_table, run

_FORMATS = ("tfrecord", "parquet", "webdataset")
_ANNOTATED = ("coco-tiny", "yolo-seg-crops", "voc-masks", "csv-buses", "semantic-membrane")
# One process runs all of a side's jobs. Each makes or updates the data set that its name starts with.
_RUN_ALL = """
import json, pathlib, shutil, sys, imageshards
for name, flags in json.loads(sys.argv[2]):
    folder = pathlib.Path(sys.argv[1], name.split()[0])
    imageshards.run(output_path=folder / "d", **flags)
    shutil.copytree(folder, folder.with_name("after " + name), ignore=shutil.ignore_patterns("versions"))
"""
Flags = dict[str, Any]


def _sides(bench: Bench) -> dict[str, Path]:
    return {bench.against: release.folder(bench.against), "tree": ROOT / "pipeline"}


def _model(bench: Bench, source: object) -> str:
    """The earlier side prepares it, since it may not be able to open a later side's folder."""
    folder = bench.cache / f"{bench.against}-{Path(str(source)).name}"
    if not (folder / "imageshards.json").exists():
        run(
            ["-m", "imageshards", "model", source, folder], {"PYTHONPATH": str(release.folder(bench.against))}
        )
    return str(folder)


def _jobs(bench: Bench) -> Iterator[tuple[str, Flags]]:
    data, images = bench.data, {"records": "image"}
    few, more = (str(bench.manifest(bench.flowers, count)) for count in (60, 70))
    (edits := bench.scratch / "edits.csv").write_text(
        f"image_uri,action,label\n{Path(few).parent}/1.jpg,drop,\n{Path(few).parent}/2.jpg,label,4\n"
    )
    for kind in _FORMATS:
        both = {
            "model": _model(bench, bench.saved_model("save_tiny_model")),
            "records": "both",
            "output_format": kind,
        }
        split = {"split": "60/20/20", "stratify": True, "resize": 64, **both}
        yield f"{kind} first", {"input_path": few, **split}
        yield f"{kind} appended", {"input_path": more, "append": True}
        yield f"{kind} edited", {"input_path": more, "edits": str(edits), "num_shards": 2, **split}
        for name in _ANNOTATED[_FORMATS.index(kind) :: 3]:
            yield name, {"input_path": f"{data}/annotated/{name}", "resize": 128, "output_format": kind}
    yield "crops", {"input_path": f"{data}/annotated/yolo-cones", "objects": "crops", **images}
    yield "folders", {"input_path": f"{data}/flowers/photos", "resize": 32, "resize_mode": "crop", **images}
    yield "unusual", {"input_path": f"{data}/formats", "resize": 64, "max_failure_ratio": 1, **images}
    yield "arrays", {"input_path": f"{data}/mnist", "image_encoding": "raw", "split": "90/10", **images}


def _contents(folder: Path) -> dict[str, bytes]:
    """The shards, and the lists beside them."""
    lists = [path for path in (folder / "_d").glob("*") if path.suffix in (".csv", ".txt")]
    return {path.name: path.read_bytes() for path in (*folder.glob("d-*"), *lists)}


def same_records(bench: Bench) -> None:
    jobs, sides = list(_jobs(bench)), _sides(bench)
    for side, source in sides.items():
        run(["-c", _RUN_ALL, bench.scratch / "out", json.dumps(jobs)], {"PYTHONPATH": str(source)})
        (bench.scratch / "out").rename(bench.scratch / side)
    rows = []
    for name, _ in jobs:
        old, new = (_contents(bench.scratch / side / f"after {name}") for side in sides)
        differing = [file for file in sorted(old | new) if old.get(file) != new.get(file)]
        rows.append([name, str(len(new)), ", ".join(differing)])
    print_table(f"Byte for byte against {bench.against}", ["job", "files", "that differ"], rows)
    if any(row[-1] for row in rows):
        raise SystemExit(1)


def same_speed(bench: Bench) -> None:
    """The jobs of `flowers`, `formats`, `urls` and `million`, whole, with the two sides in turns."""
    million, more = small_images(bench, 1_000_000), small_images(bench, 1_010_000)
    additions = more.with_name("additions.csv")
    additions.write_text("".join(more.read_text().splitlines(keepends=True)[1_000_000:]))
    images, photos = "--records=image", bench.manifest(bench.flowers, 7000)
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with downloads.serving(bench.flowers) as urls:
        series: list[dict[str, list[Any]]] = [
            {
                "300 photos, Inception-v3": [
                    bench.manifest(bench.flowers, 300),
                    f"--model={_model(bench, INCEPTION)}",
                ]
            },
            *({f"7,000 photos as {kind}": [photos, images, f"--output_format={kind}"]} for kind in _FORMATS),
            {"7,000 URLs": [url_list(bench, urls(7000)), *downloads.FLAGS]},
            {
                "a million small images": [million, images],
                "an update with no change": [million, images],
                "--append of 1%": [additions, "--append"],
            },
        ]
        for steps in series * bench.rounds:
            for side, source in _sides(bench).items():
                output = bench.output()
                for name, (path, *flags) in steps.items():
                    seconds[name][side].append(job(path, output, *flags, source=source).seconds)
    rows = []
    for name, sides in seconds.items():
        old, new = map(statistics.median, sides.values())
        spreads = (f"{statistics.median(s):.1f} s ({min(s):.1f} to {max(s):.1f})" for s in sides.values())
        rows.append([name, *spreads, f"{new / old:.2f}"])
    print_table("Whole jobs", ["", *_sides(bench), "ratio"], rows)
