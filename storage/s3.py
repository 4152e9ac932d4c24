"""Objects on Amazon S3, or on a server that speaks its protocol."""

import base64
import hashlib
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from botocore import exceptions
from botocore.parsers import ResponseParserError
from botocore.retries import standard
from urllib3.exceptions import HTTPError

from . import s3_client
from .errors import InputError, RunError
from .objects import Stat
from .retrying import Trouble

T = TypeVar("T")

# One PUT holds 5 GB. Going in parts sooner than that keeps a retry short.
LARGEST_PUT_BYTES = 256 << 20
PART_BYTES = 64 << 20
_UPLOADS = 5

# botocore lets some of urllib3's errors through while it reads a body, such as those of TLS.
_NETWORK_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
_BOTOCORES_RULES = standard.OrRetryChecker([standard.TransientRetryableChecker(), standard.ThrottledRetryableChecker()])
_ALSO_PASSING = frozenset({408, 409, 429})  # 409 says that another write to the object is under way.


class _ConditionFailed(Exception):
    """The object exists though it should not, or has another ETag than it should."""


class _UploadVoid(Exception):
    """Another write came between an upload's parts and its completion. That upload can never be completed."""


class _PastTheEnd(Exception):
    """A range starts after an object's last byte."""


def open_s3(url: str, *, where: str = "store") -> "S3Objects":
    """Sends nothing to the S3 server. No message repeats a URL that could hold a credential."""
    if (match := re.fullmatch(r"s3://([\w.-]+)(?:/([^?#@]*))?", url)) is None:
        raise InputError(
            f"{where}: a URL must look like s3://bucket/prefix, with no user name, password or query. "
            f"Credentials go in {' and '.join(s3_client.KEYS)}, or in a profile."
        )
    return S3Objects(s3_client.connect(f"{where}: {url}"), match[1], (match[2] or "").strip("/"), where)


