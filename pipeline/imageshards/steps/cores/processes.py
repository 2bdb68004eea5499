"""Helpers: a process for each core, for work that one interpreter's lock would hold up.

They are not `multiprocessing`'s, which would fork the caller or import its main module again. Nor are they an
executor's, such as loky's: a call there must wait for its slowest download, while a task here takes more rows
meanwhile. docs/development.md has the figures.
"""

import contextlib
import gc
import importlib
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from imageshards import environment
from imageshards.blocks import In, Out, Task
from imageshards.errors import Error, InputError, JobError

# What a task in a helper says. It is sent its maker, a list of values each time that it asks, and then None.
ASKS, RESULT, FINISHED, FAILED = range(4)
_MOST_DESCRIPTORS = 16
_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    # Without these, glibc gives each image's memory back to the system, at up to a fifth of the time.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Helper:
    """One helper process.

    It runs each task on a thread of its own, since a worker may run several bundles at once.
    """

    def __init__(self, module: str) -> None:
        self.tasks = 0
        self._socket, theirs = socket.socketpair()
        for end in self._socket, theirs:  # a library may have set a default timeout
            end.setblocking(True)
        self._lock = threading.Lock()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - `stop` closes it
        path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), module],
                env={**_SETTINGS, **environment.from_launcher, **os.environ, **path},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the job, which then stops its helpers
            )

    def start_task(self, make: Callable[..., Task[Any, Any]], descriptors: Sequence[int]) -> Connection:
        """The helper calls `make` with its copies of the descriptors."""
        ours, theirs = Pipe()
        with self.watched(), self._lock, theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), *descriptors])
            if not self._socket.recv(1):  # until it has them, macOS needs ours to stay open
                raise EOFError
        with self.watched():
            ours.send(make)
        return ours

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Turns a failure to talk to the helper into an error that says why it died."""
        try:
            yield
        except (EOFError, OSError) as error:
            raise self._death() from error

    def _death(self) -> JobError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        if (status := self.process.returncode) == -signal.SIGKILL:
            cause = "was killed, most likely for lack of memory. A lower --processes needs less"
        else:
            self._output.seek(0)
            last_words = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
            cause = ": ".join([f"ended with status {status}" if status else "does not answer", *last_words])
        return JobError(f"One of the job's processes {cause}. Finished work is kept for the next run.")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._socket.close()
        self._output.close()


class Helpers:
    """The helpers that one process has started for one job. They end with that process, if not before."""

    def __init__(self) -> None:
        self.started: list[Helper] = []
        self._borrowers, self._lock = 0, threading.RLock()

    def start(self, count: int, module: str) -> None:
        """Starts helpers until there are `count`. Each imports `module` at once, to be ready for work."""
        with self._lock:
            self.started = [helper for helper in self.started if helper.process.poll() is None]
            try:
                while len(self.started) < count:
                    self.started.append(Helper(module))
            except OSError as error:
                advice = "With --processes 1 none is needed."
                raise JobError(f"Cannot start a process: {error}. {advice}") from error

    def borrow(self) -> list[Helper]:
        """A bundle's share of them, the least busy ones. No bundle waits for another's."""
        with self._lock:
            self._borrowers += 1
            share = max(1, len(self.started) // self._borrowers)
            borrowed = sorted(self.started, key=lambda helper: helper.tasks)[:share]
            for helper in borrowed:
                helper.tasks += 1
            return borrowed

    def give_back(self, borrowed: Sequence[Helper]) -> None:
        with self._lock:
            self._borrowers -= 1
            for helper in borrowed:
                helper.tasks -= 1


_by_job: dict[str, Helpers] = {}


def helpers_of(job: str) -> Helpers:
    return _by_job.setdefault(job, Helpers())


def stop_helpers(job: str) -> None:
    for helper in _by_job.pop(job, Helpers()).started:
        helper.stop()


class ProcessTask(Task[In, Out]):
    """A task that helpers share. Each runs a task of its own, and asks for `together` values at a time."""

    def __init__(self, helpers: Helpers, together: int) -> None:
        self._lender, self._together = helpers, together
        self.helpers = helpers.borrow()
        self._connections: list[Connection] = []
        self._working: dict[Connection, int] = {}
        self._own: list[deque[In]] = [deque() for _ in self.helpers]
        self._shared: deque[In] = deque()
        self._asking: deque[int] = deque()

    def start_in(self, helper: Helper, number: int) -> Connection:
        """Calls `start_task` of the helper, which has that number among those of this task."""
        raise NotImplementedError

    def owner(self, value: In) -> int | None:
        """The number of the helper that must get it, or None for the first that asks."""
        return None

    def belong_together(self, value: In, following: In) -> bool:
        return False

    def take(self, values: Iterable[In]) -> Iterator[Out]:
        for number in range(len(self._connections), len(self.helpers)):
            self._connections.append(self.start_in(self.helpers[number], number))
            self._working[self._connections[number]] = number
        for value in values:
            owner = self.owner(value)
            (self._shared if owner is None else self._own[owner]).append(value)
        yield from self._listen(0)
        self._answer(is_ending=False)
        # Some wait here, so that a helper which is behind does not keep the others idle at once.
        while max(map(len, (self._shared, *self._own))) > 16 * self._together:
            yield from self._listen(None)
            self._answer(is_ending=False)

    def finish(self) -> Iterator[Out]:
        while self._working:
            self._answer(is_ending=True)
            yield from self._listen(None)

    def close(self) -> None:
        self._lender.give_back(self.helpers)
        for connection in self._connections:
            connection.close()

    def _listen(self, seconds: float | None) -> Iterator[Out]:
        ready: Any = wait(list(self._working), seconds)
        for connection in ready:
            number = self._working[connection]
            while connection in self._working and connection.poll():
                with self.helpers[number].watched():
                    kind, value = connection.recv()
                if kind == RESULT:
                    yield value
                elif kind == ASKS:
                    self._asking.append(number)
                elif kind == FAILED:
                    raise value
                else:
                    del self._working[connection]

    def _answer(self, is_ending: bool) -> None:
        for _ in range(len(self._asking)):
            number = self._asking.popleft()
            waiting = self._own[number] or self._shared
            values = [waiting.popleft() for _ in range(min(self._together, len(waiting)))]
            while waiting and self.belong_together(values[-1], waiting[0]):
                values.append(waiting.popleft())
            if values or is_ending:
                with self.helpers[number].watched():
                    self._connections[number].send(values or None)
            else:
                self._asking.append(number)


def for_another_process(error: Exception) -> Exception:
    """The same message, in a type that is sure to be pickled."""
    if isinstance(error, Error):
        return (InputError if isinstance(error, InputError) else JobError)(str(error))
    return RuntimeError("".join(traceback.format_exception(error)))


def _receive(connection: Connection, inbox: queue.SimpleQueue[bytes]) -> None:
    """Always reads, so that the two sides never both wait to write."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(connection.recv_bytes())
    inbox.put(b"")  # the task is abandoned, and unpickling this ends it


