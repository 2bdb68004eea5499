"""The files that a layout does not read: each is named as skipped, or stops the job."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from imageshards.counts import Counts
from imageshards.errors import InputError
from imageshards.inputs.locations import IMAGE_EXTENSION, looks_like_image
from imageshards.inputs.tables.columns import ID_NAME, names_images, plain
from imageshards.inputs.trees.names import DATA, SAMPLE, extension, is_clutter, stem
from imageshards.inputs.trees.tree import Tree, base_of

_LOOKS = 20  # at files with one extension, in one chunk: there may be one beside each image
# What tools write about a data set as a whole, and Kaggle's example of an answer.
_ABOUT = re.compile(
    r"(dataset_infos?|features|sizes|state|croissant|.*_stats|dataset-metadata)\.json|.*\.labels\.txt"
    r"|batches\.meta\.txt|sample_?submission.*\.csv(\.zip)?",
    re.IGNORECASE,
)
_IMAGE_NAME = re.compile(rf"\w{IMAGE_EXTENSION}\b", re.IGNORECASE)
_LABEL_KEY = re.compile(r'"(labels?|class(es|_?name|_?id)?|category|annotations?|shapes|bbox|split)"\s*:')
_CELL_BREAK = re.compile(r"""[\s,;|"']+""")
_YOLO_LINE = re.compile(r"\d+(\.0)?([ \t]+-?(\d+(\.\d*)?|\.\d+)(e-\d+)?){4,}\s*")


def is_about_the_set(name: str) -> bool:
    return is_clutter(name) or bool(_ABOUT.fullmatch(base_of(name)))


def cells_in(line: str) -> list[str]:
    return list(filter(None, _CELL_BREAK.split(line)))


def has_boxes(text: str) -> bool:
    """Whether it starts as a YOLO file of labels does, in any unit."""
    first = text.lstrip().partition("\n")[0]
    return bool(_YOLO_LINE.fullmatch(first[:2000].rstrip(" .e-")))


class UnreadFiles:
    """Takes the files that a layout leaves, and gives their `counts`. With --input_format, none stops."""

    def __init__(self, tree: Tree, layout: str, way_on: str = "") -> None:
        """`way_on` is the advice for going on without a file, where --input_format would misread the rest."""
        self._tree, self._way_on = tree, way_on or f"To go on without it, give --input_format {layout}."
        self._looks: Counter[str] = Counter()
        self.counts = Counts()

    def _lists_images(self, text: str, share: float) -> bool:
        lines = [line for line in text.splitlines()[:300] if line.strip()]
        stems = {stem(name) for name in islice(self._tree.images, 10 * SAMPLE)}
        named = [
            line
            for line in lines
            if _IMAGE_NAME.search(line) or any(base_of(cell) in stems for cell in cells_in(line)[:2])
        ]
        return len(named) > share * len(lines)

    def _may_hold_labels(self, name: str) -> bool:
        kind = extension(name.removesuffix(".gz"))
        if kind not in (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xml", ".txt", ".cls"):
            return False
        self._looks[kind] += 1
        if self._looks[kind] > _LOOKS and kind in (".json", ".xml", ".txt", ".cls"):
            return False
        text = self._tree.head(name)
        if kind == ".xml":
            return bool(re.search(r"<(annotations?|object|image)[ >]", text))
        if kind == ".txt":
            # A caption or a note may be one word that happens to be an image's name too.
            is_a_list = "\n" in text.strip() or _IMAGE_NAME.search(text)
            return has_boxes(text) or bool(is_a_list and self._lists_images(text, 0.5))
        if kind == ".json":
            names = {match.lower() for match in re.findall(rf'[^"/]+{IMAGE_EXTENSION}(?=")', text[:8000])}
            return bool(_LABEL_KEY.search(text)) or len(names) > 1
        header = cells_in(text.lstrip().partition("\n")[0])
        has_images = any(names_images(cell) or ID_NAME.fullmatch(plain(cell)) for cell in header)
        return kind == ".cls" or has_images or text.count("\n") > 1000 or self._lists_images(text, 0)

    def skip(self, name: str) -> None:
        """Names a file as skipped, where the layout knows that it has no use for it."""
        path = self._tree.path_of(name)
        if is_about_the_set(name):  # named, but worth no warning
            self.counts.skipped_names.add(path)
        else:
            self.counts.skip_file(path)

    def add(self, name: str) -> None:
        tree = self._tree
        is_known = tree.settings.input_format or is_about_the_set(name) or tree.is_our_shard(name)
        if not is_known and (DATA.fullmatch(base_of(name)) or self._may_hold_labels(name)):
            self.refuse(name)
        self.skip(name)

    def add_all(self, names: Iterable[str]) -> Counts:
        for name in names:
            self.add(name)
        return self.counts

    def _may_be_an_input(self, name: str) -> bool:
        """Whether the file could be read by itself. XML and JSON of a known layout would have been."""
        if DATA.fullmatch(base_of(name)) or looks_like_image(name):
            return not looks_like_image(name)
        head = self._tree.head(name).lstrip()
        is_one_document = head.startswith(("<", "{")) and extension(name) not in (".jsonl", ".ndjson")
        return not (is_one_document or has_boxes(head)) and bool(_IMAGE_NAME.search(head) or "," in head)

    def refuse(self, name: str) -> None:
        tree, advice = self._tree, "docs/inputs.md lists the layouts that are read."
        if self._may_be_an_input(name):
            instead = "unpack the archive and give that file" if tree.is_archive else "give it"
            advice = f"If it is the input, {instead} as --input_path."
        raise InputError(
            f"{tree.spelled} has {name}, which may hold labels, splits or images, and would go unread. "
            f"{advice} {self._way_on} `imageshards preview` shows the result."
        )
