"""Which metrics are worth showing."""

from ....tasks.reducers.metric import ENDINGS, LENGTH
from ...results.summaries import Series, Summary


def says_nothing(series: Series, summary: Summary) -> bool:
    """Whether it is a standard metric that one step an episode fixes, or a way of ending that never happened."""
    is_one_step = summary.steps == summary.episodes
    if series.name in (metric.name for metric in ENDINGS):
        return bool(series.mean == 0 or (is_one_step and series.mean == 1))
    return is_one_step and series.name == LENGTH.name
