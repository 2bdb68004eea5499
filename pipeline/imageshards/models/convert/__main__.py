"""The child process: `python -m imageshards.models.convert TASK SCRATCH JSON_ARGUMENTS`."""

import contextlib
import json
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imageshards.errors import Error, InputError, JobError
from imageshards.models.catalog import Origin
from imageshards.models.checks import reason
from imageshards.models.child import FAILURE_FILE
from imageshards.models.convert import download
from imageshards.models.telemetry import without_telemetry
from imageshards.models.torch_files import require_libraries


def prepare(source: str, origin: dict[str, Any], image_size: int | None, folder: str) -> None:
    place = Origin(**origin)
    files, target = download.fetch(source, place), Path(folder)
    if place.kind == "onnx":
        from imageshards.models.convert import onnx_file

        with _explained(
            source, "Check that it is whole, with any external weights beside it in a file named after it."
        ):
            onnx_file.export(files, source, image_size, target)
    elif place.kind == "huggingface" and download.is_built_in(files.joinpath):
        try:
            with _explained(source, ""):
                _with_tensorflow(files, source, place, image_size, target)
        except _Unusable:  # a variant of that family which only its own library knows
            shutil.rmtree(target)
            target.mkdir()
            _with_its_library(files, source, place, image_size, target)
    elif place.kind == "huggingface" or (place.kind == "folder" and not any(files.glob("saved_model.pb*"))):
        _with_its_library(files, source, place, image_size, target)
    else:
        with _explained(
            source, "It must map float32 images [N, H, W, 3] to [N, D]; check its files and --image_size."
        ):
            _with_tensorflow(files, source, place, image_size, target)


class _Unusable(InputError):
    pass


@contextlib.contextmanager
def _explained(source: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (Error, ImportError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None):
            raise  # The machine's fault, not the model's.
        raise _Unusable(f"The model {source} cannot be used: {reason(error)} {advice}") from error


def _with_its_library(files: Path, source: str, place: Origin, image_size: int | None, folder: Path) -> None:
    require_libraries(f"The model {source}")
    from imageshards.models.convert import library

    advice = (
        "It must be an image encoder that takes square RGB images, and needs no code from its repository."
    )
    with _explained(source, "Try it without --image_size." if image_size else advice):
        library.export(files, place.location, source, image_size, folder)


def _with_tensorflow(files: Path, source: str, place: Origin, image_size: int | None, folder: Path) -> None:
    # Imported only now, so that a hub that is out of reach is reported without waiting for TensorFlow.
    import tensorflow as tf

    from imageshards.models.convert import export, huggingface, saved_model

    # The graph runs twice here, and optimising it would take longer than that.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        if place.kind == "huggingface":
            network = huggingface.load(files, image_size)
        else:
            network = saved_model.load(files, source, image_size, place.usual_size)
        export.export(network, source, folder)
    except tf.errors.ResourceExhaustedError as error:
        raise JobError(f"Preparing the model ran out of memory or disk space: {reason(error)}") from error


def quantize(**arguments: Any) -> None:
    from imageshards.models.convert import precision

    precision.quantize(**arguments)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(task: str, scratch: str, arguments: str) -> int:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        with without_telemetry():
            (prepare if task == "prepare" else quantize)(**json.loads(arguments))
    except Exception as error:
        details = error.args if isinstance(error, Error) else [f"Preparing the model failed: {reason(error)}"]
        kind = InputError if isinstance(error, _Unusable) else type(error)
        Path(scratch, FAILURE_FILE).write_text(json.dumps({"kind": kind.__name__, "arguments": details}))
        return 1
    return 0


if __name__ == "__main__":
    # Everything is on disk by now, and TensorFlow takes seconds to tear itself down.
    os._exit(main(*sys.argv[1:]))
