"""Other ways to do the job, each run as a process: `python -m benchmarks.peers NAME MANIFEST MODEL OUT`."""

import csv
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

SIZE = 299
CORES = len(os.sched_getaffinity(0))
BATCH, WORKERS = 4, CORES  # see `tuning.py`


def rows_of(manifest: str) -> list[tuple[str, int]]:
    with open(manifest, newline="") as file:
        return [(path, int(label)) for path, label in csv.reader(file)]


def load(model: str) -> Any:
    import tensorflow as tf

    return tf.saved_model.load(model)


def _example(path: str, label: int, **more: Any) -> bytes:
    import tensorflow as tf

    example = tf.train.Example()
    features = example.features.feature
    features["image_uri"].bytes_list.value.append(path.encode())
    features["label"].int64_list.value.append(label)
    for name, value in more.items():
        if isinstance(value, bytes):
            features[name].bytes_list.value.append(value)
        elif isinstance(value, int):
            features[name].int64_list.value.append(value)
        else:
            features[name].float_list.value.extend(value.tolist())
    return bytes(example.SerializeToString())


def _reencoded(path: str, **settings: int) -> tuple[bytes, int, int]:
    from PIL import Image

    buffer = io.BytesIO()
    image = Image.open(path).convert("RGB")
    image.save(buffer, "JPEG", **settings)
    return buffer.getvalue(), image.height, image.width


def _checked(path: str) -> tuple[bytes, int, int]:
    """The file as it is, after the cheapest decoding that reads all of it."""
    from PIL import Image

    with open(path, "rb") as file:
        image = Image.open(io.BytesIO(data := file.read()))
    width, height = image.size
    image.draft("L", (1, 1))
    image.load()
    return data, height, width


def _decoded(path: Any) -> Any:
    import tensorflow as tf

    pixels = tf.io.decode_jpeg(tf.io.read_file(path), channels=3, dct_method="INTEGER_FAST")
    return tf.image.resize(pixels, [SIZE, SIZE]) / 255


def _with_beam(manifest: str, transform: Any, output: str) -> None:
    import apache_beam as beam

    flags = ["--runner=FnApiRunner", "--no_save_main_session"]
    flags += ["--direct_running_mode=multi_threading", f"--direct_num_workers={WORKERS}"]
    with beam.Pipeline(argv=flags) as pipeline:
        records = pipeline | beam.Create(rows_of(manifest)) | transform
        _ = records | beam.io.WriteToTFRecord(output, file_name_suffix=".tfrecord.gz")


def recipe(manifest: str, model: str, output: str) -> None:
    """The 2017 recipe's method: Beam, Pillow's re-encoding, and one image a call."""
    import apache_beam as beam
    import tensorflow as tf
    from apache_beam.utils.shared import Shared

    def prepare() -> Any:
        network = load(model)

        @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
        def embed(jpeg: Any) -> Any:
            pixels = tf.image.convert_image_dtype(tf.image.decode_jpeg(jpeg, channels=3), tf.float32)
            return network(tf.compat.v1.image.resize_bilinear(pixels[tf.newaxis], [SIZE, SIZE]))[0]

        return embed

    shared = Shared()

    class Embed(beam.DoFn):
        def setup(self) -> None:
            self.embed = shared.acquire(prepare)

        def process(self, row: tuple[str, int]) -> Iterator[bytes]:
            yield _example(*row, embedding=self.embed(_reencoded(row[0])[0]).numpy())

    _with_beam(manifest, beam.ParDo(Embed()), output)


