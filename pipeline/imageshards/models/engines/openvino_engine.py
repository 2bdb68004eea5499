"""The CPU engine: one single-threaded OpenVINO stream a core, each on one image at a time."""

import platform
import queue
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imageshards.errors import JobError
from imageshards.models.engines import compiled, pooling, winograd
from imageshards.models.engines.base import Engine, fill
from imageshards.models.engines.nodes import ov

NO_BF16 = (
    "This processor has no bf16 instructions (AVX512-BF16 or AMX). Use a machine that has them, or a model "
    "in float32 or int8."
)


# Not a model's precision: an int8 graph computed in float32, which gives what a processor with VNNI gives.
UNSATURATED = "unsaturated int8"


def has_bf16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _settings(threads: int, streams: int, precision: str) -> dict[str, object]:
    return {
        **({"LP_TRANSFORMS_MODE": False} if precision == UNSATURATED else {}),
        # Left alone, OpenVINO computes in bf16 or f16 wherever the processor can.
        # An int8 graph carries its own quantisation, and computes the rest in float32.
        "INFERENCE_PRECISION_HINT": ov.Type.bf16 if precision == "bf16" else ov.Type.f32,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "PERFORMANCE_HINT": "THROUGHPUT",
        "NUM_STREAMS": str(streams),
        "INFERENCE_NUM_THREADS": threads,
        # Pinned, the one-thread processes of a worker would all pick the same core.
        "ENABLE_CPU_PINNING": False,
    }


def compile_network(
    network: ov.Model | Path, threads: int, streams: int, precision: str = "float32"
) -> ov.CompiledModel:
    if precision == "bf16" and not has_bf16():
        raise JobError(f"This model is in bf16. {NO_BF16}")
    settings = _settings(threads, streams, precision)
    result = ov.Core().compile_model(network, "CPU", settings)
    wanted = settings["INFERENCE_PRECISION_HINT"]
    if (chosen := result.get_property("INFERENCE_PRECISION_HINT")) != wanted:
        raise JobError(f"OpenVINO would compute in {chosen}, not {wanted}. Use --engine tensorflow.")
    return result


def _load(
    graph: Path, size: int, threads: int, precision: str, fingerprint: str | None
) -> tuple[ov.CompiledModel, object]:
    """The compiled network, and what holds its weights."""
    # Its gain is measured only on x86; on Arm, OpenVINO has other kernels. In bf16 it gains nothing.
    use_winograd = precision == "float32" and platform.machine() in ("x86_64", "AMD64")
    kept = compiled.path_for(fingerprint) if use_winograd and fingerprint else None
    if kept and (found := compiled.read(kept, _settings(threads, threads, precision))):
        return found
    network = ov.Core().read_model(graph)
    network.reshape([1, size, size, 3])
    pooling.rewrite(network)
    rewritten = use_winograd and winograd.rewrite(network)
    # Several streams would scale such a graph's weights at once, in memory that they share, and spoil them.
    result = compile_network(network, threads, 1 if precision == UNSATURATED else threads, precision)
    if kept and rewritten:
        compiled.write(kept, result)
    return result, None


class OpenVinoEngine(Engine):
    name = "openvino"

    def __init__(
        self, graph: Path, size: int, threads: int, precision: str = "float32", fingerprint: str | None = None
    ) -> None:
        """With the model's fingerprint, it uses the cache."""
        network, self._weights = _load(graph, size, threads, precision, fingerprint)
        # Two requests a stream: the next image is already queued while Python collects the last.
        self._requests: queue.SimpleQueue[ov.InferRequest] = queue.SimpleQueue()
        for _ in range(2 * threads):
            self._requests.put(request := network.create_infer_request())
        # The bindings deadlock if two threads are the first in a process to view a tensor as an array.
        request.get_input_tensor().data.fill(0)
        super().__init__(size, chunk_size=1, concurrency=2 * threads)

    def close(self) -> None:
        super().close()
        self._requests = queue.SimpleQueue()  # The requests are what keeps the weights in memory.
        self._weights = None

    def _embed(self, images: Sequence[np.ndarray]) -> np.ndarray:
        request = self._requests.get()
        try:
            fill(request.get_input_tensor().data, images)
            request.start_async()
            request.wait()
            return np.array(request.get_output_tensor().data, np.float32)
        finally:
            self._requests.put(request)
