"""Tables with a row for each box: TensorFlow's tutorials, Open Images, RetinaNet, AutoML and Vertex AI."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from imageshards.errors import InputError
from imageshards.inputs.annotated import shapes
from imageshards.inputs.annotated.base import Annotated, Entry, Files, grouping, tree_around
from imageshards.inputs.base import SAMPLE_ROWS, File, InputSettings
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.names import splits_of
from imageshards.inputs.layouts.tree import Tree, base_of
from imageshards.inputs.tables.cells import DELIMITER_NAMES, Cells, read_cells
from imageshards.inputs.tables.columns import ID_NAME, LABEL_NAME, chosen, is_uri, names_images, plain, quoted
from imageshards.inputs.tables.json_lines import ML_USE
from imageshards.inputs.tables.values import naming
from imageshards.inputs.text import read_lines
from imageshards.objects import Annotation, Shape
from imageshards.rows import Rejection, Unusable, is_split_word, split_named

NAME = "box_csv"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# The columns of a box: two corners, or the first corner and a size.
_TWO_CORNERS = (
    _CORNERS,
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
)
_WITH_A_SIZE = tuple(
    (*start, *size)
    for start in (_CORNERS[:2], ("x1", "y1"), ("left", "top"))
    for size in (("w", "h"), ("width", "height"))
)
_UNCLEAR = ({"bbox"}, {"box"}, {"x", "y", "w", "h"}, {"x", "y", "width", "height"})
_NUMBER = r"-?[\d.]+(?:e-\d+)?"
_AUTOML = re.compile(
    rf"(?m)^(?:\w*,)?[^,]+,[^,]+,{_NUMBER},{_NUMBER},(?:{_NUMBER},{_NUMBER}|,),{_NUMBER},{_NUMBER}(?:,[^,]*,[^,]*)?\s*$"
)
_RETINANET = re.compile(rf"(?i)[^,]+\.(?:jpe?g|png|bmp|tiff?)(?:,{_NUMBER}){{4}},[^,\d][^,]*")
_VERTEX = re.compile(r'"bounding_?[bB]ox_?[aA]nnotations"')
_NO_LABELS = {
    *chain(*_TWO_CORNERS, *_WITH_A_SIZE),
    "source",
    "confidence",
    "score",
    "split",
    "",
    "isgroupof",
    "iscrowd",
}


class Line(NamedTuple):
    image: str
    shape: Shape | None  # None for a background image
    split: str | None = None
    declared: tuple[float, float] | None = None


def _header_in(head: str) -> set[str]:
    return set(map(plain, re.split("[,;\t|]", head.partition("\n")[0])))


def _box_columns(header: Collection[str]) -> tuple[str, ...] | None:
    return next((names for names in (*_TWO_CORNERS, *_WITH_A_SIZE) if set(header).issuperset(names)), None)


def _has_box_header(head: str, settings: InputSettings) -> bool:
    """With other names than the usual ones, one row for each image makes it a list of labels."""
    header = _header_in(head)
    if header.issuperset(_CORNERS):
        return True
    if not (_box_columns(header) or any(map(header.issuperset, _UNCLEAR))):
        return False
    rows = [re.split("[,;\t|]", line) for line in head.splitlines()[:SAMPLE_ROWS]]
    at = [n for n, name in enumerate(map(plain, rows[0])) if names_images(name) or ID_NAME.fullmatch(name)]
    images = [tuple(row[n] for n in at if n < len(row)) for row in rows[1:]]
    return settings.input_format == NAME or (bool(at) and len(set(images)) < len(images))


def _is_box_table(head: str, settings: InputSettings) -> bool:
    """With flags for its columns, it is a manifest whose boxes are only carried along."""
    if settings.input_format != NAME and (settings.column_flags or settings.label_column == "none"):
        return False
    lines = head.splitlines()[:50]
    has_boxes = any(_AUTOML.fullmatch(line) and is_uri(re.sub(r"^\w*,|,.*", "", line)) for line in lines)
    is_retinanet = bool(lines) and all(
        _RETINANET.fullmatch(line) or line.endswith(",,,,,") for line in lines[:5]
    )
    return _has_box_header(head, settings) or has_boxes or is_retinanet or bool(_VERTEX.search(head))


def _box(label: str, line: int, cells: Sequence[str], crowd: bool = False) -> Shape | None:
    if not label and not any(cells):
        return None
    return shapes.attempt(label, line, lambda shape: shape._replace(box=shapes.corners(cells), crowd=crowd))


def _without_header(row: Cells) -> Line:
    has_split = not is_uri(row.at(0))
    split, (image, *rest) = row.at(0) * has_split, [*row.values[has_split:], *[""] * 10]
    if split and not is_split_word(split):
        raise Unusable("unknown_split", f"{split[:80]!r} is not train, validation, test or unassigned")
    if len(row.values) == 6 and not has_split:
        return Line(image, _box(rest[4], row.line, rest[:4]))
    return Line(image, _box(rest[0], row.line, rest[1:3] + rest[5:7]), split_named(split))


def _column(header: list[str], flag: str, given: str | None, *tests: Callable[[str], object]) -> int:
    if given:
        return chosen(flag, given, header, len(header))[0]
    for test in tests:
        if len(found := [i for i, name in enumerate(header) if test(plain(name))]) == 1:
            return found[0]
    raise InputError(
        f"it is not clear which of the columns {quoted(header)} to take. Say which with --{flag}."
    )


def _by_header(header: list[str], settings: InputSettings, names: dict[str, str]) -> Callable[[Cells], Line]:
    at = {plain(name): number for number, name in enumerate(header)}
    if not (columns := _box_columns(at)):
        raise InputError(
            "its boxes may be two corners, a corner and a size, or a centre and a size. Give them the "
            "columns xmin, ymin, xmax and ymax, or xmin, ymin, w and h. For its labels alone, give "
            "--input_format manifest."
        )
    image = _column(header, "uri_column", settings.uri_column, names_images, ID_NAME.fullmatch)
    taken = {*_NO_LABELS, plain(header[image])}
    label = _column(
        header, "label_column", settings.label_column, LABEL_NAME.fullmatch, lambda n: n not in taken
    )

    def line(row: Cells) -> Line:
        crowd = row.at(at.get("isgroupof", at.get("iscrowd"))) == "1"
        shape = _box(
            names.get(row.at(label), row.at(label)), row.line, [row.at(at[n]) for n in columns], crowd
        )
        if shape and shape.box and columns in _WITH_A_SIZE:
            left, top, width, height = shape.box
            shape = shape._replace(box=(left, top, left + width, top + height))
        size = row.at(at.get("width")), row.at(at.get("height"))
        declared = None if "width" in columns else shapes.declared_size(*size)
        return Line(row.at(image), shape, split_named(row.at(at.get("split"))), declared)

    return line


def _vertex_lines(number: int, text: str) -> Iterator[Line]:
    def tidy(found: dict[str, Any]) -> dict[str, Any]:
        return {name if name == ML_USE else plain(name): value for name, value in found.items()}

    record = json.loads(text, object_hook=tidy)
    image, split = (
        record["imagegcsuri"],
        split_named(record.get("dataitemresourcelabels", {}).get(ML_USE, "")),
    )
    yield Line(image, None, split)
    for box in record.get("boundingboxannotations") or ():  # protobuf's JSON leaves a 0 out
        yield Line(
            image, _box(box.get("displayname"), number, [str(box.get(name, 0)) for name in _CORNERS]), split
        )


def _lines(tree: Tree, name: str, names: dict[str, str]) -> Iterator[Line | Rejection]:
    file, settings, head = tree.file(name), tree.settings, tree.head(name)
    texts = read_lines(file.path, settings.encoding, content=file.content)
    if _VERTEX.search(head):
        for number, text in enumerate(texts, 1):
            try:
                yield from list(_vertex_lines(number, text)) if text.strip() else ()
            except shapes.MALFORMED:
                yield Rejection("", file.path, number, "malformed_row", "it is not in Vertex AI's format")
        return
    delimiter = DELIMITER_NAMES.get(settings.delimiter or "") or max(
        ",;\t|", key=head.partition("\n")[0].count
    )
    rows = (row for row in read_cells(texts, delimiter) if row.values)
    header = next(rows).values if _has_box_header(head, settings) else []
    with naming(file.path):
        read = _by_header(header, settings, names) if header else _without_header
    for row in (row for row in rows if row.values != header):
        try:
            if row.fault or len(row.values) > (len(header) or 11):
                raise Unusable("malformed_row", row.fault or "it has too many cells: quote cells with commas")
            yield read(row)
        except Unusable as problem:
            yield problem.rejection(row.at(0), file.path, row.line)


def first_boxes(tree: Tree, name: str) -> list[tuple[str, Shape]]:
    """Each with its image. None if it is no table of boxes."""
    lines = (
        islice(_lines(tree, name, {}), SAMPLE_ROWS) if _is_box_table(tree.head(name), tree.settings) else ()
    )
    return [(line.image, line.shape) for line in lines if isinstance(line, Line) and line.shape]


@dataclass(frozen=True)
class BoxTables(Annotated):
    def _class_descriptions(self, files: Files) -> dict[str, str]:
        """Open Images names its classes in a file of their own."""
        found = [name for name in files.names if re.search(r"class-descriptions.*\.csv$", base_of(name))]
        files.used.update(found)
        rows = chain.from_iterable(read_cells(self.tree.lines(name), ",") for name in found)
        return {row.at(0): row.at(1) for row in rows}

    def entries(self, files: Files) -> Iterator[Entry | Rejection]:
        names, suffix = self._class_descriptions(files), self.tree.settings.uri_suffix or ""
        for name in self.main:
            with grouping() as groups:
                largest: list[float] = []  # of the first boxes: fractions or pixels
                for line in islice(_lines(self.tree, name, names), SAMPLE_ROWS if files.is_sample else None):
                    if isinstance(line, Rejection):
                        yield line
                        continue
                    groups.add((line.image, line.split), line)
                    if line.shape and line.shape.box and len(largest) < SAMPLE_ROWS:
                        largest.append(max(line.shape.box))
                is_relative = 2 * sum(value <= 1.5 for value in largest) > len(largest)
                for image, split in groups.keys():  # noqa: SIM118 - it is no dict
                    lines = list(groups.take((image, split)))
                    listed = tuple(line.shape for line in lines if line.shape)
                    annotation = Annotation(listed, is_relative, lines[0].declared)
                    yield Entry(
                        [image.removesuffix(suffix) + suffix],
                        annotation,
                        name,
                        split or splits_of(self.main).get(name),
                    )


def tables_in(tree: Tree) -> list[str]:
    """A metadata file may carry boxes as columns to keep."""
    names = (
        name for name in tree.surveyed(".csv", ".tsv", ".jsonl", most=32) if "metadata." not in base_of(name)
    )
    return [name for name in names if _is_box_table(tree.head(name), tree.settings)]


def _sign(tree: Tree) -> str | None:
    from imageshards.inputs.annotated.voc import repeats_the_xml  # which reads such tables to compare them

    return next((name for name in tables_in(tree) if not repeats_the_xml(tree, name)), None)


def _open(tree: Tree) -> BoxTables:
    if not (tables := tables_in(tree)):
        raise InputError(f"{tree.spelled} has no table of boxes, such as one with xmin, ymin, xmax and ymax.")
    return BoxTables(NAME, tree, tuple(tables))


def _open_file(file: File, head: str) -> BoxTables | None:
    if not _is_box_table(head, file.settings):
        return None
    tree, name = tree_around(file)
    return BoxTables(NAME, tree, (name,), is_folder=False)


LAYOUT = Layout(NAME, _sign, _open, open_file=_open_file)
