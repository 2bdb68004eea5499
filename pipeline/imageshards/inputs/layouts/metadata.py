"""Folders with a table of a set name beside their images: Hugging Face's metadata and Roboflow's classes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs import kinds, shapes
from imageshards.inputs.base import File, Reading
from imageshards.inputs.fields import KnownFields, refuse_unread
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.class_folders import ClassFolders, FolderChunk
from imageshards.inputs.layouts.listed import left_out
from imageshards.inputs.shapes import labels_of
from imageshards.inputs.tables.cells import Cells
from imageshards.inputs.tables.columns import LABEL_NAME, plain
from imageshards.inputs.tables.label_cells import is_structure
from imageshards.inputs.tables.manifest import ROBOFLOW_CLASSES
from imageshards.inputs.trees.folders import FolderRoles, folder_roles
from imageshards.inputs.trees.names import SAMPLE, is_no_class, may_be_image
from imageshards.inputs.trees.tree import Tree, base_of, folder_of
from imageshards.inputs.trees.unread import UnreadFiles
from imageshards.rows import Annotation, Rejection, Row, Shape

HUGGING_FACE = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


_OBJECTS = "objects"
_CLASS_KEYS = ("categories", "category", "category_id", "label", "labels")
_OBJECT_FIELDS = KnownFields(read=f"bbox iscrowd {' '.join(_CLASS_KEYS)}", harmless="id bbox_id area")


def _shapes(objects: Any, line: int, table: File) -> tuple[Shape, ...]:
    """imagefolder documents lists by field, with boxes as COCO has them. A list of objects is as clear."""
    if isinstance(objects, dict):
        objects = [dict(zip(objects, values, strict=True)) for values in zip(*objects.values(), strict=True)]
    found = []
    for one in objects or ():
        _OBJECT_FIELDS.check(one, table.path, table.settings.ignore_fields)
        label = next((one[key] for key in _CLASS_KEYS if key in one), None)
        found.append(shapes.attempt(label, line, partial(_with_box, one)))
    return tuple(found)


def _with_box(found: dict[str, Any], shape: Shape) -> Shape:
    return shape._replace(box=shapes.from_corner_and_size(found["bbox"]), crowd=bool(found.get("iscrowd")))


def _with_objects(row: Row, table: File) -> Row | Rejection:
    columns = dict(row.columns)
    try:
        listed = _shapes(json.loads(str(columns.pop(_OBJECTS) or "[]")), row.line, table)
    except shapes.MALFORMED:
        return row.rejected(
            "malformed_row", "its objects are not lists of one length, such as bbox and categories"
        )
    return replace(
        row, annotation=Annotation(listed), labels=labels_of(listed), columns=tuple(columns.items())
    )


def _read(table: File) -> Reading:
    kind, settings = kinds.kind_of(table.path, table.content), table.settings
    header, *first = kind.first_cells(table) or [[]]
    has_objects = _OBJECTS in header and any(
        is_structure(Cells(0, row).at(header.index(_OBJECTS))) for row in first
    )
    if not has_objects or _OBJECTS in f"{settings.keep_columns}+{settings.ignore_fields}".split("+"):
        return kind.read(table)
    labels = (name for name in header if LABEL_NAME.fullmatch(plain(name)) and not settings.label_column)
    refuse_unread(labels, table.path, settings.ignore_fields, "The objects give an image its labels. ")
    kept = (
        "all" if settings.keep_columns == "all" else "+".join(filter(None, (settings.keep_columns, _OBJECTS)))
    )
    rows = kind.read(replace(table, settings=replace(settings, keep_columns=kept, label_column="none")))
    return (_with_objects(row, table) if isinstance(row, Row) else row for row in rows)


def _table_in(tree: Tree, folder: str, tables: Sequence[str]) -> File | None:
    """A table is used if it names files that are there."""
    for name in filter(tree.exists, (folder + table for table in tables)):
        file = tree.file(name)
        column = "filename" if base_of(name) == ROBOFLOW_CLASSES else "file_name"
        if not kinds.kind_of(file.path, file.content).has_column(file, column):
            continue
        settings = replace(file.settings, uri_column=file.settings.uri_column or column, image_root=None)
        file = replace(file, settings=settings, labels_optional=True)
        with closing(_read(file)) as rows:  # type: ignore[type-var]
            names = (tree.name_at(row.location) for row in rows if isinstance(row, Row))
            if any(name and tree.exists(name) for name in islice(names, 20)):
                return file
    return None


def first_table(tree: Tree, tables: Sequence[str]) -> str | None:
    folders = [folder_of(name) for name in tree.survey if base_of(name) in tables]
    # A large folder's table need not be among its first names.
    folders += [name for name in ("", *tree.folders("")[:8]) if len(tree.names(name)) == SAMPLE]
    found = (_table_in(tree, folder, tables) for folder in folders[:8])
    return next((file.name for file in found if file), None)


@dataclass(frozen=True)
class DescribedFolders(ClassFolders):
    name: str = ""
    tables: tuple[str, ...] = ()

    def layout_name(self) -> str:
        return self.name

    def chunks(self) -> Iterator[FolderChunk]:
        return self._parts("")

    def _is_one_part(self, folder: str) -> bool:
        """A folder with a table is one chunk, since the table may name any image below it."""
        is_class = folder.startswith(self.root) and super()._is_one_part(folder[len(self.root) :])
        return is_class or bool(_table_in(self.tree, folder, self.tables))

    def _place(self, name: str, by_folder: bool) -> tuple[str | None, tuple[str, ...]]:
        split, labels = self.places.place(name.removeprefix(self.root))
        return split, labels if by_folder and not any(map(is_no_class, labels)) else ()

    def _listed(self, row: Row, name: str, by_folder: bool) -> Row:
        split, labels = self._place(name, by_folder)
        own = {
            "key": name.removeprefix(self.root),
            "labels": row.labels or labels,
            "split": row.split or split,
        }
        return self.tree.row(
            name, **{k: v for k, v in vars(row).items() if k not in ("uri", "location")} | own
        )

    def read(self, chunk: FolderChunk) -> Reading:
        tree, unread, listed = self.tree, UnreadFiles(self.tree, self.name), set()
        table = _table_in(tree, chunk.folder, self.tables) if chunk.deep else None
        by_folder = not table or (self.places.has_classes and not tree.settings.label_column)
        if table:
            first = islice(_read(table), SAMPLE)
            by_folder = by_folder and not any(isinstance(row, Row) and row.labels for row in first)
            for row in _read(table):
                if isinstance(row, Row) and (name := tree.name_at(row.location)):
                    listed.add(name)
                    row = self._listed(row, name, by_folder)
                elif isinstance(row, Rejection):
                    listed.add(chunk.folder + row.image_uri)
                yield row
        for name in chunk.files(tree):
            if name in listed or (table and name == table.name):
                continue
            if may_be_image(name):
                split, labels = self._place(name, by_folder)
                row = tree.row(name, key=name.removeprefix(self.root), labels=labels, split=split)
                yield left_out(row, [table.name], tree.settings) if table else row
            else:
                unread.add(name)
        unread.counts.warnings |= self.places.warnings
        yield unread.counts


def open_described(tree: Tree, name: str, tables: tuple[str, ...]) -> DescribedFolders:
    if not first_table(tree, tables):
        raise InputError(
            f"{storage.redact(tree.spelled)} has no {' or '.join(tables)} that names the images beside it."
        )
    UnreadFiles(tree, name).add_all(
        n for n in tree.survey if not may_be_image(n) and base_of(n) not in tables
    )
    try:
        root, places = folder_roles(tree)
    except InputError:
        if not _table_in(tree, "", tables):
            raise
        root, places = "", FolderRoles(has_classes=False)
    return DescribedFolders(tree, places, root, name, tables)


ROBOFLOW = Layout(
    "roboflow",
    lambda tree: first_table(tree, [ROBOFLOW_CLASSES]),
    lambda tree: open_described(tree, "roboflow", (ROBOFLOW_CLASSES,)),
)
