"""Our helpers beside loky's executor, each loading the images of the same job."""

import contextlib
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

from more_itertools import chunked

from benchmarks.bench import Bench
from benchmarks.downloads import FLAGS, serving
from benchmarks.img2dataset import url_list
from benchmarks.measure import CORES, print_table, run

_FEW, _MANY = 400, 7400  # the first is enough to start the processes
_ROWS_IN_A_CALL = 256  # as many as make one part


def _process(work: Any, items: list[Any]) -> list[Any]:
    with contextlib.closing(work.chain(1, None)) as chain:
        return [*chain.take(items), *chain.finish()]


class _OnLoky:
    """In the place of `SharedWork`. A call must return its results, so it waits for its last download."""

    def __init__(self, work: Any, *_: object) -> None:
        from joblib.externals.loky import get_reusable_executor

        web = work.settings.loader.web
        work = work.for_helper(replace(web, connections=web.connections // CORES))
        self._submit = partial(get_reusable_executor(CORES).submit, _process, work)
        self._pending: set[Future[list[Any]]] = set()

    def _results(self, most_pending: int) -> Iterator[Any]:
        while len(self._pending) > most_pending:
            done, self._pending = wait(self._pending, return_when=FIRST_COMPLETED)
            yield from (saved for call in done for saved in call.result())

    def take(self, items: Iterable[Any]) -> Iterator[Any]:
        self._pending.update(map(self._submit, chunked(items, _ROWS_IN_A_CALL)))
        return self._results(4 * CORES)

    def finish(self) -> Iterator[Any]:
        return self._results(0)

    def close(self) -> None:
        pass


def pools(bench: Bench) -> None:
    def rate(module: str, manifest: Callable[[int], object]) -> float:
        def seconds(count: int) -> float:
            paths = f"--input_path={manifest(count)}", f"--output_path={bench.output()}"
            return run(["-m", module, "run", *paths, *FLAGS]).seconds

        return (_MANY - _FEW) / (seconds(_MANY) - seconds(_FEW))

    rows = []
    with serving(bench.flowers) as even, serving(bench.flowers, slow_one_in=200) as uneven:
        inputs: dict[str, Callable[[int], object]] = {
            "files": partial(bench.manifest, bench.flowers),
            "URLs": lambda count: url_list(bench, even(count)),
            "URLs, of which one in 200 takes 3 s": lambda count: url_list(bench, uneven(count)),
        }
        for name, manifest in inputs.items():
            rounds = [(rate("imageshards", manifest), rate(__name__, manifest)) for _ in range(bench.rounds)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            rows.append([name, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}"])
    print_table("Images a second, with --resize 256", ["", "helpers", "loky", "ratio"], rows)


if __name__ == "__main__":
    from imageshards.cli.main import main

    with mock.patch("imageshards.steps.process.SharedWork", _OnLoky):
        sys.exit(main())
