"""How memory and time grow with the number of images."""

import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.bench import Bench
from benchmarks.measure import Cost, print_table, run

_IMAGES = "--records=image"


def memory(bench: Bench) -> None:
    rows = []
    for records in ("embedding", "both"):
        ours = bench.ours(bench.flowers, f"--model={bench.model('int8')}", f"--records={records}")
        few, many = ours(700).peak_gb, ours(7000).peak_gb
        rows.append([f"--records {records}", f"{few:.2f} GB", f"{many:.2f} GB", f"{many / few:.2f}"])
    print_table("Peak memory, Inception-v3 in int8", ["", "700 images", "7,000 images", "ratio"], rows)


def small_images(bench: Bench, count: int) -> Path:
    """A manifest of JPEGs of 32 by 32 pixels: hard links to a thousand, to spare the disk."""
    folder = bench.cache / "small"
    if (manifest := folder / f"{count}.csv").exists():
        return manifest
    random = np.random.default_rng(0)
    for batch in range(count // 1000):
        if not (images := folder / str(batch)).exists():
            images.mkdir(parents=True)
            for number in range(1000):
                if batch:
                    (images / f"{number}.jpg").hardlink_to(folder / f"0/{number}.jpg")
                else:
                    colours = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
                    colours.resize((32, 32)).save(images / f"{number}.jpg")
    with manifest.open("w") as file:
        file.writelines(f"{row // 1000}/{row % 1000}.jpg,class{row % 5}\n" for row in range(count))
    return manifest


def _run(manifest: object, output: object, *flags: str) -> Cost:
    command = ["-m", "imageshards", "run", f"--input_path={manifest}", f"--output_path={output}", *flags]
    return run(command)


def _print_costs(title: str, costs: Mapping[tuple[str, int], Sequence[Cost]]) -> None:
    """Medians. The first entry's time for a row is the unit."""
    medians = {key: statistics.median(cost.seconds for cost in each) for key, each in costs.items()}
    unit, rows = next(seconds / count for (_, count), seconds in medians.items()), []
    for (name, count), seconds in medians.items():
        peak = max(cost.peak_gb for cost in costs[name, count])
        rows.append(
            [name, f"{count:,}", f"{seconds:.1f} s", f"{seconds / count / unit:.2f}", f"{peak:.2f} GB"]
        )
    print_table(title, ["", "rows", "time", "time per row", "peak memory"], rows)


def scale(bench: Bench) -> None:
    few, more = small_images(bench, 100_000), small_images(bench, 101_000)
    costs = defaultdict(list)
    _run(few, bench.output(), _IMAGES)  # brings the files into the system's cache
    for _ in range(bench.rounds):
        costs["fresh", 100_000].append(_run(few, output := bench.output(), _IMAGES))
        costs["an update with no change", 100_000].append(_run(few, output, _IMAGES))
        costs["an update with 1% more rows", 101_000].append(_run(more, output, _IMAGES))
    _print_costs("Small images, as image records", costs)


def million(bench: Bench) -> None:
    count, output = 1_000_000, bench.output()
    manifest, more = small_images(bench, count), small_images(bench, count + count // 100)
    additions = more.with_name("additions.csv")
    additions.write_text("".join(more.read_text().splitlines(keepends=True)[count:]))

    def files() -> dict[int, int]:
        """By inode and time, which a file keeps when it is moved."""
        found = (path.stat() for path in output.parent.rglob("*") if path.is_file())
        return {hash((status.st_ino, status.st_mtime_ns)): status.st_size for status in found}

    steps: dict[str, list[object]] = {
        "a fresh run": [manifest],
        "an update with no change": [manifest],
        "--append of 1%": [additions, "--append"],
    }
    rows, first = [], None
    for name, (path, *flags) in steps.items():
        before, cost = files(), _run(path, output, _IMAGES, *map(str, flags))
        written = sum(size for file, size in files().items() if file not in before)
        first = first or (cost.seconds, written)
        time = f"{cost.seconds:.1f} s ({cost.seconds / first[0]:.2f})"
        rows.append(
            [name, time, f"{written / 1e6:,.1f} MB ({written / first[1]:.3f})", f"{cost.peak_gb:.2f} GB"]
        )
    print_table("A million small images, from one run each", ["", "time", "new files", "peak memory"], rows)


def requests(bench: Bench) -> None:
    """Counts those that each further image adds, on the storage emulator."""
    from imageshards import storage

    images, few, many = small_images(bench, 1000).parent, 400, 1200
    counted: dict[str, list[Counter[str]]] = defaultdict(list)
    with bench.bucket() as (folder, proxy):
        for row in range(many * 101 // 100):
            storage.copy(f"{images}/0/{row % 1000}.jpg", f"{folder}/images/{row}.jpg")
        for count in (few, many):
            for name, listed in (("fresh", count), ("an update with 1% more rows", count * 101 // 100)):
                lines = (f"images/{row}.jpg,a\n" for row in range(listed))
                storage.write(f"{folder}/all.csv", "".join(lines).encode())
                proxy.requests.clear()
                _run(f"{folder}/all.csv", f"{folder}/{count}/train", f"--model={bench.model('tiny')}")
                counted[name].append(Counter(_kind(*request) for request in proxy.requests))
    kinds = "reads", "writes and listings", "deletes"
    rows = [
        [name, *(f"{(b[k] - a[k]) / (many - few):.3f}" for k in kinds)] for name, (a, b) in counted.items()
    ]
    print_table("Requests to Cloud Storage for an image", ["", *kinds], rows)


def _kind(method: str, path: str) -> str:
    """As Cloud Storage prices them."""
    is_read = method == "GET" and "/o/" in path
    return "reads" if is_read else "deletes" if method == "DELETE" else "writes and listings"


def report(bench: Bench) -> None:
    subprocess.run([sys.executable, "-m", "benchmarks.report_faults"], check=True)
    subprocess.run([sys.executable, "-m", "benchmarks.report_scale", f"--rounds={bench.rounds}"], check=True)
