"""Predictions for a whole input or a data set, as the lines of a CSV file."""

import csv
import io
import json
import logging
import re
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from more_itertools import chunked

from imageshards import storage
from imageshards.environment import usable_cores
from imageshards.output.rejections import as_text
from imageshards.readers import Dataset
from imageshards.readers.embedder import ModelEmbedder, Tagged
from imageshards.rows import Unusable
from imageshards.training.folder import Trained
from imageshards.training.predictor import Prediction, predictions
from imageshards.training.sources import NamedImage

COLUMNS = ("image_uri", "prediction", "probability", "error")
_ROWS_AT_ONCE = 1024
_NUMBER = re.compile(r"[+-]?[0-9.]+")

Line = tuple[str, Prediction]

_log = logging.getLogger("imageshards")


def _failed(reason: str, detail: str) -> Prediction:
    return Prediction(error=f"{reason}: {storage.redact(detail)}")


def from_images(
    trained: Trained, embedder: ModelEmbedder, images: Iterable[NamedImage], fetches: int, top: int
) -> Iterator[Line]:
    """Predicts in the images' order. Up to `fetches` are fetched at once, and one is decoded on each core."""
    decoding = threading.Semaphore(usable_cores())

    def load(image: NamedImage) -> Tagged[Line]:
        try:
            picture = image.fetch()
            with decoding:
                return (image.uri, Prediction()), embedder.pixels_of(picture)
        except Unusable as problem:
            return (image.uri, _failed(problem.reason, problem.detail)), None

    def loaded() -> Iterator[Tagged[Line]]:
        pending: deque[Future[Tagged[Line]]] = deque()
        for image in images:
            pending.append(pool.submit(load, image))
            if len(pending) > 2 * fetches:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    pool = ThreadPoolExecutor(fetches)
    try:
        for (uri, failure), vector in embedder.embedded(loaded()):
            yield uri, failure if vector is None else predictions(trained, vector[np.newaxis], top)[0]
    finally:
        pool.shutdown(cancel_futures=True)


def from_embeddings(trained: Trained, dataset: Dataset, top: int) -> Iterator[Line]:
    records = (record for shard in dataset.summary.shards for record in dataset.records(shard))
    for some in chunked(records, 16 if dataset.summary.image else _ROWS_AT_ONCE):
        found = predictions(trained, np.array([record.embedding for record in some]), top)
        yield from zip((record.uri for record in some), found, strict=True)


def from_rejections(dataset: Dataset) -> Iterator[Line]:
    """The rows that the data set's job could not use."""
    if not dataset.summary.rejected:
        return
    try:
        with storage.open_read(path := dataset.prefix.beside("rejected.csv")) as file:
            for line in csv.DictReader(io.TextIOWrapper(file, "utf-8", "replace", newline="")):
                yield line["image_uri"], _failed(line["reason"], line["detail"])
    except storage.NotFound:
        _log.warning(f"{path} is absent, so the {dataset.summary.rejected:,} rejected rows have no line.")


def _cell(value: object, digits: str) -> str:
    """Several values are a JSON list, since a label may hold any separator."""
    if isinstance(value, tuple):
        rounded = [float(format(one, digits)) if isinstance(one, float) else one for one in value]
        return json.dumps(rounded, ensure_ascii=False)
    if isinstance(value, str):
        return value if _NUMBER.fullmatch(value) else as_text(value)
    return "" if value is None else format(value, digits)


def write_csv(path: str, lines: Iterable[Line], top: int) -> tuple[Counter[str], Counter[str]]:
    """The file appears whole or not at all. Returns the counts of the first labels and of the errors."""
    labels: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    with storage.create(path) as file:
        more = [f"{name}_{place}" for place in range(2, top + 1) for name in ("prediction", "probability")]
        file.write(",".join([*COLUMNS, *more]).encode() + b"\r\n")
        for some in chunked(lines, _ROWS_AT_ONCE):
            writer = csv.writer(text := io.StringIO())
            for uri, one in some:
                cells = _cell(one.prediction, ".8g"), _cell(one.probability, ".4f")
                others = [_cell(v, ".4f") for pair in list(one.probabilities.items())[1:] for v in pair]
                writer.writerow(
                    [as_text(storage.without_secrets(uri)), *cells, one.error, *(others or [""] * len(more))]
                )
                if one.error:
                    reasons[one.error.partition(":")[0]] += 1
                else:
                    first = one.prediction[0] if isinstance(one.prediction, tuple) else one.prediction
                    labels[first if isinstance(first, str) else ""] += 1
            file.write(text.getvalue().encode(errors="backslashreplace"))
    return labels, reasons
