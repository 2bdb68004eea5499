"""YOLO: a text file of boxes or polygons for each image, with Ultralytics' data.yaml or Darknet's lists."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import yaml
from more_itertools import map_reduce

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs import shapes
from imageshards.inputs.annotated.base import (
    AnnotatedImage,
    AnnotatedInput,
    Inventory,
    class_names_in,
    first_with_head,
    tree_around,
)
from imageshards.inputs.annotated.splits import ImageList, lists_in, read_list
from imageshards.inputs.base import File
from imageshards.inputs.fields import KnownFields, refuse_unread
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.split_words import split_in, split_meant
from imageshards.inputs.tables.values import names_by_id
from imageshards.inputs.trees.finder import ImageFinder
from imageshards.inputs.trees.names import stem
from imageshards.inputs.trees.tree import FolderTree, Tree, base_of, folder_of
from imageshards.inputs.trees.unread import has_boxes, is_about_the_set
from imageshards.rows import Annotation, DroppedObject, Rejection, Shape, split_named

NAME = "yolo"
_CLASS_LIST = re.compile(r"(?i).*\.names|classes\.txt|_darknet\.labels|labels\.txt")
_LAST_LABELS = re.compile(r"(?i)^(.*/)?label(?:s?|Txt)/")
_YAML_FIELDS = KnownFields(
    read="names nc kpt_shape path", harmless="download flip_idx kpt_names channels roboflow"
)
# A first line whose four numbers after the class are from 0 to 1.
_FRACTIONS = re.compile(r"\s*\S+([ \t]+-?[01]?(\.[\de-]+|\b)){4}(\s|$)")
_DOTA_LINE = re.compile(r"(?m)^(-?[\d.]+[ \t]+){8}[^\s\d.-]")
_FIRST_FILES = 200  # from which the form of the lines is read
_OVERHANG = 0.1  # of the image, by which a point may lie outside it
_ALWAYS_TOLERATED, _TOLERATED_SHARE = 10, 0.05

Lines = list[tuple[int, list[str]]]  # the cells of a label file's lines, each after its number
Reader = TypeVar("Reader", bound="Yolo")


def _is_yaml(head: str) -> bool:
    keys = re.findall(r"(?m)^([\w -]+?)\s*:", head)
    has_images = any(map(split_meant, keys)) or bool(re.search(r"(?m)^\w+\s*:.*\.txt\s*$", head))
    return has_images and bool({"names", "nc"} & set(keys))


def _is_darknet(head: str) -> bool:
    return all(re.search(rf"^{key}\s*=", head, re.MULTILINE) for key in ("classes", "train"))


def is_dota(head: str) -> bool:
    return bool(_DOTA_LINE.search(head))


class _NoFraction(ValueError):
    def __init__(self, value: float) -> None:
        super().__init__(f"{value:g} is no fraction from 0 to 1")


@dataclass(frozen=True)
class _LineForm:
    """What follows the class on a data set's lines. The count of numbers on one line cannot tell."""

    points: tuple[int, ...]  # kpt_shape
    has_confidence: bool  # a confidence follows each polygon. A box's fifth number is always one
    has_track: bool  # an id ends the lines that have a confidence

    @classmethod
    def of(cls, lines: Sequence[Sequence[str]], points: tuple[int, ...]) -> "_LineForm":
        long = [cells for cells in lines if len(cells) > 5]
        ends = {cells[-1] for cells in long}
        # A last 1 is the only track's id, or a polygon's point on the image's lower edge.
        may_be_ids = ends != {"1"} or all(len(cells) == 6 for cells in lines)
        are_whole = bool(ends) and all(re.fullmatch("[1-9][0-9]*", end) for end in ends)
        is_odd = 2 * sum(len(cells) % 2 for cells in long) > len(long)
        has_track = are_whole and may_be_ids and not is_odd and not points
        return cls(points, is_odd or has_track, has_track)

    def numbers(self, cells: Sequence[str]) -> tuple[list[float], list[float]]:
        """Those of the box or the polygon, and those of the keypoints. Raises `ValueError`."""
        values, keypoints = list(map(shapes.number, cells)), list[float]()
        if self.points and len(values) > 5:
            end = 4 + self.points[0] * self.points[1]
            if len(values) < end:
                raise ValueError(f"{len(values)} numbers are too few for a box and kpt_shape")
            values, keypoints = values[:4] + values[end:], values[4:end]
        elif self.has_track and len(values) > 5:
            values.pop()
        if odd := [value for value in values if not -_OVERHANG <= value <= 1 + _OVERHANG]:
            raise _NoFraction(odd[0])
        if len(values) == 5 or (self.has_confidence and len(values) % 2):
            values.pop()
        if len(values) < 4 or len(values) % 2:
            raise ValueError(f"{len(cells)} numbers are neither a box nor a polygon")
        return values, keypoints

    def is_out_of_range(self, cells: Sequence[str]) -> bool:
        try:
            self.numbers(cells)
        except ValueError as error:
            return isinstance(error, _NoFraction)
        return False

    def shape(self, cells: Sequence[str], shape: Shape) -> Shape:
        values, keypoints = self.numbers(cells)
        if keypoints:
            triples = np.full((self.points[0], 3), 2.0)
            triples[:, : self.points[1]] = np.reshape(keypoints, self.points)
            triples[~triples[:, :2].any(axis=1)] = 0
            shape = shape._replace(keypoints=tuple(triples.ravel().tolist()))
        if len(values) > 4:
            return shapes.with_polygons(shape, [values])
        return shape._replace(box=shapes.from_centre_and_size(*values))


