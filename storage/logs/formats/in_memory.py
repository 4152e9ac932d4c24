"""Data frames and lists of episodes as one Arrow table."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pyarrow as pa

from ...errors import InputError
from ..source import Table
from .episode_arrays import as_cells, episode_table


def frame_table(frame: Any) -> Table:
    """A named index counts as columns. NaN counts as empty."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        try:
            return pa.table(frame)
        except (TypeError, ValueError) as error:
            raise InputError(f"expected a data frame, but found a {type(frame).__name__}: {error}") from error
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # Images, or cells of mixed types.
            columns.append(as_cells(series.astype(object).where(series.notna(), None).tolist()))
    return pa.table(columns, names=[str(name) for name in frame.columns])


def episodes_table(episodes: Iterable[Mapping[str, Any]], reward: str | Literal[False] | None) -> Table:
    tables, schema = [], pa.schema([])
    for number, episode in enumerate(episodes):
        if not isinstance(episode, Mapping):
            raise InputError(f"expected a list of dicts of arrays, but item {number} is a {type(episode).__name__}.")
        try:
            tables.append(
                table := episode_table(episode, number, reward=reward or None, needs_reward=reward is not False)
            )
            if table.schema != schema:
                _check_shapes(schema, table.schema)
                schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"episode {number}: {str(error).rstrip('.')}.") from error
    if not tables:
        raise InputError("there are no episodes to import.")
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()


def _check_shapes(known: Any, given: Any) -> None:
    def shape(kind: Any) -> tuple[int, ...]:
        return (kind.list_size, *shape(kind.value_type)) if pa.types.is_fixed_size_list(kind) else ()

    for field in (field for field in given if field.name in known.names):
        own, earlier = shape(field.type), shape(known.field(field.name).type)
        if own and earlier and own != earlier:
            raise ValueError(f"{field.name!r} has rows of shape {own}, but earlier episodes have {earlier}")
