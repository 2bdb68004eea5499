"""A prepared model, and imageshards.json, which describes it in its folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from imageshards import storage
from imageshards.errors import InputError
from imageshards.images import Framing, ModelInput
from imageshards.models.catalog import NAMES, is_from_huggingface, is_onnx, known_framing

# Written last, so a folder that has it is whole.
DESCRIPTION_FILE = "imageshards.json"
FORMAT_VERSION = 1
OPENVINO_FOLDER = "openvino"
OPENVINO_GRAPH = f"{OPENVINO_FOLDER}/model.xml"
OPENVINO_WEIGHTS = f"{OPENVINO_FOLDER}/model.bin"
TEXT_FOLDER = "text"
TEXT_GRAPH = f"{TEXT_FOLDER}/model.xml"
SIGLIP_TOKENIZER = f"{TEXT_FOLDER}/spiece.model"
TOKENIZER = f"{TEXT_FOLDER}/tokenizer.json"
TORCH_FOLDER = "torch"


class ModelUnavailable(InputError):
    """The model could not be downloaded."""

    def __init__(self, cause: str, advice: str = "", status: int | None = None) -> None:
        super().__init__(cause, advice, status)
        self.cause, self.advice = cause, advice
        self.status = status  # the hub's HTTP status, if it answered

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".strip()


@dataclasses.dataclass(frozen=True)
class Agreement:
    """The cosine between approximate and float32 embeddings, on images that calibration did not see."""

    mean_cosine: float
    worst_cosine: float
    images: int
    calibration_images: int


@dataclasses.dataclass(frozen=True)
class Saturation:
    """The cosines of an int8 model's embeddings on x86 without VNNI, where its sums saturate."""

    mean_with_vnni: float
    worst_with_vnni: float
    mean_with_float32: float
    worst_with_float32: float


@dataclasses.dataclass(frozen=True)
class Model:
    """A prepared model: float32 [N, size, size, 3] in [0, 1] to [N, dimension]."""

    source: str
    folder: str
    fingerprint: str
    size: int
    dimension: int
    precision: str = "float32"
    agreement: Agreement | None = None
    # Why OpenVINO cannot run it, or None when it can.
    openvino_problem: str | None = None
    text_tower: bool = False
    # Why an image-text model has no text tower here.
    text_problem: str | None = None
    has_torch_files: bool = False
    # Its own library prepared it, so it has no SavedModel.
    from_torch: bool = False
    # The resize and crop that it was trained with, if its source says.
    framing: Framing | None = None
    # Of an int8 model, unless it was prepared on Arm or by a release that did not measure it.
    saturation: Saturation | None = None
    # The absolute path of a model that was named by a relative one, so that it can be found from elsewhere.
    location: str | None = dataclasses.field(default=None, compare=False)

    @property
    def engines(self) -> tuple[str, ...]:
        """The engines that can run it, the best on a CPU first."""
        if self.precision == "fp16":
            return ("torch",)
        if self.precision != "float32" or is_onnx(self.source):
            return ("openvino",)
        able = {
            "openvino": not self.openvino_problem,
            "tensorflow": not self.from_torch,
            "torch": self.has_torch_files,
        }
        return tuple(name for name in able if able[name])

    @property
    def saturation_matters(self) -> bool:
        """Whether two kinds of processor differ by more than int8 differs from float32."""
        if self.saturation is None or self.agreement is None:
            return False
        return self.saturation.mean_with_vnni < self.agreement.mean_cosine

    def input_for(self, preprocess: str) -> ModelInput:
        """The pixels to give it."""
        if preprocess != "native":
            return ModelInput(self.size, preprocess)
        if self.from_torch and not self.framing:
            raise InputError(
                f"The preprocessing of {self.source} is more than a resize and a centre crop, so drop "
                "--preprocess native."
            )
        if not (framing := self.framing or known_framing(self.source)):
            raise InputError(
                f"The model {self.source} does not say which resize and crop it was trained with, so drop "
                "--preprocess native. An .onnx file says so in the preprocessor_config.json beside it. "
                "A model from Hugging Face says so unless an earlier release prepared it: then delete "
                f"{self.folder} and prepare it again."
            )
        return ModelInput(self.size, preprocess, framing)

    def check_classic(self) -> None:
        """The recipe's classifiers take any 2,048 numbers, and give wrong labels for another model's."""
        is_named_otherwise = self.source in NAMES or is_from_huggingface(self.source)
        if "inception" not in self.source.lower() and (
            is_named_otherwise or (self.dimension == 2048 and self.size != 299)
        ):
            raise InputError(
                f"--preprocess classic is for classifiers trained on Inception-v3's embeddings, and "
                f"{self.source} is another model. Leave out --model, or --preprocess and train again."
            )

    def describe(self) -> dict[str, Any]:
        """What dataset.json says about the model."""
        description = dataclasses.asdict(self)
        private: tuple[str, ...] = ("folder", "openvino_problem", "text_problem", "framing", "saturation")
        private += ("has_torch_files", "from_torch")
        return {name: value for name, value in description.items() if value and name not in private}


