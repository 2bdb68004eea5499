"""Tables with a row for each box: TensorFlow's tutorials, Open Images, RetinaNet, AutoML and Vertex AI."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from imageshards.errors import InputError
from imageshards.inputs import shapes
from imageshards.inputs.annotated import voc
from imageshards.inputs.annotated.base import AnnotatedImage, AnnotatedInput, Inventory, grouping
from imageshards.inputs.base import SAMPLE_ROWS, File, InputSettings
from imageshards.inputs.fields import KnownFields
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.split_words import splits_of
from imageshards.inputs.tables.cells import DELIMITER_NAMES, Cells, read_cells
from imageshards.inputs.tables.columns import (
    ID_NAME,
    LABEL_NAME,
    chosen,
    is_uri,
    names_images,
    plain,
    quoted,
    split_column,
)
from imageshards.inputs.tables.json_lines import ML_USE
from imageshards.inputs.tables.label_cells import as_text
from imageshards.inputs.tables.values import errors_about
from imageshards.inputs.text import read_lines
from imageshards.inputs.trees.names import stem
from imageshards.inputs.trees.tree import Tree, base_of, folder_of
from imageshards.rows import Annotation, Rejection, Shape, Unusable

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
_MOST_TITLES = 20
_NUMBER = r"-?[\d.]+(?:e-\d+)?"
_AUTOML = re.compile(
    rf"(?m)^(?:\w*,)?[^,]+,[^,]+,{_NUMBER},{_NUMBER},(?:{_NUMBER},{_NUMBER}|,),{_NUMBER},{_NUMBER}(?:,[^,]*,[^,]*)?\s*$"
)
_RETINANET = re.compile(rf"(?i)[^,]+\.(?:jpe?g|png|bmp|tiff?)(?:,{_NUMBER}){{4}},[^,]+")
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


_FIELDS = KnownFields(read="isgroupof iscrowd difficult width height", harmless="source confidence")


class BoxRow(NamedTuple):
    image: str
    shape: Shape | None  # None for a background image
    split_word: str = ""
    declared: tuple[float, float] | None = None


def _header_in(head: str) -> set[str]:
    return set(map(plain, re.split("[,;\t|]", head.partition("\n")[0])))


def _box_columns(header: Collection[str]) -> tuple[str, ...] | None:
    return next((names for names in (*_TWO_CORNERS, *_WITH_A_SIZE) if set(header).issuperset(names)), None)


def _titles_in(head: str) -> int:
    """How many lines stand above the header, as a title or Excel's sep= does."""
    lines = head.split("\n", _MOST_TITLES)[:_MOST_TITLES]
    return next((number for number, line in enumerate(lines) if _box_columns(_header_in(line))), 0)


def _without_titles(head: str) -> str:
    return head.split("\n", _titles_in(head))[-1]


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
    boxes = [line for line in lines[:5] if not line.endswith(",,,,,")]
    # With a number for its class, such a row may as well be five labels.
    has_names = settings.input_format == NAME or not any(re.search(r",[\d.]+$", line) for line in boxes)
    is_retinanet = bool(lines) and has_names and all(map(_RETINANET.fullmatch, boxes))
    return (
        _has_box_header(_without_titles(head), settings)
        or has_boxes
        or is_retinanet
        or bool(_VERTEX.search(head))
    )


def _box(label: str, line: int, cells: Sequence[str], crowd: bool = False) -> Shape | None:
    if not label and not any(cells):
        return None
    return shapes.attempt(label, line, lambda shape: shape._replace(box=shapes.corners(cells), crowd=crowd))


def _without_header(row: Cells) -> BoxRow:
    has_split = not is_uri(row.at(0))
    split, (image, *rest) = row.at(0) * has_split, [*row.values[has_split:], *[""] * 10]
    if len(row.values) == 6 and not has_split:
        return BoxRow(image, _box(rest[4], row.line, rest[:4]))
    return BoxRow(image, _box(rest[0], row.line, rest[1:3] + rest[5:7]), split)


