"""Captions that do not fit their image, by a model that also embeds text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from more_itertools import chunked
from sklearn.preprocessing import normalize

from imageshards.readers import Dataset
from imageshards.readers.embedder import Embedder
from imageshards.report.checks.catalog import RecordInfo
from imageshards.report.checks.labelling import NotApplicable
from imageshards.report.checks.space import sample_of
from imageshards.report.phases import Tracker

MOST_CAPTIONS = 20_000
_RIVALS = 2000
# A caption is doubted if this share of the others fit its image better, and the best of them by this much.
_SHARE, _MARGIN = 0.1, 0.03


@dataclass(frozen=True, slots=True)
class Mismatch:
    row: int
    caption: str
    cosine: float
    share_better: float  # of the other captions


def find_mismatches(dataset: Dataset, entries: Sequence[RecordInfo], track: Tracker) -> list[Mismatch]:
    """The worst first."""
    summary = dataset.summary
    if not summary.settings.get("caption_column"):
        return []
    if not (summary.model or {}).get("text_tower"):
        raise NotApplicable("That takes an image-text model, such as --model siglip_base.")
    captioned = np.flatnonzero([bool(entry.columns.get("caption")) for entry in entries])
    captions = {
        row: str(entries[row].columns["caption"]) for row in sample_of(captioned, MOST_CAPTIONS).tolist()
    }
    numbers = {text: number for number, text in enumerate(dict.fromkeys(captions.values()))}
    if len(numbers) < 2:
        raise NotApplicable("That takes two different captions.")
    batches = list(chunked(numbers, 32))
    embedded = track(
        map(Embedder(str(dataset.prefix)).texts, batches), "Embedding the captions", len(batches)
    )
    texts = normalize(np.concatenate(list(embedded)))
    rivals, found, start = texts[sample_of(np.arange(len(texts)), _RIVALS)], [], 0
    for vectors in (vectors for shard in summary.shards for vectors in dataset.embeddings(shard)):
        for row, vector in enumerate(normalize(np.nan_to_num(vectors, posinf=0, neginf=0)), start):
            if row in captions:
                own, others = float(texts[numbers[captions[row]]] @ vector), rivals @ vector
                share = float((others > own + 1e-6).mean())
                if share >= _SHARE and others.max() - own >= _MARGIN:
                    found.append(Mismatch(row, captions[row], own, share))
        start += len(vectors)
    return sorted(found, key=lambda one: one.cosine)
