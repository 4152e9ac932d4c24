"""Arrays nested in dicts, tuples and lists."""

from collections.abc import Callable
from typing import Any


def map_arrays(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """Apply `function` to each leaf of `value`, and to the matching leaves of `others`."""
    if isinstance(value, dict):
        return {key: map_arrays(function, item, *(other[key] for other in others)) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_arrays(function, *parts) for parts in zip(value, *others, strict=True)]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return None if value is None else function(value, *others)
