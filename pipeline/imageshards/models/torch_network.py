"""A prepared folder's network, built by timm or transformers. Nothing here knows a family of models."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imageshards.environment import require
from imageshards.errors import InputError
from imageshards.models.model import TORCH_FOLDER
from imageshards.models.torch_files import CONFIG, Usage

torch = require("torch", "torch", "This model")


def is_timm(repository: Path) -> bool:
    return "pretrained_cfg" in json.loads((repository / CONFIG).read_bytes())


def _timm_model(repository: Path, size: int) -> Any:
    import timm

    own = json.loads((repository / CONFIG).read_bytes())["pretrained_cfg"]
    resized = {"img_size": size} if own.get("fixed_input_size") else {}
    return timm.create_model(f"local-dir:{repository}", pretrained=True, num_classes=0, **resized)


@contextlib.contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """transformers would list the weights of the classifier that we leave out."""
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _transformers_model(repository: Path) -> tuple[Any, bool]:
    """The model, and whether its pooler is trained. Weights that the files lack would be random numbers."""
    import transformers

    with _quietly(transformers.logging):
        model, loading = transformers.AutoModel.from_pretrained(
            repository, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    missing = set(loading["missing_keys"])
    if needed := [name for name in missing if not name.startswith("pooler.") and "mask_token" not in name]:
        raise InputError(f"The model's files lack {len(needed)} of its weights, such as {min(needed)}.")
    return model, not any(name.startswith("pooler.") for name in missing)


def projected(features: Any) -> Any:
    """What `get_image_features` or `get_text_features` gives, as a tensor."""
    return getattr(features, "pooler_output", features)


class ImageNetwork(torch.nn.Module):  # type: ignore[name-defined]
    """Maps float32 [N, size, size, 3] in [0, 1] to float32 [N, D]."""

    def __init__(self, folder: Path, size: int, usage: Usage) -> None:
        super().__init__()
        repository, self._usage = folder / TORCH_FOLDER, usage
        self._is_timm = is_timm(repository)
        if self._is_timm:
            self.body = _timm_model(repository, size)
        else:
            self.body, self._has_pooler = _transformers_model(repository)
            self._has_class_token = any("cls_token" in name for name in self.body.state_dict())
        self.register_buffer("scale", torch.tensor(usage.scale))
        self.register_buffer("shift", torch.tensor(usage.shift))
        self.computes_in = torch.float32
        self.eval().requires_grad_(False)

    def compute_in(self, dtype: Any) -> None:
        self.computes_in = dtype
        self.body.to(dtype)

    def forward(self, images: Any) -> Any:
        pixels = (images.flip(3) if self._usage.takes_bgr else images) * self.scale + self.shift
        embed = self._by_timm if self._is_timm else self._by_transformers
        return embed(pixels.permute(0, 3, 1, 2).to(self.computes_in)).float()

    def _by_timm(self, pixels: Any) -> Any:
        if self._usage.pooling == "mean":
            return self.body.forward_features(pixels).mean((2, 3))
        return self.body(pixels)

    def _by_transformers(self, pixels: Any) -> Any:
        if hasattr(self.body, "get_image_features"):
            return projected(self.body.get_image_features(pixel_values=pixels))
        output = self.body(pixel_values=pixels)
        pooled, last = getattr(output, "pooler_output", None), output.last_hidden_state
        if self._usage.pooling == "own" and self._has_pooler and pooled is not None:
            return pooled.flatten(1)
        if last.ndim == 4:
            return last.mean((2, 3))
        return last[:, 0] if self._has_class_token else last.mean(1)
