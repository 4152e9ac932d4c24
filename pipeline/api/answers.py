"""What the Python functions return: the JSON's keys, and a way to show itself."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...storage.errors import InputError
from ...tasks.reducers.metric import RETURN
from ...tasks.support.strict_json import strict_json
from ..data.dataset import Dataset
from ..results.comparisons import ComparisonResult
from ..results.estimates import EstimateResult
from ..results.explanations import Explanation
from ..results.runs import RunResult
from ..results.summaries import Summary

if TYPE_CHECKING:
    import pandas
    from rich.console import RenderableType


class Answer(Mapping[str, Any]):
    """Each value that it gives is a fresh copy, as `--json` prints it."""

    def _values(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def _shown(self) -> "RenderableType":
        """What the command line prints."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The same values that `--json` prints."""
        return dict(strict_json(self._values()))

    def __getitem__(self, key: str) -> Any:
        return strict_json(self._values()[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values())

    def __len__(self) -> int:
        return len(self._values())

    def __repr__(self) -> str:
        from rich.console import Console

        Console(file=(file := io.StringIO()), width=110, force_jupyter=False, color_system=None).print(self._shown())
        return "\n".join(line.rstrip() for line in file.getvalue().splitlines()).strip()

    def _repr_html_(self) -> str:
        from ..present.notebook import notebook_html

        return notebook_html(self._shown())


@dataclass(frozen=True, repr=False)
class Result(Answer):
    """A job's metrics and estimates, and the work that it took."""

    _record: RunResult

    @property
    def passed(self) -> bool:
        """Whether every gate under `require` passed."""
        return self._record.passed

    def to_pandas(self, table: str = "metrics") -> "pandas.DataFrame":
        """The table "metrics" has a row for each dataset, and "estimates" one for each estimate and estimator."""
        from ..present.frames import estimates_frame, metrics_frame

        if table not in ("metrics", "estimates"):
            raise InputError(f'a result has the tables "metrics" and "estimates", and no {table!r}.')
        datasets = self._record.datasets
        return (
            metrics_frame(datasets)
            if table == "metrics"
            else estimates_frame(self._record.estimates.values(), datasets)
        )

    def _values(self) -> Mapping[str, Any]:
        return self._record.to_json()

    def _shown(self) -> "RenderableType":
        from ..present.terminal.results import show_result

        return show_result(self._record)


@dataclass(frozen=True, repr=False)
class Evaluation(Answer):
    """One dataset's summary, as under a result's "datasets". `dataset` has its episodes."""

    _record: Summary
    dataset: Dataset

    @property
    def mean(self) -> float:
        """The mean return. NaN if no episode finished."""
        series = self._record.series.get(RETURN.name)
        return float("nan" if series is None or series.mean is None else series.mean)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The mean return's 95% interval. One episode has none."""
        series = self._record.series.get(RETURN.name)
        ends = series.interval if series else None
        return (ends[0], ends[1]) if ends and None not in ends else None

    def _values(self) -> Mapping[str, Any]:
        return self._record.to_json()

    def _shown(self) -> "RenderableType":
        from rich.console import Group

        from ..present.terminal.metrics import show_dataset

        return Group(*show_dataset(self.dataset.name, self._record))


@dataclass(frozen=True, repr=False)
class Estimates(Answer):
    """One target's value by each estimator: {"pdis": {...}, ...}.

    Attributes:
        details: The recommended estimator, what it assumes, and the diagnostics.
        segments: With `by`, the same for each segment, under names such as "country=US".
        guardrails: With several columns as `reward`, the same for each after the first.
    """

    _record: EstimateResult
    details: Mapping[str, Any] = field(default_factory=dict)
    segments: dict[str, "Estimates"] = field(default_factory=dict)
    guardrails: dict[str, "Estimates"] = field(default_factory=dict)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each estimator."""
        from ..present.frames import estimates_frame

        alone = self._record.replace(target="", guardrail=None, segment={})
        return estimates_frame([alone], {}).droplevel("estimate")

    def _values(self) -> Mapping[str, Any]:
        return self._record.estimators

    def _shown(self) -> "RenderableType":
        from rich.console import Group

        from ..present.terminal.estimates import show_estimates

        wholes = [self._record.replace(segment={}), *(own._record for own in self.guardrails.values())]
        parts = [own._record for whole in (self, *self.guardrails.values()) for own in whole.segments.values()]
        records = {own.name: own.replace(ranking=None) for own in (*wholes, *parts)}
        return Group(*show_estimates(records, with_doubts=True))


@dataclass(frozen=True, repr=False)
class Comparison(Answer):
    """How each of some datasets stands to the ones before it."""

    _record: ComparisonResult

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each pair and metric."""
        from ..present.frames import comparison_frame

        return comparison_frame(self._record.comparisons)

    def _values(self) -> Mapping[str, Any]:
        return self._record.to_json()

    def _shown(self) -> "RenderableType":
        from rich.console import Group

        from ..present.terminal.reports import show_comparison
        from ..present.terminal.text import plain, warnings

        roles = (plain(line, "dim") for line in self._record.roles)
        return Group(show_comparison(self._record), *roles, *warnings(self._record.warnings))


@dataclass(frozen=True, repr=False)
class Explained(Answer):
    """Where a dataset's failures lie: the "outcome", and under "rules" each rule's conditions, shares and episodes."""

    _record: Explanation

    def _values(self) -> Mapping[str, Any]:
        return self._record.to_json()

    def _shown(self) -> "RenderableType":
        from ..present.terminal.reports import show_explanation

        return show_explanation(self._record)


@dataclass(frozen=True, repr=False)
class Report(Answer):
    """All that a report's page shows."""

    _content: Mapping[str, Any]

    def _values(self) -> Mapping[str, Any]:
        return self._content

    def _shown(self) -> "RenderableType":
        from ..present.terminal.reports import show_report

        return show_report(self._content)


class Replay(Report):
    """Whether stored episodes repeat: "matches", and each one's "first_difference" under "episodes"."""

    def _shown(self) -> "RenderableType":
        from ..present.terminal.episodes import show_replay

        return show_replay(self._content)
