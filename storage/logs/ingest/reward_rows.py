"""Reads the keys, rewards and times of a table of late rewards."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...batch import Floats, Ints
from ...errors import InputError, suggest
from ..arrow.convert import is_empty, is_text, shown, to_numpy
from ..source import Cells, LateRewards, Settings, units_per_second
from .coerce import Values
from .fingerprints import fingerprints
from .roles import USUAL, Match, find_column, is_id_name
from .times import row_seconds

_STATUS = re.compile(r"(status|stage|event(_?type|_?name)?|^state)$", re.IGNORECASE)


class RewardRows(NamedTuple):
    """`rest` is a hash of the other columns, and `status` of those like a status. `has_id` if one of them is an id."""

    keys: Cells
    value: Floats
    time: Floats
    rest: Ints
    status: Ints
    has_id: bool


def reward_rows(values: Values, settings: Settings, file: str, currencies: dict[str, str]) -> RewardRows:
    """`currencies` gains the file's name under each sign that it uses."""
    late, names = settings.late_rewards, list(values.columns)
    key = key_column(names, late, file)
    time = find_column([late.time] if late.time else [settings.named.get("time", ""), *USUAL["time"].split()], names)
    time = time or (None if late.time else next((n for n in names if n != key and values.holds_times(n)), None))
    if late.time and time is None:
        raise InputError(f"{file}: there is no column {late.time!r} for `rewards.time`. {suggest(late.time, names)}")
    seconds = np.full(len(values.chunk.rows), np.nan)
    if time is not None and late.time is not False and late.within is None:
        found = row_seconds(values, {"time": Match({"": time})})
        seconds = seconds if found is None else found
    elif time is not None and late.time is not False:
        seconds = to_numpy(values.order(time, counts=False), np.nan)
        values.faults.add(np.isnan(seconds), time, lambda _: "it is empty, and `within` needs a time.", fatal=True)
        seconds = seconds / units_per_second(float(np.median(seconds)))
    others = [name for name in names if name not in (key, time)]
    value, signs = _reward_values(values, settings, others, file)
    currencies |= dict.fromkeys(signs, file)
    rest = {name: cells for name, cells in values.columns.items() if name != key and not is_empty(cells)}
    if not np.isnan(seconds).all():
        del rest[str(time)]
    hashes = fingerprints(rest, len(value))
    status = fingerprints({name: cells for name, cells in rest.items() if _STATUS.search(name)}, len(value))
    return RewardRows(values.ids(key).cast(pa.string()), value, seconds, hashes, status, any(map(is_id_name, rest)))


def _reward_values(values: Values, settings: Settings, names: list[str], file: str) -> tuple[Floats, list[str]]:
    """The rewards and their currencies. A table of keys and times alone lists events, of which each counts 1."""
    named = settings.named.get(joined_role(settings))
    name = find_column([named] if named else USUAL["reward"].split(), names)
    if name is None and not named and all(is_text(values.extra(other)) for other in names):
        return np.ones(len(values.chunk.rows)), []
    if name is None:
        raise InputError(
            f"{file}: there is no column {named or 'reward'!r}. Name the one that holds the rewards with "
            f"`columns.{joined_role(settings)}`. {suggest(named or 'reward', names)}"
        )
    fill = np.nan if settings.missing_reward is None else settings.missing_reward
    value = to_numpy(values.floats(name, advise_skip=False), fill)
    cells = values.columns[name]
    values.faults.add(
        ~np.isfinite(value), name, lambda row: f"found {shown(cells, row)}, but expected a finite reward.", fatal=True
    )
    return value, values.currencies(name)


def joined_role(settings: Settings) -> str:
    """The role that the table of rewards fills."""
    return next((role for role in ("reward", "outcome", "cost") if role in settings.named), "reward")


def key_column(names: list[str], late: LateRewards, file: str) -> str:
    if (key := find_column([late.key], names)) is None:
        raise InputError(f"{file}: there is no column {late.key!r} for `rewards.key`. {suggest(late.key, names)}")
    return key
