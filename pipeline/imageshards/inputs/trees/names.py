"""What the names in a tree of images mean, on a disk or in an archive."""

import re
from collections.abc import Collection, Iterable

from more_itertools import map_reduce

from imageshards.inputs.locations import IMAGE_EXTENSION, looks_like_image
from imageshards.rows import split_named

SAMPLE = 2000  # names in one folder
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
MASK_FOLDER = re.compile(
    r"(?i)(?:^|(?<=/))(masks?|labels?|annotations?|gt|ground_?truth|segmentations?|trimaps|panoptic\w*"
    r"|segmentation(class|object)\w*)/"
)
DRAWN = re.compile(r"(?i)visuali[sz]ations?/")  # copies of the images, with the annotations drawn on them
_NO_CLASS = re.compile(
    r"(jpe?g|png|all|raw)?[ _-]?(images?|imgs?)([ _-]?(part)?[ _-]?\d+)?"
    r"|annotations|segmentation(class|object)|leftImg8bit|gtFine|gtCoarse|ground_?truths?"
    r"|0\d{4,}|(shard|part)[ _-]?\d+",
    re.I,
)
_TELLING = re.compile(r"annotations?|labels?|masks?|images?|jpegimages|data|metadata|_delta_log", re.I)
_SYSTEM_IN_PATH = re.compile(rf"(?:^|/)(?:{SYSTEM.pattern})(?:/|$)", re.I | re.S)
_PAPERWORK = re.compile(r"(licen[cs]e|copying|copyright|notice|readme)\b.*|.*\.(readme|licen[cs]e)", re.I)
_MASK_WORD = (
    r"masks?|labels?|annot(?:ation)?s?|ann|gts?|gtFine|ground[_ ]?truths?|seg(?:mentation)?s?|trimaps?"
    r"|SegmentationClass\w*"
)
_IMAGE_WORD = r"(?:jpeg)?images?|imgs?|photos?|originals?|leftImg8bit|rgb|sat|inputs?"


def _at_either_end(words: str, gap: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)^(?:{words})(?:_dir)?(?:[_. -]|$|(?=\d))|{gap}(?:{words})$")


IN_MASK_FOLDER, IN_IMAGE_FOLDER = (_at_either_end(words, "[_. -]?") for words in (_MASK_WORD, _IMAGE_WORD))
_IN_IMAGE_NAME = _at_either_end(_IMAGE_WORD, "[_. -]")
_IN_MASK_NAME = _at_either_end(rf"gtFine_labelIds|{_MASK_WORD}|lab", "[_. -]")
_IN_NAME_APART = re.compile(rf"(?i)(?:_L|_manual1|{IMAGE_EXTENSION})$")  # only in a folder of masks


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
    """As `os.path.splitext` gives it, and quicker: a large listing asks it of every name several times."""
    base = name.rpartition("/")[2]
    start = base.rpartition(".")[0]
    return start if start.strip(".") else base


def extension(name: str) -> str:
    return name.rpartition("/")[2].removeprefix(stem(name)).lower()


def has_mask_word(name: str) -> bool:
    """Whether the name has a word for a mask, as a_seg.png and mask_1.png have."""
    return bool(_IN_MASK_NAME.search(stem(name)))


def image_key(name: str) -> str:
    """What an image's name shares with its mask's: `a` for a_sat.jpg."""
    return _IN_IMAGE_NAME.sub("", stem(name)) or stem(name)


def mask_key(name: str) -> str:
    """What a mask's name shares with its image's: `a` for a_mask.png."""
    return _IN_MASK_NAME.sub("", _IN_NAME_APART.sub("", stem(name))) or stem(name)


def masks_beside(named: Collection[str], files: Iterable[str]) -> set[str]:
    """Of some files that are `named` as masks, those whose image is among `files`, in the same folder."""
    by_place = map_reduce(named, lambda name: (name.rpartition("/")[0], mask_key(name)))
    images = (name for name in files if looks_like_image(name) and not has_mask_word(name))
    places = ((name.rpartition("/")[0], key) for name in images for key in (stem(name), image_key(name)))
    return {mask for place in places for mask in by_place.get(place, ())} if named else set()
