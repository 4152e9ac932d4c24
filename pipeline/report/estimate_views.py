"""The charts of estimates, made from a report's content."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...tasks.batches.segments import MISSING, PERIODS
from ..display.estimate_words import estimator_name, joint, without_twins
from ..display.text import counted, number
from .charts import Bars, Cell, Dot, Dots, HeatMap, Lines
from .estimate_findings import target_name
from .views import dot, is_period, trend
from .wording import TOO_CLOSE, percent, signed_with_interval

MAX_SEGMENTS = 40
MAX_TRENDS = 7


def _behavior(entries: Mapping[str, Any]) -> tuple[str, float] | None:
    value = next((entry["v_behavior"] for entry in entries.values() if entry["v_behavior"] is not None), None)
    return None if value is None else (f"behavior {number(value)}", value)


def targets(finding: Mapping[str, Any], entries: Mapping[str, Any], about: Mapping[str, Any]) -> Dots:
    dots = [
        dot(name, own["value"], own["interval"], "" if own["rank"] else "unreliable", doubted=not own["rank"])
        for name, own in finding["targets"].items()
    ]
    level = f"{about['confidence'] * 100:g}% {'joint ' if 'target' in about else ''}interval"
    axis = f"value by {estimator_name(about['ranking']['estimator'], about)}, {level}"
    return Dots(
        f"Ranking of {finding['estimate'].rpartition('/')[0]} by {about['reward']}", axis, dots, _behavior(entries)
    )


def estimators(name: str, entries: Mapping[str, Any], about: Mapping[str, Any]) -> Dots:
    dots = []
    for estimator, entry in without_twins(entries, about).items():
        doubted = entry["verdict"] != "trusted"
        label, remark = estimator_name(estimator, about), "unreliable" if doubted else ""
        dots.append(dot(label, entry["v_target"], entry["interval"], remark, doubted=doubted))
    return Dots(f"Estimates of {name}", "value of the target policy", dots, _behavior(entries))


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


def action_shares(names: Sequence[str], details: Mapping[str, Any]) -> HeatMap | None:
    """How often the behavior and each of some targets take each action."""
    cells: dict[tuple[str, str], Cell] = {}
    for name in names:
        about = details[name]
        if not (shares := about.get("action_shares")) or about["guardrail"]:
            continue
        for policy, own in ((f"{about['dataset']} (logged)", "behavior"), (target_name(name, about), "target")):
            for action, share in zip(shares["labels"], shares[own] or (), strict=False):
                if share is not None:
                    cells[str(action), policy] = Cell(share, percent(share))
    actions, policies = (list(dict.fromkeys(place[axis] for place in cells)) for axis in (0, 1))
    title = f"How often each policy takes each action in {details[names[0]]['dataset']}"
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


def segments(estimates: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Segments]:
    """Under the names of the overall results that have segments."""
    wholes: dict[Any, str] = {}
    parts: dict[Any, list[tuple[Any, Any]]] = {}
    for name, about in details.items():
        key = about.get("estimate"), about.get("target"), about.get("guardrail")
        if about.get("segment"):
            parts.setdefault(key, []).append((estimates[name], about))
        else:
            wholes[key] = name
    return {wholes[key]: _segments(wholes[key], own) for key, own in parts.items()}


def _segments(name: str, parts: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> Segments:
    first = parts[0][1]
    has_baseline = first["baseline"] not in (None, first["target"])
    axis = f"gain over {first['baseline'] if has_baseline else 'the behavior'}"
    dots = [_gain(entries, about, has_baseline) for entries, about in parts]
    shown = dots
    if len(dots) > MAX_SEGMENTS:
        by_gain = sorted(dots, key=lambda each: (each.doubted, each.value or 0))
        trusted = [each for each in by_gain if not each.doubted]
        half = MAX_SEGMENTS // 2
        shown = trusted[:half] + trusted[-half:] if len(trusted) > MAX_SEGMENTS else by_gain[:MAX_SEGMENTS]
    level = f"{axis}, {first['confidence'] * 100:g}% joint interval"
    gains = Dots(f"Gains of {name} by segment", level, shown, ("no gain", 0))
    doubts = (list(entries.values())[-1]["reasons"][0] for entries, about in parts if about["recommended"] is None)
    over_time = _trend(name, axis, [about["segment"] for _, about in parts], dots)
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


def _gain(entries: Mapping[str, Any], about: Mapping[str, Any], has_baseline: bool) -> Dot:
    label = ", ".join(f"{key}={value}" for key, value in about["segment"].items())
    size = counted(about["episodes"], "row" if about["one_step"] else "episode")
    entry = entries.get(about["recommended"], {})
    if has_baseline:
        gain = entry.get("over_baseline", {})
    else:
        gain = {
            "value": entry.get("v_delta"),
            "interval": joint(entry, "delta_interval"),
            "verdict": entry.get("verdict"),
        }
    if gain.get("verdict") != "trusted":
        return dot(label, None, None, f"unreliable · {size}", doubted=True)
    interval = joint(gain, "interval")
    return Dot(label, gain["value"], interval, *signed_with_interval(gain["value"], interval), size)


def _trend(name: str, axis: str, labels: Sequence[Mapping[str, str]], gains: Sequence[Dot]) -> Lines | None:
    """A line for each segment of the other columns, if one column is a period and they are few enough to read."""
    periods = (key for key in labels[0] if key.rpartition("_")[2] in PERIODS)
    period = next((key for key in periods if all(is_period(own[key]) or own[key] == MISSING for own in labels)), None)
    if period is None:
        return None
    series: dict[str, dict[str, Any]] = {}
    for own, gain in zip(labels, gains, strict=True):
        if own[period] != MISSING:
            line = ", ".join(f"{key}={value}" for key, value in own.items() if key != period) or name
            series.setdefault(line, {})[own[period]] = gain.value, gain.interval
    series = {
        line if any(value is not None for value, _ in own.values()) else f"{line} (unreliable throughout)": own
        for line, own in series.items()
    }
    return trend(f"Gains of {name} by {period}", period, axis, series, 0) if 0 < len(series) <= MAX_TRENDS else None
