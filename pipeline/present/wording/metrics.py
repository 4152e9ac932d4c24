"""Which metrics are worth showing."""

from ....tasks.reducers.metric import ENDINGS, LENGTH, SUCCESS, SUCCESS_ONCE
from ...results.summaries import Series, Summary


def says_nothing(series: Series, summary: Summary) -> bool:
    """Whether it is a standard metric that one step an episode fixes, that never happened, or that repeats another."""
    if series.name == SUCCESS_ONCE and SUCCESS in summary.series:
        return bool(series.mean == summary.series[SUCCESS].mean)
    is_one_step = summary.steps == summary.episodes
    if series.name in (metric.name for metric in ENDINGS):
        return bool(series.mean == 0 or (is_one_step and series.mean == 1))
    return is_one_step and series.name == LENGTH.name
