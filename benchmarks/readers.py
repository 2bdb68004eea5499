"""`load_torch` beside `webdataset` with torchvision, in processor time."""

import glob
import statistics
import time
from collections.abc import Iterable

import imageshards
from benchmarks.bench import Bench, job
from benchmarks.measure import print_table

SIDE = 224


def _milliseconds(examples: Iterable[object]) -> float:
    started = time.process_time()
    count = sum(1 for _ in examples)
    return 1000 * (time.process_time() - started) / count


def compare(prefix: str, rounds: int) -> None:
    import torch
    import webdataset
    from torchvision import transforms

    torch.set_num_threads(1)  # as in a DataLoader's worker
    to_tensor = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor()])
    peer = webdataset.WebDataset(sorted(glob.glob(f"{prefix}-*.tar")), shardshuffle=False)
    contenders = {
        "`webdataset` with torchvision": peer.decode("pil").to_tuple("jpg", "cls").map_tuple(to_tensor, None),
        f"`load_torch(image_size={SIDE})`": imageshards.load_torch(prefix, image_size=SIDE),
    }
    turns = [[_milliseconds(examples) for examples in contenders.values()] for _ in range(rounds)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    rows = [
        [name, f"{ms:.2f} ms", f"{ms / medians[0]:.2f}"] for name, ms in zip(contenders, medians, strict=True)
    ]
    print_table(
        "The flowers from a WebDataset, as tensors", ["", "processor time for an image", "ratio"], rows
    )


def torch_reader(bench: Bench) -> None:
    prefix = bench.output()
    job(bench.data / "flowers/all.csv", prefix, "--records=image", "--output_format=webdataset")
    compare(str(prefix), bench.rounds)
