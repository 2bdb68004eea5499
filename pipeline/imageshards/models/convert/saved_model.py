"""Loads a SavedModel in TF Hub's image convention."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from imageshards.errors import InputError
from imageshards.models.checks import OUTPUT_NAMES, settle_size
from imageshards.models.convert.network import Network

# TF Hub's first format named its signatures like this.
_SIGNATURES = ("serving_default", "image_feature_vector", "default")


def load(folder: Path, source: str, image_size: int | None, usual_size: int | None) -> Network:
    # A module in the first format keeps its inference graph under the empty set of tags.
    tags: list[str] | None = [] if (folder / "tfhub_module.pb").exists() else None
    loaded = tf.saved_model.load(str(folder), tags=tags)
    signature = next((loaded.signatures[name] for name in _SIGNATURES if name in loaded.signatures), None)
    if not callable(loaded) and signature is None:
        raise InputError(
            f"The SavedModel {source} has no __call__ and no serving_default. Export it with one of them."
        )

    traces = getattr(loaded.__call__, "concrete_functions", []) if callable(loaded) else []
    sizes = {_input_size(function, source) for function in traces or filter(None, [signature])}
    size = settle_size(sizes, image_size, usual_size, source)

    call = loaded if callable(loaded) else _as_function(signature)
    return Network(lambda images: _the_output(call(images), source), size, owner=loaded)


def _as_function(signature: Any) -> Callable[[tf.Tensor], Any]:
    if any(node.type == "VariableV2" for node in signature.graph.get_operations()):
        # TensorFlow 1's reference variables can be frozen only here, before another function wraps them.
        frozen = convert_variables_to_constants_v2(signature, lower_control_flow=False)
        structure = signature.structured_outputs
        return lambda images: tf.nest.pack_sequence_as(structure, tf.nest.flatten(frozen(images)))
    (argument,) = signature.structured_input_signature[1]
    return lambda images: signature(**{argument: images})


def _input_size(function: Any, source: str) -> int | None:
    specs = [
        spec
        for spec in tf.nest.flatten(function.structured_input_signature)
        if isinstance(spec, tf.TensorSpec)
    ]
    images = [spec for spec in specs if spec.shape.rank != 0]  # Scalars are switches, such as a momentum.
    if len(images) != 1 or not images[0].is_compatible_with(tf.TensorSpec([None, None, None, 3], tf.float32)):
        found = ", ".join(f"{spec.dtype.name} {spec.shape}" for spec in specs) or "nothing"
        raise InputError(
            f"The model {source} takes {found}, not one batch of float32 images [N, H, W, 3] in [0, 1]. "
            "Export it with that input."
        )
    batch, height, width, _ = images[0].shape.with_rank(4).as_list()
    if batch is not None:
        raise InputError(
            f"The model {source} takes only batches of {batch}. Export it with a batch size of None."
        )
    if height and width and height != width:
        raise InputError(
            f"The model {source} takes images of {width}x{height}. Export it with a square input."
        )
    return height or width


def _the_output(outputs: Any, source: str) -> tf.Tensor:
    tensors = tf.nest.flatten(outputs)
    if len(tensors) == 1:
        return tensors[0]
    names = list(outputs) if isinstance(outputs, Mapping) else []
    for name in OUTPUT_NAMES:
        if name in names:
            return outputs[name]
    raise InputError(
        f"The model {source} has {len(tensors)} outputs {sorted(names) or ''}. "
        "Export it with one, or call the embedding 'default'."
    )
