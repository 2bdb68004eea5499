"""COCO's JSON, which is read as a stream."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Any

import ijson

from imageshards.errors import InputError
from imageshards.images import masks
from imageshards.images.geometry import scaled
from imageshards.inputs import shapes
from imageshards.inputs.annotated.base import (
    AnnotatedImage,
    AnnotatedInput,
    GroupsOnDisk,
    Inventory,
    first_with_head,
    grouping,
    tree_around,
)
from imageshards.inputs.base import File
from imageshards.inputs.fields import KnownFields, refuse_unread
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.tables.label_cells import as_text, one_line
from imageshards.inputs.trees.tree import Tree
from imageshards.rows import Annotation, DroppedObject, Rejection, Shape

NAME = "coco"
_SAMPLED_ANNOTATIONS = 5000
_OBJECT_FIELDS = KnownFields(
    read="id image_id category_id bbox bbox_mode segmentation keypoints iscrowd ignore attributes",
    harmless="area num_keypoints category category_name segment_id point_coords crop_box",
)
_ATTRIBUTES = KnownFields(read="rotation", harmless="occluded track_id keyframe")  # CVAT's
_IMAGE_FIELDS = KnownFields(
    read="id file_name coco_url width height split subset",
    harmless="neg_category_ids not_exhaustive_category_ids category_ids seg_file_name extra",
)
_XYWH = (None, 1, "XYWH_ABS")  # of Detectron2's bbox_mode
# Until then, Label Studio's boxes were scaled as its polygons still are.
_LABEL_STUDIO_BOXES_IN_PIXELS = "2022-10-20"


def is_one_object(head: str) -> bool:
    """Whether a file starts as one JSON object does, and not as JSON Lines."""
    return head.lstrip().startswith("{") and not re.search(r"\}\s*\n\{", head)


def _is_coco(head: str) -> bool:
    has_lists = re.search(r'"(images|annotations|categories)"\s*:\s*\[\s*\{', head)
    has_ids = '"id"' in head and re.search(r'"(file_name|image_id|supercategory)"', head)
    return bool(has_lists and has_ids) and is_one_object(head)


class _AsUtf8:
    """ijson reads UTF-8 bytes."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text

    def read(self, size: int) -> bytes:
        return self._text.read(size).encode()


def _values(tree: Tree, name: str, path: str) -> Iterator[Any]:
    with tree.open_text(name) as text:
        try:
            yield from ijson.items(_AsUtf8(text), path, use_float=True)
        except ijson.JSONError as error:
            problem = " ".join(str(error).split())[:200]
            raise InputError(f"{tree.path_of(name)} is not valid JSON: {problem}") from None


def _first(tree: Tree, name: str, path: str) -> Any:
    with contextlib.closing(_values(tree, name, path)) as values:  # type: ignore[type-var]
        return next(values, None)


def _with_mask(shape: Shape, mask: Any) -> Shape:
    if isinstance(mask, dict):
        height, width = map(int, mask["size"])
        runs = masks.checked_runs(height, width, mask["counts"])
        if not runs:
            return shape._replace(repairs=("mask with wrong run lengths left out",))
        return shape._replace(runs=runs, box=shape.box or masks.box_of(runs))
    if not mask:
        return shape
    return shapes.with_polygons(shape, filter(None, mask if isinstance(mask[0], list) else [mask]))


def _attributes(found: dict[str, Any]) -> dict[str, Any]:
    return found["attributes"] if isinstance(found.get("attributes"), dict) else {}


def _check_fields(found: dict[str, Any], path: str, ignored: str | None) -> None:
    _OBJECT_FIELDS.check(found, path, ignored)
    _ATTRIBUTES.check(_attributes(found), path, ignored)
    if found.get("bbox_mode") not in _XYWH:
        refuse_unread(["bbox_mode"], path, ignored, "COCO's boxes are a corner, a width and a height. ")


def _from_label_studio(listed: Iterable[Shape], size: tuple[float, float] | None, date: str) -> Annotation:
    """Label Studio multiplies fractions of the upright photo by the photo's size before its rotation."""

    def in_fractions(shape: Shape) -> Shape:
        is_right = not shape.polygons and date >= _LABEL_STUDIO_BOXES_IN_PIXELS
        if is_right or shape.runs or not size or not all(size):
            return shape
        return scaled(shape, (1 / size[0], 1 / size[1]))._replace(is_relative=True)

    return Annotation(tuple(map(in_fractions, listed)))


