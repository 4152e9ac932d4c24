"""Which of a file's columns is the action, which the reward, and so on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...errors import InputError, suggest
from ..source import Settings

# Each role's usual names. Where a file has several, the first one here is taken.
USUAL = {
    "episode": "episode episode_id eps_id episode_index episode_number ep_id ep trajectory_id traj_id trajectory",
    "step": "step t timestep time_step step_id step_index step_number frame_index",
    "time": "timestamp time datetime event_time ts date",
    "obs": "obs observation observations state states context features obs_* observation_* state_*",
    "next_obs": "final_obs next_obs new_obs next_observation next_observations next_state next_states "
    "final_obs_* next_obs_* new_obs_* next_observation_* next_state_*",
    "action": "action actions act acts arm action_id item_id action_#",
    "reward": "reward rewards rew rews click",
    "prob": "prob action_prob action_probability propensity propensity_score pscore behavior_prob behaviour_prob "
    "probability",
    "log_prob": "log_prob action_logp logp logprob log_probs action_log_prob info.action_log_probs",
    "probs": "action_probs probs",
    "terminated": "terminated terminateds terminal terminals termination terminations is_terminal",
    "truncated": "truncated truncateds truncation truncations timeout timeouts",
    "done": "done dones is_done is_last",
    "seed": "reset_seed",
    "agent": "",
}
_SEVERAL = ("obs", "next_obs", "action", "probs")


@dataclass(frozen=True)
class Match:
    """The columns of one role.

    Attributes:
        parts: Each column by its key within the role; the key is "" if one column is all of it.
        listed: Whether they are separate columns, as opposed to the keys of one cell.
    """

    parts: Mapping[str, str]
    listed: bool = False

    @property
    def column(self) -> str:
        return next(iter(self.parts.values()))

    def __str__(self) -> str:
        names = list(self.parts.values())
        return ", ".join(names if len(names) <= 6 else [*names[:3], f"... {names[-1]} ({len(names)} columns)"])


@lru_cache(maxsize=1 << 16)
def fold(name: str) -> str:
    """A name without the differences that do not count: case, spaces and hyphens."""
    return re.sub(r"^infos[./]", "info.", re.sub(r"[\s_-]+", "_", name.strip()).casefold())


def is_index(name: str) -> bool:
    """Whether a column is the row number that pandas or R wrote."""
    return re.fullmatch(r"|unnamed:_\d+|_index_level_\d+_", fold(name)) is not None


def header_names(settings: Settings) -> set[str]:
    """Folded names of which a table's header must have one."""
    given = settings.columns.get("reward")
    return {fold(given)} if isinstance(given, str) else set(USUAL["reward"].split())


def match_roles(names: Sequence[str], settings: Settings, where: str) -> dict[str, Match]:
    """The job's own mapping first, then usual names among the columns that are left."""
    found: dict[str, Match] = {}
    folded = {name: fold(name) for name in names}
    for role, wanted in settings.columns.items():
        if wanted is not False:
            found[role] = _given(role, wanted, folded, where)
    taken = {column for match in found.values() for column in match.parts.values()}
    # Patterns go last, so that `state_*` cannot take a column that another role knows by name.
    for patterns in (False, True):
        for role, usual in USUAL.items():
            if role in found or role in settings.columns or not _is_wanted(role, found, settings):
                continue
            free = {name: key for name, key in folded.items() if name not in taken}
            options = (name for name in usual.split() if name.endswith(("*", "#")) == patterns)
            if match := next(filter(None, (_find(name, free, role, where) for name in options)), None):
                found[role] = match
                taken |= set(match.parts.values())
    for role in ("reward", "action"):
        if role not in found and settings.columns.get(role) is not False:
            raise InputError(
                f"{where}: no column is named as the {role} usually is. Name it with `columns: {{{role}: ...}}`. "
                f"{suggest(role, names, most=30)}"
            )
    is_guess = "obs" in settings.columns and "next_obs" not in settings.columns
    if "next_obs" in found and ("obs" not in found or (is_guess and not _follows(found["next_obs"], found["obs"]))):
        del found["next_obs"]
    return {role: found[role] for role in USUAL if role in found}


def _follows(after: Match, obs: Match) -> bool:
    """Whether columns are named as the next values of the observation's, as `next_x` is of `x`."""
    later = [fold(name) for name in after.parts.values()]
    is_named = all(any(name.endswith(fold(own)) for name in later) for own in obs.parts.values())
    return is_named and len(later) == len(obs.parts) and after.listed == obs.listed


def _is_wanted(role: str, found: Mapping[str, Match], settings: Settings) -> bool:
    if role == "time":  # A time that decides nothing stays an ordinary column.
        return settings.end == "idle" or ("episode" in found and "step" not in found)
    if role == "done":
        return not {"terminated", "truncated"} <= found.keys()
    return role != "step" or "time" not in settings.columns or settings.end == "idle"


def _given(role: str, wanted: Any, folded: Mapping[str, str], where: str) -> Match:
    def one(name: str) -> Match:
        if (match := _find(name, folded, role, where)) is None:
            raise InputError(f"{where}: there is no column {name!r} for `columns.{role}`. {suggest(name, folded)}")
        return match

    if isinstance(wanted, str):
        return one(wanted)
    if isinstance(wanted, Mapping):
        return Match({str(key): one(name).column for key, name in wanted.items()}, listed=True)
    parts: dict[str, str] = {}
    for name in wanted:
        match = one(name)
        parts |= match.parts if match.listed else {f"{name}.{k}" if k else name: c for k, c in match.parts.items()}
    return Match(parts, listed=True)


def _find(wanted: str, folded: Mapping[str, str], role: str, where: str) -> Match | None:
    """A column by name, the keys of a mapping by its name, or the columns that fit a pattern."""
    key = fold(wanted)
    if same := [name for name, its in folded.items() if its == key]:
        if len(same) > 1 and wanted not in same:
            raise InputError(f"{where}: {same[0]!r} and {same[1]!r} could both be the {role}. Rename one.")
        return Match({"": wanted if wanted in same else same[0]})
    if role not in _SEVERAL:
        return None
    if inside := [name for name, its in folded.items() if its.startswith(f"{key}.")]:
        return Match({name.split(".", key.count(".") + 1)[-1]: name for name in inside})
    if not set(key) & set("*?#"):
        return None
    pattern = re.compile(re.escape(key).replace(r"\*", ".*").replace(r"\?", ".").replace(r"\#", r"\d+"))
    fitting = _numbered_order(name for name, its in folded.items() if pattern.fullmatch(its))
    return Match({name: name for name in fitting}, listed=True) if fitting else None


def _numbered_order(names: Iterable[str]) -> list[str]:
    """The file's order, unless the names differ only in a final number, which then decides."""
    found = {name: re.fullmatch(r"(.*?)(\d+)", fold(name)) for name in names}
    numbers = {name: (match[1], int(match[2])) for name, match in found.items() if match}
    if len(numbers) == len(found) and len({stem for stem, _ in numbers.values()}) == 1:
        return sorted(numbers, key=numbers.__getitem__)
    return list(found)
