"""Images with tables beside them that list them, as Kaggle, PaddleClas and Label Studio have it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.base import PREVIEW, SAMPLE_ROWS, File, Reading
from imageshards.inputs.layouts.base import Evidence, Layout, OneChunk
from imageshards.inputs.layouts.class_folders import places_in
from imageshards.inputs.layouts.finder import Finder
from imageshards.inputs.layouts.names import (
    SAMPLE,
    FolderLayout,
    extension,
    is_no_class,
    may_be_image,
    split_in,
    splits_of,
)
from imageshards.inputs.layouts.tree import Tree, folder_of
from imageshards.inputs.layouts.unread import Unread, is_about_the_set
from imageshards.inputs.locations import looks_like_image
from imageshards.rows import Rejection, Row

NAME = "images_and_table"
_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".txt", ".parquet")
_USUAL_TABLES = ("labels.csv", "train.csv", "metadata.csv")


@dataclass(frozen=True)
class Listed(OneChunk):
    """A layout whose tables are of another form overrides `table_rows`."""

    name: str
    tree: Tree
    tables: tuple[str, ...]
    places: FolderLayout | None = None  # if the folders are classes
    images: Tree | None = None  # if a table is the input, and nothing is read but what it lists

    def layout_name(self) -> str:
        return self.name

    def starts_at_once(self) -> bool:
        return (self.images or self.tree).is_small()

    def table_rows(self, table: File) -> Reading:
        """Rows whose `uri` is the image's name as the table gives it."""
        kind, settings = kinds.kind_of(table.path, table.content), replace(table.settings, image_root=None)
        if not settings.uri_suffix and not any(
            any(map(looks_like_image, r)) for r in kind.first_cells(table)
        ):
            usual = Counter(name[name.rfind(".") :] for name in self.tree.images).most_common(1)
            settings = replace(settings, uri_suffix=usual[0][0] if usual else None)
        is_test = split_in(table.name) == "test" and len(self.tables) > 1  # it has no labels to name
        if is_test and not kind.has_column(table, (settings.label_column or "").partition("+")[0]):
            settings = replace(settings, label_column=None, target_column=None)
        return kind.read(replace(table, settings=settings, labels_optional=is_test))

    def _place(self, name: str) -> tuple[str | None, tuple[str, ...]]:
        if self.places:
            return self.places.place(name)
        tops = [folder[:-1] for folder in self.tree.folders("")] if not self.images else []
        return splits_of(tops).get(name.partition("/")[0]), ()

    def _listed(self, names: Iterable[str], listed: dict[str, str], most: int | None) -> Reading:
        """Notes in `listed` which table has each image. With `most`, only rows whose images were found."""
        images, finder, splits = self.images or self.tree, Finder(names), splits_of(self.tables)
        places: dict[str, tuple[str | None, tuple[str, ...]]] = {}
        for table in self.tables:
            for row in islice(self.table_rows(self.tree.file(table)), most):
                if not isinstance(row, Row):
                    yield row
                    continue
                name = finder.find(row.uri, row.split or split_in(table), row.source)
                if name and listed.setdefault(name, table) != table:
                    raise InputError(
                        f"{listed[name]} and {table} in {self.tree.spelled} both list {name}. Give the table "
                        "to read, or a glob of tables, as --input_path, with --image_root if its paths do "
                        f"not lead to the images. {PREVIEW}"
                    )
                if not name:
                    if not most:
                        yield _not_in_the_tree(row, images)
                    continue
                if (folder := folder_of(name)) not in places:
                    places[folder] = self._place(name)
                split, labels = places[folder]
                fields = {k: v for k, v in vars(row).items() if k not in ("uri", "location", "key")}
                split = row.split or splits.get(table) or split
                yield images.row(name, **fields | {"labels": row.labels or labels, "split": split})

    def sample(self) -> Reading:
        return self._listed((self.images or self.tree).images, {}, SAMPLE_ROWS)

    def read(self, chunk: object) -> Reading:
        tree, listed = self.images or self.tree, dict[str, str]()
        names = list(tree.walk())
        yield from self._listed(filter(may_be_image, names), listed, None)
        if self.images:
            return
        unread, unlisted = Unread(tree, self.name), 0
        used = {folder_of(name).partition("/")[0] for name in listed}
        for name in (name for name in names if name not in listed and name not in self.tables):
            if not may_be_image(name):
                unread.add(name)
                continue
            split, labels = self._place(name)
            if split or labels or folder_of(name).partition("/")[0] in used:
                unlisted += 1
                yield tree.row(name, labels=labels, split=split)
            else:
                unread.skip(name)
        if unlisted:
            tables = " or ".join(self.tables)
            unread.counts.warnings.add(f"{unlisted:,} of the images are not in {tables}. They were read too.")
        yield unread.counts