def _column(header: list[str], flag: str, given: str | None, *tests: Callable[[str], object]) -> int:
    if given:
        return chosen(flag, given, header, len(header))[0]
    for test in tests:
        if len(found := [i for i, name in enumerate(header) if test(plain(name))]) == 1:
            return found[0]
    raise InputError(
        f"it is not clear which of the columns {quoted(header)} to take. Say which with --{flag}."
    )


def _by_header(
    header: list[str], rows: Sequence[Cells], settings: InputSettings, names: dict[str, str]
) -> Callable[[Cells], BoxRow]:
    """`rows` are the first. `names` names the classes, if the table has codes for them."""
    at = {plain(name): number for number, name in enumerate(header)}
    if not (columns := _box_columns(at)):
        raise InputError(
            "its boxes may be two corners, a corner and a size, or a centre and a size. Give them the "
            "columns xmin, ymin, xmax and ymax, or xmin, ymin, w and h. For its labels alone, give "
            "--input_format manifest."
        )
    image = _column(header, "uri_column", settings.uri_column, names_images, ID_NAME.fullmatch)
    split = split_column(header, rows, {image})
    taken = {*_NO_LABELS, plain(header[image]), "" if split is None else plain(header[split])}
    label = _column(
        header, "label_column", settings.label_column, LABEL_NAME.fullmatch, lambda n: n not in taken
    )

    read = {image, label, split, *(at[name] for name in columns)}
    # A second column of labels, as class_id beside class, repeats the first.
    others = [i for i, name in enumerate(header) if i not in read and not LABEL_NAME.fullmatch(plain(name))]
    for row in rows:
        _FIELDS.check({header[i]: row.at(i) for i in others}, "it", settings.ignore_fields)

    def line(row: Cells) -> BoxRow:
        crowd = row.at(at.get("isgroupof", at.get("iscrowd"))) == "1"
        shape = _box(
            names.get(row.at(label), row.at(label)), row.line, [row.at(at[n]) for n in columns], crowd
        )
        if shape and shape.box and columns in _WITH_A_SIZE:
            shape = shape._replace(box=shapes.from_corner_and_size(shape.box))
        if shape and row.at(at.get("difficult")) == "1":
            shape = shape._replace(difficult=True)
        size = row.at(at.get("width")), row.at(at.get("height"))
        declared = None if "width" in columns else shapes.declared_size(*size)
        return BoxRow(row.at(image), shape, row.at(split), declared)

    return line


def _vertex_lines(number: int, text: str) -> Iterator[BoxRow]:
    def tidy(found: dict[str, Any]) -> dict[str, Any]:
        return {name if name == ML_USE else plain(name): value for name, value in found.items()}

    record = json.loads(text, object_hook=tidy)
    image = record["imagegcsuri"]
    split = as_text(record.get("dataitemresourcelabels", {}).get(ML_USE))
    yield BoxRow(image, None, split)
    for box in record.get("boundingboxannotations") or ():  # protobuf's JSON leaves a 0 out
        yield BoxRow(
            image, _box(box.get("displayname"), number, [str(box.get(name, 0)) for name in _CORNERS]), split
        )


def _lines(tree: Tree, name: str, names: dict[str, str]) -> Iterator[BoxRow | Rejection]:
    file, settings, head = tree.file(name), tree.settings, tree.head(name)
    texts = read_lines(file.path, settings.encoding, content=file.content)
    if _VERTEX.search(head):
        for number, text in enumerate(texts, 1):
            try:
                yield from list(_vertex_lines(number, text)) if text.strip() else ()
            except shapes.MALFORMED:
                yield Rejection("", file.path, number, "malformed_row", "it is not in Vertex AI's format")
        return
    titles, head = _titles_in(head), _without_titles(head)
    delimiter = DELIMITER_NAMES.get(settings.delimiter or "") or max(
        ",;\t|", key=head.partition("\n")[0].count
    )
    rows = (row for row in read_cells(islice(texts, titles, None), delimiter, titles + 1) if row.values)
    header = next(rows).values if _has_box_header(head, settings) else []
    first = list(islice(rows, SAMPLE_ROWS))
    with errors_about(file.path):
        read = _by_header(header, first, settings, names) if header else _without_header
    for row in (row for row in chain(first, rows) if row.values != header):
        try:
            if row.fault or len(row.values) > (len(header) or 11):
                raise Unusable("malformed_row", row.fault or "it has too many cells: quote cells with commas")
            yield read(row)
        except Unusable as problem:
            yield problem.rejection(row.at(0), file.path, row.line)


