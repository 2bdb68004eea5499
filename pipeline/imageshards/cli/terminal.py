"""What reaches the terminal: our own messages and a progress bar, and no library's chatter."""

import contextlib
import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from imageshards.counts import Watcher

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LOG_LINES = 30


def say(text: str, stream: TextIO | None = None) -> None:
    """Prints text that may hold users' names and labels, which must not drive the terminal."""
    stream = stream or sys.stdout
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # as under `| head`. The command goes on, so that its exit status is the true one
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), sys.stderr)


def set_up() -> None:
    """IMAGESHARDS_DEBUG=1 lets every library speak."""
    ours = logging.getLogger("imageshards")
    ours.handlers, ours.propagate = [_Handler()], False
    ours.setLevel(logging.INFO)
    if os.environ.get("IMAGESHARDS_DEBUG"):
        logging.basicConfig(level=logging.INFO)
        return
    # In the environment, so that worker processes are quiet too.
    for name, value in {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "GRPC_VERBOSITY": "NONE",
        "PYTHONWARNINGS": "ignore",
    }.items():
        os.environ.setdefault(name, value)
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(logging.NullHandler())


@contextlib.contextmanager
def children_muted() -> Iterator[None]:
    """Beam's worker processes print every error as a traceback, and then report it to us as well."""
    with open(os.dup(2), "w") as real, open(os.devnull, "wb") as nowhere, contextlib.redirect_stderr(real):
        os.dup2(real.fileno() if os.environ.get("IMAGESHARDS_DEBUG") else nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)


@contextlib.contextmanager
def progress_bar() -> Iterator[Watcher]:
    """A bar on a terminal; elsewhere, a plain line now and then."""
    from tqdm import tqdm

    bar: Any = None
    live, logged = sys.stderr.isatty(), time.monotonic()
    layout = "{percentage:3.0f}% |{bar}| {n:,}/{total:,} images, {rate_noinv_fmt}, {remaining} left"

    def watch(total: int, done: int) -> None:
        nonlocal bar, logged
        if not total:
            return
        if bar is None:
            file = sys.stderr if live else stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
            drawing = {"mininterval": 0, "miniters": 1}  # every report, since the next may be long in coming
            bar = tqdm(total=total, unit="", bar_format=layout, smoothing=0.1, file=file, **drawing)
            stack.enter_context(bar)
        bar.total = total  # at the end it includes the rows that were rejected as they were read
        if min(done, total) > bar.n:
            bar.update(min(done, total) - bar.n)
            if not live and (time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES or bar.n == total):
                logged = time.monotonic()
                say(re.sub(r"\|.*\| ", "", str(bar)), sys.stderr)

    with contextlib.ExitStack() as stack:
        yield watch
