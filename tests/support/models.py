"""Models on seeded weights, and a stand-in for TF Hub. They show plumbing and speed, not quality."""

import contextlib
import dataclasses
import io
import os
import tarfile
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

INCEPTION = "hf://timm/inception_v3.tv_in1k"
TINY_SIZE = 32
TINY_DIMENSION = 16


def save_function(
    folder: str | Path, function: Callable[[Any], Any], size: int | None, variables: Any = ()
) -> str:
    """Save a function of images as TF Hub's models are saved: `__call__`, and `serving_default` too."""
    import tensorflow as tf

    spec = tf.TensorSpec([None, size, size, 3], tf.float32, name="inputs")
    module = tf.Module()
    module.weights = list(variables)
    module.__call__ = tf.function(lambda inputs: function(inputs), input_signature=[spec], autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.__call__)
    return str(folder)


def save_tiny_model(folder: str | Path, seed: int = 0, size: int | None = TINY_SIZE) -> str:
    """Two convolutions from 32x32 images to 16 numbers. With `size=None` it takes any multiple of 16."""
    import tensorflow as tf

    random = np.random.default_rng(seed)
    shapes = [(3, 3, 3, 8), (3, 3, 8, 8), (4 * 4 * 8, TINY_DIMENSION)]
    first, second, dense = weights = [tf.Variable(_he_normal(random, shape)) for shape in shapes]

    def embed(images: Any) -> Any:
        # tanh and a 4x4 grid, not ReLU and a global mean, which would point all embeddings the same way.
        x = tf.tanh(tf.nn.conv2d(images * 2 - 1, first, 2, "SAME"))
        x = tf.tanh(tf.nn.conv2d(x, second, 2, "SAME"))
        cell = (size or tf.shape(images)[1]) // 16
        grid = tf.reduce_mean(tf.reshape(x, [-1, 4, cell, 4, cell, 8]), axis=[2, 4])
        return tf.reshape(grid, [-1, 4 * 4 * 8]) @ dense

    return save_function(folder, embed, size, weights)


def save_seeded_inception(folder: str | Path, seed: int = 0, size: int | None = 299) -> str:
    """The real Inception-v3 graph, at its real cost. With `size=None` its input is open, as on TF Hub."""
    import keras

    network = keras.applications.InceptionV3(
        weights=None, include_top=False, pooling="avg", input_shape=(size, size, 3)
    )
    random = np.random.default_rng(seed)
    for layer in network.layers:
        if isinstance(layer, keras.layers.Conv2D):
            kernel = _he_normal(random, tuple(layer.kernel.shape))
            layer.kernel.assign(kernel)
        elif isinstance(layer, keras.layers.BatchNormalization):  # An engine would drop a bias of zero.
            layer.beta.assign(random.normal(0, 0.01, layer.beta.shape))
    variables = [variable.value for variable in network.variables]
    return save_function(folder, lambda images: network(images * 2 - 1, training=False), size, variables)


def save_like_tf_hub(folder: str | Path) -> str:
    """A small network exported as TF Hub's Inception-v3 is: its input size is open, its batch normalisation
    is fused and has no gamma, and `__call__` has a trace for training too, with a scalar momentum."""
    import tensorflow as tf

    random = np.random.default_rng(0)
    module = tf.Module()
    module.kernel = tf.Variable(_he_normal(random, (3, 3, 3, 8)))
    module.beta, module.mean, module.variance = (
        tf.Variable(random.uniform(0.5, 1.5, 8).astype(np.float32)) for _ in range(3)
    )

    @tf.function(autograph=False)
    def call(inputs: Any, training: bool = False, batch_norm_momentum: Any = 0.99) -> Any:
        x, mean, *_ = tf.raw_ops.FusedBatchNormV3(
            x=tf.nn.conv2d(inputs * 2 - 1, module.kernel, 2, "VALID"),
            scale=tf.ones(8),
            offset=module.beta,
            mean=[] if training else module.mean,
            variance=[] if training else module.variance,
            epsilon=0.001,
            is_training=training,
        )
        if training:
            module.mean.assign_sub((module.mean - mean) * (1 - batch_norm_momentum))
        return tf.squeeze(tf.reduce_mean(tf.nn.relu(x), [1, 2], keepdims=True), [1, 2])

    for training in (True, False):
        call.get_concrete_function(tf.TensorSpec([None, None, None, 3]), training, tf.TensorSpec([]))
    module.__call__ = call
    tf.saved_model.save(module, str(folder), signatures={})
    return str(folder)


def _he_normal(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / np.prod(shape[:-1])))


@dataclasses.dataclass
class Hub:
    """A running stand-in. Every path under `url` is the model, so `url` also serves as a mirror."""

    url: str
    requests: list[str] = dataclasses.field(default_factory=list)
    status: int = 200
    # Statuses for the next requests, before `status` holds.
    failures: list[int] = dataclasses.field(default_factory=list)
    # While this is clear, a download stops half way.
    flowing: threading.Event = dataclasses.field(default_factory=threading.Event)

    @property
    def handle(self) -> str:
        return f"{self.url}/publisher/model/1"

    @property
    def environment(self) -> dict[str, str]:
        """Points `inception_v3`, and every other tfhub.dev handle, here."""
        return {"IMAGESHARDS_TFHUB_MIRROR": self.url}


@contextlib.contextmanager
def serve_as_hub(folder: str | Path) -> Iterator[Hub]:
    """Serve a SavedModel folder from loopback, as the .tar.gz that TF Hub would send."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(Path(folder, name), name)
    body = packed.getvalue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            hub.requests.append(self.path)
            if (status := hub.failures.pop(0) if hub.failures else hub.status) != 200:
                self.send_error(status)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2])
                hub.flowing.wait()
                self.wfile.write(body[len(body) // 2 :])

        def do_HEAD(self) -> None:
            self.send_error(405 if hub.status == 200 else hub.status)

        def log_message(self, *arguments: Any) -> None:
            """Keep the test output clean."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub = Hub(f"http://127.0.0.1:{server.server_port}")
        hub.flowing.set()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.flowing.set()
            server.shutdown()


def prepare_or_skip(source: str) -> Any:
    """A model from its hub. Only "not served here" skips the test: any other failure fails it."""
    import pytest

    from imageshards import models

    try:
        return models.prepare(source, engine="openvino")
    except models.ModelUnavailable as error:
        if error.status not in (403, 404):
            raise
        pytest.skip(error.cause)
