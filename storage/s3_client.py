"""Finds an S3 server, its region and the keys for it, by the rules that Amazon's own tools follow."""

import os
import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError
from botocore.utils import determine_content_length

from .errors import InputError
from .overlap import WIDTH
from .retrying import Retries

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
SILENCE_SECONDS = 20.0

_SMALL_BODY_BYTES = 1 << 20
_connecting = threading.Lock()


@dataclass(frozen=True)
class Connection:
    """A botocore client, which renews temporary keys by itself, and the state of its retries."""

    client: Any
    retries: Retries

    @property
    def endpoint(self) -> str:
        return str(self.client.meta.endpoint_url)


def connect(subject: str) -> Connection:
    """Sends nothing to the S3 server. Messages begin with `subject`."""
    missing = [name for name in KEYS if not _variable(name)]
    if len(missing) == 1:
        raise InputError(f"{subject} needs credentials. Set {missing[0]} in the environment.")
    try:
        with _connecting:
            return _connect(tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))))
    except (BotoCoreError, ValueError) as error:
        raise InputError(f"{subject} cannot be opened: {without_keys(str(error)).rstrip('.')}.") from None


def forget_connections() -> None:
    """Make the next `connect` read the profile's files again."""
    _connect.cache_clear()


def without_keys(text: str) -> str:
    for secret in filter(None, map(_variable, (*KEYS, "AWS_SESSION_TOKEN"))):
        text = text.replace(secret, "(hidden)")
    return re.sub(r"(?<=://)[^/\s]+@", "(hidden)@", text)


@lru_cache(maxsize=8)  # Every task opens the store anew, and should find its connections alive.
def _connect(variables: tuple[tuple[str, str], ...]) -> Connection:
    """`variables` only tells one set-up from another."""
    session = botocore.session.get_session()
    profile = session.get_scoped_config()
    # Many servers other than Amazon's lack the newer checksums, so those are off unless the user says otherwise.
    checksums = {
        name: "when_required"
        for name in ("request_checksum_calculation", "response_checksum_validation")
        if not (_variable(f"AWS_{name.upper()}") or name in profile)
    }
    # As the session's default, these limits also hold for the requests that fetch a role's keys.
    session.set_default_client_config(
        Config(
            connect_timeout=SILENCE_SECONDS,
            read_timeout=SILENCE_SECONDS,
            retries={"total_max_attempts": 1},
            max_pool_connections=WIDTH,
            **checksums,
        )
    )
    if endpoint := _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT").rstrip("/"):
        _check_endpoint(endpoint)
    region = _region_in(endpoint) or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    session.set_config_variable("region", region or session.get_config_variable("region") or "us-east-1")
    if _variable(KEYS[0]):
        session.set_credentials(*map(_variable, KEYS), _variable("AWS_SESSION_TOKEN") or None)
    if session.get_credentials() is None:
        raise ValueError(f"it needs credentials. Set {' and '.join(KEYS)} in the environment, or set AWS_PROFILE")
    client = session.create_client("s3", endpoint_url=endpoint or None)
    _check_endpoint(client.meta.endpoint_url)
    client.meta.events.register("before-sign.s3.PutObject", _send_small_body_at_once)
    return Connection(client, Retries())


def _variable(*names: str) -> str:
    """The first of these environment variables that has a value."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _check_endpoint(endpoint: str) -> None:
    if not re.fullmatch(r"https?://[^\s/@?#]+[^\s@?#]*", endpoint):
        raise ValueError(
            "its server's address must be a URL with no credentials in it. Set AWS_ENDPOINT_URL to one such as "
            "http://127.0.0.1:9000, or leave it unset for Amazon"
        )


def _region_in(endpoint: str) -> str:
    """Amazon refuses a request that is signed for another region than its endpoint's."""
    match = re.search(r"[.-]([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:vpce\.)?amazonaws\.com(?:\.cn)?(?::\d+)?$", endpoint)
    return match[1] if match else ""


def _send_small_body_at_once(request: Any, **_: object) -> None:
    """Asking first whether the server wants the body costs a round trip, which pays only for a large one."""
    if determine_content_length(request.body) < _SMALL_BODY_BYTES:
        del request.headers["Expect"]
