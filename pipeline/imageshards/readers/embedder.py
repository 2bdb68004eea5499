"""Embeds new images and texts as a data set's own were embedded."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from cachetools import cachedmethod
from more_itertools import peekable, take, unique_everseen
from PIL import Image

from imageshards import models, storage
from imageshards.environment import usable_cores
from imageshards.errors import InputError
from imageshards.images import ArrayPicture, FilePicture
from imageshards.images.pictures import opened_input
from imageshards.readers.dataset import Dataset
from imageshards.rows import Unusable

if TYPE_CHECKING:
    from imageshards.models.engines.text_engine import TextEngine

PathName = str | os.PathLike[str]
ImageSource = PathName | bytes | Image.Image
OnError = Callable[[int, InputError], object]
T = TypeVar("T")
Tagged = tuple[T, np.ndarray | None]  # pixels or an embedding. None for an image that cannot be read


def _with_vectors(batch: list[Tagged[T]], pending: Future[np.ndarray] | None) -> Iterator[Tagged[T]]:
    vectors = iter(pending.result() if pending else ())
    for tag, pixels in batch:
        yield tag, None if pixels is None else next(vectors)


@dataclass(frozen=True)
class Provenance:
    """How some embeddings were made: all that it takes to make more like them."""

    model: dict[str, Any]  # as dataset.json describes it
    given: str | None  # --model
    image_size: int | None
    preprocess: str

    @classmethod
    def of(cls, dataset: Dataset) -> "Provenance":
        model, settings = dataset.summary.model, dataset.summary.settings
        if not model:
            raise InputError(f"{dataset.prefix} has no embeddings. Run its job with --records both.")
        preprocess = settings.get("preprocess", "standard")
        return cls(model, settings.get("model"), settings.get("image_size"), preprocess)

    def find_model(self, owner: str, chosen: PathName | None) -> models.Model:
        """The very model. `owner` is the data set or the folder that has these embeddings."""
        wanted = self.model
        if "fingerprint" not in wanted:
            raise InputError(
                f"{owner} does not say which model made its embeddings: the shards had no dataset.json."
            )
        problems = []
        for source in unique_everseen(self._places(owner)) if chosen is None else [os.fspath(chosen)]:
            try:
                model = models.prepare(source, self.image_size)
            except InputError as error:
                problems.append(str(error))
                continue
            if model.fingerprint == wanted["fingerprint"]:
                return model
            place = model.location or source
            problems.append(f"{place} is another model, with the fingerprint {model.fingerprint}.")
        raise InputError(
            f"{owner} was made with {wanted['source']} in {wanted['precision']}, fingerprint "
            f"{wanted['fingerprint']}. If that model has moved, say where it is with --model, or model= in "
            f"Python. {' '.join(unique_everseen(problems))}"
        )

    def _places(self, owner: str) -> Iterator[str]:
        """Where the model may be, most likely first."""
        if "location" in self.model:
            yield self.model["location"]
        if given := self.given or os.environ.get("IMAGESHARDS_MODEL"):
            # A relative folder is often beside the data set, and moves with it.
            nearby = (folder / given for folder in Path(owner).parents)
            yield from (str(path) for path in nearby if given not in models.NAMES and os.path.exists(path))
            yield given
        if self.model["precision"] == "float32":  # Otherwise its source gives other embeddings.
            yield self.model["source"]


class ModelEmbedder:
    """Embeds images and texts with a model that has been found."""

    def __init__(self, model: models.Model, preprocess: str) -> None:
        self._model, self._input = model, model.input_for(preprocess)
        # Each tower is loaded when it is first needed, and by one thread.
        self._towers: dict[object, object] = {}
        self._loading = threading.Condition()

    def images(self, images: Iterable[ImageSource], *, on_error: OnError | None = None) -> np.ndarray:
        """float32 [N, D] for paths, the bytes of image files, or Pillow images.

        An image that cannot be read raises `InputError`. With `on_error`, that is called with the image's
        position and the error instead, and the image's row is NaN.
        """
        if isinstance(images, str | os.PathLike | bytes | Image.Image):
            raise InputError("This takes a list of images. For one image, write [image].")
        inputs = (self._input_at(position, image, on_error) for position, image in enumerate(images))
        absent = np.full(self._model.dimension, np.nan, np.float32)
        vectors = [absent if vector is None else vector for _, vector in self.embedded(inputs)]
        return np.array(vectors, np.float32).reshape(-1, self._model.dimension)

    def _input_at(self, position: int, image: ImageSource, on_error: OnError | None) -> Tagged[int]:
        try:
            return position, self._pixels(position, image)
        except InputError as error:
            if on_error is None:
                raise
            on_error(position, error)
            return position, None

    def pixels_of(self, picture: FilePicture | ArrayPicture) -> np.ndarray:
        """Raises `Unusable`."""
        return picture.model_input(self._input)

    def embedded(self, inputs: Iterable[Tagged[T]]) -> Iterator[Tagged[T]]:
        """Replaces pixels by their embedding. The engine works on one batch while the next is decoded."""
        remaining, last = peekable(inputs), iter(list[Tagged[T]]())
        while remaining:
            batch = take(self._image_tower().appetite, remaining)
            pixels = [one for _, one in batch if one is not None]
            started = _with_vectors(batch, self._image_tower().submit(pixels) if pixels else None)
            yield from last
            last = started
        yield from last

    def texts(self, texts: Iterable[str]) -> np.ndarray:
        """float32 [N, D], to compare with the images' embeddings by cosine."""
        if problem := self._model.text_problem:
            raise InputError(f"The text tower of {self._model.source} could not be prepared: {problem}")
        if not self._model.text_tower:
            raise InputError(
                f"The model {self._model.source} has no text tower. To compare images with words, make the "
                "data set with an image-text model, such as --model siglip_base."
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


class Embedder(ModelEmbedder):
    """The model and the preprocessing that made the data set at `prefix`. Threads may share one.

    `model` takes what --model takes, for a model that is no longer where the job found it.
    """

    def __init__(self, prefix: PathName, model: PathName | None = None) -> None:
        dataset = Dataset.open(prefix)
        provenance = Provenance.of(dataset)
        super().__init__(provenance.find_model(str(dataset.prefix), model), provenance.preprocess)
