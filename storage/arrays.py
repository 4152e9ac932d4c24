"""One column as the members of a Zarr v3 array: its `zarr.json` and its chunks.

The codecs are called directly. Zarr's own arrays cost a millisecond each, which a wide table pays for every column.
"""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np

from .batch import Array, dimension

CHUNK_BYTES = 1 << 20
MAX_ARRAY_BYTES = 16 << 30

# Zarr can name any installed codec, and some of those unpickle. Only these are ever run.
_CODECS = frozenset({"bytes", "vlen-utf8", "blosc", "zstd", "crc32c"})
_KEY_ENCODING = {"name": "default", "configuration": {"separator": "/"}}
_FILL_VALUES = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": [0.0, 0.0], "T": ""}


def array_name(column: str) -> str:
    """A column's name inside a shard. A `/` would start a subgroup, so it is escaped as in URLs."""
    return quote(column, safe=" ")


def dimension_names(column: str, ndim: int) -> list[str]:
    """The names that xarray gives a column's axes."""
    name, kind = array_name(column), dimension(column)
    return [f"{name}:row" if kind == "report" else kind, *(f"{name}:{axis}" for axis in range(1, ndim))]


def encode(column: str, values: Array, labels: tuple[str, ...] | None) -> dict[str, bytes]:
    """Compress a column into checksummed chunks, split along the first axis."""
    is_text = values.dtype.kind in "TU"
    values = values.astype(np.dtypes.StringDType() if is_text else values.dtype.newbyteorder("<"), copy=False)
    row_shape = [max(size, 1) for size in values.shape[1:]]
    item_bytes = max(values.itemsize, _mean_length(values)) if is_text else values.itemsize
    most_rows = max(CHUNK_BYTES // (item_bytes * math.prod(row_shape)), 1)
    rows = max(len(values), 1)
    rows = math.ceil(rows / math.ceil(rows / most_rows))
    codecs = _codecs(values.dtype)
    members = {}
    for number in range(math.ceil(len(values) / rows) if values.size else 0):
        chunk = values[number * rows : (number + 1) * rows]
        if len(chunk) < rows:
            chunk = np.concatenate([chunk, np.zeros((rows - len(chunk), *row_shape), values.dtype)])
        data: Any = chunk.astype(object) if is_text else np.ascontiguousarray(chunk)
        for codec in filter(None, map(_codec, codecs)):
            data = codec.encode(data)
        members[_chunk_path(number, values.ndim)] = bytes(data)
    metadata = {
        "shape": values.shape,
        "data_type": "string" if is_text else values.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [rows, *row_shape]}},
        "chunk_key_encoding": _KEY_ENCODING,
        "fill_value": _FILL_VALUES[values.dtype.kind],
        "codecs": codecs,
        "attributes": {} if labels is None else {"labels": labels},
        "dimension_names": dimension_names(column, values.ndim),
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }
    return dict(sorted(members.items())) | {"zarr.json": json.dumps(metadata, indent=2).encode()}


def decode(member: Callable[[str], bytes], rows: slice = slice(None)) -> Array:
    """Read a range of a column's rows, fetching only the chunks that hold them.

    Raises KeyError for a missing chunk, and ValueError for a damaged one or metadata that Rollbook does not write.
    """
    metadata = json.loads(member("zarr.json"))
    dtype, shape, chunk_shape = _checked(metadata)
    codecs = list(filter(None, map(_codec, reversed(metadata["codecs"]))))
    start, stop, _ = rows.indices(shape[0])
    values, size = np.empty((max(stop - start, 0), *shape[1:]), dtype), chunk_shape[0]
    for first in range(start - start % size, stop, size) if values.size else ():
        data: Any = member(_chunk_path(first // size, len(shape)))
        try:
            for codec in codecs:
                data = codec.decode(data)
        except RuntimeError as error:
            raise ValueError(str(error)) from error
        chunk = (data if dtype.kind == "T" else np.frombuffer(data, dtype.newbyteorder("<"))).reshape(chunk_shape)
        low, high = max(start, first), min(stop, first + size)
        values[low - start : high - start] = chunk[(slice(low - first, high - first), *map(slice, shape[1:]))]
    return values


def _checked(metadata: Mapping[str, Any]) -> tuple[np.dtype[Any], list[int], list[int]]:
    """An array's type, its shape, and that of its chunks."""
    if foreign := {codec["name"] for codec in metadata["codecs"]} - _CODECS:
        raise ValueError(f"it asks for the codec {min(foreign)!r}, which Rollbook does not run")
    dtype = np.dtypes.StringDType() if metadata["data_type"] == "string" else np.dtype(metadata["data_type"])
    is_big_endian = metadata["codecs"][0].get("configuration", {}).get("endian") == "big"
    if dtype.kind not in _FILL_VALUES or is_big_endian or metadata["chunk_key_encoding"] != _KEY_ENCODING:
        raise ValueError("it has a type or a layout that Rollbook does not write")
    shape, chunk_shape = metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"]
    largest = max(math.prod(shape), math.prod(chunk_shape)) * dtype.itemsize
    if largest > MAX_ARRAY_BYTES:
        raise ValueError(f"it declares an array of {largest:,} bytes, above the limit of {MAX_ARRAY_BYTES:,}")
    if chunk_shape[0] < 1 or any(chunk < size for chunk, size in zip(chunk_shape[1:], shape[1:], strict=True)):
        raise ValueError("its chunks split an axis other than the first")
    return dtype, shape, chunk_shape


def _mean_length(texts: Array) -> int:
    """Of about a thousand, evenly spaced."""
    sample = texts.reshape(-1)[:: texts.size // 1000 + 1]
    return int(np.strings.str_len(sample).sum()) // max(len(sample), 1)


def _chunk_path(number: int, ndim: int) -> str:
    return f"c/{number}" + "/0" * (ndim - 1)


def _codecs(dtype: np.dtype[Any]) -> list[dict[str, Any]]:
    """As `zarr.json` lists them."""
    zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
    if dtype.kind == "T":
        return [{"name": "vlen-utf8", "configuration": {}}, zstd, {"name": "crc32c"}]
    if dtype.itemsize == 1:
        return [{"name": "bytes"}, zstd, {"name": "crc32c"}]
    # With their bytes shuffled, wide numbers come out smaller than by zstd, and three times as fast.
    blosc = {"typesize": dtype.itemsize, "cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    return [little_endian, {"name": "blosc", "configuration": blosc}, {"name": "crc32c"}]


def _codec(listed: Mapping[str, Any]) -> Any:
    """What runs one of `_CODECS`. Plain bytes need nothing."""
    import numcodecs

    numcodecs.blosc.use_threads = False  # As Zarr sets it. Blosc's own threads share one state.
    match listed["name"]:
        case "vlen-utf8":
            return numcodecs.VLenUTF8()
        case "zstd":
            return numcodecs.Zstd(level=1)
        case "blosc":
            return numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
        case "crc32c":
            return numcodecs.CRC32C(location="end")
    return None
