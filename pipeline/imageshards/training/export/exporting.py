"""Converts in a temporary folder, checks the result, and only then puts it in its place."""

import dataclasses
import importlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from imageshards import storage
from imageshards.errors import Error, InputError, JobError
from imageshards.inputs.fetching import Picture
from imageshards.models import Model
from imageshards.models.checks import reason
from imageshards.models.model import list_files
from imageshards.readers.embedder import ModelEmbedder
from imageshards.training import outputs
from imageshards.training.export.agreement import ExportAgreement, compare, drawn_pictures
from imageshards.training.export.network import TrainedNetwork
from imageshards.training.folder import Trained

# By the path's ending. Each is a module here with `write(network, path)` and `load(network, path)`.
_FILES, _FOLDER = {".tflite": "tflite", ".onnx": "onnx_file"}, "saved_model"
_OTHER_ENDINGS = (".h5", ".keras", ".pb", ".pt", ".pth", ".pkl", ".mlmodel", ".mlpackage", ".lite", ".zip")
_MARK = "assets.extra/imageshards.json"


@dataclasses.dataclass(frozen=True)
class Exported:
    agreement: ExportAgreement
    drawn: bool  # it was checked on drawn patterns, for want of images
    how: str | None  # to prepare its input, unless it takes image files
    bytes: int


def _kind(target: str) -> str:
    return _FILES.get(os.path.splitext(target)[1].lower(), _FOLDER)


def check_destination(target: str, overwrite: bool) -> bool:
    """Whether an earlier export will be replaced."""
    if _kind(target) != _FOLDER:
        return outputs.check_file(target, overwrite)
    if target.lower().endswith(_OTHER_ENDINGS) or storage.exists(target):
        raise InputError(f"{target} is not an .onnx or .tflite file, nor a folder for a SavedModel.")
    return outputs.check_folder(target, _MARK, overwrite)


def _put(result: Path, target: str) -> int:
    if result.is_file():
        storage.copy(str(result), target)
        outputs.note_file(target)
        return result.stat().st_size
    files = list_files(str(result))
    # A server takes the folder for ready once the graph is there.
    storage.delete(storage.join(target, "saved_model.pb"))
    for name in sorted(files, key=lambda name: name == "saved_model.pb"):
        storage.copy(files[name].path, storage.join(target, name))
    outputs.note_folder(target, files)
    return sum(entry.size for entry in files.values())


def _network(trained: Trained, model: Model, kind: str) -> TrainedNetwork:
    if not model.from_torch:
        from imageshards.training.export.graph import Graph

        return Graph(trained, model)
    if kind != _FILES[".onnx"]:
        raise InputError(
            f"{model.source} is a PyTorch model, which has no TensorFlow form. Export it to NAME.onnx."
        )
    return TrainedNetwork(trained, model)


def export(trained: Trained, model: Model, target: str, pictures: Iterable[Picture]) -> Exported:
    kind = _kind(target)
    network = _network(trained, model, kind)
    converter = importlib.import_module(f"imageshards.training.export.{kind}")
    with tempfile.TemporaryDirectory(prefix="imageshards-export-") as scratch:
        try:
            converter.write(network, result := Path(scratch, "exported"))
            run = converter.load(network, result)
        except (Error, OSError, MemoryError):
            raise
        except Exception as error:  # converters raise nearly anything for an operation that they lack
            advice = (
                ""
                if kind == _FOLDER or model.from_torch
                else " A SavedModel can hold any network: name a folder."
            )
            raise JobError(f"{model.source} could not be converted: {reason(error)}{advice}") from error
        embedder = ModelEmbedder(model, trained.provenance.preprocess)
        agreement = compare(trained, embedder, run, pictures)
        if drawn := not len(agreement.expected):
            on_patterns = compare(trained, embedder, run, drawn_pictures(model.size))
            agreement = dataclasses.replace(on_patterns, refused=agreement.refused)
        if agreement.is_broken:
            cause = (
                ""
                if model.precision == "float32"
                else f" It is in float32, and the head learnt {model.precision}: train on float32 embeddings."
            )
            raise JobError(
                f"The converted model differs from predict by up to {agreement.largest_difference:.3g}, so "
                f"{target} was not written.{cause}"
            )
        how = None if kind == _FOLDER else network.metadata(takes_pixels=True)["input"]["how"]
        return Exported(agreement, drawn, how, _put(result, target))
