"""Estimates as tables, each headed by the one to believe."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding

from .estimate_words import about_behavior_model, assumptions, estimator_name, rounded_count, source, without_twins
from .text import counted, number, plain, span, table, with_interval

_MOST_SEGMENTS = 40


def show_estimates(result: Mapping[str, Any]) -> Iterator[RenderableType]:
    details = {name: result.get("estimate_details", {}).get(name) or {} for name in result.get("estimates", {})}
    contests: dict[tuple[str, str | None], list[str]] = {}
    segments: dict[tuple[str, str, str | None], list[str]] = {}
    for name, about in details.items():
        if about.get("segment"):
            segments.setdefault(_whole_of(about), []).append(name)
    for name, about in details.items():
        if about.get("segment"):
            continue
        yield from _show_estimate(name, result["estimates"][name], about)
        if "target" in about and (own := segments.get(_whole_of(about))):
            yield from _show_segments(own, result)
        yield ""
        if about.get("ranking") and "/" in name:
            contests.setdefault((name.rpartition("/")[0], about.get("guardrail")), []).append(name)
    for (name, guardrail), members in contests.items():
        yield from (*_show_ranking(f"{name}[reward={guardrail}]" if guardrail else name, members, result), "")


def _whole_of(details: Mapping[str, Any]) -> tuple[str, str, str | None]:
    return details["estimate"], details["target"], details["guardrail"]


def _digits(entry: Mapping[str, Any]) -> int:
    """Enough that the ends of a narrow interval differ."""
    if not entry["stderr"] or not entry["v_target"]:
        return 4
    return min(max(math.ceil(math.log10(abs(entry["v_target"]) / entry["stderr"])) + 1, 4), 6)


def _value(entry: Mapping[str, Any], interval: str = "interval") -> tuple[str, str]:
    """A result from the first release has no joint intervals."""
    return with_interval(entry["v_target"], entry.get(interval, entry["interval"]), _digits(entry))


def _level(details: Mapping[str, Any], *, joint: bool = False) -> str:
    kinds = ["joint"] if joint else []
    kinds += ["anytime"] if details.get("intervals") == "anytime" else []
    return " ".join([f"{100 * details.get('confidence', 0.95):g}%", *kinds, "interval"])


def _show_estimate(name: str, entries: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[RenderableType]:
    yield from _headline(name, entries, details)
    shown, best = without_twins(entries, details), details.get("recommended")
    over_baseline = [f"gain over {details['baseline']}"] if _has_baseline(entries) else []
    rows = table(["estimator", "verdict"], ["value", _level(details), "gain over behavior", *over_baseline])
    with_values = [estimator for estimator, entry in shown.items() if entry["v_target"] is not None]
    for estimator in sorted(with_values, key=lambda other: other != best):
        entry = shown[estimator]
        trusted = entry["verdict"] == "trusted"
        verdict = plain(entry["verdict"] + (", biased" if entry.get("biased") else ""), "green" if trusted else "red")
        figures = [*_value(entry), span(entry.get("delta_interval"), 3)]
        figures += [_over_baseline(entry, "interval")] if over_baseline else []
        cells = (plain(text, "" if trusted else "dim") for text in figures)
        rows.add_row(plain(estimator_name(estimator, details)), verdict, *cells)
    if with_values:
        yield rows
    remarks = [(reason, each) for each, entry in shown.items() for reason in entry["reasons"]]
    skipped = without_twins(details.get("skipped", {}), details)
    remarks += [(f"skipped, as {reason}", each) for each, reason in skipped.items()]
    yield from _grouped((remark, estimator_name(each, details)) for remark, each in remarks)
    notes = (note for note in details.get("notes", ()) if note != details.get("clustering"))  # That is a reason too.
    for line in (*_diagnostics(details), *about_behavior_model(details), *notes):
        yield plain(line, "dim")


def _has_baseline(entries: Mapping[str, Any]) -> bool:
    return any("over_baseline" in entry for entry in entries.values())


def _over_baseline(entry: Mapping[str, Any], interval: str) -> str:
    if (gain := entry.get("over_baseline")) is None:
        return "-"
    is_spoiled_by_baseline = gain["verdict"] != entry["verdict"]
    return "unreliable" if is_spoiled_by_baseline else span(gain[interval], 3)


def _headline(name: str, entries: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[RenderableType]:
    if (best := details.get("recommended")) is None:
        yield plain(f"{name}: this data cannot answer; no estimate is trusted" if details else name, "bold")
    else:
        # One of several is looked at because it stands out, which only a joint interval allows for.
        is_joint = bool(details.get("ranking")) and "joint_interval" in entries[best]
        value, interval = _value(entries[best], "joint_interval" if is_joint else "interval")
        level = _level(details, joint=is_joint)
        yield plain(f"{name}: {value} ({level} {interval}), by {estimator_name(best, details)}", "bold")
        if sentence := assumptions(details):
            yield plain(sentence)
    if details:
        yield plain(source(details, next(iter(entries.values()))["v_behavior"]))
    if best is not None and (sentence := _open_gain(entries[best], details)):
        yield plain(sentence)


def _open_gain(entry: Mapping[str, Any], details: Mapping[str, Any]) -> str | None:
    gain = entry.get("over_baseline")
    over, more = (
        (details["baseline"], gain["more_needed"]) if gain else ("the behavior", entry.get("delta_more_needed"))
    )
    if not more or (gain and gain["verdict"] != "trusted"):
        return None
    rows = counted(rounded_count(more), "more row" if details["one_step"] else "more episode")
    return f"The gain over {over} is open. About {rows} would settle it, if it is as large as it seems."


def _show_segments(names: Sequence[str], result: Mapping[str, Any]) -> Iterator[RenderableType]:
    first = result["estimate_details"][names[0]]
    over = first["baseline"] if _has_baseline(result["estimates"][names[0]]) else None
    left = [*first["segment"], "estimator"]
    count = "rows" if first["one_step"] else "episodes"
    rows = table(left, [count, "value", _level(first, joint=True), f"gain over {over or 'behavior'}"])
    reasons: list[tuple[str, str]] = []
    for name in names[:_MOST_SEGMENTS]:
        about, entries = result["estimate_details"][name], result["estimates"][name]
        labels = [plain(label) for label in about["segment"].values()]
        if (best := about["recommended"]) is None:
            rows.add_row(*labels, plain("unreliable", "red"), f"{about['episodes']:,}")
            reasons.append((list(entries.values())[-1]["reasons"][0], " ".join(about["segment"].values())))
            continue
        entry = entries[best]
        gain = _over_baseline(entry, "joint_interval") if over else span(entry["joint_delta_interval"], 3)
        cells = estimator_name(best, about), f"{about['episodes']:,}", *_value(entry, "joint_interval"), gain
        rows.add_row(*labels, *map(plain, cells))
    yield rows
    yield from _grouped(reasons)
    if len(names) > _MOST_SEGMENTS:
        yield plain(f"{len(names) - _MOST_SEGMENTS:,} more segments are in --json.", "dim")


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
    details = result["estimate_details"]
    rankings = {member: details[member]["ranking"] for member in members}
    estimator, first = rankings[members[0]]["estimator"], details[members[0]]
    yield plain(f"{name}: ranked by {estimator_name(estimator, first)}, highest first", "bold")
    rows = table(["rank", "target", "within noise of"], ["value", _level(first, joint="target" in first)])

    def target(member: str) -> str:
        return str(details[member].get("target") or member.rpartition("/")[2])

    for member in sorted(members, key=lambda member: rankings[member]["rank"] or math.inf):
        rank, ties = rankings[member]["rank"], map(target, rankings[member]["tied_with"])
        figures = _value(result["estimates"][member][estimator], "joint_interval") if rank else ("not trusted", "")
        rows.add_row(*map(plain, (rank or "-", target(member), ", ".join(ties), *figures)))
    yield rows
