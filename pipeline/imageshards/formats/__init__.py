"""Output formats: records to shards, and back."""

from imageshards.formats.base import Damaged, OutputFormat, ShardsOnDisk
from imageshards.formats.parquet import Parquet
from imageshards.formats.tfrecord import TFRecord
from imageshards.formats.webdataset import WebDataset

__all__ = ["FORMATS", "Damaged", "OutputFormat", "ShardsOnDisk"]

FORMATS: dict[str, OutputFormat] = {"tfrecord": TFRecord(), "parquet": Parquet(), "webdataset": WebDataset()}
