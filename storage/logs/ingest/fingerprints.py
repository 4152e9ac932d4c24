"""A 64-bit hash of each row, by which `duplicates: drop` finds exact copies in any file."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.util import hash_array

from ...batch import Bools, Ints
from ..arrow.convert import innermost, is_list, is_text, present, to_numpy
from ..source import Cells
from .episode_keys import sort_keys_of


def fingerprints(columns: Mapping[str, Cells], rows: int) -> Ints:
    """Files may differ in the order of their columns, in lacking an empty one, and in writing 1 or 1.0."""
    total = np.zeros(rows, np.uint64)
    for name, cells in columns.items():
        hashes = hash_array(_numbers(cells).view(np.uint64) ^ hash_array(np.array([name.casefold()], object)))
        total += np.where(present(cells), hashes, 0)
    return total.view(np.int64)


def are_copies(hashes: Ints) -> Bools:
    """Which equal an earlier one."""
    return np.asarray(pd.Series(hashes).duplicated())


def _numbers(cells: Cells) -> Ints:
    """[row] equal where the cells are."""
    flat, shape = innermost(cells)
    if is_list(flat) or pa.types.is_binary(flat.type):
        flat = pa.array(map(repr, flat.to_pylist()), pa.string())
    if is_text(flat):
        numbers = sort_keys_of(flat.fill_null(""))
    elif pa.types.is_floating(flat.type):
        values = to_numpy(flat).astype(np.float64)
        is_whole = (np.abs(values) < 2.0**63) & (values == np.floor(values))
        numbers = np.where(is_whole, np.where(is_whole, values, 0).astype(np.int64), values.view(np.int64))
    else:
        numbers = to_numpy(flat.cast(pa.int64(), safe=False))
    if not shape:
        return numbers
    elements = numbers.view(np.uint64).reshape(len(cells), -1)
    elements = elements ^ hash_array(np.arange(1, elements.shape[1] + 1))
    return np.asarray(hash_array(elements.ravel()).reshape(elements.shape).sum(axis=1).view(np.int64))
