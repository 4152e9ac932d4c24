"""The charts that cover all of a sweep's tasks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ....tasks.statistics.comparison_across_tasks import IMPROVEMENT
from ...results.comparisons import ComparisonResult
from ...words import level
from ..wording.comparisons import scaled_metric, which_tasks
from . import views
from .charts import Chart, Dots, Lines, Style
from .content import ShownDataset


def answers(content: Mapping[str, Any]) -> list[ComparisonResult]:
    return [each.comparison for each in content["findings"] if each.comparison and each.comparison.tasks]


def paper_charts(content: Mapping[str, Any]) -> list[Chart]:
    styles, datasets = views.styles(content), content["datasets"]
    return [
        chart for own in answers(content) for chart in (*charts(own, datasets, styles), *learning_curves(own, styles))
    ]


def charts(
    answer: ComparisonResult, datasets: Mapping[str, ShownDataset], styles: Mapping[str, Style]
) -> Iterator[Chart]:
    """The one that decides comes first."""
    interval = f"{level(answer.confidence)} interval for {which_tasks(len(answer.tasks), answer.fixed_tasks)}"
    metric, chances = scaled_metric(answer), []
    for pair in answer.comparisons:
        row = pair.metrics[answer.metric]
        chances.append(
            views.dot(f"{pair.b} against {pair.a}", row.probability_of_improvement, row.probability_interval)
        )
    improvement = [Dots(IMPROVEMENT.capitalize(), f"{IMPROVEMENT}, {interval}", chances, ("even", 0.5))] * bool(chances)
    overall = replace(views.ranking(answer, datasets), title=f"Overall {metric}")
    yield from (*improvement, overall) if answer.decided_by == IMPROVEMENT else (overall, *improvement)

    own = {name: side.aggregates or {} for name, side in answer.sides.items()}
    dots = [
        views.dot(f"{statistic}: {name}", each[statistic]["value"], each[statistic]["interval"])
        for statistic in max(own.values(), key=len)
        for name, each in own.items()
        if statistic in each
    ]
    yield Dots("Aggregates", f"{metric}, {interval}", dots)
    yield views.profiles(answer, styles)


def learning_curves(answer: ComparisonResult, styles: Mapping[str, Style]) -> list[Lines]:
    """One chart, if any method has two checkpoints."""
    curves = {name: side.curve for name, side in answer.sides.items() if side.curve}
    if not any(points[1:] for points in curves.values()):
        return []
    lines = views.curve(answer.metric, "", curves, styles)
    return [replace(lines, title="Learning curves across tasks", y_axis=f"{answer.statistic} {scaled_metric(answer)}")]
