"""The members of a zip or tar file, read as the folders that they would unpack to."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.base import File, Kind, Reading
from imageshards.inputs.layouts.names import (
    METADATA,
    SAMPLE,
    SIDECAR,
    FolderLayout,
    extension,
    find_layout,
    has_only_folders,
    is_clutter,
    split_folder,
)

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


def tree_layout(file: File, names: Iterable[str], strict: bool = True) -> tuple[int, FolderLayout]:
    """The length of the path of the folders that wrap everything, and the layout inside them."""
    children: dict[str, dict[str, None]] = defaultdict(dict)
    for name in names:
        parts = name.split("/")
        for depth, part in enumerate(parts[:6]):
            if len(siblings := children["/".join([*parts[:depth], ""])]) < SAMPLE:
                siblings[part + "/" * (depth < len(parts) - 1)] = None
    root = ""
    while has_only_folders(list(children[root])):
        first, *others = (name for name in children[root] if name.endswith("/"))
        # One of several archives may hold one class.
        is_class = file.among > 1 and not has_only_folders(list(children[root + first]))
        if others or is_class or split_folder(first[:-1]):
            break
        root += first
    try:
        return len(root), find_layout(
            lambda path: list(children[root + path + "/" * bool(path)]), file.spelled
        )
    except InputError as error:
        if strict:
            raise InputError(f"{error} To do either, unpack the archive.") from None
        return len(root), FolderLayout(has_classes=False)


def folder_rows(kind: Kind, file: File, members: Collection[Member], whole: bool) -> Reading:
    """Unless the members are the `whole` archive's, their layout may seem wrong, and is not refused."""
    file.settings.refuse_columns(f"a {kind.name} file of folders")
    members = [member for member in members if not is_clutter(member.name)]
    start, layout = tree_layout(file, (member.shown or member.name for member in members), strict=whole)
    counts = Counts(warnings=set(layout.warnings))
    for line, member in enumerate(members, 1):
        key = (member.shown or member.name)[start:]
        if not SIDECAR.fullmatch(key):
            split, labels = layout.place(key)
            fields = {"key": key, "labels": labels, "split": split, "stream": member.stream}
            yield kind.member_row(file, member.name, member.place, line=line, **fields)
            continue
        counts.skipped_files[extension(key)] += 1
        if posixpath.basename(key) in METADATA:
            counts.warnings.add(f"{file.path}: {member.name} is read only once the archive is unpacked.")
    yield counts
