"""What a network must pass before it is prepared, whichever framework runs it, and why it did not."""

import re
from collections.abc import Callable

import numpy as np

from imageshards.errors import InputError

# Relative error. Float32 rounding stays a hundred times below it; bf16 or a wrong operation goes above.
TOLERANCE = 1e-3
# Of several outputs, the first of these is the embedding: TF Hub's names, ours, and transformers'.
OUTPUT_NAMES = ("default", "feature_vector", "embedding", "image_embeds", "pooler_output")


def settle_size(sizes: set[int | None], asked: int | None, usual: int | None, source: str) -> int:
    fixed = sorted(size for size in sizes if size)
    if asked and fixed and asked not in fixed and None not in sizes:
        raise InputError(
            f"The model {source} takes images of {fixed[0]} pixels, not {asked}. Drop --image_size."
        )
    size = asked or (fixed[0] if len(fixed) == 1 else usual)
    if size is None:
        raise InputError(
            f"The model {source} leaves its input size open. Pass the size that it was trained on, "
            "for example --image_size 224."
        )
    return size


def trial_images(size: int) -> np.ndarray:
    """Coloured waves with some noise: like photos, they have structure at several scales."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j][..., None]
    down, across, phase = random.uniform(-20, 20, (3, 3, 1, 1, 3))
    waves = 0.5 + 0.4 * np.sin(down * y + across * x + phase)
    return (waves + random.uniform(-0.1, 0.1, waves.shape)).astype(np.float32)


def checked_output(embed: Callable[[np.ndarray], object], images: np.ndarray, source: str) -> np.ndarray:
    output = np.asarray(embed(images))
    if output.ndim != 2 or len(output) != len(images):
        raise InputError(
            f"The model {source} gives {list(output.shape)} for {len(images)} images, not a vector each. "
            "Use a feature-vector model, or export this one with global pooling at its end."
        )
    if not np.isfinite(output).all():
        raise InputError(f"The model {source} gives NaN or infinity. Check its weights and --image_size.")
    if difference(np.asarray(embed(images[:1])), output[:1]) > TOLERANCE:
        raise InputError(
            f"The model {source} gives an image a different embedding alone than in a batch. "
            "Export it with training=False."
        )
    return output


def difference(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-12))


def reason(error: BaseException) -> str:
    """One sentence out of a library's pages of error text."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    if unsupported := re.search(r"No conversion rule found for operations: .*", text):
        text = unsupported.group()
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [type(error).__name__]
    # TensorFlow and OpenVINO put the place first and the cause last; the others begin with the cause.
    cause_last = lines[0].startswith(("in user code", "Exception from", "Check '", "Graph execution error"))
    return lines[-1 if cause_last else 0][:300].rstrip(".:") + "."
