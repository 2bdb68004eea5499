"""The table of layouts. A new one is a file that defines a `Layout`, and a line here."""

from collections import Counter

from imageshards.errors import InputError
from imageshards.inputs import kinds
from imageshards.inputs.annotated import box_tables, class_masks, coco, cvat, label_studio, labelme, voc, yolo
from imageshards.inputs.base import PREVIEW, File, Input, InputSettings
from imageshards.inputs.containers.archives import Archive
from imageshards.inputs.layouts import (
    class_folders,
    huggingface,
    img2dataset,
    listed,
    metadata,
    shards,
)
from imageshards.inputs.layouts.base import Evidence, Layout
from imageshards.inputs.layouts.files import Files, Glob
from imageshards.inputs.layouts.names import extension
from imageshards.inputs.layouts.tree import FolderTree, Tree
from imageshards.inputs.locations import below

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
    yolo.LAYOUT,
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


def recognise(tree: Tree) -> Input:
    """Opens a tree in the layout that --input_format names, or else in the one that knows it."""
    named = tree.settings.input_format
    if named and not (tree.is_archive and named == shards.ARCHIVES.name):
        return BY_NAME[named].open(tree)
    for evidence in Evidence:
        asked = (layout for layout in LAYOUTS if layout.evidence == evidence)
        signs = {layout.name: sign for layout in asked if (sign := layout.sign(tree))}
        if len(signs) > 1:
            seen = " and as ".join(f"{name} (it has {sign})" for name, sign in signs.items())
            raise InputError(
                f"{tree.spelled} can be read as {seen}. Say which with --input_format. {PREVIEW}"
            )
        if signs:
            return BY_NAME[next(iter(signs))].open(tree)
    raise _nothing_known(tree)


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
    return Files(tree, kind.name, paths, Glob(pattern) if pattern else None)
