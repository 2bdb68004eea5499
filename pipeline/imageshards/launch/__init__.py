"""From options to a job on a runner. `run` is `imageshards.run`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from imageshards.options import FLAGS, Options
from imageshards.output import Summary

P = ParamSpec("P")
R = TypeVar("R")


def _takes_arguments_of(make: Callable[P, Options]) -> Callable[[Callable[[Options], R]], Callable[P, R]]:
    """Gives a function the signature of `Options`, for type checkers and for `help`."""

    def decorate(function: Callable[[Options], R]) -> Callable[P, R]:
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            unset: Any = dict.fromkeys(FLAGS)  # as the command line leaves them
            return function(make(*args, **unset | kwargs))

        returns = inspect.signature(function).return_annotation
        functools.update_wrapper(call, function)
        call.__signature__ = inspect.signature(make).replace(return_annotation=returns)  # type: ignore[attr-defined]
        return call

    return decorate


@_takes_arguments_of(Options)
def run(options: Options) -> Summary | None:
    """Runs a job. The keywords are the flags of `imageshards run`; `beam_args` is a list of Beam's flags.

    Returns the content of `dataset.json`, or None if the job was handed to Dataflow without waiting for it.
    Raises `InputError` if the call or its input is wrong, and `JobError` if the job fails.
    """
    from imageshards.launch.launch import launch

    return launch(options)
