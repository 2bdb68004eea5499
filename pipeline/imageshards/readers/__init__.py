"""Reading a data set back: as `tf.data`, as NumPy arrays, or record by record."""

from imageshards.readers.dataset import Dataset

__all__ = ["Dataset"]
