"""Gives the chunks of every format one vocabulary.

Rows keep a stored dataset's column names, and `final_obs` is the observation after each row. They gain:

    sort_key    where the episode sorts; rows of one episode share it
    scope, id   what tells episodes apart
    file, row   where the row came from
    step, time  its order: int64 counts steps, and float64 only orders them
    final       it holds only the observation after the last step
    unflagged   its file has no column that ends episodes
    bad         it has a fault, and its episode is to be skipped
    fingerprint under `duplicates: drop`, a hash that copies of the row share
    decided     the time in seconds, where late rewards need it and no column has the role
    bad_reward  that fault is a missing reward
    outcome, prob_treated   as the file has them, until the whole episode and all actions are known
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Bools, Floats, Ints, root_of
from ...errors import InputError
from ...layout import MAX_LABEL_BYTES, MAX_LABEL_TABLE_BYTES, SAMPLING_WEIGHT, Column
from ...spaces import leaves, shape_of
from ..arrow import parse_text
from ..arrow.convert import (
    blank,
    describe,
    grouped,
    is_empty,
    is_list,
    is_text,
    is_wide_map,
    present,
    rectangular,
    reshaped,
    to_numpy,
    whole,
)
from ..source import MAX_CHOICES, Cells, Chunk, LogFile, Settings, Table, units_per_second
from . import totals
from .behavior import count_actions, needs_action_counts, prob_of_action
from .coerce import Values, as_integers
from .episode_keys import EpisodeKeys
from .fingerprints import fingerprints
from .late_rewards import Claims, RewardTable
from .missing import feature_sums, with_room_for_nan
from .odd_rows import check_odd_rows, check_summary_rows
from .result_rows import as_results, has_row_per_episode
from .reward_rows import joined_role, key_column
from .rewards import earnings, sampling_weight, step_reward
from .roles import EARNINGS, Match, find_column, fold, match_roles
from .schema import LogSchema, Tally
from .times import row_seconds, time_columns

_STORED_NAMES = re.compile(r"(info|episode|reset_info|report)\..+|applied_action(\..+)?")
_IF_NO_ACTION = "If empty means that nothing was done, write a name for that action in the log."
_ID_BYTES = 64
_ROLES = {"obs": "obs", "next_obs": "final_obs", "action": "action", "probs": "action_probs"}


class RowReader:
    """Takes one file's chunks in order. `claims` gathers the rows of `late` that the file's rows were joined to."""

    def __init__(self, file: LogFile, settings: Settings, late: RewardTable | None = None) -> None:
        self.file, self.settings, self._late = file, settings, late
        self.first_fault = ""
        self.claims: list[dict[str, Any]] = []
        self._claims: Claims | None = None  # Of the chunk that is being read.
        self._steps = 0
        self._holds_results: bool | None = None  # The first chunk decides.
        self._episode_keys = EpisodeKeys(file, settings)

    def read(self, chunk: Chunk) -> Iterator[tuple[str, Table, LogSchema]]:
        """Each agent's rows, with their schema."""
        values = Values(chunk, self.settings, self.file.name)
        check_odd_rows(values)
        roles = self._roles(values)
        if self._holds_results is None:
            self._holds_results = has_row_per_episode(values, roles)
        if self._holds_results:
            check_summary_rows(values)
            roles = as_results(roles)
        columns = self._decisions(values, roles)
        columns |= self._ends(values, roles)
        columns |= self._episode_keys.columns(values, roles, columns)
        if "number" in roles:
            columns["episode.id"] = values.ids(roles["number"].column)
        extras, times, skipped = _extras(values, roles, columns)
        length = self._lengths(values, roles["length"].column) if "length" in roles else None
        columns = _as_declared({n: cells for n, cells in (columns | extras).items() if not is_empty(cells)}, chunk)
        if values.faults.first:
            self.first_fault = self.first_fault or values.faults.first
            columns["bad"] = pa.array(values.faults.bad)
        if self.settings.duplicates == "drop":
            dated = {n: parse_text.times(columns[n], None) for n in times if n in columns and is_text(columns[n])}
            columns |= self._fingerprints(columns | dated, values, roles, length)
        if self._claims is not None:
            self._note_claims(self._claims, columns)
        if length is not None and "unflagged" in columns:
            columns["terminated"] = columns.pop("unflagged")
        schema = replace(self._schema(chunk, roles, columns, skipped), times=times, doubts=values.doubts)
        signs = {sign: 1.0 for role in EARNINGS if role in roles for sign in values.currencies(roles[role].column)}
        schema = replace(schema, tally={"currencies": signs} if signs else {})
        for agent, rows, table in _by_agent(whole(pa.table(columns)), values, roles):
            own = replace(schema, tally={**schema.tally, **self._tally(table)})
            for part in [table] if length is None else totals.spread_over_steps(table, length[rows]):
                yield agent, part, own
                own = schema

    def _fingerprints(
        self, columns: dict[str, Cells], values: Values, roles: Mapping[str, Match], length: Ints | None
    ) -> dict[str, Cells]:
        """Copies get one sort key, so that they meet in one shard whatever their files."""
        content = {name: cells for name, cells in columns.items() if name not in ("sort_key", "file", "row")}
        content |= {} if length is None else {"length": pa.array(length)}
        if "episode" not in roles:
            if length is None and ("flags" in (values.chunk.ids, self.settings.ids) or self.settings.length):
                raise InputError(
                    f"{self.file.name}: `duplicates: drop` needs an episode column, or one row an episode. "
                    "Here only the order of the rows says where episodes end. Remove the copies from the file."
                )
            del content["scope"]
        hashes = pa.array(fingerprints(content, len(values.chunk.rows)))
        return {"fingerprint": hashes} | ({} if "episode" in roles else {"sort_key": hashes})

    def _note_claims(self, claims: Claims, columns: dict[str, Cells]) -> None:
        """A row and its copies make one claim, and a row that waits needs its time."""
        copies = to_numpy(columns["fingerprint"]) if "fingerprint" in columns else None
        self.claims.append(claims.summary(copies))
        if claims.decided is not None and "time" not in columns:
            columns["decided"] = pa.array(claims.decided, mask=np.isnan(claims.decided))

    def _roles(self, values: Values) -> dict[str, Match]:
        """Late rewards are joined here, and from then on are a column like any other."""
        chunk, settings, names = values.chunk, self.settings, list(values.columns)
        joined = None
        if self._late is not None:
            role = joined_role(settings)
            joined = settings.named.get(role, "reward")
            if (own := find_column([joined], names)) and not is_empty(values.columns[own]):
                raise InputError(
                    f"{self.file.name} has its own column {own!r}, and `rewards` gives another. Rename one."
                )
            names = [*(name for name in names if name != own), joined]
            settings = replace(settings, columns={**settings.columns, role: joined})
        needs_reward = chunk.ids != "local"  # A format with episodes of its own has one name for the reward.
        roles = match_roles(names, settings, self.file.name, partitions=chunk.partitions, needs_reward=needs_reward)
        if "agent" not in roles and {"eps_id", "module_id", "agent_id"} <= values.columns.keys():
            roles |= {} if is_empty(values.columns["agent_id"]) else {"agent": Match({"": "agent_id"})}
        if self._late is not None and joined is not None:
            values.columns[joined] = self._late_rewards(self._late, values, roles)
        if "probs" in roles and "action" in roles and is_wide_map(values.columns[roles["probs"].column]):
            name = (probs := roles.pop("probs")).column
            values.columns[name] = prob_of_action(values, name, roles["action"].column)
            roles.setdefault("prob", probs)
        return roles

    def _late_rewards(self, table: RewardTable, values: Values, roles: Mapping[str, Match]) -> Cells:
        late, time = self.settings.late_rewards, None
        keys = values.ids(key_column(list(values.columns), late, self.file.name))
        if late.within is not None and (when := roles.get("time") or roles.get("step")):
            time = to_numpy(values.order(when.column, counts=False), np.nan)
            time = time / units_per_second(np.fmax.reduce(time))
        elif late.time is not False:
            time = row_seconds(values, roles)
        rewards, self._claims = table.join(keys, time, late)
        return pa.array(rewards)

    def _lengths(self, values: Values, name: str) -> Ints:
        """How many steps each row of a table of results stands for."""
        length = to_numpy(values.floats(name), np.nan)
        bad = ~((length >= 1) & (length <= totals.MAX_LENGTH) & (length == np.floor(length)))
        limits = f"a length is a whole number from 1 to {totals.MAX_LENGTH:,}"
        values.faults.add(bad, name, lambda row: f"found {length[row]:g}, but {limits}.")
        steps = np.where(bad, 1, length).astype(np.int64)
        self._steps += int(steps.sum())
        if self._steps > totals.MAX_STEPS:
            raise InputError(
                f"{self.file.name}: its episodes have over {totals.MAX_STEPS:,} steps, which is the limit. "
                f"With `columns: {{length: false}}`, each is one step, and its length is the column info.{name}."
            )
        return steps

    def _tally(self, table: Table) -> Tally:
        """What must be known of the whole log before any shard is made."""
        columns = {name: table[name].chunk(0) for name in table.column_names if root_of(name) in ("obs", "action")}
        tally: dict[str, Mapping[str, float]] = {"rows": {"all": len(table)}}
        if self._holds_results:
            tally["rows"] = {"all": len(table), "results": len(table)}
        if long_text := [name for name in table.column_names if _is_long_text(name, table[name].chunk(0))]:
            tally["long text"] = dict.fromkeys(long_text, 1)
        if needs_action_counts(self.settings):
            actions = [cells for name, cells in columns.items() if root_of(name) == "action"]
            tally["actions"] = count_actions(actions) if actions else {}
        if self.settings.missing_obs == "mean":
            is_step = ~table["final"].to_numpy() if "final" in table.column_names else np.ones(len(table), dtype=bool)
            tally |= feature_sums(columns, is_step)
        return tally

    def _decisions(self, values: Values, roles: Mapping[str, Match]) -> dict[str, Cells]:
        """What was seen, done and earned."""
        columns: dict[str, Cells] = {}
        for role, root in _ROLES.items():
            for key, name in _keyed(role, roles, self.file.name).items():
                cells = values.feature(name, label=role == "action")
                if roles[role].listed and role != "action" and not (is_text(cells) or is_list(cells)):
                    cells = cells if cells.type == pa.float32() else cells.cast(pa.float64(), safe=False)
                columns[f"{root}.{key}" if key else root] = cells
        earned = earnings(values, roles)
        rewarded, is_unpaid = np.ones(len(values.chunk.rows), dtype=bool), np.ones(len(values.chunk.rows), dtype=bool)
        for cells in (cells for role, cells in earned.items() if role != "outcome"):
            rewarded &= present(cells) | (self.settings.missing_reward is not None)
            is_unpaid &= to_numpy(cells) == 0
        actions = [name for name in columns if root_of(name) == "action"]
        acted = [_is_given(columns[name], rewarded) for name in actions] or [rewarded]
        final = ~np.any(acted, axis=0) & is_unpaid & ("episode" in roles or self.settings.ids == "flags")
        for name, given, original in zip(
            actions, acted, roles["action"].parts.values() if actions else (), strict=False
        ):
            values.faults.add(
                ~given & ~final, original, lambda _: f"the action is empty or not finite. {_IF_NO_ACTION}"
            )
            columns[name] = blank(columns[name], ~given)
        if "action" in columns and "action" not in values.chunk.spaces:
            columns["action"] = _as_choices(columns["action"], self.settings)
        columns |= {name: with_room_for_nan(c, ~final) for name, c in columns.items() if root_of(name) == "obs"}
        columns |= step_reward(values, roles, earned, final)
        columns["log_prob"] = _log_prob(values, roles, final)
        if "prob_treated" in roles:
            columns["prob_treated"] = _prob_treated(values, roles["prob_treated"].column, final)
        if "weight" in roles:
            columns[SAMPLING_WEIGHT] = sampling_weight(values, roles["weight"].column)
        return columns | ({"final": pa.array(final)} if final.any() else {})

    def _ends(self, values: Values, roles: Mapping[str, Match]) -> dict[str, Cells]:
        flags = {
            role: values.flags(roles[role].column) for role in ("terminated", "truncated", "done") if role in roles
        }
        if (done := flags.pop("done", None)) is not None:  # It stands for whichever flag has no column.
            lacking, other = ("truncated", "terminated") if "terminated" in flags else ("terminated", "truncated")
            flags[lacking] = pc.and_not(done, flags[other]) if other in flags else done
        return flags or {"unflagged": pa.array(np.ones(len(values.chunk.rows), dtype=bool))}

    def _schema(
        self, chunk: Chunk, roles: Mapping[str, Match], columns: Mapping[str, Cells], skipped: dict[str, str]
    ) -> LogSchema:
        types: dict[str, Column] = {}
        for name, cells in columns.items():
            try:
                types[name] = describe(cells.flatten() if name.startswith("report.") else cells)
            except TypeError as error:
                raise InputError(f"{self.file.name}: {name} cannot be read as numbers or text: {error}.") from None
        named = {role: str(match) for role, match in roles.items()} | ({"curve": chunk.curve} if chunk.curve else {})
        flags = " or ".join(repr(named[role]) for role in ("terminated", "truncated", "done") if role in named)
        listed = (role for role in ("obs", "action", "probs") if role in roles and roles[role].listed)
        stacked = {_ROLES[r]: [f"{_ROLES[r]}.{key}" for key in _keyed(r, roles, self.file.name)] for r in listed}
        schema = LogSchema(
            self.file.name,
            named,
            types,
            stacked,
            chunk.spaces,
            chunk.labels,
            (chunk.rule or (flags and f"at a row where {flags} is set"),),
            skipped,
            newest=next((pc.max(columns[name]).as_py() for name in ("time", "decided") if name in columns), None),
        )
        if "step" in columns and columns["step"].type == pa.int64():
            return replace(schema, first_step=min(pc.min(columns["step"]).as_py(), 1))
        return schema


