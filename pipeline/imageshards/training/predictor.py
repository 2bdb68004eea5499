"""`imageshards.Predictor`: what `train` wrote, applied to new images."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from imageshards.readers.embedder import ImageSource, ModelEmbedder, PathName
from imageshards.training import folder as folders
from imageshards.training.head import chosen


@dataclass(frozen=True)
class Prediction:
    """The result for one image.

    Where there may be several labels or targets, the first two fields are tuples.
    """

    prediction: str | float | tuple[str, ...] | tuple[float, ...] | None = None
    probability: float | tuple[float, ...] | None = None  # None for targets
    error: str | None = None  # why there is no prediction
    probabilities: dict[str, float] = field(default_factory=dict, repr=False)  # of every label


def predictions(trained: folders.Trained, embeddings: np.ndarray, top: int | None = None) -> list[Prediction]:
    """With `top`, `probabilities` has only so many, the likeliest first. All of many labels take long."""
    task, names = trained.head.task, trained.names
    finite = np.isfinite(embeddings).all(axis=1)
    outputs = trained.head.outputs(np.where(finite[:, None], embeddings, 0))
    found = []
    for usable, row, marks in zip(finite, outputs, chosen(task, outputs), strict=True):
        if not usable:
            found.append(Prediction(error="not_finite: its embedding holds NaN or infinity"))
        elif task == "targets":
            found.append(Prediction(tuple(row.tolist()) if len(row) > 1 else row.item()))
        else:
            best = sorted(np.flatnonzero(marks), key=row.__getitem__, reverse=True)
            labels, chances = tuple(names[n] for n in best), tuple(row[best].tolist())
            listed = np.argsort(-row, kind="stable")[:top] if top else np.arange(len(row))
            every = {names[n]: chance for n, chance in zip(listed, row[listed].tolist(), strict=True)}
            if task == "label":
                found.append(Prediction(labels[0], chances[0], None, every))
            else:
                found.append(Prediction(labels, chances, None, every))
    return found


class Predictor:
    """The folder that `imageshards train` wrote, with its model. Threads may share one.

    `model` takes what --model takes, for a model that is no longer where the job found it.
    """

    def __init__(self, folder: PathName, model: PathName | None = None) -> None:
        path = folders.located(folder)
        self._trained = folders.read(path)
        provenance = self._trained.provenance
        self._embedder = ModelEmbedder(provenance.find_model(path, model), provenance.preprocess)

    @property
    def label_names(self) -> list[str]:
        """The labels' names, or the targets'."""
        return list(self._trained.names)

    def predict(self, images: Iterable[ImageSource]) -> list[Prediction]:
        """For paths, the bytes of image files, or Pillow images. One that cannot be read has an `error`."""
        errors: dict[int, Exception] = {}
        found = predictions(self._trained, self._embedder.images(images, on_error=errors.__setitem__))
        return [Prediction(error=str(errors[n])) if n in errors else one for n, one in enumerate(found)]
