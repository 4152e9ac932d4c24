"""What a run and an estimate return."""

import copy
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...storage.errors import InputError

if TYPE_CHECKING:
    import pandas
    from rich.console import RenderableType

_ESTIMATE_COLUMNS = ["v_target", "low", "high", "v_behavior", "verdict", "reasons"]


@dataclass(frozen=True, repr=False)
class Answer:
    """JSON-like values that also know how to show themselves."""

    _data: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """The same values that `--json` prints."""
        return copy.deepcopy(dict(self._data))

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._data[key])

    def _shown(self) -> "RenderableType":
        """What the command line prints."""
        raise NotImplementedError

    def _sections(self) -> Iterator[tuple[str, "pandas.DataFrame | None"]]:
        """Captions and tables for a notebook."""
        return ((line, None) for line in repr(self).splitlines())

    def __repr__(self) -> str:
        from rich.console import Console

        Console(file=(file := io.StringIO()), width=110, force_jupyter=False, color_system=None).print(self._shown())
        return "\n".join(line.rstrip() for line in file.getvalue().splitlines()).strip()

    def _repr_html_(self) -> str:
        from .frames import notebook_html

        return notebook_html(self._sections())


class Result(Answer):
    """A job's metrics and estimates, and the work that it took."""

    @property
    def passed(self) -> bool:
        """Whether every `require:` check held."""
        return all(check["passed"] for check in self._data["require"])

    def to_pandas(self, table: str = "metrics") -> "pandas.DataFrame":
        """The table "metrics" has a row for each dataset, and "estimates" one for each estimate and estimator."""
        from .frames import estimates_frame, metrics_frame

        if table not in ("metrics", "estimates"):
            raise InputError(f'a result has the tables "metrics" and "estimates", and no {table!r}.')
        return metrics_frame(self._data["datasets"]) if table == "metrics" else estimates_frame(self._data)

    def _shown(self) -> "RenderableType":
        from ..display.results import show_result

        return show_result(self._data)

    def _sections(self) -> Iterator[tuple[str, "pandas.DataFrame | None"]]:
        yield "Metrics", self.to_pandas().T
        if self._data["estimates"]:
            yield "Estimates", self.to_pandas("estimates")[_ESTIMATE_COLUMNS]
        for check in self._data["require"]:
            yield f"{'Passed' if check['passed'] else 'FAILED'}: {check['check']} ({check['found']})", None


@dataclass(frozen=True, repr=False)
class Estimates(Answer):
    """One target's value by each estimator: {"pdis": {...}, ...}.

    Attributes:
        details: The recommended estimator, what it assumes, and the diagnostics.
        segments: With `by`, the same for each segment, under names such as "country=US".
        guardrails: With several columns as `reward`, the same for each after the first.
    """

    details: Mapping[str, Any] = field(default_factory=dict)
    segments: dict[str, "Estimates"] = field(default_factory=dict)
    guardrails: dict[str, "Estimates"] = field(default_factory=dict)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each estimator."""
        from .frames import estimates_frame

        return estimates_frame({"estimates": {"target": self._data}}).droplevel("estimate")

    def _shown(self) -> "RenderableType":
        from ..display.results import show_result

        parts = {"target": self} | {f"target[reward={name}]": own for name, own in self.guardrails.items()}
        parts |= {f"{name} {label}": own for name, whole in parts.items() for label, own in whole.segments.items()}
        estimates = {name: own._data for name, own in parts.items()}
        details = {name: {**own.details, "ranking": None} for name, own in parts.items()}
        return show_result({"estimates": estimates, "estimate_details": details})

    def _sections(self) -> Iterator[tuple[str, "pandas.DataFrame | None"]]:
        yield "Estimates", self.to_pandas()[_ESTIMATE_COLUMNS]
