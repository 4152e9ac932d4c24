"""The charts of estimates, made from a report's content."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...results.comparisons import TOO_CLOSE
from ...results.estimates import EstimateResult, segments_of
from ...words import bracketed, counted, number, percent, signed_with_interval
from ..wording import estimates as words
from .charts import Bars, Cell, Dot, Dots, HeatMap, Lines
from .losses import losses_of
from .views import by_period, dot, trend

MAX_SEGMENTS = 40
MAX_TRENDS = 7


def _behavior(result: EstimateResult) -> tuple[str, float] | None:
    return None if (value := result.behavior_value) is None else (f"behavior {number(value)}", value)


def targets(by_name: Mapping[str, Any], first: EstimateResult) -> Dots:
    def remark(name: str, own: Mapping[str, Any]) -> str:
        if not own["rank"] or (gain := own["over_baseline"]) is None:
            return "unreliable" if not own["rank"] else "the baseline" if name == first.baseline else ""
        shown = bracketed(*signed_with_interval(gain.value, gain.joint_interval))
        return f"gain over {first.baseline}: {shown if gain.is_trusted else 'not known'}"

    dots = [
        dot(name, own["value"], own["interval"], remark(name, own), doubted=not own["rank"])
        for name, own in by_name.items()
    ]
    assert first.ranking is not None
    axis = f"value by {words.estimator_name(first.ranking.estimator, first)}, {words.interval_name(first, joint=True)}"
    return Dots(f"Ranking of {first.estimate} by {first.reward}", axis, dots, _behavior(first))


def estimators(result: EstimateResult) -> Dots:
    dots = []
    for estimator, entry in words.without_twins(result.estimators, result).items():
        label, remark = words.estimator_name(estimator, result), "" if entry.is_trusted else "unreliable"
        dots.append(dot(label, entry.v_target, entry.interval, remark, doubted=not entry.is_trusted))
    return Dots(f"Estimates of {result.name}", "value of the target policy", dots, _behavior(result))


def weights(name: str, histogram: Mapping[str, Any]) -> Bars:
    """On a logarithmic axis that spans the weights seen, and 1. The first and the last bin have no outer edge."""
    edges, counts = histogram["log10_edges"], histogram["counts"]
    seen = [edges[place + side] for place, count in enumerate(counts) if count for side in (0, 1)]
    low, high = math.floor(min([-1, *seen])), math.ceil(max([1, *seen]))
    powers = [power for power in range(low, high + 1) if power % math.ceil((high - low) / 5) == 0]
    beyond = {0: f"below {10 ** edges[1]:.0e}", len(counts) - 1: f"above {10 ** edges[-2]:.0e}"}
    notes = [" ".join([counted(count, "episode"), beyond.get(place, "")]).strip() for place, count in enumerate(counts)]
    ticks = {float(power): f"{10.0**power:g}" for power in powers if edges[0] < power < edges[-1]}
    open_bins = [place for place in beyond if counts[place]]
    ticks |= {(edges[place] + edges[place + 1]) / 2: "less" if place == 0 else "more" for place in open_bins}
    axis, limits = "an episode's weight, where it is not 0", (low - 0.1, high + 0.1)
    return Bars(f"Weights of {name}", axis, edges, counts, 0, limits, notes, ticks, open_bins)


def action_shares(group: Sequence[EstimateResult]) -> HeatMap | None:
    """How often the behavior and each of some targets take each action."""
    cells: dict[tuple[str, str], Cell] = {}
    for result in group:
        if not (shares := result.action_shares) or result.guardrail:
            continue
        for policy, own in ((f"{result.dataset} (logged)", "behavior"), (words.target_name(result), "target")):
            for action, share in zip(shares["labels"], shares[own] or (), strict=False):
                if share is not None:
                    cells[str(action), policy] = Cell(share, percent(share))
    actions, policies = (list(dict.fromkeys(place[axis] for place in cells)) for axis in (0, 1))
    title = f"How often each policy takes each action in {group[0].dataset}"
    return HeatMap(title, "action", actions, policies, cells, is_share=True) if cells else None


@dataclass(frozen=True)
class Segments:
    """One target's gains by segment.

    Attributes:
        left_out: How many segments `gains` has no room for.
        reasons: A few of the reasons why some segments are unreliable.
        tally: A sentence that counts the segments by the sign of their gain.
    """

    gains: Dots
    trend: Lines | None
    left_out: int
    reasons: list[str]
    tally: str


def segments(estimates: Mapping[str, EstimateResult]) -> dict[str, Segments]:
    """Under the names of the overall results that have segments."""
    parts = {name: segments_of(own, estimates) for name, own in estimates.items() if not own.segment}
    return {name: _segments(name, own) for name, own in parts.items() if own}


def _segments(name: str, parts: Sequence[EstimateResult]) -> Segments:
    first, dots = parts[0], list(map(_gain, parts))
    axis = f"gain over {first.baseline if first.has_baseline else 'the behavior'}"
    shown = dots
    if len(dots) > MAX_SEGMENTS:
        by_gain = sorted(dots, key=lambda each: (each.doubted, not each.is_loss, each.value or 0))
        trusted = [each for each in by_gain if not each.doubted]
        half = MAX_SEGMENTS // 2
        shown = trusted[:half] + trusted[-half:] if len(trusted) > MAX_SEGMENTS else by_gain[:MAX_SEGMENTS]
    shown = sorted(shown, key=lambda each: (not each.is_loss, each.doubted, each.is_loss and (each.value or 0)))
    gains = Dots(
        f"Gains of {name} by segment", f"{axis}, {words.interval_name(first, joint=True)}", shown, ("no gain", 0)
    )
    doubts = (words.first_reason(own) for own in parts if own.recommended is None)
    over_time = _trend(name, axis, [own.segment for own in parts], dots)
    return Segments(gains, over_time, len(dots) - len(shown), list(dict.fromkeys(doubts))[:3], _tally(axis, dots))


def _tally(axis: str, gains: Sequence[Dot]) -> str:
    """An overall gain can hide a segment that loses."""

    def sign(gain: Dot) -> str:
        if gain.doubted or not gain.interval or None in gain.interval:
            return "not known"
        return "above 0" if gain.interval[0] > 0 else "below 0" if gain.interval[1] < 0 else TOO_CLOSE

    counts = Counter(map(sign, gains))
    parts = [f"{word} in {counts[word]:,}" for word in ("above 0", "below 0", TOO_CLOSE, "not known") if counts[word]]
    return f"Of {counted(len(gains), 'segment')}, its {axis} is {', '.join(parts)}, by joint intervals."


def _gain(result: EstimateResult) -> Dot:
    """With a baseline the gain is over that, so a loss to the behavior is remarked on."""
    label, losses = words.segment_name(result.segment), list(losses_of(result))
    remarks = [
        "below the behavior: " + bracketed(*signed_with_interval(loss.gain.value, loss.gain.joint_interval))
        for loss in losses
        if result.has_baseline and loss.baseline is None
    ]
    remark = " · ".join([*remarks, words.episodes(result.episodes, result)])
    if (gain := result.gain(result.best) if result.best else None) is None or not gain.is_trusted:
        return replace(dot(label, None, None, f"unreliable · {remark}", doubted=True), is_loss=bool(losses))
    texts = signed_with_interval(gain.value, gain.joint_interval)
    return Dot(label, gain.value, gain.joint_interval, *texts, remark, is_loss=bool(losses))


def _trend(name: str, axis: str, labels: Sequence[Mapping[str, str]], gains: Sequence[Dot]) -> Lines | None:
    """A line for each segment of the other columns, if one column is a period and they are few enough to read."""
    period, series = by_period(name, labels, [(gain.value, gain.interval) for gain in gains])
    series = {
        line if any(value is not None for value, _ in own.values()) else f"{line} (unreliable throughout)": own
        for line, own in series.items()
    }
    return trend(f"Gains of {name} by {period}", period, axis, series, 0) if 0 < len(series) <= MAX_TRENDS else None
