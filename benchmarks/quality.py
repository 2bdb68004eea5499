"""What each model, precision and preprocessing is worth on the flowers, with trained weights."""

import os
from pathlib import Path

import numpy as np

import imageshards
from benchmarks.bench import INCEPTION, Bench, job
from benchmarks.measure import has_bf16, print_table
from imageshards import models
from imageshards.images import Framing

MODELS = INCEPTION, "resnet50", "dinov2_small", "siglip_base"


def _embed(bench: Bench, name: str, *flags: str) -> tuple[Path, np.ndarray, np.ndarray]:
    """The data set, its embeddings and its labels. It is kept, so a second run embeds nothing."""
    prefix, flowers = bench.cache / "quality" / name / "d", bench.data / "flowers"
    job(flowers / "all.csv", prefix, f"--input_dict={flowers}/dict.txt", *flags)
    arrays = imageshards.load_arrays(prefix)
    order = np.argsort(arrays.image_uris)
    return prefix, arrays.inputs[order], arrays.labels[order]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _accuracy(vectors: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
    return float(cross_val_score(classifier, vectors, labels, cv=folds).mean())


def _from_words(bench: Bench, prefix: Path, vectors: np.ndarray, labels: np.ndarray) -> float:
    names = (bench.data / "flowers/dict.txt").read_text().split()
    texts = imageshards.Embedder(prefix).texts([f"a photo of {name}" for name in names])
    return float(((vectors @ _unit(texts).T).argmax(axis=1) == labels).mean())


def saturation(bench: Bench) -> None:
    """What `imageshards model` measures of an int8 model, on any x86 processor."""
    rows = []
    for name in MODELS:
        model = models.prepare(str(bench.approximate(name, "int8")))
        assert model.agreement and model.saturation
        cosines = model.agreement.mean_cosine, model.agreement.worst_cosine, *vars(model.saturation).values()
        rows.append(
            [
                name,
                *(
                    f"{mean:.4f}, {worst:.3f}"
                    for mean, worst in zip(cosines[::2], cosines[1::2], strict=True)
                ),
            ]
        )
    header = ["model", "with VNNI against float32", "without against with", "without against float32"]
    print_table("The mean and the worst cosine of int8, on 100 flower photos", header, rows)


def quality(bench: Bench) -> None:
    rows = []
    for model in os.environ.get("BENCH_MODELS", "").split() or MODELS:
        variants = {"float32": [f"--model={model}"]}
        if models.prepare(model).framing != Framing():  # SigLIP's own is the standard one.
            variants["native"] = [f"--model={model}", "--preprocess=native"]
        for precision in ("bf16", "int8") if has_bf16() else ("int8",):
            variants[precision] = [f"--model={bench.approximate(model, precision)}"]
        sets = {name: _embed(bench, f"{Path(model).name}-{name}", *flags) for name, flags in variants.items()}
        for name, (prefix, vectors, labels) in sets.items():
            cosines = (_unit(vectors) * _unit(sets["float32"][1])).sum(axis=1)
            words = f"{_from_words(bench, prefix, vectors, labels):.1%}" if model == "siglip_base" else ""
            agreement = f"{cosines.mean():.4f}, {cosines.min():.4f}"
            rows.append([model, name, f"{_accuracy(vectors, labels):.1%}", agreement, words])
    header = ["model", "", "accuracy", "cosine with float32: mean, worst", "from words alone"]
    print_table("The 700 flower photos", header, rows)
