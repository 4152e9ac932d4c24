"""Expands a policy path such as `runs/{train_seed}/ckpt_{step}.zip` into one dataset a file."""

import glob
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...storage.errors import InputError
from ...storage.names import natural_order
from .datasets import DatasetSection
from .resolver import Resolver

_CAPTURE = re.compile(r"\{([A-Za-z_]\w*)\}")


def expand_sweep(
    name: str, dataset: DatasetSection, resolver: Resolver, is_settled: Callable[[Path], bool] = lambda path: True
) -> dict[str, tuple[DatasetSection, dict[str, str]]]:
    """Each member's section and captures, by name. A dataset that is no sweep is its only member.

    A checkpoint that is not settled, since it may still be being written, is left out.
    """
    pattern = str(getattr(dataset.policy, "path", None) or "")
    if not _CAPTURE.search(pattern):
        path = resolver.path(pattern)
        return {} if pattern and path.exists() and not is_settled(path) else {name: (dataset, {})}
    if not (matches := _matches(pattern, resolver)):
        raise InputError(f"datasets.{name}.policy.path: no file matches {resolver.path(pattern)}.")
    return {
        f"{name}/{','.join(f'{key}={value}' for key, value in captures.items())}": (_fill(dataset, captures), captures)
        for captures in matches
        if is_settled(resolver.path(_fill(Path(pattern), captures)))
    }


def _matches(pattern: str, resolver: Resolver) -> list[dict[str, str]]:
    """The captures of each matching path, with numbers in numeric order."""
    texts, names = (parts := _CAPTURE.split(Path(pattern).expanduser().as_posix()))[::2], parts[1::2]
    groups = [f"(?P={key})" if key in names[:k] else f"(?P<{key}>[^/]+)" for k, key in enumerate(names)]
    expression = re.compile("".join(re.escape(text) + group for text, group in zip(texts, [*groups, ""], strict=True)))
    paths = glob.glob("*".join(map(glob.escape, texts)), root_dir=resolver.folder)
    found = [match.groupdict() for path in paths if (match := expression.fullmatch(Path(path).as_posix()))]
    return sorted(found, key=lambda captures: list(map(natural_order, captures.values())))


def _fill(value: Any, captures: Mapping[str, str]) -> Any:
    """Put captures into every string. One that is a whole argument, and a number, becomes that number."""
    if isinstance(value, BaseModel):
        return value.model_copy(update={key: _fill(getattr(value, key), captures) for key in value.model_fields_set})
    if type(value) is dict:
        return {key: _fill(item, captures) for key, item in value.items()}
    if type(value) is list:
        return [_fill(item, captures) for item in value]
    if not isinstance(value, str | Path):
        return value
    text = _CAPTURE.sub(lambda match: captures.get(match[1], match[0]), str(value))
    if isinstance(value, str) and _CAPTURE.fullmatch(value) and re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", text):
        return int(text) if text.lstrip("-").isdigit() else float(text)
    return type(value)(text)
