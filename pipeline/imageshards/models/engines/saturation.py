"""Whether this processor's int8 arithmetic saturates, as that of x86 does without VNNI."""

import functools

import numpy as np

from imageshards.models.engines.nodes import ops, ov
from imageshards.models.engines.openvino_engine import compile_network

_CHANNELS = 64


@functools.cache
def int8_saturates() -> bool:
    """Tried on one convolution of the largest values, since OpenVINO does not say which kernels it uses."""
    pixels = ops.parameter([1, _CHANNELS, 4, 4], np.float32)
    low, high = np.float32(0), np.float32(1)
    quantised = ops.fake_quantize(pixels, low, high, low, high, 256)
    weights = ops.convert(ops.constant(np.full((_CHANNELS, _CHANNELS, 1, 1), 127, np.int8)), np.float32)
    ones = ops.multiply(weights, np.full((_CHANNELS, 1, 1, 1), 1 / 127, np.float32))
    sums = ops.convolution(quantised, ones, [1, 1], [0, 0], [0, 0], [1, 1])
    request = compile_network(ov.Model([sums], [pixels]), 1, 1, "int8").create_infer_request()
    result = request.infer(np.ones((1, _CHANNELS, 4, 4), np.float32))[0]
    return not np.allclose(result, _CHANNELS, rtol=0.01)
