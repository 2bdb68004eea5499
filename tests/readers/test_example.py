import runpy
from pathlib import Path

import pytest

import imageshards

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("model", "least"), [("tiny", 0.3), pytest.param("resnet50", 0.8, marks=pytest.mark.slow)]
)
def test_the_examples_learn_the_flowers(shared_data, tiny_model, tmp_path, model, least):
    """By chance it would get a fifth right. The tiny model sees little but colour."""
    prefix = str(tmp_path / "flowers")
    source = tiny_model if model == "tiny" else model
    imageshards.run(
        input_path=shared_data / "flowers/all.csv", output_path=prefix, model=source, split="80/10/10"
    )
    for name in ("train_classifier.py", "train_with_pytorch.py"):
        assert runpy.run_path(str(EXAMPLES / name))["train"](prefix, epochs=10) >= least
