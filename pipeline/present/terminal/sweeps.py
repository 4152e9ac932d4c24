"""A run's datasets for a terminal. A large sweep is summarized, and a sweep over tasks has an overall row."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType

from ....storage.names import family
from ...results.comparisons import Overall
from ...results.summaries import Summary
from ...words import counted, number, with_interval
from ..wording.comparisons import which_tasks
from ..wording.metrics import says_nothing
from .metrics import show_dataset
from .text import plain, table, warnings

MOST_IN_FULL = 12


def show_datasets(datasets: Mapping[str, Summary]) -> Iterator[RenderableType]:
    families: dict[str, dict[str, Summary]] = {}
    for name, summary in datasets.items():
        families.setdefault(family(name), {})[name] = summary
    for sweep, members in families.items():
        if len(members) > MOST_IN_FULL and all(summary.tags for summary in members.values()):
            yield from (*_show_sweep(sweep, members), "")
            continue
        for name, summary in members.items():
            yield from (*show_dataset(name, summary), "")


def _show_sweep(sweep: str, members: Mapping[str, Summary]) -> Iterator[RenderableType]:
    episodes, unfinished = (sum(getattr(own, size) for own in members.values()) for size in ("episodes", "unfinished"))
    sizes = counted(episodes, "episode") + (f" ({unfinished:,} unfinished)" if unfinished else "")
    yield plain(f"{sweep}: {counted(len(members), 'dataset')}, {sizes}", "bold")
    means: dict[str, dict[str, float]] = {}
    for name, summary in members.items():
        for series in summary.series.values():
            if series.is_whole and isinstance(series.mean, int | float):
                means.setdefault(series.name, {})[name.partition("/")[2]] = series.mean
    rows = table(["metric", "member"], ["mean"])
    for metric in (metric for metric in means if _is_telling(metric, members)):
        own = means[metric]
        for label, end, pick in ((metric, "lowest", min), ("", "highest", max)):
            member = pick(own, key=own.__getitem__)
            rows.add_row(*map(plain, (label, f"{end}: {member}", number(own[member]))))
    yield rows
    yield plain("`rollbook table` and --json have every member.", "dim")
    doubts: dict[str, list[str]] = {}
    for name, summary in members.items():
        for doubt in summary.doubts:
            doubts.setdefault(doubt.code, []).append(f"{name}: {doubt.text}")
    for first, *others in doubts.values():
        yield from warnings([first + (f" There are {len(others):,} more of this kind in --json." if others else "")])


def show_overall(
    overall: Mapping[str, Mapping[str, Overall]], datasets: Mapping[str, Summary]
) -> Iterator[RenderableType]:
    for method, metrics in overall.items():
        members = {name: own for name, own in datasets.items() if family(name) == family(method)}
        rows, first = table(["metric"], ["mean", "95% interval"]), next(iter(metrics.values()))
        for metric in (metric for metric in metrics if _is_telling(metric, members)):
            rows.add_row(*map(plain, (metric, *with_interval(metrics[metric].value, metrics[metric].interval))))
        tasks = which_tasks(first.tasks, first.fixed_tasks)
        yield plain(f"{method}: overall, the unscaled mean over tasks, with intervals for {tasks}", "bold")
        yield from (rows, "")


def _is_telling(metric: str, members: Mapping[str, Summary]) -> bool:
    return any(metric in own.series and not says_nothing(own.series[metric], own) for own in members.values())
