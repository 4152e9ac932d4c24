"""What a run returns."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


def strict_json(value: Any) -> Any:
    """Plain lists, dicts and numbers, with None for NaN and the infinities."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, repr=False)
class _Answer:
    _data: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """The same values that `--json` prints."""
        return copy.deepcopy(dict(self._data))

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._data[key])

    def _as_result(self) -> Mapping[str, Any]:
        return self._data

    def __repr__(self) -> str:
        from .display.results import result_text

        return result_text(self._as_result())


class Result(_Answer):
    """A job's metrics and estimates, and the work that it took."""

    @property
    def passed(self) -> bool:
        """Whether every `require:` check held."""
        return all(check["passed"] for check in self._data["require"])


class Estimates(_Answer):
    """One target's value by each estimator: {"pdis": {...}, ...}."""

    def _as_result(self) -> Mapping[str, Any]:
        return {"estimates": {"target": self._data}}
