"""Objects in Cloud Storage."""

import base64
import contextlib
import re
from typing import Any, BinaryIO

import google_crc32c
from google.api_core import exceptions
from google.cloud.storage import Blob, Bucket

from imageshards.environment.settings import REQUESTER_PAYS, setting
from imageshards.storage import gcs_client
from imageshards.storage.base import (
    Entry,
    Fetched,
    Forbidden,
    NotFound,
    Reserve,
    StorageError,
    WebRules,
)
from imageshards.storage.gcs_client import Refusal, client
from imageshards.storage.remote import CHUNK, Body, Buckets, Passing, may_pass

# The library's own retries are off: `call` repeats whole requests, by one rule.
_ONCE: dict[str, Any] = {"retry": None, "timeout": (10, 120)}
_NO_PAYER = ("required", "userProjectMissing")


def _split(path: str) -> tuple[Bucket, str]:
    bucket, _, name = path.partition("://")[2].partition("/")
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*[a-z0-9]", bucket):
        raise NotFound(f"{bucket!r} is not a bucket's name")
    return client().bucket(bucket, user_project=setting(REQUESTER_PAYS)), name


def _blob(path: str, version: str | None = None) -> Blob:
    bucket, name = _split(path)
    if not name or len(name.encode(errors="replace")) > 1024 or re.search("[\r\n\ud800-\udfff]", name):
        raise NotFound("that is not an object's name")
    return bucket.blob(name, generation=int(version) if version else None)


def _metadata(path: str) -> Blob:
    blob = _blob(path)
    blob.reload(**_ONCE)
    return blob


def _entry(blob: Blob) -> Entry:
    return Entry(f"gs://{blob.bucket.name}/{blob.name}", int(blob.size), str(blob.generation))


def _rename(source: Blob, target: Blob, generation: int | None) -> None:
    """Atomic, and leaves no soft-deleted copy to pay for."""
    try:
        source.bucket.move_blob(source, target.name, if_source_generation_match=generation, **_ONCE)
    except exceptions.PreconditionFailed as error:
        raise exceptions.NotFound("another object has taken its place") from error
    except (exceptions.MethodNotImplemented, exceptions.MethodNotAllowed):  # as emulators answer
        target.rewrite(source, if_source_generation_match=generation, **_ONCE)
        source.delete(if_generation_match=generation, **_ONCE)


class CloudStorage(Buckets):
    def explain(self, error: Exception, verb: str, path: str) -> StorageError | None:
        if not (refusal := Refusal.of(error)):
            return gcs_client.explain_transport(error)
        status = refusal.status
        if may_pass(status) or (status == 410 and verb == "write"):  # 410: the upload's session is lost
            return Passing(str(status))
        if status == 404:
            return NotFound("no such object or bucket (404)")
        if status == 401:
            return gcs_client.logged_out()
        try:
            if status in (400, 403) and not refusal.reason and verb == "read":
                _metadata(path)  # a download's refusal is plain text, but this one's names its reason
        except Exception as second:
            if not (explained := Refusal.of(second)) or explained.status != status:
                return self.explain(second, "describe", path)
            refusal = explained
        if status == 403 and refusal.reason == "forbidden":
            return self._payer_refused(path) or Forbidden(f"permission denied ({refusal})")
        if status == 400 and refusal.reason in _NO_PAYER:
            return StorageError(f"{refusal} For Requester Pays, set {REQUESTER_PAYS} to the project to bill.")
        return StorageError(f"Cloud Storage refused ({refusal})")

    def _payer_refused(self, path: str) -> StorageError | None:
        """Being barred from billing a project is "forbidden" too, and fails a request open to anyone."""
        bucket = _split(path)[0]
        if not (payer := bucket.user_project or gcs_client.quota_project()):
            return None
        try:
            bucket.test_iam_permissions(["storage.objects.get"], **_ONCE)
        except exceptions.Forbidden as error:
            return StorageError(f"the project {payer} cannot be billed ({Refusal.of(error)})")
        except Exception as error:
            if isinstance(explained := self.explain(error, "describe", path), Passing):
                return explained
        return None

    def fetch(
        self, path: str, known_version: str | None, limit: int, reserve: Reserve, web: WebRules
    ) -> Fetched:
        generation = int(known_version) if known_version and known_version.isdigit() else None
        body = Body(limit, reserve)

        def request() -> Fetched:
            blob = _blob(path)
            body.restart()
            try:
                blob.download_to_file(body, if_generation_not_match=generation, **_ONCE)
            except exceptions.NotModified:
                return Fetched(str(generation), None)
            data = body.getvalue()
            # Emulators send no generation with a download; the content then stands in for it.
            version = str(blob.generation or f"{len(data)}:{google_crc32c.value(data):08x}")
            return Fetched(version, None if version == known_version else data)

        return self.call("read", path, request)

    def describe(self, path: str) -> Entry:
        return _entry(_metadata(path))

    def stored_checksum(self, path: str) -> int | None:
        stored = self.call("read", path, _metadata, path).crc32c
        return int.from_bytes(base64.b64decode(stored)) if stored else None

    def download(self, path: str, start: int, length: int | None, version: str | None) -> bytes:
        span: dict[str, Any] = {"start": start or None}
        if length is not None:
            span = {"start": start, "end": start + length - 1, "raw_download": True, "checksum": None}
        try:
            return bytes(_blob(path, version).download_as_bytes(**span, **_ONCE))
        except exceptions.RequestRangeNotSatisfiable:
            return b""

    def page(self, start: str, delimiter: str, token: str | None) -> tuple[list[Entry], str | None]:
        bucket, name = _split(start)
        listing = client().list_blobs(
            bucket, prefix=name, delimiter=delimiter or None, page_token=token, **_ONCE
        )
        page = next(listing.pages)
        folders = [Entry(f"gs://{bucket.name}/{child}") for child in page.prefixes]
        return [*map(_entry, page), *folders], listing.next_page_token

    def upload(self, path: str, file: BinaryIO, size: int) -> None:
        blob = _blob(path)
        blob.chunk_size = 4 * CHUNK
        blob.upload_from_file(file, rewind=True, size=size, **_ONCE)

    def move(self, source: str, target: str, version: str | None) -> None:
        original = self.call("move", source, _metadata, source)
        if version and str(original.generation) != version:
            raise NotFound(f"cannot move {source}: another object has taken its place")
        attempts = 0

        def request() -> None:
            nonlocal attempts
            attempts += 1
            try:
                _rename(_blob(source), _blob(target), int(version) if version else None)
            except exceptions.NotFound:
                # An earlier attempt may have been carried out, and only its reply lost.
                if attempts == 1 or _metadata(target).crc32c != original.crc32c:
                    raise

        self.call("move", source, request)

    def delete(self, path: str, version: str | None) -> None:
        def request() -> None:
            with contextlib.suppress(exceptions.PreconditionFailed):
                _blob(path).delete(if_generation_match=int(version) if version else None, **_ONCE)

        with contextlib.suppress(NotFound):
            self.call("delete", path, request)
