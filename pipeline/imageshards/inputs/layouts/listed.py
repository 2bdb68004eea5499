"""Images with tables beside them that list them, as Kaggle, PaddleClas and Label Studio have it."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from imageshards import storage
from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.base import PREVIEW, SAMPLE_ROWS, InputSettings, Reading
from imageshards.inputs.layouts.base import Evidence, Layout, OneChunk
from imageshards.inputs.locations import looks_like_image
from imageshards.inputs.split_words import outside_the_splits, split_in, splits_of, unlisted
from imageshards.inputs.trees.finder import ImageFinder
from imageshards.inputs.trees.folders import FolderRoles, folder_roles
from imageshards.inputs.trees.names import SAMPLE, extension, is_no_class, may_be_image
from imageshards.inputs.trees.tree import Tree, folder_of
from imageshards.inputs.trees.unread import UnreadFiles, is_about_the_set
from imageshards.rows import Rejection, Row

NAME = "images_and_table"
_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".txt", ".parquet")
_USUAL_TABLES = ("labels.csv", "train.csv", "metadata.csv")


@dataclass(frozen=True)
class ImagesAndTables(OneChunk):
    tree: Tree
    tables: tuple[str, ...]
    places: FolderRoles | None = None  # if the folders are classes

    def layout_name(self) -> str:
        return NAME

    def starts_at_once(self) -> bool:
        return self.tree.is_small()

    def _table_rows(self, name: str, most: int | None) -> Iterator[tuple[str, Row | Rejection | Counts]]:
        """Pairs of an image's name, as the table gives it, and its row."""
        table, added = self.tree.file(name), ""
        kind, settings = kinds.kind_of(table.path, table.content), replace(table.settings, image_root=None)
        if not settings.uri_suffix and not any(
            any(map(looks_like_image, r)) for r in kind.first_cells(table)
        ):
            added = ".jpg"  # so that its ids are taken for images. The files may have any extension
            settings = replace(settings, uri_suffix=added)
        is_test = split_in(table.name) == "test" and len(self.tables) > 1  # it has no labels to name
        if is_test and not kind.has_column(table, (settings.label_column or "").partition("+")[0]):
            settings = replace(settings, label_column=None, target_column=None)
        for row in islice(kind.read(replace(table, settings=settings, labels_optional=is_test)), most):
            cell = row.uri if isinstance(row, Row) else getattr(row, "image_uri", "")
            yield cell.removesuffix(added), row

    def _place(self, name: str) -> tuple[str | None, tuple[str, ...]]:
        if self.places:
            return self.places.place(name)
        return splits_of([folder[:-1] for folder in self.tree.folders("")]).get(name.partition("/")[0]), ()

    def _located(
        self, table: str, finder: ImageFinder, most: int | None
    ) -> Iterator[tuple[str | None, Row | Rejection | Counts]]:
        """Pairs of an image's name in the tree and its row. The table is read twice, to hold no rows."""
        cells = defaultdict(list)
        for cell, row in self._table_rows(table, most):
            cells[getattr(row, "split", None)].append(cell)
        found = {
            split: finder.find_all(some, table, split or split_in(table)) for split, some in cells.items()
        }
        for cell, row in self._table_rows(table, most):
            yield found[getattr(row, "split", None)].get(cell), row

    def _listed(self, names: Iterable[str], listed: dict[str, str], most: int | None) -> Reading:
        """Notes in `listed` which table has each image. With `most`, only rows whose images were found."""
        finder, splits = ImageFinder(names), splits_of(self.tables)
        place = functools.cache(lambda folder: self._place(folder + "image"))
        for table in self.tables:
            for name, row in self._located(table, finder, most):
                if not isinstance(row, Row):
                    listed.update({name: table} if name else {})  # its row is rejected, so it is not unlisted
                    yield row
                elif not name:
                    yield from () if most else [_not_in_the_tree(row, self.tree)]
                elif listed.setdefault(name, table) != table:
                    raise InputError(
                        f"{listed[name]} and {table} in {self.tree.spelled} both list {name}. Give the table "
                        "to read, or a glob of tables, as --input_path, with --image_root if its paths do "
                        f"not lead to the images. {PREVIEW}"
                    )
                else:
                    split, labels = place(folder_of(name))
                    split = row.split or splits.get(table) or split
                    if splits and not split and not self.tree.settings.split:
                        yield outside_the_splits(table).rejection(row.uri, row.source, row.line)
                        continue
                    fields = {k: v for k, v in vars(row).items() if k not in ("uri", "location", "key")}
                    yield self.tree.row(name, **fields | {"labels": row.labels or labels, "split": split})

    def sample(self) -> Reading:
        return self._listed(self.tree.images, {}, SAMPLE_ROWS)

    def read(self, chunk: object) -> Reading:
        tree, listed = self.tree, dict[str, str]()
        names = list(tree.walk())
        yield from self._listed(filter(may_be_image, names), listed, None)
        unread, used = UnreadFiles(tree, NAME), {folder_of(name).partition("/")[0] for name in listed}
        for name in (name for name in names if name not in listed and name not in self.tables):
            if not may_be_image(name):
                unread.add(name)
                continue
            (split, labels), is_among_listed = self._place(name), folder_of(name).partition("/")[0] in used
            if split and not is_among_listed:  # a split that no table is about, as Kaggle's test/
                yield tree.row(name, labels=labels, split=split)
            elif labels or is_among_listed:
                yield left_out(tree.row(name, labels=labels, split=split), self.tables, tree.settings)
            else:
                unread.skip(name)
        yield unread.counts


