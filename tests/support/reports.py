"""`imageshards report`, as a user runs it."""

import contextlib
import io
import json

from imageshards import storage
from imageshards.cli.main import main
from support import data


def printed_by_report(prefix, **flags):
    words = (f"--{name}" if value is True else f"--{name}={value}" for name, value in flags.items())
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["report", str(prefix), *words]) == 0
    return printed.getvalue()


def report_of(prefix, **flags):
    """Writes the report, and gives the content of report.json."""
    printed_by_report(prefix, **flags)
    return json.loads(storage.read(data.beside(prefix, "report.json")))