def _by_agent(table: Table, values: Values, roles: Mapping[str, Match]) -> Iterator[tuple[str, Bools, Table]]:
    """Each agent's name, which rows are its own, and those rows."""
    if "agent" not in roles:
        yield values.chunk.agent, np.ones(len(table), dtype=bool), table
        return
    agents = values.ids(roles["agent"].column).cast(pa.string())
    for agent in pc.unique(agents):
        own = pc.equal(agents, agent)
        yield agent.as_py(), to_numpy(own), whole(table.filter(own))


def _is_long_text(name: str, cells: Cells) -> bool:
    """Prose, as opposed to names and ids. A few long actions, such as prompts to choose among, are still choices."""
    if not is_text(cells):
        return False
    lengths = pc.binary_length(cells)
    if root_of(name) != "action" and (pc.max(lengths).as_py() or 0) > MAX_LABEL_BYTES:
        return True
    return bool((pc.mean(lengths).as_py() or 0) > _ID_BYTES and pc.unique(cells).nbytes > MAX_LABEL_TABLE_BYTES)


def _keyed(role: str, roles: Mapping[str, Match], file: str) -> Mapping[str, str]:
    """A role's columns by key. The next observation takes the observation's keys, and `p_left` is for `left`."""
    if role not in roles:
        return {}
    parts = roles[role].parts
    if role == "next_obs" and roles[role].listed:
        if len(parts) != len(keys := roles["obs"].parts):
            raise InputError(f"{file}: the next observation ({roles[role]}) does not match obs ({roles['obs']}).")
        by_ending = [[name for name in parts.values() if fold(name).endswith(fold(key))] for key in keys]
        paired = all(len(names) == 1 for names in by_ending)
        return dict(zip(keys, [names[0] for names in by_ending] if paired else parts.values(), strict=True))
    if role == "probs" and roles[role].listed and all(fold(key) == fold(name) for key, name in parts.items()):
        shared = "".join(same[0] for same in takewhile(lambda at: len(set(at)) == 1, zip(*parts, strict=False)))
        stem = re.match(r".*[_. -]|\D*(?=\d*$)", shared)
        if stem and (not stem[0][-1:].isalnum() or all(key[stem.end() :].isdigit() for key in parts)):
            return {key[stem.end() :]: name for key, name in parts.items()}
    return parts


