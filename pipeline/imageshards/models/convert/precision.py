"""Makes the int8, bf16 or fp16 form of a prepared model, and measures what that does to its embeddings."""

import dataclasses
import hashlib
import shutil
from pathlib import Path

import numpy as np

from imageshards.environment import usable_cores
from imageshards.errors import JobError
from imageshards.models.engines.base import Engine, fill
from imageshards.models.model import (
    DESCRIPTION_FILE,
    OPENVINO_GRAPH,
    OPENVINO_WEIGHTS,
    Agreement,
    ModelFolder,
    Saturation,
)


def quantize(model: str, precision: str, images: str, calibration_count: int, folder: str) -> None:
    stored = ModelFolder.read(model)
    assert stored, "the parent has read it"
    original, source, target = stored.model, Path(model), Path(folder)
    pixels = np.load(images, mmap_mode="r")
    calibration, held_out = list(pixels[:calibration_count]), list(pixels[calibration_count:])

    shutil.copytree(source, target, ignore=shutil.ignore_patterns(DESCRIPTION_FILE), dirs_exist_ok=True)
    difference = precision.encode()  # bf16 and fp16 have the same weights, and compute otherwise.
    if precision == "int8":
        _write_int8(source, calibration, target)
        difference = (target / OPENVINO_WEIGHTS).read_bytes()  # It also holds the calibrated ranges.

    load = _on_torch if precision == "fp16" else _on_openvino
    exact = _unit_embeddings(load(source, original.size, "float32"), held_out)
    here = approximate = _unit_embeddings(load(target, original.size, precision), held_out)
    saturation = None
    if precision == "int8" and (engine := _without_saturation(target, original.size)):
        approximate = _unit_embeddings(engine, held_out)
        saturation = Saturation(*_mean_and_worst(here, approximate), *_mean_and_worst(here, exact))
    if not np.isfinite([exact, here, approximate]).all():
        raise JobError(f"In {precision}, {original.source} gives NaN or infinity. Use --precision float32.")
    digest = hashlib.sha256(original.fingerprint.encode() + difference)
    result = dataclasses.replace(
        original,
        folder=folder,
        fingerprint=digest.hexdigest()[: len(original.fingerprint)],
        precision=precision,
        agreement=Agreement(*_mean_and_worst(approximate, exact), len(held_out), len(calibration)),
        saturation=saturation,
    )
    ModelFolder.of_local(result).write()


def _mean_and_worst(ones: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    cosines = (ones * others).sum(axis=1)
    return round(float(cosines.mean()), 5), round(float(cosines.min()), 5)


def _write_int8(folder: Path, calibration: list[np.ndarray], target: Path) -> None:
    import nncf
    import openvino as ov

    network = ov.Core().read_model(folder / OPENVINO_GRAPH)
    kinds = {operation.get_type_name() for operation in network.get_ops()}
    quantized = nncf.quantize(
        network,
        nncf.Dataset(calibration, _as_batch),
        subset_size=len(calibration),
        # Transformers have outlying activations, which the plain scheme would clip.
        model_type=nncf.ModelType.TRANSFORMER if kinds & {"Softmax", "ScaledDotProductAttention"} else None,
    )
    ov.save_model(quantized, target / OPENVINO_GRAPH, compress_to_fp16=False)


def _as_batch(image: np.ndarray) -> np.ndarray:
    batch = np.empty((1, *image.shape), np.float32)
    fill(batch, [image])
    return batch


def _on_openvino(folder: Path, size: int, precision: str) -> Engine:
    from imageshards.models.engines.openvino_engine import OpenVinoEngine

    return OpenVinoEngine(folder / OPENVINO_GRAPH, size, 2, precision)


def _without_saturation(folder: Path, size: int) -> Engine | None:
    """An engine whose int8 sums do not saturate. None if this processor's never do."""
    from imageshards.models.engines.openvino_engine import UNSATURATED, int8_saturates

    return _on_openvino(folder, size, UNSATURATED) if int8_saturates() else None


def _on_torch(folder: Path, size: int, precision: str) -> Engine:
    from imageshards.models.engines.torch_engine import TorchEngine

    return TorchEngine(folder, size, usable_cores(), precision)


def _unit_embeddings(engine: Engine, images: list[np.ndarray]) -> np.ndarray:
    embeddings = engine.submit(images).result().astype(np.float64)
    engine.close()
    return embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-30)
