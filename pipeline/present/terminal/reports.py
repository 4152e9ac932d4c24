"""Comparisons, reports and explanations for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType

from ...job.metric_names import scope_of
from ...results.comparisons import ComparisonResult, Row
from ...results.explanations import Explanation
from ...words import counted, number, percent, signed_with_interval, with_interval
from ..wording import explanations
from ..wording.comparisons import scaled_metric, scales, widening
from .results import show_gate
from .text import plain, table


def show_comparison(answer: ComparisonResult) -> RenderableType:
    """Every pair's sentence, then all metrics for the pairs with the first dataset."""
    details = _across_tasks(answer) if answer.tasks else (*_candidates(answer), *_tables(answer))
    return Group(*(plain(pair.sentence, "bold") for pair in answer.comparisons), *details)


def _across_tasks(answer: ComparisonResult) -> Iterator[RenderableType]:
    """A table of each method's statistics, and a line for each pair."""
    rows = table([scaled_metric(answer), "statistic"], ["value", "interval"])
    for name, side in answer.sides.items():
        for place, (statistic, own) in enumerate((side.aggregates or {}).items()):
            rows.add_row(*map(plain, ("" if place else name, statistic, *with_interval(own["value"], own["interval"]))))
    pairs = table(["pair", "verdict"], ["P(improves)", "interval"])
    for pair in answer.comparisons:
        row = pair.metrics[answer.metric]
        chance = with_interval(row.probability_of_improvement, row.probability_interval, 3)
        pairs.add_row(*map(plain, (f"{pair.b} against {pair.a}", row.verdict, *chance)))
    yield from ("", rows, "", pairs, "")
    yield from (plain(line, "dim") for line in (*scales(answer), *widening(answer)))


def _candidates(answer: ComparisonResult) -> Iterator[RenderableType]:
    has_methods = any(side.profile for side in answer.sides.values())
    if len(answer.sides) == 2 and not has_methods:
        return
    extra = ["interquartile mean", "its interval"] if has_methods else []
    rows = table([answer.metric, "from"], [answer.statistic, "interval", *extra])
    for name, side in sorted(answer.sides.items(), key=lambda item: item[1].value, reverse=answer.better != "lower"):
        cells = [name, counted(side.units, side.unit), *with_interval(side.value, side.interval)]
        if extra and (middle := side.interquartile_mean):
            cells += with_interval(middle["value"], middle["interval"])
        rows.add_row(*map(plain, cells))
    yield from ("", rows)


def _tables(answer: ComparisonResult) -> Iterator[RenderableType]:
    for pair in answer.comparisons[: len(answer.sides) - 1]:
        rows = table(["metric", "verdict"], [pair.a + " ", pair.b + " ", "difference", "interval", "P(improves)"])
        for metric, row in pair.metrics.items():
            if metric == answer.metric or not _is_fixed_for_both(metric, row):
                numbers = number(row.a), number(row.b), *signed_with_interval(row.difference, row.interval)
                rows.add_row(*map(plain, (metric, row.verdict, *numbers, percent(row.probability_of_improvement))))
        yield from ("", rows)
    yield from (plain(f"\n{line}", "dim") for line in widening(answer))


def _is_fixed_for_both(metric: str, row: Row) -> bool:
    """As when every episode of both is one step long, or ends in the same way."""
    return scope_of(metric) == "STATISTIC" and row.a == row.b and row.a in (0, 1)


def show_report(content: Mapping[str, Any]) -> RenderableType:
    lines: list[RenderableType] = []
    for failure in content["failures"]:
        older = " Some results below are from before it." if failure.older else ""
        lines.append(plain(f"The latest run of a job failed.{older}", "bold red"))
    lines += [show_gate(gate) for gate in content["require"] if not gate.passed]
    lines += [plain(finding.headline, "bold") for finding in content["findings"] if not finding.is_minor]
    if minor := sum(finding.is_minor for finding in content["findings"]):
        lines.append(plain(f"The page has {counted(minor, 'more ranking')}, from within grids."))
    lines.append(plain(f"Wrote {content['output']}"))
    if content["figures"]:
        lines.append(plain(f"Wrote {counted(len(content['figures']), 'figure')}"))
    for key, tracker in {"tensorboard": "TensorBoard events", "mlflow": "to MLflow", "wandb": "to W&B"}.items():
        if content[key]:
            lines.append(plain(f"Wrote {tracker} for {counted(len(content[key]), 'run')}"))
    return Group(*lines)


def show_explanation(answer: Explanation) -> RenderableType:
    lines: list[RenderableType] = [plain(explanations.headline(answer), "bold"), plain(explanations.failures(answer))]
    for rule in answer.rules:
        lines += ["", plain(explanations.rule(rule), "bold"), plain(f"  {explanations.rule_details(rule)}")]
    return Group(*lines, "", *(plain(line, "dim") for line in explanations.lines(answer)))
