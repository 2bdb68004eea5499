"""Fetching the image that a row names."""

import contextlib
import functools
import re

from imageshards import storage
from imageshards.errors import InputError
from imageshards.images import FilePicture
from imageshards.images.decode import MAX_BYTES
from imageshards.inputs import kinds
from imageshards.inputs.annotated import labelme
from imageshards.inputs.base import FetchedImage, FileKind, ImageRequest, Picture
from imageshards.inputs.crops import BOX_MARK, fetch_crop
from imageshards.inputs.locations import file_of
from imageshards.inputs.packed import cached_for_the_run
from imageshards.rows import Row, Unusable

__all__ = ["FetchedImage", "Picture", "find_picture"]


@cached_for_the_run(10_000)
def _kind_at(path: str) -> FileKind | None:
    with contextlib.suppress(storage.Forbidden):  # an unlistable bucket says this of absent files too
        if not storage.exists(path):
            return None
        return kinds.kind_of(path)
    return None


def _container(row: Row, run_id: str) -> tuple[FileKind, int, tuple[int, ...]] | None:
    """If the image is inside another file: that file's kind, the length of its path, and the place in it."""
    if row.member:
        return kinds.BY_NAME[row.member.kind], row.member.path_length, row.member.place
    if "#" not in row.location:
        return None
    if storage.host_of(row.location):  # only a plain download keeps to the rules for a row's URL
        if file_of(row.location) != row.location:
            raise Unusable("invalid_uri", "a file on the web that holds images must itself be --input_path")
        return None
    for mark in re.finditer("#", row.location):
        if (kind := _kind_at(row.location[: mark.start()], run_id)) and kind.file_names:
            return kind, mark.start(), ()
    return None


def _inside_another_file(
    row: Row, run_id: str, known_version: str | None, reserve: storage.Reserve
) -> FetchedImage | str:
    """The image, or else the location of its own file."""
    if row.location.endswith(labelme.INSIDE) and not storage.host_of(row.location):
        path = row.location.removesuffix(labelme.INSIDE)
        return ImageRequest(path, "", (), run_id, known_version, reserve).answer(labelme.image_in(path))
    try:
        if not (container := _container(row, run_id)):
            return row.location
        kind, end, place = container
        path, name = row.location[:end], row.location[end + 1 :]
        return kind.fetch(ImageRequest(path, name, place, run_id, known_version, reserve))
    except InputError as error:
        raise Unusable("corrupt", str(error)) from error


def find_picture(
    row: Row,
    run_id: str,
    known_version: str | None = None,
    reserve: storage.Reserve = lambda size: None,
    web: storage.WebRules = storage.DEFAULT_WEB_RULES,
) -> FetchedImage:
    """Raises `Unusable` for a fault of the row, and `JobError` for one of the storage or the machine."""
    if BOX_MARK in row.location:
        fetch = functools.partial(
            find_picture, run_id=run_id, known_version=known_version, reserve=reserve, web=web
        )
        return fetch_crop(row, run_id, known_version, fetch)
    try:
        location = _inside_another_file(row, run_id, known_version, reserve)
        if isinstance(location, FetchedImage):
            return location
        fetched = storage.fetch(location, known_version, MAX_BYTES, reserve, web)
    except storage.NotFound as error:
        raise Unusable("not_found", str(error)) from error
    except storage.Forbidden as error:
        raise Unusable("forbidden", str(error)) from error
    except storage.TooLarge as error:
        raise Unusable("too_large", f"the file is over {MAX_BYTES >> 20} MiB") from error
    try:
        return FetchedImage(fetched.version, None if fetched.data is None else FilePicture(fetched.data))
    except Unusable as problem:
        problem.version = fetched.version
        raise
