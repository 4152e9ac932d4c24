"""Keeps credentials out of all that Rollbook stores or prints.

A value is a secret if the job says `{$secret: NAME}`, or if the name beside it says so.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from ...storage.errors import InputError

HIDDEN = "(hidden)"

_SHORTEST = 4  # Anything shorter is part of too many innocent messages.
_SHORTEST_WITHIN_WORDS = 8
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"\w*(secrets?|passw(or)?ds?|passphrase|token|credentials?|(api|access|private|secret)keys?)"
    r"|o?auth|authorization|authentication|bearer|cookies?|creds|jwt|pass|passcode|pwd|signature|webhook"
)
# In `obs_key` and its like, a key is the name of an entry, or a seed.
_KEY_OF_DATA = re.compile(
    r"(obs|observation|state|action|reward|done|info|goal|mask|image|pixel|camera|sensor|input|output|in|out|sort"
    r"|group|agent|episode|metric|success|value|policy|model|param|feature|label|cache|filter|rng|prng|random)s?"
)
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]{16,}")
# A part of a secret that a library may take out and repeat, such as one line of a key file.
_TOKEN = re.compile(r"[\w+/.~%-]{8,}")
_VALUE = r"""(?P<value>'[^'\n]*'|"[^"\n]*"|[^\s;&'"]+)"""
_NAMED = tuple(
    re.compile(pattern)
    for pattern in (
        rf"(?<![\w-])(?P<name>[\w-]{{1,64}}) ?= ?(?={_VALUE})",  # host=db password=...
        rf"(?<![\w-])--(?P<name>[\w-]{{1,64}}) +(?!-)(?={_VALUE})",  # --token ...
        rf"""['"](?P<name>[\w-]{{1,64}})['"] ?: ?(?=['"\d])(?={_VALUE})""",  # {"token": "..."}
        r"(?<![\w.-])(?P<name>Authorization|Cookie|\w+(-\w+)+): (?=(?P<value>[^\n'\"]+))",  # X-API-Key: ...
        rf"(?m)^ *(?P<name>[a-z]\w{{,63}}|[A-Z_]{{1,64}}): +(?={_VALUE} *$)",  # A line of YAML, and no exception's.
    )
)
_UNNAMED = tuple(
    re.compile(pattern)
    for pattern in (
        r"://(?P<value>[^\s/:@]*:\S{1,512}|[^\s/]+)@",  # A URL's login, whose password may hold a slash.
        r"(?<![^\s'\"=])(?P<value>[\w.-]{1,64}:[^\s/@]{4,512})@(?:tcp\(|[\w.-]+:\d+\b)",  # me:password@db:5432
        r"://[^\s?]{1,2048}\?(?P<value>[^\s'\"]+)",  # Its query, where signed URLs keep their signature.
        r"\bBearer +(?P<value>[\w.~+/=-]{8,})",
    )
)

_known: set[str] = set()
# Those that were named as credentials and look like them. Wherever else a job repeats one, it is the same secret.
_credentials: set[str] = set()


@dataclass(frozen=True)
class Secret:
    """`{$secret: NAME}`: an argument that each worker reads from its own environment."""

    name: str

    def read(self, label: str) -> str:
        if not (value := os.environ.get(self.name)):
            raise InputError(
                f"{label} needs the environment variable {self.name}, which is empty or not set where its code runs. "
                "On a cluster, set it for the workers."
            )
        _remember_whole_and_parts(value)
        return value


def is_secret_reference(value: Any) -> bool:
    return isinstance(value, Mapping) and "$secret" in value


def is_secret_name(name: str, value: Any = None) -> bool:
    """Whether a name such as `accessToken` or `X-API-Key` stands for a credential."""
    words = [word.lower() for word in _WORD.findall(name)]
    if any(map(_SECRET_WORD.fullmatch, words)) or re.search("(api|access)_key", "_".join(words)):
        return True
    if words == ["key"]:
        return isinstance(value, str) and bool(_RANDOM_TEXT.fullmatch(value))
    return words[-1:] == ["key"] and not _KEY_OF_DATA.fullmatch(words[-2])