def run_inference(manifest: str, model: str, output: str) -> None:
    """Beam's own RunInference, with its TensorFlow handler."""
    import apache_beam as beam
    from apache_beam.ml.inference.base import KeyedModelHandler, RunInference
    from apache_beam.ml.inference.tensorflow_inference import TFModelHandlerTensor

    class Handler(TFModelHandlerTensor):
        def load_model(self) -> Any:  # its own loader takes Keras models alone
            return load(model)

    handler = KeyedModelHandler(Handler(model, min_batch_size=BATCH, max_batch_size=BATCH))
    steps = (
        "Decode" >> beam.Map(lambda row: (row, _decoded(row[0])))
        | RunInference(handler)
        | "Encode" >> beam.MapTuple(lambda row, result: _example(*row, embedding=result.inference.numpy()))
    )
    _with_beam(manifest, steps, output)


def embedded(paths: list[str], network: Any, batch: int, calls_at_once: int) -> Any:
    import tensorflow as tf

    return (
        tf.data.Dataset.from_tensor_slices(paths)
        .map(_decoded, num_parallel_calls=tf.data.AUTOTUNE)
        .batch(batch)
        .map(network, num_parallel_calls=calls_at_once)
        .prefetch(2)
        .unbatch()
    )


def tf_data(manifest: str, model: str, output: str) -> None:
    """A plain script: parallel decoding, batches, and the model inside the input pipeline."""
    import tensorflow as tf

    rows = rows_of(manifest)
    vectors = embedded([path for path, _ in rows], load(model), BATCH, WORKERS)
    with tf.io.TFRecordWriter(output, "GZIP") as writer:
        for row, vector in zip(rows, vectors.as_numpy_iterator(), strict=True):
            writer.write(_example(*row, embedding=vector))


def daft(manifest: str, model: str, output: str) -> None:
    """Daft's own reading, decoding and resizing, and the model in a batch function. It writes Parquet."""
    os.environ["DO_NOT_TRACK"] = "true"
    import daft
    import numpy as np
    from daft import functions

    @daft.cls(use_process=False)
    class Network:
        def __init__(self) -> None:
            self.network = load(model)

        @daft.method.batch(
            return_dtype=daft.DataType.embedding(daft.DataType.float32(), 2048), batch_size=BATCH
        )
        def embed(self, images: Any) -> Any:
            return self.network(np.stack(images.to_pylist()) / np.float32(255)).numpy()

    paths, labels = zip(*rows_of(manifest), strict=True)
    table = daft.from_pydict({"image_uri": list(paths), "label": list(labels)}).into_batches(BATCH)
    pictures = functions.decode_image(functions.download(table["image_uri"]), mode="RGB")
    embeddings = Network().embed(functions.resize(pictures, SIZE, SIZE))
    table.with_column("embedding", embeddings).write_parquet(output)


