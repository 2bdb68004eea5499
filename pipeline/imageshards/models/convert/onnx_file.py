"""Prepares an .onnx file. OpenVINO reads it, and the layout and normalisation go into the graph."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from imageshards.errors import InputError
from imageshards.models.checks import OUTPUT_NAMES, checked_output, settle_size, trial_images
from imageshards.models.convert.processor import PROCESSOR_FILE, Processor
from imageshards.models.engines.openvino_engine import OpenVinoEngine
from imageshards.models.model import OPENVINO_GRAPH, Model, ModelFolder

_METADATA = ("image_mean", "image_std", "do_normalize", "do_rescale", "rescale_factor")


def export(file: Path, source: str, image_size: int | None, folder: Path) -> None:
    """`file` is alone in its folder with its external weights and its preprocessor_config.json."""
    network = ov.Core().read_model(file)
    channels_first, own_size = _layout(network, source)
    kind = network.input().get_element_type()
    processor = _processor(network, file, source)
    size = settle_size({own_size}, image_size, processor.size, source)
    network.reshape([1, 3, size, size] if channels_first else [1, size, size, 3])

    images = ops.parameter([1, size, size, 3], np.float32, name="images")
    mean, deviation = (np.array([[[values]]], np.float32) for values in (processor.mean, processor.deviation))
    pixels = (images - mean) / deviation
    if channels_first:
        pixels = ops.transpose(pixels, np.array([0, 3, 1, 2]))
    pixels = ops.convert(pixels if kind.is_real() else ops.round(pixels), kind)
    vector = _the_output(network, source).get_node().input_value(0)
    for consumer in network.input().get_target_inputs():
        consumer.replace_source_output(pixels.output(0))
    if list(vector.get_partial_shape())[2:] in ([1], [1, 1]):  # as global pooling leaves it
        vector = ops.reshape(vector, np.array([1, -1]), False)
    prepared = ov.Model([ops.convert(vector, np.float32)], [images])
    prepared.input().get_tensor().set_names({"images"})
    prepared.output().get_tensor().set_names({"embedding"})
    ov.save_model(prepared, folder / OPENVINO_GRAPH, compress_to_fp16=False)

    engine = OpenVinoEngine(folder / OPENVINO_GRAPH, size, threads=1)
    output = checked_output(lambda batch: engine.submit(list(batch)).result(), trial_images(size), source)
    fingerprint = processor.fingerprint(
        sorted({*file.parent.iterdir()} - {file.with_name(PROCESSOR_FILE)}), size
    )
    model = Model(source, str(folder), fingerprint, size, output.shape[1], framing=processor.framing)
    ModelFolder.of_local(model).write()


def _layout(network: ov.Model, source: str) -> tuple[bool, int | None]:
    """Whether the channels come first, and the images' side unless that is left open."""
    match [[n.get_length() if n.is_static else None for n in x.get_partial_shape()] for x in network.inputs]:
        case [[batch, *_]] if batch not in (1, None):
            problem = f"only batches of {batch}. Export it with a batch size of 1, or an open one"
        case [[_, 3, height, width]] | [[_, height, width, 3]] if height and width and height != width:
            problem = f"images of {width}x{height}. Export it with a square input"
        case [[_, 3, height, width]]:
            return True, height or width
        case [[_, height, width, 3]]:
            return False, height or width
        case _:
            found = ", ".join(f"{x.get_any_name()} {x.get_partial_shape()}" for x in network.inputs)
            problem = f"{found}. Export it with one input of RGB images: [N, 3, H, W] or [N, H, W, 3]"
    raise InputError(f"The model {source} takes {problem}.")


def _processor(network: ov.Model, file: Path, source: str) -> Processor:
    try:
        settings = {
            name: json.loads(network.get_rt_info(["framework", name]).astype(str))
            for name in _METADATA
            if network.has_rt_info(["framework", name])
        }
        if (beside := file.with_name(PROCESSOR_FILE)).exists():
            settings |= json.loads(beside.read_bytes())
        if network.input().get_element_type() == ov.Type.u8:
            settings |= {"do_normalize": False, "do_rescale": False}
        return Processor.of_transformers(settings)
    except (KeyError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"Cannot tell how {source} wants its pixels normalised ({problem}). Put a {PROCESSOR_FILE} "
            'beside it, such as {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}, '
            'or {"do_normalize": false} for pixels in [0, 1].'
        ) from error


def _the_output(network: ov.Model, source: str) -> Any:
    named = [output for name in OUTPUT_NAMES for output in network.outputs if name in output.get_names()]
    if len(network.outputs) > 1 and not named:
        raise InputError(
            f"The model {source} has the outputs {', '.join(x.get_any_name() for x in network.outputs)}. "
            "Export it with one, or call the embedding 'embedding'."
        )
    return (named or network.outputs)[0]
