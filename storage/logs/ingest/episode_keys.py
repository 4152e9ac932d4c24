"""Which episode each row belongs to, and where in it. `normalize` lists the columns that say so."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Bools, Ints
from ...errors import InputError
from ..arrow import parse_text
from ..arrow.convert import is_text, present, to_numpy, truth
from ..source import Cells, LogFile, Settings
from .coerce import Values, as_integers
from .roles import Match

_SCOPE_SHIFT = 40


class EpisodeKeys:
    """Takes one file's chunks in order."""

    def __init__(self, file: LogFile, settings: Settings) -> None:
        self.file, self.settings = file, settings
        self._episodes = 0
        self._steps = 0  # Since the last flag.

    def columns(self, values: Values, roles: Mapping[str, Match], known: Mapping[str, Cells]) -> dict[str, Cells]:
        """`known` has the rows' flags."""
        chunk, count, scope = values.chunk, len(values.chunk.rows), self.file.number
        columns = {"file": pa.array(np.full(count, self.file.order, np.int32)), "row": pa.array(chunk.rows)}
        if "episode" in roles:
            ids = _with_agent_index(values.ids(roles["episode"].column), values, roles)
            key = sort_keys_of(ids)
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
        if (self.settings.end == "idle" or self.settings.wait is not None) and "time" not in columns:
            if "step" not in columns or columns["step"].type != pa.float64():
                option = "`end: {idle: ...}`" if self.settings.end == "idle" else "`rewards.within`"
                raise InputError(f"{self.file.name}: {option} needs each row's time. Set `columns.time`.")
            columns["time"] = columns["step"]
        if scope:
            columns["scope"] = pa.array(np.full(count, scope, np.int32))
            key = (scope << _SCOPE_SHIFT) | (key & ((1 << _SCOPE_SHIFT) - 1))
        return columns | {"sort_key": pa.array(key)}

    def _count_episodes(self, values: Values, roles: Mapping[str, Match], known: Mapping[str, Cells]) -> Ints:
        """Number the episodes of a file that has no ids."""
        flags = [truth(known[name]) for name in ("terminated", "truncated") if name in known]
        ends: Bools = np.any(flags, axis=0) if flags else np.ones(len(values.chunk.rows), dtype=bool)
        length = self.settings.length
        if self.settings.ids == "flags" and not flags and length is None:
            raise InputError(f"{self.file.name}: `ids: flags` needs a column for `terminated` or `truncated`.")
        if "flags" not in (values.chunk.ids, self.settings.ids) and flags and "length" not in roles:
            values.faults.add(
                ~ends,
                next(roles[role].column for role in ("terminated", "done", "truncated") if role in roles),
                lambda _: (
                    "the episode goes on, but with no episode column each row is a whole episode. Name that "
                    "column with `columns.episode` or, if the rows are in order, set `ids: flags`."
                ),
                fatal=True,
            )
        if "length" in roles:
            ends = np.ones(len(ends), dtype=bool)
        elif length is not None:
            ends = self._cut_at(length, ends if flags else ~ends)
        numbers: Ints = self._episodes + np.cumsum(ends) - ends
        self._episodes += int(ends.sum())
        return numbers

    def _cut_at(self, length: int, flagged: Bools) -> Bools:
        """The rows that end an episode: those with a flag, and each that makes `length` steps since the last end."""
        rows = np.arange(len(flagged))
        last_flag = np.maximum.accumulate(np.where(flagged, rows, -1 - self._steps))
        steps = rows - np.append(-1 - self._steps, last_flag[:-1])
        self._steps = int(rows[-1] - last_flag[-1])
        ends: Bools = flagged | (steps % length == 0)
        return ends


def sort_keys_of(ids: Cells) -> Ints:
    """A whole number for each id: itself if it spells one, and otherwise a hash."""
    if not is_text(ids):
        return to_numpy(ids)
    import pandas as pd

    coded = ids.dictionary_encode()
    names = coded.dictionary
    sort_keys: Ints = pd.util.hash_array(names.to_numpy(zero_copy_only=False), categorize=False).view(np.int64)
    if (digits := parse_text.matches(names, r"^(0|-?[1-9]\d{0,18})$")).any():
        wide = names.filter(digits).cast(pa.decimal128(20))
        sort_keys[digits] = to_numpy(wide.cast(pa.int64(), safe=False))
    return sort_keys[to_numpy(coded.indices)]


def _with_agent_index(ids: Cells, values: Values, roles: Mapping[str, Match]) -> Cells:
    """RLlib gives all agents of an episode one id, even those that share a policy."""
    if roles["episode"].column != "eps_id" or "agent_index" not in values.columns:
        return ids
    index = as_integers(values.numbers("agent_index"))
    if not (others := to_numpy(index) != 0).any():
        return ids
    names = ids.cast(pa.string())
    return pc.if_else(others, pc.binary_join_element_wise(names, index.cast(pa.string()), "/"), names)
