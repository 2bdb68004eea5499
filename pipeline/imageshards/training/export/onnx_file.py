"""An .onnx file, by the converter of the framework that prepared the model."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from imageshards.environment import import_tensorflow, require, usable_cores
from imageshards.inputs.fetching import Picture
from imageshards.models.torch_files import Usage, require_libraries
from imageshards.models.transfer import local_folder
from imageshards.training.export.network import TrainedNetwork
from imageshards.training.folder import as_json

_OPSETS = {"tensorflow": 17, "torch": 18}

onnx, onnxruntime = (require(name, "onnx", "An .onnx file") for name in ("onnx", "onnxruntime"))


def _replace_erfc(graph: Any) -> None:
    """Keras computes GELU with Erfc, which ONNX lacks and tf2onnx passes through."""
    make, nodes = onnx.helper.make_node, []
    for node in graph.node:
        if node.op_type != "Erfc":
            nodes.append(node)
            continue
        one, erf = f"{node.name}/one", f"{node.name}/erf"
        nodes += [
            make("Constant", [], [one], value_float=1.0),
            make("Erf", node.input, [erf]),
            make("Sub", [one, erf], node.output),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _session(model: Path | bytes, options: Any) -> Any:
    onnxruntime.disable_telemetry_events()
    options.intra_op_num_threads = usable_cores()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _simplified(model: Any) -> Any:
    """With constants folded and needless transposes gone. The basic level keeps to ONNX's own operators."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory(prefix="imageshards-export-") as scratch:
        options.optimized_model_filepath = f"{scratch}/simplified.onnx"
        _session(model.SerializeToString(), options)
        simplified = onnx.load(options.optimized_model_filepath)
    simplified.ClearField("opset_import")  # it lists every set that onnxruntime knows
    simplified.opset_import.extend(model.opset_import)
    return simplified


def _from_tensorflow(graph: Any) -> Any:
    """tf2onnx's steps, without its optimizers: each pass of theirs keeps two more copies of the weights."""
    tf, tf2onnx = import_tensorflow(), require("tf2onnx", "onnx", "An .onnx file")
    function = graph.on_pixels(batch_size=None)
    pixels, output = function.inputs[0].name, function.outputs[0].name
    with tf.device("/cpu:0"):
        frozen = tf2onnx.tf_loader.from_function(function, [pixels], [output])
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(frozen, name="")
        model = tf2onnx.tfonnx.process_tf_graph(
            imported,
            continue_on_error=True,
            opset=_OPSETS["tensorflow"],
            input_names=[pixels],
            output_names=[output],
            tensors_to_rename={pixels: "pixels", output: graph.output_name},
        ).make_model("imageshards")
    _replace_erfc(model.graph)
    return _simplified(model)


def _from_torch(network: TrainedNetwork) -> Any:
    require("onnxscript", "onnx", "An .onnx file")
    require_libraries(f"Exporting {network.model.source}")
    from imageshards.models.torch_network import ImageNetwork, torch

    folder, size, head = local_folder(network.model, "torch"), network.input.size, network.trained.head

    class Classifier(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = ImageNetwork(folder, size, Usage.read(folder))
            self.register_buffer("weights", torch.tensor(head.weights, dtype=torch.float32))
            self.register_buffer("bias", torch.tensor(head.bias, dtype=torch.float32))

        def forward(self, pixels: Any) -> Any:
            scores = self.network(pixels.float() / 255) @ self.weights + self.bias
            return {"label": scores.softmax(1), "labels": scores.sigmoid(), "targets": scores}[head.task]

    return torch.onnx.export(
        Classifier().eval(),
        (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
        input_names=["pixels"],
        output_names=[network.output_name],
        dynamic_shapes=({0: "batch"},),
        opset_version=_OPSETS["torch"],
        verbose=False,
    ).model_proto


def write(network: TrainedNetwork, path: Path) -> None:
    model = _from_torch(network) if network.model.from_torch else _from_tensorflow(network)
    model.metadata_props.add(key="imageshards", value=as_json(network.metadata(takes_pixels=True)))
    path.write_bytes(model.SerializeToString())


def load(network: TrainedNetwork, path: Path) -> Callable[[Picture], np.ndarray]:
    session = _session(path, onnxruntime.SessionOptions())
    return lambda picture: session.run([network.output_name], {"pixels": network.pixels_of(picture)})[0][0]
