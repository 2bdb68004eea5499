"""Gives a prepared folder its OpenVINO graph, if the network converts and then gives the same embeddings."""

import dataclasses
import errno
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from imageshards.models.checks import TOLERANCE, difference, reason
from imageshards.models.model import OPENVINO_FOLDER, OPENVINO_GRAPH, Model, ModelFolder


def finish_folder(model: Model, convert: Callable[[], Any], images: np.ndarray, expected: np.ndarray) -> None:
    # Should the converter take this process down, this description stands.
    ModelFolder.of_local(dataclasses.replace(model, openvino_problem="its converter crashed.")).write()
    if problem := _add_graph(model, convert, images, expected):
        shutil.rmtree(Path(model.folder, OPENVINO_FOLDER), ignore_errors=True)
    ModelFolder.of_local(dataclasses.replace(model, openvino_problem=problem)).write()


def check_room(folder: Path) -> None:
    """A full disk is not the model's fault, so it must not be recorded as such."""
    if shutil.disk_usage(folder).free < 2**20:
        raise OSError(errno.ENOSPC, "No space left in the model cache")


def _add_graph(
    model: Model, convert: Callable[[], Any], images: np.ndarray, expected: np.ndarray
) -> str | None:
    """Runs the result as a worker would. Returns what went wrong, if anything."""
    graph = Path(model.folder, OPENVINO_GRAPH)
    try:
        from imageshards.models.engines.openvino_engine import OpenVinoEngine, ov

        network = convert()
        network.input().get_tensor().set_names({"images"})
        network.output().get_tensor().set_names({"embedding"})
        ov.save_model(network, graph, compress_to_fp16=False)
        engine = OpenVinoEngine(graph, images.shape[1], threads=1)
        actual = engine.submit(list(images)).result()
        engine.close()
    except Exception as error:
        check_room(Path(model.folder))
        return f"the conversion failed: {reason(error)}"
    if not (gap := difference(actual, expected)) <= TOLERANCE:
        return f"its output differs from {'PyTorch' if model.from_torch else 'TensorFlow'}'s by {gap:.1%}."
    return None
