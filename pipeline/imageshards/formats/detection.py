"""The features that TensorFlow's Object Detection API and Model Garden read."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from imageshards.formats.features import floats, integers, strings
from imageshards.formats.objects import image_id, padded_keypoints
from imageshards.images import masks
from imageshards.objects import Object
from imageshards.records import Record, RecordSpec, StoredImage
from imageshards.rows import Runs

IMAGE, CLASS_MASK = "image/encoded", "image/segmentation/class/encoded"
OBJECT = "image/object/"
CORNERS = tuple(f"{OBJECT}bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax"))
NAMES = {
    **{"image_raw": IMAGE, "height": "image/height", "width": "image/width", "depth": None},
    **{"objects": f"{OBJECT}*", "mask": CLASS_MASK},
}


def _mask_file(one: Object, image: StoredImage) -> bytes:
    if one.counts:
        return masks.runs_as_png(Runs(image.height, image.width, one.counts))
    return masks.as_png(np.zeros((image.height, image.width), np.uint8))


def _object_features(objects: Sequence[Object], image: StoredImage, spec: RecordSpec) -> Iterator[bytes]:
    assert spec.objects
    size = image.width, image.height
    corners = np.reshape([one.box for one in objects], (-1, 4)) / (size * 2)
    yield from map(floats, CORNERS, corners.T)
    yield integers(f"{OBJECT}class/label", tuple([one.category + 1 for one in objects]))
    yield strings(f"{OBJECT}class/text", *(spec.class_names[one.category].encode() for one in objects))
    yield floats(f"{OBJECT}area", [one.area for one in objects])
    yield integers(f"{OBJECT}is_crowd", tuple([int(one.crowd) for one in objects]))
    yield integers(f"{OBJECT}difficult", tuple([int(one.difficult) for one in objects]))
    if spec.objects.masks:
        yield strings(f"{OBJECT}mask", *(_mask_file(one, image) for one in objects))
    if spec.objects.keypoints:
        x, y, visibility = np.reshape([padded_keypoints(one, spec.objects) for one in objects], (-1, 3)).T
        yield floats(f"{OBJECT}keypoint/x", x / image.width) + floats(f"{OBJECT}keypoint/y", y / image.height)
        yield integers(f"{OBJECT}keypoint/visibility", tuple(visibility.astype(int).tolist()))


def features_of(record: Record, spec: RecordSpec) -> Iterator[bytes]:
    image = record.image
    assert image and spec.objects
    yield strings(IMAGE, image.data)
    yield integers("image/height", (image.height,)) + integers("image/width", (image.width,))
    source_id = image_id(record.uri) % 2**31  # Model Garden's DETR parses it as an int32
    yield strings("image/format", b"jpeg") + strings("image/source_id", b"%d" % source_id)
    yield strings("image/filename", record.uri.encode(errors="backslashreplace"))
    yield strings("image/key/sha256", hashlib.sha256(image.data).hexdigest().encode())
    if spec.objects.boxes:
        yield from _object_features(record.objects or (), image, spec)
    if record.mask:
        yield strings(CLASS_MASK, record.mask.data) + strings("image/segmentation/class/format", b"png")


def _values(features: Mapping[str, Any], name: str) -> list[Any]:
    if name not in features:
        return []
    feature = features[name]
    return list(feature.bytes_list.value or feature.int64_list.value or feature.float_list.value)


def image_in(features: Mapping[str, Any], name: str, depth: int) -> StoredImage | None:
    if name not in features or "image_uri" not in features:  # another tool's has other conventions
        return None
    data, height, width = (_values(features, key)[0] for key in (name, "image/height", "image/width"))
    return StoredImage(data, height, width, depth)


def objects_in(features: Mapping[str, Any], with_masks: bool) -> tuple[Object, ...]:
    size = _values(features, "image/width") + _values(features, "image/height")
    boxes = (np.array([_values(features, name) for name in CORNERS]).T * (size * 2)).tolist()
    points = np.array([_values(features, f"{OBJECT}keypoint/{name}") for name in ("x", "y", "visibility")]).T
    keypoints = (points * (*size, 1)).reshape(len(boxes), -1).tolist() if boxes else []
    listed = {
        name: _values(features, OBJECT + name) for name in ("class/label", "area", "is_crowd", "difficult")
    }
    files, objects = _values(features, f"{OBJECT}mask") if with_masks else [], []
    for number, (box, label, area, crowd, difficult) in enumerate(zip(boxes, *listed.values(), strict=True)):
        pixels = masks.values_in(files[number]) if files else None
        counts = masks.runs_of_pixels(pixels).counts if pixels is not None and pixels.any() else None
        flags = bool(crowd), bool(difficult)
        objects.append(Object(tuple(box), label - 1, area, *flags, counts, tuple(keypoints[number])))
    return tuple(objects)


def label_map(labels: Sequence[str]) -> bytes:
    """Protobuf text, with ids from 1."""
    quoted = (name.replace("\\", "\\\\").replace('"', '\\"') for name in labels)
    return "".join(f'item {{\n  id: {n}\n  name: "{name}"\n}}\n' for n, name in enumerate(quoted, 1)).encode()
