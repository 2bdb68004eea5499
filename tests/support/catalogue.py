"""A project with its photos, manifests and data set in one folder, as a user who updates it daily has."""

import imageshards
from imageshards.readers import Dataset
from support import data


def photo(seed):
    return data.encoded(data.picture(seed))


class Catalogue:
    def __init__(self, folder):
        self.folder, self.seeds = folder, {}

    @property
    def prefix(self):
        return self.folder / "out/d"

    def draw(self, name, seed):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(photo(seed))
        self.seeds[photo(seed)] = seed

    def draw_all(self, count, first_seed=0, folder="."):
        for number in range(count):
            self.draw(f"{folder}/{number}.jpg", first_seed + number)

    def run(self, rows=None, manifest="m.csv", **flags):
        if rows is not None:
            flags["input_path"] = data.write_manifest(self.folder, rows, manifest)
        if "input_path" in flags and not flags.get("append"):
            flags = {"records": "image"} | flags
        return imageshards.run(output_path=self.prefix, **flags)

    def append(self, rows=None, on_conflict=None, **flags):
        return self.run(rows, append=True, on_conflict=on_conflict, **flags)

    def decide(self, *lines, **flags):
        rows = [("image_uri", "action", "label"), *lines]
        return self.run(edits=data.write_manifest(self.folder, rows, "decisions.csv"), **flags)

    def stored(self, version=None):
        dataset = Dataset.open(self.prefix, version)
        return dataset, [record for shard in dataset.summary.shards for record in dataset.records(shard)]

    def records(self, *columns, version=None):
        """Each one's URI, the seed of its picture, its labels and those columns."""
        dataset, records = self.stored(version)
        found = (
            (
                r.uri,
                self.seeds.get(r.image.data),
                "+".join(dataset.names(r.label_ids)),
                *map(r.columns.get, columns),
            )
            for r in records
        )
        return sorted(found, key=lambda record: (record[0], repr(record)))

    def rejected(self, name="rejected.csv"):
        return sorted((line["image_uri"], line["reason"]) for line in data.rejections_of(self.prefix, name))

    def move(self, name):
        self.folder = self.folder.rename(self.folder.with_name(name))
