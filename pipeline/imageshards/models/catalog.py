"""What a `--model` value means: a name, a TF Hub handle, a Hugging Face repository, a file or a folder."""

import dataclasses
import os
import re
from typing import Literal

from PIL import Image

from imageshards import storage
from imageshards.errors import InputError
from imageshards.images import Framing

NAMES = {
    "inception_v3": "https://tfhub.dev/google/imagenet/inception_v3/feature_vector/5",
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "dinov2_small": "hf://facebook/dinov2-small",
    "siglip_base": "hf://google/siglip-base-patch16-224",
}
_TFHUB = "https://tfhub.dev"
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")
_INCEPTION = re.compile(r"https?://.*/inception[-_]v3/")
# For stored folders that do not note their framing.
_FRAMINGS = {
    NAMES["resnet50"]: Framing(0.95, keeps_aspect=True, rounds_to_even=True),
    NAMES["dinov2_small"]: Framing(0.875, keeps_aspect=True),
}
_CHOICES = f"--model takes {', '.join(NAMES)}, a TF Hub handle, hf://owner/name, an .onnx file or a folder."


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a model comes from."""

    kind: Literal["tfhub", "huggingface", "folder", "onnx"]
    location: str
    # The size to use if neither the model nor the user fixes one.
    usual_size: int | None = None


def locate(source: str) -> Origin:
    """Resolve `source` without touching the network."""
    location = re.sub(r"^\w+://", lambda scheme: scheme[0].lower(), NAMES.get(source, source))
    if location.startswith(("http://", "https://", "hf://")) and is_onnx(location):
        raise InputError(f"Download {source} and its preprocessor_config.json, and name the file.")
    if page := re.fullmatch(r"https?://(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+)/?", location):
        raise InputError(f"{source} is a model's page. Give hf://{page[1]}.")
    if location.startswith(("http://", "https://")):
        # TF Hub's Inception-v3 accepts any size, and does not say which it was trained on.
        usual_size = 299 if _INCEPTION.search(location) else None
        return Origin("tfhub", _mirrored(location), usual_size)
    if location.startswith("hf://"):
        repository = location.removeprefix("hf://").rstrip("/")
        if not _REPOSITORY.fullmatch(repository):
            raise InputError(f"{source} is not of the form hf://owner/name.")
        return Origin("huggingface", repository)
    folder = storage.absolute(location)
    if is_onnx(location):
        return Origin("onnx", folder)
    if storage.is_shared(folder):
        return Origin("folder", folder.rstrip("/"))
    if os.path.isfile(folder):
        raise InputError(
            f"The model {source} is a file. Name an .onnx file, "
            "or the folder that holds saved_model.pb or config.json."
        )
    if not source or not os.path.isdir(folder):
        on_the_hub = f" If it is on Hugging Face, give hf://{source}." * bool(_REPOSITORY.fullmatch(source))
        raise InputError(f"There is no model or folder called {source!r}. {_CHOICES}{on_the_hub}")
    return Origin("folder", folder)


def is_from_huggingface(source: str) -> bool:
    return NAMES.get(source, source).startswith("hf://")


def is_onnx(source: str) -> bool:
    return source.lower().endswith(".onnx")


def known_framing(source: str) -> Framing | None:
    location = NAMES.get(source, source)
    # TF-slim evaluates on the middle 87.5% of each side, squashed.
    slim = Framing(0.875, resampling=Image.Resampling.BILINEAR.value)
    return slim if _INCEPTION.match(location) else _FRAMINGS.get(location)


def _mirrored(handle: str) -> str:
    mirror = os.environ.get("IMAGESHARDS_TFHUB_MIRROR")
    if mirror and handle.startswith(f"{_TFHUB}/"):
        return mirror.rstrip("/") + handle.removeprefix(_TFHUB)
    return handle


def alternatives(origin: Origin) -> str:
    """What else to try when `origin` cannot be downloaded."""
    if origin.kind == "tfhub":
        other = "set IMAGESHARDS_TFHUB_MIRROR"
        if _INCEPTION.match(origin.location):
            other = f"use --model hf://timm/inception_v3.tf_in1k, a port of the same weights; or {other}"
    else:
        other = "check the name, and set HF_TOKEN if the repository is private or gated"
    return (
        f"You can {other}; or run `imageshards model MODEL DIR` on a machine that can download it, "
        "copy DIR here and pass --model DIR."
    )