def _shape(found: dict[str, Any], shape: Shape) -> Shape:
    if not shape.label:
        return shape._replace(fault=f"its category_id {found.get('category_id')} is not among the categories")
    if found.get("bbox"):
        # CVAT gives a rotated rectangle unturned. The box of a mask is right as it is.
        degrees = 0 if found.get("segmentation") else shapes.number(_attributes(found).get("rotation") or 0)
        shape = shapes.with_box(shape, shapes.from_corner_and_size(found["bbox"]), degrees)
    points = tuple(map(shapes.number, found.get("keypoints") or ()))
    if len(points) % 3:
        raise ValueError("its keypoints are not triples")
    is_crowd = any(found.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
    shape = shape._replace(crowd=is_crowd, keypoints=points)
    return _with_mask(shape, found.get("segmentation"))


def _is_roboflows_root(category: dict[str, Any], others: list[dict[str, Any]]) -> bool:
    """Roboflow puts an unused category above the real ones."""
    is_parent = any(other.get("supercategory") == category["name"] for other in others)
    return category["id"] == 0 and category.get("supercategory") == "none" and is_parent


@dataclass(frozen=True)
class Coco(AnnotatedInput):
    categories: tuple[list[dict[str, Any]], ...] = ()  # of each main file
    others: tuple[str, ...] = ()  # COCO files with no boxes of their own

    def _keypoints(self, name: str, files: Inventory) -> dict[Any, Any]:
        """Keypoints by image and object. COCO itself keeps them in a second file, under the same ids."""
        partner = name.replace("instances", "person_keypoints")
        if partner not in self.others or files.is_sample or self.tree.settings.objects != "all":
            return {}
        files.used.add(partner)
        files.left.discard(partner)
        found = _values(self.tree, partner, "annotations.item")
        return {
            (one["image_id"], one["id"]): tuple(one["keypoints"]) for one in found if any(one["keypoints"])
        }

    def _gather(
        self, name: str, categories: list[dict[str, Any]], files: Inventory, groups: GroupsOnDisk
    ) -> None:
        """Adds a file's shapes to `groups`, by their image's id."""
        labels = {as_text(category["id"]): category["name"] for category in categories}
        keypoints, path = self._keypoints(name, files), self.tree.path_of(name)
        found = _values(self.tree, name, "annotations.item")
        for number, one in enumerate(islice(found, _SAMPLED_ANNOTATIONS if files.is_sample else None), 1):
            _check_fields(one, path, self.tree.settings.ignore_fields)
            if points := keypoints.get((one["image_id"], one.get("id"))):
                one["keypoints"] = points
            line = one["id"] if isinstance(one.get("id"), int) and one["id"] >= 0 else number
            label = labels.get(as_text(one.get("category_id")))
            groups.add(as_text(one["image_id"]), shapes.attempt(label, line, partial(_shape, one)))

    def _images(self, name: str, groups: GroupsOnDisk) -> Iterator[AnnotatedImage | Rejection]:
        path, seen = self.tree.path_of(name), set()
        about = found if isinstance(found := _first(self.tree, name, "info"), dict) else {}
        for image in _first(self.tree, name, "images") or ():
            _IMAGE_FIELDS.check(image, path, self.tree.settings.ignore_fields)
            if (key := as_text(image["id"])) in seen:
                raise InputError(f"{path} gives several images the id {key}.")
            seen.add(key)
            size = shapes.declared_size(image.get("width"), image.get("height"))
            if about.get("contributor") == "Label Studio":
                annotation = _from_label_studio(groups.take(key), size, as_text(about.get("date_created")))
            else:
                annotation = Annotation(tuple(groups.take(key)), declared=size)
            cell = image.get("file_name") or image["coco_url"]
            word = image.get("split") or image.get("subset")
            yield AnnotatedImage(as_text(cell), annotation, name, name, as_text(word))
        for key in groups:
            why = f"no image has its image_id {key}"
            yield from (DroppedObject("", path, shape.line, "no_image", why) for shape in groups.take(key))

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        files.left.update(self.others)
        ids = {one_line(as_text(c["name"])): c["id"] for some in reversed(self.categories) for c in some}
        files.counts.of_objects().about["source_ids"] = ids
        for name, categories in zip(self.main, self.categories, strict=True):
            try:
                with grouping() as groups:
                    self._gather(name, categories, files, groups)
                    yield from self._images(name, groups)
            except shapes.MALFORMED as error:
                raise InputError(f"{self.tree.path_of(name)} is not in COCO's format: {error!r}.") from None


def _open_files(tree: Tree, names: list[str], others: list[str], is_folder: bool) -> Coco:
    lists = tuple(_first(tree, name, "categories") or [] for name in names)
    try:
        real = [
            sorted((c for c in some if not _is_roboflows_root(c, some)), key=lambda c: int(c["id"]))
            for some in lists
        ]
        classes = tuple(dict.fromkeys(one_line(as_text(c["name"])) for some in real for c in some))
    except shapes.MALFORMED:
        raise InputError(
            f"The categories in {tree.path_of(names[0])} need a number as id, and a name."
        ) from None
    return Coco(NAME, tree, tuple(names), is_folder, classes or None, lists, tuple(others))


def _has_objects(tree: Tree, name: str) -> bool:
    first = _first(tree, name, "annotations.item")
    if first is None:
        return _first(tree, name, "annotations") is not None  # background alone
    return isinstance(first, dict) and bool({"bbox", "segmentation"} & first.keys())


def _open(tree: Tree) -> Coco:
    found = [
        name for name in tree.surveyed(".json", most=64) if _is_coco(tree.head(name)) or "instances" in name
    ]
    points = [
        n for n in found if "person_keypoints" in n and n.replace("person_keypoints", "instances") in found
    ]
    main = [name for name in found if name not in points and _has_objects(tree, name)]
    if not main:
        raise InputError(
            f"{tree.spelled} has no COCO file with boxes or masks. Captions and panoptic PNGs are not read."
        )
    lists = [name for name in tree.surveyed(".json", most=64) if "categories" in name and name not in main]
    return _open_files(tree, main, [*(name for name in found if name not in main), *lists], is_folder=True)


def _open_file(file: File, head: str) -> Coco | None:
    if not (_is_coco(head) or file.settings.input_format == NAME):
        return None
    tree, name = tree_around(file)
    if not _has_objects(tree, name):
        raise InputError(f"{file.spelled} has no boxes or masks. For its images alone, give their folder.")
    return _open_files(tree, [name], [], is_folder=False)


LAYOUT = Layout(NAME, lambda tree: first_with_head(tree, _is_coco, ".json"), _open, open_file=_open_file)
