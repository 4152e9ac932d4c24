"""Judges a result by the checks under `require:`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ...storage.errors import InputError, suggest
from ...storage.names import belongs, members
from .metric_names import find_name, no_such_metric

BEHAVIOR, PREVIOUS = "behavior", "previous"
Outcome = dict[str, Any]


@dataclass(frozen=True)
class Bound:
    """A number, or a percentage of the absolute value of what a gain is measured over."""

    amount: float
    is_percent: bool = False

    def given(self, reference: float) -> float:
        return self.amount / 100 * abs(reference) if self.is_percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount:g}%" if self.is_percent else f"{self.amount:g}"


@dataclass(frozen=True)
class Bounds:
    at_least: Bound | None
    at_most: Bound | None

    def hold(self, low: float, high: float, reference: float = 0.0) -> bool:
        """Whether all from `low` to `high` is within them."""
        is_above = self.at_least is None or low >= self.at_least.given(reference)
        return is_above and (self.at_most is None or high <= self.at_most.given(reference))

    def lie_within(self, low: float, high: float) -> bool:
        """Whether some values from `low` to `high` would pass, and some would not."""
        is_under = self.at_least is not None and low < self.at_least.amount <= high
        return is_under or (self.at_most is not None and low <= self.at_most.amount < high)

    def __str__(self) -> str:
        named = (("at least", self.at_least), ("at most", self.at_most))
        return " and ".join(f"{words} {bound}" for words, bound in named if bound is not None)


@dataclass(frozen=True)
class Gain:
    """How far one dataset's mean lies above `reference`, which is another's."""

    metric: str
    value: float
    interval: tuple[float, float] | None
    reference: float
    warnings: Sequence[str]


class GainMeter(Protocol):
    def earlier(self, name: str, version: int | str) -> str | None:
        """A name for an earlier version of a dataset. None if the dataset never had another."""

    def measure(self, name: str, over: str, metric: str) -> Gain: ...


def split_name(name: str) -> tuple[str, str | None]:
    """`launch/model[country=US]` as `launch/model` and `country=US`."""
    match = re.fullmatch(r"([^\[]*)\[(.*)\]", name, re.DOTALL)
    return (match[1], match[2]) if match else (name, None)


def _outcome(check: str, passed: bool, found: str, warnings: Sequence[str] = ()) -> Outcome:
    return {"check": check, "passed": passed, "found": found} | ({"warnings": list(warnings)} if warnings else {})


def _no_result(result: Mapping[str, Any], name: str, known: Mapping[str, Any]) -> Outcome:
    if not result["waiting"]:
        raise InputError(f"there is no result for {name!r}. {suggest(name, known)}")
    return _outcome(f"{name} has a result", False, "its files may still be being written")


def metric_outcomes(result: Mapping[str, Any], dataset: str, metric: str, bounds: Bounds) -> Iterator[Outcome]:
    if not (names := members(result["datasets"], dataset)):
        yield _no_result(result, dataset, result["datasets"])
    for name in names:
        entry = result["datasets"][name]
        if (key := find_name(metric, entry["metrics"])) is None:
            raise no_such_metric(name, metric, entry["metrics"])
        value, check = entry["metrics"][key], f"{name}: {key} is {bounds}"
        if not isinstance(value, int | float):
            yield _outcome(check, False, "it is not a single number")
            continue
        found, (low, high) = f"it is {value:.6g}", entry["intervals"].get(key) or (None, None)
        if low is not None and high is not None and bounds.lie_within(low, high):
            found += f", but its interval of {low:.6g} to {high:.6g} crosses the bound"
        yield _outcome(check, bounds.hold(value, value), found, entry.get("warnings", ()))


def gain_outcomes(
    result: Mapping[str, Any], dataset: str, over: str, metric: str, bounds: Bounds, gains: GainMeter
) -> Iterator[Outcome]:
    """Between two sweeps, each member is set against the one with the same captures."""
    known = result["datasets"]
    if not (names := [name for name in members(known, dataset) if name != over]):
        yield _no_result(result, dataset, known)
    for name in names:
        if (other := over if over in known else over + name.removeprefix(dataset)) in known:
            yield _gain_outcome(name, other, gains.measure(name, other, metric), bounds)
        else:
            yield _no_result(result, other, known)


def version_outcomes(
    result: Mapping[str, Any], dataset: str, version: int | str, metric: str, bounds: Bounds, gains: GainMeter
) -> Iterator[Outcome]:
    if not (names := members(result["datasets"], dataset)):
        yield _no_result(result, dataset, result["datasets"])
    for name in names:
        if (other := gains.earlier(name, version)) is not None:
            yield _gain_outcome(name, other, gains.measure(name, other, metric), bounds)
            continue
        warning = f"{name} has no previous version, so nothing was compared. Keep the store from run to run."
        check = f"{name}: the gain in {metric} over its previous version is {bounds}"
        yield _outcome(check, True, "this is its first version", [warning])


def _gain_outcome(name: str, over: str, gain: Gain, bounds: Bounds) -> Outcome:
    check = f"{name}: the gain in {gain.metric} over {over} is {bounds}"
    if gain.interval is None:
        return _outcome(check, False, "there are too few episodes for an interval", gain.warnings)
    low, high = gain.interval
    passed = bounds.hold(low, high, gain.reference)
    found = f"it is {gain.value:+.6g} on {gain.reference:.6g}, and its interval is {low:.6g} to {high:.6g}"
    if not passed and bounds.hold(gain.value, gain.value, gain.reference):
        found += "; more episodes may show that it holds"
    return _outcome(check, passed, found, gain.warnings)


def estimate_outcomes(
    result: Mapping[str, Any],
    wanted: str,
    bounds: Bounds,
    *,
    estimator: str | None,
    gain_over: str | None,
    each_segment: bool,
) -> Iterator[Outcome]:
    """A gate on all segments passes only if each does, so each is judged on its own interval and not the joint one."""
    details = result.get("estimate_details", {})
    names = [name for name, about in details.items() if _is_named(about, name, wanted, each_segment)]
    if gain_over not in (None, BEHAVIOR):
        names = [name for name in names if details[name]["target"] != gain_over]
    if not names:
        yield _no_result(result, wanted, details)
    for name in names:
        entries, about = result["estimates"][name], details[name]
        if estimator is not None and estimator not in entries:
            raise InputError(f"{name} has no {estimator!r}. {suggest(estimator, entries)}")
        used = estimator or about["recommended"]
        subject = used or "the estimate"
        subject = subject if gain_over is None else f"the gain over {gain_over} by {subject}"
        passed, found = _judge(entries.get(used), bounds, gain_over, about["baseline"])
        yield _outcome(f"{name}: {subject} is {bounds}", passed, found, about["warnings"])


def _is_named(about: Mapping[str, Any], name: str, wanted: str, each_segment: bool) -> bool:
    """Whether a gate on `wanted` looks at this result. The parts in brackets may come in any order."""
    owner, brackets = split_name(wanted)
    if not belongs(split_name(name)[0], owner) or (each_segment and not about["segment"]):
        return False
    parts = {} if about["guardrail"] is None else {"reward": about["guardrail"]}
    own = [f"{key}={value}" for key, value in (parts | about["segment"]).items()]
    asked = re.split(r",\s*(?=[^,=]+=)", brackets) if brackets else []
    if each_segment:  # Then the brackets narrow the segments down, and say which reward.
        return set(asked) <= set(own) and all(f"reward={reward}" in asked for reward in parts.values())
    return sorted(asked) == sorted(own) or brackets == ",".join(own)


def _judge(
    entry: Mapping[str, Any] | None, bounds: Bounds, gain_over: str | None, baseline: str | None
) -> tuple[bool, str]:
    if entry is None or entry["verdict"] != "trusted":
        return False, "the estimate is unreliable"
    if gain_over is None:
        interval, reference, more = entry["interval"], 0.0, None
    elif gain_over != baseline:
        interval, reference, more = entry["delta_interval"], entry["v_behavior"], entry["delta_more_needed"]
    elif (gain := entry.get("over_baseline")) is None or gain["verdict"] != "trusted":
        return False, f"the estimate of {baseline} is unreliable"
    else:
        interval, reference, more = gain["interval"], entry["v_target"] - gain["value"], gain["more_needed"]
    if interval is None or None in interval:
        return False, "the estimate has no interval"
    passed, found = (
        bounds.hold(interval[0], interval[1], reference),
        f"its interval is {interval[0]:.6g} to {interval[1]:.6g}",
    )
    if more and not passed:
        found += f"; about {float(f'{more:.2g}'):,.0f} more episodes would show its sign, if it is this large"
    return passed, found
