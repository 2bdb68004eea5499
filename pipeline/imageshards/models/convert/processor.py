"""Reads how a model's makers prepare its pixels, from timm's settings or transformers'."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imageshards.images import Framing

PROCESSOR_FILE = "preprocessor_config.json"


@dataclasses.dataclass(frozen=True)
class Processor:
    """A network takes `(pixels - mean) / deviation`, where the pixels are in [0, 1]."""

    mean: list[float]
    deviation: list[float]
    size: int | None
    framing: Framing | None

    @classmethod
    def of_timm(cls, settings: Mapping[str, Any]) -> "Processor":
        framing = Framing(
            fraction=settings.get("crop_pct", 0.875),
            keeps_aspect=settings.get("crop_mode") != "squash",
            resampling=Image.Resampling[settings.get("interpolation", "bicubic").upper()].value,
            rounds_to_even=True,
        )
        return cls(settings["mean"], settings["std"], settings["input_size"][-1], _if_inside(framing))

    @classmethod
    def of_transformers(cls, settings: Mapping[str, Any]) -> "Processor":
        normalizes = settings.get("do_normalize", True)
        mean, deviation = (settings["image_mean"], settings["image_std"]) if normalizes else (0, 1)
        scale = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
        mean, deviation = ((np.broadcast_to(n, 3) / round(scale, 6)).tolist() for n in (mean, deviation))
        if not (resize := settings.get("size")):
            return cls(mean, deviation, None, None)
        crops = settings.get("do_center_crop", "crop_size" in settings) and settings.get("crop_size")
        size = _side(crops or resize)
        framing = Framing(
            fraction=settings.get("crop_pct") or size / _side(resize),
            keeps_aspect="shortest_edge" in resize
            if isinstance(resize, dict)
            else bool(crops or settings.get("crop_pct")),
            resampling=Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).value,
        )
        return cls(mean, deviation, size, _if_inside(framing))

    def fingerprint(self, files: Iterable[Path], size: int) -> str:
        """The fingerprint of a network that these files define, on pixels prepared like this."""
        return fingerprint_of(files, (size, self.mean, self.deviation))


def fingerprint_of(files: Iterable[Path], settings: object) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def _side(size: int | Mapping[str, int]) -> int:
    return size if isinstance(size, int) else size.get("height") or size["shortest_edge"]


def _if_inside(framing: Framing) -> Framing | None:
    """A crop larger than the picture would need padding, which --preprocess native does not do."""
    return framing if 0 < framing.fraction <= 1 else None
