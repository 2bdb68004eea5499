"""Inputs of every kind, made of the same few images, and reading one as a job does."""

import csv
import functools
import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from imageshards import Rejection, Row, storage
from imageshards.counts import Counts
from imageshards.formats import framing
from imageshards.formats.protos import Example
from imageshards.images import ImageSpec
from imageshards.inputs import InputSettings, find_picture, open_input
from imageshards.inputs.tables import ranges


def divided(source):
    """The chunks that the pipeline reads."""
    for chunk in source.chunks():
        parts = list(source.divide(chunk))
        yield from (part for part in parts if not isinstance(part, ranges.Range))
        yield from ranges.join([ranges.count_lines(part) for part in parts if isinstance(part, ranges.Range)])


def everything(path, **flags):
    source = open_input(InputSettings(str(path), **flags))
    return [value for chunk in divided(source) for value in source.read(chunk)]


def read(path, **flags):
    return [value for value in everything(path, **flags) if isinstance(value, Row | Rejection)]


def counts_of(path, **flags):
    parts = (value for value in everything(path, **flags) if isinstance(value, Counts))
    return functools.reduce(Counts.add, parts, Counts())


def warnings_of(path, **flags):
    return " ".join(sorted(counts_of(path, **flags).warnings))


def pixels_of(row, run_id):
    """The image behind a row, as its pixels' bytes."""
    return find_picture(row, run_id).picture.stored(ImageSpec("raw")).data


_PNG = io.BytesIO()
Image.new("L", (1, 1)).save(_PNG, "PNG")


def png(mark):
    """An image file that ends with `mark`."""
    return _PNG.getvalue() + mark


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def tfrecord(records):
    content = b""
    for record in records:
        example = Example()
        for name, value in record.items():
            values = [
                v.encode() if isinstance(v, str) else v
                for v in (value if isinstance(value, list) else [value])
            ]
            kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
            getattr(example.features.feature.add(key=name).value, kind).value.extend(values)
        content += framing.framed(example.SerializeToString())
    return content


def parquet(records, features=None, row_group_size=4):
    table, buffer = pa.Table.from_pylist(records), io.BytesIO()
    if features:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, buffer, row_group_size=row_group_size)
    return buffer.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def csv_text(records):
    text = io.StringIO()
    csv.writer(text).writerows([list(records[0]), *(record.values() for record in records)])
    return text.getvalue().encode()


def xlsx(records):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in [list(records[0]), *(list(record.values()) for record in records)]:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


def _columns(item):
    return {name: item[name] for name in ("label", "caption", "patient")}


def _tree(items, top=""):
    return {f"{top}{item['label']}/{item['name']}": item["bytes"] for item in items}


def _listed(items, name, encode, column="image"):
    rows = [{column: f"photos/{item['name']}", **_columns(item)} for item in items]
    return {name: encode(rows), **{f"photos/{item['name']}": item["bytes"] for item in items}}


def _samples(items):
    for item in items:
        key = item["name"].partition(".")[0]
        yield f"{key}.png", item["bytes"]
        yield f"{key}.json", json.dumps(_columns(item)).encode()


def _npz(items):
    buffer = io.BytesIO()
    images = [np.asarray(Image.open(io.BytesIO(item["bytes"]))) for item in items]
    np.savez(buffer, images=images, labels=[item["label"] for item in items])
    return buffer.getvalue()


def _examples(items):
    return tfrecord({"image/encoded": item["bytes"], **_columns(item)} for item in items)


# By layout: whether it has columns, and its files for some items. The first file is --input_path, unless
# its name has a slash or starts with "metadata", in which case the folder is.
LAYOUTS = {
    "folder": (False, _tree),
    "metadata.csv": (True, lambda items: _listed(items, "metadata.csv", csv_text, "file_name")),
    "metadata.jsonl": (True, lambda items: _listed(items, "metadata.jsonl", json_lines, "file_name")),
    "csv": (True, lambda items: _listed(items, "m.csv", csv_text)),
    "jsonl": (True, lambda items: _listed(items, "m.jsonl", json_lines)),
    "json array": (True, lambda items: _listed(items, "m.json", lambda rows: json.dumps(rows).encode())),
    "xlsx": (True, lambda items: _listed(items, "m.xlsx", xlsx)),
    "parquet of uris": (True, lambda items: _listed(items, "m.parquet", parquet)),
    "parquet of images": (
        True,
        lambda items: {
            "a.parquet": parquet(
                [{"image": {"bytes": i["bytes"], "path": i["name"]}, **_columns(i)} for i in items]
            )
        },
    ),
    "zip": (False, lambda items: {"a.zip": zipped(_tree(items, "pets/"))}),
    "tar": (False, lambda items: {"a.tar": tarred(_tree(items, "./"))}),
    "tar.gz": (False, lambda items: {"a.tar.gz": gzip.compress(tarred(_tree(items)))}),
    "webdataset": (True, lambda items: {"a#1.tar": tarred(_samples(items))}),
    "tfrecord": (True, lambda items: {"train-00000-of-00001": _examples(items)}),
    "gzipped tfrecord": (True, lambda items: {"oddly.named": gzip.compress(_examples(items))}),
    "npz": (False, lambda items: {"a.npz": _npz(items)}),
}


def write_files(folder, files):
    """Writes them, and returns the --input_path."""
    for name, content in files.items():
        storage.write(f"{folder}/{name}", content)
    first = next(iter(files))
    return str(folder) if "/" in first or first.startswith("metadata") else f"{folder}/{first}"
