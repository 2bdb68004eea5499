"""Labelled images to shards for training. These names are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from imageshards.errors import Error, InputError, JobError

if TYPE_CHECKING:
    from imageshards.launch import run
    from imageshards.launch.transforms import Embedding, EmbedImages, ReadRows
    from imageshards.output.summary import Summary
    from imageshards.readers.arrays import Arrays, iter_arrays, load_arrays
    from imageshards.readers.embedder import Embedder
    from imageshards.readers.load_torch import load_torch
    from imageshards.readers.tf_data import load
    from imageshards.rows import Rejection, Row
    from imageshards.training.predictor import Predictor

# Imported on first use: Beam and TensorFlow take seconds.
_HOMES = {
    "run": "launch",
    "Summary": "output.summary",
    "load": "readers.tf_data",
    "load_torch": "readers.load_torch",
    "load_arrays": "readers.arrays",
    "iter_arrays": "readers.arrays",
    "Arrays": "readers.arrays",
    "Embedder": "readers.embedder",
    "Predictor": "training.predictor",
    "Rejection": "rows",
    "Row": "rows",
    "EmbedImages": "launch.transforms",
    "Embedding": "launch.transforms",
    "ReadRows": "launch.transforms",
}

__all__ = [
    "Arrays",
    "EmbedImages",
    "Embedder",
    "Embedding",
    "Error",
    "InputError",
    "JobError",
    "Predictor",
    "ReadRows",
    "Rejection",
    "Row",
    "Summary",
    "iter_arrays",
    "load",
    "load_arrays",
    "load_torch",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'imageshards' has no attribute {name!r}")
    return getattr(importlib.import_module(f"imageshards.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
