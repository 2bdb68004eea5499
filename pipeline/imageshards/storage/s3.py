"""Objects in S3, or in any service that speaks its protocol."""

import base64
import contextlib
import os
import re
import ssl
import threading
from typing import Any, BinaryIO

import google_crc32c
import urllib3

from imageshards import environment
from imageshards.environment import REQUESTER_PAYS, setting
from imageshards.storage.base import Fetched, FileInfo, Forbidden, NotFound, Reserve, StorageError, WebRules
from imageshards.storage.remote import CHUNK, Body, Buckets, PassingError, may_pass

boto3 = environment.require("boto3", "s3", "s3://")

import botocore  # noqa: E402 - it comes with boto3
from botocore import exceptions  # noqa: E402

_LOG_IN = (
    "Log in with `aws configure` or `aws sso login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)
_PASSING_CODES = ("RequestTimeout", "BadDigest", "IncompleteBody", "OperationAborted", "InternalError")
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch")
_BROKEN_TRANSFERS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    botocore.parsers.ResponseParserError,
    urllib3.exceptions.HTTPError,  # botocore lets some through, such as an SSLError in the middle of a body
    ssl.SSLError,
)
_SINGLE_REQUEST = 5 << 30  # the most that S3 takes or copies at once
_ATTEMPTS_FOR_A_PART = 6

_lock = threading.Lock()
_clients: dict[tuple[int, str | None, int], Any] = {}


def _client(attempts: int = 1) -> Any:
    """`call` repeats whole requests, by one rule. Only a transfer in parts needs `attempts` for each."""
    key = os.getpid(), os.environ.get("AWS_ENDPOINT_URL"), attempts
    with _lock:
        if key not in _clients:
            session = boto3.Session()
            config = botocore.config.Config(
                signature_version=None if session.get_credentials() else botocore.UNSIGNED,
                retries={"total_max_attempts": attempts},
                max_pool_connections=128,
                connect_timeout=10,
                read_timeout=120,
            )
            _clients[key] = session.client("s3", config=config)
        return _clients[key]


