"""The data set's files: `dataset.json`, shards and their indexes, labels, versions and the swap."""

from imageshards.output.edits import read_decisions
from imageshards.output.labels import Labels
from imageshards.output.prefix import Prefix
from imageshards.output.status import Run, Status
from imageshards.output.summary import Shard, Split, Summary

__all__ = ["Labels", "Prefix", "Run", "Shard", "Split", "Status", "Summary", "read_decisions"]
