"""A SavedModel that takes encoded images, for TensorFlow Serving and Vertex AI."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from imageshards.images.decode import format_of
from imageshards.images.pictures import ArrayPicture
from imageshards.inputs.fetching import Picture
from imageshards.rows import Unusable
from imageshards.training.export import decoding
from imageshards.training.export.network import METADATA_FILE, Network, tf
from imageshards.training.folder import as_json

EXTRAS = "assets.extra"


def _named(network: Network, outputs: Any) -> dict[str, Any]:
    """Each has a row for each image, without which Serving cannot answer `instances`."""
    names = tf.constant([name.encode(errors="backslashreplace") for name in network.trained.names])
    answer = {network.output_name: outputs, "names": tf.tile(names[tf.newaxis], [tf.shape(outputs)[0], 1])}
    if network.trained.head.task != "label":
        return answer
    best = tf.argmax(outputs, axis=1)
    return answer | {"prediction": tf.gather(names, best), "probability": tf.reduce_max(outputs, axis=1)}


def write(network: Network, path: Path) -> None:
    pixels = tf.TensorSpec([network.input.size, network.input.size, 3], tf.float32)

    # Vertex AI decodes base64 for an input whose name ends in _bytes.
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="image_bytes")], autograph=False)
    def serve(image_bytes: Any) -> dict[str, Any]:
        images = tf.map_fn(
            lambda data: decoding.pixels_of(data, network.input), image_bytes, fn_output_signature=pixels
        )
        return _named(network, network.outputs(images))

    module = tf.Module()
    module.weights = list(serve.get_concrete_function().variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures=serve, options=options)
    (path / EXTRAS).mkdir()
    (path / EXTRAS / METADATA_FILE).write_bytes(as_json(network.metadata(takes_pixels=False)))
    (path / EXTRAS / "labels.txt").write_bytes(network.names_file())


def _encoded(picture: Picture) -> bytes:
    if isinstance(picture, ArrayPicture):
        picture.image().save(file := io.BytesIO(), "PNG")
        return file.getvalue()
    if (kind := format_of(picture.data)) not in decoding.FORMATS:
        raise Unusable("unsupported", f"TensorFlow has no decoder for {kind}")
    return picture.data


def load(network: Network, path: Path) -> Callable[[Picture], np.ndarray]:
    loaded = tf.saved_model.load(str(path))

    def run(picture: Picture) -> np.ndarray:
        try:
            answer = loaded.signatures["serving_default"](image_bytes=tf.constant([_encoded(picture)]))
        except tf.errors.InvalidArgumentError as error:
            raise Unusable("unsupported", "TensorFlow cannot decode this variant of its format") from error
        return np.asarray(answer[network.output_name][0])

    return run
