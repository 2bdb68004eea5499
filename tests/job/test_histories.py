"""Any history of changes, after each of which every kept version must equal a plain model of it."""

import itertools
import os
import random

import numpy as np
import pytest

import imageshards
from imageshards.cli.main import main
from imageshards.formats import FORMATS
from imageshards.readers import Dataset
from support import data, doomed

KEPT = 3
LABELS = ("cat", "dog", "emu", "fox")


class History:
    def __init__(self, folder, model, seed):
        self.folder, self.dice, self.numbers = folder, random.Random(seed), itertools.count()
        self.prefix = f"{folder}/out/d"
        self.flags = {
            "output_path": self.prefix,
            "model": model,
            "keep_versions": KEPT,
            "split": "60/40",
            "overwrite": True,
        }
        self.rows, self.versions, self.embedder, self.vectors = {}, {}, None, {}
        for _ in range(8):
            self.add()
        self.run()

    def draw(self, name, label):
        self.rows[name] = label, next(self.numbers)
        (self.folder / name).write_bytes(data.encoded(data.picture(self.rows[name][1])))

    def any(self):
        return self.dice.choice(sorted(self.rows))

    def add(self):
        self.draw(name := f"{next(self.numbers)}.jpg", self.dice.choice(LABELS))
        return name

    def remove(self):
        if len(self.rows) > 4:
            del self.rows[self.any()]

    def edit(self):
        self.draw(name := self.any(), self.rows[name][0])

    def rename(self):
        old, new = self.any(), f"{next(self.numbers)}.jpg"
        os.rename(self.folder / old, self.folder / new)
        self.rows[new] = self.rows.pop(old)

    def relabel(self):
        name = self.any()
        self.rows[name] = self.dice.choice(LABELS), self.rows[name][1]
        return name

    def change_flags(self):
        choices = {"output_format": list(FORMATS), "num_shards": [1, 2, 3], "records": ["embedding", "both"]}
        self.flags |= {name: self.dice.choice(values) for name, values in choices.items()}

    def manifest(self, names):
        return data.write_manifest(self.folder, [(name, self.rows[name][0]) for name in names])

    def note(self, rows):
        version = data.summary_of(self.prefix)["version"]
        assert self.versions.setdefault(version, dict(rows)) == rows

    def run(self):
        imageshards.run(input_path=self.manifest(self.rows), **self.flags)
        self.note(self.rows)

    def append(self):
        current, names = self.versions[max(self.versions)], {self.add(), self.relabel()}
        flags = {name: self.flags[name] for name in ("output_path", "model", "keep_versions")}
        imageshards.run(input_path=self.manifest(sorted(names)), append=True, on_conflict="replace", **flags)
        self.note(current | {name: self.rows[name] for name in names})

    def restore(self):
        number = self.dice.choice(self.kept())
        assert main(["versions", self.prefix, "--restore", str(number)]) == 0
        self.note(self.versions[number])

    def kill(self):
        self.edit()
        flags = {"input_path": self.manifest(self.rows), **self.flags}
        doomed.run_until(self.dice.randrange(40), flags, self.folder / "log")
        self.run()

    def kept(self):
        return sorted(self.versions)[-KEPT - 1 :]

    def vector(self, picture):
        self.embedder = self.embedder or imageshards.Embedder(self.prefix)
        if picture not in self.vectors:
            self.vectors[picture] = self.embedder.images([data.encoded(data.picture(picture))])[0]
        return self.vectors[picture]

    def check(self):
        assert main(["verify", self.prefix]) == 0
        splits = {}
        for number in self.kept():
            dataset, rows = Dataset.open(self.prefix, number), self.versions[number]
            found = [(shard.split, one) for shard in dataset.summary.shards for one in dataset.records(shard)]
            assert sorted(record.uri for _, record in found) == sorted(rows)
            for split, record in found:
                label, picture = rows[record.uri]
                assert (
                    dataset.names(record.label_ids) == [label]
                    and splits.setdefault(record.uri, split) == split
                )
                assert np.allclose(record.embedding, self.vector(picture), atol=1e-5)


@pytest.mark.parametrize(
    ("seed", "rounds"), [(0, 1), *(pytest.param(n, 4, marks=pytest.mark.slow) for n in (1, 2, 3))]
)
def test_every_kept_version_equals_its_model(tmp_path, tiny_model, seed, rounds):
    history = History(tmp_path, tiny_model, seed)
    changes = [
        history.add,
        history.remove,
        history.edit,
        history.rename,
        history.relabel,
        history.change_flags,
    ]
    steps = [
        history.run,
        history.run,
        history.run,
        history.append,
        history.append,
        history.restore,
        history.kill,
    ]
    for step in history.dice.sample(steps * rounds, len(steps) * rounds):
        for change in history.dice.sample(changes, 3):
            change()
        step()
        history.check()
