"""Which of a tree's folders are splits, and which are classes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.base import PREVIEW
from imageshards.inputs.split_words import LOOSE_SPLITS, split_folder, words_in
from imageshards.inputs.tables.label_cells import one_line
from imageshards.inputs.trees.names import SAMPLE, SYSTEM, is_no_class, is_system, may_be_image
from imageshards.inputs.trees.tree import Tree, base_of
from imageshards.rows import split_named

# The names in the folder at a relative path, at most SAMPLE. Those of folders end in a slash.
Listing = Callable[[str], Sequence[str]]


@dataclass(frozen=True)
class FolderRoles:
    # By top folder: its split, and how many folders deep its classes are, or None if it has none.
    splits: Mapping[str, tuple[str, int | None]] = field(default_factory=dict)
    has_classes: bool = True  # False with one class folder or none
    warnings: frozenset[str] = frozenset()
    classes: frozenset[str] = frozenset()  # the first of them
    unlabelled: str | None = None  # a folder among the classes whose images get no label

    def place(self, relative: str) -> tuple[str | None, tuple[str, ...]]:
        """A file's split and labels."""
        folders = relative.split("/")[:-1]
        split, depth = self.splits.get(folders[0], (None, 0)) if folders else (None, None)
        names = [] if depth is None else [n for n in folders[depth : depth + 1] if n != self.unlabelled]
        return split, tuple(one_line(os.fsencode(name).decode(errors="replace")) for name in names)


def _folders(names: Sequence[str]) -> list[str]:
    return sorted(name[:-1] for name in names if name.endswith("/") and not SYSTEM.fullmatch(name[:-1]))


def has_only_folders(names: Sequence[str]) -> bool:
    files = (n for n in names if not n.endswith("/") and not is_system(n) and may_be_image(n))
    return bool(_folders(names)) and not any(files)


def is_wrapper(folder: str, inside: Sequence[str], archives: int) -> bool:
    """Whether an archive's only folder is a mere wrapper. With several archives, it may be a class."""
    is_class = archives > 1 and not has_only_folders(inside) and not is_no_class(folder)
    return not is_class and not split_folder(folder)


def wrapper_in(listing: Listing, archives: int) -> str:
    """The folders that wrap all of an archive's images. `listing` is given paths that end in a slash."""
    root = ""
    while has_only_folders(names := listing(root)) and len(folders := _folders(names)) == 1:
        if not is_wrapper(folders[0], listing(f"{root}{folders[0]}/"), archives):
            break
        root += folders[0] + "/"
    return root


def _splits(folders: Sequence[str]) -> dict[str, str]:
    """The folders that are named as splits."""
    words = {name: words_in(name) for name in folders}
    # A word that all share, as in seg_train and seg_test, says nothing.
    shared = set.intersection(*map(set, words.values())) if len(folders) > 1 else set()
    own = {name: [w for w in found if w not in shared or split_named(w)] for name, found in words.items()}
    own = {name: found for name, found in own.items() if len(found) == 1}
    found = {name: split for name, (word,) in own.items() if (split := split_named(word))}
    loose = {name: LOOSE_SPLITS[word] for name, (word,) in own.items() if word in LOOSE_SPLITS}
    if "train" in found.values() and len(found) + len(loose) == len(folders):
        found |= loose
    # "train 1" and "train 2" are classes, or parts of one split: only different splits make such names count.
    exact = {name: split for name in folders if (split := split_named(name))}
    return found if len(set(found.values())) > 1 or len(folders) == 1 else exact


def _classes(top: str, listing: Listing, known: set[str]) -> tuple[int, list[str]]:
    """How deep a split's classes are, and their names. Archives often unpack to train/train/CLASS."""
    names = _folders(listing(top))
    inside = listing(f"{top}/{names[0]}") if len(names) == 1 and names[0] not in known else []
    if has_only_folders(inside) and (names[0] == top or known & set(_folders(inside))):
        return 2, _folders(inside)
    return 1, names


