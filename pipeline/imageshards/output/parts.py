"""Parts: the small files in which a run saves each batch's work, until the shards are written.

A part is two framed records: a list of checkpoints as JSON, then their fields' bytes end to end. An embedding
is little-endian floats, and a stored image is as it is.
"""

import functools
import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np

from imageshards import storage
from imageshards.formats.framing import Damaged, framed, framed_pieces, unframed
from imageshards.images import ImageSpec, ModelInput
from imageshards.item import Checkpoint, FailedDownload, SavedField, quickly
from imageshards.output.prefix import Prefix
from imageshards.records import Record, SourceSize, StoredImage

MASK = "mask-1"  # the settings id of a class mask, which is made anew in every run and then compared
# Raise this when the same settings come to give other pixels, so that old work is not mixed with new.
_PIXELS_VERSION = 1


def settings_id_of(kind: str, *settings: object) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps([_PIXELS_VERSION, *settings]).encode()).hexdigest()[:16]}"


def image_settings_id(spec: ImageSpec) -> str:
    more = [spec.mode] * (spec.mode != "longest") + ["ignore_profiles"] * spec.ignore_profiles
    return settings_id_of("image", spec.encoding, spec.resize, *more)


@dataclass(frozen=True)
class FieldSettings:
    """What to make of each image. A settings id is empty where that thing is not to be made."""

    model_input: ModelInput | None = None
    embedding: str = ""
    image_spec: ImageSpec | None = None
    image: str = ""

    @classmethod
    def of(
        cls,
        model: Mapping[str, Any] | None,
        preprocess: str,
        image_spec: ImageSpec | None,
        model_input: ModelInput | None,
    ) -> "FieldSettings":
        """`model` is as `dataset.json` describes it. Without `model_input`, embeddings are only reused."""
        about = [model[name] for name in ("fingerprint", "precision", "size")] if model else []
        embedding = settings_id_of("embedding", *about, preprocess) if model else ""
        return cls(model_input, embedding, image_spec, image_settings_id(image_spec) if image_spec else "")

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.embedding, self.image)))


def saved_field_of(settings_id: str, content: np.ndarray | StoredImage) -> tuple[SavedField, bytes]:
    """A field that is in no file yet, and its bytes."""
    if isinstance(content, StoredImage):
        data, form = content.data, (content.height, content.width, content.depth, content.dtype)
    else:
        data, form = content.astype("<f4", copy=False).tobytes(), None
    return quickly(
        SavedField, settings_id=settings_id, length=len(data), crc=google_crc32c.value(data), form=form
    ), data


def content_of(field: SavedField, data: bytes) -> Any:
    form: Any = field.form
    return np.frombuffer(data, "<f4") if field.kind == "embedding" else StoredImage(data, *form)


def bytes_in(record: Record, field: SavedField) -> bytes:
    """The field's bytes out of a record. The caller checks them against its CRC."""
    content = getattr(record, field.kind)
    return content.data if isinstance(content, StoredImage) else b"" if content is None else content.tobytes()


def entry_of(field: SavedField) -> list[object]:
    """The field as parts and indexes list it."""
    return [field.settings_id, field.length, field.crc, field.form]


def from_entry(entry: list[Any], file: str, offset: int, record: int | None = None) -> SavedField:
    settings_id, length, crc, form = entry
    form = tuple(form) if form else None
    return quickly(
        SavedField,
        settings_id=settings_id,
        length=length,
        crc=crc,
        form=form,
        file=file,
        offset=offset,
        record=record,
    )


PART_BYTES = 8 << 20
_FRAMING = 12 + 4 + 12  # before the fields: the list's header and checksum, and their own header


def _name(listing: bytes) -> str:
    # By content: a bundle that runs twice writes the same file again, or another, and harms neither.
    name = hashlib.sha256(listing).hexdigest()[:32]
    return f"{name[:2]}/{name[2:]}"  # 256 folders, which workers list and delete apart


def _placed(entries: list[Any], listing: bytes) -> list[Checkpoint]:
    name, offset = _name(listing), len(listing) + _FRAMING
    checkpoints = []
    for uri, location, version, digest, listed, failure, size in entries:
        saved_fields = []
        for entry in listed:
            saved_fields.append(from_entry(entry, name, offset))
            offset += saved_fields[-1].length
        checkpoint = quickly(
            Checkpoint,
            uri=uri,
            location=location,
            version=version,
            digest=digest,
            saved_fields=tuple(saved_fields),
            source_size=SourceSize(*size) if size else None,
            failure=FailedDownload(*failure) if failure else None,
        )
        checkpoints.append(checkpoint)
    return checkpoints


def write_part(prefix: Prefix, checkpoints: Sequence[Checkpoint], data: Sequence[bytes]) -> list[Checkpoint]:
    """`data` has the bytes of each field in turn. Gives the checkpoints back with their fields' places."""
    if not checkpoints:
        return []
    entries = [
        [
            c.uri,
            c.location,
            c.version,
            c.digest,
            list(map(entry_of, c.saved_fields)),
            c.failure,
            c.source_size,
        ]
        for c in checkpoints
    ]
    listing = json.dumps(entries).encode()
    with storage.create(storage.join(prefix.parts, _name(listing))) as file:
        file.writelines([framed(listing), *framed_pieces(*data)])
    return _placed(entries, listing)


def part_folders(prefix: Prefix) -> list[str]:
    return [entry.path for entry in storage.children(prefix.parts) if entry.is_folder]


def parts_in(folder: str) -> Iterator[str]:
    return (entry.path for entry in storage.children(folder) if not entry.name.startswith("."))


def scan_part(path: str) -> list[Checkpoint]:
    """What an earlier run left in a part. A damaged one holds nothing, so its work is done again."""
    try:
        listing, _ = unframed(io.BytesIO(storage.read(path)))
        return _placed(json.loads(listing), listing)
    except (storage.NotFound, Damaged, ValueError):
        return []
