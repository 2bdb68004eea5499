"""Tar files, gzipped or not, read in place: of class folders, or in WebDataset's layout."""

import io
import re
import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from imageshards import storage
from imageshards.errors import InputError
from imageshards.images import ArrayPicture
from imageshards.inputs.base import SAMPLE_ROWS, FetchedImage, File, ImageRequest
from imageshards.inputs.containers import webdataset
from imageshards.inputs.containers.arrays import value_range
from imageshards.inputs.dictionary import names_beside
from imageshards.inputs.packed import (
    cached_for_the_run,
    explaining_damage,
    is_gzipped,
    open_at,
    read_at,
    reading,
    stream_at,
)
from imageshards.inputs.text import LONGEST_ROW
from imageshards.inputs.trees.archives import (
    MOST_INDEXED,
    Archive,
    ArchiveContents,
    Member,
    MemberNames,
    link_target,
    with_links_followed,
)
from imageshards.inputs.trees.names import is_clutter

_WORTH_A_REQUEST = 4 << 20  # bytes. Across a network, smaller members are read past and not sought past


class _CheckedHeader(tarfile.TarInfo):
    """`tarfile` takes a broken header, or the want of one, for the archive's end, which would lose rows."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            info = super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.ended = True
            raise
        except tarfile.HeaderError as error:
            if not getattr(archive, "ended", False):
                raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from error
            raise
        archive.ended = False
        return info


def _members(path: str, with_fields: bool) -> Iterator[tuple[Member, bytes | None]]:
    """Each file, with its content if it may be a field of a WebDataset sample. A link has no place."""
    gzipped, names, is_remote = is_gzipped(path), MemberNames(), storage.is_shared(path)
    # Zeros are ignored so that archives which were joined end to end are read whole.
    settings: Any = {"tarinfo": _CheckedHeader, "ignore_zeros": True, "encoding": "utf-8"}
    with reading(path) as stream, tarfile.open(fileobj=stream, mode="r:", **settings) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
            if info.issym() or info.islnk():
                target = (
                    link_target(info.name, info.linkname) if info.issym() else MemberNames.tidy(info.linkname)
                )
                yield Member(names.next(info.name), (), link=target), None
            elif info.isreg():
                place = gzipped, info.offset_data, info.size
                member = Member(names.next(info.name), place, stream_at(path, gzipped, info.offset_data))
                wanted = with_fields and info.size <= LONGEST_ROW and webdataset.is_field(member.name)
                yield member, stream.read(info.size) if wanted else None
                if is_remote and not wanted and info.size < _WORTH_A_REQUEST:
                    stream.read(info.size)


@cached_for_the_run(MOST_INDEXED, len)
def _index(path: str) -> dict[str, tuple[int, ...]]:
    members = with_links_followed([member for member, _ in _members(path, with_fields=False)])
    return {member.name: member.place for member in members}


class Tar(Archive):
    name, starts_at_once = "tar", False
    file_names = re.compile(r".*\.(tar|tgz|tar\.gz)", re.IGNORECASE)

    def matches(self, path: str, head: bytes) -> bool:
        return head[257:263] in (b"ustar\0", b"ustar ") or path.lower().endswith((".tar", ".tgz", ".tar.gz"))

    def class_names(self, file: File) -> tuple[str, ...] | None:
        return None if file.settings.label_column else names_beside(file.path)

    def contents(self, file: File, whole: bool) -> ArchiveContents:
        listed = list(islice(_members(file.path, True), None if whole else SAMPLE_ROWS))
        whole, named = whole or len(listed) < SAMPLE_ROWS, file.settings.input_format
        members = with_links_followed([member for member, _ in listed])
        if named not in (None, "webdataset", self.layout, "huggingface"):
            return ArchiveContents(members, whole)
        texts = {member.name: text for member, text in listed if text is not None}
        found = [(m, texts.get(m.link or m.name)) for m in members if not is_clutter(m.name)]
        if samples := webdataset.samples_of(found, file.settings.uri_column, named == "webdataset"):
            return ArchiveContents(members, whole, webdataset.rows(self, file, samples, whole))
        if named == "webdataset":
            raise InputError(f"{file.path} has no samples of a WebDataset.")
        return ArchiveContents(members, whole)

    def open_member(self, path: str, place: tuple[int, ...], run_id: str) -> Any:
        gzipped, offset, size = place
        return open_at(path, bool(gzipped), offset, size, run_id)

    def fetch(self, request: ImageRequest) -> FetchedImage:
        if not (place := request.place or _index(request.path, request.run_id).get(request.name)):
            raise request.missing()
        gzipped, offset, size = place
        request.make_room(size)
        data = read_at(request.path, bool(gzipped), offset, size, request.run_id)
        if not request.name.endswith(webdataset.RAW_IMAGE):
            return request.answer(data)
        with explaining_damage(f"{request.path}#{request.name}"):
            stream = io.BytesIO(data)
            np.lib.format.read_magic(stream)
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
            if dtype.kind not in "buif" or len(shape) != 3 or shape[2] not in (1, 3, 4) or not all(shape):
                raise ValueError("it is not an array of height by width by channels")
            values = np.frombuffer(data, dtype, offset=stream.tell()).reshape(
                shape, order="F" if fortran else "C"
            )
        return request.answer(data, ArrayPicture(values, *value_range(values)))
