"""Which metrics are worth showing, and what is said of them."""

from ....tasks.reducers.metric import ENDINGS, LENGTH, SUCCESS, SUCCESS_ONCE
from ...job.metric_names import without_scope
from ...results.summaries import Series, Summary
from ...words import counted, signed_with_interval


def says_nothing(series: Series, summary: Summary) -> bool:
    """Whether it is a standard metric that one step an episode fixes, that never happened, or that repeats another."""
    if series.name == SUCCESS_ONCE and SUCCESS in summary.series:
        return bool(series.mean == summary.series[SUCCESS].mean)
    is_one_step = summary.steps == summary.episodes
    if series.name in (metric.name for metric in ENDINGS):
        return bool(series.mean == 0 or (is_one_step and series.mean == 1))
    return is_one_step and series.name == LENGTH.name


def proxy_remark(series: Series) -> str | None:
    """What its proxy was worth, and how far off that is."""
    if (proxy := series.proxy) is None:
        return None
    name, matched = without_scope(series.name), counted(proxy.matched, "matched episode")
    likeness = f"correlation {proxy.correlation:.2f} over {matched}"
    if not proxy.used:
        worth = f"The proxy {proxy.dataset} does not help {name} ({likeness}), so the mean is the plain one."
    elif proxy.worth > 0:
        worth = f"The proxy {proxy.dataset} was worth {counted(proxy.worth, 'more episode')} for {name} ({likeness})."
    else:
        worth = f"The proxy {proxy.dataset} adjusts {name}, but does not narrow its interval ({likeness})."
    if proxy.bias is None or proxy.bias_interval is None:
        return worth
    bias, ends = signed_with_interval(proxy.bias, proxy.bias_interval)
    return f"{worth} Its own values are off by {bias} (95% interval {ends})."
