"""Imports TensorFlow without its banners."""

import os
import sys
import threading
from typing import Any

_importing = threading.Lock()


def import_tensorflow() -> Any:
    with _importing:
        if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
            import tensorflow

            return tensorflow
        # Native code prints them before it reads the log level, so only the descriptor can hide them.
        stderr = os.dup(2)
        try:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
            import tensorflow
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        return tensorflow
