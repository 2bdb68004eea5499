"""The members of a zip or tar file, as the tree that they would unpack to."""

import contextlib
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from imageshards import storage
from imageshards.inputs.base import File
from imageshards.inputs.containers.archives import Archive, Member
from imageshards.inputs.layouts.names import is_clutter, is_system, may_wrap
from imageshards.inputs.layouts.tree import Tree, folder_of
from imageshards.inputs.packed import intact
from imageshards.rows import Row


class ArchiveTree(Tree):
    """Its root is inside any folders that wrap everything. It holds every name, and is never pickled."""

    is_archive = True

    def __init__(self, kind: Archive, file: File, members: Iterable[Member]) -> None:
        self._kind, self.archive, self._reader = kind, file, uuid.uuid4().hex
        self._members: dict[str, tuple[int, Member]] = {}
        self._inside: dict[str, dict[str, None]] = defaultdict(dict)
        for line, member in enumerate((member for member in members if not is_system(member.name)), 1):
            name = member.shown if member.shown and member.shown not in self._members else member.name
            self._members[name] = line, member
            while name and name not in (siblings := self._inside[folder_of(name)]):
                siblings[name], name = None, folder_of(name)
        self.wrapper = self._find_wrapper()
        # Its tables take it for a folder, so that their relative paths lead to its members.
        path = file.path.partition("?")[0] if storage.host_of(file.path) else file.path
        super().__init__(storage.join(path, self.wrapper).rstrip("/"), file.spelled, file.settings)

    def _find_wrapper(self) -> str:
        def listing(folder: str) -> list[str]:
            return [name[len(folder) :] for name in self._inside.get(folder, ()) if not is_clutter(name)]

        root = ""
        while len(names := listing(root)) == 1 and names[0].endswith("/"):
            if not may_wrap(names[0][:-1], listing(root + names[0]), self.archive.among):
                break
            root += names[0]
        return root

    def _children(self, folder: str) -> Iterator[str]:
        return (name[len(self.wrapper) :] for name in self._inside.get(self.wrapper + folder, ()))

    def _walk(self, folder: str) -> Iterator[str]:
        if not folder:  # in the archive's order
            yield from (name[len(self.wrapper) :] for name in self._members if name.startswith(self.wrapper))
            return
        for name in self._children(folder):
            yield from self._walk(name) if name.endswith("/") else [name]

    def exists(self, name: str) -> bool:
        return self.wrapper + name in self._members

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Any]:
        _, member = self._members.get(self.wrapper + name, (0, Member(name, ())))
        if not member.place:
            raise storage.NotFound(f"{self.archive.path} has no file {name}")
        with intact(self.archive.path):
            yield self._kind.open_member(self.archive.path, member.place, self._reader)

    def file(self, name: str) -> File:
        with self.open(name) as stream:
            return replace(self.archive, path=self.path_of(name), name=name, content=stream.read())

    def row(self, name: str, **fields: Any) -> Row:
        line, member = self._members.get(self.wrapper + name) or (0, Member(self.wrapper + name, ()))
        fields = {"key": name, **fields, "source": self.archive.path, "line": line, "stream": member.stream}
        return self._kind.member_row(self.archive, member.name, member.place, **fields)
