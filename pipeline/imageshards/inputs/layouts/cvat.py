"""CVAT's "CVAT for images" export, where the images have tags."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from imageshards.errors import InputError
from imageshards.inputs.base import File, Reading
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.listed import Listed
from imageshards.inputs.layouts.names import may_be_image, split_in
from imageshards.inputs.layouts.objects import not_read
from imageshards.inputs.layouts.tree import FolderTree, Tree
from imageshards.inputs.layouts.unread import Unread
from imageshards.inputs.locations import locate
from imageshards.inputs.packed import reading
from imageshards.inputs.tables.label_cells import one_line
from imageshards.rows import Row, Unusable

NAME = "cvat"


def _is_cvat(head: str) -> bool:
    return bool(re.search(r"<annotations>\s*<(version|meta|image)\b", head[:1000]))


@dataclass(frozen=True)
class Tags(Listed):
    def table_rows(self, table: File) -> Reading:
        table.settings.refuse_columns("CVAT's XML")
        with reading(table.path, table.content) as stream:
            try:
                elements = (element for _, element in ElementTree.iterparse(stream))
                for number, image in enumerate((e for e in elements if e.tag in ("image", "track")), 1):
                    if any(child.tag != "tag" for child in image):
                        raise not_read(table.path, NAME, "CVAT's boxes or other shapes")
                    labels = tuple(dict.fromkeys(one_line(tag.get("label", "")) for tag in image))
                    try:
                        where = locate(image.get("name", ""), table.root)
                        yield Row(*where, labels, split_in(image.get("subset", "")), table.path, number)
                    except Unusable as problem:
                        yield problem.rejection("", table.path, number)
                    image.clear()
            except ElementTree.ParseError as error:
                raise ValueError(error) from error


def _sign(tree: Tree) -> str | None:
    return next((name for name in tree.surveyed(".xml") if _is_cvat(tree.head(name))), None)


def _open(tree: Tree) -> Tags:
    if not (tables := tuple(name for name in tree.surveyed(".xml") if _is_cvat(tree.head(name)))):
        raise InputError(f"{tree.spelled} has no XML file of CVAT's.")
    Unread(tree, NAME).add_all(n for n in tree.survey if not may_be_image(n) and n not in tables)
    return Tags(NAME, tree, tables)


def _open_file(file: File, head: str) -> Tags | None:
    if not _is_cvat(head):
        return None
    tree = FolderTree.around(file)
    return Tags(NAME, tree, (file.name,), images=tree.image_root())


LAYOUT = Layout(NAME, _sign, _open, open_file=_open_file)
