"""Many starts of the engine on a busy machine, with each vector compared to a reference."""

import subprocess
import sys

import numpy as np
import pytest

from imageshards import models
from support.models import prepare_or_skip

_START = """
import sys, numpy as np
if int(sys.argv[2]) % 2:
    import tensorflow
from imageshards import models
saved = np.load(sys.argv[1])
model = models.prepare(sys.argv[3], engine="openvino")
for start in range(3):
    engine = models.load_engine(model, "openvino", 4)
    for turn in range(2):  # all requests start at once, and are then used again
        futures = [engine.submit([image]) for image in saved["images"]]
        found = np.concatenate([future.result() for future in futures])
        np.testing.assert_allclose(found, saved["vectors"], atol=1e-3 * abs(saved["vectors"]).max())
    engine.close()
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siglip_base", "resnet50"])
def test_no_start_under_load_gives_a_wrong_vector(tmp_path, name):
    model = prepare_or_skip(name)
    images = np.random.default_rng(0).integers(0, 256, (8, model.size, model.size, 3), np.uint8)
    engine = models.load_engine(model, "openvino", 1)
    np.savez(
        tmp_path / "a.npz",
        images=images,
        vectors=np.concatenate([engine.submit([one]).result() for one in images]),
    )
    engine.close()
    starts = [
        subprocess.Popen([sys.executable, "-c", _START, tmp_path / "a.npz", str(n), name]) for n in range(4)
    ]
    assert [start.wait() for start in starts] == [0] * 4
