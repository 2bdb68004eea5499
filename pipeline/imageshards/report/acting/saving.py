"""Writing the files that a person may have edited or replaced, without losing their work."""

import hashlib
import itertools
import json
import os

from imageshards import storage
from imageshards.dataset.prefix import Prefix

DOCUMENT = "report.json"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class OwnFiles:
    """`report.json` notes the digest of each, which tells the next report whether it is still ours."""

    def __init__(self, prefix: Prefix) -> None:
        self._prefix, self.digests, self.notes = prefix, dict[str, str](), list[str]()
        try:
            self._earlier = json.loads(storage.read(prefix.beside(DOCUMENT))).get("files")
        except (storage.NotFound, ValueError, AttributeError):
            self._earlier = {}

    def _is_ours(self, name: str, content: bytes) -> bool:
        path = self._prefix.beside(name)
        if not storage.exists(path) or (there := storage.read(path)) == content:
            return True
        if self._earlier is not None:
            return self._earlier.get(name) == _digest(there)
        # An earlier release noted no digests, and wrote its document last.
        document = self._prefix.beside(DOCUMENT)
        return os.path.exists(path) and os.path.getmtime(path) <= os.path.getmtime(document)

    def write(self, name: str, content: bytes) -> str:
        """Under that name, or else a numbered one. Returns the path."""
        stem, suffix = os.path.splitext(name)
        names = itertools.chain([name], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))
        free = next(one for one in names if self._is_ours(one, content))
        if free != name:
            self.notes.append(f"{name} was saved by someone, and stays as it is. This report's is {free}.")
        storage.write(self._prefix.beside(free), content)
        self.digests[free] = _digest(content)
        return self._prefix.beside(free)
