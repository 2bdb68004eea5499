"""What zip and tar files have in common: members, and the tree that those would unpack to."""

import contextlib
import posixpath
import uuid
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

from imageshards import storage
from imageshards.inputs.base import File, FileKind, Reading
from imageshards.inputs.packed import explaining_damage
from imageshards.inputs.trees.folders import is_wrapper
from imageshards.inputs.trees.names import is_clutter, is_system
from imageshards.inputs.trees.tree import Tree, folder_of
from imageshards.rows import Row

_MOST_LINKS = 8  # one after another
MOST_INDEXED = 4_000_000  # the members whose places one process remembers, for rows that carry none


@dataclass(frozen=True, slots=True)
class Member:
    name: str  # as a location spells it
    place: tuple[int, ...]
    stream: str | None = None
    shown: str | None = None  # its name, where --encoding makes that another
    link: str | None = None  # the member that it stands for


class MemberNames:
    """Tidies members' names, and tells apart those that occur twice."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    @staticmethod
    def tidy(name: str) -> str:
        return posixpath.normpath("/" + name.replace("\\", "/").lstrip("/"))[1:]

    def next(self, name: str) -> str:
        name = self.tidy(name)
        self._uses[name] += 1
        if (uses := self._uses[name]) == 1:
            return name
        folder, slash, base = name.rpartition("/")
        key, dot, rest = base.partition(".")
        return self.next(f"{folder}{slash}{key}~{uses}{dot}{rest}")


def link_target(name: str, target: str) -> str:
    """The member that a symbolic link leads to. A link out of the archive gets a name that none has."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(MemberNames.tidy(name)), target))
    return "" if path == "." else path


def _stand_ins(link: Member, members: dict[str, Member], names: list[str], depth: int) -> Iterator[Member]:
    """The files that a link stands for, under its own name."""
    target = link.link or ""
    if not target or f"{link.name}/".startswith(f"{target}/"):
        return  # it leads to a folder above itself
    below = islice(names, bisect_left(names, target + "/"), None) if target not in members else ()
    inside = [target] if target in members else list(takewhile(lambda n: n.startswith(target + "/"), below))
    if not inside or depth > _MOST_LINKS:
        yield replace(link, place=())
        return
    for member in map(members.__getitem__, inside):
        moved = replace(member, name=link.name + member.name[len(target) :], shown=None)
        is_file = member.link is None
        yield from (
            [replace(moved, link=member.name)] if is_file else _stand_ins(moved, members, names, depth + 1)
        )


def with_links_followed(members: Sequence[Member]) -> list[Member]:
    """Replaces links by the files that they lead to. A dangling link stays, and its row is rejected."""
    if all(member.link is None for member in members):
        return list(members)
    by_name = {member.name: member for member in members}
    names = sorted(by_name)
    return [one for m in members for one in ([m] if m.link is None else _stand_ins(m, by_name, names, 0))]


@dataclass(frozen=True)
class ArchiveContents:
    members: Sequence[Member]
    is_whole: bool
    rows: Reading | None = None  # if they are a WebDataset's samples, and not a tree


class Archive(FileKind):
    """A kind of file whose members are a tree, in any layout."""

    layout = "archives"

    def contents(self, file: File, whole: bool) -> ArchiveContents:
        """Unless the `whole` is asked for, as many members as can be listed at little cost."""
        raise NotImplementedError

    def open_member(self, path: str, place: tuple[int, ...], run_id: str) -> Any:
        """A buffered stream of its bytes."""
        raise NotImplementedError


class ArchiveTree(Tree):
    """The tree that an archive would unpack to, from inside any folders that wrap everything.

    It holds every name, and is never pickled.
    """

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
            if not is_wrapper(names[0][:-1], listing(root + names[0]), self.archive.among):
                break
            root += names[0]
        return root

    def _children(self, folder: str) -> Iterator[str]:
        return (name[len(self.wrapper) :] for name in self._inside.get(self.wrapper + folder, ()))

    def _walk(self, folder: str) -> Iterator[str]:
        if not folder:  # in the archive's order
            return (name[len(self.wrapper) :] for name in self._members if name.startswith(self.wrapper))
        return self._below(folder)

    def _below(self, folder: str) -> Iterator[str]:
        waiting = [folder]
        for inner in waiting:
            for name in self._children(inner):
                if name.endswith("/"):
                    waiting.append(name)
                else:
                    yield name

    def _threads(self) -> int:
        in_order = any(member.stream for _, member in self._members.values())
        return 1 if in_order else super()._threads()

    def exists(self, name: str) -> bool:
        return self.wrapper + name in self._members

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Any]:
        _, member = self._members.get(self.wrapper + name, (0, Member(name, ())))
        if not member.place:
            raise storage.NotFound(f"{self.archive.path} has no file {name}")
        with explaining_damage(self.archive.path):
            yield self._kind.open_member(self.archive.path, member.place, self._reader)

    def file(self, name: str) -> File:
        return replace(self.archive, path=self.path_of(name), name=name, content=self.read(name))

    def row(self, name: str, **fields: Any) -> Row:
        line, member = self._members.get(self.wrapper + name) or (0, Member(self.wrapper + name, ()))
        fields = {"key": name, **fields, "source": self.archive.path, "line": line, "stream": member.stream}
        return self._kind.member_row(self.archive, member.name, member.place, **fields)
