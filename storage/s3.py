"""Objects on an S3-compatible server.

The endpoint and the keys come from the environment and from nowhere else. Left to itself, an S3
client would ask a cloud's metadata service for keys, and send any that it has to Amazon.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from urllib.parse import urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from .errors import InputError, RunError
from .objects import Stat

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_SECRETS = (*_KEYS, "AWS_SESSION_TOKEN")
_RETRIES = 6


def open_s3(url: str) -> "S3Objects":
    """Makes no request. No message repeats a URL that could hold a credential."""
    if (match := re.fullmatch(r"s3://([\w.-]+)(?:/([^?#@]*))?", url)) is None:
        raise InputError(
            "store: a URL must look like s3://bucket/prefix, with no user name, password or query. "
            f"Credentials go in {' and '.join(_KEYS)}."
        )
    if missing := [name for name in _KEYS if not os.environ.get(name)]:
        raise InputError(f"store: {url} needs credentials. Set {' and '.join(missing)} in the environment.")
    endpoint = _first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if not re.fullmatch(r"https?://[^\s/@?#]+[^\s@?#]*", endpoint):
        raise InputError(
            f"store: {url} needs its server's address, with no credentials in it. Set AWS_ENDPOINT_URL to one such "
            "as http://127.0.0.1:9000 or, for Amazon, https://s3.REGION.amazonaws.com."
        )
    region = _first("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    return _connect(match[1], (match[2] or "").strip("/"), endpoint.rstrip("/"), region, *map(_first, _SECRETS))


def _first(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


@lru_cache(maxsize=8)  # Every task opens the store anew, and should find its connections alive.
def _connect(bucket: str, prefix: str, endpoint: str, region: str, key: str, secret: str, token: str) -> "S3Objects":
    url = f"s3://{bucket}/{prefix}".rstrip("/")
    try:
        store = S3Store(
            bucket,
            prefix=prefix or None,
            endpoint=endpoint,
            region=region,
            access_key_id=key,
            secret_access_key=secret,
            **({"session_token": token} if token else {}),  # type: ignore[arg-type]
            virtual_hosted_style_request=False,
            client_options={"allow_http": urlsplit(endpoint).scheme == "http", "timeout": timedelta(minutes=10)},
            retry_config={"max_retries": _RETRIES, "retry_timeout": timedelta(minutes=1)},
        )
    except (BaseError, ValueError) as error:
        raise InputError(f"store: {url} cannot be opened: {_reason(error)}.") from None
    return S3Objects(store, f"{url} at {endpoint}")


class S3Objects:
    def __init__(self, store: S3Store, label: str) -> None:
        self._store, self._label = store, label

    def get(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        if stop is not None and stop <= start:
            return b""
        with self._explained(f"read {path} from"):
            try:
                if stop is not None:
                    return bytes(self._store.get_range(path, start=start, end=stop))
                return bytes(self._store.get(path, options={"range": {"offset": start}} if start else None).bytes())
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):
                    raise InputError(f"store: there is no bucket for {self._label}. Create it first.") from None
                raise FileNotFoundError(path) from None
            except BaseError as error:
                if "416 Range Not Satisfiable" in str(error):  # It starts past the end, where a file gives nothing.
                    return b""
                raise

    def create(self, path: str, data: bytes, *, durable: bool = True) -> bool:
        with self._explained("write to"):
            for _ in range(_RETRIES):
                try:
                    self._store.put(path, data, mode="create", use_multipart=False)
                    return True
                except AlreadyExistsError:
                    if self._exists(path):  # The same error may only mean that another write is under way.
                        return False
                except FileNotFoundError:
                    raise RunError(f"cannot write to {self._label}: its bucket does not exist.") from None
        raise RunError(f"cannot write {path} to {self._label}: other writes to it keep failing.")

    def list(self, folder: str) -> list[Stat]:
        with self._explained("list"):
            found = self._store.list(folder or None, chunk_size=1000).collect()
        stats = (Stat(meta["path"], meta["size"], meta["last_modified"].timestamp()) for meta in found)
        return sorted(stats, key=lambda stat: stat.path)

    def delete(self, path: str) -> None:
        with self._explained(f"delete {path} from"):
            self._store.delete(path)

    def _exists(self, path: str) -> bool:
        try:
            self._store.head(path)
        except FileNotFoundError:
            return False
        return True

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except BaseError as error:  # Not chained, since a server's reply may repeat the keys.
            raise RunError(f"cannot {action} {self._label}: {_reason(error)}.") from None


def _reason(error: Exception) -> str:
    text = str(error)
    code = re.search(r"<Code>(\w+)</Code>", text)
    reason = f"the server says {code[1]}" if code else text.partition("\n")[0].rpartition(" - ")[2]
    for secret in filter(None, map(_first, _SECRETS)):
        reason = reason.replace(secret, "(hidden)")
    return reason
