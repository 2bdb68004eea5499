"""The form that every kind of source is loaded into."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file, save_file

from imageshards.images import Framing
from imageshards.models.torch_files import Usage, copy_repository


@dataclasses.dataclass(frozen=True)
class TextNetwork:
    """`embed` maps int32 tokens [N, length] to [N, D]."""

    embed: Callable[[tf.Tensor], tf.Tensor]
    length: int
    tokenizer: Path  # a SentencePiece model


@dataclasses.dataclass(frozen=True)
class InTorch:
    """How PyTorch gets the same embeddings from a repository's files."""

    repository: Path
    usage: Usage
    # DINOv2's position embeddings at this size. transformers would interpolate them with another filter.
    positions: np.ndarray | None = None

    def write(self, folder: Path, size: int, trial: np.ndarray) -> None:
        config, *_, weights = copy_repository(self.repository, folder)
        dataclasses.replace(self.usage, trial=trial.tolist()).write(folder)
        if self.positions is not None:
            config.write_text(json.dumps(json.loads(config.read_bytes()) | {"image_size": size}))
            tensors = load_file(weights)
            (name,) = (name for name in tensors if name.endswith("embeddings.position_embeddings"))
            save_file(tensors | {name: self.positions}, weights, {"format": "pt"})


@dataclasses.dataclass(frozen=True)
class Network:
    """`embed` maps float32 [N, size, size, 3] in [0, 1] to [N, D], in TensorFlow operations."""

    embed: Callable[[tf.Tensor], tf.Tensor]
    size: int
    # A loaded signature holds its variables only weakly, so what owns them must stay alive.
    owner: object = None
    framing: Framing | None = None
    text: TextNetwork | None = None
    # Set for a network that is exported with its variables. Freezing takes ten times their size in memory.
    fingerprint: str | None = None
    in_torch: InTorch | None = None