def hide(value: Any) -> Any:
    """A copy of nested arguments without their secrets. From then on `scrub` hides those in any text too."""
    if is_secret_reference(value):
        return {"$secret": scrub(str(value["$secret"]))}
    if isinstance(value, Mapping):
        return {key: hide_named(_name_of(key, value), item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [hide_named(_name_before(value, position), item) for position, item in enumerate(value)]
    if not isinstance(value, str | PurePath):
        return value
    for start, stop in _spans(text := str(value)):
        _remember_span(text[start:stop])
    for credential in sorted(_credentials, key=len, reverse=True):
        text = text.replace(credential, HIDDEN)
    return _without_spans(text)


def hide_named(name: str, value: Any) -> Any:
    """As `hide`, for the value of an argument of this name."""
    if is_secret_reference(value) or isinstance(value, Secret) or not is_secret_name(name, value):
        return hide(value)
    for text in _leaves(value):
        _remember_whole_and_parts(text)
        if _RANDOM_TEXT.fullmatch(text):
            _credentials.add(text)
    return HIDDEN


def scrub(text: str) -> str:
    """A message without the secrets that this process has met, or any that it plainly holds."""
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) >= _SHORTEST_WITHIN_WORDS:
            text = text.replace(secret, HIDDEN)
        elif secret in text:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
    return _without_spans(text)


def _name_of(key: Any, entries: Mapping[Any, Any]) -> str:
    """What names an entry: its key, or the name in `{name: X-API-Key, value: ...}`."""
    return str(entries.get("name", key) if key == "value" else key)


def _name_before(items: list[Any] | tuple[Any, ...], position: int) -> str:
    """What names an item: the flag in `["--token", ...]`, or the header in `("Authorization", ...)`."""
    before = items[position - 1] if position else None
    if not (isinstance(before, str) and re.fullmatch(r"[\w-]+", before)):
        return ""
    return before if before.startswith("-") or (len(items) == 2 and before[0].isupper()) else ""


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple) and not is_secret_reference(value):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield str(value)


def _spans(text: str) -> list[tuple[int, int]]:
    """Where a text holds secrets, by its own form."""
    named = (match for pattern in _NAMED for match in pattern.finditer(text))
    found = [match for match in named if is_secret_name(match["name"], match["value"])]
    found += [match for pattern in _UNNAMED for match in pattern.finditer(text)]
    return sorted(match.span("value") for match in found if not match["value"].lstrip("'\"").startswith(HIDDEN))


def _without_spans(text: str) -> str:
    parts, end = [], 0
    for start, stop in _spans(text):
        if start >= end:
            parts += [text[end:start], HIDDEN]
        end = max(end, stop)
    return "".join([*parts, text[end:]])


def _remember_whole_and_parts(secret: str) -> None:
    """A secret may be a URL, a header, a JSON document or a key file, of which an error repeats only a part."""
    _remember(secret)
    _remember_tokens(secret)
    if scheme := re.fullmatch(r"(?i:bearer|basic|token) +(\S+)", secret):
        _remember(scheme[1])
    for start, stop in _spans(secret):
        _remember_span(secret[start:stop])


def _remember_span(span: str) -> None:
    """Remember a span, and what a library would take out of it: a login's password, or a header's token."""
    span = span.strip("'\"")
    _remember_tokens(span)
    for part in {span, span.partition(":")[2], span.partition(" ")[2]}:
        _remember(part)
        _remember(unquote(part))


def _remember_tokens(text: str) -> None:
    """Only tokens with both letters and digits count, so that a field's name stays readable in messages."""
    for token in _TOKEN.findall(text.replace("\\n", "\n")):
        if re.search(r"\d", token) and re.search("[A-Za-z]", token):
            _remember(token)
            _remember(unquote(token))


def _remember(secret: str) -> None:
    if len(secret := secret.strip()) >= _SHORTEST and secret not in HIDDEN:
        _known.update(
            (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, safe=""), quote_plus(secret))
        )
