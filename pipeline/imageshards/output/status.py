"""How workers tell the launcher of their progress and their failures: through files, on any runner."""

import contextlib
import json
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from imageshards import environment, storage
from imageshards.errors import Error, InputError, JobError
from imageshards.output import ownership
from imageshards.output.prefix import Prefix

_PROCESS = uuid.uuid4().hex
_lock = threading.Lock()
_done: Counter[str] = Counter()  # by folder, the rows that this process has finished
_written: dict[str, float] = {}


@dataclass(frozen=True)
class Status:
    folder: str | None = None
    seconds: float | None = None  # between a process's reports of progress. None if nobody watches
    with_launcher: bool = False  # the job must stop when the launcher does, which removes the folder
    variables: dict[str, str] = field(default_factory=environment.for_workers)
    launcher: str = _PROCESS

    def report_total(self, rows: int) -> None:
        if self.folder and self.seconds:
            storage.write(storage.join(self.folder, "total"), str(rows).encode())

    def report_done(self, rows: int, at_once: bool = False) -> None:
        if not self.folder or not self.seconds:
            return
        with _lock:
            _done[self.folder] += rows
            if at_once or time.monotonic() - _written.get(self.folder, 0) > self.seconds:
                self._check_launcher()
                _written[self.folder] = time.monotonic()
                storage.write(storage.join(self.folder, f"done-{_PROCESS}"), str(_done[self.folder]).encode())

    def progress(self) -> tuple[int, int]:
        """The rows in all, and those done. Work that a runner repeats counts twice."""
        numbers: Counter[str] = Counter()
        for entry in storage.children(self.folder) if self.folder else ():
            if (kind := entry.name.partition("-")[0]) in ("total", "done"):
                with contextlib.suppress(storage.NotFound):
                    numbers[kind] += int(storage.read(entry.path))
        return numbers["total"], min(numbers["done"], numbers["total"])

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Most runners hand an error back as the text of a traceback, so ours are written down.

        Every stage works under this, so it is also where a worker takes over its launcher's settings.
        """
        if self.launcher != _PROCESS:
            environment.from_launcher.update(self.variables)
        try:
            yield
        except Error as error:
            with contextlib.suppress(Error):
                self._check_launcher()
                if self.folder:
                    note = {"is_input": isinstance(error, InputError), "message": storage.redact(str(error))}
                    storage.write(storage.join(self.folder, "failure"), json.dumps(note).encode())
            raise

    def failure(self) -> Error | None:
        with contextlib.suppress(Error):
            if self.folder:
                note = json.loads(storage.read(storage.join(self.folder, "failure")))
                return (InputError if note["is_input"] else JobError)(note["message"])
        return None

    def _check_launcher(self) -> None:
        if self.folder and self.with_launcher and not storage.exists(storage.join(self.folder, "launcher")):
            raise JobError("The job was interrupted.")


@dataclass(frozen=True)
class Run:
    """One attempt at a prefix."""

    id: str
    prefix: Prefix
    status: Status

    def staged(self, *names: str) -> str:
        return self.prefix.staged(self.id, *names)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Wraps work at the claimed prefix, so that the launcher learns the true cause of a failure."""
        with self.status.noting_failure(), ownership.unless_overtaken(self.prefix, self.id):
            yield
