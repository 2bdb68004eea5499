"""A SavedModel that takes encoded images, for TensorFlow Serving and Vertex AI."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imageshards.images import ArrayPicture, Framing, ModelInput, classic, jpeg
from imageshards.images.decode import format_of
from imageshards.inputs.fetching import Picture
from imageshards.rows import Unusable
from imageshards.training.export.graph import Graph, tf
from imageshards.training.export.network import METADATA_FILE
from imageshards.training.folder import as_json

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
_KERNELS = {
    Image.Resampling.BICUBIC: "keyscubic",
    Image.Resampling.BILINEAR: "triangle",
    Image.Resampling.LANCZOS: "lanczos3",
}
_HEAD_BYTES, _ORIENTATION_TAG = 1 << 17, 0x0112


def _exif_orientation(data: Any) -> Any:
    """The EXIF orientation, from 1 to 8.

    TensorFlow's decoders ignore it, and most photos from a phone need it.
    """
    head = tf.io.decode_raw(tf.strings.substr(data, 0, _HEAD_BYTES), tf.uint8, fixed_length=_HEAD_BYTES)
    head = tf.cast(tf.reshape(head, [-1]), tf.int32)
    marks = [tf.equal(head[n : n - 6], byte) for n, byte in enumerate(b"Exif\0\0")]
    start = tf.argmax(tf.cast(tf.reduce_all(marks, axis=0), tf.int32), output_type=tf.int32) + 6

    def byte_at(offsets: Any) -> Any:
        return tf.gather(head, tf.clip_by_value(start + offsets, 0, _HEAD_BYTES - 1))

    little_endian = tf.equal(byte_at(0), ord("I"))

    def short_at(offsets: Any) -> Any:
        first, second = byte_at(offsets), byte_at(offsets + 1)
        return tf.where(little_endian, first + 256 * second, 256 * first + second)

    directory = short_at(tf.where(little_endian, 4, 6))  # the low half of its offset: a segment is no longer
    entries = directory + 2 + 12 * tf.range(short_at(directory))
    values = tf.where(tf.equal(short_at(entries), _ORIENTATION_TAG), short_at(entries + 8), 1)
    value = tf.reduce_max(tf.concat([values, [1]], 0))
    return tf.where(tf.equal(short_at(2), 42) & (value <= 8), value, 1)


def _upright(image: Any, turn: Any) -> Any:
    image = tf.cond(turn >= 5, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    across, down = (tf.reduce_any(tf.equal(turn, turns)) for turns in ([2, 3, 6, 7], [3, 4, 7, 8]))
    image = tf.cond(across, lambda: tf.reverse(image, [1]), lambda: image)
    return tf.cond(down, lambda: tf.reverse(image, [0]), lambda: image)


def _decode_jpeg(data: Any) -> Any:
    return tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")  # as Pillow rounds


def _decode_other(data: Any, over_white: bool) -> Any:
    # A PNG's palette or transparent colour becomes alpha only if four channels are asked for.
    image = tf.cond(
        tf.equal(tf.strings.substr(data, 0, 4), b"\x89PNG"),
        lambda: tf.io.decode_png(data, channels=4),
        lambda: tf.io.decode_image(data, expand_animations=False),
    )
    image = tf.cast(image, tf.float32)
    depth = tf.shape(image)[2]
    colours = tf.gather(image, tf.minimum(tf.range(3), depth - 1), axis=2)
    if over_white:
        alpha = tf.where(tf.equal(depth, 4), image[..., -1:] / 255, 1.0)
        colours = colours * alpha + 255 * (1 - alpha)
    return tf.ensure_shape(tf.cast(tf.round(colours), tf.uint8), [None, None, 3])


def _resized(image: Any, side: int, framing: Framing) -> Any:
    """To the size that `Framing.box` reckons with, of which only the middle square is computed."""
    own = tf.shape(image, tf.int64)[:2]
    shorter = framing.shorter_side(side)
    sides = shorter * own // tf.reduce_min(own) if framing.keeps_aspect else tf.fill([2], shorter)
    sides = tf.cast(sides, tf.float32)
    margins = (tf.round if framing.rounds_to_even else tf.floor)((sides - side) / 2)
    resized = tf.raw_ops.ScaleAndTranslate(
        images=image[tf.newaxis],
        size=[side, side],
        scale=sides / tf.cast(own, tf.float32),
        translation=-margins,
        kernel_type=_KERNELS.get(Image.Resampling(framing.resampling), "box"),
    )
    return tf.round(tf.clip_by_value(resized[0], 0, 255))


def pixels_of(data: Any, wanted: ModelInput) -> Any:
    """float32 [size, size, 3], from 0 to 255."""
    is_classic = wanted.preprocess == "classic"

    def from_jpeg() -> Any:
        return _decode_jpeg(data) if is_classic else _upright(_decode_jpeg(data), _exif_orientation(data))

    def from_other() -> Any:
        image = _decode_other(data, over_white=not is_classic)
        if wanted.preprocess != "standard":
            return image
        return _decode_jpeg(tf.io.encode_jpeg(image, quality=jpeg.QUALITY))

    image = tf.cond(tf.io.is_jpeg(data), from_jpeg, from_other)
    if not is_classic:
        return _resized(image, wanted.size, wanted.framing or Framing())
    image = tf.io.decode_jpeg(tf.io.encode_jpeg(image, quality=classic.QUALITY), channels=3)
    return tf.raw_ops.ResizeBilinear(images=image[tf.newaxis], size=[wanted.size] * 2)[0]


EXTRAS = "assets.extra"


def _named(network: Graph, outputs: Any) -> dict[str, Any]:
    """Each has a row for each image, without which Serving cannot answer `instances`."""
    names = tf.constant([name.encode(errors="backslashreplace") for name in network.trained.names])
    answer = {network.output_name: outputs, "names": tf.tile(names[tf.newaxis], [tf.shape(outputs)[0], 1])}
    if network.trained.head.task != "label":
        return answer
    best = tf.argmax(outputs, axis=1)
    return answer | {"prediction": tf.gather(names, best), "probability": tf.reduce_max(outputs, axis=1)}


def write(network: Graph, path: Path) -> None:
    pixels = tf.TensorSpec([network.input.size, network.input.size, 3], tf.float32)

    # Vertex AI decodes base64 for an input whose name ends in _bytes.
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="image_bytes")], autograph=False)
    def serve(image_bytes: Any) -> dict[str, Any]:
        images = tf.map_fn(
            lambda data: pixels_of(data, network.input), image_bytes, fn_output_signature=pixels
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
    if (kind := format_of(picture.data)) not in FORMATS:
        raise Unusable("unsupported", f"TensorFlow has no decoder for {kind}")
    return picture.data


def load(network: Graph, path: Path) -> Callable[[Picture], np.ndarray]:
    loaded = tf.saved_model.load(str(path))

    def run(picture: Picture) -> np.ndarray:
        try:
            answer = loaded.signatures["serving_default"](image_bytes=tf.constant([_encoded(picture)]))
        except tf.errors.InvalidArgumentError as error:
            raise Unusable("unsupported", "TensorFlow cannot decode this variant of its format") from error
        return np.asarray(answer[network.output_name][0])

    return run
