"""The kinds of input file. A new one is a subclass of `FileKind`, and a line here."""

import zlib

from imageshards.inputs.base import FileKind
from imageshards.inputs.containers.arrays import ArrayFiles
from imageshards.inputs.containers.parquet import ParquetFiles
from imageshards.inputs.containers.tars import Tar
from imageshards.inputs.containers.tfrecords import TFRecords
from imageshards.inputs.containers.zips import Zip
from imageshards.inputs.packed import explaining_damage, opened
from imageshards.inputs.tables.json_array import JsonArray
from imageshards.inputs.tables.json_lines import JsonLines
from imageshards.inputs.tables.manifest import Manifest
from imageshards.inputs.tables.spreadsheet import Spreadsheet

# The first that matches a file, or the files of a folder, is taken.
KINDS: tuple[FileKind, ...] = (
    ArrayFiles(),
    Tar(),
    TFRecords(),
    ParquetFiles(),
    Spreadsheet(),
    Zip(),
    JsonArray(),
    JsonLines(),
    Manifest(),
)
BY_NAME = {kind.name: kind for kind in KINDS}


def kind_of(path: str, content: bytes | None = None) -> FileKind:
    """`content` is that of a file that lies inside an archive."""
    with explaining_damage(path), opened(path, content) as stream:
        head = stream.read(1 << 14)
        if head.startswith(b"\x1f\x8b\x08"):
            head = zlib.decompressobj(31).decompress(head, 1024)
    return next(kind for kind in KINDS if kind.matches(path, head[:1024]))
