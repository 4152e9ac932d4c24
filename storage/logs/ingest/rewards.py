"""Each step's reward from the roles `reward`, `cost` and `outcome`, and each episode's sampling weight."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...batch import Batch, Bools, Floats
from ...layout import SAMPLING_WEIGHT
from ..arrow.convert import blank, present, shown, to_numpy
from ..source import Cells, Faults, Settings
from .coerce import Values
from .roles import EARNINGS, Match

_IF_EMPTY = "If an empty cell means that nothing was earned, set `missing: {reward: 0}`."


def earnings(values: Values, roles: Mapping[str, Match]) -> dict[str, Cells]:
    """The numbers in each of those roles that has a column."""
    earned = {role: values.floats(roles[role].column, advise_skip=False) for role in EARNINGS if role in roles}
    if (code := values.settings.missing_code) is None or code is False:
        return earned
    return {role: blank(cells, to_numpy(cells, np.nan) == code) for role, cells in earned.items()}


def step_reward(
    values: Values, roles: Mapping[str, Match], earned: Mapping[str, Cells], final: Bools
) -> dict[str, Cells]:
    """The column `reward`, which is the reward less the cost. An outcome is added once its episode is whole."""
    if not earned:
        return {}
    fill = np.nan if values.settings.missing_reward is None else values.settings.missing_reward
    parts, lacking = [], np.zeros(len(final), dtype=bool)
    for role, cells in earned.items():
        numbers = to_numpy(cells, 0 if role == "outcome" else fill)
        bad = ~final & ~np.isfinite(numbers)
        _refuse_rewards(values, roles[role].column, bad)
        lacking |= bad
        if role != "outcome":
            parts.append(numbers if role == "reward" else 0.0 - numbers)
    columns = {"reward": pa.array(sum(parts[1:], parts[0]) if parts else np.zeros(len(final)))}
    if "outcome" in earned:
        columns["outcome"] = earned["outcome"]
    return columns | ({"bad_reward": pa.array(lacking)} if lacking.any() else {})


def _refuse_rewards(values: Values, name: str, bad: Bools) -> None:
    def explain(row: int) -> str:
        found = shown(values.columns[name], row)
        advice = "" if "inf" in found.lower() else f" {_IF_EMPTY}"
        return f"found {found}, but a step needs a finite reward.{advice}"

    values.faults.add(bad, name, explain, advise_skip=False)


def sampling_weight(values: Values, name: str) -> Cells:
    """Rows that an export or DSJSON leaves without a weight stand for themselves alone."""
    cells = values.floats(name)
    cells = cells.fill_null(1.0) if name == SAMPLING_WEIGHT else cells
    weight = to_numpy(cells, 1)
    values.faults.add(
        ~((weight > 0) & np.isfinite(weight)),
        name,
        lambda row: f"found {weight[row]}, but a weight is how many episodes this one stands for, which is above 0.",
        advise_skip=False,
    )
    return cells


def once_an_episode(cells: Cells, ends: Batch, faults: Faults, column: str, advice: str) -> Floats:
    """[episode] the one value that an episode's steps have, in any number of them. NaN if none has it."""
    values = to_numpy(cells, np.nan)
    own = np.fmax.reduceat(values, ends.first_row)
    faults.add(
        present(cells) & (values != own[ends.owner]),
        column,
        lambda row: f"found {values[row]:g}, and {own[ends.owner[row]]:g} in another row of the episode. {advice}",
        advise_skip=False,
    )
    return own


def episode_outcome(cells: Cells, ends: Batch, faults: Faults, column: str, settings: Settings) -> tuple[Floats, Bools]:
    """[episode] the outcome, and [step] the last steps of finished episodes that lack one."""
    if settings.rewards is not None:  # Each step was joined to the rewards within its own reach.
        outcome = to_numpy(cells, np.nan)[ends.first_row]
    else:
        advice = "An outcome is one value for the episode. If each step earns its own, name it as `columns.reward`."
        outcome = once_an_episode(cells, ends, faults, column, advice)
    lacking = np.zeros(ends.steps, dtype=bool)
    if settings.missing_reward is None:
        lacking[ends.last_row] = np.isnan(outcome) & ends.finished
    faults.add(lacking, column, lambda _: f"no row of the episode has its outcome. {_IF_EMPTY}", advise_skip=False)
    return np.where(np.isnan(outcome), settings.missing_reward or 0.0, outcome), lacking
