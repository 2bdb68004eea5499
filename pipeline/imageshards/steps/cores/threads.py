"""The threads of a process that fetch and decode, and the one budget of memory that they share.

Results come back as they are ready, and work for a busy host waits without a thread, so that a slow image
or a slow host holds up no other.
"""

import functools
import queue
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
BYTES_FOR_A_CORE = 128 << 20
_THREADS_FOR_A_CORE, _MOST_THREADS = 64, 256


@dataclass(frozen=True)
class Lane:
    """Work that waits on one thing, such as the processor, a storage or a web host."""

    name: str
    width: int  # how much of it may run at once in the process


class MemoryClaim:
    """One task's claim on memory. Without a pool, it is never made to wait."""

    def __init__(self, work_queue: "WorkQueue[Any] | None" = None) -> None:
        self.work_queue = work_queue
        # Apart, so that files which wait to be decoded cannot crowd out their own decoding.
        self.held = {"files": 0, "pixels": 0}
        self.kept = 0  # what its result holds

    def for_file(self, size: int) -> None:
        if self.work_queue:
            self.work_queue.pool.reserve(self, "files", size)

    def for_pixels(self, size: int) -> None:
        if self.work_queue:
            self.work_queue.pool.reserve(self, "pixels", size)


class Pool:
    def __init__(self, cores: int) -> None:
        self.budget = BYTES_FOR_A_CORE * cores
        self.most_threads = min(_THREADS_FOR_A_CORE * cores, _MOST_THREADS)
        self.used = {"files": 0, "pixels": 0}
        self.lock = threading.Lock()
        self.room = threading.Condition(self.lock)
        self.queues: list[WorkQueue[Any]] = []
        self.running: dict[MemoryClaim, None] = {}  # the oldest first
        self._in_lane: Counter[str] = Counter()
        self._tasks: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._threads = 0

    def reserve(self, memory: MemoryClaim, kind: str, size: int) -> None:
        """Waits for room. The oldest task never does, so work always goes on."""
        assert memory.work_queue
        with self.lock:
            while self.used[kind] and self.used[kind] + size > self.budget:
                if memory.work_queue.closed:
                    raise CancelledError
                if next(iter(self.running)) is memory:
                    break
                self.room.wait()
            self.used[kind] += size
            memory.held[kind] += size

    def dispatch(self) -> None:
        """Starts what may start. The caller holds the lock."""
        for work_queue in self.queues:
            emptied = []
            for lane, waiting in work_queue.waiting.items():
                if len(self.running) >= self.most_threads or work_queue.is_full():
                    break
                while (
                    waiting
                    and self._in_lane[lane.name] < lane.width
                    and len(self.running) < self.most_threads
                ):
                    self._start(work_queue, lane, waiting.popleft())
                if not waiting:
                    emptied.append(lane)
            for lane in emptied:
                del work_queue.waiting[lane]

    def _start(self, work_queue: "WorkQueue[Any]", lane: Lane, work: Callable[[MemoryClaim], Any]) -> None:
        memory = MemoryClaim(work_queue)
        self.running[memory] = None
        self._in_lane[lane.name] += 1
        work_queue.backlog -= 1
        self._tasks.put((work_queue, lane, work, memory))
        if self._threads < len(self.running):
            # Daemons: an executor's threads are joined at exit, and one of these may be in a long download.
            threading.Thread(target=self._serve, name="imageshards-load", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        while True:
            self._run(*self._tasks.get())

    def _run(
        self,
        work_queue: "WorkQueue[Any]",
        lane: Lane,
        work: Callable[[MemoryClaim], Any],
        memory: MemoryClaim,
    ) -> None:
        result = error = None
        try:
            result = work(memory)
        except BaseException as raised:
            error = raised
        with self.lock:
            del self.running[memory]
            self._in_lane[lane.name] -= 1
            if not self._in_lane[lane.name]:
                del self._in_lane[lane.name]
            for kind, size in memory.held.items():
                self.used[kind] -= size
            if not work_queue.closed:
                self.used["files"] += memory.kept
                work_queue.done.append((result, error, memory.kept))
                work_queue.finished.notify()
            self.room.notify_all()
            self.dispatch()


@functools.cache
def _pool_for(cores: int) -> Pool:
    return Pool(cores)


_making = threading.Lock()


class WorkQueue(Generic[T]):
    """One bundle's use of the process's pool. It runs ahead of its consumer by about `depth` results."""

    def __init__(self, cores: int, depth: int) -> None:
        with _making:
            self.pool = _pool_for(cores)
        self._depth = depth
        self.waiting: dict[Lane, deque[Callable[[MemoryClaim], T]]] = {}
        self.done: deque[tuple[Any, BaseException | None, int]] = deque()
        self.finished = threading.Condition(self.pool.lock)
        self.backlog = self.open = 0  # tasks not started, and tasks whose results were not taken
        self.closed = False
        with self.pool.lock:
            self.pool.queues.append(self)

    def is_full(self) -> bool:
        return len(self.done) >= (1 if self.pool.used["files"] > self.pool.budget else self._depth)

    def is_held_up(self) -> bool:
        """Whether threads are idle only because the lanes of the waiting work are full."""
        return not self.done and len(self.pool.running) < self.pool.most_threads

    def submit(self, lane: Lane, work: Callable[[MemoryClaim], T]) -> None:
        with self.pool.lock:
            self.waiting.setdefault(lane, deque()).append(work)
            self.backlog += 1
            self.open += 1
            self.pool.dispatch()

    def take(self) -> T:
        """Waits for any result."""
        with self.pool.lock:
            self.finished.wait_for(lambda: self.done)
            result, error, size = self.done.popleft()
            self.open -= 1
            self.pool.used["files"] -= size
            self.pool.room.notify_all()
            self.pool.dispatch()
        if error:
            raise error
        return result

    def close(self) -> None:
        with self.pool.lock:
            self.closed = True
            self.pool.queues.remove(self)
            self.pool.used["files"] -= sum(size for _, _, size in self.done)
            self.done.clear()
            self.pool.room.notify_all()
            self.pool.dispatch()
