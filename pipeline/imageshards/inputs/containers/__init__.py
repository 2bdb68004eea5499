"""Files with encoded images inside: zip, tar, Parquet and TFRecord."""
