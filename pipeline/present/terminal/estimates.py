"""Estimates as tables, each headed by the one to believe."""

import math
from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.padding import Padding

from ...results.estimates import EstimateResult, EstimatorResult, ranked_groups, segments_of
from ...words import number, rounded_count, span, with_interval
from ..wording import estimates as words
from .text import plain, table, warnings

_MOST_SEGMENTS = 40


def show_estimates(estimates: Mapping[str, EstimateResult], *, with_doubts: bool = False) -> Iterator[RenderableType]:
    """`with_doubts` adds the dataset's, for where it is not shown itself."""
    for result in (result for result in estimates.values() if not result.segment):
        yield from _show_estimate(result)
        if segments := segments_of(result, estimates):
            yield from _show_segments(segments)
        yield from warnings(result.warnings if with_doubts else ())
        yield ""
    for group in (group for group in ranked_groups(estimates) if len(group) > 1):
        yield from (*_show_ranking(group, estimates), "")


def _value(entry: EstimatorResult, *, joint: bool = False) -> tuple[str, str]:
    """With enough digits that the ends of a narrow interval differ."""
    digits = 4
    if entry.stderr and entry.v_target:
        digits = min(max(math.ceil(math.log10(abs(entry.v_target) / entry.stderr)) + 1, 4), 6)
    return with_interval(entry.v_target, entry.joint_interval if joint else entry.interval, digits)


def _show_estimate(result: EstimateResult) -> Iterator[RenderableType]:
    yield from _headline(result)
    over_baseline = [f"gain over {result.baseline}"] if result.has_baseline else []
    rows = table(["estimator", "verdict"], ["value", words.interval_name(result), "gain over behavior", *over_baseline])
    shown = {
        name: own for name, own in words.without_twins(result.estimators, result).items() if own.v_target is not None
    }
    for name in sorted(shown, key=lambda name: name != result.recommended):
        entry = shown[name]
        verdict = plain(entry.verdict + (", biased" if entry.biased else ""), "green" if entry.is_trusted else "red")
        figures = [*_value(entry), span(entry.delta_interval, 3), *(_gain(result, entry) for _ in over_baseline)]
        cells = (plain(text, "" if entry.is_trusted else "dim") for text in figures)
        rows.add_row(plain(words.estimator_name(name, result)), verdict, *cells)
    if shown:
        yield rows
    yield from _show_remarks(words.remarks(result))
    yield from (plain(line, "dim") for line in (*_diagnostics(result), *words.notes(result)))


def _gain(result: EstimateResult, entry: EstimatorResult, *, joint: bool = False) -> str:
    if (gain := result.gain(entry)) is None:
        return "-"
    is_spoiled_by_baseline = gain.verdict != entry.verdict
    return "unreliable" if is_spoiled_by_baseline else span(gain.joint_interval if joint else gain.interval, 3)


def _headline(result: EstimateResult) -> Iterator[RenderableType]:
    if (best := result.best) is None:
        yield plain(f"{result.name}: this data cannot answer; no estimate is trusted", "bold")
        yield plain(words.source(result))
        return
    # One of several is looked at because it stands out, which only a joint interval allows for.
    is_joint, estimator = result.ranking is not None, words.estimator_name(str(result.recommended), result)
    value, ends = _value(best, joint=is_joint)
    yield plain(
        f"{result.name}: {value} ({words.interval_name(result, joint=is_joint)} {ends}), by {estimator}", "bold"
    )
    yield from map(plain, filter(None, [words.assumptions(result.assumes), words.source(result)]))
    if (gain := result.gain(best)) and gain.is_trusted and gain.more_needed:
        over = result.baseline if result.has_baseline else "the behavior"
        more = words.episodes(rounded_count(gain.more_needed), result, "more")
        yield plain(f"The gain over {over} is open. About {more} would settle it, if it is as large as it seems.")


def _show_segments(segments: Sequence[EstimateResult]) -> Iterator[RenderableType]:
    first, reasons = segments[0], []
    count, over = "rows" if first.one_step else "episodes", first.baseline if first.has_baseline else "behavior"
    rows = table(
        [*first.segment, "estimator"], [count, "value", words.interval_name(first, joint=True), f"gain over {over}"]
    )
    for own in segments[:_MOST_SEGMENTS]:
        labels = list(map(plain, own.segment.values()))
        if (best := own.best) is None:
            rows.add_row(*labels, plain("unreliable", "red"), f"{own.episodes:,}")
            reasons.append((words.first_reason(own), " ".join(own.segment.values())))
            continue
        figures = f"{own.episodes:,}", *_value(best, joint=True), _gain(own, best, joint=True)
        rows.add_row(*labels, *map(plain, (words.estimator_name(str(own.recommended), own), *figures)))
    yield rows
    yield from _show_remarks(words.subjects_by_remark(reasons))
    if len(segments) > _MOST_SEGMENTS:
        yield plain(f"{len(segments) - _MOST_SEGMENTS:,} more segments are in --json.", "dim")


def _show_remarks(subjects: Mapping[str, str]) -> Iterator[RenderableType]:
    return (Padding.indent(plain(f"{names}: {remark}"), 2) for remark, names in subjects.items())


def _diagnostics(result: EstimateResult) -> Iterator[str]:
    if found := result.diagnostics:
        outside = found["outside_support"]
        yield (
            f"Weights: effective sample size {number(found['effective_sample_size'])}, mean "
            f"{number(found['mean_weight'], 3)}, largest {number(found['max_weight'], 3)}"
            + ("." if outside is None else f", target mass outside the support {number(outside, 2)}.")
        )
    if (model := result.q_model) and model["type"] != "columns":
        yield f"Q-model: {model['type']}, loss {number(model['loss'], 3)}."
    if steps := result.connectors:
        yield f"Connectors: {steps['steps_in']:,} steps in, {steps['steps_out']:,} out."


def _show_ranking(group: Sequence[EstimateResult], estimates: Mapping[str, EstimateResult]) -> Iterator[RenderableType]:
    first, ranked = group[0], [(own, own.ranking) for own in group if own.ranking]
    estimator = ranked[0][1].estimator
    yield plain(
        f"{first.replace(target='').name}: ranked by {words.estimator_name(estimator, first)}, highest first", "bold"
    )
    rows = table(["rank", "target", "within noise of"], ["value", words.interval_name(first, joint=True)])
    for own, ranking in ranked:
        ties = ", ".join(estimates[other].target for other in ranking.tied_with)
        figures = _value(own.estimators[estimator], joint=True) if ranking.rank else ("not trusted", "")
        rows.add_row(*map(plain, (ranking.rank or "-", own.target, ties, *figures)))
    yield rows