def _not_in_the_tree(row: Row, tree: Tree) -> Row | Rejection:
    """An image that is elsewhere is read from there."""
    if tree.name_at(row.location) is None:
        return row
    return row.rejected("not_found", f"{tree.spelled} has no image of this name")


def _names_images(tree: Tree, table: str, finder: Finder) -> bool:
    try:
        file = tree.file(table)
        rows = kinds.kind_of(file.path, file.content).first_cells(file)
    except (InputError, storage.NotFound):
        return False  # it is no table, and `Unread` says whether that matters
    if table.endswith(".txt") and not (
        rows and all(any(map(looks_like_image, row)) for row in rows[1:] or rows)
    ):
        return False
    if tree.is_surveyed_whole:
        return 2 * sum(any(map(finder.candidates, row)) for row in rows) >= max(len(rows) - 1, 1)
    folders = dict.fromkeys(["", *map(folder_of, tree.images)])
    endings = dict.fromkeys(["", *map(extension, tree.images[:20])])
    cells = [cell for row in rows[1:3] for cell in row[:2] if cell]
    tried = (f + cell + ending for f in islice(folders, 4) for cell in cells for ending in islice(endings, 2))
    return any(finder.candidates(cell) for row in rows for cell in row[:3]) or any(map(tree.exists, tried))


def _tables(tree: Tree) -> Iterator[str]:
    if not tree.images:
        return iter(())
    names = [name for name in tree.names("") if name.lower().endswith(_TABLES) and not is_about_the_set(name)]
    if len(tree.names("")) == SAMPLE:
        names += filter(tree.exists, _USUAL_TABLES)
    finder = Finder(tree.images)
    names = [name for name in dict.fromkeys(names) if not finder.candidates(name.rpartition(".")[0])]
    return (name for name in names[:12] if _names_images(tree, name, finder))


def _classes(tree: Tree) -> FolderLayout | None:
    """What the folders say, if they may be classes."""
    try:
        root, places = places_in(tree)
    except InputError:
        return None
    return places if not root and places.has_classes and not any(map(is_no_class, places.classes)) else None


def _open(tree: Tree) -> Listed:
    if not (tables := tuple(_tables(tree))):
        raise InputError(f"{tree.spelled} has no table at its top that names the images in it. {PREVIEW}")
    Unread(tree, NAME).add_all(n for n in tree.survey if not may_be_image(n) and n not in tables)
    settings, places = tree.settings, _classes(tree)
    if not places or settings.input_format or settings.label_column:
        return Listed(NAME, tree, tables)
    source = Listed(NAME, tree, tables, places)
    for row in source.sample():
        if isinstance(row, Row) and row.labels != (labels := places.place(row.key)[1]):
            raise InputError(
                f"{tree.spelled} has labels in its folders' names, and others in {' and '.join(tables)}: "
                f"{row.key} is {', '.join(labels) or 'unlabelled'} or {', '.join(row.labels)}. Give "
                f"--input_format class_folders or --input_format {NAME}. {PREVIEW}"
            )
    return source


LAYOUT = Layout(NAME, lambda tree: next(_tables(tree), None), _open, Evidence.FILES)
