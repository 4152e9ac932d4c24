"""Results kept under `derived/`. Any of them may be deleted, and a damaged one counts as absent.

A value is a tree of dicts with string keys, lists, numbers, strings, bytes, None and NumPy arrays.
"""

import zlib
from typing import Any

import msgpack
import numpy as np

from .store import Store

_ARRAY, _TEXT_ARRAY = 1, 2


def derived_path(key: str) -> str:
    return f"derived/{key}.msgpack"


def load(store: Store, key: str) -> Any:
    """The value kept under `key`, with read-only arrays. Raises KeyError."""
    try:
        data = store.objects.get(derived_path(key))
    except FileNotFoundError:
        raise KeyError(key) from None
    body = memoryview(data)[4:]
    if not body or data[:4] != _checksum(body):
        store.objects.delete(derived_path(key))
        raise KeyError(key)
    return _unpack(body)


def save(store: Store, key: str, value: object) -> Any:
    """Keep `value`, and return it as `load` will: tuples become lists, NumPy scalars plain ones."""
    body = msgpack.packb(value, default=_encode)
    if not store.objects.create(derived_path(key), _checksum(body) + body, durable=False):
        try:
            return load(store, key)  # Another run was first: all go on from one value.
        except KeyError:
            pass
    return _unpack(body)


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def _unpack(body: bytes | memoryview) -> Any:
    return msgpack.unpackb(body, ext_hook=_decode)


def _encode(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "TU":
        return msgpack.ExtType(_TEXT_ARRAY, msgpack.packb(value.tolist()))
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
    raise TypeError(f"a {type(value).__name__} cannot be kept in a store")


def _decode(code: int, data: bytes) -> object:
    if code == _TEXT_ARRAY:
        return np.array(msgpack.unpackb(data), dtype=np.dtypes.StringDType())
    dtype, shape, buffer = msgpack.unpackb(data)
    return np.frombuffer(buffer, dtype).reshape(shape)
