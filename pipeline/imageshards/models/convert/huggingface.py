"""Loads a repository that `download.is_built_in` accepts, with the normalisation that its makers used."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from safetensors import safe_open
from safetensors.numpy import load_file

from imageshards.errors import InputError
from imageshards.models.convert.network import InTorch, Network, TextNetwork
from imageshards.models.convert.processor import PROCESSOR_FILE, Processor
from imageshards.models.torch_files import Usage

_EPSILON = 0.001


@dataclasses.dataclass(frozen=True)
class InceptionV3:
    """Maps [N, H, W, 3] in [-1, 1] to [N, 2048], on weights with timm's and torchvision's names.

    The weights' shapes give each kernel's size and depth.
    """

    weights: Mapping[str, np.ndarray]
    # PyTorch's 3x3 average divides by nine at the border too; TensorFlow's, by the pixels that are there.
    pools_count_padding: bool

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = self._conv(x, "Conv2d_1a_3x3", stride=2, padding="VALID")
        x = self._conv(x, "Conv2d_2a_3x3", padding="VALID")
        x = _halve(self._conv(x, "Conv2d_2b_3x3"))
        x = self._conv(x, "Conv2d_3b_1x1")
        x = _halve(self._conv(x, "Conv2d_4a_3x3", padding="VALID"))
        for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
            x = self._mix(
                x, block, self._chain(x, f"{block}.branch5x5", 2), self._chain(x, f"{block}.branch3x3dbl", 3)
            )
        x = _reduce(
            x,
            self._shrink(x, "Mixed_6a.branch3x3"),
            self._shrink(self._chain(x, "Mixed_6a.branch3x3dbl", 2), "Mixed_6a.branch3x3dbl_3"),
        )
        for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
            x = self._mix(
                x, block, self._chain(x, f"{block}.branch7x7", 3), self._chain(x, f"{block}.branch7x7dbl", 5)
            )
        x = _reduce(
            x,
            self._shrink(self._chain(x, "Mixed_7a.branch3x3", 1), "Mixed_7a.branch3x3_2"),
            self._shrink(self._chain(x, "Mixed_7a.branch7x7x3", 3), "Mixed_7a.branch7x7x3_4"),
        )
        for block in ("Mixed_7b", "Mixed_7c"):
            x = self._mix(
                x, block, *self._fork(x, f"{block}.branch3x3", 1), *self._fork(x, f"{block}.branch3x3dbl", 2)
            )
        return tf.reduce_mean(x, axis=[1, 2])

    def _conv(self, x: tf.Tensor, name: str, stride: int = 1, padding: str = "SAME") -> tf.Tensor:
        """Convolution, batch normalisation folded into it, and ReLU."""
        gamma, beta, mean, variance = (
            self.weights[f"{name}.bn.{part}"].astype(np.float32)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + _EPSILON)
        kernel = self.weights[f"{name}.conv.weight"].transpose(2, 3, 1, 0) * scale
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding), beta - mean * scale))

    def _shrink(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return self._conv(x, name, stride=2, padding="VALID")

    def _chain(self, x: tf.Tensor, branch: str, length: int) -> tf.Tensor:
        for step in range(1, length + 1):
            x = self._conv(x, f"{branch}_{step}")
        return x

    def _fork(self, x: tf.Tensor, branch: str, length: int) -> list[tf.Tensor]:
        x = self._chain(x, branch, length)
        return [self._conv(x, f"{branch}_{length + 1}{side}") for side in "ab"]

    def _mix(self, x: tf.Tensor, block: str, *branches: tf.Tensor) -> tf.Tensor:
        """A block that keeps its grid: its own branches, between the 1x1 and the pooled ones."""
        if self.pools_count_padding:
            pooled = tf.nn.avg_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 1, "VALID")
        else:
            pooled = tf.nn.avg_pool2d(x, 3, 1, "SAME")
        first, last = self._conv(x, f"{block}.branch1x1"), self._conv(pooled, f"{block}.branch_pool")
        return tf.concat([first, *branches, last], axis=3)


def _halve(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "VALID")


def _reduce(x: tf.Tensor, *branches: tf.Tensor) -> tf.Tensor:
    """A block that halves its grid."""
    return tf.concat([*branches, _halve(x)], axis=3)


# What transformers assumes where config.json is silent.
_SIGLIP_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}
_ACTIVATION = "gelu_pytorch_tanh"


@dataclasses.dataclass(frozen=True)
class _SiglipTower:
    """What SigLIP's two towers share, on weights with the names that transformers gives them."""

    weights: Mapping[str, tf.Variable]  # by their names within the tower
    config: Mapping[str, Any]

    def _encode(self, x: tf.Tensor) -> tf.Tensor:
        if (activation := self.config.get("hidden_act", _ACTIVATION)) != _ACTIVATION:
            raise ValueError(f"This SigLIP model uses {activation}, and only {_ACTIVATION} is built in.")
        x += self.weights["embeddings.position_embedding.weight"]
        for number in range(self._setting("num_hidden_layers")):
            layer = f"encoder.layers.{number}"
            normal = self._norm(x, f"{layer}.layer_norm1")
            parts = (self._dense(normal, f"{layer}.self_attn.{part}_proj") for part in "qkv")
            x += self._dense(self._attend(*parts), f"{layer}.self_attn.out_proj")
            x += self._mlp(self._norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp")
        return x

    def _attend(self, *parts: tf.Tensor) -> tf.Tensor:
        heads, (_, length, width) = self._setting("num_attention_heads"), parts[0].shape
        depth = width // heads
        query, key, value = (
            tf.transpose(tf.reshape(part, [-1, part.shape[1], heads, depth]), [0, 2, 1, 3]) for part in parts
        )
        attention = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) * depth**-0.5)
        return tf.reshape(tf.transpose(attention @ value, [0, 2, 1, 3]), [-1, length, width])

    def _mlp(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return self._dense(tf.nn.gelu(self._dense(x, f"{name}.fc1"), approximate=True), f"{name}.fc2")

    def _dense(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.matmul(x, self.weights[f"{name}.weight"], transpose_b=True) + self.weights[f"{name}.bias"]

    def _norm(self, x: tf.Tensor, name: str) -> tf.Tensor:
        # In this form, OpenVINO recognises it as one operation.
        centred = x - tf.reduce_mean(x, [-1], keepdims=True)
        variance = tf.reduce_mean(centred**2, [-1], keepdims=True)
        normal = centred / tf.sqrt(variance + self._setting("layer_norm_eps"))
        return normal * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _setting(self, name: str) -> Any:
        return self.config.get(name, _SIGLIP_DEFAULTS[name])


class SiglipImageTower(_SiglipTower):
    """Maps [N, H, W, 3] in [-1, 1] to [N, D]."""

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        kernel = tf.transpose(self.weights["embeddings.patch_embedding.weight"], [2, 3, 1, 0])
        x = (
            tf.nn.conv2d(images, kernel, kernel.shape[0], "VALID")
            + self.weights["embeddings.patch_embedding.bias"]
        )
        x = tf.reshape(x, [-1, x.shape[1] * x.shape[2], x.shape[3]])
        x = self._norm(self._encode(x), "post_layernorm")
        # One learnt query attends to all of the patches.
        probe = tf.tile(self.weights["head.probe"], [tf.shape(x)[0], 1, 1])
        kernels, biases = (
            tf.split(self.weights[f"head.attention.in_proj_{n}"], 3) for n in ("weight", "bias")
        )
        parts = (
            tf.matmul(source, kernel, transpose_b=True) + bias
            for source, kernel, bias in zip((probe, x, x), kernels, biases, strict=True)
        )
        x = self._dense(self._attend(*parts), "head.attention.out_proj")[:, 0]
        return x + self._mlp(self._norm(x, "head.layernorm"), "head.mlp")


class SiglipTextTower(_SiglipTower):
    """Maps int32 tokens [N, length] to [N, D]. It was trained on padded text, and pools the last position."""

    @property
    def length(self) -> int:
        return int(self.weights["embeddings.position_embedding.weight"].shape[0])

    def __call__(self, tokens: tf.Tensor) -> tf.Tensor:
        x = self._encode(tf.gather(self.weights["embeddings.token_embedding.weight"], tokens))
        return self._dense(self._norm(x[:, -1], "final_layer_norm"), "head")


def siglip_towers(weights: Path, config: Mapping[str, Any]) -> tuple[SiglipImageTower, SiglipTextTower]:
    def under(prefix: str) -> dict[str, tf.Variable]:
        with safe_open(weights, "numpy") as file:
            return {
                name.removeprefix(prefix): tf.Variable(
                    file.get_tensor(name).astype("float32"), trainable=False
                )
                for name in file.keys()  # noqa: SIM118 - it is no mapping
                if name.startswith(prefix)
            }

    return (
        SiglipImageTower(under("vision_model."), config.get("vision_config", {})),
        SiglipTextTower(under("text_model."), config.get("text_config", {})),
    )


Features = Callable[[tf.Tensor], tf.Tensor]


def load(folder: Path, image_size: int | None) -> Network:
    config = json.loads((folder / "config.json").read_text())
    if "pretrained_cfg" in config:
        processor = Processor.of_timm(config["pretrained_cfg"])
    else:
        processor = Processor.of_transformers(json.loads((folder / PROCESSOR_FILE).read_text()))
    if not (size := image_size or processor.size):
        raise InputError(f"The model's {PROCESSOR_FILE} gives no input size. Add --image_size.")
    features: Features
    text = fingerprint = positions = None
    if "pretrained_cfg" in config:
        features = _timm(folder, config, size)
    elif config["model_type"] == "siglip":
        if size != processor.size:
            raise InputError(
                f"This SigLIP model takes {processor.size} pixels, not {size}. Drop --image_size."
            )
        features, tower = siglip_towers(folder / "model.safetensors", config)
        text = TextNetwork(tower, tower.length, folder / "spiece.model")
        fingerprint = processor.fingerprint([folder / "model.safetensors"], size)
    else:
        features, positions = _transformers(folder, size)

    def embed(images: tf.Tensor) -> tf.Tensor:
        return features((images - processor.mean) / processor.deviation)

    scale = 1 / np.array(processor.deviation)
    pooling: Any = "mean" if "pretrained_cfg" in config else "own" if text else "first"
    usage = Usage(scale.tolist(), (-scale * processor.mean).tolist(), pooling=pooling)
    is_as_in_timm = getattr(features, "pools_count_padding", True)
    in_torch = InTorch(folder, usage, positions) if is_as_in_timm else None
    return Network(
        embed, size, framing=processor.framing, text=text, fingerprint=fingerprint, in_torch=in_torch
    )


def _timm(folder: Path, config: dict[str, Any], size: int) -> Features:
    if config["architecture"] == "inception_v3":
        # Weights ported from TensorFlow get the pooling that they were trained with, not timm's.
        from_tensorflow = config["pretrained_cfg"].get("tag", "").startswith("tf_")
        return InceptionV3(load_file(folder / "model.safetensors"), pools_count_padding=not from_tensorflow)
    backbone = _backbone(folder, size)
    return lambda images: tf.reduce_mean(backbone(images, training=False), axis=[1, 2])


def _transformers(folder: Path, size: int) -> tuple[Features, np.ndarray | None]:
    backbone = _backbone(folder, size)
    class_token = 0
    positions = getattr(getattr(backbone, "embeddings", None), "interpolated_position_embeddings", None)
    return (
        lambda images: backbone(images, training=False)[:, class_token],
        None if positions is None else positions.numpy(),
    )


def _backbone(folder: Path, size: int) -> Any:
    import keras_hub

    return keras_hub.models.Backbone.from_preset(str(folder), image_shape=(size, size, 3))