def _is_given(action: Cells, rewarded: Bools) -> Bools:
    given = present(action)
    if is_text(action):  # "NA" is a label like any other, unless the row has no reward either.
        return given if rewarded.all() else given & (rewarded | ~parse_text.among(action, ("", "na", "nan", "null")))
    if is_empty(action) or pa.types.is_binary(action.type) or describe(action).is_text:
        return given
    return given & np.asarray(np.isfinite(to_numpy(action)).reshape(len(action), -1).all(axis=1))


def _as_choices(action: Cells, settings: Settings) -> Cells:
    """Whole numbers are choices, unless the job gives bounds. Very large ones are ids, and become labels."""
    has_flag_shares = isinstance(settings.behavior, Mapping) and settings.behavior.keys() == {"0", "1"}
    if has_flag_shares and is_text(action) and not parse_text.unread(action, flags := parse_text.flags(action)).any():
        action = flags  # The job's shares of true and false are kept as those of 1 and 0.
    if is_list(action) or is_text(action) or is_empty(action) or "low" in settings.action_space:
        return action
    action = as_integers(action.cast(pa.int64()) if pa.types.is_boolean(action.type) else action)
    if not pa.types.is_integer(action.type) or settings.action_space.keys() & {"n", "labels"}:
        return action
    least, most = pc.min_max(action).as_py().values()
    return action.cast(pa.string() if max(most, -least) >= MAX_CHOICES else pa.int64())


