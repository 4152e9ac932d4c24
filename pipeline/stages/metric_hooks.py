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
from ...tasks.reducers.selection import Reported, Selection
from ...tasks.reducers.summary import is_mean
from ...tasks.support.strict_json import strict_json
from ...tasks.usercode.code import Code
from ..engine.graph import Plan, Work
from ..engine.session import Session
from ..job.datasets import DatasetSection

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe

_RLLIB_NAMES = {
    "episode_len_mean": "STATISTIC/length_mean",
    "episode_reward_mean": "PERFORMANCE/return_mean",
    "episode_reward_min": "PERFORMANCE/return_min",
    "episode_reward_max": "PERFORMANCE/return_max",
}
_OPEN_TO_ADDITIONS = ("metrics", "custom_metrics")
_RESERVED = ("headline", "groups", "value_counts", "nan_counts", "episode_values", "added", "acting")


def add_reported(entry: dict[str, Any], selection: Selection, recipe: "Recipe | None", session: Session) -> Plan[None]:
    """Complete the summaries of reporters that have functions as aggregators, or no values."""
    manifest, store = selection.manifest, session.store
    for reported in (reported for reported in selection.reported if not reported.columns):
        entry["counts"][reported.name] = 0
        entry["metrics"] |= {f"{reported.name}_{how}": None for how in reported.built_in}
    if not (wanted := [reported for reported in selection.reported if reported.functions]):
        return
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
        summary = summaries.get(reported.key, {})
        _merge_reported(entry, reported, summary.get("results", {}))
        if "results" not in summary:
            why = (
                f"failed. The episodes are stored.\n{summary['error']}"
                if summary
                else "is a function inside the environment, so only `rollbook run` can apply it. "
                f"A metric `of: {reported.columns[0]}` needs no environment."
            )
            session.warn(f"{manifest.name}: the multi-episode aggregator of {reported.name} {why}")


def _merge_reported(entry: dict[str, Any], reported: Reported, results: Mapping[str, Any]) -> None:
    """A mean was computed in case the user's function gives the same one, which then has its interval."""
    own = f"{reported.name}_mean"
    for column in reported.columns:
        key = f"{reported.name}{column.removeprefix(f'episode.{reported.key}')}_mean"
        mean = entry["metrics"].get(key) if "mean" in reported.built_in else entry["metrics"].pop(key, None)
        given = results["mean"] if key == own and "mean" in results else entry["metrics"].get(key)
        if mean is None or not is_mean(given, mean):
            entry["stderr"].pop(key, None)
            entry["intervals"].pop(key, None)
    entry["metrics"] |= {f"{reported.name}_{key}": value for key, value in results.items()}


def add_train_result(
    entry: dict[str, Any], manifest: Manifest, recipe: "Recipe | None", section: DatasetSection | None, session: Session
) -> Plan[None]:
    """Add what the callbacks' `on_train_result` adds. What is there already, it cannot change."""
    if not manifest.layout.notes["callbacks"].get("on_train_result") or section is None or section.callbacks is None:
        return
    given = strict_json(
        entry
        | {name: entry["metrics"].get(key) for name, key in _RLLIB_NAMES.items()}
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
        return
    for name in _OPEN_TO_ADDITIONS:
        if isinstance(result.get(name), dict):
            entry[name] |= {key: value for key, value in result[name].items() if key not in entry[name]}
    added = {key: value for key, value in result.items() if key not in given}
    if taken := [key for key in added if key in _RESERVED]:
        raise InputError(f"{code.label}: on_train_result adds {taken[0]!r}, a key of Rollbook's. Choose another.")
    entry |= added | {"added": list(added)}


def _train_result(code: Code, name: str, result: Mapping[str, Any]) -> Any:
    from ...tasks.rollout.callbacks import train_result

    return train_result(code, name, result)
