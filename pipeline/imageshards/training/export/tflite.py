"""A .tflite file in built-in operations alone, so that any LiteRT runs it."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from imageshards.environment import usable_cores
from imageshards.inputs.fetching import Picture
from imageshards.training.export.graph import Graph, tf
from imageshards.training.export.network import METADATA_FILE
from imageshards.training.folder import as_json


def write(network: Graph, path: Path) -> None:
    function = network.on_pixels(batch_size=1)
    module = tf.Module()
    module.weights = list(function.variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, saved := f"{path}.saved", signatures=function, options=options)
    path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(saved).convert())
    # By LiteRT's convention, the files that go with a model are a zip archive at its end.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), network.names_file())
        archive.writestr(zipfile.ZipInfo(METADATA_FILE), as_json(network.metadata(takes_pixels=True)))


def load(network: Graph, path: Path) -> Callable[[Picture], np.ndarray]:
    run = tf.lite.Interpreter(str(path), num_threads=usable_cores()).get_signature_runner()
    return lambda picture: run(pixels=network.pixels_of(picture))[network.output_name][0]
