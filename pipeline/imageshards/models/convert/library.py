"""Prepares any image model of timm or transformers, through that library.

How the model wants its pixels is measured on the library's own preprocessing, since its settings vary.
"""

import dataclasses
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tokenizers import normalizers

from imageshards.errors import InputError
from imageshards.images import Framing
from imageshards.images.decode import render
from imageshards.models.checks import TOLERANCE, checked_output, difference, reason, trial_images
from imageshards.models.convert.processor import PROCESSOR_FILE, Processor, fingerprint_of
from imageshards.models.convert.to_openvino import check_room, finish_folder
from imageshards.models.model import SIGLIP_TOKENIZER, TEXT_FOLDER, TEXT_GRAPH, TOKENIZER, Model
from imageshards.models.torch_files import CONFIG, Usage, copy_repository
from imageshards.models.torch_network import ImageNetwork, is_timm, projected, torch

Transform = Callable[[Image.Image], np.ndarray]  # to the network's input, as [H, W, 3]

_FRAMING_TOLERANCE = 1.5  # in levels of 255. A wrong crop is off by tens
_TRIAL_TEXTS = ["a photo of a rose", "Two DOGS, running!"]


def _preprocessing(files: Path, name: str) -> tuple[Transform, Framing | None]:
    """The library's, and the framing that its settings seem to describe."""
    if is_timm(files):
        import timm.data

        settings = json.loads((files / CONFIG).read_bytes())["pretrained_cfg"]
        transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
        return lambda image: transform(image).permute(1, 2, 0).numpy(), Processor.of_timm(settings).framing

    import transformers

    if not any(files.glob("*processor_config.json")):
        raise InputError(
            f"{name} has no {PROCESSOR_FILE}, which says how to prepare its pixels. Save the model's image "
            "processor there too, with its own save_pretrained."
        )
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    settings = {
        key: value for key, value in json.loads(processor.to_json_string()).items() if value is not None
    }
    try:
        framing = Processor.of_transformers(settings | {"do_normalize": False}).framing
    except (KeyError, TypeError):
        framing = None

    def transform(image: Image.Image) -> np.ndarray:  # type: ignore[no-redef]
        return np.asarray(processor(images=image, return_tensors="pt")["pixel_values"][0].permute(1, 2, 0))

    return transform, framing


def _measured(transform: Transform) -> tuple[Usage, int]:
    """The normalisation, and the size."""
    black, white, red = (
        transform(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white", "red")
    )
    height, width, depth = black.shape
    if height != width or depth != 3:
        raise ValueError(f"it takes images of {width}x{height} with {depth} channels")
    shift, top, reds = (pixels[height // 2, width // 2] for pixels in (black, white, red))
    return Usage((top - shift).tolist(), shift.tolist(), takes_bgr=bool(reds[0] == shift[0])), height


def _confirmed(framing: Framing | None, transform: Transform, usage: Usage, size: int) -> Framing | None:
    """The framing that gives the library's pixels: that of the settings, or else the whole picture."""
    picture = Image.fromarray(np.uint8(255 * trial_images(8)[0])).resize((size * 3 // 2, size * 5 // 4))
    theirs = (transform(picture) - usage.shift) / usage.scale * 255
    theirs = theirs[..., ::-1] if usage.takes_bgr else theirs
    for candidate in filter(None, (framing, Framing(resampling=(framing or Framing()).resampling))):
        ours = np.asarray(render(picture.copy(), (size, size), candidate))
        if ours.shape == theirs.shape and np.abs(ours - theirs).mean() < _FRAMING_TOLERANCE:
            return candidate
    return None


def _fingerprint(paths: list[Path], size: int, usage: Usage) -> str:
    """Machines may round the normalisation's last digits differently."""
    normalisation = [f"{value:.3f}" for value in (*usage.scale, *usage.shift)], usage.takes_bgr
    return fingerprint_of(paths, (size, normalisation))


def _converted(network: Any, *inputs: Any) -> Any:
    import openvino as ov

    with torch.no_grad():
        converted = ov.convert_model(torch.export.export(network, inputs))
    converted.reshape({number: list(one.shape) for number, one in enumerate(inputs)})
    return converted


class _TextNetwork(torch.nn.Module):
    def __init__(self, body: Any) -> None:
        super().__init__()
        self.body = body

    def forward(self, tokens: Any, mask: Any = None) -> Any:
        mask = None if mask is None else mask.long()
        return projected(self.body.get_text_features(input_ids=tokens.long(), attention_mask=mask))


def _add_text_tower(body: Any, name: str, folder: Path) -> None:
    import openvino as ov
    import transformers

    from imageshards.models.engines.text_engine import TextEngine

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # SigLIP 2's tokenizer ignores its own setting for lower case.
    if tokenizer.is_fast and tokenizer.init_kwargs.get("do_lower_case"):
        backend = tokenizer.backend_tokenizer
        backend.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        )
    length = min(tokenizer.model_max_length, body.config.text_config.max_position_embeddings)
    encoded = tokenizer(
        _TRIAL_TEXTS, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
    )
    # Without its files, transformers makes a tokenizer that knows no words.
    if "rose" not in tokenizer.decode(encoded["input_ids"][0]):
        raise ValueError("its tokenizer's files are missing")
    inputs = [encoded[key].int() for key in ("input_ids", "attention_mask") if key in encoded]
    network = _TextNetwork(body).eval()
    ov.save_model(
        _converted(network, *(one[:1] for one in inputs)), folder / TEXT_GRAPH, compress_to_fp16=False
    )
    if tokenizer.is_fast:
        tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))  # with the padding that it has just used
    else:
        shutil.copyfile(tokenizer.vocab_file, folder / SIGLIP_TOKENIZER)
    gap = difference(TextEngine(folder, threads=1).embed(_TRIAL_TEXTS), network(*inputs).numpy())
    if not gap <= TOLERANCE:
        raise ValueError(f"on OpenVINO its output differs from PyTorch's by {gap:.1%}")


def _with_text_tower(model: Model, body: Any, name: str) -> Model:
    """The images' embeddings are of use without it."""
    folder = Path(model.folder)
    try:
        _add_text_tower(body, name, folder)
    except Exception as error:
        check_room(folder)
        shutil.rmtree(folder / TEXT_FOLDER, ignore_errors=True)
        return dataclasses.replace(model, text_problem=reason(error))
    return dataclasses.replace(model, text_tower=True)


def export(files: Path, name: str, source: str, image_size: int | None, folder: Path) -> None:
    """`files` has the settings and the weights. The rest is under `name`: a repository or a folder."""
    transform, framing = _preprocessing(files, name)
    usage, own_size = _measured(transform)
    size = image_size or own_size
    fingerprint = _fingerprint(copy_repository(files, folder), size, usage)
    network, images = ImageNetwork(folder, size, usage), trial_images(size)
    expected = checked_output(lambda batch: network(torch.from_numpy(batch)), images, source)
    dataclasses.replace(usage, trial=expected[0].tolist()).write(folder)
    model = Model(
        source, str(folder), fingerprint, size, expected.shape[1], has_torch_files=True, from_torch=True
    )
    model = dataclasses.replace(model, framing=_confirmed(framing, transform, usage, own_size))
    if hasattr(network.body, "get_text_features"):
        model = _with_text_tower(model, network.body, name)
    finish_folder(model, lambda: _converted(network, torch.from_numpy(images[:1])), images, expected)
