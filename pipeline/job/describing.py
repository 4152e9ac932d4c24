"""A job as JSON to keep."""

import datetime
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from ...tasks.support.secrets import hide
from ...tasks.support.strict_json import strict_json
from .grid import Gridded


def describe(value: Any) -> Any:
    """A job or a section as JSON to keep. Live objects give their names; credentials are left out."""
    if isinstance(value, Gridded) and value.template is not None:
        return {key: describe(item) for key, item in value.template.items()}
    if isinstance(value, BaseModel):
        return {name: describe(item) for name, item in value if name in value.model_fields_set}
    if isinstance(value, Mapping) and any(isinstance(item, BaseModel) for item in value.values()):
        return {str(name): describe(item) for name, item in value.items()}  # A dataset may well be called `auth`.
    return hide(_as_json(value))


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return describe(value)
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, str | PurePath | datetime.date):
        return str(value)
    if value is None or isinstance(value, int | float):
        return strict_json(value)
    return f"<{getattr(value, '__qualname__', type(value).__name__)}>"
