"""Writes a network as a prepared folder: a SavedModel, its OpenVINO twin and their description."""

import dataclasses
import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from imageshards.errors import JobError
from imageshards.models.checks import TOLERANCE, checked_output, difference, trial_images
from imageshards.models.convert.network import Network, TextNetwork
from imageshards.models.convert.to_openvino import finish_folder
from imageshards.models.model import SIGLIP_TOKENIZER, TEXT_GRAPH, Model

_LARGEST_CONSTANT = 16 << 10


def export(network: Network, source: str, folder: Path) -> None:
    if network.text:
        _add_text_tower(network.text, folder)
    spec = tf.TensorSpec([None, network.size, network.size, 3], tf.float32, name="images")
    traced = tf.function(lambda images: tf.cast(network.embed(images), tf.float32), autograph=False)
    images = trial_images(network.size)
    original = traced.get_concrete_function(spec)
    expected = checked_output(lambda batch: original(tf.constant(batch)), images, source)
    if fingerprint := network.fingerprint:
        graph, module = original, tf.Module()
        module.weights = list(original.variables)
        module.__call__ = tf.function(traced.python_function, input_signature=[spec], autograph=False)
    else:
        # Frozen, every kind of source is one plain graph, which can be hashed and converted.
        graph = convert_variables_to_constants_v2(original, lower_control_flow=False)
        module, fingerprint = _with_variables(graph, spec), _fingerprint(graph)
    serve = tf.function(lambda images: {"embedding": module.__call__(images)}, [spec], autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures=serve, options=options)

    model = Model(source, str(folder), fingerprint, network.size, expected.shape[1])
    model = dataclasses.replace(model, text_tower=bool(network.text), framing=network.framing)
    if network.in_torch:
        network.in_torch.write(folder, network.size, expected[0])
        model = dataclasses.replace(model, has_torch_files=True)
    finish_folder(model, lambda: _converted(graph), images, expected)


def _add_text_tower(network: TextNetwork, folder: Path) -> None:
    import openvino as ov

    from imageshards.models.engines.text_engine import TextEngine

    spec = tf.TensorSpec([1, network.length], tf.int32, name="tokens")
    traced = tf.function(lambda tokens: network.embed(tokens), autograph=False).get_concrete_function(spec)
    converted = ov.convert_model(traced)
    ov.save_model(converted, folder / TEXT_GRAPH, compress_to_fp16=False)
    shutil.copyfile(network.tokenizer, folder / SIGLIP_TOKENIZER)

    engine, text = TextEngine(folder, threads=1), "a photo of a rose"
    expected = np.asarray(network.embed(tf.constant(engine.inputs(text)[0])))
    if not (error := difference(engine.embed([text]), expected)) <= TOLERANCE:
        raise JobError(f"On OpenVINO, the text tower's output differs from TensorFlow's by {error:.1%}.")


def _with_variables(frozen: Any, spec: tf.TensorSpec) -> tf.Module:
    """Takes the large weights out of the graph again: TensorFlow holds some twenty copies of a constant."""
    graph, weights = frozen.graph.as_graph_def(), {}
    for node in graph.node:
        if node.op == "Const" and node.attr["dtype"].type == tf.float32.as_datatype_enum:
            value = node.attr["value"].tensor
            if len(value.tensor_content) > _LARGEST_CONSTANT:
                weights[f"{node.name}:0"] = tf.Variable(tf.make_ndarray(value), trainable=False)
                value.CopyFrom(tf.make_tensor_proto(0.0))

    def embed(images: tf.Tensor) -> tf.Tensor:
        inputs = {name: weight.read_value() for name, weight in weights.items()}
        inputs[frozen.inputs[0].name] = images
        return tf.graph_util.import_graph_def(graph, inputs, [frozen.outputs[0].name])[0]

    module = tf.Module()
    module.weights = list(weights.values())
    module.__call__ = tf.function(embed, input_signature=[spec], autograph=False)
    return module


def _converted(function: Any) -> Any:
    import openvino as ov

    if function.captured_inputs:
        return ov.convert_model(function)
    return ov.convert_model(function.graph.as_graph_def(), output=function.outputs[0].name)


def _fingerprint(frozen: Any) -> str:
    """A hash of the operations, their wiring and their weights, but not of their names, which vary."""
    digests: dict[str, bytes] = {}
    for operation in frozen.graph.get_operations():  # Each comes after its inputs.
        digest = hashlib.sha256(operation.type.encode())
        for name, value in sorted(operation.node_def.attr.items()):
            if not name.startswith("_") and not value.HasField("func") and not value.list.func:
                digest.update(name.encode() + value.SerializeToString(deterministic=True))
        for tensor in operation.inputs:
            digest.update(digests.get(tensor.op.name, b"") + str(tensor.value_index).encode())
        digests[operation.name] = digest.digest()
    return digests[frozen.outputs[0].op.name].hex()[:32]
