"""Tells a table of results, in which each row is a whole episode, from a log of steps that has no actions."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Ints
from ...design_names import METHOD, RUN, STEP, TASK
from ..arrow import parse_text
from ..arrow.convert import is_list, is_text, to_numpy
from ..source import Cells
from .coerce import Values
from .roles import RESULTS, RETURNS, Match, fold, holds_results


def has_row_per_episode(values: Values, roles: Mapping[str, Match]) -> bool:
    """Judged by a file's first rows. A job that says how rows make episodes is taken at its word."""
    settings = values.settings
    if "length" in roles:
        return True
    is_told = settings.named.keys() & {"episode", "step"} or settings.end or settings.rewards or values.chunk.ids
    if is_told or settings.ids == "flags" or "reward" not in roles or not holds_results(roles, settings):
        return False
    flags = [to_numpy(values.flags(roles[r].column)) for r in ("terminated", "truncated", "done") if r in roles]
    if "outcome" in roles or (flags and not np.any(flags, axis=0).all()):
        return False
    name = fold(roles["reward"].column)
    is_return = name in RETURNS and name != "r"
    is_total = is_return or name in RESULTS
    if "episode" not in roles:
        return is_total or "episode" in settings.columns or not _counts_steps(values, roles)
    if _counts_steps(values, roles) or ("time" in roles and not is_return):
        return False
    return is_total or _numbers_rows(values, roles)


def as_results(roles: Mapping[str, Match]) -> dict[str, Match]:
    """An episode's number may then repeat, as it does in each run, and a step is one of training."""
    kept = {
        role: match for role, match in roles.items() if role != "step" and (role != "time" or "episode" not in roles)
    }
    return {"number" if role == "episode" else role: match for role, match in kept.items()}


def _counts_steps(values: Values, roles: Mapping[str, Match]) -> bool:
    """Whether most of an episode's steps follow each other closely, as opposed to checkpoints that lie far apart."""
    if "step" not in roles:
        return False
    steps = values.columns[roles["step"].column]
    steps = parse_text.numbers(steps, values.chunk.decimal) if is_text(steps) else steps
    if steps.null_count or not (pa.types.is_integer(steps.type) or pa.types.is_floating(steps.type)):
        return True
    step = to_numpy(steps).astype(np.float64)
    episode = _codes(values.columns[roles["episode"].column]) if "episode" in roles else np.zeros(len(step))
    order = np.lexsort((step, episode))
    gaps = np.diff(step[order])[np.diff(episode[order]) == 0]
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return bool(step.max() <= 1)
    # Steps that are counted in frames or in milliseconds lie apart too, but they earn a reward and no total.
    return bool(np.median(gaps) <= 1) or (
        "episode" in roles and fold(roles["reward"].column) not in (*RETURNS, *RESULTS)
    )


def _numbers_rows(values: Values, roles: Mapping[str, Match]) -> bool:
    """Whether the episode column counts the rows, perhaps afresh for each method, task, run or checkpoint."""
    episode = values.columns[roles["episode"].column]
    design = [
        cells
        for name, cells in values.columns.items()
        if any(usual.fullmatch(fold(name)) for usual in (METHOD, TASK, RUN, STEP)) and not is_list(cells)
    ]
    numbers = None if is_list(episode) else parse_text.cast_all(episode, pa.int64())
    if numbers is None or len(distinct := np.unique(to_numpy(numbers))) < 2 or np.ptp(distinct) >= len(distinct):
        return False
    return len(np.unique(np.stack([_codes(cells) for cells in (episode, *design)], axis=1), axis=0)) == len(episode)


def _codes(cells: Cells) -> Ints:
    if is_list(cells) or cells.null_count == len(cells):
        return np.zeros(len(cells), np.int64)
    return to_numpy(pc.dictionary_encode(cells).indices, -1).astype(np.int64)
