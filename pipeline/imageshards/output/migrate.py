"""What earlier releases stored, turned into today's format as it is opened. Nothing else knows those formats.

Format 3 lacks `folders`, and what the input said of a decided record. It has the secrets of URLs, and under
--fast_resize another settings id for its images.
Format 2 also lacks, in its index, all that a record takes from its row, and the original's size.
Format 1 also lacks digests and ranks. Its index has no checksum, and lists each field as TFRecord encoded it.
"""

import dataclasses
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import google_crc32c
from isal import igzip

from imageshards import storage
from imageshards.formats import FORMATS, tfrecord
from imageshards.images import ImageSpec
from imageshards.item import Checkpoint
from imageshards.output import edits
from imageshards.output.digests import extras_hash
from imageshards.output.parts import bytes_in, content_of, from_entry, image_settings_id
from imageshards.output.prefix import Prefix
from imageshards.output.shards import new_shard_id, rank, retired_files
from imageshards.output.summary import FORMAT_VERSION, Shard, Summary, record_spec, to_json
from imageshards.records import Record


def summary_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """The content of a `dataset.json`."""
    if fields["format_version"] == FORMAT_VERSION:
        return fields
    settings = dict(fields.get("settings", {}))
    if settings.get("keep_versions") == 1:  # it was the default
        settings["keep_versions"] = None
    path = os.path.join(fields.get("started_in") or "", settings.get("output_path") or "")
    folders = [os.path.dirname(os.path.normpath(path))] if os.path.isabs(path) else []
    return fields | {"settings": settings, "folders": folders}


def is_current(summary: Summary) -> bool:
    return summary.format_version == FORMAT_VERSION


def notes_groups(summary: Summary) -> bool:
    """Whether its index has the values of --group_column."""
    return summary.format_version >= 3


def is_work_on(checkpoint: Checkpoint, digest: str, version: str) -> bool:
    """Whether it was made from the file with that content. Without a digest, the file's version tells."""
    return checkpoint.digest == digest if checkpoint.digest else checkpoint.version == storage.coarse(version)


def _from_format_1(line: list[Any], record: Record | None, seed: int) -> list[Any]:
    """A field that its checksum no longer fits is left out, and so is made again."""
    fields = []
    for entry in line if record else ():
        data = bytes_in(record, field := from_entry(entry[2:], "", 0))  # type: ignore[arg-type]
        encode: Any = tfrecord.image_features if field.kind == "image" else tfrecord.embedding_features
        if google_crc32c.value(encode(content_of(field, data))) == field.crc:
            fields.append([field.settings_id, len(data), google_crc32c.value(data), field.form])
    return [*line[0][:2], "", rank(record.uri if record else line[0][0], seed), fields]


def index_lines(
    lines: Iterable[list[Any]], records: Iterator[Record], summary: Summary
) -> Iterable[list[Any]]:
    """What an index lacks is taken from the shard's `records`, which are read only then."""
    return lines if is_current(summary) else _completed(lines, records, summary)


def _image_id_now(flags: Mapping[str, Any]) -> str | None:
    if not flags.get("fast_resize"):
        return None
    size = str(flags["resize"]), flags["resize_mode"]
    return image_settings_id(ImageSpec(flags["image_encoding"], *size, flags["ignore_profiles"]))


def _completed(
    lines: Iterable[list[Any]], records: Iterator[Record], summary: Summary
) -> Iterator[list[Any]]:
    image_id = _image_id_now(summary.settings)
    for line in lines:
        if is_outdated := len(line) < 10:
            record = next(records, None)
            if type(line[0]) is list:
                line = _from_format_1(line, record, summary.settings.get("seed", 0))
            row = [record.uri, record.label_ids, extras_hash(record)] if record else [line[0], (), ""]
            line = [*line, None, *row, None]
        if image_id:
            line[4] = [[image_id, *one[1:]] if one[0].startswith("image-") else one for one in line[4]]
            is_outdated = True
        location, uri = storage.without_secrets(line[0]), storage.without_secrets(line[6])
        yield [location, *line[1:6], uri, *line[7:10], None, is_outdated or location != line[0]]


def _cleaned(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_cleaned, value))
    return storage.without_secrets(value) if isinstance(value, str) else value


def _rewritten(prefix: Prefix, version: Summary, shard: Shard) -> Shard:
    """The same shard if it has no secrets, or if the current version has it too."""
    old = retired_files(prefix, shard)
    if not (storage.exists(old.index_file) and storage.checksum(old.index_file) == shard.index_crc32c):
        return shard
    text = igzip.decompress(storage.read(old.index_file))
    lines = [json.loads(line) for line in text.splitlines()] if b'"http' in text.lower() else []
    if _cleaned(lines) == lines:
        return shard
    output_format, spec, file = FORMATS[version.output_format], record_spec(version), io.BytesIO()
    records = (
        dataclasses.replace(r, uri=_cleaned(r.uri), columns={n: _cleaned(v) for n, v in r.columns.items()})
        for r in output_format.read(old.shard, spec)
    )
    output_format.write(file, records, spec, shard.name.partition(".")[0])
    data = file.getvalue()
    index = igzip.compress(
        "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in _cleaned(lines)).encode(), mtime=0
    )
    crc, index_crc = google_crc32c.value(data), google_crc32c.value(index)
    name = new_shard_id(shard.name, len(data), crc)
    shard = dataclasses.replace(
        shard, bytes=len(data), crc32c=crc, index_crc32c=index_crc, digest=None, id=name
    )
    for path, content in zip(retired_files(prefix, shard), (data, index), strict=True):
        storage.write(path, content)
    return shard


def remove_secrets(prefix: Prefix, kept: Mapping[int, Summary]) -> None:
    """Rewrites the earlier versions that hold secrets.

    Each goes over to its new files in one write, so a kill harms none.
    """
    versions = {n: version for n, version in kept.items() if not is_current(version)}
    replaced, needed = set[str](), set[str]()
    for number, version in versions.items():
        shards = [_rewritten(prefix, version, shard) for shard in version.shards]
        needed.update(path for shard in shards for path in retired_files(prefix, shard))
        if shards != version.shards:
            replaced.update(path for shard in version.shards for path in retired_files(prefix, shard))
            storage.write(
                prefix.kept(str(number), "dataset.json"), to_json(dataclasses.replace(version, shards=shards))
            )
        if version.edits and storage.exists(path := prefix.kept(str(number), edits.NAME)):
            storage.write(path, edits.HEADER + edits.csv_lines(edits.read_decisions(path)))
    storage.delete_all(replaced - needed)
