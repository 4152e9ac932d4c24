"""Which of a file's columns is the action, which the reward, and so on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...errors import InputError, suggest
from ...layout import SAMPLING_WEIGHT
from ..source import Settings

# Each role's usual names. Where a file has several, the first one here is taken.
USUAL = {
    "episode": "episode episode_id eps_id episode_index episode_number ep_id ep trajectory_id traj_id trajectory "
    "mdp_id",
    "step": "step t timestep time_step step_id step_index step_number frame_index",
    "time": "timestamp time datetime event_time ts date sequence_number",
    "obs": "obs observation observations state states context features obs_* observation_* state_*",
    "next_obs": "final_obs next_obs new_obs next_observation next_observations next_state next_states "
    "final_obs_* next_obs_* new_obs_* next_observation_* next_state_*",
    "action": "action actions act acts arm action_id item_id action_#",
    "reward": "reward rewards rew rews click next.reward",
    "outcome": "",
    "cost": "",
    "length": "",
    "weight": SAMPLING_WEIGHT,  # As an export names it. No other name is taken for a weight.
    "prob": "prob action_prob action_probability propensity propensity_score pscore behavior_prob behaviour_prob "
    "probability",
    "log_prob": "log_prob action_logp logp logprob log_probs action_log_prob info.action_log_probs",
    "probs": "action_probs probs",
    "prob_treated": "",
    "terminated": "terminated terminateds terminal terminals termination terminations is_terminal",
    "truncated": "truncated truncateds truncation truncations timeout timeouts",
    "done": "done dones is_done is_last",
    "seed": "reset_seed",
    "agent": "",
}
_SEVERAL = ("obs", "next_obs", "action", "probs")
EARNINGS = ("reward", "outcome", "cost")
_PROPENSITIES = ("prob", "log_prob", "probs", "prob_treated")
# In a table with no action, which has one row an episode.
MEANS = ("mean_return", "mean_reward")  # Each is a point of a learning curve.
RETURNS = ("return", "episode_return", "episodic_return", "episode_reward", "total_reward", "r", *MEANS)
_LENGTHS = ("length", "episode_length", "steps", "l")
RESULTS = ("success", "is_success", "score", "correct", "is_correct", "passed", "resolved", "solved")
_LEROBOT = {"episode_index", "frame_index"}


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


def words_of(name: str) -> list[str]:
    """In lower case: `userID`, `User Id` and `user_id2` all have `user` and `id`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_id_name(name: str) -> bool:
    return any(word in ("id", "key", "uid", "uuid", "guid") for word in words_of(name)[-1:])


def is_index(name: str) -> bool:
    """Whether a column is the row number that pandas or R wrote."""
    return re.fullmatch(r"|unnamed:_\d+|_index_level_\d+_", fold(name)) is not None


def header_names(settings: Settings) -> set[str]:
    """Folded names of which a table's header must have one."""
    if settings.rewards is not None:
        return {fold(settings.rewards.key)}
    if given := {fold(settings.named[role]) for role in EARNINGS if role in settings.named}:
        return given
    return set(USUAL["action" if "reward" in settings.columns else "reward"].split())


def is_probs(name: str, settings: Settings) -> bool:
    """Whether this is the name of a column that holds the behavior's whole distribution."""
    given = settings.columns.get("probs")
    return fold(name) == fold(given) if isinstance(given, str) else fold(name) in USUAL["probs"].split()


