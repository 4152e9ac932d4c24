"""One column as the members of a Zarr v3 array: its `zarr.json` and its chunks."""

import json
import math
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import numpy as np

from .batch import Array, dimension

CHUNK_BYTES = 1 << 20
MAX_ARRAY_BYTES = 16 << 30

# Zarr can name any installed codec, and some of those unpickle. Only these are ever run.
_CODECS = frozenset({"bytes", "vlen-utf8", "blosc", "zstd", "crc32c"})


def array_name(column: str) -> str:
    """A column's name inside a shard. A `/` would start a subgroup, so it is escaped as in URLs."""
    return quote(column, safe=" ")


def dimension_names(column: str, ndim: int) -> list[str]:
    """The names that xarray gives a column's axes."""
    name, kind = array_name(column), dimension(column)
    return [f"{name}:row" if kind == "report" else kind, *(f"{name}:{axis}" for axis in range(1, ndim))]


def encode(column: str, values: Array, labels: tuple[str, ...] | None) -> dict[str, memoryview]:
    """Compress a column into checksummed chunks, split along the first axis."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

    is_text = values.dtype.kind in "TU"
    row_shape = [max(size, 1) for size in values.shape[1:]]
    most_rows = max(CHUNK_BYTES // (values.itemsize * math.prod(row_shape)), 1)
    rows = max(len(values), 1)
    # With their bytes shuffled, wide numbers come out smaller than by zstd, and three times as fast.
    is_wide = values.itemsize > 1 and not is_text
    compressor = BloscCodec(cname="lz4", shuffle="shuffle", typesize=values.itemsize) if is_wide else ZstdCodec(level=1)
    members: dict[str, Any] = {}
    array = zarr.create_array(
        zarr.storage.MemoryStore(members),
        shape=values.shape,
        dtype=str if is_text else values.dtype.name,  # By name, since Zarr refuses aliases such as `ulonglong`.
        chunks=(math.ceil(rows / math.ceil(rows / most_rows)), *row_shape),
        compressors=[compressor, Crc32cCodec()],
        dimension_names=dimension_names(column, values.ndim),
        attributes={} if labels is None else {"labels": list(labels)},
        # A reader could not tell a chunk left out as empty from one that was lost.
        config={"write_empty_chunks": True},
    )
    array[...] = values.astype(np.dtypes.StringDType()) if is_text else values
    return {path: members[path].as_numpy_array().data for path in sorted(members)}


def decode(member: Callable[[str], bytes], rows: slice = slice(None)) -> Array:
    """Read a range of a column's rows, fetching only the chunks that hold them.

    Raises KeyError for a missing chunk, which Zarr would silently fill, and ValueError for
    metadata that Rollbook does not write.
    """
    import zarr
    from zarr.core.buffer import cpu

    metadata = json.loads(member("zarr.json"))
    if foreign := {codec["name"] for codec in metadata["codecs"]} - _CODECS:
        raise ValueError(f"it asks for the codec {min(foreign)!r}, which Rollbook does not run")
    members: dict[str, Any] = {}
    array = zarr.Array.from_dict(zarr.storage.StorePath(zarr.storage.MemoryStore(members)), metadata)
    largest = max(math.prod(array.shape), math.prod(array.chunks)) * array.dtype.itemsize
    if largest > MAX_ARRAY_BYTES:
        raise ValueError(f"it declares an array of {largest:,} bytes, above the limit of {MAX_ARRAY_BYTES:,}")
    if any(chunk < size for chunk, size in zip(array.chunks[1:], array.shape[1:], strict=True)):
        raise ValueError("its chunks split an axis other than the first")
    start, stop, _ = rows.indices(array.shape[0])
    for chunk in range(start // array.chunks[0], math.ceil(stop / array.chunks[0]) if array.size else 0):
        path = array.metadata.encode_chunk_key((chunk, *[0] * (array.ndim - 1)))
        members[path] = cpu.Buffer.from_bytes(member(path))
    return np.asarray(array[start:stop])
