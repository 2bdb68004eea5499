"""From a `--model` value to a prepared folder."""

import dataclasses
import hashlib
import logging
import os
from pathlib import Path

from imageshards import storage
from imageshards.errors import InputError
from imageshards.models import catalog
from imageshards.models.cache import cached
from imageshards.models.child import ChildCrashed, run_child
from imageshards.models.convert.processor import PROCESSOR_FILE
from imageshards.models.engines import ENGINE_NAMES, check_engine, warn_of_saturation
from imageshards.models.model import DESCRIPTION_FILE, FORMAT_VERSION, Model, ModelFolder, list_files
from imageshards.models.torch_files import CONFIG, WEIGHTS, WEIGHTS_INDEX, no_weights, require_libraries
from imageshards.models.transfer import explain_refusal

log = logging.getLogger("imageshards")

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_FILES = (*_GRAPH_FILES, "tfhub_module.pb", "variables/", "assets/")
_REPOSITORY_ENDINGS = (".json", ".safetensors", ".model", ".txt")  # with those of tokenizers


def prepare(source: str, image_size: int | None = None, engine: str = "auto") -> Model:
    """The model that `source` names, downloaded and converted unless the cache or `source` has it ready.

    `engine` is only checked, so that a job that cannot work fails before it starts.
    """
    if image_size is not None and image_size < 1:
        raise InputError(f"--image_size must be a positive number of pixels, not {image_size}.")
    origin = catalog.locate(source)
    with explain_refusal(source):
        stored = ModelFolder.read(origin.location) if origin.kind == "folder" else None
        model = _in_place(stored, image_size) if stored else _from_cache(source, origin, image_size)
    if os.path.isabs(origin.location) and not os.path.isabs(source):
        model = dataclasses.replace(model, location=origin.location)
    check_engine(model, engine)
    warn_of_saturation(model)
    if model.openvino_problem and engine == "auto" and model.precision == "float32":
        other = ENGINE_NAMES[model.engines[0]]
        log.warning("Using %s, since OpenVINO cannot run %s: %s", other, model.source, model.openvino_problem)
    return model


def _in_place(stored: ModelFolder, image_size: int | None) -> Model:
    model = stored.model
    if damaged := stored.damaged_files():
        raise InputError(
            f"The model in {model.folder} is incomplete: {damaged[0]} is missing or has changed. "
            "Copy the whole folder again, or prepare it again with `imageshards model`."
        )
    if image_size not in (None, model.size):
        raise InputError(
            f"{model.folder} was prepared for images of {model.size} pixels, not {image_size}. "
            f"Drop --image_size, or prepare {model.source} again at that size."
        )
    return model


def _files_of(origin: catalog.Origin) -> dict[str, storage.FileInfo]:
    listing = {"folder": _folder_files, "onnx": _onnx_files}.get(origin.kind)
    return listing(origin.location) if listing else {}


def _cache_key(origin: catalog.Origin, files: dict[str, storage.FileInfo], image_size: int | None) -> str:
    versions = sorted((name, entry.size, storage.coarse(entry.version)) for name, entry in files.items())
    identity = repr((FORMAT_VERSION, origin.location, versions, image_size))
    return hashlib.sha256(identity.encode()).hexdigest()[:24]


def _from_cache(source: str, origin: catalog.Origin, image_size: int | None) -> Model:
    files = _files_of(origin)

    def build(folder: Path, scratch: Path) -> None:
        if CONFIG in files:
            require_libraries(f"The model {source}")
        log.info("Preparing the model %s. This happens once, and can take a minute.", source)
        local = origin
        # An .onnx file is always copied, so that it can read no weights that its fingerprint does not cover.
        if origin.kind == "onnx" or (files and storage.is_shared(origin.location)):
            for name, entry in files.items():
                storage.copy(entry.path, str(scratch / "download" / name))
            within = os.path.basename(origin.location) if origin.kind == "onnx" else ""
            local = dataclasses.replace(origin, location=str(scratch / "download" / within))
        arguments = {"source": source, "origin": dataclasses.asdict(local), "image_size": image_size}
        try:
            run_child("prepare", scratch, folder=str(folder), **arguments)
        except ChildCrashed:
            # With a description there, only OpenVINO's step was left, and that crash is recorded in it.
            if not (folder / DESCRIPTION_FILE).exists():
                raise

    model = cached(_cache_key(origin, files, image_size), build).model
    return dataclasses.replace(model, source=source)


def _onnx_files(path: str) -> dict[str, storage.FileInfo]:
    """The file, its external weights (NAME.onnx.data, NAME.onnx_data or NAME.data) and its settings."""
    own, folder = os.path.basename(path), storage.parent(path)
    names = (own, f"{own}.data", f"{own}_data", f"{own.rpartition('.')[0]}.data", PROCESSOR_FILE)
    files = {name: entry for name in names if (entry := storage.find(storage.join(folder, name)))}
    if own not in files:
        raise InputError(f"There is no file {path}.")
    return files


def _folder_files(folder: str) -> dict[str, storage.FileInfo]:
    """The files of a SavedModel, or of a model that timm or transformers has saved."""
    if any(storage.exists(storage.join(folder, name)) for name in _GRAPH_FILES):
        return {
            name: file for name, file in list_files(folder).items() if name.startswith(_SAVED_MODEL_FILES)
        }
    if not storage.exists(storage.join(folder, CONFIG)):
        raise InputError(
            f"{folder} is not a SavedModel or a model of timm or transformers: it has no saved_model.pb "
            f"and no {CONFIG}. Name the folder that holds one (unpack an archive first; export a Keras "
            "model with `model.export(DIR)`)."
        )
    names = [file.name for file in storage.children(folder) if file.name.endswith(_REPOSITORY_ENDINGS)]
    if not {WEIGHTS, WEIGHTS_INDEX} & set(names):
        raise no_weights(folder)
    return {name: file for name in names if (file := storage.find(storage.join(folder, name)))}
