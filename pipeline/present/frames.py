"""Results as pandas tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas

from ...tasks.support.strict_json import strict_json
from ..results.comparisons import Pair
from ..results.estimates import EstimateResult, EstimatorResult
from ..results.summaries import Summary


def metrics_frame(datasets: Mapping[str, Summary]) -> pandas.DataFrame:
    """A row for each dataset: its tags, which are numbers where they can be, its size and its metrics."""
    rows = [
        {"dataset": name, **_tags(own), "episodes": own.episodes, "steps": own.steps, **_metrics(own)}
        for name, own in datasets.items()
    ]
    return _frame(rows, ["dataset"])


def _metrics(summary: Summary) -> dict[str, Any]:
    """A value is followed by the ends of its interval, as `..._mean_low` and `..._mean_high`."""
    row, intervals = dict[str, Any](), summary.intervals
    for key, value in summary.metrics.items():
        row |= {key: value} | (_ends(f"{key}_", intervals[key]) if key in intervals else {})
    return row


def _ends(prefix: str, interval: Sequence[Any] | None) -> dict[str, Any]:
    return dict(zip((f"{prefix}low", f"{prefix}high"), interval or (None, None), strict=True))


def _tags(summary: Summary) -> dict[str, Any]:
    tags = {f"tag.{key}" if key in ("dataset", "episodes", "steps") else key: v for key, v in summary.tags.items()}
    return {key: _as_number(value) for key, value in tags.items()}


def _as_number(text: str) -> str | float:
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?\d*\.?\d+(e[+-]?\d{1,2})?", text) else text


def estimates_frame(estimates: Iterable[EstimateResult], datasets: Mapping[str, Summary]) -> pandas.DataFrame:
    """A row for each estimate and estimator, with its dataset's tags and its segment's labels."""
    rows = []
    for result in estimates:
        labels = (_tags(datasets[result.dataset]) if result.dataset in datasets else {}) | result.segment
        about = {key: value for key, value in {"target": result.target, "guardrail": result.guardrail}.items() if value}
        for estimator, entry in result.estimators.items():
            row = {"estimate": result.name, "estimator": estimator, **_estimator_row(entry), **about}
            rows.append(row | {f"tag.{key}" if key in row else key: label for key, label in labels.items()})
    return _frame(rows, ["estimate", "estimator"])


def _estimator_row(entry: EstimatorResult) -> dict[str, Any]:
    """With the other intervals' ends, such as `delta_low`, and the gain over a baseline as plain columns."""
    row = _with_ends(strict_json(entry)) | {"reasons": " ".join(entry.reasons)}
    row |= _ends("joint_", entry.joint_interval) | _ends("delta_", entry.delta_interval)
    row |= _ends("joint_delta_", entry.joint_delta_interval)
    if gain := entry.over_baseline:
        row |= {f"over_baseline_{name}": getattr(gain, name) for name in ("value", "verdict", "more_needed")}
        row |= _ends("over_baseline_", gain.interval) | _ends("over_baseline_joint_", gain.joint_interval)
    return row


def comparison_frame(pairs: Iterable[Pair]) -> pandas.DataFrame:
    rows = [
        {"A": pair.a, "B": pair.b, "metric": metric, **_with_ends(strict_json(row))}
        for pair in pairs
        for metric, row in pair.metrics.items()
    ]
    return _frame(rows, ["A", "B", "metric"])


def _with_ends(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row with `low` and `high` in place of `interval`."""
    return {
        k: v for key, value in row.items() for k, v in (_ends("", value) if key == "interval" else {key: value}).items()
    }


def _frame(rows: Sequence[Any], index: list[str]) -> pandas.DataFrame:
    return pandas.DataFrame(rows, columns=None if rows else index).set_index(index)
