"""Images a second, beside the peers."""

import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping
from statistics import median

from benchmarks.bench import INCEPTION, Bench, job
from benchmarks.growth import small_images
from benchmarks.measure import Cost, has_bf16, print_race, print_table, race
from benchmarks.release import folder as release_folder

RECIPE, OURS = "the 2017 recipe's method", "imageshards"
_FIRST_RELEASE = "b7a210d"
_SIGLIP = "google/siglip-base-patch16-224"
_TIMM = "timm/convnext_tiny.in12k_ft_in1k", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"

# Each with its number of images. Faster ones get more, so that all are timed for about as long.
Field = Mapping[str, tuple[Callable[[int], Cost], int] | None]


def _race(title: str, field: Field, rounds: int) -> None:
    entered = {f"{name} ({entry[1]})": entry for name, entry in field.items() if entry}
    contenders = {name: contender for name, (contender, _) in entered.items()}
    counts = {name: count for name, (_, count) in entered.items()}
    print_race(title, race(contenders, counts, rounds), against=next(iter(entered)))


def flowers(bench: Bench) -> None:
    images, model = bench.flowers, bench.model()
    field = {
        RECIPE: (bench.peer("recipe", images, model), 200),
        "a plain OpenVINO loop": (bench.peer("openvino_loop", images, model), 200),
        f"{OURS} --engine tensorflow": (bench.ours(images, f"--model={model}", "--engine=tensorflow"), 200),
        OURS: (bench.ours(images, f"--model={model}"), 300),
        "its bare engine": (bench.peer("bare_engine", images, model), 200),
        f"{OURS}, bf16": (bench.ours(images, f"--model={bench.model('bf16')}"), 500) if has_bf16() else None,
        f"{OURS}, int8": (bench.ours(images, f"--model={bench.model('int8')}"), 700),
    }
    _race("Inception-v3 on flower photos", field, bench.rounds)


def phone(bench: Bench) -> None:
    images, model = bench.phone_photos, bench.model()
    field = {
        RECIPE: (bench.peer("recipe", images, model), 81),
        OURS: (bench.ours(images, f"--model={model}"), 241),
        f"{OURS}, int8": (bench.ours(images, f"--model={bench.model('int8')}"), 361),
    }
    _race("Inception-v3 on phone photos", field, bench.rounds)


def frameworks(bench: Bench) -> None:
    images, model = bench.flowers, bench.model()
    field = {
        RECIPE: (bench.peer("recipe", images, model), 241),
        "Beam's RunInference": (bench.peer("run_inference", images, model), 241),
        "a tf.data loop": (bench.peer("tf_data", images, model), 241),
        "Daft": (bench.peer("daft", images, model, **bench.packages("daft", "daft==0.7.26")), 241),
        OURS: (bench.ours(images, f"--model={model}"), 321),
    }
    _race("Inception-v3 on flower photos, in other frameworks", field, bench.rounds)


def siglip(bench: Bench) -> None:
    images = bench.flowers

    def loop(precision: str) -> Callable[[int], Cost]:
        return bench.peer("transformers_loop", images, _SIGLIP, BENCH_PRECISION=precision)

    def ours(precision: str) -> Callable[[int], Cost]:
        return bench.ours(images, f"--model={bench.approximate('siglip_base', precision)}")

    bench.ours(images, "--model=siglip_base")(1)  # Downloads it, for both.
    field = {
        "transformers and a DataLoader": (loop("float32"), 41),
        "the same in bf16": (loop("bfloat16"), 65) if has_bf16() else None,
        OURS: (bench.ours(images, "--model=siglip_base"), 81),
        f"{OURS}, bf16": (ours("bf16"), 121) if has_bf16() else None,
        f"{OURS}, int8": (ours("int8"), 161),
    }
    _race("SigLIP on flower photos", field, bench.rounds)


