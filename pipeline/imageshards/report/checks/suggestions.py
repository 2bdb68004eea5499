"""Labels for the unlabelled records, from the labels' names alone, by a model that also embeds text."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from more_itertools import chunked
from scipy.special import softmax
from sklearn.preprocessing import normalize

from imageshards.readers import Dataset
from imageshards.readers.embedder import Embedder
from imageshards.report.checks.labelling import NotApplicable
from imageshards.report.phases import Tracker

_LOGIT_SCALE = 100  # near what SigLIP and CLIP learn to multiply a cosine by


@dataclass(frozen=True, slots=True)
class Suggestion:
    row: int
    label: int
    probability: float  # if the image has one of the data set's labels at all


def suggest_labels(dataset: Dataset, rows: Collection[int], track: Tracker) -> list[Suggestion]:
    """The surest first."""
    summary = dataset.summary
    if not rows or not (summary.model or {}).get("text_tower"):
        return []
    words = {
        n: name.replace("_", " ") for n, name in enumerate(summary.labels) if any(map(str.isalpha, name))
    }
    if len(words) < 2:
        raise NotApplicable("That takes two labels with names: list them in the job's --input_dict.")
    labels, prompts = list(words), [f"a photo of {name}" for name in words.values()]
    batches = list(chunked(prompts, 32))
    embedded = track(map(Embedder(str(dataset.prefix)).texts, batches), "Embedding the labels", len(batches))
    texts, suggestions, start = normalize(np.concatenate(list(embedded))), [], 0
    for shard in track(summary.shards, "Suggesting labels", len(summary.shards)):
        for embeddings in dataset.embeddings(shard):
            usable = np.flatnonzero(np.isfinite(embeddings).all(axis=1)).tolist()
            if wanted := [position for position in usable if start + position in rows]:
                table = softmax(_LOGIT_SCALE * normalize(embeddings[wanted]) @ texts.T, axis=1)
                for position, chances in zip(wanted, table, strict=True):
                    suggestions.append(
                        Suggestion(start + position, labels[chances.argmax()], float(chances.max()))
                    )
            start += len(embeddings)
    return sorted(suggestions, key=lambda suggestion: -suggestion.probability)
