"""How well an exported file agrees with `predict`."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from imageshards.errors import Error
from imageshards.images import ArrayPicture
from imageshards.inputs.fetching import Picture
from imageshards.models.checks import trial_images
from imageshards.options import Options
from imageshards.readers import Dataset
from imageshards.readers.embedder import ModelEmbedder
from imageshards.rows import Unusable
from imageshards.training import sources
from imageshards.training.folder import Trained
from imageshards.training.head import Task, chosen

IMAGES = 100
# The mean of each image's largest difference, in probability or in a target's spread, that shows a fault.
_BROKEN, _FEWEST_FOR_A_SPREAD = 0.15, 10


@dataclass(frozen=True, eq=False)
class ExportAgreement:
    task: Task
    expected: np.ndarray  # [N, K], from predict
    exported: np.ndarray
    refused: Counter[str]  # images that predict reads and the exported file does not, by why

    @property
    def same(self) -> int:
        """How many images get the same labels."""
        return int((chosen(self.task, self.expected) == chosen(self.task, self.exported)).all(axis=1).sum())

    @property
    def largest_difference(self) -> float:
        return float(np.abs(self.expected - self.exported).max())

    @property
    def is_broken(self) -> bool:
        differences = np.abs(self.expected - self.exported)
        if self.task == "targets":
            spreads = self.expected.std(axis=0) if len(differences) >= _FEWEST_FOR_A_SPREAD else 0
            differences /= np.where(spreads > 1e-4 * np.abs(self.expected).max(axis=0), 2 * spreads, np.inf)
        return not differences.max(axis=1).mean() <= _BROKEN


def _readable(images: Iterable[sources.NamedImage]) -> Iterator[Picture]:
    for image in images:
        with contextlib.suppress(Unusable):
            yield image.fetch()


def dataset_pictures(trained: Trained) -> Iterator[Picture]:
    """Pictures of the data set that was trained on, if they can still be had."""
    found = False
    with contextlib.suppress(Error):
        dataset = Dataset.open(trained.dataset)
        for picture in _readable(sources.original_images(dataset, IMAGES)):
            found = True
            yield picture
        if not found:
            yield from _readable(islice(sources.stored_images(dataset), IMAGES))


def input_pictures(given: Options) -> Iterator[Picture]:
    """Spread evenly over the input."""
    rows = sources.list_rows(given)
    places = np.unique(np.linspace(0, len(rows) - 1, min(IMAGES, len(rows))).round().astype(int))
    return _readable(sources.images_of_rows((rows[place] for place in places), sources.web_rules(given)))


def drawn_pictures(size: int) -> list[Picture]:
    return [ArrayPicture(image, 0, 1) for image in trial_images(size)]


def compare(
    trained: Trained,
    embedder: ModelEmbedder,
    run: Callable[[Picture], np.ndarray],
    pictures: Iterable[Picture],
) -> ExportAgreement:
    expected, exported, refused = [], [], Counter[str]()
    for picture in pictures:
        try:
            pixels = embedder.pixels_of(picture)
        except Unusable:
            continue
        try:
            exported.append(run(picture))
        except Unusable as problem:
            refused[problem.detail] += 1
            continue
        ((_, embedding),) = embedder.embedded([(None, pixels)])
        expected.append(trained.head.outputs(np.array([embedding]))[0])
    return ExportAgreement(trained.head.task, np.array(expected), np.array(exported), refused)
