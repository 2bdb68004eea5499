"""Objects in Cloud Storage, through one client for each process."""

import base64
import contextlib
import os
import re
import threading
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, BinaryIO

import google.auth
import google_crc32c
import requests
import urllib3
from google.api_core import exceptions
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud import storage
from google.cloud.storage import Blob, Bucket
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from imageshards.environment import REQUESTER_PAYS, setting
from imageshards.storage.base import Fetched, FileInfo, Forbidden, NotFound, Reserve, StorageError, WebRules
from imageshards.storage.remote import CHUNK, Body, Buckets, PassingError, may_pass

LOG_IN = "Log in with `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_CONNECTIONS = 128
_BROKEN_TRANSFERS = (
    ConnectionError,
    TimeoutError,
    DataCorruption,
    auth_errors.TransportError,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ConnectionError,
    requests.exceptions.ContentDecodingError,
    requests.exceptions.Timeout,
    urllib3.exceptions.HTTPError,
)

_lock = threading.Lock()
_clients: dict[tuple[int, str | None], storage.Client] = {}


def _ask_once(*args: Any, **kwargs: Any) -> Any:
    # Off Google Cloud nothing answers for the metadata server, and google-auth would keep asking.
    try:
        return Request()(*args, **{**kwargs, "timeout": 1.5})
    except auth_errors.TransportError:
        return SimpleNamespace(status=404, headers={}, data=b"")


def find_credentials() -> Any | None:
    """The application default credentials, or None if nobody is logged in."""
    try:
        return google.auth.default(scopes=storage.Client.SCOPE, request=_ask_once)[0]
    except auth_errors.DefaultCredentialsError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise StorageError(f"GOOGLE_APPLICATION_CREDENTIALS is not usable: {error}") from error
        return None


def _connect(emulated: bool) -> storage.Client:
    # Otherwise the client makes extra requests to label traces that nobody collects.
    os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    found = None if emulated else find_credentials()
    credentials = found or AnonymousCredentials()
    # A 401 gets one try with a new token, where there is a token to renew.
    session = AuthorizedSession(credentials, max_refresh_attempts=1 if found else 0)
    pool = requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS)
    session.mount("https://", pool)
    session.mount("http://", pool)
    return storage.Client(project=None, credentials=credentials, _http=session)


def client() -> storage.Client:
    key = os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST")
    with _lock:
        if key not in _clients:
            _clients[key] = _connect(emulated=bool(key[1]))
        return _clients[key]


def quota_project() -> str | None:
    """The project that the credentials name in every request, which also pays for Requester Pays."""
    return getattr(client()._credentials, "quota_project_id", None)


@dataclass(frozen=True)
class Refusal:
    """An error that Cloud Storage answered with."""

    status: int
    reason: str  # Google's word for it, if the answer has one
    message: str

    @staticmethod
    def of(error: Exception) -> "Refusal | None":
        if not isinstance(error, GoogleAPICallError | InvalidResponse) or error.response is None:
            return None
        try:
            stated = error.response.json()["error"]
            reason, message = stated["errors"][0]["reason"], stated["message"]
        except (ValueError, LookupError, TypeError):
            reason, message = "", error.response.text
        return Refusal(error.response.status_code, reason, " ".join(message.split())[:400])

    def __str__(self) -> str:
        return f"{self.status} {self.reason}".strip() + f": {self.message}"


def logged_out() -> StorageError:
    with _lock:
        _clients.clear()  # the next request looks for credentials afresh
    return StorageError(f"credentials are missing or expired (401). {LOG_IN}")


def explain_transport(error: Exception) -> StorageError | None:
    """What an error means that came without an answer from Cloud Storage."""
    renewable = isinstance(error, auth_errors.RefreshError) and (
        error.retryable or isinstance(error.__cause__, auth_errors.TransportError)
    )
    if renewable or isinstance(error, _BROKEN_TRANSFERS):
        return PassingError(type(error).__name__)
    return logged_out() if isinstance(error, auth_errors.GoogleAuthError) else None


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


def _entry(blob: Blob) -> FileInfo:
    return FileInfo(f"gs://{blob.bucket.name}/{blob.name}", int(blob.size), str(blob.generation))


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
            return explain_transport(error)
        status = refusal.status
        if may_pass(status) or (status == 410 and verb == "write"):  # 410: the upload's session is lost
            return PassingError(str(status))
        if status == 404:
            return NotFound("no such object or bucket (404)")
        if status == 401:
            return logged_out()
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
        if not (payer := bucket.user_project or quota_project()):
            return None
        try:
            bucket.test_iam_permissions(["storage.objects.get"], **_ONCE)
        except exceptions.Forbidden as error:
            return StorageError(f"the project {payer} cannot be billed ({Refusal.of(error)})")
        except Exception as error:
            if isinstance(explained := self.explain(error, "describe", path), PassingError):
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

    def describe(self, path: str) -> FileInfo:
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

    def page(self, start: str, delimiter: str, token: str | None) -> tuple[list[FileInfo], str | None]:
        bucket, name = _split(start)
        listing = client().list_blobs(
            bucket, prefix=name, delimiter=delimiter or None, page_token=token, **_ONCE
        )
        page = next(listing.pages)
        folders = [FileInfo(f"gs://{bucket.name}/{child}") for child in page.prefixes]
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