def find_column(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """The first of the `wanted` names that is among a file's, as the file spells it."""
    spelled = {fold(name): name for name in names}
    return next((spelled[fold(name)] for name in wanted if fold(name) in spelled), None)


def match_roles(
    names: Sequence[str], settings: Settings, where: str, *, partitions: Sequence[str] = (), needs_reward: bool = True
) -> dict[str, Match]:
    """The job's own mapping first, then usual names among the columns that are left.

    A file's own columns take roles before the folders' names in `partitions` do. Those are too coarse to order rows.
    """
    folded = {name: fold(name) for name in names}
    found = {role: _given(role, wanted, folded, where) for role, wanted in settings.named.items()}
    own = {name: key for name, key in folded.items() if name not in partitions}
    _add_usual(found, own, settings, where, ())
    if partitions and not (holds_results(found, settings) and find_column((*RETURNS, *RESULTS), own)):
        _add_usual(found, folded, settings, where, partitions)
    if holds_results(found, settings):
        _add_results(found, list(own), settings)
    elif "length" in found or ("action" not in found and (settings.behavior or "prob_treated" in found)):
        need = "`length` is for results with one row an episode, which have no observations or actions"
        raise InputError(
            f"{where}: {need}." if "length" in found else f"{where}: name the action's column with `columns.action`."
        )
    else:
        _require("action", found, settings, names, where)
    if needs_reward and not found.keys() & {*EARNINGS} and not set(names) >= _LEROBOT:
        _require("reward", found, settings, names, where)
    is_guess = "obs" in settings.columns and "next_obs" not in settings.columns
    if "next_obs" in found and ("obs" not in found or (is_guess and not _follows(found["next_obs"], found["obs"]))):
        del found["next_obs"]
    return {role: found[role] for role in USUAL if role in found}


def holds_results(found: Mapping[str, Match], settings: Settings) -> bool:
    return not found.keys() & {"action", "obs", *_PROPENSITIES} and settings.behavior is None


def _require(role: str, found: Mapping[str, Match], settings: Settings, names: Sequence[str], where: str) -> None:
    if role not in found and settings.columns.get(role) is not False:
        raise InputError(
            f"{where}: no column is named as the {role} usually is. Name it with `columns: {{{role}: ...}}`, "
            f"or with `false` if the log has none. {suggest(role, names, most=30)}"
        )


def _add_results(found: dict[str, Match], names: Sequence[str], settings: Settings) -> None:
    """Find the return and the length in a table of results, such as Stable-Baselines3's monitor.csv."""
    lacks_reward = not found.keys() & {*EARNINGS} and "reward" not in settings.columns
    if lacks_reward and (name := find_column((*RETURNS, *RESULTS), names)):
        found["reward"] = Match({"": name})
    is_total = "reward" in found and fold(found["reward"].column) in RETURNS
    if is_total and "length" not in settings.columns and (name := find_column(_LENGTHS, names)):
        found["length"] = Match({"": name})
    for role in ("step", "time") if "length" in found else ():
        found.pop(role, None)


def _add_usual(
    found: dict[str, Match], folded: Mapping[str, str], settings: Settings, where: str, partitions: Sequence[str]
) -> None:
    taken = {column for match in found.values() for column in match.parts.values()}
    # Patterns go last, so that `state_*` cannot take a column that another role knows by name.
    for patterns in (False, True):
        for role, usual in USUAL.items():
            if role in found or role in settings.columns or not _is_wanted(role, found, settings):
                continue
            barred = taken.union(partitions) if role in ("step", "time") else taken
            free = {name: key for name, key in folded.items() if name not in barred}
            options = (name for name in usual.split() if name.endswith(("*", "#")) == patterns)
            if match := next(filter(None, (_find(name, free, role, where) for name in options)), None):
                found[role] = match
                taken |= set(match.parts.values())


def _follows(after: Match, obs: Match) -> bool:
    """Whether columns are named as the next values of the observation's, as `next_x` is of `x`."""
    later = [fold(name) for name in after.parts.values()]
    is_named = all(any(name.endswith(fold(own)) for name in later) for own in obs.parts.values())
    return is_named and len(later) == len(obs.parts) and after.listed == obs.listed


def _is_wanted(role: str, found: Mapping[str, Match], settings: Settings) -> bool:
    if role == "time":  # A time that decides nothing stays an ordinary column.
        if settings.end == "idle" or settings.wait is not None:
            return True
        return "step" not in found if "episode" in found else settings.time_format is not None
    if role == "reward":
        return not found.keys() & {*EARNINGS}
    if role in _PROPENSITIES:
        return "prob_treated" not in found
    if role == "done":
        return not {"terminated", "truncated"} <= found.keys()
    return role != "step" or "time" not in settings.columns or settings.end == "idle" or settings.wait is not None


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
