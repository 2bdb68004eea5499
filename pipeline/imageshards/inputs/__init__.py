"""The input, whatever its layout, as a stream of rows."""

import os
import re
from itertools import islice

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.base import Input, InputSettings
from imageshards.inputs.dictionary import read_dictionary
from imageshards.inputs.layouts.files import FIRST_FILES, Files
from imageshards.inputs.layouts.folders import files_in, is_own, open_folder
from imageshards.inputs.layouts.names import SAMPLE
from imageshards.inputs.locations import below, file_of, looks_like_image, row_at
from imageshards.inputs.text import check_encoding
from imageshards.rows import Rejection, Row

__all__ = [
    "Input",
    "InputSettings",
    "dictionary_for",
    "file_of",
    "first_rows",
    "looks_like_image",
    "open_input",
    "row_at",
]


def _shards(folder: str, spelled: str, settings: InputSettings, deep: bool) -> Files | None:
    """The folder as files of one kind, unless it has images. Array files count only at its top."""
    candidates = [kind for kind in kinds.KINDS if kind.file_names and deep != isinstance(kind, kinds.Arrays)]
    found: dict[str, list[str]] = {kind.name: [] for kind in candidates}
    bare = 0  # files with no extension, which may be images
    for path in islice(files_in(folder, folder, settings, deep), SAMPLE):
        name = path.rpartition("/")[2]
        if looks_like_image(name):
            return None
        matching = [kind.name for kind in candidates if kind.file_names and kind.file_names.fullmatch(name)]
        if matching:
            found[matching[0]].append(path)
        elif deep and "." not in name and not name.startswith("_"):
            bare += 1
    for kind, paths in found.items():
        if len(paths) > bare:
            return Files(settings, kind, tuple(sorted(paths)[:FIRST_FILES]), folder, spelled, deep=deep)
    return None


def _open(settings: InputSettings) -> Input:
    spelled = str(settings.input_path)
    path = storage.absolute(spelled)
    if not path.endswith("/") and storage.exists(path):
        name = below(storage.parent(path), path)
        spelled_folder = spelled.removesuffix(name) if storage.host_of(path) else os.path.dirname(spelled)
        return Files(settings, kinds.kind_of(path).name, (path,), storage.parent(path), spelled_folder)
    if not storage.host_of(path):
        if next(storage.children(path), None):
            shards = (_shards(path, spelled, settings, deep) for deep in (False, True))
            return next(filter(None, shards), None) or open_folder(path, spelled, settings)
        matches = (match for match in storage.iglob(path) if not is_own(match, settings))
        if first := tuple(sorted(islice(matches, SAMPLE))[:FIRST_FILES]):
            folder, spelled_folder = (os.path.dirname(re.split(r"[*?[]", p)[0]) for p in (path, spelled))
            return Files(settings, kinds.kind_of(first[0]).name, first, folder, spelled_folder, pattern=path)
    problem = "is an empty folder" if os.path.isdir(path) else "matches no file or folder"
    raise InputError(f"--input_path {storage.redact(spelled)} {problem}.")


def open_input(settings: InputSettings) -> Input:
    """Recognises the input from a sample of it. Nothing under `own_files` is taken for an image."""
    for name in ("input_path", "input_dict", "image_root"):
        storage.check_path(str(getattr(settings, name) or ""), f"--{name}")
    if settings.encoding:
        check_encoding(settings.encoding)
    try:
        return _open(settings)
    except (storage.Forbidden, storage.NotFound) as error:
        raise InputError(str(error)) from error


def first_rows(source: Input) -> list[Row | Rejection]:
    """The first rows of a few files or folders, so that a wrong input stops the job before it starts."""
    return [row for row in source.sample() if not isinstance(row, Counts)]


def dictionary_for(settings: InputSettings, source: Input) -> tuple[str, ...] | None:
    """The user's dictionary, or else the class names that come with the input."""
    if settings.input_dict:
        return read_dictionary(storage.absolute(str(settings.input_dict)), settings.encoding)
    return source.class_names()