def timm(bench: Bench) -> None:
    images = bench.flowers
    for name in _TIMM:
        field = {
            "timm and a DataLoader": (bench.peer("timm_loop", images, f"hf-hub:{name}"), 121),
            OURS: (bench.ours(images, f"--model=hf://{name}"), 181),
            f"{OURS}, int8": (
                bench.ours(images, f"--model={bench.approximate(f'hf://{name}', 'int8')}"),
                281,
            ),
        }
        _race(f"{name} on flower photos", field, bench.rounds)


def gpu(bench: Bench) -> None:
    """Not part of a plain run: it needs a GPU."""
    os.environ["IMAGESHARDS_REQUIRE_GPU"] = "1"
    images, name = bench.flowers, INCEPTION.replace("hf://", "hf-hub:")
    for precision, model in {
        "float32": bench.model(),
        "float16": bench.approximate(INCEPTION, "fp16"),
    }.items():
        field = {
            "timm and a DataLoader": (
                bench.peer("timm_loop", images, name, BENCH_PRECISION=precision),
                100_000,
            ),
            OURS: (bench.ours(images, f"--model={model}"), 100_000),
            "its bare engine": (bench.peer("bare_engine", images, model), 100_000),
        }
        _race(f"Inception-v3 in {precision} on a GPU", field, bench.rounds)


def feeding(bench: Bench) -> None:
    field = {
        "a DataLoader that only decodes and resizes": (bench.peer("data_loader", bench.flowers, ""), 7000),
        f"{OURS}, with an idle engine": (bench.peer("idle_engine", bench.flowers, bench.model()), 10_500),
    }
    _race("Flower photos to 299 pixels", field, bench.rounds)


def tiny(bench: Bench) -> None:
    """What the pipeline itself costs, beside the first release."""
    manifest = small_images(bench, 40_000)
    sources = {_FIRST_RELEASE: release_folder(_FIRST_RELEASE), OURS: None}
    seconds: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(bench.rounds):
        for name, source in sources.items():
            seconds[name].append(job(manifest, bench.output(), "--records=image", source=source).seconds)
    base = median(seconds[_FIRST_RELEASE])
    rows = [
        [name, f"{median(s):.1f} s ({min(s):.1f} to {max(s):.1f})", f"{base / median(s):.2f}"]
        for name, s in seconds.items()
    ]
    print_table("40,000 images of 32 by 32 pixels, as image records", ["", "whole job", "ratio"], rows)


def records(bench: Bench) -> None:
    loop = "Pillow and TFRecordWriter, re-encoding"
    contenders = {
        loop: bench.peer("pillow_loop", bench.flowers, bench.cache),
        "the same, checking and copying": bench.peer(
            "pillow_loop", bench.flowers, bench.cache, BENCH_COPY="1"
        ),
        f"{OURS} --records image": bench.ours(bench.flowers, "--records=image"),
    }
    print_race("Image records of 3,500 flower photos", race(contenders, 3500, bench.rounds), loop)


def cloud(bench: Bench) -> None:
    from imageshards import storage

    count, flag = 320, f"--model={bench.model()}"
    with bench.bucket() as (folder, proxy):
        for number, image in enumerate(bench.flowers[:count]):
            storage.copy(str(image), f"{folder}/{number}.jpg")
        for rows in (1, count):
            storage.write(f"{folder}/{rows}.csv", "".join(f"{n}.jpg,{n % 5}\n" for n in range(rows)).encode())
        proxy.delay = 0.05

        def remote(rows: int) -> Cost:
            return job(f"{folder}/{rows}.csv", f"{folder}/{uuid.uuid4().hex}/train", flag)

        contenders = {"local files": bench.ours(bench.flowers, flag), "gs://, 50 ms a request": remote}
        print_race("Input and output in Cloud Storage", race(contenders, count, bench.rounds), "local files")


def tune(bench: Bench) -> None:
    """Not part of a plain run: it shows which settings the batched peers should have."""
    arguments = map(str, (bench.manifest(bench.flowers, 32), bench.model(), bench.rounds))
    subprocess.run([sys.executable, "-m", "benchmarks.tuning", *arguments], check=True)
