"""Files beside the shards that other tools look for: Hugging Face's card, and each format's own."""

import contextlib
import glob
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from imageshards import storage
from imageshards.errors import Error
from imageshards.formats import FORMATS
from imageshards.output.prefix import Prefix
from imageshards.output.summary import Summary, record_spec
from imageshards.output.versions import read_summary

CARD = "README.md"
_SIGNATURE = re.compile(rb"<!-- Written by imageshards, and renewed unless you edit it: (\w+) -->\n\Z")


def _signed(text: bytes) -> bytes:
    digest = hashlib.sha256(text).hexdigest()[:16]
    return text + f"<!-- Written by imageshards, and renewed unless you edit it: {digest} -->\n".encode()


def _existing(prefix: Prefix, name: str) -> bytes | None:
    with contextlib.suppress(storage.NotFound):
        return storage.read(storage.join(prefix.folder, name))
    return None


def _may_write_card(prefix: Prefix) -> bool:
    """A card must not replace a README of the user's, nor match a trainer's NAME*."""
    text = _existing(prefix, CARD)
    return not CARD.startswith(prefix.name) and (text is None or text == _signed(_SIGNATURE.sub(b"", text)))


def _config_name(prefix: Prefix) -> str:
    return re.sub(r"[<>:/\\|?*]", "_", prefix.name)


def config_in_card(prefix: Prefix) -> str | None:
    """The name that a data set has in its folder's card. None if the README there is not ours."""
    return _config_name(prefix) if _may_write_card(prefix) else None


def _config(prefix: Prefix, summary: Summary) -> dict[str, Any]:
    ending = f"-?????-of-?????{FORMATS[summary.output_format].suffix}"
    # `datasets` keys its cache by the card and not by the files, so the card must change when they do.
    content = hashlib.sha256(repr([(s.name, s.bytes, s.crc32c) for s in summary.shards]).encode()).hexdigest()
    return {
        "config_name": _config_name(prefix),
        "description": f"{summary.records} records, content {content[:16]}",
        "data_files": [
            {"split": split.name or "train", "path": glob.escape(prefix.stem(split.name)) + ending}
            for split in summary.splits
        ],
    }


def _card(summaries: Mapping[Prefix, Summary]) -> bytes | None:
    """Each data set is a configuration. Of several, none is the default, so that the user must choose."""
    # `datasets` reads them all as it reads the first, so they must be of one format.
    present = {summary.output_format for summary in summaries.values()}
    chosen = next((name for name, kind in FORMATS.items() if kind.has_card and name in present), None)
    if not chosen:
        return None
    listed = {prefix: summary for prefix, summary in summaries.items() if summary.output_format == chosen}
    header = {"configs": [_config(prefix, summary) for prefix, summary in listed.items()]}
    for prefix, summary in listed.items():
        if features := FORMATS[chosen].card_features(record_spec(summary)):
            info = {"config_name": _config_name(prefix), "features": features}
            header.setdefault("dataset_info", []).append(info)
    body = "This card tells Hugging Face's `datasets` which files of this folder are shards."
    return _signed(f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{body}\n\n".encode())


def _counts(
    prefix: Prefix, output_format: str, summaries: Mapping[Prefix, Summary]
) -> dict[str, bytes | None]:
    """Entries for other people's shards stay, and a file that is something else is left alone."""
    file = FORMATS[output_format].counts_file
    if not file or file.startswith(prefix.name):
        return {}
    try:
        before = json.loads(_existing(prefix, file) or b"{}").items()
    except (ValueError, AttributeError):
        return {}
    sizes = {
        name: n
        for name, n in before
        if not any(ours.is_shard_name(name, output_format) for ours in summaries)
    }
    listed = [summary for summary in summaries.values() if summary.output_format == output_format]
    sizes |= {shard.name: shard.records for summary in listed for shard in summary.shards}
    return {storage.join(prefix.folder, file): json.dumps(sizes, indent=1).encode() if sizes else None}


def files_for(prefix: Prefix, summary: Summary, previous: Summary) -> dict[str, bytes | None]:
    """By path, what to write once `summary` is the data set at `prefix`. None for a file to remove."""
    formats = {summary.output_format, previous.output_format}
    old, own = (FORMATS[one.output_format].side_files(record_spec(one)) for one in (previous, summary))
    files = {prefix.beside(name): own.get(name) for name in old | own}
    if not any(FORMATS[name].has_card for name in formats):
        return files
    summaries = {prefix: summary}
    for name in sorted(entry.name[1:] for entry in storage.children(prefix.folder, "_") if entry.is_folder):
        if name != prefix.name:
            with contextlib.suppress(Error):  # it is no data set, or not a finished one
                summaries[Prefix(prefix.folder, name)] = read_summary(Prefix(prefix.folder, name))
    for name in formats:
        files |= _counts(prefix, name, summaries)
    if _may_write_card(prefix):
        files[storage.join(prefix.folder, CARD)] = _card(summaries)
    return files
