"""The words for splits. They mean the same in a folder's name, a file's name, a key and a cell."""

import re
from collections.abc import Collection, Sequence

from imageshards.rows import UNLISTED, Unusable, is_split_word, split_named

# In a name, these are splits only beside one for training: `dev` may also be a class or a person's folder.
LOOSE_SPLITS = {"dev": "validation", "eval": "validation", "evaluation": "validation", "holdout": "test"}
_WITH_VALIDATION = "trainval"  # VOC's word for all that is not for testing
_FILLER = re.compile(r"(set|data(set)?|split|list|images?|imgs?|files|folder|dir|samples|\d+)$")
_PARTITION = re.compile(r"(?:^|(?<=/))(?!(?:data_?set_?)?(?:split|set|subset)=)[^/=]+=[^/]*/", re.I)


def words_in(name: str) -> list[str]:
    """A name's words in lower case, without numbers and words such as `set`, which say nothing."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\dA-Za-z_]+", name)
    return [word for word in (_FILLER.sub("", word.lower()) for word in words) if word]


def split_folder(name: str) -> str | None:
    """The split of a folder called train, training_set, val2017, TestImages and so on."""
    words = words_in(name)
    return split_named(words[0]) if len(words) == 1 else None


def split_meant(word: str) -> str | None:
    """The split that a word names where a split is expected, as in a split column or a list's name."""
    bare = "".join(words_in(word))
    return "train" if bare == _WITH_VALIDATION else split_folder(word) or LOOSE_SPLITS.get(bare)


def unknown_split(word: str) -> Unusable:
    return Unusable("unknown_split", f"{word[:80]!r} is not train, validation, test or unassigned")


def checked_split(word: str) -> str | None:
    """As `split_meant`, and None for `unassigned` or no word. Raises `Unusable` for any other."""
    if not word or is_split_word(word):
        return split_named(word)
    if split := split_meant(word):
        return split
    raise unknown_split(word)


def split_in(path: str, loosely: bool = False) -> str | None:
    """The split that the last such word in a path names. `loosely` takes dev, eval and holdout too."""
    path = _PARTITION.sub("", path)  # label=train is a vehicle
    words = [*words_in(path), *re.findall("[a-z]+", path.lower())][::-1]
    words = ["train" if word == _WITH_VALIDATION else word for word in words]
    loose = map(LOOSE_SPLITS.get, words if loosely else ())
    return next(filter(None, map(split_named, words)), None) or next(filter(None, loose), None)


def splits_of(paths: Collection[str]) -> dict[str, str]:
    """The splits that files' names give. One file named "test" is none: --split may be meant to divide it."""
    has_train = any(split_in(path) == "train" for path in paths)
    found = {path: split for path in paths if (split := split_in(path, loosely=has_train))}
    return found if len(set(found.values())) > 1 else {}


def outside_the_splits(path: str) -> Unusable:
    """Why the rows of a file or a folder that `splits_of` leaves out are rejected: they may be held out."""
    return Unusable(
        "unknown_split",
        f"{path or 'the top folder'} is named for no split, and others beside it are; --split divides such "
        "rows among the splits",
    )


def unlisted(lists: Sequence[str]) -> Unusable:
    """Why an image is left out that the input's own lists lack: its own trainers never see it."""
    return Unusable(UNLISTED, f"it is not in {' or '.join(lists[:3])}; --split divides such images")
