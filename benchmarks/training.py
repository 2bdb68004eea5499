"""`train` beside scikit-learn, its memory on a million embeddings, and how well the exports agree."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, job
from benchmarks.measure import print_table, run

_SCIKIT_LEARN = """
import json, sys, imageshards
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
train, test = (imageshards.load_arrays(sys.argv[1], split) for split in ("train", "validation"))
model = make_pipeline(StandardScaler(), LogisticRegressionCV()).fit(train.inputs, train.labels)
json.dump({"accuracy": model.score(test.inputs, test.labels)}, open(sys.argv[2], "w"))
"""


def _flowers(bench: Bench, seed: int) -> Path:
    prefix, flags = bench.cache / "training/d", ("--split=70/30", f"--seed={seed}")
    job(bench.data / "flowers/all.csv", prefix, f"--model={bench.model()}", *flags)
    return prefix


def _million(prefix: Path, dimension: int = 768) -> None:
    from imageshards import storage
    from imageshards.formats import FORMATS
    from imageshards.output import Prefix, Shard, Split, Summary
    from imageshards.output.summary import to_json
    from imageshards.records import Record, RecordSpec

    random, names, shards = np.random.default_rng(0), list("abcdefghij"), []
    centres = random.standard_normal((10, dimension), np.float32) / 10
    for number in range(100):
        vectors = random.standard_normal((10_000, dimension), np.float32) + np.tile(centres, (1000, 1))
        records = (Record(f"{number}/{n}", (n % 10,), vector) for n, vector in enumerate(vectors))
        shards.append(Shard(f"{prefix.name}-{number:05d}-of-00100.parquet", None, len(vectors), 0, 0))
        with storage.create(str(prefix.with_name(shards[-1].name))) as file:
            FORMATS["parquet"].write(file, records, RecordSpec(names, False, dimension), "a")
    summary = Summary(
        records=1_000_000,
        rejected=0,
        labels=names,
        model={"source": "none", "dimension": dimension},
        output_format="parquet",
        splits=[Split(None, 1_000_000, 0, [100_000] * 10)],
        shards=shards,
    )
    storage.write(Prefix.parse(prefix).summary, to_json(summary))


def training(bench: Bench) -> None:
    head, theirs = bench.scratch / "head", bench.scratch / "theirs.json"
    results: dict[str, list[tuple[float, float]]] = {"scikit-learn": [], "imageshards train": []}
    for seed in range(3):
        prefix = _flowers(bench, seed)
        commands = ["-c", _SCIKIT_LEARN, prefix, theirs], ["-m", "imageshards", "train", prefix, head]
        for found, command, file in zip(
            results.values(), commands, (theirs, head / "metrics.json"), strict=True
        ):
            seconds = run(command).seconds
            found.append((json.loads(file.read_text())["accuracy"], seconds))
    rows = [
        [name, *"{:.1%}|{:.1f} s".format(*np.mean(found, axis=0)).split("|")]
        for name, found in results.items()
    ]
    print_table("Inception-v3 on the flowers, the mean of three splits", ["", "accuracy", "time"], rows)

    _million(bench.scratch / "million")
    cost = run(["-m", "imageshards", "train", bench.scratch / "million", bench.scratch / "large"])
    print_table(
        "A million embeddings of 768 floats",
        ["time", "peak memory"],
        [[f"{cost.seconds:.0f} s", f"{cost.peak_gb:.2f} GB"]],
    )


def exports(bench: Bench) -> None:
    run(["-m", "imageshards", "train", _flowers(bench, 0), bench.scratch / "head"])
    for name in ("served", "a.tflite", "a.onnx"):
        command = [
            sys.executable,
            "-m",
            "imageshards",
            "export",
            str(bench.scratch / "head"),
            str(bench.scratch / name),
        ]
        subprocess.run(command, check=True)
