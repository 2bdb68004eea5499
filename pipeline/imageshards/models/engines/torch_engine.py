"""Runs a model on PyTorch: on every GPU of the machine, or else on the CPU."""

import contextlib
import copy
import queue
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imageshards.environment import usable_cores
from imageshards.errors import JobError
from imageshards.models.checks import TOLERANCE, difference, trial_images
from imageshards.models.engines.base import Engine, FullPrecision, OtherEmbeddings, fill
from imageshards.models.torch_files import Usage
from imageshards.models.torch_network import ImageNetwork, torch

_CPU_CHUNK, _GPU_CHUNK = 8, 256
_LANES_ON_A_GPU = 2  # one copies while the other computes


def _precisions() -> tuple[str, str]:
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision


def _set_precisions(names: tuple[str, str]) -> None:
    torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision = names


_full_precision = FullPrecision(_precisions, _set_precisions, ("ieee", "ieee"))


class _Lane:
    """What one thread needs to use one device."""

    def __init__(self, network: Any, device: Any, shape: tuple[int, ...]) -> None:
        self._network, self._device = network, device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._staging = torch.empty(shape, dtype=torch.uint8, pin_memory=self._stream is not None)

    def _on_the_device(self, images: Sequence[np.ndarray]) -> Any:
        """float32 in [0, 1]. Bytes are a quarter as much to copy, so they are scaled there."""
        if any(image.dtype != np.uint8 for image in images):
            fill(floats := np.empty((len(images), *images[0].shape), np.float32), images)
            return torch.from_numpy(floats).to(self._device)
        staged = self._staging[: len(images)]
        # One call, without the interpreter's lock. PyTorch warns of an array that is read-only.
        torch.stack([torch.from_numpy(np.require(image, None, ["C", "W"])) for image in images], out=staged)
        return staged.to(self._device, non_blocking=True) / 255

    def embed(self, images: Sequence[np.ndarray]) -> np.ndarray:
        stream = contextlib.nullcontext() if self._stream is None else torch.cuda.stream(self._stream)
        with _full_precision, torch.inference_mode(), stream:
            return np.asarray(self._network(self._on_the_device(images)).cpu())


class TorchEngine(Engine):
    name = "torch"

    def __init__(self, folder: Path, size: int, threads: int, precision: str = "float32") -> None:
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        devices = [torch.device("cuda", number) for number in range(count)] or [torch.device("cpu")]
        if not count and threads < usable_cores():  # a worker that shares its machine
            torch.set_num_threads(threads)
        chunk, lanes = (_GPU_CHUNK, _LANES_ON_A_GPU) if count else (_CPU_CHUNK, 1)
        super().__init__(size, chunk, lanes * len(devices))
        usage = Usage.read(folder)
        first = ImageNetwork(folder, size, usage).to(memory_format=torch.channels_last)
        self._lanes: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        for device, network in zip(
            devices, [first, *(copy.deepcopy(first) for _ in devices[1:])], strict=True
        ):
            network.to(device)
            _settle(device)
            _check(_Lane(network, device, (1, *self._shape)), size, usage)
            network.compute_in(torch.float16 if precision == "fp16" else torch.float32)
            _settle(device)
            for _ in range(lanes):
                self._lanes.put(_Lane(network, device, (chunk, *self._shape)))

    def close(self) -> None:
        super().close()
        self._lanes = queue.SimpleQueue()

    def _embed(self, images: Sequence[np.ndarray]) -> np.ndarray:
        lane = self._lanes.get()
        try:
            return lane.embed(images)
        except torch.OutOfMemoryError as error:
            if len(images) == 1:
                raise JobError(
                    "The GPU has no memory for even one image. Is another program using it?"
                ) from error
        finally:
            self._lanes.put(lane)
        half = len(images) // 2
        self._chunk_size = min(self._chunk_size, half)
        return np.concatenate([self._embed(images[:half]), self._embed(images[half:])])


def _settle(device: Any) -> None:
    """A lane's stream would not wait for the one that moves the weights."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _check(lane: _Lane, size: int, usage: Usage) -> None:
    """The libraries build the network anew each time, and may have changed since it was prepared."""
    gap = difference(lane.embed(list(trial_images(size)[:1]))[0], np.array(usage.trial))
    if not gap <= TOLERANCE:
        raise OtherEmbeddings(f"On PyTorch, the model's embeddings differ by {gap:.1%} from its own.")
