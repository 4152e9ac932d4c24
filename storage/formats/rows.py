"""Gives the chunks of every format one vocabulary.

Rows keep a stored dataset's column names, and `final_obs` is the observation after each row. They gain:

    place       where the episode sorts; rows of one episode share it
    scope, id   what tells episodes apart
    file, row   where the row came from
    step, time  its order: int64 counts steps, and float64 only orders them
    final       it holds only the observation after the last step
    unflagged   its file has no column that ends episodes
    bad         it has a fault, and its episode is to be skipped
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..batch import Bools, Ints
from ..errors import InputError
from ..layout import Column
from ..spaces import leaves, shape_of
from . import text
from .cells import (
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
    truth,
    whole,
)
from .form import Form
from .roles import Match, fold, match_roles
from .source import MAX_CHOICES, Cells, Chunk, LogFile, Settings, Table
from .values import Values, as_integers

_STORED_NAMES = re.compile(r"(info|episode|reset_info|report)\..+|applied_action(\..+)?")
_ROLES = {"obs": "obs", "next_obs": "final_obs", "action": "action", "probs": "action_probs"}
_SCOPE_SHIFT = 40


class RowReader:
    """Takes one file's chunks in order."""

    def __init__(self, file: LogFile, settings: Settings) -> None:
        self.file, self.settings = file, settings
        self.first_fault = ""
        self._episodes = 0

    def read(self, chunk: Chunk) -> Iterator[tuple[str, Table, Form]]:
        """Each agent's rows, with their form."""
        values = Values(chunk, self.settings, self.file.name)
        roles = match_roles(list(values.columns), self.settings, self.file.name)
        if "agent" not in roles and {"eps_id", "module_id", "agent_id"} <= values.columns.keys():
            roles |= {} if is_empty(values.columns["agent_id"]) else {"agent": Match({"": "agent_id"})}
        columns = self._decisions(values, roles)
        columns |= self._ends(values, roles)
        columns |= self._positions(values, roles, columns)
        extras, skipped = _extras(values, roles)
        columns = _as_declared({n: cells for n, cells in (columns | extras).items() if not is_empty(cells)}, chunk)
        if values.faults.first:
            self.first_fault = self.first_fault or values.faults.first
            columns["bad"] = pa.array(values.faults.bad)
        form = self._form(chunk, roles, columns, skipped)
        table = whole(pa.table(columns))
        if "agent" not in roles:
            yield chunk.agent, table, form
            return
        agents = values.ids(roles["agent"].column).cast(pa.string())
        for agent in pc.unique(agents):
            yield agent.as_py(), table.filter(pc.equal(agents, agent)), form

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
        actions = [name for name in columns if name.partition(".")[0] == "action"]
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

    def _positions(self, values: Values, roles: Mapping[str, Match], known: Mapping[str, Cells]) -> dict[str, Cells]:
        """Which episode each row belongs to, and where in it."""
        chunk, count, scope = values.chunk, len(values.chunk.rows), self.file.number
        columns = {"file": pa.array(np.full(count, self.file.order, np.int32)), "row": pa.array(chunk.rows)}
        if "episode" in roles:
            ids = _with_agent_index(values.ids(roles["episode"].column), values, roles)
            key = places_of(ids)
            scope = scope if chunk.ids == "local" else self.file.scope
            columns["id"] = ids
            if "step" in roles:
                columns["step"] = values.order(roles["step"].column, counts=True)
        else:
            key = self._count_episodes(values, roles, known)
        if "time" in roles:
            columns["time"] = values.order(roles["time"].column, counts=False)
        if "seed" in roles:
            columns["seed"] = values.numbers(roles["seed"].column).cast(pa.uint64())
        for role in ("step", "time"):
            if role in columns:
                empty = ~present(columns[role]) & ~(truth(known["final"]) if "final" in known else np.False_)
                values.faults.add(empty, roles[role].column, lambda _: "it is empty, so the row has no order.")
        if self.settings.end == "idle" and "time" not in columns:
            if "step" not in columns or columns["step"].type != pa.float64():
                raise InputError(f"{self.file.name}: `end: {{idle: ...}}` needs each row's time. Set `columns.time`.")
            columns["time"] = columns["step"]
        if scope:
            columns["scope"] = pa.array(np.full(count, scope, np.int32))
            key = (scope << _SCOPE_SHIFT) | (key & ((1 << _SCOPE_SHIFT) - 1))
        return columns | {"place": pa.array(key)}

    def _count_episodes(self, values: Values, roles: Mapping[str, Match], known: Mapping[str, Cells]) -> Ints:
        """Number the episodes of a file that has no ids."""
        flags = [truth(known[name]) for name in ("terminated", "truncated") if name in known]
        ends: Bools = np.any(flags, axis=0) if flags else np.ones(len(values.chunk.rows), dtype=bool)
        if self.settings.ids == "flags" and not flags:
            raise InputError(f"{self.file.name}: `ids: flags` needs a column for `terminated` or `truncated`.")
        if "flags" not in (values.chunk.ids, self.settings.ids) and flags:
            values.faults.add(
                ~ends,
                next(roles[role].column for role in ("terminated", "done", "truncated") if role in roles),
                lambda _: (
                    "the episode goes on, but with no episode column each row is a whole episode. Name that "
                    "column with `columns.episode` or, if the rows are in order, set `ids: flags`."
                ),
                fatal=True,
            )
        numbers: Ints = self._episodes + np.cumsum(ends) - ends
        self._episodes += int(ends.sum())
        return numbers

    def _form(
        self, chunk: Chunk, roles: Mapping[str, Match], columns: Mapping[str, Cells], skipped: dict[str, str]
    ) -> Form:
        types: dict[str, Column] = {}
        for name, cells in columns.items():
            try:
                types[name] = describe(cells.flatten() if name.startswith("report.") else cells)
            except TypeError as error:
                raise InputError(f"{self.file.name}: {name} cannot be read as numbers or text: {error}.") from None
        named = {role: str(match) for role, match in roles.items() if role != "step" or "episode" in roles}
        flags = " and ".join(repr(named[role]) for role in ("terminated", "truncated", "done") if role in named)
        form = Form(
            self.file.name,
            named,
            types,
            tuple(root for role, root in _ROLES.items() if role in roles and roles[role].listed),
            chunk.spaces,
            chunk.labels,
            (chunk.rule or (flags and f"at a row where {flags.replace(' and ', ' or ')} is set"),),
            skipped,
            newest=pc.max(columns["time"]).as_py() if "time" in columns else None,
        )
        if "step" in columns and columns["step"].type == pa.int64():
            return replace(form, first_step=min(pc.min(columns["step"]).as_py(), 1))
        return form


