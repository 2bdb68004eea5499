"""`--model FILE.onnx`, against onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from imageshards import InputError, models
from imageshards.images import Framing

MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
SETTINGS = {"image_mean": MEAN, "image_std": DEVIATION}


def save(path, shape, kind=TensorProto.FLOAT, outputs=("y",), metadata=None, beside=None, seed=0, **saving):
    """A convolution and a global mean, which leaves [N, 64, 1, 1]."""
    kernel = np.random.default_rng(seed).normal(0, 0.1, (64, 3, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node(
            "Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2] if shape[3] == 3 else [0, 1, 2, 3]
        ),
        helper.make_node("Conv", ["planes", "kernel"], ["grid"]),
        helper.make_node("Relu", ["grid"], ["last_hidden_state"]),
        helper.make_node("GlobalAveragePool", ["last_hidden_state"], [outputs[-1]]),
    ]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    inputs = [helper.make_tensor_value_info("x", kind, shape)]
    graph = helper.make_graph(nodes, "tiny", inputs, results, [numpy_helper.from_array(kernel, "kernel")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {name: json.dumps(value) for name, value in (metadata or {}).items()})
    onnx.save(model, path, **saving)
    if beside is not None:
        path.with_name("preprocessor_config.json").write_text(json.dumps(beside))
    return str(path)


def onnxruntimes(path, batch):
    session = onnxruntime.InferenceSession(path)
    return np.concatenate([session.run(None, {"x": image[None]})[-1] for image in batch])[:, :, 0, 0]


def normalised(images):
    return np.float32((np.array(images) / 255 - MEAN) / DEVIATION)


def test_channels_first_with_the_settings_and_weights_beside_it(empty_cache, tmp_path, images, embed):
    crop = {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": {"height": 32, "width": 32}}
    external = {"save_as_external_data": True, "location": "m.onnx.data"}
    outputs = ("last_hidden_state", "pooler_output")
    path = save(tmp_path / "m.onnx", ["n", 3, "h", "w"], outputs=outputs, beside=SETTINGS | crop, **external)
    model = models.prepare(path)
    assert (model.size, model.dimension) == (32, 64)
    assert model.input_for("native").framing == Framing(0.8, keeps_aspect=True, resampling=2)
    expected = onnxruntimes(path, normalised(images).transpose(0, 3, 1, 2))
    np.testing.assert_allclose(embed(model, images), expected, atol=1e-5)
    with pytest.raises(InputError, match="only OpenVINO"):
        models.prepare(path, engine="tensorflow")

    (tmp_path / "m.onnx.data").unlink()
    save(tmp_path / "m.onnx", ["n", 3, "h", "w"], outputs=outputs, seed=1, **external)
    assert models.prepare(path).fingerprint != model.fingerprint


def test_channels_last_with_the_settings_in_the_file(empty_cache, tmp_path, images, embed):
    path = save(tmp_path / "m.onnx", [1, 32, 32, 3], metadata=SETTINGS)
    model = models.prepare(path)
    np.testing.assert_allclose(embed(model, images), onnxruntimes(path, normalised(images)), atol=1e-5)
    with pytest.raises(InputError, match="does not say which resize and crop"):
        model.input_for("native")


def test_a_model_that_takes_bytes_needs_no_settings(empty_cache, tmp_path, images, embed):
    path = save(tmp_path / "m.onnx", ["n", 32, 32, 3], TensorProto.UINT8)
    np.testing.assert_allclose(
        embed(models.prepare(path), images), onnxruntimes(path, images), rtol=1e-4, atol=1e-3
    )


@pytest.mark.parametrize(
    ("shape", "more", "message"),
    [
        ([1, 3, 32, 32], {"beside": None}, "image_mean' is missing.*preprocessor_config.json"),
        (["n", 3, "h", "w"], {}, "--image_size"),
        ([8, 3, 32, 32], {}, "only batches of 8"),
        ([1, 3, 32, 48], {}, "48x32"),
        ([1, 3, 32, 32], {"outputs": ("grid", "y")}, "outputs grid, y"),
        ([1, 3, 32, 32], {"save_as_external_data": True, "location": "other.bin"}, "external weights"),
    ],
)
def test_what_the_file_leaves_open_is_refused(empty_cache, tmp_path, shape, more, message):
    with pytest.raises(InputError, match=message):
        models.prepare(save(tmp_path / "m.onnx", shape, **{"beside": SETTINGS} | more))
