"""Embeds new images and texts as a data set's own were embedded."""

import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cachetools import cachedmethod
from more_itertools import chunked, unique_everseen
from PIL import Image

from imageshards import models, storage
from imageshards.environment.cores import usable_cores
from imageshards.errors import InputError
from imageshards.images.opened import opened_input
from imageshards.images.pictures import FilePicture
from imageshards.readers.dataset import Dataset
from imageshards.rows import Unusable

if TYPE_CHECKING:
    from imageshards.models.engines.text_engine import TextEngine

PathName = str | os.PathLike[str]
ImageSource = PathName | bytes | Image.Image

_BATCH_SIZE = 64


class Embedder:
    """The model and the preprocessing that made the data set at `prefix`. Threads may share one.

    `model` takes what --model takes, for a model that is no longer where the job found it.
    """

    def __init__(self, prefix: PathName, model: PathName | None = None) -> None:
        dataset = Dataset.open(prefix)
        self._model = _find_model(dataset, model)
        self._input = self._model.input_for(dataset.summary.settings.get("preprocess", "standard"))
        # Each tower is loaded when it is first needed, and by one thread.
        self._towers: dict[object, object] = {}
        self._loading = threading.Condition()

    def images(self, images: Iterable[ImageSource]) -> np.ndarray:
        """float32 [N, D] for paths, the bytes of image files, or Pillow images."""
        if isinstance(images, str | os.PathLike | bytes | Image.Image):
            raise InputError("images() takes a list. For one image, write images([image]).")
        vectors = [np.empty((0, self._model.dimension), np.float32)]
        for batch in chunked(enumerate(images), _BATCH_SIZE):
            # The engine works on each image while the next is decoded.
            pending = [self._image_tower().submit([self._pixels(*image)]) for image in batch]
            vectors += [future.result() for future in pending]
        return np.concatenate(vectors)

    def texts(self, texts: Iterable[str]) -> np.ndarray:
        """float32 [N, D], to compare with the images' embeddings by cosine."""
        if not self._model.text_tower:
            raise InputError(
                f"The model {self._model.source} has no text tower. To compare images with words, make the "
                "data set with --model siglip_base."
            )
        listed = list(texts)
        if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
            raise InputError("texts() takes a list of strings. For one text, write texts([text]).")
        return self._text_tower().embed(listed) if listed else self.images([])

    @cachedmethod(lambda self: self._towers, lambda _: "images", condition=lambda self: self._loading)
    def _image_tower(self) -> models.Engine:
        return models.load_engine(self._model, "auto", usable_cores())

    @cachedmethod(lambda self: self._towers, lambda _: "texts", condition=lambda self: self._loading)
    def _text_tower(self) -> "TextEngine":
        return models.load_text_engine(self._model, usable_cores())

    def _pixels(self, position: int, image: ImageSource) -> np.ndarray:
        name = f"Image {position}"
        try:
            if isinstance(image, Image.Image):
                return opened_input(image, self._input)
            if isinstance(image, str | os.PathLike):
                name = os.fspath(image)
                image = storage.read(storage.absolute(name))
            if not isinstance(image, bytes | bytearray | memoryview):
                raise InputError(
                    f"{name} has the type {type(image).__name__}. Give a path, the bytes of an image file, "
                    "or a Pillow image (Image.fromarray makes one of an array)."
                )
            return FilePicture(bytes(image)).model_input(self._input)
        except Unusable as error:
            raise InputError(f"{name} cannot be embedded ({error.reason}): {error.detail}") from error
        except (storage.NotFound, storage.Forbidden) as error:
            raise InputError(f"{name} cannot be read: {error}") from error


def _find_model(dataset: Dataset, chosen: PathName | None) -> models.Model:
    wanted = dataset.summary.model
    if not wanted:
        raise InputError(f"{dataset.prefix} has no embeddings. Run its job with --records both.")
    if "fingerprint" not in wanted:
        raise InputError(f"{dataset.prefix} has no dataset.json to say which model made its embeddings.")
    problems = []
    for source in unique_everseen(_places(dataset)) if chosen is None else [os.fspath(chosen)]:
        try:
            model = models.prepare(source, dataset.summary.settings.get("image_size"))
        except InputError as error:
            problems.append(str(error))
            continue
        if model.fingerprint == wanted["fingerprint"]:
            return model
        problems.append(f"{source} is another model, with the fingerprint {model.fingerprint}.")
    raise InputError(
        f"{dataset.prefix} was embedded with {wanted['source']} in {wanted['precision']}, fingerprint "
        f"{wanted['fingerprint']}. If that model has moved, say where it is with model=. {' '.join(problems)}"
    )


def _places(dataset: Dataset) -> Iterator[str]:
    """Where the data set's model may be, most likely first."""
    model = dataset.summary.model or {}
    if "location" in model:
        yield model["location"]
    if given := dataset.summary.settings.get("model") or os.environ.get("IMAGESHARDS_MODEL"):
        # A relative folder is often beside the data set, and moves with it.
        nearby = (folder / given for folder in Path(str(dataset.prefix)).parents)
        yield from (str(path) for path in nearby if given not in models.NAMES and os.path.exists(path))
        yield given
    if model["precision"] == "float32":  # Otherwise its source gives other embeddings.
        yield model["source"]
