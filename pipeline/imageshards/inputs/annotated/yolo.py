"""YOLO: a text file of boxes or polygons for each image, with Ultralytics' data.yaml or Darknet's lists."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import yaml
from more_itertools import map_reduce

from imageshards import storage
from imageshards.errors import InputError
from imageshards.inputs.annotated import shapes
from imageshards.inputs.annotated.base import Annotated, Entry, Files, first_with_head, tree_around
from imageshards.inputs.base import File
from imageshards.inputs.layouts.base import Layout
from imageshards.inputs.layouts.finder import Finder
from imageshards.inputs.layouts.names import split_folder, split_in, stem
from imageshards.inputs.layouts.tree import FolderTree, Tree, base_of, folder_of
from imageshards.inputs.layouts.unread import has_boxes, is_about_the_set
from imageshards.inputs.tables.values import names_by_id
from imageshards.objects import Annotation, Shape
from imageshards.rows import DroppedObject, Rejection, split_named

NAME = "yolo"
_CLASS_LIST = re.compile(r"(?i).*\.names|classes\.txt|_darknet\.labels|labels\.txt")
_LAST_IMAGES = re.compile(r"(?i)^(.*/)?images?/")


def _is_yaml(head: str) -> bool:
    return all(re.search(rf"^{key}\s*:", head, re.MULTILINE) for key in ("train", "(names|nc)"))


def _is_darknet(head: str) -> bool:
    return all(re.search(rf"^{key}\s*=", head, re.MULTILINE) for key in ("classes", "train"))


def _shape(cells: Sequence[str], points: tuple[int, ...], shape: Shape) -> Shape:
    values = list(map(shapes.number, cells))
    if points and len(values) == 4 + points[0] * points[1]:
        triples = np.full((points[0], 3), 2.0)
        triples[:, : points[1]] = np.reshape(values[4:], points)
        triples[~triples[:, :2].any(axis=1)] = 0
        shape, values = shape._replace(keypoints=tuple(triples.ravel().tolist())), values[:4]
    if len(values) in (4, 5):  # the fifth is a prediction's confidence
        x, y, width, height = values[:4]
        return shape._replace(box=(x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"{len(values)} numbers are neither a box nor a polygon")
    return shapes.with_polygons(shape, [values])


def _split_by_folder(name: str) -> str | None:
    return next(filter(None, map(split_folder, name.split("/")[:-1])), None)


@dataclass(frozen=True)
class Yolo(Annotated):
    places: tuple[
        tuple[str, str], ...
    ] = ()  # a split, and a folder or a list of its images as the YAML has it
    points: tuple[int, ...] = ()  # kpt_shape

    def _shapes(self, name: str, names: dict[str, str]) -> Iterator[Shape]:
        for line, text in enumerate(self.tree.lines(name), 1):
            if not (cells := text.split()):
                continue
            label = cells[0].removesuffix(".0")
            shape = shapes.attempt(names.get(label, label), line, partial(_shape, cells[1:], self.points))
            if self.classes and label.lstrip("-").isdecimal() and not 0 <= int(label) < len(self.classes):
                shape = shape._replace(
                    fault=f"its class is {label}, and {len(self.classes)} classes are named"
                )
            yield shape

    def _resolved(self, place: str, files: Files) -> str | None:
        """A folder or a list in the tree. Real files lead there through `..`, or their author's disk."""
        parts = [part for part in re.split(r"[/\\]", place) if part not in ("", ".", "..")]
        known = {*files.names, *(folder_of(name)[:-1] for name in files.images)}
        for start in range(len(parts)):
            path = "/".join(parts[start:])
            found = [name for name in known if f"/{name}/".find(f"/{path}/") >= 0]
            if found:
                first = "/" + min(found, key=len) + "/"
                return first[1 : first.find(f"/{path}/") + len(path) + 1]
        return None

    def _splits(self, files: Files) -> dict[str, str]:
        """By image, where the YAML or Darknet's lists tell."""
        lists = [name for name in files.names if name.endswith(".txt") and split_named(stem(name))]
        places = self.places or [(split_named(stem(name)) or "", name) for name in lists]
        files.used.update(lists)
        finder, splits = Finder(files.images), dict[str, str]()
        for split, place in places:
            path = self._resolved(place, files)
            if path and path.endswith(".txt"):
                files.used.add(path)
                cells = filter(None, map(str.strip, self.tree.lines(path)))
                found = ((finder.candidates(cell) or finder.candidates(base_of(cell)))[:1] for cell in cells)
                images = [name for some in found for name in some]
            else:
                images = [name for name in files.images if path and name.startswith(path + "/")]
            if any(splits.get(name, split) != split for name in images):
                files.counts.warnings.add(f"{place} has images of an earlier split, which they stay in.")
            splits = dict.fromkeys(images, split) | splits
        return splits

    def _pairs(self, files: Files, texts: list[str]) -> dict[str, str | None]:
        """Each image's label file. One that lies elsewhere is taken only if no other image has its name."""
        by_stem = map_reduce(texts, stem)
        namesakes = map_reduce(files.images, stem)
        pairs = {}
        for image in files.images:
            usual = (folder_of(_LAST_IMAGES.sub(r"\1labels/", image)), folder_of(image))
            found = by_stem.get(stem(image), [])
            fitting = [name for name in found if folder_of(name) in usual]
            if not fitting and len(namesakes[stem(image)]) > 1:
                found = [
                    name for name in found if split_in(folder_of(name)) == (split_in(folder_of(image)) or "")
                ]
            pairs[image] = fitting[0] if fitting else found[0] if len(found) == 1 else None
        return pairs

    def entries(self, files: Files) -> Iterator[Entry | Rejection]:
        splits, names = self._splits(files), names_by_id(self.classes or ())
        lists = {
            name
            for name in files.names
            if _CLASS_LIST.fullmatch(base_of(name)) or name.endswith("notes.json")
        }
        files.used |= lists
        texts = [
            n for n in files.names if n.endswith(".txt") and n not in files.used and not is_about_the_set(n)
        ]
        pairs = self._pairs(files, texts)
        self._check(pairs, files)
        labelled = {folder_of(image) for image, text in pairs.items() if text}
        splits = {image: split for image in pairs if (split := splits.get(image) or _split_by_folder(image))}
        has_splits, bare = len(set(splits.values())) > 1, 0
        for image, text in pairs.items():
            if text or folder_of(image) in labelled:
                annotation = Annotation(tuple(self._shapes(text, names)) if text else (), is_relative=True)
                yield Entry(
                    [image],
                    annotation,
                    text or image,
                    splits.get(image) if has_splits else None,
                    is_found=True,
                )
                files.used.add(text or "")
                bare += not text
        if bare:
            files.counts.warnings.add(
                f"{bare:,} of the images have no label file, and were kept as background."
            )
        if unlabelled := sorted({folder_of(image) for image in pairs} - labelled):
            files.counts.warnings.add(
                f"No image in {unlabelled[0] or 'the top folder'} has a label file, so it was skipped."
            )
        for text in (text for text in texts if text not in files.used and not files.is_sample):
            if has_boxes(self.tree.head(text)):
                files.used.add(text)
                path, why = self.tree.path_of(text), "no image has the name of its file"
                yield from (
                    DroppedObject("", path, s.line, "no_image", why) for s in self._shapes(text, names)
                )

    def _check(self, pairs: dict[str, str | None], files: Files) -> None:
        if any(pairs.values()) or (files.is_sample and not self.tree.is_surveyed_whole):
            return
        if not pairs:
            raise InputError(
                f"{self.image_tree.spelled or '.'} has no images. Name their folder with --image_root."
            )
        image = next(iter(pairs))
        tried = folder_of(_LAST_IMAGES.sub(r"\1labels/", image)) + stem(image) + ".txt"
        raise InputError(
            f"No image in {self.image_tree.spelled or '.'} has a label file. For {image}, {tried} was looked "
            "for, and then a file of that name in any folder."
        )


