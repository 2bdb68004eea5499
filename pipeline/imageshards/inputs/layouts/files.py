"""An input that is a file, a glob of files or a folder of shards."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.base import File, InputSettings, Kind, Reading
from imageshards.inputs.layouts.folders import files_in, is_own
from imageshards.inputs.locations import below

FIRST_FILES = 10


@dataclass(frozen=True)
class Files:
    """The launcher sees only the first few. A worker lists the rest."""

    settings: InputSettings
    kind: str
    first: tuple[str, ...]
    folder: str
    spelled: str  # `folder` as the user gave it, for `image_uri`
    pattern: str | None = None  # a glob
    deep: bool | None = None  # set if the input is `folder`: whether folders inside it count

    def layout_name(self) -> str:
        return self.kind

    @property
    def _kind(self) -> Kind:
        return kinds.BY_NAME[self.kind]

    def _paths(self) -> Sequence[str]:
        if self.deep is not None and (names := self._kind.file_names):
            found = files_in(self.folder, self.folder, self.settings, self.deep)
            return sorted(path for path in found if names.fullmatch(path.rpartition("/")[2]))
        if self.pattern:
            return [path for path in storage.glob(self.pattern) if not is_own(path, self.settings)]
        return self.first

    def _files(self, paths: Sequence[str]) -> Iterator[File]:
        paths = self._kind.choose(paths)
        names = [below(self.folder, path) for path in paths]
        splits = list(map(self._kind.split_of, names))
        # One file named "test" is no split: the user may want to divide it with --split.
        several = len(set(splits) - {None}) > 1
        for path, name, split in zip(paths, names, splits, strict=True):
            spelled = storage.join(self.spelled, name)
            yield File(path, self.settings, name, spelled, split if several else None, len(paths))

    def _kind_of(self, file: File) -> Kind:
        kind = kinds.kind_of(file.path)
        if kind.name != self.kind and (kind.file_names or self._kind.file_names):
            raise InputError(
                f"{file.path} is damaged, or is not the same kind of file as {self.first[0]} ({self.kind}). "
                "Give an --input_path that matches files of one kind."
            )
        return kind

    def chunks(self) -> Iterator[File]:
        return self._files(self._paths())

    def divide(self, chunk: File) -> Iterable[Any]:
        return self._kind_of(chunk).divide(chunk)

    def read(self, chunk: File) -> Reading:
        return self._kind_of(chunk).read(chunk)

    def sample(self) -> Reading:
        for file in self._files(self.first):
            yield from islice(self._kind_of(file).sample(replace(file, split=None)), 100)

    def class_names(self) -> tuple[str, ...] | None:
        """Those of the first file, and then any that the next few add."""
        lists = filter(None, (self._kind.class_names(file) for file in self._files(self.first)))
        first = next(lists, ())
        more = dict.fromkeys(name for names in lists if names != first for name in names if name not in first)
        return (*first, *more) or None
