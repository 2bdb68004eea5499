"""COCO's JSON, which is read as a stream."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import ijson

from imageshards.errors import InputError
from imageshards.images import masks
from imageshards.inputs.annotated import shapes
from imageshards.inputs.annotated.base import Annotated, Entry, Files, first_with_head, grouping, tree_around
from imageshards.inputs.base import File
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.names import splits_of
from imageshards.inputs.layouts.tree import Tree
from imageshards.inputs.tables.label_cells import as_text, one_line
from imageshards.objects import Annotation, Shape
from imageshards.rows import DroppedObject, Rejection

NAME = "coco"
_SAMPLED_ANNOTATIONS = 5000


def is_one_object(head: str) -> bool:
    """As against JSON Lines."""
    return head.lstrip().startswith("{") and not re.search(r"\}\s*\n\{", head)


def _is_coco(head: str) -> bool:
    has_lists = re.search(r'"(images|annotations|categories)"\s*:\s*\[\s*\{', head)
    has_ids = '"id"' in head and re.search(r'"(file_name|image_id|supercategory)"', head)
    return bool(has_lists and has_ids) and is_one_object(head)


def _values(tree: Tree, name: str, path: str) -> Iterator[Any]:
    with tree.open(name) as stream:
        if stream.peek(3)[:3] == codecs.BOM_UTF8:
            stream.read(3)
        try:
            yield from ijson.items(stream, path, use_float=True)
        except ijson.JSONError as error:
            problem = " ".join(str(error).split())[:200]
            raise InputError(f"{tree.path_of(name)} is not valid JSON in UTF-8: {problem}") from None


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


def _shape(found: dict[str, Any], shape: Shape) -> Shape:
    if not shape.label:
        return shape._replace(fault=f"its category_id {found.get('category_id')} is not among the categories")
    if found.get("bbox"):
        left, top, width, height = shapes.corners(found["bbox"])
        shape = shape._replace(box=(left, top, left + width, top + height))
    points = tuple(map(shapes.number, found.get("keypoints") or ()))
    if len(points) % 3:
        raise ValueError("its keypoints are not triples")
    shape = shape._replace(crowd=found.get("iscrowd") in (1, "1"), keypoints=points)
    return _with_mask(shape, found.get("segmentation"))


def _is_roboflows_root(category: dict[str, Any], others: list[dict[str, Any]]) -> bool:
    """It puts an unused category above the real ones."""
    is_parent = any(other.get("supercategory") == category["name"] for other in others)
    return category["id"] == 0 and category.get("supercategory") == "none" and is_parent


@dataclass(frozen=True)
class Coco(Annotated):
    categories: tuple[list[dict[str, Any]], ...] = ()  # of each main file
    others: tuple[str, ...] = ()  # COCO files with no boxes of their own

    def _keypoints(self, name: str, files: Files) -> dict[Any, Any]:
        """COCO itself has them in a file of their own, under the same ids."""
        partner = name.replace("instances", "person_keypoints")
        if partner not in self.others or files.is_sample or self.tree.settings.objects != "all":
            return {}
        files.used.add(partner)
        files.left.discard(partner)
        found = _values(self.tree, partner, "annotations.item")
        return {
            (one["image_id"], one["id"]): tuple(one["keypoints"]) for one in found if any(one["keypoints"])
        }

    def _entries(
        self, name: str, categories: list[dict[str, Any]], files: Files
    ) -> Iterator[Entry | Rejection]:
        labels = {as_text(category["id"]): category["name"] for category in categories}
        split, keypoints = splits_of(self.main).get(name), self._keypoints(name, files)
        # Label Studio declares the size before rotation, whatever the frame.
        trusts_sizes = "Label Studio" not in self.tree.head(name)
        with grouping() as groups:
            found = _values(self.tree, name, "annotations.item")
            for number, one in enumerate(islice(found, _SAMPLED_ANNOTATIONS if files.is_sample else None), 1):
                if points := keypoints.get((one["image_id"], one.get("id"))):
                    one["keypoints"] = points
                line = one["id"] if isinstance(one.get("id"), int) and one["id"] >= 0 else number
                label = labels.get(as_text(one.get("category_id")))
                groups.add(as_text(one["image_id"]), shapes.attempt(label, line, partial(_shape, one)))
            seen = set()
            for image in _first(self.tree, name, "images") or ():
                if (key := as_text(image["id"])) in seen:
                    raise InputError(f"{self.tree.path_of(name)} gives several images the id {key}.")
                seen.add(key)
                size = shapes.declared_size(image.get("width"), image.get("height")) if trusts_sizes else None
                cell = image.get("file_name") or image["coco_url"]
                yield Entry([cell], Annotation(tuple(groups.take(key)), declared=size), name, split)
            for key in groups.keys():  # noqa: SIM118 - it is no dict
                why = f"no image has its image_id {key}"
                yield from (
                    DroppedObject("", self.tree.path_of(name), s.line, "no_image", why)
                    for s in groups.take(key)
                )

    def entries(self, files: Files) -> Iterator[Entry | Rejection]:
        files.left.update(self.others)
        ids = {one_line(as_text(c["name"])): c["id"] for some in reversed(self.categories) for c in some}
        files.counts.of_objects().about["source_ids"] = ids
        for name, categories in zip(self.main, self.categories, strict=True):
            try:
                yield from self._entries(name, categories, files)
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
