"""The few lines of Python that load a finished data set, for the closing summary."""

import re

from imageshards import storage
from imageshards.dataset.prefix import Prefix
from imageshards.dataset.summary import Summary
from imageshards.formats import FORMATS, Usage

# The other tools take these for parts of a pattern or of a URL.
_SPECIAL = re.compile(r"[][{}*?#$~:;\\]")


def _with_our_reader(summary: Summary, prefix: Prefix) -> list[str]:
    split = summary.splits[0]
    arguments = [repr(str(prefix)), *[repr(split.name)] * bool(split.name)]
    if (summary.objects or not summary.model) and summary.image and None in summary.image["shape"][:2]:
        arguments.append("image_size=224")
    if split.unlabelled == split.records and any(s.unlabelled < s.records for s in summary.splits):
        arguments.append("unlabelled='keep'")
    reader = FORMATS[summary.output_format].our_reader
    return ["import imageshards", f"dataset = imageshards.{reader}({', '.join(arguments)})"]


def usage_lines(summary: Summary, prefix: Prefix, config: str | None) -> list[str]:
    """`config` is the data set's name in its folder's card, if it is listed there."""
    # For buckets, the other tools need plug-ins.
    if storage.is_shared(prefix.folder) or _SPECIAL.search(str(prefix)):
        return _with_our_reader(summary, prefix)
    shards = {
        split.name or "train": (
            prefix.shard(prefix.stem(split.name)),
            sum(shard.split == split.name for shard in summary.shards),
        )
        for split in summary.splits
    }
    lines = FORMATS[summary.output_format].usage(Usage(prefix.folder, config, shards))
    return lines or _with_our_reader(summary, prefix)
