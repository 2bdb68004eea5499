"""A data set as plain folders, for trainers that read no shards."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from imageshards import storage
from imageshards.errors import InputError
from imageshards.formats.objects import as_lists, image_id
from imageshards.images import masks
from imageshards.inputs.layouts.class_folders import NO_LABEL
from imageshards.objects import Object
from imageshards.output.summary import record_spec
from imageshards.readers.dataset import Dataset
from imageshards.readers.grid import as_png
from imageshards.readers.pictures import stored_image
from imageshards.records import Record, StoredImage
from imageshards.rows import Runs

_METADATA = "metadata.jsonl"  # as Hugging Face's image folders have it
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*#\ud800-\udfff]|^\.+|[. ]+$')


@dataclass(frozen=True)
class _NamedRecord:
    record: Record
    image: StoredImage
    split: str
    stem: str  # unique in the data set


def _safe(name: str) -> str:
    return _UNSAFE.sub("_", name).encode()[:120].decode(errors="ignore") or "_"


def _class_folders(labels: Sequence[str]) -> list[str]:
    """A folder for each label, which is neither another's nor that of the unlabelled images."""
    names = [_safe(label) for label in labels]
    if len({name.casefold() for name in (*names, NO_LABEL)}) <= len(names):
        return [f"{number}_{name}" for number, name in enumerate(names)]
    return names


def _as_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _polygon(one: Object, image: StoredImage) -> np.ndarray:
    """One ring, as YOLO needs: pieces and holes hang on the first by seams of no width."""
    import contourpy

    if not one.counts:
        left, top, right, bottom = one.box
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    pixels = np.pad(masks.pixels_of(Runs(image.height, image.width, one.counts)), 1)
    rings: Any = contourpy.contour_generator(z=pixels, line_type="Separate").lines(0.5)
    corners: list[np.ndarray] = []
    for ring in sorted(rings, key=len, reverse=True):
        steps = np.diff(ring, axis=0)
        turns = ring[:-1][(steps != np.roll(steps, 1, axis=0)).any(axis=1)]
        corners += [turns, turns[:1], corners[0][:1] if corners else turns[:0]]
    return np.concatenate(corners) - 0.5


