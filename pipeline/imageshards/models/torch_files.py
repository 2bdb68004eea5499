"""The part of a prepared folder that PyTorch runs: a repository's own files, and how we use them."""

import dataclasses
import importlib.util
import json
import shutil
from pathlib import Path
from typing import Literal

from imageshards.environment import missing_extra
from imageshards.errors import InputError
from imageshards.models.model import TORCH_FOLDER

CONFIG, WEIGHTS, WEIGHTS_INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_USAGE = "usage.json"


def missing_library() -> str | None:
    """A library of the extra `torch` that is not installed. Importing them to find out takes seconds."""
    return next((n for n in ("torch", "timm", "transformers") if not importlib.util.find_spec(n)), None)


def require_libraries(purpose: str) -> None:
    if name := missing_library():
        raise missing_extra(name, "torch", purpose)


def no_weights(place: str) -> InputError:
    return InputError(
        f"{place} has no {WEIGHTS}. Weights in other forms can run code as they load, so they are not used. "
        "Save the model as safetensors with its library, and name that folder."
    )


def weight_files(repository: Path) -> list[str]:
    """The names of the files of weights. A large model has several, and an index of them."""
    if (repository / WEIGHTS).exists():
        return [WEIGHTS]
    names = json.loads((repository / WEIGHTS_INDEX).read_bytes())["weight_map"].values()
    return [WEIGHTS_INDEX, *sorted({Path(name).name for name in names})]


def copy_repository(repository: Path, folder: Path) -> list[Path]:
    """Copies the settings and the safetensors.

    Only these are ever loaded, so no pickle and no code of the repository's can be.
    """
    (target := folder / TORCH_FOLDER).mkdir()
    return [shutil.copyfile(repository / name, target / name) for name in (CONFIG, *weight_files(repository))]


@dataclasses.dataclass(frozen=True)
class Usage:
    """The network takes `pixels * scale + shift`, where the pixels are in [0, 1]."""

    scale: list[float]
    shift: list[float]
    takes_bgr: bool = False
    # The library's own embedding; or the mean of timm's last grid; or the first of transformers' last tokens.
    pooling: Literal["own", "mean", "first"] = "own"
    trial: list[float] = dataclasses.field(default_factory=list)  # the embedding of the first trial image

    @classmethod
    def read(cls, folder: Path) -> "Usage":
        return cls(**json.loads((folder / TORCH_FOLDER / _USAGE).read_bytes()))

    def write(self, folder: Path) -> None:
        (folder / TORCH_FOLDER / _USAGE).write_text(json.dumps(dataclasses.asdict(self)))
