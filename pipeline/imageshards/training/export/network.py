"""A model's network with a trained head on top, and what its user must know."""

from typing import Any

import numpy as np
from PIL import Image

from imageshards.errors import InputError
from imageshards.images import Framing, ModelInput
from imageshards.inputs.fetching import Picture
from imageshards.models import Model
from imageshards.models.catalog import is_onnx
from imageshards.training.folder import Trained

METADATA_FILE = "imageshards.json"


class TrainedNetwork:
    def __init__(self, trained: Trained, model: Model) -> None:
        if is_onnx(model.source):
            raise InputError(
                f"{model.source} is an ONNX model, which export cannot start from. Serve the head "
                "with imageshards.Predictor, or make the data set with a named model, hf://owner/name or a "
                "SavedModel."
            )
        self.trained, self.model = trained, model
        self.input = model.input_for(trained.provenance.preprocess)
        self.output_name = "values" if trained.head.task == "targets" else "probabilities"

    def pixels_of(self, picture: Picture) -> np.ndarray:
        """What an exported file takes for one picture: uint8 [1, size, size, 3]."""
        pixels = picture.model_input(self.input)[np.newaxis]
        return pixels if pixels.dtype == np.uint8 else np.rint(pixels * 255).astype(np.uint8)

    def metadata(self, takes_pixels: bool) -> dict[str, Any]:
        trained = self.trained
        about = {
            "task": trained.head.task,
            "names": trained.names,
            "model": self.model.source,
            "model_fingerprint": self.model.fingerprint,
            "dataset_version": trained.dataset_version,
        }
        return about | {"input": _preparation(self.input)} if takes_pixels else about

    def names_file(self) -> bytes:
        lines = (" ".join(name.splitlines()) + "\n" for name in self.trained.names)
        return "".join(lines).encode(errors="backslashreplace")


def _preparation(wanted: ModelInput) -> dict[str, Any]:
    """How to get from an image to the pixels, for a program and in words."""
    framing, size = wanted.framing or Framing(), wanted.size
    is_classic, side = wanted.preprocess == "classic", framing.shorter_side(size)
    resampling = "bilinear" if is_classic else Image.Resampling(framing.resampling).name.lower()
    steps = [
        "Encode the image as a JPEG of quality 75 and decode it again"
        if is_classic
        else "Turn the image upright by its EXIF orientation, convert any colour profile to sRGB",
        f"resize its shorter side to {side}"
        if framing.keeps_aspect
        else f"resize all of it to {side}x{side}",
        f"with a {resampling} filter{' and no antialiasing' if is_classic else ', antialiased as in Pillow'}",
        *([f"take the middle {size}x{size}"] if framing.keeps_aspect or side != size else []),
        "and give RGB values from 0 to 255 as uint8.",
    ]
    return {
        "size": size,
        "resize_to": side,
        "keep_aspect": framing.keeps_aspect,
        "resampling": resampling,
        "antialias": not is_classic,
        "how": ", ".join(steps),
    }