def _replies(task: Task[Any, Any], inbox: queue.SimpleQueue[bytes]) -> Iterator[tuple[int, Any]]:
    yield ASKS, None
    while True:
        try:
            values = pickle.loads(inbox.get(timeout=0.01))
        except queue.Empty:  # its downloads go on meanwhile
            values = ()
        if values is None:
            break
        yield from ((RESULT, result) for result in task.take(values))
        if values:
            yield ASKS, None
    yield from ((RESULT, result) for result in task.finish())
    yield FINISHED, None


def _run_task(descriptor: int, *others: int) -> None:
    connection, inbox = Connection(descriptor), queue.SimpleQueue[bytes]()
    threading.Thread(target=_receive, args=(connection, inbox), daemon=True).start()
    try:
        with contextlib.closing(pickle.loads(inbox.get())(*others)) as task:
            for reply in _replies(task, inbox):
                connection.send(reply)
    except Exception as error:
        with contextlib.suppress(OSError):
            connection.send((FAILED, for_another_process(error)))


def main(descriptor: str, module: str) -> None:
    gc.set_threshold(200_000)  # descriptions of rows are many, and have no cycles
    importlib.import_module(module)
    with contextlib.suppress(OSError), socket.socket(fileno=int(descriptor)) as job:
        while descriptors := socket.recv_fds(job, 1, _MOST_DESCRIPTORS)[1]:
            job.sendall(b".")
            threading.Thread(target=_run_task, args=descriptors, daemon=True).start()
    os._exit(0)  # the job is gone, even if it was killed


if __name__ == "__main__":
    main(*sys.argv[1:])
