"""An input that is a file, a glob of files or a folder of shards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Protocol

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.base import FIRST_ROWS, File, FileKind, Reading
from imageshards.inputs.locations import below
from imageshards.inputs.split_words import outside_the_splits
from imageshards.inputs.trees.tree import FolderTree, Tree, is_own
from imageshards.rows import Row

FIRST_FILES = 10
_QUICK_BYTES = 256 << 20


class FileChoice(Protocol):
    """Which files of a folder are the input."""

    def paths(self, tree: Tree, counts: Counts) -> Sequence[str]:
        """The input's files, sorted. The folder's other files are noted in `counts`."""

    def splits(self, names: Sequence[str]) -> Mapping[str, str] | None:
        """Each file's split, or None if the splits are to be read off the files' names."""


@dataclass(frozen=True)
class Glob:
    pattern: str

    def paths(self, tree: Tree, counts: Counts) -> Sequence[str]:
        return [path for path in storage.glob(self.pattern) if not is_own(path, tree.settings)]

    def splits(self, names: Sequence[str]) -> None:
        return None


@dataclass(frozen=True)
class Files:
    """Files of one kind. The launcher looks only at the `first` few, and a worker lists them all."""

    tree: FolderTree
    kind: str
    first: tuple[str, ...]
    choice: FileChoice | None = None  # None if `first` is all
    name: str | None = None  # of the layout, if not the kind's

    @property
    def _kind(self) -> FileKind:
        return kinds.BY_NAME[self.kind]

    def layout_name(self) -> str:
        return self.name or self._kind.layout

    def _files(self, paths: Sequence[str]) -> Iterator[File]:
        paths = self._kind.choose(paths)
        names = [below(self.tree.path, path) for path in paths]
        splits = self.choice.splits(names) if self.choice else None
        splits = self._kind.splits_of(names) if splits is None else splits
        for path, name in zip(paths, names, strict=True):
            spelled = storage.join(self.tree.spelled, name)
            lacks_split = bool(splits) and name not in splits and not self.tree.settings.split
            yield File(path, self.tree.settings, name, spelled, splits.get(name), len(paths), lacks_split)

    def _kind_of(self, file: File) -> FileKind:
        kind = kinds.kind_of(file.path)
        if kind.layout != self._kind.layout:
            raise InputError(
                f"{file.path} is damaged, or is not the same kind of file as {self.first[0]} ({self.kind}). "
                "Give an --input_path that matches files of one kind."
            )
        return kind

    def chunks(self) -> Iterator[File | Counts]:
        counts = Counts()
        yield from self._files(self.choice.paths(self.tree, counts) if self.choice else self.first)
        if counts.skipped_names or counts.warnings:
            yield counts

    def divide(self, chunk: File | Counts) -> Iterable[Any]:
        return [chunk] if isinstance(chunk, Counts) else self._kind_of(chunk).divide(chunk)

    def _rows(self, file: File) -> Reading:
        return self._kind_of(file).read(file)

    def _first_rows(self, file: File) -> Reading:
        return self._kind_of(file).sample(file)

    def read(self, chunk: File | Counts) -> Reading:
        if isinstance(chunk, Counts):
            return iter([chunk])
        return _with_own_splits(chunk, self._rows(chunk)) if chunk.lacks_split else self._rows(chunk)

    def sample(self) -> Reading:
        for file in self._files(self.first):
            yield from islice(self._first_rows(replace(file, split=None)), FIRST_ROWS)

    def starts_at_once(self) -> bool:
        sizes = (entry.size for entry in map(storage.find, self.first) if entry)
        return self._kind.starts_at_once or sum(sizes) < _QUICK_BYTES

    def class_names(self) -> tuple[str, ...] | None:
        """The classes of the first file, and then any that the next few add."""
        lists = filter(None, (self._kind_of(file).class_names(file) for file in self._files(self.first)))
        first = next(lists, ())
        more = dict.fromkeys(name for names in lists if names != first for name in names if name not in first)
        return (*first, *more) or None


def _with_own_splits(file: File, rows: Reading) -> Reading:
    """Rejects the rows that name no split themselves, since they would go to train."""
    problem = outside_the_splits(file.name)
    for row in rows:
        yield row.rejected(problem.reason, problem.detail) if isinstance(row, Row) and not row.split else row
