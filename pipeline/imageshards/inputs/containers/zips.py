"""Zip files that are read in place."""

import bz2
import re
import stat
import struct
import zipfile
import zlib
from typing import Any

from imageshards.errors import InputError
from imageshards.inputs.base import FetchedImage, File, ImageRequest, content_version
from imageshards.inputs.packed import (
    cached_for_the_run,
    explaining_damage,
    open_at,
    read_stored,
    reading,
    stream_at,
)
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
from imageshards.rows import Unusable

_DECOMPRESSORS: dict[int, Any] = {
    zipfile.ZIP_STORED: None,
    zipfile.ZIP_DEFLATED: lambda: zlib.decompressobj(-15),
    zipfile.ZIP_BZIP2: bz2.BZ2Decompressor,
}
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_HEADER = struct.Struct("<4s22xHH")  # its mark, and the lengths of the name and the extra fields after it
_USUAL_HEADER = 1024
_SPREADSHEET = {"[Content_Types].xml", "content.xml", "Index/Document.iwa"}


def _legacy_name(info: zipfile.ZipInfo) -> bytes | None:
    """A name that is not UTF-8. Many tools write UTF-8 without the flag that says so."""
    if info.flag_bits & _UTF8_NAME or info.filename.isascii():
        return None
    raw = info.filename.encode("cp437")
    try:
        info.filename = raw.decode()
    except UnicodeDecodeError:
        return raw
    return None


def _is_link(info: zipfile.ZipInfo) -> bool:
    return (
        stat.S_ISLNK(info.external_attr >> 16) and info.file_size < 4096 and not info.flag_bits & _ENCRYPTED
    )


def _members(path: str, encoding: str | None) -> list[Member]:
    with reading(path) as stream:
        try:
            archive = zipfile.ZipFile(stream)
            infos = [info for info in archive.infolist() if not info.is_dir()]
            links = {
                id(info): archive.read(info).decode(errors="replace") for info in filter(_is_link, infos)
            }
        except NotImplementedError as error:
            raise ValueError(error) from error
    names, members = MemberNames(), []
    for info in infos:
        if info.filename in _SPREADSHEET:
            raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
        if info.flag_bits & _ENCRYPTED or info.compress_type not in _DECOMPRESSORS:
            raise InputError(
                f"{path} has a password, or a compression other than deflate or bzip2. Unpack it."
            )
        raw = _legacy_name(info)
        if raw and not encoding and not raw.rpartition(b"/")[0].isascii():
            raise InputError(
                f"The folders in {path} are not named in UTF-8. Give their encoding, such as --encoding "
                "cp437, cp850, cp866, shift_jis or gbk."
            )
        shown = MemberNames.tidy(raw.decode(encoding, "replace")) if raw and encoding else None
        place = info.header_offset, info.compress_size, info.file_size, info.compress_type, info.CRC
        if not info.filename.endswith("\\"):
            link = link_target(info.filename, links[id(info)]) if id(info) in links else None
            stream = stream_at(path, False, info.header_offset)
            members.append(Member(names.next(info.filename), place, stream, shown, link))
    return with_links_followed(members)


@cached_for_the_run(MOST_INDEXED, len)
def _index(path: str) -> dict[str, tuple[int, ...]]:
    return {member.name: member.place for member in _members(path, "cp437") if not is_clutter(member.name)}


def _unpack(path: str, offset: int, packed_size: int, size: int, method: int, run_id: str) -> bytes:
    """A member's bytes. `zipfile` would unpack a bzip2 member past its stated size: 213 bytes took 209 MB."""
    data = read_stored(path, offset, _USUAL_HEADER + packed_size, run_id)
    mark, name, extra = _HEADER.unpack_from(data)
    start = _HEADER.size + name + extra
    if start > _USUAL_HEADER:
        data = read_stored(path, offset, start + packed_size, run_id)
    if mark != b"PK\x03\x04":
        raise ValueError(f"no member starts at byte {offset:,}")
    data, decompressor = data[start : start + packed_size], _DECOMPRESSORS[method]
    try:
        return decompressor().decompress(data, size + 1) if decompressor else data
    except OSError as error:  # bzip2's word for damage
        raise ValueError(error) from error


class Zip(Archive):
    name = "zip"
    file_names = re.compile(r".*\.zip", re.IGNORECASE)

    def matches(self, path: str, head: bytes) -> bool:
        return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    def contents(self, file: File, whole: bool) -> ArchiveContents:
        return ArchiveContents(_members(file.path, file.settings.encoding), is_whole=True)

    def open_member(self, path: str, place: tuple[int, ...], run_id: str) -> Any:
        info = zipfile.ZipInfo()
        offset, info.compress_size, info.file_size, info.compress_type, info.CRC = place
        _, name, extra = _HEADER.unpack(read_stored(path, max(offset, 0), _HEADER.size, run_id))
        packed = open_at(path, False, offset + _HEADER.size + name + extra, info.compress_size, run_id)
        return zipfile.ZipExtFile(packed, "r", info)

    def fetch(self, request: ImageRequest) -> FetchedImage:
        if not (place := request.place or _index(request.path, request.run_id).get(request.name)):
            raise request.missing()
        offset, packed_size, size, method, crc = place
        if (version := content_version(crc, size)) == request.known_version:
            return FetchedImage(version, None)
        request.make_room(max(size, packed_size))
        with explaining_damage(request.path):
            data = _unpack(request.path, max(offset, 0), packed_size, size, method, request.run_id)
        if content_version(zlib.crc32(data), len(data)) != version:
            raise Unusable("corrupt", f"it fails its checksum in {request.path}")
        return request.answer(data)
