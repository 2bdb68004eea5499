import itertools

import pytest

import imageshards
from imageshards.readers import Dataset
from support.inputs import write_files


@pytest.fixture
def convert(tmp_path):
    """Runs a job on a path or on some files, and gives the data set and its records by file name."""
    numbers = itertools.count()

    def convert(source, **flags):
        if isinstance(source, dict):
            files, source = source, tmp_path / f"in{next(numbers)}"
            write_files(source, files)
        flags.setdefault("output_path", tmp_path / f"out{next(numbers)}/d")
        imageshards.run(input_path=source, **flags)
        dataset = Dataset.open(flags["output_path"])
        records = [record for shard in dataset.summary.shards for record in dataset.records(shard)]
        return dataset, {record.uri.rpartition("/")[2]: record for record in records}

    return convert


@pytest.fixture(scope="session")
def sets(shared_data):
    return shared_data / "annotated"