def _address(path: str, field: str = "Key") -> dict[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    if not re.fullmatch(r"[\w.-]{1,255}", bucket, re.ASCII):
        raise NotFound(f"{bucket!r} is not a bucket's name")
    if field == "Key" and (not key or re.search("[\ud800-\udfff]", key) or len(key.encode()) > 1024):
        raise NotFound("that is not an object's name")
    return {"Bucket": bucket, field: key} | _payer()


def _payer() -> dict[str, str]:
    return {"RequestPayer": "requester"} if setting(REQUESTER_PAYS) else {}


def _status(error: Any) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _crc32c(file: BinaryIO) -> str:
    crc = google_crc32c.Checksum()
    file.seek(0)
    while chunk := file.read(CHUNK):
        crc.update(chunk)
    file.seek(0)
    return base64.b64encode(crc.digest()).decode()


def _is_unsigned() -> bool:
    return _client().meta.config.signature_version is botocore.UNSIGNED


def _refused(code: str, status: int, refusal: str) -> StorageError:
    if code in _BAD_CREDENTIALS or status == 401 or (code == "AccessDenied" and _is_unsigned()):
        with _lock:
            _clients.clear()  # the next request looks for credentials afresh
        return StorageError(f"credentials are missing, wrong or expired ({refusal}). {_LOG_IN}")
    if code == "AccessDenied":
        return Forbidden(f"permission denied ({refusal})")
    return StorageError(f"S3 refused ({refusal})")


class S3(Buckets):
    def __init__(self) -> None:
        self._public: set[str] = set()  # buckets that have given an image without credentials

    def explain(self, error: Exception, verb: str, path: str) -> StorageError | None:
        if isinstance(error, _BROKEN_TRANSFERS):
            return PassingError(type(error).__name__)
        if isinstance(error, exceptions.BotoCoreError):
            return StorageError(f"{error}. Check your AWS settings and credentials.")
        if not isinstance(error, exceptions.ClientError):
            return None
        status, stated = _status(error), error.response.get("Error", {})
        code = stated.get("Code", "")
        refusal = f"{status} {code}: {stated.get('Message', '')}"
        if may_pass(status) or code in _PASSING_CODES:
            return PassingError(f"{status} {code}")
        if status == 404:
            return NotFound("no such object or bucket (404)")
        if status == 412:
            return StorageError("it changed while it was being read")
        if error.operation_name == "HeadObject":  # its answer has no body, and so no code
            try:
                self.download(path, 0, 1, None)
            except Exception as second:
                return self.explain(second, verb, path)
        return _refused(code, status, refusal)

    def _is_public(self, path: str, sampled: tuple[str, ...]) -> bool:
        bucket = _address(path)["Bucket"]
        for other in sampled if bucket not in self._public else ():
            if other != path and other.startswith(f"s3://{bucket}/"):
                with contextlib.suppress(exceptions.ClientError):
                    self.describe(other)
                    self._public.add(bucket)
                    break
        return bucket in self._public

    def fetch(
        self, path: str, known_version: str | None, limit: int, reserve: Reserve, web: WebRules
    ) -> Fetched:
        condition = {"IfNoneMatch": known_version} if known_version else {}
        body = Body(limit, reserve)

        def request() -> Fetched:
            try:
                reply = _client().get_object(**_address(path), **condition)
            except exceptions.ClientError as error:
                if known_version and _status(error) == 304:
                    return Fetched(known_version, None)
                # So a public bucket that may not be listed answers for an absent key.
                if _status(error) == 403 and _is_unsigned() and self._is_public(path, web.sampled):
                    raise Forbidden(
                        "it is absent or private, in a bucket that is read without credentials"
                    ) from error
                raise
            if _is_unsigned():
                self._public.add(_address(path)["Bucket"])
            with contextlib.closing(reply["Body"]) as stream:
                body.restart()
                body.expect(reply.get("ContentLength", 0))
                body.writelines(stream.iter_chunks(1 << 20))
            return Fetched(reply["ETag"], None if reply["ETag"] == known_version else body.getvalue())

        return self.call("read", path, request)

    def describe(self, path: str) -> FileInfo:
        reply = _client().head_object(**_address(path))
        return FileInfo(path, reply["ContentLength"], reply["ETag"])

    def stored_checksum(self, path: str) -> int | None:
        if _client().meta.config.response_checksum_validation == "when_required":
            return None
        reply = self.call(
            "read", path, lambda: _client().head_object(**_address(path), ChecksumMode="ENABLED")
        )
        stored = reply.get("ChecksumCRC32C", "")
        # That of an upload in parts ends in "-N", and is a checksum of checksums.
        return int.from_bytes(base64.b64decode(stored)) if stored and "-" not in stored else None

    def download(self, path: str, start: int, length: int | None, version: str | None) -> bytes:
        more = {"IfMatch": version} if version else {}
        if start or length:
            more["Range"] = f"bytes={start}-{start + length - 1 if length else ''}"
        try:
            return _client().get_object(**_address(path), **more)["Body"].read()
        except exceptions.ClientError as error:
            if _status(error) == 416:
                return b""
            raise

    def page(self, start: str, delimiter: str, token: str | None) -> tuple[list[FileInfo], str | None]:
        more = {"Delimiter": delimiter, "ContinuationToken": token}
        address = _address(start, "Prefix")
        reply = _client().list_objects_v2(**address, **{name: value for name, value in more.items() if value})
        root = f"s3://{address['Bucket']}/"
        files = [
            FileInfo(root + file["Key"], file["Size"], file["ETag"]) for file in reply.get("Contents", ())
        ]
        folders = [FileInfo(root + folder["Prefix"]) for folder in reply.get("CommonPrefixes", ())]
        return files + folders, reply.get("NextContinuationToken")

    def upload(self, path: str, file: BinaryIO, size: int) -> None:
        address = _address(path)
        file.seek(0)
        if size <= _SINGLE_REQUEST:
            is_wanted = _client().meta.config.request_checksum_calculation != "when_required"
            checksum = {"ChecksumAlgorithm": "CRC32C", "ChecksumCRC32C": _crc32c(file)} if is_wanted else {}
            _client().put_object(**address, Body=file, **checksum)
        else:
            _client(_ATTEMPTS_FOR_A_PART).upload_fileobj(file, address["Bucket"], address["Key"], _payer())

    def move(self, source: str, target: str, version: str | None) -> None:
        """S3 cannot rename. The copy appears whole, and the source goes after it."""

        def request() -> None:
            old, new, entry = _address(source), _address(target), self.describe(source)
            if version and entry.version != version:
                raise NotFound("another object has taken its place")
            origin = {"Bucket": old["Bucket"], "Key": old["Key"]}
            condition = {"CopySourceIfMatch": version} if version else {}
            if entry.size <= _SINGLE_REQUEST:
                _client().copy_object(**new, CopySource=origin, **condition)
            else:
                _client(_ATTEMPTS_FOR_A_PART).copy(origin, new["Bucket"], new["Key"], _payer() | condition)

        self.call("move", source, request)
        self.delete(source, version)

    def delete(self, path: str, version: str | None) -> None:
        def request() -> None:
            try:
                _client().delete_object(**_address(path), **({"IfMatch": version} if version else {}))
            except exceptions.ClientError as error:
                if version and _status(error) == 501:  # it has no conditions. The caller has just looked
                    _client().delete_object(**_address(path))
                elif _status(error) != 412:
                    raise

        with contextlib.suppress(NotFound):
            self.call("delete", path, request)
