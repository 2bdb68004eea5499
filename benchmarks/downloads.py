"""Beside img2dataset: images from URLs into WebDataset shards of 256 pixels."""

import contextlib
import random
import socketserver
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, job
from benchmarks.img2dataset import PEER, SHRINKING, peer, url_list, whole, written
from benchmarks.measure import CORES, Cost, print_race, print_table, race

_LATENCY, _SLOW_SECONDS = 0.05, 3
_CONNECTIONS = 64
FLAGS = ["--records=image", "--output_format=webdataset", "--resize=256", "--allow_private_hosts"]
FLAGS += [f"--connections_per_host={_CONNECTIONS}"]
Urls = Callable[[int], list[str]]


class _Server(socketserver.ThreadingTCPServer):
    """Serves /N.jpg. It is as bare as it can be, since it shares the cores with the contenders."""

    daemon_threads, request_queue_size = True, 1024

    def __init__(self, images: Sequence[Path], failing: float, slow_one_in: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.images = [image.read_bytes() for image in images]
        self.failing, self.slow_one_in, self.dice = failing, slow_one_in, random.Random(0)


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        while request := self.rfile.readline():
            while self.rfile.readline().strip():
                pass
            number, dice = request.split()[1][1:].removesuffix(b".jpg"), self.server.dice
            is_slow = self.server.slow_one_in and int(number or 1) % self.server.slow_one_in == 0
            time.sleep(_SLOW_SECONDS if is_slow else _LATENCY)
            status = dice.choice([503, 429, None]) if dice.random() < self.server.failing else 200
            if not status:
                return
            body = self.server.images[int(number or 0) % len(self.server.images)] if status == 200 else b""
            self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))


@contextlib.contextmanager
def serving(images: Sequence[Path], failing: float = 0, slow_one_in: int = 0) -> Iterator[Urls]:
    with _Server(images, failing, slow_one_in) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda count: [f"http://127.0.0.1:{server.server_address[1]}/{n}.jpg" for n in range(count)]
        server.shutdown()


def _ours(bench: Bench, urls: Urls, *more: str) -> Callable[[int], Cost]:
    return lambda count: job(url_list(bench, urls(count)), bench.output(), *FLAGS, *more)


def _peer(bench: Bench, urls: Urls, retries: int = 0) -> Callable[[int], Cost]:
    return partial(peer, bench, urls, thread_count=_CONNECTIONS // CORES, retries=retries, **SHRINKING)


def _race(bench: Bench, what: str, images: Sequence[Path], count: int) -> None:
    with serving(images) as urls:
        contenders = {PEER: _peer(bench, urls), "imageshards": _ours(bench, urls)}
        speeds = race({name: whole(bench, one) for name, one in contenders.items()}, count, bench.rounds)
    title = f"{count:,} URLs of {what}, {_LATENCY * 1000:.0f} ms latency, {_CONNECTIONS} connections"
    print_race(title, speeds, against=PEER)


def urls(bench: Bench) -> None:
    _race(bench, "flower photos", bench.flowers, 14_000)


def large_urls(bench: Bench) -> None:
    _race(bench, "phone photos", bench.phone_photos, 256)


def flaky(bench: Bench) -> None:
    count, rows = 1000, []
    with serving(bench.flowers, failing=0.1) as urls:
        peers = {f"{PEER} --retries {n}": _peer(bench, urls, n) for n in (0, 3)}
        for name, contender in {**peers, "imageshards": _ours(bench, urls)}.items():
            seconds = contender(count).seconds
            rows.append([name, f"{written(bench):,}", f"{seconds:.1f} s"])
    title = f"{count:,} URLs, with a tenth of the requests failing (503, 429 or no reply)"
    print_table(title, ["", "images recovered", "whole job"], rows)
