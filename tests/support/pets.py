"""One small input with a bit of everything, for data sets that must agree in every output format."""

import contextlib
import io

import pyarrow as pa
import pyarrow.parquet as pq

from imageshards import storage
from imageshards.cli.main import main
from imageshards.readers import Dataset
from support import data

LABELS = ["cat", "dog", "fox"]
TYPES = {
    "caption": "string",
    "good": "bool",
    "mask": "bytes",
    "number": "int64",
    "taken": "float64",
    "tags": "list<string>",
    "box": "list<float64>",
}
_ODD_NAMES = ["v1.2.final", "a b", "猫 の 写真", ".hidden", "x" * 120]
FLAGS = {"records": "both", "label_column": "label", "keep_columns": "+".join(TYPES), "num_shards": 3}


def row(number):
    """Rows 3 and 4 have no label. `caption` is missing from all but three."""
    return {
        "image_uri": f"images/{_ODD_NAMES[number] if number < len(_ODD_NAMES) else number}.jpg",
        "label": None if number in (3, 4) else LABELS[number % 3],
        "split": "train" if number % 30 < 23 else "test",
        "caption": f'"é"\n{number}' if number % 10 == 7 else None,
        "good": number % 2 == 0,
        "mask": bytes([0, 255, number]),
        "number": number - (1 << 60),
        "taken": 1_700_000_000.1 + number,
        "tags": ("a", "ü")[: number % 3],
        "box": (0.1, number / 7),
    }


ROWS = {row(number)["image_uri"]: row(number) for number in range(30)}


def write_list(folder, rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(rows)), content)
    storage.write(f"{folder}/pets.parquet", content.getvalue())
    return f"{folder}/pets.parquet"


def write_input(folder):
    """Thirty good rows, one whose image is absent and one whose image is damaged."""
    for number, uri in enumerate(ROWS):
        storage.write(f"{folder}/{uri}", data.encoded(data.picture(number)))
    storage.write(f"{folder}/images/31.jpg", data.encoded(data.picture(31))[:300])
    return write_list(folder, map(row, range(32)))


def run(**flags):
    """Runs the command, and gives the lines of Python that its summary ends with."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["run", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    lines = printed.getvalue().partition("To load it:\n")[2].splitlines()
    return "\n".join(line.strip() for line in lines if line.startswith("  "))


def contents(prefix):
    """Every record in order, with its shard's name less the suffix, in a form that compares exactly."""
    dataset = Dataset.open(prefix)
    return [
        (shard.name.partition(".")[0], r.uri, r.label_ids, r.embedding.tobytes(), r.image, r.columns)
        for shard in dataset.summary.shards
        for r in dataset.records(shard)
    ]


def copied(prefix, folder):
    source = storage.parent(prefix)
    for entry in storage.walk(source):
        storage.copy(entry.path, f"{folder}{entry.path.removeprefix(source)}")
    return f"{folder}{prefix.removeprefix(source)}"
