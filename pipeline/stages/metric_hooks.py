"""The parts of a dataset's summary that come from code inside its environment or its callbacks.

Both are kept in the store, so that a run with nothing to do calls neither.
"""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ...storage import cache
from ...storage.errors import InputError
from ...storage.keys import derived_key
from ...storage.manifest import Manifest
from ...tasks.reducers.selection import CUSTOM, Reported, Selection
from ...tasks.reducers.summary import is_mean
from ...tasks.support.strict_json import strict_json
from ...tasks.usercode.code import Code
from ..engine.graph import Plan, Work
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..results.summaries import Series, Summary

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe

_RLLIB_NAMES = {
    "episode_len_mean": "STATISTIC/length_mean",
    "episode_reward_mean": "PERFORMANCE/return_mean",
    "episode_reward_min": "PERFORMANCE/return_min",
    "episode_reward_max": "PERFORMANCE/return_max",
}
_RESERVED = ("headline", "groups", "value_counts", "nan_counts", "missing_counts", "episode_values", "added", "acting")


def with_reported(summary: Summary, selection: Selection, recipe: "Recipe | None", session: Session) -> Plan[Summary]:
    """Complete the summaries of reporters that have functions as aggregators, or no values."""
    manifest, store = selection.manifest, session.store
    for reported in (reported for reported in selection.reported if not reported.columns):
        empty = Series(metric=reported.name, results=dict.fromkeys(reported.built_in))
        summary = summary.replace(series=summary.series | {reported.name: empty})
    if not (wanted := [reported for reported in selection.reported if reported.functions]):
        return summary
    parts = manifest.parts(store)

    def key_of(reported: Reported) -> str:
        identities = [part.identity(reported.columns) for part in parts]
        return derived_key("reporter", manifest.recipe.get("key"), reported.key, identities)

    summaries: dict[str, Any] = {}
    for reported in wanted:
        try:
            summaries[reported.key] = cache.load(store, key_of(reported))
        except KeyError:
            continue
    if recipe is not None and (missing := [reported for reported in wanted if reported.key not in summaries]):
        from ...tasks.rollout.report_summary import summarize_reporters

        key = derived_key([key_of(reported) for reported in missing])
        [made] = yield [Work(key, partial(summarize_reporters, recipe, parts, missing))]
        summaries |= {reported.key: cache.save(store, key_of(reported), made[reported.key]) for reported in missing}
    for reported in wanted:
        own = summaries.get(reported.key, {})
        summary = _merged(summary, reported, strict_json(own.get("results", {})))
        if "results" not in own:
            why = (
                f"failed. The episodes are stored.\n{own['error']}"
                if own
                else "is a function inside the environment, so only `rollbook run` can apply it. "
                f"A metric `of: {reported.columns[0]}` needs no environment."
            )
            session.warn(f"{manifest.name}: the multi-episode aggregator of {reported.name} {why}")
    return summary


def _merged(summary: Summary, reported: Reported, results: Mapping[str, Any]) -> Summary:
    """A mean was computed in case the user's function gives the same one, which then has its interval."""
    series = dict(summary.series)
    leaves = (reported.name + column.removeprefix(f"episode.{reported.key}") for column in reported.columns)
    for name in (name for name in leaves if name in series):
        own = series[name]
        kept = {how: value for how, value in own.results.items() if how != "mean" or "mean" in reported.built_in}
        kept |= results if name == reported.name else {}
        has_interval = own.mean is not None and is_mean(kept.get("mean"), own.mean)
        series[name] = own.replace(results=kept, intervals=own.intervals if has_interval else {})
    loose = {} if reported.name in series else {f"{reported.name}_{key}": value for key, value in results.items()}
    return summary.replace(series=series, others=summary.others | loose)


def with_callbacks(
    summary: Summary, manifest: Manifest, recipe: "Recipe | None", section: DatasetSection | None, session: Session
) -> Plan[Summary]:
    """With the callbacks' custom metrics, and what their `on_train_result` adds. It cannot change what is there."""
    custom = (series for series in summary.series.values() if series.metric.startswith(CUSTOM))
    custom_metrics = {each.key(how).removeprefix(CUSTOM): v for each in custom for how, v in each.results.items()}
    summary = summary.replace(custom_metrics=custom_metrics)
    if not manifest.layout.notes["callbacks"].get("on_train_result") or section is None or section.callbacks is None:
        return summary
    metrics = summary.metrics
    given = (
        strict_json(summary)
        | {name: metrics.get(key) for name, key in _RLLIB_NAMES.items()}
        | dict.fromkeys(("episodes_this_iter", "episodes_total"), manifest.episodes)
        | {"timesteps_total": manifest.steps, "training_iteration": 1}
    )
    try:
        where = f"datasets.{manifest.name}"
        resolver = session.resolver.within(where, section.key, section.depends_on)
        code = (recipe and recipe.callbacks) or resolver.code(section.callbacks, None, f"{where}.callbacks")
        key = derived_key("train result", code.key, manifest.name, given)
        [result] = yield [Work(key, partial(_train_result, code, manifest.name, given), cache=session.store)]
    except InputError as error:
        if recipe is not None:
            raise
        session.warn(f"{manifest.name}: what on_train_result adds is left out. {error}")
        return summary

    def additions(name: str) -> dict[str, Any]:
        values = result[name] if isinstance(result.get(name), dict) else {}
        return {key: value for key, value in values.items() if key not in given[name]}

    result = strict_json(result)
    added = {key: value for key, value in result.items() if key not in given}
    if taken := [key for key in added if key in _RESERVED]:
        raise InputError(f"{code.label}: on_train_result adds {taken[0]!r}, a key of Rollbook's. Choose another.")
    others, custom_metrics = summary.others | additions("metrics"), custom_metrics | additions("custom_metrics")
    return summary.replace(others=others, custom_metrics=custom_metrics, added=added)


def _train_result(code: Code, name: str, result: Mapping[str, Any]) -> Any:
    from ...tasks.rollout.callbacks import train_result

    return train_result(code, name, result)
