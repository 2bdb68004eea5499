"""The environment variables that a worker on another machine takes over from its launcher."""

import os

RETRY_SECONDS = "IMAGESHARDS_RETRY_SECONDS"
REQUESTER_PAYS = "IMAGESHARDS_REQUESTER_PAYS"

from_launcher: dict[str, str] = {}  # filled only in workers


def setting(name: str) -> str | None:
    return os.environ.get(name) or from_launcher.get(name)


def for_workers() -> dict[str, str]:
    return {name: os.environ[name] for name in (REQUESTER_PAYS, RETRY_SECONDS) if name in os.environ}