def left_out(row: Row, tables: Sequence[str], settings: InputSettings) -> Row | Rejection:
    """What becomes of an image that the tables beside it do not list.

    One in a held-out split's folder stays there.
    """
    if not settings.split:
        return unlisted(tables).rejection(row.uri, row.source, row.line)
    return replace(row, split=None) if row.split == "train" else row


def _not_in_the_tree(row: Row, tree: Tree) -> Row | Rejection:
    """Rejects a row whose image should be in the tree. A path or URL outside it is kept."""
    if tree.name_at(row.location) is None:
        return row
    return row.rejected("not_found", f"{tree.spelled} has no image of this name")


def _names_images(tree: Tree, table: str, finder: ImageFinder) -> bool:
    try:
        file = tree.file(table)
        rows = kinds.kind_of(file.path, file.content).first_cells(file)
    except (InputError, storage.NotFound):
        return False  # it is no table, and `UnreadFiles` says whether that matters
    if table.endswith(".txt") and not (
        rows and all(any(map(looks_like_image, row)) for row in rows[1:] or rows)
    ):
        return False
    if tree.is_surveyed_whole:
        return 2 * sum(any(map(finder.knows, row)) for row in rows) >= max(len(rows) - 1, 1)
    folders = dict.fromkeys(["", *map(folder_of, tree.images)])
    endings = dict.fromkeys(["", *map(extension, tree.images[:20])])
    cells = [cell for row in rows[1:3] for cell in row[:2] if cell]
    tried = (f + cell + ending for f in islice(folders, 4) for cell in cells for ending in islice(endings, 2))
    return any(finder.knows(cell) for row in rows for cell in row[:3]) or any(map(tree.exists, tried))


def _tables(tree: Tree) -> Iterator[str]:
    if not tree.images:
        return iter(())
    names = [name for name in tree.names("") if name.lower().endswith(_TABLES) and not is_about_the_set(name)]
    if len(tree.names("")) == SAMPLE:
        names += filter(tree.exists, _USUAL_TABLES)
    finder = ImageFinder(tree.images)
    names = [name for name in dict.fromkeys(names) if not finder.knows(name.rpartition(".")[0])]
    return (name for name in names[:12] if _names_images(tree, name, finder))


def _classes(tree: Tree) -> FolderRoles | None:
    """What the folders say, if they may be classes."""
    try:
        root, places = folder_roles(tree)
    except InputError:
        return None
    return places if not root and places.has_classes and not any(map(is_no_class, places.classes)) else None


def _open(tree: Tree) -> ImagesAndTables:
    if not (tables := tuple(_tables(tree))):
        raise InputError(f"{tree.spelled} has no table at its top that names the images in it. {PREVIEW}")
    UnreadFiles(tree, NAME).add_all(n for n in tree.survey if not may_be_image(n) and n not in tables)
    settings, places = tree.settings, _classes(tree)
    if not places or settings.input_format or settings.label_column:
        return ImagesAndTables(tree, tables)
    source = ImagesAndTables(tree, tables, places)
    for row in source.sample():
        if isinstance(row, Row) and row.labels != (labels := places.place(row.key)[1]):
            raise InputError(
                f"{tree.spelled} has labels in its folders' names, and others in {' and '.join(tables)}: "
                f"{row.key} is {', '.join(labels) or 'unlabelled'} or {', '.join(row.labels)}. Give "
                f"--input_format class_folders or --input_format {NAME}. {PREVIEW}"
            )
    return source


LAYOUT = Layout(NAME, lambda tree: next(_tables(tree), None), _open, Evidence.FILES)
