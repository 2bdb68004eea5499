"""Folders of images, with classes and splits in their names or in Hugging Face's metadata files."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.base import File, InputSettings, Reading
from imageshards.inputs.dictionary import SHARD_NAME
from imageshards.inputs.layouts.names import (
    METADATA,
    SAMPLE,
    SIDECAR,
    SYSTEM,
    FolderLayout,
    extension,
    find_layout,
    is_clutter,
)
from imageshards.inputs.locations import below
from imageshards.inputs.text import read_lines
from imageshards.rows import Row, quick_row

_FIRST_FOLDERS = 10


def is_own(path: str, settings: InputSettings) -> bool:
    """Whether this job's output, which may lie inside its input, has the file."""
    folder, _, side = (settings.own_files or "").rpartition("/")
    if not side or not path.startswith(folder + "/"):
        return False
    shard = SHARD_NAME.fullmatch(name := path[len(folder) + 1 :])
    return name.startswith(side + "/") or bool(shard and side[1:] in (shard[1], shard[1] + (shard[2] or "")))


def files_in(folder: str, root: str, settings: InputSettings, deep: bool) -> Iterator[str]:
    """The files in a folder of the input at `root` that may be images or shards."""
    for entry in storage.walk(folder) if deep else storage.children(folder):
        if not (entry.is_folder or is_clutter(below(root, entry.path)) or is_own(entry.path, settings)):
            yield entry.path


def _metadata_in(folder: str, settings: InputSettings) -> File | None:
    for path in filter(storage.exists, (storage.join(folder, name) for name in METADATA)):
        with closing(read_lines(path, settings.encoding)) as lines:
            if "file_name" in next(lines, ""):
                settings = replace(settings, uri_column=settings.uri_column or "file_name", image_root=None)
                return File(path, settings, labels_optional=True)
    return None


@dataclass(frozen=True)
class _Part:
    folder: str
    deep: bool  # or only the files directly in it


@dataclass(frozen=True)
class Folder:
    path: str
    spelled: str  # as the user gave it, for `image_uri`
    settings: InputSettings
    layout: FolderLayout

    def layout_name(self) -> str:
        return "class_folders"

    def chunks(self) -> Iterator[_Part]:
        return self._parts(self.path)

    def _parts(self, folder: str) -> Iterator[_Part]:
        """Each class's folder, and the loose files above them. A metadata file keeps its tree together."""
        relative = below(self.path, folder).rstrip("/")
        _, depth = self.layout.splits.get(relative.partition("/")[0], (None, 0))
        if (relative and relative.count("/") >= (1 if depth is None else depth)) or self._metadata(folder):
            yield _Part(folder, deep=True)
            return
        loose = [_Part(folder, deep=False)]
        for entry in storage.children(folder):
            if entry.is_folder and not SYSTEM.fullmatch(entry.name):
                yield from self._parts(entry.path)
            elif loose and not is_clutter(entry.name) and not SIDECAR.fullmatch(entry.name):
                yield loose.pop()  # now, so that a sample need not list the rest
        yield from loose

    def divide(self, chunk: _Part) -> Iterable[_Part]:
        return [chunk]

    def class_names(self) -> None:
        return None

    def sample(self) -> Reading:
        rows = (row for part in islice(self.chunks(), _FIRST_FOLDERS) for row in islice(self.read(part), 100))
        return islice(rows, 100)

    def _metadata(self, folder: str) -> File | None:
        """A metadata file is used if it names files that are there."""
        if file := _metadata_in(folder, self.settings):
            rows = (row for row in kinds.kind_of(file.path).read(file) if isinstance(row, Row))
            if any(not storage.host_of(r.location) and storage.exists(r.location) for r in islice(rows, 20)):
                return file
        return None

    def _row(self, path: str, labelled: bool) -> Row:
        relative = below(self.path, path)
        split, labels = self.layout.place(relative)
        uri = storage.join(self.spelled, relative)
        where = {"uri": uri, "location": path, "key": relative, "source": self.path}
        return quick_row({**where, "labels": labels if labelled else (), "split": split})

    def read(self, chunk: _Part) -> Reading:
        counts = Counts(warnings=set(self.layout.warnings))
        metadata = self._metadata(chunk.folder) if chunk.deep else None
        listed: set[str] = set()
        by_folder = not metadata or (self.layout.has_classes and not self.settings.label_column)
        if metadata:
            read = functools.partial(kinds.kind_of(metadata.path).read, metadata)
            by_folder = by_folder and not any(isinstance(r, Row) and r.labels for r in islice(read(), SAMPLE))
            for row in read():
                if isinstance(row, Row) and row.location.startswith(storage.join(self.path, "")):
                    listed.add(row.location)
                    own = self._row(row.location, by_folder)
                    labels, split = row.labels or own.labels, row.split or own.split
                    row = replace(row, uri=own.uri, key=own.key, labels=labels, split=split)
                yield row
        unlisted = 0
        for path in files_in(chunk.folder, self.path, self.settings, chunk.deep):
            if path in listed:
                continue
            if not SIDECAR.fullmatch(name := path.rpartition("/")[2]):
                unlisted += 1
                yield self._row(path, by_folder)
            elif not metadata or path != metadata.path:
                counts.skipped_files[extension(path)] += 1
                if name in METADATA:
                    counts.warnings.add(
                        f"{path} was skipped: its file_name column must name files beside or below it."
                    )
        if metadata and unlisted:
            counts.warnings.add(f"{metadata.path} leaves out {unlisted:,} of the images. They were read too.")
        yield counts


def open_folder(path: str, spelled: str, settings: InputSettings) -> Folder:
    @functools.cache
    def listing(relative: str) -> list[str]:
        entries = islice(storage.children(storage.join(path, relative)), SAMPLE)
        ours = (settings.own_files or "") + "/"
        return [e.name + "/" * e.is_folder for e in entries if not (e.is_folder and ours.startswith(e.path))]

    try:
        layout = find_layout(listing, spelled)
    except InputError:
        if not _metadata_in(path, settings):
            raise
        layout = FolderLayout(has_classes=False)
    folder = Folder(path, spelled, settings, layout)
    if settings.column_flags:
        tops = (storage.join(path, top) for top in ("", *layout.splits))
        parts = (part.folder for part in islice(folder.chunks(), _FIRST_FOLDERS))
        if not any(_metadata_in(top, settings) for top in chain(tops, parts)):
            settings.refuse_columns("a folder without a metadata.csv or metadata.jsonl")
    return folder
