"""Gives the chunks of every format one vocabulary.

Rows keep a stored dataset's column names, and `final_obs` is the observation after each row. They gain:

    sort_key    where the episode sorts; rows of one episode share it
    scope, id   what tells episodes apart
    file, row   where the row came from
    step, time  its order: int64 counts steps, and float64 only orders them
    final       it holds only the observation after the last step
    unflagged   its file has no column that ends episodes
    bad         it has a fault, and its episode is to be skipped
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Bools, Floats, root_of
from ...errors import InputError
from ...layout import Column
from ...spaces import leaves, shape_of
from ..arrow import parse_text
from ..arrow.convert import (
    blank,
    describe,
    grouped,
    is_empty,
    is_list,
    is_text,
    present,
    rectangular,
    reshaped,
    shown,
    to_numpy,
    whole,
)
from ..source import MAX_CHOICES, Cells, Chunk, LogFile, Settings, Table
from .coerce import Values, as_integers
from .episode_keys import EpisodeKeys
from .roles import Match, fold, match_roles
from .schema import LogSchema

_STORED_NAMES = re.compile(r"(info|episode|reset_info|report)\..+|applied_action(\..+)?")
_ROLES = {"obs": "obs", "next_obs": "final_obs", "action": "action", "probs": "action_probs"}


class RowReader:
    """Takes one file's chunks in order."""

    def __init__(self, file: LogFile, settings: Settings) -> None:
        self.file, self.settings = file, settings
        self.first_fault = ""
        self._episode_keys = EpisodeKeys(file, settings)

    def read(self, chunk: Chunk) -> Iterator[tuple[str, Table, LogSchema]]:
        """Each agent's rows, with their schema."""
        values = Values(chunk, self.settings, self.file.name)
        roles = match_roles(list(values.columns), self.settings, self.file.name)
        if "agent" not in roles and {"eps_id", "module_id", "agent_id"} <= values.columns.keys():
            roles |= {} if is_empty(values.columns["agent_id"]) else {"agent": Match({"": "agent_id"})}
        columns = self._decisions(values, roles)
        columns |= self._ends(values, roles)
        columns |= self._episode_keys.columns(values, roles, columns)
        extras, skipped = _extras(values, roles)
        columns = _as_declared({n: cells for n, cells in (columns | extras).items() if not is_empty(cells)}, chunk)
        if values.faults.first:
            self.first_fault = self.first_fault or values.faults.first
            columns["bad"] = pa.array(values.faults.bad)
        schema = self._schema(chunk, roles, columns, skipped)
        table = whole(pa.table(columns))
        if "agent" not in roles:
            yield chunk.agent, table, schema
            return
        agents = values.ids(roles["agent"].column).cast(pa.string())
        for agent in pc.unique(agents):
            yield agent.as_py(), table.filter(pc.equal(agents, agent)), schema

    def _decisions(self, values: Values, roles: Mapping[str, Match]) -> dict[str, Cells]:
        """What was seen, done and earned."""
        columns: dict[str, Cells] = {}
        for role, root in _ROLES.items():
            for key, name in _keyed(role, roles, self.file.name).items():
                cells = values.feature(name, label=role == "action")
                if roles[role].listed and role != "action" and not (is_text(cells) or is_list(cells)):
                    cells = cells if cells.type == pa.float32() else cells.cast(pa.float64(), safe=False)
                columns[f"{root}.{key}" if key else root] = cells
        reward = values.floats(source := roles["reward"].column)
        actions = [name for name in columns if root_of(name) == "action"]
        acted = [_is_given(columns[name], present(reward)) for name in actions] or [present(reward)]
        final = ~np.any(acted, axis=0) & (to_numpy(reward) == 0) & ("episode" in roles or self.settings.ids == "flags")
        for name, given, original in zip(
            actions, acted, roles["action"].parts.values() if actions else (), strict=False
        ):
            values.faults.add(~given & ~final, original, lambda _: "the action is empty or not finite.")
            columns[name] = blank(columns[name], ~given)
        bad = ~final & ~np.isfinite(to_numpy(reward, np.nan))
        original = values.columns[source]
        values.faults.add(bad, source, lambda row: f"found {shown(original, row)}, but a step needs a finite reward.")
        if "action" in columns and "action" not in values.chunk.spaces:
            columns["action"] = _as_choices(columns["action"], self.settings)
        columns |= {"reward": reward, "log_prob": _log_prob(values, roles, final)}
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
        named = {role: str(match) for role, match in roles.items()}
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
            newest=pc.max(columns["time"]).as_py() if "time" in columns else None,
        )
        if "step" in columns and columns["step"].type == pa.int64():
            return replace(schema, first_step=min(pc.min(columns["step"]).as_py(), 1))
        return schema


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


def disagree(first: Floats, second: Floats) -> Bools:
    """Where two log-probabilities differ by over 0.1%, and neither probability is the other one rounded."""
    with np.errstate(over="ignore", invalid="ignore"):
        apart: Bools = np.abs(first - second) > 1e-3
        one, other = np.exp(first[apart]), np.exp(second[apart])
        pairs = ((a.round(digits), b) for a, b in ((one, other), (other, one)) for digits in range(2, 9))
        apart[apart] = ~np.any([np.isclose(a, b, rtol=1e-6, atol=0) for a, b in pairs], axis=0)
    return apart


def _extras(values: Values, roles: Mapping[str, Match]) -> tuple[dict[str, Cells], dict[str, str]]:
    """The columns that have no role, and why any of them cannot be kept."""
    kept_too = ("time", *(() if "episode" in roles else ("step",)))
    used = {name for role, match in roles.items() if role not in kept_too for name in match.parts.values()}
    columns, skipped = {}, {}
    for name in (name for name in values.columns if name not in used and not is_empty(values.columns[name])):
        stored = re.sub(r"^infos[./]", "info.", name)
        stored = stored if _STORED_NAMES.fullmatch(stored) else f"info.{stored}"
        try:
            cells = _reports(values.columns[name]) if stored.startswith("report.") else values.extra(name)
            if not is_empty(cells):
                describe(cells.flatten() if stored.startswith("report.") else cells)
                columns[stored] = cells
        except TypeError as error:
            skipped[stored] = str(error)
    return columns, skipped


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
