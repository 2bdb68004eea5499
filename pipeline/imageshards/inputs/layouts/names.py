"""What the names in a tree of images mean, on a disk or in an archive."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.locations import looks_like_image
from imageshards.inputs.tables.label_cells import one_line
from imageshards.rows import split_named

SAMPLE = 2000  # names in one folder
METADATA = ("metadata.csv", "metadata.jsonl")  # as Hugging Face calls them
SYSTEM = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|thumbs\.db|desktop\.ini|Icon\r", re.I | re.S
)
SIDECAR = re.compile(r".*\.(txt|md|rst|csv|tsv|jsonl?|xml|xmp|ya?ml|html?|aae|tfrecords?)(\.gz)?", re.I)
_PAPERWORK = re.compile(r"(licen[cs]e|copying|copyright|notice|readme)\b.*|.*\.(readme|licen[cs]e)", re.I)
_FILLER = re.compile(r"(set|data(set)?|split|images?|imgs?|files|folder|dir|samples|\d+)$")
# Words for a split only where they stand beside one for training.
_LOOSE_SPLITS = {"dev": "validation", "eval": "validation", "evaluation": "validation", "holdout": "test"}

# The names in the folder at a relative path, at most SAMPLE. Those of folders end in a slash.
Listing = Callable[[str], Sequence[str]]


def is_clutter(relative: str) -> bool:
    *folders, name = relative.split("/")
    paperwork = _PAPERWORK.fullmatch(name) and not looks_like_image(name)
    return bool(paperwork) or any(map(SYSTEM.fullmatch, (*folders, name)))


def extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()


@dataclass(frozen=True)
class FolderLayout:
    # By top folder: its split, and how many folders deep its classes are, or None if it has none.
    splits: Mapping[str, tuple[str, int | None]] = field(default_factory=dict)
    has_classes: bool = True  # there are several
    warnings: frozenset[str] = frozenset()

    def place(self, relative: str) -> tuple[str | None, tuple[str, ...]]:
        """A file's split and labels."""
        folders = relative.split("/")[:-1]
        split, depth = self.splits.get(folders[0], (None, 0)) if folders else (None, None)
        names = [] if depth is None else folders[depth : depth + 1]
        return split, tuple(one_line(os.fsencode(name).decode(errors="replace")) for name in names)


def _folders(names: Sequence[str]) -> list[str]:
    return sorted(name[:-1] for name in names if name.endswith("/") and not SYSTEM.fullmatch(name[:-1]))


def has_only_folders(names: Sequence[str]) -> bool:
    files = (n for n in names if not (n.endswith("/") or is_clutter(n) or SIDECAR.fullmatch(n)))
    return bool(_folders(names)) and not any(files)


def _words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\dA-Za-z_]+", name)
    return [word for word in (_FILLER.sub("", word.lower()) for word in words) if word]


def split_folder(name: str) -> str | None:
    """The split of a folder called train, training_set, val2017, TestImages and so on."""
    words = _words(name)
    return split_named(words[0]) if len(words) == 1 else None


def _splits(folders: Sequence[str]) -> dict[str, str]:
    """The folders that are named as splits."""
    words = {name: _words(name) for name in folders}
    # A word that all share, as in seg_train and seg_test, says nothing.
    shared = set.intersection(*map(set, words.values())) if len(folders) > 1 else set()
    own = {name: [w for w in found if w not in shared or split_named(w)] for name, found in words.items()}
    own = {name: found for name, found in own.items() if len(found) == 1}
    found = {name: split for name, (word,) in own.items() if (split := split_named(word))}
    loose = {name: _LOOSE_SPLITS[word] for name, (word,) in own.items() if word in _LOOSE_SPLITS}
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


def _with_splits(splits: Mapping[str, str], listing: Listing, spelled: str) -> FolderLayout:
    train = {name for top in splits if splits[top] == "train" for name in _classes(top, listing, set())[1]}
    places: dict[str, tuple[str, int | None]] = {}
    classes, warnings = set(), set()
    for top, split in splits.items():
        depth, names = _classes(top, listing, train)
        places[top] = split, depth
        classes.update(names)
        if split == "train" or not names or not 1 < len(train) < SAMPLE // 2 or train & set(names):
            continue
        path = storage.join(spelled, top)
        if len(names) == 1:
            places[top] = split, None
            warnings.add(
                f"{path} has one folder, {names[0]!r}, which is no class of train: it gave no labels."
            )
        else:
            warnings.add(f"The folders in {path} share no name with those of train, and became more classes.")
    return FolderLayout(places, len(classes) > 1, frozenset(warnings))


def find_layout(listing: Listing, spelled: str) -> FolderLayout:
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
    return FolderLayout({}, len(folders) > 1, frozenset(warnings))
