"""Models: prepare one once, carry it to the workers, and run it there.

Importing this package imports neither TensorFlow nor OpenVINO.
"""

from imageshards.models.catalog import NAMES
from imageshards.models.engines import ENGINES, Engine, load_engine, load_text_engine
from imageshards.models.model import Agreement, Model, ModelUnavailable
from imageshards.models.preparation import prepare
from imageshards.models.transfer import save, stage

__all__ = [
    "ENGINES",
    "NAMES",
    "Agreement",
    "Engine",
    "Model",
    "ModelUnavailable",
    "load_engine",
    "load_text_engine",
    "prepare",
    "save",
    "stage",
]
