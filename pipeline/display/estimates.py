"""Estimates as tables, each headed by the one to believe."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding

from .text import number, plain, span, table


def show_estimates(result: Mapping[str, Any]) -> Iterator[RenderableType]:
    details = result.get("estimate_details", {})
    contests: dict[str, list[str]] = {}
    for name, entries in result.get("estimates", {}).items():
        yield from (*_show_estimate(name, entries, details.get(name) or {}), "")
        if (details.get(name) or {}).get("ranking") and "/" in name:
            contests.setdefault(name.rpartition("/")[0], []).append(name)
    for name, members in contests.items():
        yield from (*_show_ranking(name, members, result), "")


def _digits(entry: Mapping[str, Any]) -> int:
    """Enough that the ends of a narrow interval differ."""
    if not entry["stderr"] or not entry["v_target"]:
        return 4
    return min(max(math.ceil(math.log10(abs(entry["v_target"]) / entry["stderr"])) + 1, 4), 6)


def _value(entry: Mapping[str, Any]) -> tuple[str, str]:
    return number(entry["v_target"], _digits(entry)), span(entry["interval"], _digits(entry))


def _show_estimate(name: str, entries: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[RenderableType]:
    level, best = f"{100 * details.get('confidence', 0.95):g}% interval", details.get("recommended")
    if best is not None:
        value, interval = _value(entries[best])
        yield plain(f"{name}: {value} ({level} {interval}), by {best}", "bold")
    else:
        yield plain(f"{name}: this data cannot answer; no estimate is trusted" if details else name, "bold")
    if details:
        what = "" if details["reward"] == "reward" else f" of {details['reward']}"
        behavior = number(next(iter(entries.values()))["v_behavior"])
        source = f"{details['episodes']:,} episodes of {details['dataset']}"
        yield plain(f"Discounted sum{what} at gamma {details['gamma']:g}, from {source}, whose own is {behavior}.")

    rows = table(["estimator", "verdict"], ["value", level, "gain over behavior"])
    for estimator in sorted(entries, key=lambda other: other != best):
        entry = entries[estimator]
        trusted = entry["verdict"] == "trusted"
        verdict = plain(entry["verdict"] + (", biased" if entry.get("biased") else ""), "green" if trusted else "red")
        figures = (*_value(entry), span(entry.get("delta_interval"), 3))
        rows.add_row(plain(estimator), verdict, *(plain(text, "" if trusted else "dim") for text in figures))
    yield rows
    yield from _grouped((reason, e) for e, entry in entries.items() for reason in entry["reasons"])
    yield from _grouped((f"skipped, as {reason}", e) for e, reason in details.get("skipped", {}).items())
    for line in (*_diagnostics(details), *details.get("notes", ())):
        yield plain(line, "dim")


def _grouped(remarks: Iterable[tuple[str, str]]) -> Iterator[RenderableType]:
    """Each remark once, after the estimators that it is about."""
    subjects: dict[str, list[str]] = {}
    for remark, estimator in remarks:
        subjects.setdefault(remark, []).append(estimator)
    return (Padding.indent(plain(f"{', '.join(names)}: {remark}"), 2) for remark, names in subjects.items())


def _diagnostics(details: Mapping[str, Any]) -> Iterator[str]:
    if found := details.get("diagnostics"):
        outside = found["outside_support"]
        yield (
            f"Weights: effective sample size {number(found['effective_sample_size'])}, mean "
            f"{number(found['mean_weight'], 3)}, largest {number(found['max_weight'], 3)}"
            + ("." if outside is None else f", target mass outside the support {number(outside, 2)}.")
        )
    if (model := details.get("q_model")) and model["type"] != "columns":
        yield f"Q-model: {model['type']}, loss {number(model['loss'], 3)}."
    if steps := details.get("connectors"):
        yield f"Connectors: {steps['steps_in']:,} steps in, {steps['steps_out']:,} out."


def _show_ranking(name: str, members: Sequence[str], result: Mapping[str, Any]) -> Iterator[RenderableType]:
    rankings = {member: result["estimate_details"][member]["ranking"] for member in members}
    estimator = rankings[members[0]]["estimator"]
    yield plain(f"{name}: ranked by {estimator}, highest first", "bold")
    rows = table(["rank", "target", "within noise of"], ["value", "interval"])
    for member in sorted(members, key=lambda member: rankings[member]["rank"] or math.inf):
        rank, ties = rankings[member]["rank"], (other.rpartition("/")[2] for other in rankings[member]["tied_with"])
        figures = _value(result["estimates"][member][estimator]) if rank else ("not trusted", "")
        rows.add_row(*map(plain, (rank or "-", member.rpartition("/")[2], ", ".join(ties), *figures)))
    yield rows
