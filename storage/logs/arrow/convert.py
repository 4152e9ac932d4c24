"""Between Arrow columns and NumPy arrays. A row's shape is kept as nested lists of fixed size."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Array, Bools, Ints
from ...layout import TEXT, Column
from ..source import Cells, Table

MAX_SPARSE_KEYS = 256


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_list(cells: Cells) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_empty(cells: Cells) -> bool:
    return bool(cells.null_count == len(cells))


def present(cells: Cells) -> Bools:
    return truth(cells.is_valid()) if cells.null_count else np.ones(len(cells), dtype=bool)


def truth(cells: Cells) -> Bools:
    """A column of flags, with false for an empty cell."""
    flags: Bools = cells.fill_null(False).to_numpy(zero_copy_only=False)
    return flags


def unsliced(cells: Cells) -> Cells:
    """Cells that are safe to `take` from and to `filter`.

    On a slice of fixed-size lists within fixed-size lists, such as images, pyarrow 27 gives the wrong elements.
    """
    is_nested = is_list(cells) and pa.types.is_fixed_size_list(cells.type.value_type)
    return pa.concat_arrays([cells]) if is_nested else cells


def whole(table: Table) -> Table:
    """A table whose columns are each one `unsliced` array."""
    return pa.table([unsliced(column.chunk(0)) for column in table.combine_chunks().columns], table.column_names)


def blank(cells: Cells, where: Bools) -> Cells:
    """The same cells, emptied in some rows."""
    return unsliced(cells).take(pa.array(np.arange(len(cells)), mask=where)) if where.any() else cells


def shown(cells: Cells, row: int) -> str:
    """A cell for a message."""
    value = cells[row].as_py()
    return "an empty cell" if value is None else repr(value)[:60]


def from_numpy(values: Array, has: Bools | None = None) -> Cells:
    flat = np.ascontiguousarray(values, dtype=values.dtype if values.dtype.isnative else values.dtype.name).reshape(-1)
    cells = pa.array(flat.tolist(), pa.string()) if flat.dtype.kind in "TUS" else pa.array(flat)
    for size in reversed(values.shape[1:]):
        if not size:
            return pa.nulls(len(values))
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells if has is None else blank(cells, ~has)


def is_sparse(values: Sequence[Any]) -> bool:
    """Whether these are mappings of numbers, with many keys in all and few in each."""
    if not isinstance(next((value for value in values if value is not None), None), dict):
        return False
    mappings = [value for value in values if isinstance(value, dict)]
    keys = len({key for mapping in mappings for key in mapping})
    if keys <= MAX_SPARSE_KEYS or 8 * sum(map(len, mappings)) > keys * len(mappings):
        return False
    return all(isinstance(k, str) and isinstance(v, int | float) for mapping in mappings for k, v in mapping.items())


def copied(cells: Cells) -> Cells:
    """One array that is no slice of another."""
    return pa.concat_arrays(cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells])


def is_wide_map(cells: Cells) -> bool:
    """Whether a column for each key would take far more room than the mappings do."""
    if not pa.types.is_map(cells.type):
        return False
    keys = copied(cells).keys
    return len(pc.unique(keys)) > max(MAX_SPARSE_KEYS, 8 * len(keys) / len(cells))


def from_python(values: Sequence[Any]) -> Cells:
    """JSON values as a column. If they differ in kind, they become text for `text` to read."""
    try:
        return pa.array(values, pa.map_(pa.string(), pa.float64()) if is_sparse(values) else None)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([v if v is None or isinstance(v, str) else json.dumps(v, default=str) for v in values])


def innermost(cells: Cells) -> tuple[Cells, tuple[int, ...]]:
    """All elements of a column of fixed-size lists, those of empty cells too, and one row's shape."""
    shape: list[int] = []
    while pa.types.is_fixed_size_list(cells.type):
        shape.append(size := cells.type.list_size)
        cells = cells.values.slice(cells.offset * size, len(cells) * size)
    return cells, tuple(shape)


def to_numpy(cells: Cells, fill: Any = 0) -> Array:
    """A column of numbers or flags as [row, ...], with `fill` where it is empty."""
    flat, shape = innermost(cells)
    if flat.null_count:
        flat = flat.fill_null(pa.scalar(fill).cast(flat.type))
    values: Array = flat.to_numpy(zero_copy_only=False).reshape(len(cells), *shape)
    if shape and cells.null_count:
        values = values.copy()
        values[~present(cells)] = fill
    return values


def reshaped(cells: Cells, shape: Sequence[int]) -> Cells:
    """Give each row another shape, if it has as many elements."""
    own = innermost(cells)[1]
    if own == tuple(shape) or math.prod(own) != math.prod(shape) or describe(cells).is_text:
        return cells
    return from_numpy(to_numpy(cells).reshape(len(cells), *shape), present(cells))