class S3Objects:
    """The objects below one prefix of a bucket."""

    def __init__(self, connection: s3_client.Connection, bucket: str, prefix: str, where: str) -> None:
        self._client, self._retries = connection.client, connection.retries
        self._bucket, self._prefix, self._where = bucket, f"{prefix}/" if prefix else "", where
        self._label = f"s3://{bucket}/{prefix}".rstrip("/") + f" at {connection.endpoint}"

    def get(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        if stop is not None and stop <= start:
            return b""
        is_whole = start == 0 and stop is None
        span = {} if is_whole else {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}

        def read() -> bytes:
            return bytes(self._client.get_object(**self._address(path), **span)["Body"].read())

        try:
            return self._request(f"read {path} from", read)
        except _PastTheEnd:  # Where a file gives nothing.
            return b""

    def download(self, stat: Stat, target: Path) -> None:
        """Copy an object to a file in bounded memory, provided that it is still the one that was listed."""

        def copy() -> None:
            body = self._client.get_object(**self._address(stat.path), IfMatch=f'"{stat.etag}"')["Body"]
            with target.open("wb") as file:
                shutil.copyfileobj(body, file, 1 << 20)

        try:
            self._request(f"read {stat.path} from", copy)
        except _ConditionFailed:
            raise RunError(f"{stat.path} in {self._label} changed while it was being read. Run again.") from None

    def stat(self, path: str) -> Stat:
        """Raises FileNotFoundError."""
        head = self._request(f"read {path} from", partial(self._client.head_object, **self._address(path)))
        return Stat(path, head["ContentLength"], head["LastModified"].timestamp(), head["ETag"].strip('"'))

    def create(self, path: str, data: bytes, *, durable: bool = True) -> bool:
        """A write whose reply was lost is sent again. It then finds its own object, and gives false."""
        try:
            if len(data) > LARGEST_PUT_BYTES:
                self._create_in_parts(path, data)
            else:
                self._write(self._client.put_object, path, **_checked(data), IfNoneMatch="*")
        except _ConditionFailed:
            return False
        return True

    def list(self, folder: str) -> list[Stat]:
        found: list[Stat] = []
        query = {"Bucket": self._bucket, "Prefix": self._prefix + (f"{folder}/" if folder else "")}
        while True:
            page = self._request("list", partial(self._client.list_objects_v2, **query))
            # A key that ends in a slash is how consoles show an empty folder.
            found += [self._listed(item) for item in page.get("Contents", ()) if not item["Key"].endswith("/")]
            if not page.get("IsTruncated"):
                return sorted(found, key=lambda stat: stat.path)
            query["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._request(f"delete {path} from", partial(self._client.delete_object, **self._address(path)))

    def _create_in_parts(self, path: str, data: bytes) -> None:
        for _ in range(_UPLOADS):
            with suppress(_UploadVoid):
                return self._upload(path, data)
        raise RunError(f"cannot write {path} to {self._label}: other writes to it keep coming between. Run again.")

    def _upload(self, path: str, data: bytes) -> None:
        """The object appears, whole, only with the last request, which is conditional as one PUT is."""
        client = self._client
        upload = self._write(client.create_multipart_upload, path)["UploadId"]
        try:
            parts = []
            for number, start in enumerate(range(0, len(data), PART_BYTES), 1):
                body = data[start : start + PART_BYTES]
                reply = self._write(client.upload_part, path, UploadId=upload, PartNumber=number, **_checked(body))
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
            whole = {"UploadId": upload, "MultipartUpload": {"Parts": parts}}
            self._write(client.complete_multipart_upload, path, **whole, IfNoneMatch="*")
        except FileNotFoundError:  # The upload is gone, as it is once a request whose reply was lost has completed it.
            with suppress(FileNotFoundError):
                self.stat(path)
                raise _ConditionFailed from None
            raise RunError(f"cannot write {path} to {self._label}: the server dropped the upload.") from None
        except (_ConditionFailed, _UploadVoid, RunError):
            with suppress(RunError, FileNotFoundError):
                self._write(client.abort_multipart_upload, path, UploadId=upload)
            raise

    def _address(self, path: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + path}

    def _listed(self, item: dict[str, Any]) -> Stat:
        path = item["Key"].removeprefix(self._prefix)
        return Stat(path, item["Size"], item["LastModified"].timestamp(), item.get("ETag", "").strip('"'))

    def _write(self, operation: Callable[..., Any], path: str, **arguments: object) -> Any:
        return self._request(f"write {path} to", partial(operation, **self._address(path), **arguments))

    def _request(self, verb: str, send: Callable[[], T]) -> T:
        action = f"{verb} {self._label}"

        def attempt() -> T | Exception:
            """A refusal is returned, since it shows that the server is up."""
            try:
                return send()
            except exceptions.ClientError as error:
                return self._refusal(error, action)
            except (exceptions.BotoCoreError, ResponseParserError, HTTPError) as error:
                return _failure(error, action)

        outcome = self._retries.call(attempt, action)
        if isinstance(outcome, Exception):
            raise outcome  # Not chained to the library's error, since a server's reply may repeat the keys.
        return outcome

    def _refusal(self, error: exceptions.ClientError, action: str) -> Exception:
        """What the server's answer means. Raises Trouble if it may pass."""
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = re.sub(r"\W", "", str(error.response.get("Error", {}).get("Code") or status))
        reason = f"the server says {code}"
        if error.operation_name.startswith("AssumeRole"):
            reason = f"the service that gives the role's keys says {code}"
        if status == 409 and error.operation_name == "CompleteMultipartUpload":
            return _UploadVoid()
        if _may_pass(error.response, status):
            raise Trouble(reason)
        if code == "NoSuchBucket":
            return InputError(f"{self._where}: there is no bucket for {self._label}. Create it first.")
        if status == 404 and error.operation_name not in ("PutObject", "CreateMultipartUpload", "ListObjectsV2"):
            return FileNotFoundError(f"cannot {action}: it is not there")
        if status == 412:
            return _ConditionFailed()
        if status == 416:
            return _PastTheEnd()
        if code == "ExpiredToken":
            s3_client.forget_connections()
            return RunError(f"cannot {action}: the keys have expired. A profile or a role renews its own.")
        return RunError(f"cannot {action}: {reason}.")


def _checked(body: bytes) -> dict[str, Any]:
    """A body with the one checksum that every server knows. A bucket under Object Lock takes none without."""
    return {"Body": body, "ContentMD5": base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()}


def _may_pass(response: Any, status: int | None) -> bool:
    answer = standard.RetryContext(1, parsed_response=response, http_response=SimpleNamespace(status_code=status))
    return status in _ALSO_PASSING or bool(_BOTOCORES_RULES.is_retryable(answer))


def _failure(error: Exception, action: str) -> RunError:
    """Why there was no answer. Raises Trouble if that may pass."""
    if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
        raise Trouble(f"there was no answer for {s3_client.SILENCE_SECONDS:.0f} seconds")
    text = s3_client.without_keys(" ".join(str(error).split())).rstrip(".")
    if isinstance(error, exceptions.EndpointConnectionError):
        host = re.search(r"https?://([^/\"]+)", text)
        raise Trouble(f"no connection could be made to {host[1] if host else 'it'}")
    if isinstance(error, (*_NETWORK_ERRORS, ResponseParserError)) and "CERTIFICATE_VERIFY_FAILED" not in text:
        raise Trouble("the connection broke")
    return RunError(f"cannot {action}: {text}.")