def transformers_loop(manifest: str, model: str, output: str) -> None:
    """SigLIP as its model card runs it, behind a DataLoader. It saves one array."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import torch
    import transformers
    from PIL import Image

    precision = getattr(torch, os.environ.get("BENCH_PRECISION", "float32"))
    network = transformers.SiglipVisionModel.from_pretrained(model, dtype=precision).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(model)

    def pixels(rows: list[tuple[str, int]]) -> Any:
        images = [Image.open(path).convert("RGB") for path, _ in rows]
        return processor(images=images, return_tensors="pt")["pixel_values"].to(precision)

    loader = torch.utils.data.DataLoader(rows_of(manifest), 8, num_workers=WORKERS, collate_fn=pixels)
    with torch.inference_mode():
        torch.save(torch.cat([network(pixel_values=batch).pooler_output for batch in loader]), output)


def timm_loop(manifest: str, model: str, output: str) -> None:
    """timm behind a DataLoader on all cores, with channels last, on a GPU if there is one."""
    import timm
    import torch
    from PIL import Image

    on_gpu = torch.cuda.is_available()
    precision = getattr(torch, os.environ.get("BENCH_PRECISION", "float32"))
    torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.benchmark = "ieee", True
    place: Any = {
        "device": "cuda" if on_gpu else "cpu",
        "dtype": precision,
        "memory_format": torch.channels_last,
    }
    network = timm.create_model(model, pretrained=True, num_classes=0).eval().to(**place)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    def pixels(rows: list[tuple[str, int]]) -> Any:
        return torch.stack([transform(Image.open(path).convert("RGB")) for path, _ in rows])

    loader = torch.utils.data.DataLoader(
        rows_of(manifest), 256 if on_gpu else 8, num_workers=CORES, collate_fn=pixels, pin_memory=on_gpu
    )
    with torch.inference_mode():
        torch.save(torch.cat([network(batch.to(**place, non_blocking=True)) for batch in loader]), output)


def data_loader(manifest: str, model: str, output: str) -> None:
    """A DataLoader that only decodes and resizes to uint8, and has no model to feed."""
    import numpy as np
    import torch
    from PIL import Image

    def pixels(rows: list[tuple[str, int]]) -> Any:
        images = [np.array(Image.open(path).convert("RGB").resize((SIZE, SIZE))) for path, _ in rows]
        return torch.utils.data.default_collate(images)

    for _ in torch.utils.data.DataLoader(rows_of(manifest), 32, num_workers=CORES, collate_fn=pixels):
        pass


def idle_engine(manifest: str, model: str, output: str) -> None:
    """Our whole job, with an engine that takes a GPU's batches and answers at once."""
    from unittest import mock

    import numpy as np

    from imageshards import models
    from imageshards.cli.main import main

    vectors = np.random.default_rng(0).random((256, 2048), np.float32)

    class Idle(models.Engine):
        name = "idle"

        def _embed(self, images: Any) -> Any:
            return vectors[: len(images)]

    with mock.patch.object(models, "load_engine", lambda *_: Idle(SIZE, len(vectors), 2)):
        sys.exit(main(["run", f"--input_path={manifest}", f"--model={model}", f"--output_path={output}"]))


def pillow_loop(manifest: str, model: str, output: str) -> None:
    """Image records as the tutorials write them."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(output, "GZIP") as writer:
        for path, label in rows_of(manifest):
            jpeg, height, width = (
                _checked(path) if os.environ.get("BENCH_COPY") else _reencoded(path, quality=95)
            )
            writer.write(_example(path, label, image_raw=jpeg, height=height, width=width, depth=3))


def openvino_loop(manifest: str, model: str, output: str) -> None:
    """A plain script on OpenVINO's queue of requests, in float32. It saves one array."""
    import numpy as np
    from PIL import Image

    from imageshards.models.engines.nodes import ov  # without its telemetry

    rows, core = rows_of(manifest), ov.Core()
    network = core.read_model(f"{model}/openvino/model.xml")
    network.reshape([1, SIZE, SIZE, 3])
    settings = {"NUM_STREAMS": str(CORES), "INFERENCE_PRECISION_HINT": "f32"}
    requests, vectors = ov.AsyncInferQueue(core.compile_model(network, "CPU", settings), 2 * CORES), {}
    requests.set_callback(
        lambda request, path: vectors.update({path: request.get_output_tensor().data.copy()})
    )
    for path, _ in rows:
        pixels = np.asarray(Image.open(path).convert("RGB").resize((SIZE, SIZE)), np.float32)
        requests.start_async(pixels[None] / 255, path)
    requests.wait_all()
    np.save(output, np.concatenate([vectors[path] for path, _ in rows]))


def bare_engine(manifest: str, model: str, output: str) -> None:
    """Our engine alone, on pixels that are already in memory."""
    import numpy as np

    from imageshards import models

    size = (prepared := models.prepare(model)).size
    pixels = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
    engine = models.load_engine(prepared, "auto", CORES)
    engine.submit([pixels] * len(rows_of(manifest))).result()


if __name__ == "__main__":
    peers = recipe, run_inference, tf_data, daft, transformers_loop, pillow_loop, openvino_loop, bare_engine
    {peer.__name__: peer for peer in (*peers, timm_loop, data_loader, idle_engine)}[sys.argv[1]](
        *sys.argv[2:]
    )