def _log_prob(values: Values, roles: Mapping[str, Match], final: Bools) -> Cells:
    logs = np.full(len(final), np.nan)
    if "prob" in roles:
        prob = to_numpy(values.floats(name := roles["prob"].column), np.nan)
        bad = ~final & ((prob <= 0) | np.isinf(prob))
        values.faults.add(
            bad, name, lambda row: f"found {prob[row]}, but an action that was taken has a probability above 0."
        )
        logs = np.log(prob, out=logs, where=prob > 0)
    if "log_prob" in roles:
        given = to_numpy(values.floats(name := roles["log_prob"].column), np.nan)
        values.faults.add(~final & np.isinf(given), name, lambda row: f"found {given[row]}, but it must be finite.")
        values.faults.add(
            ~final & disagree(given, logs),
            name,
            lambda row: f"{given[row]:.6g} is not the logarithm of {roles['prob'].column!r}, {np.exp(logs[row]):.6g}.",
        )
        logs = np.where(np.isnan(given), logs, given)
    return pa.array(logs, mask=np.isnan(logs))


def _prob_treated(values: Values, name: str, final: Bools) -> Cells:
    chance = to_numpy(cells := values.floats(name), 0.5)
    bad = ~final & ~((chance >= 0) & (chance <= 1))
    values.faults.add(bad, name, lambda row: f"found {chance[row]}, but a chance is from 0 to 1.")
    return cells


