"""The failures that reach a user as a message, not a traceback."""


class Error(Exception):
    """The base of imageshards' own errors. The text names the cause and, where there is one, the fix."""

    exit_status = 1


class InputError(Error):
    """The call or its input is wrong."""

    exit_status = 2


class JobError(Error):
    """The job or a check failed."""
