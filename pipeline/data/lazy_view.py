"""A dataset as Dask-backed xarray, built from its manifest alone."""

from collections.abc import Sequence
from functools import partial

import dask.array
import xarray
from dask.task_spec import Task

from ...storage.arrays import dimension_names
from ...storage.batch import Array
from ...storage.keys import content_key
from ...storage.manifest import Manifest, Part


def lazy_view(manifest: Manifest, parts: Sequence[Part]) -> xarray.Dataset:
    """Each column is one array, with a chunk for each shard."""
    identity = content_key([(part.store.location, part.identity()) for part in parts])
    variables = {}
    for name, column in manifest.layout.columns.items():
        key, whole = f"rollbook-{content_key(identity, name)}", (0,) * len(column.shape)
        graph = {(key, k, *whole): Task((key, k, *whole), partial(_read, part, name)) for k, part in enumerate(parts)}
        chunks = (tuple(part.entry.rows(name) for part in parts), *((size,) for size in column.shape))
        array = dask.array.Array(graph, key, chunks, dtype=column.numpy_dtype)
        attributes = {} if column.labels is None else {"labels": list(column.labels)}
        variables[name] = xarray.Variable(dimension_names(name, array.ndim), array, attributes)
    return xarray.Dataset(variables, attrs={"name": manifest.name, "version": manifest.version})


def _read(part: Part, name: str) -> Array:
    return part.read([name])[name]
