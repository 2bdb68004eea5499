"""DOTA's oriented boxes: laid out as YOLO is, with four corners in pixels and then a class on each line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from imageshards.inputs import shapes
from imageshards.inputs.annotated import yolo
from imageshards.inputs.base import File
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.trees.tree import Tree
from imageshards.rows import Annotation, Shape

NAME = "dota"
_HEADINGS = ("imagesource:", "gsd:")


def _shape(line: int, cells: list[str]) -> Shape:
    """The last cell says whether the object is difficult, and may be absent."""
    has_flag = len(cells) > 9 and cells[-1].isdecimal()

    def outlined(shape: Shape) -> Shape:
        shape = shape._replace(difficult=has_flag and cells[-1] != "0")
        return shapes.with_polygons(shape, [list(map(shapes.number, cells[:8]))])

    return shapes.attempt("-".join(cells[8 : len(cells) - has_flag]), line, outlined)


@dataclass(frozen=True)
class Dota(yolo.Yolo):
    def annotations(self, texts: Iterator[tuple[str, yolo.Lines]]) -> Iterator[tuple[str, Annotation]]:
        for name, lines in texts:
            objects = ((number, cells) for number, cells in lines if not cells[0].startswith(_HEADINGS))
            yield name, Annotation(tuple(_shape(number, cells) for number, cells in objects))


def _open(tree: Tree) -> Dota:
    return _with_written_names(yolo.configured(Dota(NAME, tree)))


def _with_written_names(source: Dota) -> Dota:
    """A class is one cell on the lines, so a space in the YAML's name for it is a hyphen there."""
    return replace(
        source, classes=source.classes and tuple(name.replace(" ", "-") for name in source.classes)
    )


def _open_file(file: File, head: str) -> Dota | None:
    source = yolo.open_main_file(file, head, Dota, NAME)
    return _with_written_names(source) if source and yolo.dota_sign(source.tree) else None


LAYOUT = Layout(NAME, yolo.dota_sign, _open, open_file=_open_file)
