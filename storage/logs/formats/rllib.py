"""RLlib's JSON batches and its episodes in msgpack. Its Parquet columns are an ordinary table."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...spaces import Space, discrete
from ..arrow.convert import from_numpy, from_python
from ..arrow.rllib_arrays import is_packed, plain_array, unpack
from ..source import Chunk, LogFile
from .episode_arrays import episode_table

_ONLY_POLICY = ("default_policy", "default_agent", None)


def _unwrapped(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Written through Ray Data, a batch lies under `value`."""
    inner = record.get("value")
    return inner if len(record) == 1 and isinstance(inner, Mapping) else record


def is_batch(record: Mapping[str, Any]) -> bool:
    return _unwrapped(record).get("type") in ("SampleBatch", "MultiAgentBatch")


def _leaves(batch: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A Dict space's column is a mapping of arrays."""
    for name, values in batch.items():
        if isinstance(values, Mapping):
            yield from _leaves(values, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", values


def batch_chunks(record: Mapping[str, Any], file: LogFile, line: int) -> Iterator[Chunk]:
    """One line's steps, by policy."""
    record = _unwrapped(record)
    batches = record.get("policy_batches", {None: {name: v for name, v in record.items() if name != "type"}})
    for policy, batch in batches.items():
        columns = {}
        steps = len(batch.get("rewards", ()))
        for name, values in _leaves(batch):
            try:
                if is_packed(values):
                    columns[name] = from_numpy(unpack(values))
                elif isinstance(values, list) and name != "seq_lens" and not name.startswith("state_"):
                    columns[name] = from_python(values)
                if name in columns and len(columns[name]) != steps:
                    raise ValueError(f"it has {len(columns[name])} values, and there are {steps} rewards")
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"{file.name}, row {line}, column {name!r}: {error}.") from error
        ids = None if "eps_id" in columns else "flags"
        yield Chunk(pa.table(columns), np.full(steps, line), "" if policy in _ONLY_POLICY else policy, ids)  # type: ignore[arg-type]


def episode_chunk(item: bytes, file: LogFile, row: int) -> Chunk:
    """The steps of one stretch of an episode, without those that it repeats from the stretch before."""
    try:
        state = msgpack.unpackb(item, object_hook=_array, strict_map_key=False)
        if "agent_episodes" in state:
            raise ValueError("multi-agent episodes are read only from RLlib's column mode or JSON")
        steps = state["t"] - state["t_started"]
        episode = {name: _buffer(state[name]) for name in ("observations", "actions", "rewards", "infos")}
        episode |= {name: _buffer(buffer) for name, buffer in (state.get("extra_model_outputs") or {}).items()}
        episode |= {"terminated": state["is_terminated"], "truncated": state["is_truncated"]}
        if len(episode["rewards"]) != steps:
            raise ValueError(f"it declares {steps} steps, and has {len(episode['rewards'])} rewards")
        table = episode_table(episode, state["id_"], first_step=state["t_started"])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{file.name}, row {row}, column 'item': this is not an RLlib episode: {error}.") from error
    agent = state.get("agent_id")
    return Chunk(table, np.full(steps, row), "" if agent in _ONLY_POLICY else str(agent), spaces=_spaces(state))


def _array(value: dict[Any, Any]) -> Any:
    """What msgpack-numpy wrote. It pickles arrays of objects, which `plain_array` refuses by their type."""
    if b"nd" not in value:
        return value
    array = plain_array(value[b"data"], "O" if value.get(b"kind") else value[b"type"], value.get(b"shape", ()))
    return array if value[b"nd"] else array[()]


def _buffer(buffer: Mapping[str, Any]) -> Any:
    def after_lookback(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: after_lookback(part) for key, part in data.items()}
        return data[buffer["lookback"] :]

    return after_lookback(buffer["data"])


def _spaces(state: Mapping[str, Any]) -> dict[str, Space]:
    """A discrete space shows the actions that were never taken. Any other follows from the values."""
    found = {name: state.get(key) or {} for name, key in (("obs", "_observation_space"), ("action", "_action_space"))}
    return {name: discrete(s["n"], s.get("start", 0)) for name, s in found.items() if s.get("space") == "discrete"}