@dataclass(frozen=True)
class Yolo(AnnotatedInput):
    places: tuple[tuple[str, str], ...] = ()  # a key of the YAML, and a folder or a list that it names
    points: tuple[int, ...] = ()  # kpt_shape

    def annotations(self, texts: Iterator[tuple[str, Lines]]) -> Iterator[tuple[str, Annotation]]:
        first = list(islice(texts, _FIRST_FILES))
        lines = [(name, number, cells[1:]) for name, some in first for number, cells in some]
        form = _LineForm.of([cells for _, _, cells in lines], self.points)
        odd = [line for line in lines if form.is_out_of_range(line[2])]
        if len(odd) > max(_ALWAYS_TOLERATED, _TOLERATED_SHARE * len(lines)) or 2 * len(odd) > len(lines):
            name, number, cells = odd[0]
            raise InputError(
                f"{self.tree.path_of(name)}, line {number}, has the numbers {' '.join(cells)[:80]}, and "
                f"YOLO's are fractions from 0 to 1. {len(odd):,} of the first {len(lines):,} lines are like "
                "it, so this is another format. Divide pixels by the image's size, and give rotated boxes as "
                "four corners. Keypoints need kpt_shape in a data.yaml."
            )
        names = names_by_id(self.classes or ())
        for name, some in chain(first, texts):
            listed = tuple(self._shape(number, cells, form, names) for number, cells in some)
            yield name, Annotation(listed, is_relative=True)

    def _shape(self, line: int, cells: list[str], form: _LineForm, names: dict[str, str]) -> Shape:
        label = cells[0].removesuffix(".0")
        shape = shapes.attempt(names.get(label, label), line, partial(form.shape, cells[1:]))
        return shapes.checked_id(shape, label, None if self.tree.settings.input_dict else self.classes)

    def _lines(self, names: Sequence[str]) -> Iterator[tuple[str, Lines]]:
        for name, content in self.tree.read_each(names):
            numbered = enumerate(self.tree.lines(name, content), 1)
            yield name, [(number, cells) for number, text in numbered if (cells := text.split())]

    def _list_at(self, key: str, place: str, files: Inventory) -> ImageList | None:
        """Real files lead to their folder or list through `..`, or by way of their author's disk."""
        parts = [part for part in re.split(r"[/\\]", place) if part not in ("", ".", "..")]
        is_list = place.endswith(".txt")
        known = files.names if is_list else {folder_of(name)[:-1] for name in files.images}
        for path in ("/".join(parts[start:]) for start in range(len(parts))):
            found = min((name for name in sorted(known) if f"/{path}/" in f"/{name}/"), key=len, default=None)
            if found and is_list:
                files.used.add(found)
                return read_list(self.tree, found, key)
            # Of .../val/images, `images` alone would lead to the images of any split.
            if found and split_in(found) in (None, split_in(place), split_meant(key)):
                folder = f"/{found}/".partition(f"/{path}/")[0] + f"/{path}/"
                cells = [name for name in files.images if f"/{name}".startswith(folder)]
                return ImageList(self.main[0] if self.main else key, key, cells, are_found=True)
        return None

    def lists(self, files: Inventory) -> list[ImageList]:
        named = [one for key, place in self.places if (one := self._list_at(key, place, files))]
        known = [one for one in named if split_meant(one.split_word)]
        if not known:  # CVAT calls a task's only subset `default`
            others = [one._replace(split_word="") for one in named]
            return others or lists_in(self.tree, files.names, files.images, files.used)
        unknown = (one.split_word for one in named if one not in known)
        advice = "If it names a split, call it train, val or test. "
        refuse_unread(unknown, self.tree.path_of(known[0].name), self.tree.settings.ignore_fields, advice)
        lost = [place for key, place in self.places if split_meant(key) == "train"]
        has_train = any(split_meant(one.split_word) == "train" for one in known)
        if lost and not has_train and not files.is_sample and "train" not in map(split_in, files.images):
            raise InputError(
                f"{self.tree.spelled} has no {lost[0]}, which is named for train. Correct that path."
            )
        files.left.update(
            n for n in files.names if n.endswith(".txt") and split_named(stem(n)) and n not in files.used
        )
        return known

    def _pairs(self, files: Inventory, texts: list[str]) -> dict[str, str]:
        """Each image's label file: in the folder that mirrors its own, or beside it, or else anywhere."""
        by_folder, pairs = map_reduce(texts, folder_of), dict[str, str]()
        images = map_reduce(files.images, lambda image: folder_of(image).lower())
        mirrors = {folder: _LAST_LABELS.sub(r"\1images/", folder).lower() for folder in by_folder}
        free = set(images)  # a folder of images takes its labels from one folder
        for folder in sorted(by_folder, key=lambda folder: mirrors[folder] == folder.lower()):
            if mirrors[folder] in free:
                found = _by_stem(ImageFinder(images[mirrors[folder]]), by_folder[folder], "")
                free -= {mirrors[folder]} if found else set()
                pairs |= found
        finder = ImageFinder(image for folder in free for image in images[folder])
        for folder in (folder for folder in by_folder if mirrors[folder] not in images):
            for image, text in _by_stem(finder, by_folder[folder], folder).items():
                if pairs.setdefault(image, text) != text:
                    raise InputError(
                        f"{pairs[image]} and {text} in {self.tree.spelled} both annotate {image}. Give the "
                        "folder to read as --input_path, and the images' as --image_root."
                    )
        return pairs

    def images(self, files: Inventory) -> Iterator[AnnotatedImage | Rejection]:
        files.used.update(
            n for n in files.names if _CLASS_LIST.fullmatch(base_of(n)) or n.endswith("notes.json")
        )
        texts = [
            n for n in files.names if n.endswith(".txt") and n not in files.used and not is_about_the_set(n)
        ]
        pairs = self._pairs(files, texts)
        if not pairs and (not files.is_sample or self.tree.is_surveyed_whole):
            raise InputError(self._no_labels(files))
        files.used.update(pairs.values())
        image_of, labelled = {text: image for image, text in pairs.items()}, set(map(folder_of, pairs))
        for text, annotation in self.annotations(self._lines(sorted(image_of))):
            yield AnnotatedImage(image_of[text], annotation, text, folder_of(image_of[text]), is_found=True)
        bare = [image for image in files.images if image not in pairs and folder_of(image) in labelled]
        for image in bare:
            yield AnnotatedImage(
                image, Annotation((), is_relative=True), image, folder_of(image), is_found=True
            )
        if bare and not files.is_sample:
            files.counts.warnings.add(
                f"{len(bare):,} of the images have no label file, and count as background."
            )
        if unlabelled := sorted(set(map(folder_of, files.images)) - labelled):
            files.counts.warnings.add(
                f"No image in {unlabelled[0] or 'the top folder'} has a label file, so it was skipped."
            )
        if not files.is_sample:
            yield from self._without_images([text for text in texts if text not in image_of], files)

    def _without_images(self, texts: list[str], files: Inventory) -> Iterator[Rejection]:
        for text, content in self.tree.read_each(texts):
            written = content.decode(errors="replace")  # it may be any other text file
            if has_boxes(written) or is_dota(written):
                files.used.add(text)
                path, why = self.tree.path_of(text), "no image has the name of its file"
                numbers = (number for number, line in enumerate(written.splitlines(), 1) if line.strip())
                yield from (DroppedObject("", path, number, "no_image", why) for number in numbers)

    def _no_labels(self, files: Inventory) -> str:
        where = self.image_tree.spelled or "."
        if not files.images:
            return f"{where} has no images. Name their folder with --image_root."
        image = files.images[0]
        tried = re.sub(r"(?i)^(.*/)?images?/", r"\1labels/", folder_of(image)) + stem(image) + ".txt"
        return (
            f"No image in {where} has a label file. For {image}, {tried} was looked for, and then a file of "
            "that name in any folder."
        )


