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
NO_LABEL = "no_label"  # where CVAT and Datumaro put images that have no tag
SYSTEM = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|thumbs\.db|desktop\.ini|Icon\r", re.I | re.S
)
SIDECAR = re.compile(
    r".*\.(txt|md|rst|csv|tsv|jsonl?|ndjson|xml|xmp|ya?ml|html?|aae|cls|names|data|labels|pbtxt|log|cfg|ini"
    r"|toml|bib|cff|py|ipynb|sh|bat|docx?|pptx?|crc|url|lnk)(\.gz)?",
    re.I | re.S,
)
# Shards, archives and tables that are not text: whether they hold labels or images is not seen at a glance.
DATA = re.compile(
    r".*\.(parquet|pq|arrow|feather|avro|orc|xlsx?|ods|zip|tar|tgz|tar\.\w+|7z|rar|npz|npy|h5|hdf5|mat|pkl"
    r"|pickle|rec|mdb|sqlite3?|(tfrec(ords?)?|records?|array_record)(-\d+-of-\d+)?(\.gz)?)"
    r"|[^.]*-\d+-of-\d+(\.gz)?|.*(_batch(_\d+)?\.bin|idx\d.*ubyte)(\.gz)?",
    re.I | re.S,
)
_NO_CLASS = re.compile(
    r"(jpe?g|png|all|raw)?[ _-]?(images?|imgs?)([ _-]?(part)?[ _-]?\d+)?"
    r"|annotations|segmentation(class|object)"
    r"|0\d{4,}|(shard|part)[ _-]?\d+",
    re.I,
)
_TELLING = re.compile(r"annotations?|labels?|masks?|images?|jpegimages|data|metadata|_delta_log", re.I)
_SYSTEM_IN_PATH = re.compile(rf"(?:^|/)(?:{SYSTEM.pattern})(?:/|$)", re.I | re.S)
_PARTITION = re.compile(r"(?:^|(?<=/))(?!(?:data_?set_?)?(?:split|set|subset)=)[^/=]+=[^/]*/", re.I)
_PAPERWORK = re.compile(r"(licen[cs]e|copying|copyright|notice|readme)\b.*|.*\.(readme|licen[cs]e)", re.I)
_FILLER = re.compile(r"(set|data(set)?|split|images?|imgs?|files|folder|dir|samples|\d+)$")
# Words for a split only where they stand beside one for training.
_LOOSE_SPLITS = {"dev": "validation", "eval": "validation", "evaluation": "validation", "holdout": "test"}

# The names in the folder at a relative path, at most SAMPLE. Those of folders end in a slash.
Listing = Callable[[str], Sequence[str]]


def is_system(relative: str) -> bool:
    return bool(_SYSTEM_IN_PATH.search(relative))


def is_clutter(relative: str) -> bool:
    """A hidden file, a licence or a README."""
    name = relative.rpartition("/")[2]
    holds_data = looks_like_image(name) or DATA.fullmatch(name) or name.endswith((".csv", ".jsonl"))
    return bool(_PAPERWORK.fullmatch(name) and not holds_data) or is_system(relative)


def may_be_image(relative: str) -> bool:
    """A file is a row whatever its extension, unless that says it is something else."""
    if looks_like_image(relative):
        return True
    name = relative.rpartition("/")[2]
    return not (SIDECAR.fullmatch(name) or DATA.fullmatch(name) or is_clutter(name) or name == "_SUCCESS")


def is_no_class(folder: str) -> bool:
    return bool(_NO_CLASS.fullmatch(folder))


def tells_a_layout(folder: str) -> bool:
    return bool(_TELLING.fullmatch(folder) or split_named(folder))


def stem(name: str) -> str:
    return os.path.splitext(name.rpartition("/")[2])[0]


def extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()


@dataclass(frozen=True)
class FolderLayout:
    # By top folder: its split, and how many folders deep its classes are, or None if it has none.
    splits: Mapping[str, tuple[str, int | None]] = field(default_factory=dict)
    has_classes: bool = True  # there are several
    warnings: frozenset[str] = frozenset()
    classes: frozenset[str] = frozenset()  # the first of them
    unlabelled: str | None = None  # a folder among the classes that is none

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


def _words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\dA-Za-z_]+", name)
    return [word for word in (_FILLER.sub("", word.lower()) for word in words) if word]


def split_folder(name: str) -> str | None:
    """The split of a folder called train, training_set, val2017, TestImages and so on."""
    words = _words(name)
    return split_named(words[0]) if len(words) == 1 else None


def split_in(path: str, loosely: bool = False) -> str | None:
    """The split that the last such word in a path names. `loosely` takes dev, eval and holdout too."""
    path = _PARTITION.sub("", path)  # label=train is a vehicle
    words = [*_words(path), *re.findall("[a-z]+", path.lower())][::-1]
    loose = map(_LOOSE_SPLITS.get, words if loosely else ())
    return next(filter(None, map(split_named, words)), None) or next(filter(None, loose), None)


def splits_of(paths: Sequence[str]) -> dict[str, str]:
    """The splits that files' names give. One file named "test" is none: --split may be meant to divide it."""
    has_train = any(split_in(path) == "train" for path in paths)
    found = {path: split for path in paths if (split := split_in(path, loosely=has_train))}
    return found if len(set(found.values())) > 1 else {}


def may_wrap(folder: str, inside: Sequence[str], archives: int) -> bool:
    """Whether an archive's only folder says nothing. One of several archives may hold one class."""
    is_class = archives > 1 and not has_only_folders(inside) and not is_no_class(folder)
    return not is_class and not split_folder(folder)


def wrapper_in(listing: Listing, archives: int) -> str:
    """The folders that wrap all of an archive's images. `listing` is given paths that end in a slash."""
    root = ""
    while has_only_folders(names := listing(root)) and len(folders := _folders(names)) == 1:
        if not may_wrap(folders[0], listing(f"{root}{folders[0]}/"), archives):
            break
        root += folders[0] + "/"
    return root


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
    return FolderLayout(places, len(classes) > 1, frozenset(warnings), frozenset(labels))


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
    return FolderLayout({}, len(folders) > 1, frozenset(warnings), frozenset(folders))
