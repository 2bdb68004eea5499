"""The images to predict on: those of any input of `run`, or those of a data set."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from imageshards import storage
from imageshards.counts import Counts
from imageshards.images import ArrayPicture, FilePicture
from imageshards.inputs import InputSettings, looks_like_image, open_input
from imageshards.inputs.fetching import Picture, find_picture
from imageshards.options import Options
from imageshards.readers import Dataset
from imageshards.readers.pictures import stored_values
from imageshards.records import StoredImage
from imageshards.rows import DroppedObject, Rejection, Row, Unusable
from imageshards.wording import counted

_log = logging.getLogger("imageshards")


@dataclass(frozen=True)
class NamedImage:
    uri: str
    fetch: Callable[[], Picture]  # raises `Unusable`


def web_rules(options: Options) -> storage.WebRules:
    """The rules for downloads, under a new job's name, by which `find_picture` remembers files and hosts."""
    return storage.WebRules.of(options.settings(), uuid.uuid4().hex)


def list_rows(options: Options) -> list[Row | Rejection]:
    """The input's rows, in its own order or by name. It warns of what else the input holds."""
    spelled = str(options.input_path)
    storage.check_path(spelled, "--input_path")
    if looks_like_image(spelled):
        path = storage.absolute(spelled)
        if storage.host_of(path) or storage.exists(path):
            return [Row(spelled, path, spelled)]
        if matches := storage.glob(path):
            return [Row(match, match, match) for match in matches]
    source = open_input(InputSettings.of(options))
    rows, counts = [], Counts()
    for value in chain.from_iterable(map(source.read, source.chunks())):
        if isinstance(value, Counts):
            counts.add(value)
        elif not isinstance(value, DroppedObject):
            rows.append(value)
    for warning in sorted(counts.warnings):
        _log.warning(warning)
    if skipped := counts.skipped_files.total():
        names = ", ".join(sorted(counts.skipped_names)[:3])
        _log.info(f"Skipped as no image: {counted(skipped, 'file')}, such as {names}.")
    for file, line, what in sorted(counts.skipped_lines)[:5]:
        _log.info(f"Skipped {file}, line {line}: {what}")
    return sorted(rows, key=lambda row: (row.source, row.line, _uri(row)))


def _uri(row: Row | Rejection) -> str:
    return row.uri if isinstance(row, Row) else row.image_uri


def _fetch(row: Row | Rejection, web: storage.WebRules) -> Picture:
    if isinstance(row, Rejection):
        raise Unusable(row.reason, row.detail)
    picture = find_picture(row, web.job, web=web).picture
    assert picture, "no version was known"
    return picture


def _at_hand(picture: Picture) -> Picture:
    return picture


def images_of_rows(rows: Iterable[Row | Rejection], web: storage.WebRules) -> Iterator[NamedImage]:
    for row in rows:
        fetch = partial(_fetch, row, web)
        if isinstance(row, Row) and row.stream:  # these must be fetched in order, by one thread
            try:
                fetch = partial(_at_hand, fetch())
            except Unusable as problem:
                fetch = partial(_fetch, row.rejected(problem.reason, problem.detail), web)
        yield NamedImage(_uri(row), fetch)


def _stored(image: StoredImage, encoding: str) -> Picture:
    if encoding == "jpeg":
        return FilePicture(image.data)
    return ArrayPicture(stored_values(image, encoding), 0, 255 if image.dtype == "uint8" else 1)


def stored_images(dataset: Dataset) -> Iterator[NamedImage]:
    """The images in the shards, if they hold any."""
    if not (form := dataset.summary.image):
        return
    for record in chain.from_iterable(map(dataset.records, dataset.summary.shards)):
        assert record.image
        yield NamedImage(record.uri, partial(_stored, record.image, form["encoding"]))


def original_images(dataset: Dataset, most: int) -> Iterator[NamedImage]:
    """The images from where the job found them. Those that were not trained on come first."""
    web = storage.WebRules.of(dataset.summary.settings, uuid.uuid4().hex)
    shards = sorted(dataset.summary.shards, key=lambda shard: shard.split == "train")
    locations = islice(chain.from_iterable(map(dataset.locations, shards)), most)
    return images_of_rows((Row(location, location, location) for location in locations), web)
