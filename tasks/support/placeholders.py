"""The `{name}` placeholders that a sweep, a task or `vary` fills in. They may stand anywhere in a job's section."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .strict_json import strict_json

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")


def as_text(value: Any) -> str:
    """A value as it stands in a tag, or within a longer string."""
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, float):
        return str(float(value))
    return json.dumps(strict_json(value), default=lambda live: getattr(live, "__name__", type(live).__name__))


def placeholders_in(value: Any) -> set[str]:
    return {name for _, text in strings(value) for name in PLACEHOLDER.findall(text)}


def strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Every string and path within a value, each with the key that it stands under."""
    if hasattr(value, "model_fields_set"):
        value = {key: getattr(value, key) for key in value.model_fields_set}
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from strings(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item, name)
    elif isinstance(value, str | Path):
        yield name, str(value)


def fill(value: Any, whole: Mapping[str, Any], texts: Mapping[str, str] | None = None) -> Any:
    """Replace placeholders in every string. Braces around any other name stay as they are.

    Args:
        whole: What a string becomes that is one placeholder and nothing else.
        texts: What a placeholder becomes within a longer string; by default, its value as text.
    """
    if texts is None:
        texts = {name: as_text(item) for name, item in whole.items()}
    if hasattr(value, "model_fields_set"):
        return value.model_copy(update={key: fill(getattr(value, key), whole, texts) for key in value.model_fields_set})
    if type(value) is dict:
        return {key: fill(item, whole, texts) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(fill(item, whole, texts) for item in value)
    if not (isinstance(value, str | Path) and PLACEHOLDER.search(str(value))):
        return value
    if isinstance(value, str) and PLACEHOLDER.fullmatch(value) and value[1:-1] in whole:
        return whole[value[1:-1]]
    return type(value)(PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), str(value)))
