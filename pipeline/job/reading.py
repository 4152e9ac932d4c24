"""Reads YAML as people type it (version 1.2, so `1e-3` is a number), within stated limits."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ...storage.errors import InputError, suggest

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000


class _Constructor(SafeConstructor):
    """Leaves `2024-01-01` as text, which it is in YAML 1.2 and may be in a name or a path."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_yaml(path: Path, constructor: type[SafeConstructor] = _Constructor) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        others = [other.name for other in path.parent.glob("*.y*ml")]
        raise InputError(
            f"cannot read {path}: {error.strerror}. {suggest(path.name, others) if others else ''}".strip()
        ) from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        _check_expanded_size(data, path)
        reader = YAML(typ="safe", pure=True)
        reader.Constructor = constructor
        return reader.load(data)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = " It holds no-break spaces, as pasted text may: retype them." if "\xa0".encode() in data else ""
        raise InputError(f"{path}, line {line}: this is not valid YAML: {error.problem}.{hint}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from None


def read_setting(path: Path, key: str | None = None) -> Any:
    """One top-level key of a file that may be broken, or with no key all of it. None if that cannot be read."""
    with suppress(InputError):
        data = read_yaml(path)
        return data if key is None else data.get(key) if isinstance(data, dict) else None
    with suppress(OSError, StopIteration, YAMLError, ValueError, TypeError), path.open("rb") as file:
        line = next(line for line in file.read(MAX_BYTES).splitlines() if line.startswith(f"{key}:".encode()))
        return YAML(typ="base", pure=True).load(line)[key]
    return None


def _check_expanded_size(data: bytes, path: Path) -> None:
    """Measure the document with its aliases expanded, before anything expands them."""
    anchors: dict[Any, tuple[float, int]] = {}
    open_nodes: list[list[Any]] = []  # Each one's anchor, the count at its start, and the deepest level below it.
    count = 0.0
    for event in YAML(typ="safe", pure=True).parse(data):
        size, height = anchors.get(event.anchor, (1, 0)) if isinstance(event, events.AliasEvent) else (1, 0)
        if isinstance(event, events.CollectionStartEvent):
            open_nodes.append([event.anchor, count, len(open_nodes)])
            anchors[event.anchor] = (float("inf"), 0)  # An alias to an open node never ends.
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start, deepest = open_nodes.pop()
            size, height = 0, deepest - len(open_nodes)
            anchors[anchor] = (count - start, height)
        count += size
        if open_nodes:
            open_nodes[-1][2] = max(open_nodes[-1][2], len(open_nodes) + height)
        if count > MAX_VALUES or len(open_nodes) + height > MAX_DEPTH:
            raise InputError(
                f"{path}, line {event.start_mark.line + 1}: with its aliases expanded, the file passes the limit "
                f"of {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting."
            )