def _repeats_the_xml(tree: Tree, table: str) -> bool:
    """Whether a table's first boxes are those of VOC's files. Tutorials make such a copy."""
    files = {stem(name): name for name in tree.survey if name.endswith(".xml")}
    rows = (
        row for row in islice(_lines(tree, table, {}), SAMPLE_ROWS if files else 0) if isinstance(row, BoxRow)
    )
    pairs = [(files[stem(row.image)], row.shape) for row in rows if row.shape and stem(row.image) in files]

    def is_in(name: str, shape: Shape) -> bool:
        boxes = (one.box for one in voc.shapes_in(tree, name) if one.label == shape.label and one.box)
        return bool(shape.box) and any(np.allclose(box, shape.box or (), atol=1) for box in boxes)

    return bool(pairs) and all(is_in(*pair) for pair in pairs[:20])


@dataclass(frozen=True)
class BoxTables(AnnotatedInput):
    def _class_descriptions(self, files: Inventory) -> dict[str, str]:
        """Open Images names its classes in a file of their own."""
        found = [name for name in files.names if re.search(r"class-descriptions.*\.csv$", base_of(name))]
        files.used.update(found)
        rows = chain.from_iterable(read_cells(self.tree.lines(name), ",") for name in found)
        return {row.at(0): row.at(1) for row in rows}

    def _images(
        self, name: str, names: dict[str, str], most: int | None
    ) -> Iterator[AnnotatedImage | Rejection]:
        suffix = self.tree.settings.uri_suffix or ""
        with grouping() as groups:
            largest: list[float] = []  # of the first boxes: fractions or pixels
            for row in islice(_lines(self.tree, name, names), most):
                if isinstance(row, Rejection):
                    yield row
                    continue
                groups.add((row.image, row.split_word), row)
                if row.shape and row.shape.box and len(largest) < SAMPLE_ROWS:
                    largest.append(max(row.shape.box))
            is_relative = 2 * sum(value <= 1.5 for value in largest) > len(largest)
            for image, word in groups:
                rows = list(groups.take((image, word)))
                annotation = Annotation(
                    tuple(row.shape for row in rows if row.shape), is_relative, rows[0].declared
                )
                yield AnnotatedImage(image.removesuffix(suffix) + suffix, annotation, name, name, word)

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        """Tutorials leave the table of all boxes beside those that they divided it into, which then count."""
        names, splits, divided = self._class_descriptions(files), splits_of(self.main), set()
        for name in sorted(self.main, key=lambda name: name not in splits):
            for one in self._images(name, names, SAMPLE_ROWS if files.is_sample else None):
                if isinstance(one, AnnotatedImage) and name in splits:
                    divided.add(one.name)
                elif isinstance(one, AnnotatedImage) and (
                    one.name in divided or (splits and files.is_sample)
                ):
                    continue
                yield one


def tables_in(tree: Tree) -> list[str]:
    """A metadata file may carry boxes as columns to keep."""
    names = (
        name for name in tree.surveyed(".csv", ".tsv", ".jsonl", most=32) if "metadata." not in base_of(name)
    )
    return [name for name in names if _is_box_table(tree.head(name), tree.settings)]


def _sign(tree: Tree) -> str | None:
    tables = tables_in(tree)
    folders = {folder_of(name) for name in tree.survey if name.endswith(".xml")}
    adds_splits = splits_of(tables) and not (splits_of(folders) or "ImageSets/" in tree.folders(""))
    return next((name for name in tables if adds_splits or not _repeats_the_xml(tree, name)), None)


def _open(tree: Tree) -> BoxTables:
    if not (tables := tables_in(tree)):
        raise InputError(f"{tree.spelled} has no table of boxes, such as one with xmin, ymin, xmax and ymax.")
    return BoxTables(NAME, tree, tuple(tables))


def _open_file(file: File, head: str) -> BoxTables | None:
    return BoxTables.of_file(NAME, file) if _is_box_table(head, file.settings) else None


LAYOUT = Layout(NAME, _sign, _open, open_file=_open_file)
