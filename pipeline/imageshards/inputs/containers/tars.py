"""Tar files, gzipped or not, read in place: of class folders, or in WebDataset's layout."""

import io
import posixpath
import re
import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from imageshards.images.pictures import ArrayPicture
from imageshards.inputs.arrays.reader import value_range
from imageshards.inputs.base import SAMPLE_ROWS, FetchedImage, File, ImageRequest, Kind, Reading
from imageshards.inputs.containers import webdataset
from imageshards.inputs.containers.archives import MOST_INDEXED, Member, Names, folder_rows
from imageshards.inputs.dictionary import names_beside
from imageshards.inputs.layouts.names import is_clutter
from imageshards.inputs.packed import intact, is_gzipped, once_a_run, read_at, reading, stream_at
from imageshards.inputs.text import LONGEST_ROW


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
    gzipped, names = is_gzipped(path), Names()
    # Zeros are ignored so that archives which were joined end to end are read whole.
    settings: Any = {"tarinfo": _CheckedHeader, "ignore_zeros": True, "encoding": "utf-8"}
    with reading(path) as stream, tarfile.open(fileobj=stream, mode="r:", **settings) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
            if info.issym() or info.islnk():
                target = posixpath.join(posixpath.dirname(info.name) if info.issym() else "", info.linkname)
                yield Member(names.next(info.name), (), link=Names.tidy(target)), None
            elif info.isreg():
                place = gzipped, info.offset_data, info.size
                member = Member(names.next(info.name), place, stream_at(path, gzipped, info.offset_data))
                wanted = with_fields and info.size <= LONGEST_ROW and webdataset.is_field(member.name)
                yield member, stream.read(info.size) if wanted else None


@once_a_run(MOST_INDEXED, len)
def _index(path: str) -> dict[str, tuple[int, ...]]:
    members = {member.name: member for member, _ in _members(path, with_fields=False)}
    return {name: members.get(member.link or name, member).place for name, member in members.items()}


class Tar(Kind):
    name = "tar"
    file_names = re.compile(r".*\.(tar|tgz|tar\.gz)", re.IGNORECASE)

    def matches(self, path: str, head: bytes) -> bool:
        return head[257:263] in (b"ustar\0", b"ustar ") or path.lower().endswith((".tar", ".tgz", ".tar.gz"))

    def class_names(self, file: File) -> tuple[str, ...] | None:
        return None if file.settings.label_column else names_beside(file.path)

    def _rows(self, file: File, limit: int | None) -> Reading:
        found = [pair for pair in islice(_members(file.path, True), limit) if not is_clutter(pair[0].name)]
        if samples := webdataset.samples_of(found, file.settings.uri_column):
            return webdataset.rows(self, file, samples, whole=limit is None)
        if limit is not None and file.settings.column_flags:
            return iter(())  # its fields may come later
        return folder_rows(self, file, [member for member, _ in found], whole=limit is None)

    def read(self, file: File) -> Reading:
        return self._rows(file, None)

    def sample(self, file: File) -> Reading:
        return self._rows(file, SAMPLE_ROWS)

    def fetch(self, request: ImageRequest) -> FetchedImage:
        if not (place := request.place or _index(request.path, request.run_id).get(request.name)):
            raise request.missing()
        gzipped, offset, size = place
        request.make_room(size)
        data = read_at(request.path, bool(gzipped), offset, size, request.run_id)
        if not request.name.endswith(webdataset.RAW_IMAGE):
            return request.answer(data)
        with intact(f"{request.path}#{request.name}"):
            stream = io.BytesIO(data)
            np.lib.format.read_magic(stream)
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
            if dtype.kind not in "buif" or len(shape) != 3 or shape[2] not in (1, 3, 4) or not all(shape):
                raise ValueError("it is not an array of height by width by channels")
            values = np.frombuffer(data, dtype, offset=stream.tell()).reshape(
                shape, order="F" if fortran else "C"
            )
        return request.answer(data, ArrayPicture(values, *value_range(values)))