def disagree(first: Floats, second: Floats) -> Bools:
    """Where two log-probabilities differ by over 0.1%, and neither probability is the other one rounded."""
    with np.errstate(over="ignore", invalid="ignore"):
        apart: Bools = np.abs(first - second) > 1e-3
        one, other = np.exp(first[apart]), np.exp(second[apart])
        pairs = ((a.round(digits), b) for a, b in ((one, other), (other, one)) for digits in range(2, 9))
        apart[apart] = ~np.any([np.isclose(a, b, rtol=1e-6, atol=0) for a, b in pairs], axis=0)
    return apart


def _extras(
    values: Values, roles: Mapping[str, Match], known: Mapping[str, Cells]
) -> tuple[dict[str, Cells], dict[str, float], dict[str, str]]:
    """The columns that have no role, the units of those that are times, and why any cannot be kept."""
    dated, units = time_columns(values, roles, known)
    kept_too = ["time", *(() if "episode" in roles else ("step",))]
    if len(roles.keys() & {*EARNINGS}) > 1:  # Their sum is the reward, and would hide its parts.
        kept_too += EARNINGS
    elif "reward" in roles and fold(roles["reward"].column) in ("success", "is_success") and "action" not in roles:
        kept_too += ["reward"]  # It is the metric `success` too.
    used = {name for role, match in roles.items() if role not in kept_too for name in match.parts.values()}
    used -= units.keys() & {roles["step"].column} if "step" in roles else set()
    root = "episode" if "length" in roles else "info"
    columns, times, skipped = {}, dict[str, float](), {}
    for name in (name for name in values.columns if name not in used and not is_empty(values.columns[name])):
        stored = re.sub(r"^infos[./]", "info.", name)
        stored = stored if _STORED_NAMES.fullmatch(stored) else f"{root}.{stored}"
        try:
            if stored.startswith("report."):
                cells = _reports(values.columns[name])
            else:
                cells = dated[name] if name in dated else values.extra(name)
            if not is_empty(cells):
                describe(cells.flatten() if stored.startswith("report.") else cells)
                columns[stored] = cells
                times |= {stored: units[name]} if name in units else {}
        except TypeError as error:
            skipped[stored] = str(error)
    return columns, times, skipped


def _reports(cells: Cells) -> Cells:
    """A reporter's values: a list of any length for each step."""
    if not is_list(cells):
        raise TypeError("a reporter's column needs a list in each row")
    items, ragged = rectangular(cells.flatten())
    if ragged.any():
        raise TypeError("its values differ in shape")
    return grouped(items, to_numpy(pc.list_value_length(cells))) if len(items) else pa.nulls(len(cells))


def _as_declared(columns: dict[str, Cells], chunk: Chunk) -> dict[str, Cells]:
    """Bring columns to the shapes, types and labels that the file declares."""
    for root, space in (("obs", "obs"), ("final_obs", "obs"), ("action", "action")):
        for name, leaf in leaves(chunk.spaces[space], root).items() if space in chunk.spaces else ():
            if name in columns and not describe(columns[name]).is_text:
                columns[name] = reshaped(columns[name], shape_of(leaf))
    for name, labels in chunk.labels.items():
        if name in columns and pa.types.is_integer(columns[name].type):
            columns[name] = pa.array(labels, pa.string()).take(columns[name])
    return columns