def _by_stem(finder: ImageFinder, texts: list[str], folder: str) -> dict[str, str]:
    """The label files of one folder, by their images."""
    found = finder.find_all(map(stem, texts), folder, split_in(folder))
    return {found[stem(text)]: text for text in texts if stem(text) in found}


def _from_yaml(source: Reader, name: str) -> Reader:
    path = source.tree.path_of(name)
    try:
        about: Any = yaml.load(source.tree.text(name), yaml.BaseLoader)  # text, lists and maps only
        listed = about.get("names") or []
        if isinstance(listed, str):
            listed = class_names_in(source.tree, listed) if source.tree.exists(listed) else [listed]
        by_id = {
            int(n): label for n, label in (listed.items() if isinstance(listed, dict) else enumerate(listed))
        }
        classes = tuple(by_id.get(n, "").strip() for n in range(min(max(by_id, default=-1) + 1, 100_000)))
        given = {
            key: [some] if isinstance(some, str) else some
            for key, some in about.items()
            if key not in _YAML_FIELDS
        }
        places = tuple(
            (key, place)
            for key, some in given.items()
            for place in some
            if split_meant(key) or (isinstance(some, list) and re.search(r"/|\.txt$", str(place)))
        )
        points = tuple(map(int, about.get("kpt_shape", ())))
    except (yaml.YAMLError, *shapes.MALFORMED) as error:
        raise InputError(f"{path} cannot be read as YOLO's data.yaml: {error}") from None
    others = {key: value for key, value in about.items() if not split_meant(key)}
    _YAML_FIELDS.check(others, path, source.tree.settings.ignore_fields)
    return replace(source, main=(name,), classes=classes or None, places=places, points=points)


