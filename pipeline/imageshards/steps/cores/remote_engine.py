"""Lets a helper process use the engine of the process that started it. Pixels cross in shared memory.

A channel is a socket and a piece of memory. The helper fills the memory and says how many images it holds,
and the answer is their embeddings.
"""

import contextlib
import mmap
import os
import queue
import tempfile
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import BinaryIO

import numpy as np

from imageshards.models import Engine
from imageshards.steps.cores.processes import for_another_process

_CHANNELS = 2  # one is filled while the engine has the other
_IMAGES = 32  # in a channel


def _memory_file() -> BinaryIO:
    """A file in memory.

    It has no name, so a killed job leaves nothing, and a container's small /dev/shm is no limit.
    """
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("imageshards-pixels"), "r+b")
    return tempfile.TemporaryFile()


def _serve(engine: Engine, size: int, connection: Connection, memory: mmap.mmap) -> None:
    with connection, contextlib.suppress(EOFError, OSError):  # the helper's task has ended
        while True:
            count, dtype = connection.recv()
            try:
                answer: object = engine.submit(
                    list(np.ndarray((count, size, size, 3), dtype, memory))
                ).result()
            except Exception as error:
                answer = for_another_process(error)
            connection.send(answer)


@contextlib.contextmanager
def channels_to(engine: Engine, size: int) -> Iterator[list[int]]:
    """The descriptors that a `RemoteEngine` takes. They are served until it has closed its copies."""
    with contextlib.ExitStack() as stack:
        descriptors = []
        for _ in range(_CHANNELS):
            (ours, theirs), file = Pipe(), stack.enter_context(_memory_file())
            file.truncate(_IMAGES * size * size * 3 * 4)  # room for floats. Unused pages cost nothing
            serving = engine, size, ours, mmap.mmap(file.fileno(), 0)
            threading.Thread(target=_serve, args=serving, name="imageshards-serve", daemon=True).start()
            descriptors += [stack.enter_context(theirs).fileno(), file.fileno()]
        yield descriptors


class RemoteEngine(Engine):
    """The images of a chunk must be of one type, as those of a job are."""

    name = "remote"

    def __init__(self, size: int, descriptors: Sequence[int]) -> None:
        super().__init__(size, _IMAGES, _CHANNELS)
        self._channels: queue.SimpleQueue[tuple[Connection, mmap.mmap]] = queue.SimpleQueue()
        for socket, file in zip(descriptors[::2], descriptors[1::2], strict=True):
            self._channels.put((Connection(socket), mmap.mmap(file, 0)))
            os.close(file)

    def close(self) -> None:
        super().close()
        while not self._channels.empty():
            self._channels.get()[0].close()

    def _embed(self, images: Sequence[np.ndarray]) -> np.ndarray:
        connection, memory = channel = self._channels.get()
        try:
            memory.seek(0)
            for image in images:
                memory.write(np.ascontiguousarray(image).data)
            connection.send((len(images), images[0].dtype.name))
            answer = connection.recv()
        finally:
            self._channels.put(channel)
        if isinstance(answer, Exception):
            raise answer
        return answer
