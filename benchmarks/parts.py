"""Single parts, timed inside one process: the engine's rewrites, the decoders and `Embedder`."""

import contextlib
import functools
import io
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import imageshards
from benchmarks.bench import INCEPTION, Bench, job
from benchmarks.measure import CORES, print_table
from imageshards import models
from imageshards.images import FilePicture, ImageSpec, ModelInput, resizing
from imageshards.images.decode import open_image, render
from imageshards.models.model import OPENVINO_GRAPH

_DECODERS = "simplejpeg==1.9.0", "pyvips==3.2.0", "pyvips-binary==8.18.7"


def _in_turns(
    contenders: Mapping[str, Callable[[], object]], turns: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """The median milliseconds of a call."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, contender in contenders.items():
            started = clock()
            contender()
            times[name].append(clock() - started)
    return {name: 1000 * float(np.median(seconds)) for name, seconds in times.items()}


def _embed(engine: models.Engine, images: list[np.ndarray]) -> np.ndarray:
    return engine.submit(images).result()


def winograd(bench: Bench) -> None:
    from imageshards.models.engines.openvino_engine import OpenVinoEngine

    rows = []
    for name, source in ("Inception-v3", str(bench.model())), ("ResNet-50", "resnet50"):
        model = models.prepare(source)
        graph = Path(model.folder, OPENVINO_GRAPH)
        photos = bench.flowers[: 8 * CORES]
        images = [FilePicture(path.read_bytes()).model_input(ModelInput(model.size)) for path in photos]
        calls = {}
        off = mock.patch("imageshards.models.engines.winograd.rewrite")
        for state, context in ("off", off), ("on", contextlib.nullcontext()):
            with context:
                calls[state] = functools.partial(_embed, OpenVinoEngine(graph, model.size, CORES), images)
        direct, rewritten = (call() for call in calls.values())
        error = (np.linalg.norm(rewritten - direct, axis=1) / np.linalg.norm(direct, axis=1)).max()
        rates = [1000 * len(images) / ms for ms in _in_turns(calls, 4 * bench.rounds).values()]
        rows.append([name, *(f"{rate:.1f}" for rate in rates), f"{rates[1] / rates[0]:.2f}", f"{error:.0e}"])
    print_table("Winograd's form", ["", "images/s, off", "on", "ratio", "largest relative difference"], rows)


def embedder(bench: Bench) -> None:
    rows, photos = [], bench.flowers[:20]
    for source in "resnet50", "siglip_base":
        job(bench.manifest(photos, 1), prefix := bench.output(), f"--model={source}")
        served, model = imageshards.Embedder(prefix), models.prepare(source)
        pixels = FilePicture(photos[0].read_bytes()).model_input(ModelInput(model.size))
        calls: dict[str, Callable[[], object]] = {
            "engine": functools.partial(_embed, models.load_engine(model, "auto", CORES), [pixels]),
            "flower": functools.partial(_serve_next, served, itertools.cycle(photos)),
            "phone": functools.partial(_serve_next, served, itertools.cycle(bench.phone_photos)),
        }
        times = _in_turns(calls, len(photos))
        rows.append([source, *(f"{ms:.0f} ms ({ms / times['engine']:.2f})" for ms in times.values())])
    print_table("One image, warm", ["", "the engine", "Embedder, a flower photo", "a phone photo"], rows)


def _serve_next(served: "imageshards.Embedder", photos: Iterator[Path]) -> None:
    served.images([next(photos)])


def decoders(bench: Bench) -> None:
    """From a JPEG's bytes to the model's pixels, upright and in sRGB."""
    sys.path.append(bench.packages("decoders", *_DECODERS)["PYTHONPATH"].split(os.pathsep)[0])
    import pyvips
    import simplejpeg

    pyvips.cache_set_max(0)
    model = models.prepare("resnet50")
    engine, side = models.load_engine(model, "openvino", CORES), model.size

    def turbo(data: bytes, times: int) -> np.ndarray:
        least = times * side
        image = Image.fromarray(simplejpeg.decode_jpeg(data, min_height=least, min_width=least))
        image.info = open_image(data).info
        return np.asarray(render(image, (side, side)))

    def vips(data: bytes) -> np.ndarray:
        return pyvips.Image.thumbnail_buffer(
            data, side, height=side, size="force", output_profile="srgb"
        ).numpy()

    ways: dict[str, Callable[[bytes], np.ndarray]] = {
        "Pillow, in full": lambda data: np.asarray(render(open_image(data)).resize((side, side))),
        "imageshards: Pillow, at twice the model's size": lambda data: FilePicture(data).model_input(
            ModelInput(side)
        ),
        "libjpeg-turbo (simplejpeg), at twice the size": functools.partial(turbo, times=2),
        "libjpeg-turbo, at the model's size": functools.partial(turbo, times=1),
        "libvips": vips,
    }
    columns = [list(ways)]
    for photos in bench.phone_photos, bench.flowers[:40]:
        files = [path.read_bytes() for path in photos]
        calls = {name: functools.partial(_all, way, files) for name, way in ways.items()}
        times = _in_turns(calls, 2 * bench.rounds, time.process_time)
        vectors = np.stack([_embed(engine, call()) for call in calls.values()])
        vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
        columns.append([f"{ms / len(files):.1f}" for ms in times.values()])
        columns.append([f"{cosine:.4f}" for cosine in (vectors * vectors[0]).sum(axis=2).min(axis=1)])
    header = ["", "phone photo: ms", "worst cosine", "flower photo: ms", "worst cosine"]
    print_table("Decoding for ResNet-50, in processor time", header, list(zip(*columns, strict=True)))


def _all(decode: Callable[[bytes], np.ndarray], files: list[bytes]) -> list[np.ndarray]:
    return [decode(data) for data in files]


def shortcuts(bench: Bench) -> None:
    """What --ignore_profiles does to a stored image, as Inception-v3 sees it."""
    model = models.prepare(str(bench.model()))
    files = [path.read_bytes() for path in bench.flowers]
    pairs = (
        [FilePicture(data).stored(ImageSpec(ignore_profiles=n)).data for n in (False, True)] for data in files
    )
    changed = [pair for pair in pairs if pair[0] != pair[1]]
    sides = [
        [np.asarray(Image.open(io.BytesIO(data)).resize((model.size,) * 2)) for data in side]
        for side in zip(*changed, strict=True)
    ]
    rows = [[str(len(changed)), *_cosines(model, *sides)]]
    print_table(
        f"--ignore_profiles on {len(files)} flower photos",
        ["photos that change", "mean cosine", "worst"],
        rows,
    )


def _cosines(model: models.Model, *sides: list[np.ndarray]) -> list[str]:
    """The mean and the worst, between the embeddings of two lists of pixels."""
    engine = models.load_engine(model, "openvino", CORES)
    vectors = np.stack([_embed(engine, side) for side in sides])
    cosines = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).prod(axis=0).sum(axis=1)
    return [f"{cosines.mean():.5f}", f"{cosines.min():.5f}"]


def resizers(bench: Bench) -> None:
    """cykooz-resizer beside Pillow, which resizes where that is not installed."""
    files, rows = [path.read_bytes() for path in bench.flowers[:60] + bench.phone_photos], []
    for source in (INCEPTION, "resnet50", "dinov2_small", "siglip_base"):
        model = models.prepare(source)
        ours = [FilePicture(data).model_input(ModelInput(model.size)) for data in files]
        with mock.patch.object(resizing, "rust", None):
            pillows = [FilePicture(data).model_input(ModelInput(model.size)) for data in files]
        rows.append([source, *_cosines(model, ours, pillows)])
    print_table(f"The two resizers on {len(files)} photos", ["", "mean cosine", "worst"], rows)
