"""Layouts of boxes and masks. They are known so as to be refused, and never read as something else."""

import re
from collections.abc import Callable
from typing import NoReturn

from imageshards.errors import InputError
from imageshards.inputs.base import File
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.names import stem
from imageshards.inputs.layouts.tree import Tree, folder_of
from imageshards.inputs.layouts.unread import cells_in, has_boxes

_MASKS = re.compile(r"(masks?|labels?|annotations?|gt|ground_?truth|segmentations?|trimaps)/", re.IGNORECASE)
_IMAGES = re.compile(r"(images?|imgs?)/", re.IGNORECASE)


def not_read(path: str, layout: str, what: str) -> InputError:
    return InputError(
        f"{path} has {what} (the layout {layout}), and boxes and masks are not read. For the images alone, "
        "give their own folder as --input_path, with --input_format class_folders."
    )


def _refused(
    name: str, what: str, sign: Callable[[Tree], str | None], is_main: Callable[[str], object]
) -> Layout:
    def refuse(tree: Tree) -> NoReturn:
        raise not_read(tree.spelled, name, what)

    def refuse_file(file: File, head: str) -> None:
        if is_main(head):
            raise not_read(file.spelled, name, what)

    return Layout(name, sign, refuse, open_file=refuse_file)


def _with_head(test: Callable[[str], object], *endings: str) -> Callable[[Tree], str | None]:
    return lambda tree: next((name for name in tree.surveyed(*endings) if test(tree.head(name))), None)


def _is_one_object(head: str) -> bool:
    return head.lstrip().startswith("{") and "\n{" not in head.strip()[:100_000].replace("[\n{", "").replace(
        ",\n{", ""
    )


def _is_coco(head: str) -> bool:
    has_lists = re.search(r'"(images|annotations|categories)"\s*:\s*\[\s*\{', head)
    has_ids = '"id"' in head and re.search(r'"(file_name|image_id|supercategory)"', head)
    return bool(has_lists and has_ids) and _is_one_object(head)


def _is_labelme(head: str) -> bool:
    return bool(re.search(r'"shapes"\s*:\s*\[', head)) and '"flags"' in head and _is_one_object(head)


def _is_label_studio(head: str) -> bool:
    return head.lstrip().startswith("[") and bool(
        re.search(r'"(rectangle|polygon|brush|keypoint)labels"', head)
    )


def _is_voc(head: str) -> bool:
    return head.lstrip().startswith("<") and bool(
        re.search(r"<annotation[ >].*<(object|size)>", head, re.DOTALL)
    )


def _is_yolo(head: str) -> bool:
    return all(re.search(rf"^{key}\s*:", head, re.MULTILINE) for key in ("train", "(names|nc)"))


def _is_box_csv(head: str) -> bool:
    header = {cell.lower().replace("_", "") for cell in cells_in(head.partition("\n")[0])}
    return {"xmin", "ymin", "xmax", "ymax"} <= header


def _yolo_sign(tree: Tree) -> str | None:
    return _with_head(_is_yolo, ".yaml", ".yml")(tree) or _with_head(has_boxes, ".txt")(tree)


def _box_csv_sign(tree: Tree) -> str | None:
    """A metadata file may carry boxes as columns to keep."""
    found = _with_head(_is_box_csv, ".csv")(tree)
    return None if found and found.endswith("metadata.csv") else found


def _masks_sign(tree: Tree) -> str | None:
    """A folder of images beside one of masks with the same names."""
    stems = {(_IMAGES.sub("/", folder_of(n)), stem(n)) for n in tree.images if _IMAGES.search(folder_of(n))}
    masks = (name for name in tree.images if _MASKS.search(folder_of(name)))
    return next((folder_of(n) for n in masks if (_MASKS.sub("/", folder_of(n)), stem(n)) in stems), None)


def _never(head: str) -> bool:
    return False


COCO = _refused("coco", "COCO annotations", _with_head(_is_coco, ".json"), _is_coco)
YOLO = _refused("yolo", "YOLO annotations", _yolo_sign, _is_yolo)
VOC = _refused("voc", "Pascal VOC annotations", _with_head(_is_voc, ".xml"), _is_voc)
LABELME = _refused("labelme", "LabelMe annotations", _with_head(_is_labelme, ".json"), _is_labelme)
LABEL_STUDIO = _refused(
    "label_studio", "Label Studio's regions", _with_head(_is_label_studio, ".json"), _is_label_studio
)
BOX_CSV = _refused("box_csv", "a table of boxes", _box_csv_sign, _never)
MASKS = _refused("masks", "a folder of masks", _masks_sign, _never)