def places_of(ids: Cells) -> Ints:
    """A whole number for each id: itself if it spells one, and otherwise a hash."""
    if not is_text(ids):
        return to_numpy(ids)
    from pandas.util import hash_array

    coded = ids.dictionary_encode()
    names = coded.dictionary
    places: Ints = hash_array(names.to_numpy(zero_copy_only=False), categorize=False).view(np.int64)
    if (digits := text.matches(names, r"^(0|-?[1-9]\d{0,18})$")).any():
        wide = names.filter(digits).cast(pa.decimal128(20))
        places[digits] = to_numpy(wide.cast(pa.int64(), safe=False))
    return places[to_numpy(coded.indices)]


def _with_agent_index(ids: Cells, values: Values, roles: Mapping[str, Match]) -> Cells:
    """RLlib gives all agents of an episode one id, even those that share a policy."""
    if roles["episode"].column != "eps_id" or "agent_index" not in values.columns:
        return ids
    index = as_integers(values.numbers("agent_index"))
    if not (others := to_numpy(index) != 0).any():
        return ids
    names = ids.cast(pa.string())
    return pc.if_else(others, pc.binary_join_element_wise(names, index.cast(pa.string()), "/"), names)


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
        stem = re.match(r".*[_. -]|\D*(?=\d*$)", os.path.commonprefix(list(parts)))
        if stem and (not stem[0][-1:].isalnum() or all(key[stem.end() :].isdigit() for key in parts)):
            return {key[stem.end() :]: name for key, name in parts.items()}
    return parts


def _is_given(action: Cells, rewarded: Bools) -> Bools:
    given = present(action)
    if is_text(action):  # "NA" is a label like any other, unless the row has no reward either.
        return given if rewarded.all() else given & (rewarded | ~text.among(action, ("", "na", "nan", "null")))
    if is_empty(action) or pa.types.is_binary(action.type) or describe(action).is_text:
        return given
    finite: Bools = np.isfinite(to_numpy(action)).reshape(len(action), -1).all(axis=1)
    return given & finite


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


def disagree(first: Cells, second: Cells) -> Bools:
    """Where two log-probabilities differ by more than rounding to three decimals would explain."""
    with np.errstate(over="ignore", invalid="ignore"):
        apart: Bools = (np.abs(first - second) > 1e-3) & (np.abs(np.exp(first) - np.exp(second)) > 1e-3)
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
