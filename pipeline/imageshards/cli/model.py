"""`imageshards model`: prepare a model once, into a folder that --model accepts offline."""

import argparse
import heapq
from typing import TYPE_CHECKING

import numpy as np

from imageshards import options, storage
from imageshards.cli.terminal import say
from imageshards.errors import InputError
from imageshards.output.shards import rank
from imageshards.rows import Row, Unusable

if TYPE_CHECKING:
    from imageshards.models import Model

# ResNet-50 kept its accuracy at a mean of 0.98; well below that, nobody should assume so.
_DOUBTFUL_AGREEMENT = 0.95


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="inception_v3, resnet50, dinov2_small, siglip_base, a TF Hub handle, hf://owner/name, an .onnx "
        "file, or a folder with a SavedModel or a model of timm or transformers",
    )
    parser.add_argument("folder", metavar="DIR", help="where to put it, local or in a bucket")
    parser.add_argument(
        "--image_size",
        type=int,
        metavar="PIXELS",
        help="needed only where the model leaves its input size open",
    )
    parser.add_argument(
        "--precision",
        choices=("float32", "int8", "bf16", "fp16"),
        help="the others are faster and approximate, and need images from --input_path. bf16 is for a "
        "processor with AVX512-BF16 or AMX, and fp16 for a GPU (default: float32)",
    )
    options.add_arguments(parser, _FLAGS)


_FLAGS = (
    "input_path",
    *options.INPUT_FLAGS,
    "caption_column",
    "target_column",
    "objects",
    "preprocess",
    "seed",
)


def sample_images(args: argparse.Namespace, model: "Model", count: int) -> list[np.ndarray]:
    """Up to `count` different, readable images of the input, in shuffled order."""
    from imageshards.inputs import InputSettings, open_input
    from imageshards.inputs.fetching import find_picture

    given = options.Options(output_path="unused", **{name: getattr(args, name) for name in _FLAGS})
    wanted = model.input_for(given.preprocess)
    source = open_input(InputSettings.of(given))
    rows = (row for unit in source.chunks() for row in source.read(unit) if isinstance(row, Row))
    web = storage.WebRules.of(given.settings(), "sample")
    images: dict[bytes, np.ndarray] = {}
    # More rows than are needed, since some may be unreadable or copies.
    for row in heapq.nsmallest(4 * count, rows, key=lambda row: (rank(row.key, given.seed), row.location)):
        try:
            if picture := find_picture(row, run_id="sample", web=web).picture:
                pixels = picture.model_input(wanted)
                images.setdefault(pixels.tobytes(), pixels)
        except Unusable:
            continue
        if len(images) == count:
            break
    return list(images.values())


def main(args: argparse.Namespace) -> int:
    from imageshards.models import prepare, quantization, transfer

    approximate = args.precision in quantization.SAMPLE_SIZES
    if approximate and not args.input_path:
        raise InputError(
            f"--precision {args.precision} is checked on your images. Add --input_path CSV_OR_FOLDER."
        )
    if args.input_path and not approximate:
        raise InputError("--input_path is only for int8, bf16 and fp16. Add --precision int8, or drop it.")
    if not args.folder:
        raise InputError("DIR is empty. Name a folder for the model.")
    folder = storage.absolute(args.folder).rstrip("/") or "/"
    transfer.check_destination(folder)

    model = prepare(args.model, args.image_size)
    if approximate:
        quantization.check_quantizable(model, args.precision)
        images = sample_images(args, model, quantization.SAMPLE_SIZES[args.precision])
        model = quantization.save_quantized(model, args.precision, images, folder)
    elif args.precision not in (None, model.precision):
        raise InputError(f"{args.model} is in {model.precision}. For float32, start from {model.source}.")
    else:
        model = transfer.save(model, folder)
    say(_summary(model))
    return 0


def _summary(model: "Model") -> str:
    lines = [
        f"Prepared {model.source} in {model.folder}",
        f"  {model.size}x{model.size} pixels to {model.dimension} numbers, {model.precision}",
        f"  fingerprint {model.fingerprint}",
    ]
    if model.text_problem:
        lines.append(f"  It embeds no texts: {model.text_problem}")
    if agreement := model.agreement:
        lines.append(
            f"  cosine with float32 on {agreement.images} other images: "
            f"mean {agreement.mean_cosine:.4f}, worst {agreement.worst_cosine:.4f}"
        )
        lowest = agreement.mean_cosine
        if saturation := model.saturation:
            lowest = min(lowest, saturation.mean_with_float32)
            lines += [
                f"    on x86 without VNNI: mean {saturation.mean_with_float32:.4f}, "
                f"worst {saturation.worst_with_float32:.4f}",
                f"  cosine between processors with and without VNNI: mean {saturation.mean_with_vnni:.4f}, "
                f"worst {saturation.worst_with_vnni:.4f}",
            ]
        if model.saturation_matters:
            lines.append(
                "  Warning: the two kinds of processor differ by more than int8 does from float32. Embed, "
                "train and serve on one kind."
            )
        if lowest < _DOUBTFUL_AGREEMENT:
            lines.append(
                "  The cosine with float32 is low. Compare your task's accuracy with float32's first."
            )
        lines.append("  To serve these embeddings, use imageshards.Embedder: an export is in float32.")
    lines.append(f"Use it with: imageshards run --model {model.folder} ...")
    return "\n".join(lines)