_NESTED: dict[str, Any] = {"agreement": Agreement, "framing": Framing, "saturation": Saturation}


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    """A model, and the size of each of its files by name within the folder."""

    model: Model
    files: dict[str, int]

    @classmethod
    def read(cls, folder: str) -> "ModelFolder | None":
        """The folder as its description has it, or None if it is not a prepared model."""
        path = storage.join(folder, DESCRIPTION_FILE)
        if not storage.exists(path):
            return None
        try:
            fields = json.loads(storage.read(path))
            if fields.pop("format_version") != FORMAT_VERSION:
                raise InputError(
                    f"{folder} was prepared by another version of imageshards. "
                    "Use that version, or prepare the model into a new folder with `imageshards model`."
                )
            files = dict(fields.pop("files"))
            if not all(name and not name.startswith("/") and ".." not in name.split("/") for name in files):
                raise ValueError("it lists a file outside its folder")
            for name, kind in _NESTED.items():
                if name not in fields and f"{name}.json" in files:  # where earlier releases put it
                    fields[name] = json.loads(storage.read(storage.join(folder, f"{name}.json")))
                fields[name] = fields.get(name) and kind(**fields[name])
            return cls(Model(folder=folder, **fields), files)
        except (ValueError, KeyError, TypeError, AttributeError, storage.NotFound) as error:
            raise InputError(
                f"{path} is damaged ({error}). Delete the folder and make it again with `imageshards model`."
            ) from error

    @classmethod
    def of_local(cls, model: Model) -> "ModelFolder":
        """Describes whatever lies in the model's local folder."""
        root = Path(model.folder)
        paths = sorted(path for path in root.rglob("*") if path.is_file() and path.name != DESCRIPTION_FILE)
        return cls(model, {path.relative_to(root).as_posix(): path.stat().st_size for path in paths})

    def write(self) -> None:
        about = dataclasses.asdict(self.model)
        fields = {
            "format_version": FORMAT_VERSION,
            **{name: value for name, value in about.items() if value and name not in ("folder", "location")},
            "files": self.files,
        }
        storage.write(
            storage.join(self.model.folder, DESCRIPTION_FILE), json.dumps(fields, indent=2).encode() + b"\n"
        )

    def damaged_files(self) -> list[str]:
        """The files that are missing or have the wrong size."""
        found = {name: entry.size for name, entry in list_files(self.model.folder).items()}
        return [name for name, size in self.files.items() if found.get(name) != size]


def list_files(folder: str) -> dict[str, storage.FileInfo]:
    """Every file under a folder, by its name within it."""
    skip = len(folder.rstrip("/")) + 1
    return {entry.path[skip:]: entry for entry in storage.walk(folder)}
