import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import imageshards
from imageshards import InputError
from imageshards.formats import FORMATS
from support import pets

TRAINING = sorted(row["number"] for row in pets.ROWS.values() if row["split"] == "train" and row["label"])


def numbers(dataset):
    return [columns["number"] for _, _, columns in dataset]


@pytest.fixture
def load(pets_as):
    return lambda **more: imageshards.load_torch(pets_as("parquet"), "train", columns=["number"], **more)


@pytest.mark.parametrize("start_method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_real_ranks_and_workers_share_the_records_without_tensorflow(pets_as, bucket, tmp_path, start_method):
    prefixes = [*map(pets_as, FORMATS), pets.copied(pets_as("webdataset"), bucket)]
    prefixes = prefixes if start_method == "fork" else prefixes[-1:]
    script = Path(pets.__file__).with_name("ranks.py")
    subprocess.run([sys.executable, "-P", script, tmp_path, start_method, *prefixes], check=True, timeout=600)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for prefix in prefixes:
        epochs = [one + other for one, other in zip(first[prefix], second[prefix], strict=True)]
        assert [sorted(epoch) for epoch in epochs] == [TRAINING] * 3
        assert epochs[0] == epochs[2] != epochs[1]
        assert first[prefix] == first[prefixes[0]]


@pytest.mark.parametrize(("ranks", "workers"), [(1, 2), (2, 1), (3, 4), (5, 8)])
@pytest.mark.parametrize("epoch", [None, 3])
def test_any_number_of_readers_loses_and_repeats_nothing(load, monkeypatch, ranks, workers, epoch):
    dataset, by_rank = load(shuffle=True, unlabelled="keep"), []
    if epoch:
        dataset.set_epoch(epoch)
    for rank in range(ranks):
        monkeypatch.setattr("imageshards.readers.torch_data._process_group", lambda rank=rank: (rank, ranks))
        by_rank.append([])
        for number in range(workers):
            worker = SimpleNamespace(id=number, num_workers=workers)
            monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda worker=worker: worker)
            by_rank[-1] += numbers(dataset)
        assert len(dataset) == len(by_rank[-1])
    assert sorted(n for some in by_rank for n in some) == [pets.row(n)["number"] for n in range(23)]
    assert max(map(len, by_rank)) - min(map(len, by_rank)) <= 1


def test_a_loader_knows_its_length(load):
    assert len(load()) == len(numbers(load())) == len(TRAINING)
    assert len(torch.utils.data.DataLoader(load(), 5)) == 5


def test_the_order_follows_the_seed_and_the_epoch(load):
    def order(seed, epoch):
        dataset = load(shuffle=True, seed=seed)
        dataset.set_epoch(epoch)
        return numbers(dataset)

    assert order(0, 0) == order(0, 0) and len({tuple(order(*pair)) for pair in [(0, 0), (0, 1), (1, 0)]}) == 3
    plain, unset = load(), load(shuffle=True)
    assert numbers(plain) == numbers(plain) and numbers(unset) != numbers(unset)


def test_a_loader_batches_images_and_a_transform_gets_pictures(load):
    images, labels, _ = next(iter(torch.utils.data.DataLoader(load(feature="image", image_size=(8, 6)), 5)))
    assert (images.shape, images.dtype, labels.dtype) == ((5, 3, 8, 6), torch.float32, torch.int64)
    assert next(iter(load(feature="image", transform=lambda image: (image.mode, image.size))))[0] == (
        "RGB",
        (48, 40),
    )
    with pytest.raises(InputError, match="drop image_size"):
        load(feature="image", transform=np.asarray, image_size=8)


def test_a_transform_gets_one_mode_where_grey_and_colour_are_mixed(tmp_path):
    for depth in (1, 3):
        np.savez(tmp_path / f"{depth}.npz", images=np.ones((2, 6, 5, depth), "uint8"), labels=[0, 1])
    prefix = tmp_path / "out/a"
    imageshards.run(input_path=tmp_path / "*.npz", output_path=prefix, records="image", image_encoding="raw")
    assert [image.mode for image, _ in imageshards.load_torch(prefix, transform=lambda image: image)] == [
        "RGB"
    ] * 4


def test_without_pytorch_the_extra_is_named(pets_as, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(imageshards.Error, match=r"\[torch\]"):
        imageshards.load_torch(pets_as("parquet"), "train")
