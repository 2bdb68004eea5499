"""Which layout an input is in. A new one is a file that defines a `Layout`, and a line in `LAYOUTS`."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any

from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.annotated import (
    box_tables,
    class_masks,
    coco,
    createml,
    cub,
    cvat,
    dota,
    label_studio,
    labelme,
    voc,
    yolo,
    yolo_keras,
)
from imageshards.inputs.base import PREVIEW, File, Input, InputSettings, Reading
from imageshards.inputs.layouts import class_folders, huggingface, img2dataset, listed, metadata, shards
from imageshards.inputs.layouts.base import Evidence, Layout
from imageshards.inputs.layouts.files import Files, Glob
from imageshards.inputs.locations import below
from imageshards.inputs.trees.archives import Archive, ArchiveContents, ArchiveTree
from imageshards.inputs.trees.folders import folder_roles_if_any
from imageshards.inputs.trees.names import extension, may_be_image
from imageshards.inputs.trees.tree import FolderTree, Tree

# In a folder, a manifest is a table beside its images.
_MANIFEST = Layout("manifest", lambda tree: None, listed.LAYOUT.open, Evidence.FILES)

LAYOUTS: tuple[Layout, ...] = (
    _MANIFEST,
    class_folders.LAYOUT,
    listed.LAYOUT,
    huggingface.LAYOUT,
    metadata.ROBOFLOW,
    img2dataset.LAYOUT,
    shards.PARQUET,
    shards.TFRECORD,
    shards.WEBDATASET,
    shards.ARCHIVES,
    shards.ARRAYS,
    shards.DELTA,
    shards.ICEBERG,
    coco.LAYOUT,
    dota.LAYOUT,  # before YOLO, whose data.yaml it shares
    yolo.LAYOUT,
    yolo_keras.LAYOUT,
    createml.LAYOUT,
    cub.LAYOUT,
    voc.LAYOUT,
    box_tables.LAYOUT,
    labelme.LAYOUT,
    cvat.LAYOUT,
    label_studio.LAYOUT,
    class_masks.LAYOUT,
)
BY_NAME = {layout.name: layout for layout in LAYOUTS}


def check_name(settings: InputSettings) -> None:
    if settings.input_format and settings.input_format not in BY_NAME:
        raise InputError(f"--input_format {settings.input_format} is none of {', '.join(BY_NAME)}.")


def _nothing_known(tree: Tree) -> InputError:
    if not tree.survey:
        return InputError(f"{tree.spelled} has no images, nor any other file to read.")
    seen = Counter(extension(name) or "with no extension" for name in tree.survey)
    files = ", ".join(f"{count:,} {kind}" for kind, count in seen.most_common(5))
    return InputError(
        f"{tree.spelled} has no images, and is in no layout that is known. Its files are {files}, such as "
        f"{tree.survey[0]}. If some list the images, give one or a quoted glob as --input_path. {PREVIEW}"
    )


def _layout_of(tree: Tree) -> Layout:
    """The one that --input_format names, or else the one that knows the tree."""
    named = tree.settings.input_format
    if named and not (tree.is_archive and named == shards.ARCHIVES.name):
        return BY_NAME[named]
    for evidence in Evidence:
        asked = (layout for layout in LAYOUTS if layout.evidence == evidence)
        signs = {layout.name: sign for layout in asked if (sign := layout.sign(tree))}
        if len(signs) > 1:
            seen = " and as ".join(f"{name} (it has {sign})" for name, sign in signs.items())
            raise InputError(
                f"{tree.spelled} can be read as {seen}. Say which with --input_format. {PREVIEW}"
            )
        if signs:
            return BY_NAME[next(iter(signs))]
    raise _nothing_known(tree)


def recognise(tree: Tree) -> Input:
    return _looking_inside(_layout_of(tree).open(tree))


def _main_file(tree: FolderTree, file: File) -> Input | None:
    head, named = tree.head(file.name), tree.settings.input_format
    asked = [BY_NAME[named]] if named else LAYOUTS
    return next(filter(None, (layout.open_file(file, head) for layout in asked)), None)


def recognise_files(tree: FolderTree, paths: tuple[str, ...], pattern: str | None = None) -> Input:
    """Opens a file in a tree, or the glob of which these are the first files."""
    kind, named = kinds.kind_of(paths[0]), tree.settings.input_format
    if kind.layout == _MANIFEST.name and (source := _main_file(tree, tree.file(below(tree.path, paths[0])))):
        if len(paths) > 1:
            raise InputError(f"Give one file of the layout {source.layout_name()}, or their folder.")
        return source
    if pattern and not named and kind.layout == shards.PARQUET.name and "_delta_log/" in tree.folders(""):
        shards.DELTA.open(tree)
    if named and named != kind.layout and not isinstance(kind, Archive):
        raise InputError(f"{paths[0]} is in the layout {kind.layout}, not --input_format {named}. {PREVIEW}")
    return _looking_inside(Files(tree, kind.name, paths, Glob(pattern) if pattern else None))


def _looking_inside(source: Input) -> Input:
    is_archives = isinstance(source, Files) and isinstance(kinds.BY_NAME[source.kind], Archive)
    return Archives(**vars(source)) if is_archives else source


@dataclass(frozen=True)
class Archives(Files):
    """Zip and tar files. Each holds a WebDataset's samples, or a tree in any layout."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_first_archive"}

    def _contents(self, file: File, whole: bool) -> tuple[Archive, ArchiveContents]:
        kind = self._kind_of(file)
        assert isinstance(kind, Archive)
        return kind, kind.contents(file, whole)

    @functools.cached_property
    def _first_archive(self) -> tuple[str, Input | None]:
        """The layout in it, if that can be told at little cost."""
        file = next(self._files(self.first))
        kind, contents = self._contents(file, whole=False)
        if contents.rows is not None:
            return "webdataset", None
        if not contents.is_whole:
            return self.tree.settings.input_format or kind.layout, None
        inner = recognise(ArchiveTree(kind, file, contents.members))
        return inner.layout_name(), inner

    def layout_name(self) -> str:
        return self.name or self._first_archive[0]

    def class_names(self) -> tuple[str, ...] | None:
        inner = self._first_archive[1]
        return inner.class_names() if inner else super().class_names()

    def _rows(self, file: File) -> Reading:
        kind, contents = self._contents(file, whole=True)
        if contents.rows is not None:
            return contents.rows
        inner = recognise(ArchiveTree(kind, file, contents.members))
        return (row for chunk in inner.chunks() for row in inner.read(chunk))

    def sample(self) -> Reading:
        inner = self._first_archive[1] if len(self.first) == 1 else None
        return inner.sample() if inner else super().sample()

    def _first_rows(self, file: File) -> Reading:
        kind, contents = self._contents(file, whole=False)
        if contents.rows is not None:
            return contents.rows
        if contents.is_whole:
            return recognise(ArchiveTree(kind, file, contents.members)).sample()
        # The start of an archive may seem to have a wrong layout, so only its images are looked at.
        tree = ArchiveTree(kind, file, (member for member in contents.members if may_be_image(member.name)))
        root, places = folder_roles_if_any(tree)
        return class_folders.ClassFolders(tree, places, root).sample()
