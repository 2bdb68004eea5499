"""The commands that the report prints. They work from any folder."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from imageshards import storage
from imageshards.options import DEFAULTS, FLAGS
from imageshards.readers.dataset import Dataset
from imageshards.rows import has_scheme

_FOR_ONE_RUN = ("fresh", "overwrite", "edits")


def started_in(dataset: Dataset) -> str | None:
    """Where the job's relative paths start. Formats 1 and 2 tell that only through --output_path."""
    summary, here = dataset.summary, storage.absolute(".")
    given = str(summary.settings.get("input_path", "/"))
    if summary.format_version > 2 or os.path.isabs(given) or has_scheme(given):
        return summary.started_in
    ending = "/" + os.path.normpath(summary.settings["output_path"])
    whole = str(dataset.prefix)
    return whole.removesuffix(ending) or "/" if whole.endswith(ending) else here


def run_command(dataset: Dataset, flags: Mapping[str, Any], needs_folder: bool) -> str:
    words = ["imageshards run"]
    for name, value in flags.items():
        text = "true" if value is True else str(value)
        words.append(f"--{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}")
    folder = started_in(dataset) if needs_folder else None
    return f"(cd {shlex.quote(folder)} && {' '.join(words)})" if folder else " ".join(words)


def edits_command(dataset: Dataset, input_path: str, edits_path: str) -> str | None:
    """The job's own command, with --edits. An image's URI may follow from how its input is spelled."""
    summary = dataset.summary
    if not (dataset.described and "input_path" in summary.settings):
        return None
    flags = {
        name: value
        for name, value in summary.settings.items()
        if name in FLAGS and name not in _FOR_ONE_RUN and value != DEFAULTS.get(name)
    }
    flags |= {"input_path": input_path, "output_path": dataset.prefix}
    if summary.objects:
        flags["records"] = summary.settings["records"]
    if summary.model and summary.model["source"] and "model" not in flags:
        flags["model"] = summary.model["source"]
    return run_command(dataset, flags | {"edits": edits_path}, needs_folder=True)
