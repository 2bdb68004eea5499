"""What zip and tar files have in common."""

import posixpath
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

from imageshards.inputs.base import File, Kind, Reading

_MOST_LINKS = 8  # one after another
MOST_INDEXED = 4_000_000  # the members whose places one process remembers, for rows that carry none


@dataclass(frozen=True, slots=True)
class Member:
    name: str  # as a location spells it
    place: tuple[int, ...]
    stream: str | None = None
    shown: str | None = None  # its name, where --encoding makes that another
    link: str | None = None  # the member that it stands for


class Names:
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
    """Of a symbolic link. One that leads out of the archive gets a name that no member has."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(Names.tidy(name)), target))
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
    """As on a disk. A link that leads nowhere stays, with no place."""
    if all(member.link is None for member in members):
        return list(members)
    by_name = {member.name: member for member in members}
    names = sorted(by_name)
    return [one for m in members for one in ([m] if m.link is None else _stand_ins(m, by_name, names, 0))]


@dataclass(frozen=True)
class Contents:
    members: Sequence[Member]
    is_whole: bool
    rows: Reading | None = None  # if they are a WebDataset's samples, and not a tree


class Archive(Kind):
    """A kind of file whose members are a tree, in any layout."""

    layout = "archives"

    def contents(self, file: File, whole: bool) -> Contents:
        """Unless the `whole` is asked for, as many members as can be listed at little cost."""
        raise NotImplementedError

    def open_member(self, path: str, place: tuple[int, ...], run_id: str) -> Any:
        """A buffered stream of its bytes."""
        raise NotImplementedError
