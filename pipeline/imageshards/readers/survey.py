"""What TFRecords hold when no `dataset.json` says so: the 2017 recipe's, or ours copied on their own."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from imageshards import storage
from imageshards.errors import InputError
from imageshards.formats import FORMATS
from imageshards.output import Prefix, Shard, Split, Summary
from imageshards.output.summary import NoDataset
from imageshards.readers.faults import explaining
from imageshards.records import Record, RecordSpec, StoredImage
from imageshards.rows import SPLITS

_NAME = re.compile(
    rf"(?P<stem>.*?)(?:(?:-(?P<split>{'|'.join(SPLITS)}))?-\d+-of-(?P<of>\d+))?(?P<end>\.tfrecords?)?(?:\.gz)?",
    re.DOTALL,
)
_LARGEST_LABEL = 999_999


def _nothing_at(prefix: Prefix) -> NoDataset:
    message = f"There is no data set at {prefix}: no {prefix.summary}, and no shards match {prefix}*."
    for folder in (str(prefix), prefix.folder):
        if storage.exists(folder):
            continue
        for entry in islice(storage.children(folder, "_"), 20):
            if entry.is_folder and storage.exists(storage.join(entry.path, "dataset.json")):
                return NoDataset(f"{message} There is one at {storage.join(folder, entry.name[1:])}.")
    return NoDataset(f"{message} Give the --output_path of a job that has ended.")


def _shard_names(prefix: Prefix) -> dict[str, str | None]:
    """Each shard's split, by its name."""
    names = [entry.name for entry in prefix.matches()]
    own = [name for name in names if prefix.is_shard_name(name, "tfrecord")]
    found = [match for name in own or names if (match := _NAME.fullmatch(name))]
    found = [match for match in found if match["of"] or match["end"]]
    if not found:
        if kinds := [kind for kind in FORMATS if any(prefix.is_shard_name(name, kind) for name in names)]:
            raise NoDataset(
                f"The {kinds[0]} shards at {prefix} cannot be read without {prefix.summary}. Copy that too, "
                "or give the shards to `imageshards run` as its --input_path."
            )
        raise _nothing_at(prefix)
    if len(stems := sorted({match["stem"] for match in found if match["of"]})) > 1:
        raise InputError(f"{prefix}* matches several data sets ({', '.join(stems[:5])}). Name one in full.")
    if own:
        for (split, total), count in Counter((match["split"], int(match["of"])) for match in found).items():
            if count != total:
                raise InputError(
                    f"{prefix} is incomplete: {count} of its {total} {split + ' ' if split else ''}shards "
                    "are there. Copy the rest, or give one shard's path to read that alone."
                )
    return {match[0]: match["split"] for match in found}


def _records(path: str) -> Iterator[Record]:
    with explaining(path):
        yield from FORMATS["tfrecord"].read(path, RecordSpec())


def _encoding(image: StoredImage) -> str:
    is_jpeg = image.data.startswith(b"\xff\xd8\xff") and image.data.endswith(b"\xff\xd9")
    values = image.height * image.width * image.depth
    return "raw" if not is_jpeg and len(image.data) in (values, 4 * values) else "jpeg"


def _image(forms: set[tuple[Any, ...]]) -> dict[str, Any]:
    encoding, dtype, *shape = (set(values) for values in zip(*forms, strict=True))
    return {
        "encoding": min(encoding),
        "dtype": "uint8" if "jpeg" in encoding else min(dtype),
        "shape": [sides.pop() if len(sides) == 1 else None for sides in shape],
    }


def survey(prefix: Prefix) -> Summary:
    """Reads every record once: nothing less tells how many labels there are, or whether a record has two."""
    shards = []
    labels: Counter[tuple[str | None, int | None]] = Counter()
    dimensions, forms, multi_label = set(), set(), False
    for name, split in _shard_names(prefix).items():
        count = 0
        for record in _records(prefix.shard(name)):
            count += 1
            labels.update((split, label) for label in record.label_ids or (None,))
            multi_label |= len(record.label_ids) > 1
            dimensions.add(0 if record.embedding is None else len(record.embedding))
            image = record.image
            forms.add(
                (_encoding(image), image.dtype, image.height, image.width, image.depth) if image else ()
            )
        entry = storage.find(prefix.shard(name))
        shards.append(Shard(name, split, count, entry.size if entry else 0, crc32c=0))

    if not dimensions:
        raise InputError(f"The shards at {prefix} hold no records.")
    if len(dimensions) > 1:
        sizes = " and ".join(map(str, sorted(dimensions)[:3]))
        raise InputError(
            f"The shards at {prefix} mix embeddings of {sizes} floats. Keep one job's shards there."
        )
    dimension = dimensions.pop()
    if not dimension and () in forms:
        raise InputError(
            f"The records at {prefix} are of another kind: they have neither `embedding`, nor `image_raw` "
            "with `height`, `width` and `depth`. Read them with tf.data and their own feature spec."
        )
    largest = max((label for _, label in labels if label is not None), default=-1)
    if largest > _LARGEST_LABEL:
        raise InputError(f"The records at {prefix} have a label {largest}, too large to be a class's number.")
    ids = range(largest + 1)
    sizes_of = {name: sum(s.records for s in shards if s.split == name) for name in (None, *SPLITS)}
    return Summary(
        records=sum(sizes_of.values()),
        rejected=0,
        labels=[str(label) for label in ids],
        multi_label=multi_label,
        model={"source": None, "dimension": dimension} if dimension else None,
        image=None if () in forms else _image(forms),
        splits=[
            Split(name, size, labels[name, None], [labels[name, label] for label in ids])
            for name, size in sizes_of.items()
            if size
        ],
        shards=[shard for shard in shards if shard.records],
    )
