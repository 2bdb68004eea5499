"""`make bench`, or `make bench BENCH="flowers phone"` for some of the cases."""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

from benchmarks import (
    before,
    containers,
    downloads,
    formats,
    growth,
    label_files,
    lock,
    objects,
    parts,
    pools,
    quality,
    readers,
    release,
    speed,
    storages,
    training,
)
from benchmarks.bench import ROOT, Bench
from benchmarks.measure import CORES, processor

CASES = {
    case.__name__: case
    for case in (
        speed.flowers,
        speed.phone,
        speed.frameworks,
        speed.siglip,
        speed.timm,
        speed.feeding,
        speed.tiny,
        before.same_records,
        before.same_speed,
        parts.winograd,
        parts.decoders,
        parts.embedder,
        parts.shortcuts,
        parts.resizers,
        quality.quality,
        quality.saturation,
        training.training,
        training.exports,
        readers.torch_reader,
        objects.objects,
        label_files.label_files,
        containers.containers,
        speed.records,
        speed.cloud,
        storages.clients,
        downloads.urls,
        downloads.large_urls,
        downloads.flaky,
        formats.formats,
        lock.lock,
        pools.pools,
        growth.memory,
        growth.scale,
        growth.million,
        growth.requests,
        growth.report,
        speed.tune,
        speed.gpu,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}. Default: all but tune and gpu.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", default=release.COMMIT, help="a commit. Default: the last release.")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    data = Path(os.environ.get("IMAGESHARDS_TEST_DATA") or ROOT.parent / "shared/data").absolute()
    if not data.is_dir():
        parser.error("the test images are absent: set IMAGESHARDS_TEST_DATA (see docs/development.md)")
    print(f"{CORES} cores of {processor()}, the median of {args.rounds} rounds.", flush=True)
    for name in args.cases or [name for name in CASES if name not in ("tune", "gpu")]:
        with tempfile.TemporaryDirectory(prefix="imageshards-bench-") as scratch:
            bench = Bench(data, ROOT / ".bench", Path(scratch), args.rounds, args.against)
            # A case that loads a model would otherwise pass its peak memory on to the next one's jobs.
            case = multiprocessing.Process(target=CASES[name], args=(bench,))
            case.start()
            case.join()
        if case.exitcode:
            raise SystemExit(f"The case {name} failed.")


if __name__ == "__main__":
    main()
