"""RLlib's compressed arrays: base64 of an LZ4 frame of a pickle.

The pickle never reaches NumPy's own constructors. Stand-ins take its shape, type and bytes, and refuse all else.
"""

import base64
import io
import math
import pickle
import pickletools
import re
from typing import Any

import numpy as np
import pyarrow as pa

from ...batch import Array
from ...errors import InputError
from ...extras import require
from ..source import MAX_ITEM_BYTES, Cells, Faults, check_size
from .convert import from_numpy, present
from .parse_text import head

_MAGIC = "BCJNG"  # How base64 spells the start of an LZ4 frame.
_MAX_OPERATIONS = 200


def is_packed(value: Any) -> bool:
    """Whether a string, or a column's first one, is a compressed array."""
    if isinstance(value, pa.Array):
        value = next(iter(head(value, 1)), None)
    return isinstance(value, str) and value.startswith(_MAGIC) and len(value) > 40


def plain_array(data: Any, dtype: Any, shape: Any, order: Any = "C") -> Array:
    """An array of numbers over the given bytes, which must be exactly as many as it declares."""
    if not isinstance(dtype, str) or not re.fullmatch(r"[<>|=]?[biuf]\d{1,2}", dtype):
        raise ValueError(f"it holds an array of type {dtype!r}, and only arrays of plain numbers are read")
    if not all(isinstance(size, int) for size in shape) or math.prod(shape) * np.dtype(dtype).itemsize != len(data):
        raise ValueError(f"an array declares the shape {tuple(shape)}, but has {len(data):,} bytes")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


class _Type:
    def __init__(self, name: Any, *flags: Any) -> None:
        self.name = name

    def __setstate__(self, state: Any) -> None:
        self.name = f"{state[1]}{self.name}"


class _Array:
    values: Array | None = None

    def __init__(self, *placeholders: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, is_fortran, data = state
        self.values = plain_array(data, dtype.name, shape, "F" if is_fortran else "C")


class _Filled(_Array):
    def __init__(self, data: Any, dtype: _Type, shape: Any, order: Any, axes: Any = None) -> None:
        values = plain_array(data, dtype.name, shape, "C" if axes else order)
        self.values = values.transpose(axes) if axes else values


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = {"dtype": _Type, "ndarray": _Array, "_reconstruct": _Array, "_frombuffer": _Filled}
        if not re.fullmatch(r"numpy(\._?core\.(numeric|multiarray))?", module) or name not in known:
            raise ValueError(f"its pickle asks for {module}.{name}, and only plain NumPy arrays are read")
        return type(name, (known[name],), {})  # A class of its own, since a pickle can set a class's attributes.


def unpack(cell: str) -> Array:
    """Raises ValueError for anything but one array of numbers."""
    frame = require("lz4.frame", "rllib", "Reading RLlib's compressed columns")
    try:
        compressed = base64.b64decode(cell)
        check_size(frame.get_frame_info(compressed)["content_size"], "a compressed array")
        decompressor = frame.LZ4FrameDecompressor()
        data = decompressor.decompress(compressed, max_length=min(MAX_ITEM_BYTES, 256 * len(compressed)))
        if not decompressor.eof:
            raise ValueError(f"a compressed array is cut short, or passes the limit of {MAX_ITEM_BYTES:,} bytes")
        # The unpickler allocates whatever sizes it is told. This walk only reads them.
        for count, (operation, argument, _) in enumerate(pickletools.genops(data)):
            is_size = operation.name == "FRAME" or operation.name.endswith("PUT")
            if count > _MAX_OPERATIONS or (is_size and int(argument or 0) > len(data)):
                raise ValueError("its pickle is not that of a plain NumPy array")
        found = _Unpickler(io.BytesIO(data)).load()
    except (RuntimeError, pickle.UnpicklingError, TypeError, AttributeError, LookupError, EOFError) as error:
        raise ValueError(f"it is not a compressed NumPy array ({error})") from error
    if not isinstance(found, _Array) or not isinstance(found.values, np.ndarray):
        raise ValueError(f"its pickle holds a {type(found).__name__}, and only plain NumPy arrays are read")
    return found.values


def unpack_cells(cells: Cells, name: str, faults: Faults) -> Cells:
    """A column with one compressed array in each cell."""
    arrays: list[Array] = []
    has, size = present(cells), 0
    for row, cell in zip(np.flatnonzero(has).tolist(), cells.drop_null().to_pylist(), strict=True):
        try:
            arrays.append(unpack(cell))
            check_size(size := size + arrays[-1].nbytes, "a run of compressed arrays", 4 * MAX_ITEM_BYTES)
            if arrays[-1].shape != arrays[0].shape:
                raise ValueError(f"its shape is {arrays[-1].shape}, but the rows before have {arrays[0].shape}")
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{faults.locate(row)}, column {name!r}: {error}.") from error
    return from_numpy(np.stack(arrays)).take(pa.array(np.cumsum(has) - 1, mask=~has))
