"""Importing what a plain install leaves out."""

import importlib
from typing import Any

from imageshards.errors import InputError


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}, which is not installed. In a clone of imageshards, run: "
            f"pip install '.[{extra}]'"
        ) from error
