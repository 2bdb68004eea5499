"""Lists of labels: the user's, and the one beside a data set of ours."""

import re
from collections.abc import Iterable

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.packed import reading
from imageshards.inputs.text import read_lines

PADDING = ",;\t "  # a spreadsheet pads a column with its delimiter
_SHARD_NAME = re.compile(r"(.+?)(-(?:train|validation|test))?-\d{5}-of-\d{5}\.[a-z.]+")


def encoding_of_side_file(path: str, encoding: str | None) -> str | None:
    """The encoding of a dictionary or of edits.

    We write those as UTF-8, which a manifest's --encoding must not garble.
    """
    if not (encoding and storage.exists(path)):
        return encoding
    with reading(path) as stream:
        return encoding if "\ufffd" in stream.read(1 << 24).decode(errors="replace")[:-1] else None


def _names(path: str, encoding: str | None = None) -> tuple[str, ...]:
    names = []
    for line in read_lines(path, encoding):
        name = line.strip().rstrip(PADDING)
        if re.fullmatch(r'"([^"]|"")*"', name):
            name = name[1:-1].replace('""', '"').strip()
        names.append(name)
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def read_dictionary(path: str, encoding: str | None = None) -> tuple[str, ...]:
    """The label on each line. A blank line is kept, so that the ids after it stay right."""
    if names := _names(path, encoding_of_side_file(path, encoding)):
        return names
    raise InputError(f"{path} has no labels. Write one on each line, or leave out --input_dict.")


def dictionary_text(names: Iterable[str]) -> str:
    """What `read_dictionary` reads back as these names."""
    quoted = (
        '"' + n.replace('"', '""') + '"' if n.startswith('"') or n != n.rstrip(PADDING) else n for n in names
    )
    return "".join(name + "\n" for name in quoted)


def prefixes_of_shard(name: str) -> tuple[str, ...]:
    """The data sets that a shard may belong to: `a` or `a-train`, for a-train-00000-of-00001.tar."""
    match = _SHARD_NAME.fullmatch(name)
    return tuple(dict.fromkeys((match[1], match[1] + (match[2] or "")))) if match else ()


def names_beside(shard: str) -> tuple[str, ...] | None:
    """The labels of the data set that a shard belongs to, if imageshards wrote it."""
    folder, _, name = shard.rpartition("/")
    for prefix in () if storage.host_of(shard) else prefixes_of_shard(name):
        if storage.exists(path := f"{folder}/_{prefix}/labels.txt"):
            return _names(path) or None
    return None


def names_in_tfds(shard: str, feature: str) -> tuple[str, ...] | None:
    """The names that TensorFlow Datasets writes for a feature's classes, beside its shards."""
    if storage.host_of(shard) or ".tfrecord-" not in shard:
        return None
    path = storage.join(storage.parent(shard), f"{feature.replace('/', '-')}.labels.txt")
    return _names(path) or None if storage.exists(path) else None