def _from_darknet(source: Reader, name: str) -> Reader:
    settings = re.findall(r"(?m)^(\w+)\s*=\s*(.*\S)", source.tree.text(name))
    return replace(
        source, main=(name,), places=tuple((key, place) for key, place in settings if split_meant(key))
    )


def _listed_classes(tree: Tree) -> tuple[str, ...] | None:
    """labelImg leaves a list in each folder, and adds to it as classes come."""
    lists = {name: class_names_in(tree, name) for name in tree.survey if _CLASS_LIST.fullmatch(base_of(name))}
    longest = max(lists, key=lambda name: len(lists[name]), default="")
    for name, classes in lists.items():
        if classes != lists[longest][: len(classes)]:
            if tree.settings.input_dict:
                return None
            raise InputError(
                f"{name} and {longest} in {tree.spelled} number the classes differently. Give each one's "
                "folder as --input_path or, if one list is right for all, that one as --input_dict."
            )
    return lists.get(longest) or None


def configured(source: Reader, main: str | None = None) -> Reader:
    """Adds the classes and splits from the YAML or Darknet's files. `main` is the one the user gave."""
    tree = source.tree
    is_given = main and _is_yaml(tree.head(main))
    if name := main if is_given else first_with_head(tree, _is_yaml, ".yaml", ".yml"):
        source = _from_yaml(source, name)
    elif name := main or first_with_head(tree, _is_darknet, ".data"):
        source = _from_darknet(source, name)
    return replace(source, classes=source.classes or _listed_classes(tree))


def open_main_file(file: File, head: str, kind: type[Reader], layout: str) -> Reader | None:
    if not (_is_yaml(head) or _is_darknet(head)):
        return None
    tree, name = tree_around(file)
    source = configured(kind(layout, tree, is_folder=False), name)
    if tree.images or file.settings.image_root:
        return source
    # It lies apart from its images: `path` leads to them, or else `..` does.
    given = re.search(r"""^path\s*:\s*["']?([^"'#\r\n]*[^"'#\s])""", head, re.MULTILINE)
    path = given[1] if given else ".."
    folder = path if path.startswith("/") else storage.resolve(tree.path, path)
    return replace(source, tree=FolderTree(folder, folder, file.settings), main=())


def dota_sign(tree: Tree) -> str | None:
    return first_with_head(tree, is_dota, ".txt")


def _sign(tree: Tree) -> str | None:
    """Other numbers than fractions are labels only in a file that is named for an image."""
    stems = set(map(stem, tree.images))
    texts = (name for name in tree.surveyed(".txt") if has_boxes(tree.head(name)))
    labels = (name for name in texts if stem(name) in stems or _FRACTIONS.match(tree.head(name)))
    found = first_with_head(tree, _is_yaml, ".yaml", ".yml") or next(labels, None)
    return None if found and dota_sign(tree) else found


LAYOUT = Layout(
    NAME,
    _sign,
    lambda tree: configured(Yolo(NAME, tree)),
    open_file=lambda file, head: open_main_file(file, head, Yolo, NAME),
)
