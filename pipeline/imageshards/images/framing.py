"""Which part of a picture a model sees."""

import math
from dataclasses import dataclass

from PIL import Image

Size = tuple[int, int]
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Framing:
    """A resize and then a centre crop. By default the whole picture is squashed to the model's square."""

    fraction: float = 1  # of the resized picture's shorter side, that the crop keeps
    keeps_aspect: bool = False
    resampling: int = Image.Resampling.BICUBIC.value
    # Where the margins cannot be equal, torchvision rounds the first to even, and transformers rounds down.
    rounds_to_even: bool = False

    def shorter_side(self, side: int) -> int:
        """The shorter side of the resized picture, for a model of this `side`."""
        return math.floor(side / self.fraction + 1e-6)

    def box(self, picture: Size, side: int) -> Box:
        """What a model of this `side` sees, as shares of the picture: left, top, right, bottom."""
        shorter = self.shorter_side(side)
        width, height = (shorter * n // min(picture) if self.keeps_aspect else shorter for n in picture)
        rounded = round if self.rounds_to_even else math.floor
        left, top = rounded((width - side) / 2), rounded((height - side) / 2)
        return left / width, top / height, (left + side) / width, (top + side) / height
