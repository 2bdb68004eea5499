"""Folders with a table of a set name beside their images: Hugging Face's metadata and Roboflow's classes."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.base import File, Reading
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.class_folders import ClassFolders, Part, places_in
from imageshards.inputs.layouts.names import SAMPLE, FolderLayout, is_no_class, may_be_image
from imageshards.inputs.layouts.tree import Tree, base_of, folder_of
from imageshards.inputs.layouts.unread import Unread
from imageshards.inputs.tables.manifest import ROBOFLOW_CLASSES
from imageshards.rows import Row

HUGGING_FACE = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def _read(table: File) -> Reading:
    return kinds.kind_of(table.path, table.content).read(table)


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

    def chunks(self) -> Iterator[Part]:
        return self._parts("")

    def _is_one_part(self, folder: str) -> bool:
        """A table keeps the tree below it together."""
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

    def read(self, chunk: Part) -> Reading:
        tree, unread, listed = self.tree, Unread(self.tree, self.name), set()
        table = _table_in(tree, chunk.folder, self.tables) if chunk.deep else None
        by_folder = not table or (self.places.has_classes and not tree.settings.label_column)
        if table:
            first = islice(_read(table), SAMPLE)
            by_folder = by_folder and not any(isinstance(row, Row) and row.labels for row in first)
            for row in _read(table):
                if isinstance(row, Row) and (name := tree.name_at(row.location)):
                    listed.add(name)
                    row = self._listed(row, name, by_folder)
                yield row
        unlisted = 0
        for name in chunk.files(tree):
            if name in listed or (table and name == table.name):
                continue
            if may_be_image(name):
                unlisted += 1
                split, labels = self._place(name, by_folder)
                yield tree.row(name, key=name.removeprefix(self.root), labels=labels, split=split)
            else:
                unread.add(name)
        unread.counts.warnings |= self.places.warnings
        if table and unlisted:
            left_out = f"{table.path} leaves out {unlisted:,} of the images. They were read too."
            unread.counts.warnings.add(left_out)
        yield unread.counts


def open_described(tree: Tree, name: str, tables: tuple[str, ...]) -> DescribedFolders:
    if not first_table(tree, tables):
        raise InputError(
            f"{storage.redact(tree.spelled)} has no {' or '.join(tables)} that names the images beside it."
        )
    Unread(tree, name).add_all(n for n in tree.survey if not may_be_image(n) and base_of(n) not in tables)
    try:
        root, places = places_in(tree)
    except InputError:
        if not _table_in(tree, "", tables):
            raise
        root, places = "", FolderLayout(has_classes=False)
    return DescribedFolders(tree, places, root, name, tables)


ROBOFLOW = Layout(
    "roboflow",
    lambda tree: first_table(tree, [ROBOFLOW_CLASSES]),
    lambda tree: open_described(tree, "roboflow", (ROBOFLOW_CLASSES,)),
)