def _from_yaml(source: Yolo, name: str) -> Yolo:
    try:
        about: Any = yaml.load(
            "\n".join(source.tree.lines(name)), yaml.BaseLoader
        )  # text, lists and maps only
        listed = about.get("names") or []
        by_id = {
            int(n): label for n, label in (listed.items() if isinstance(listed, dict) else enumerate(listed))
        }
        classes = tuple(by_id.get(n, "").strip() for n in range(min(max(by_id, default=-1) + 1, 100_000)))
        given = [(split_named(key), about[key]) for key in about if split_named(key) and about[key]]
        places = tuple((s or "", p) for s, some in given for p in ([some] if isinstance(some, str) else some))
        points = tuple(map(int, about.get("kpt_shape", ())))
    except (yaml.YAMLError, *shapes.MALFORMED) as error:
        raise InputError(f"{source.tree.path_of(name)} cannot be read as YOLO's data.yaml: {error}") from None
    ordered = tuple(sorted(places, key=lambda place: place[0] != "train"))
    return replace(source, main=(name,), classes=classes or None, places=ordered, points=points)


def _open(tree: Tree, main: str | None = None) -> Yolo:
    source = Yolo(NAME, tree, is_folder=main is None)
    if (
        name := main
        if main and _is_yaml(tree.head(main))
        else first_with_head(tree, _is_yaml, ".yaml", ".yml")
    ):
        return _from_yaml(source, name)
    lists = [name for name in tree.survey if _CLASS_LIST.fullmatch(base_of(name))]
    classes = tuple(filter(None, map(str.strip, tree.lines(lists[0])))) if lists else None
    return replace(source, classes=classes, main=tuple(tree.surveyed(".data")))


def _open_file(file: File, head: str) -> Yolo | None:
    if not (_is_yaml(head) or _is_darknet(head)):
        return None
    tree, name = tree_around(file)
    source = _open(tree, name)
    if tree.images or file.settings.image_root:
        return source
    # It lies apart from its images: `path` leads to them, or else `..` does.
    given = re.search(r"""^path\s*:\s*["']?([^"'#\r\n]*[^"'#\s])""", head, re.MULTILINE)
    path = given[1] if given else ".."
    folder = path if path.startswith("/") else storage.resolve(tree.path, path)
    return replace(source, tree=FolderTree(folder, folder, file.settings), main=())


def _sign(tree: Tree) -> str | None:
    return first_with_head(tree, _is_yaml, ".yaml", ".yml") or first_with_head(tree, has_boxes, ".txt")


LAYOUT = Layout(NAME, _sign, _open, open_file=_open_file)