def rectangular(cells: Cells) -> tuple[Cells, Bools]:
    """Lists as lists of fixed size, and the rows, now empty, whose size differs from the usual one."""
    ragged = np.zeros(len(cells), dtype=bool)
    while True:
        has = present(cells) & ~ragged
        flat, shape = (cells if has.all() else unsliced(cells).filter(has)), list[int]()
        while is_list(flat) and len(flat):
            sizes = to_numpy(pc.list_value_length(flat), -1)
            usual = int(sizes[0]) if (sizes == sizes[0]).all() else _commonest(sizes)
            if (wrong := (sizes != usual) | (sizes < 0)).any():
                ragged[np.flatnonzero(has)[np.flatnonzero(wrong) // math.prod(shape)]] = True
                break
            flat, shape = flat.flatten(), [*shape, usual]
        else:
            break
    if not len(flat) or is_empty(flat):
        return pa.nulls(len(cells)), ragged
    if flat.null_count and (pa.types.is_integer(flat.type) or pa.types.is_floating(flat.type)):
        flat = flat.cast(pa.float64(), safe=False).fill_null(math.nan)
    for size in reversed(shape):
        flat = pa.FixedSizeListArray.from_arrays(flat, size)
    return (flat if has.all() else unsliced(flat).take(pa.array(np.cumsum(has) - 1, mask=~has))), ragged


def _commonest(sizes: Array) -> int:
    values, first, counts = np.unique(sizes, return_index=True, return_counts=True)
    return int(values[np.lexsort((first, -counts))[0]])


def grouped(items: Cells, counts: Ints, has: Bools | None = None) -> Cells:
    """Lists of varying length: the first `counts[0]` items, then the next `counts[1]`, and so on."""
    offsets = pa.array(np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]))
    return pa.LargeListArray.from_arrays(offsets, items, mask=None if has is None else pa.array(~has))


def describe(cells: Cells) -> Column:
    """One row's type. Raises TypeError unless it holds numbers, flags or text."""
    flat, shape = innermost(cells)
    if is_text(flat):
        return Column(TEXT, shape)
    if pa.types.is_integer(flat.type) or pa.types.is_floating(flat.type) or pa.types.is_boolean(flat.type):
        return Column(np.dtype(flat.type.to_pandas_dtype()).name, shape)
    raise TypeError(f"it holds {flat.type}")


def arrow_type(column: Column) -> Any:
    kind = pa.string() if column.is_text else pa.from_numpy_dtype(np.dtype(column.dtype))
    for size in reversed(column.shape):
        kind = pa.list_(kind, size)
    return kind


def leaf_columns(name: str, cells: Cells) -> Iterator[tuple[str, Cells]]:
    """A column in plain types: one for each key of a mapping, and a timestamp for any kind of time."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()  # Combining always copies.
    kind = cells.type
    if isinstance(kind, pa.FixedShapeTensorType):
        yield name, reshaped(cells.storage, kind.shape)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from leaf_columns(name, cells.storage)
    elif pa.types.is_dictionary(kind):
        yield from leaf_columns(name, cells.dictionary_decode())
    elif pa.types.is_struct(kind):
        for field, part in zip(kind, cells.flatten(), strict=True):
            yield from leaf_columns(f"{name}.{field.name}", part)
    elif pa.types.is_map(kind):
        for key in pc.unique(cells.keys):
            yield from leaf_columns(f"{name}.{key.as_py()}", pc.map_lookup(cells, key, "first"))
    else:
        yield name, _in_plain_type(cells)


def _in_plain_type(cells: Cells) -> Cells:
    kind = cells.type
    if pa.types.is_timestamp(kind):
        return cells
    if pa.types.is_date(kind) or pa.types.is_duration(kind):
        return _as_timestamp(cells)
    if pa.types.is_decimal(kind):
        return cells.cast(pa.string() if kind.scale == 0 else pa.float64())
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) or pa.types.is_time(kind):
        return cells.cast(pa.string())
    if pa.types.is_fixed_size_binary(kind) and kind.byte_width == 16:  # A UUID.
        return pa.array([None if value is None else value.hex() for value in cells.to_pylist()], pa.string())
    return unsliced(cells)


def _as_timestamp(cells: Cells) -> Cells:
    if pa.types.is_date(cells.type):
        return cells.cast(pa.timestamp("ms"))
    return cells.cast(pa.int64()).cast(pa.timestamp(cells.type.unit))


def seconds(cells: Cells) -> Cells:
    """Timestamps as seconds since 1970."""
    per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
    return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