def _with_splits(splits: Mapping[str, str], listing: Listing, spelled: str) -> FolderRoles:
    train = {name for top in splits if splits[top] == "train" for name in _classes(top, listing, set())[1]}
    places: dict[str, tuple[str, int | None]] = {}
    classes, labels, warnings = set(), set(), set()
    for top, split in splits.items():
        depth, names = _classes(top, listing, train)
        places[top] = split, depth
        classes.update(names)
        labels.update(names)
        if split == "train" or not names or not 1 < len(train) < SAMPLE // 2 or train & set(names):
            continue
        path = storage.join(spelled, top)
        if len(names) == 1:
            places[top] = split, None
            labels.remove(names[0])
            warnings.add(
                f"{path} has one folder, {names[0]!r}, which is no class of train: it gave no labels."
            )
        else:
            warnings.add(f"The folders in {path} share no name with those of train, and became more classes.")
    return FolderRoles(places, len(classes) > 1, frozenset(warnings), frozenset(labels))


def find_roles(listing: Listing, spelled: str) -> FolderRoles:
    """`class/image`, `split/class/image`, or flat. Raises `InputError` for a tree that would be misread."""
    folders = _folders(listing(""))
    splits = _splits(folders)
    others = [name for name in folders if name not in splits]
    if splits and not others:
        return _with_splits(splits, listing, spelled)
    # "train" is also a vehicle: it is a split only if it holds classes, or stands among other splits.
    named = list(splits) or [name for name in folders if split_folder(name)]
    if len(splits) > 1 or (named and has_only_folders(listing(named[0]))):
        others = [name for name in folders if name not in named[:1] and name not in splits]
        raise InputError(
            f"{spelled} has folders that look like splits ({named[0]}) beside some that do not "
            f"({', '.join(others[:3])}). Move those away, or give one split's folder as --input_path."
        )
    if len(folders) == 1 and has_only_folders(listing(folders[0])):
        raise InputError(
            f"every image in {spelled} would get the one label {folders[0]!r}. If the folders inside that "
            f"are the classes, give --input_path {storage.join(spelled, folders[0])}; if not, write a "
            "manifest."
        )
    warnings = set()
    nested = 1 < len(folders) <= 4 and all(has_only_folders(listing(name)) for name in folders)
    if nested and len(set.intersection(*(set(_folders(listing(name))) for name in folders))) > 1:
        warnings.add(
            f"The labels are {', '.join(folders)}, though each of those folders holds the same folders. If "
            "they are splits, rename them train, validation and test."
        )
    return FolderRoles({}, len(folders) > 1, frozenset(warnings), frozenset(folders))


def _listing(tree: Tree, root: str) -> Listing:
    def listing(folder: str) -> list[str]:
        names = tree.names(root + folder + "/" * bool(folder))
        # Among a few folders, one of notes or of our own output would change what the others are taken for.
        few = not folder and sum(name.endswith("/") for name in names) <= 8
        return [base_of(n) for n in names if not (few and n.endswith("/") and is_beside_the_point(n))]

    def is_beside_the_point(folder: str) -> bool:
        is_output = (tree.settings.own_files or "").startswith(tree.path_of(folder))
        return bool(is_output or tree.names(folder)) and not tree.has_images(folder)

    return listing


def folder_roles(tree: Tree) -> tuple[str, FolderRoles]:
    """The folders that wrap an archive's images, and what the folders' names below them mean."""
    root = ""
    if archive := getattr(tree, "archive", None):
        root = wrapper_in(lambda folder: list(map(base_of, tree.names(folder))), archive.among)
    try:
        return root, find_roles(_listing(tree, root), tree.spelled)
    except InputError as error:
        unpack = " To do either, unpack the archive." * tree.is_archive
        raise InputError(f"{error}{unpack} {PREVIEW}") from None


def folder_roles_if_any(tree: Tree) -> tuple[str, FolderRoles]:
    """The folders' roles, for images whose labels may come from elsewhere.

    Folders that make no layout then have none.
    """
    try:
        return folder_roles(tree)
    except InputError:
        return "", FolderRoles(has_classes=False)