class Unpacker:
    def __init__(self, dataset: Dataset, folder: str) -> None:
        self._dataset, self._folder, self._spec = dataset, folder, record_spec(dataset.summary)
        self.notes: list[str] = []
        if not dataset.summary.image or dataset.summary.image["dtype"] != "uint8":
            raise InputError(
                f"{dataset.prefix} holds no 8-bit images. Run its job with --records image or both."
            )
        if next(storage.children(folder), None) or storage.exists(folder):
            raise InputError(f"{folder} is not empty. Name a new folder.")

    def _write(self, name: str, data: bytes) -> None:
        storage.write(storage.join(self._folder, name), data)

    def _records(self, split: str | None, used: set[str]) -> Iterator[_NamedRecord]:
        for shard in (shard for shard in self._dataset.summary.shards if shard.split == split):
            for record in self._dataset.records(shard):
                own = stem = _safe(re.sub(r"\.\w{2,5}(?=#|$)", "", record.uri.rpartition("/")[2]))
                while stem.casefold() in used:
                    stem = f"{own}-{image_id(stem + record.uri):x}"
                used.add(stem.casefold())
                assert record.image
                yield _NamedRecord(record, record.image, split or "train", stem)

    def _splits(self) -> Iterator[tuple[str, Iterator[_NamedRecord]]]:
        used: set[str] = set()
        return (
            (split.name or "train", self._records(split.name, used)) for split in self._dataset.summary.splits
        )

    def _write_image(self, folder: str, named: _NamedRecord, masks_folder: str) -> str:
        is_jpeg = self._spec.image_encoding == "jpeg"
        name = named.stem + (".jpg" if is_jpeg else ".png")
        self._write(
            f"{folder}/{name}", named.image.data if is_jpeg else as_png(stored_image(named.image, "raw"))
        )
        if named.record.mask:
            self._write(f"{masks_folder}/{named.stem}.png", named.record.mask.data)
        return name

    def class_folders(self) -> None:
        summary = self._dataset.summary
        if summary.multi_label or summary.objects or summary.targets:
            raise InputError(
                "Class folders hold one label for each image, and these records have other labels."
            )
        folders = _class_folders(self._spec.class_names)
        renamed = [
            f"{label} is in {name}/"
            for label, name in zip(summary.labels, folders, strict=True)
            if label and label != name
        ]
        for split, records in self._splits():
            top, lines = f"{split}/" if summary.splits[0].name else "", []
            for named in records:
                ids = named.record.label_ids
                folder = folders[ids[0]] if ids else NO_LABEL
                name = f"{folder}/{self._write_image(top + folder, named, '')}"
                fields = {"file_name": name, "label": summary.labels[ids[0]] if ids else None}
                lines.append(self._metadata_line(fields, named.record))
            if renamed or summary.columns:
                self._write(top + _METADATA, b"".join(lines))
        if renamed:
            self.notes.append(f"The label {renamed[0]}. {_METADATA} has each image's label in full.")

    def _metadata_line(self, fields: dict[str, Any], record: Record) -> bytes:
        columns = {
            f"input_{name}" if name in fields else name: value for name, value in record.columns.items()
        }
        line = json.dumps(fields | columns, ensure_ascii=False, default=_as_base64)
        return line.encode(errors="backslashreplace") + b"\n"

    def _yolo_line(self, one: Object, image: StoredImage) -> str:
        assert self._spec.objects
        size, (start, end) = (image.width, image.height), np.reshape(one.box, (2, 2))
        points = (
            _polygon(one, image) if self._spec.objects.masks else np.array([(start + end) / 2, end - start])
        )
        return f"{one.category} {' '.join(f'{value:.6f}' for value in (points / size).clip(0, 1).ravel())}\n"

    def yolo(self) -> None:
        spec, crowds = self._annotated(), 0
        about: dict[str, Any] = {}
        for split, records in self._splits():
            key = "val" if split == "validation" else split
            about[key] = f"images/{key}"
            for named in records:
                self._write_image(about[key], named, f"masks/{key}")
                objects = named.record.objects or ()
                lines = [self._yolo_line(one, named.image) for one in objects if not one.crowd]
                crowds += len(objects) - len(lines)
                if spec.boxes:
                    self._write(f"labels/{key}/{named.stem}.txt", "".join(lines).encode())
        if "val" not in about:
            about["val"] = about.get("test") or about["train"]
            self.notes.append(f"There is no validation split, so data.yaml names {about['val']} as val.")
        self.notes += [f"YOLO has no crowds, so {crowds:,} were left out."] * bool(crowds)
        self.notes += ["The keypoints were left out. --layout coco has them."] * bool(spec.keypoints)
        about["names"] = dict(enumerate(self._spec.class_names))
        self._write("data.yaml", yaml.safe_dump(about, allow_unicode=True, sort_keys=False).encode())

    def _coco_annotations(self, named: _NamedRecord, number: int, first_id: int) -> Iterator[dict[str, Any]]:
        lists = as_lists(named.record, self._annotated())
        for position, values in enumerate(zip(*lists.values(), strict=True)):
            one = dict(zip(lists, values, strict=True))
            one |= {"id": first_id + position, "image_id": number, "category_id": one.pop("category") + 1}
            one |= {"iscrowd": int(one["iscrowd"]), "segmentation": one.get("segmentation") or []}
            yield one | (
                {"num_keypoints": sum(map(bool, one["keypoints"][2::3]))} if "keypoints" in one else {}
            )

    def coco(self) -> None:
        self._annotated()
        categories = [{"id": n, "name": name} for n, name in enumerate(self._spec.class_names, 1)]
        for split, records in self._splits():
            images, count = [], 0
            with storage.create(storage.join(self._folder, f"annotations/instances_{split}.json")) as file:
                file.write(
                    b'{"info": {}, "categories": %b, "annotations": [' % json.dumps(categories).encode()
                )
                for number, named in enumerate(records, 1):
                    name, image = self._write_image(split, named, f"masks/{split}"), named.image
                    images.append(
                        {"id": number, "file_name": name, "width": image.width, "height": image.height}
                    )
                    for one in self._coco_annotations(named, number, count + 1):
                        file.write(b",\n" * bool(count) + json.dumps(one).encode())
                        count += 1
                file.write(b'], "images": %b}\n' % json.dumps(images).encode())

    def _annotated(self) -> Any:
        if not self._spec.objects:
            raise InputError(f"{self._dataset.prefix} has no objects or masks. Give --layout class_folders.")
        return self._spec.objects
