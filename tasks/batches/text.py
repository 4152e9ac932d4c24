"""Columns of codes that behave as their text, for users' functions.

`column == "US"` on plain codes would be false in every row, with no error. A function that works with the
codes and a batch's `labels` must keep working too, so these arrays answer to both.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ...storage.batch import Array, Batch


class Label(str):
    """One value: its text, which also equals its code and can index by it."""

    __slots__ = ("code",)
    code: int

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) if isinstance(other, str) else bool(self.code == other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __index__(self) -> int:
        return self.code

    __int__ = __index__
    __hash__ = str.__hash__


class TextColumn(np.ndarray[Any, Any]):
    """Codes that are text when they are compared with text, taken one by one, or converted to text."""

    labels: tuple[str, ...] = ()

    def __array_finalize__(self, source: Any) -> None:
        self.labels = getattr(source, "labels", ())

    @classmethod
    def of(cls, codes: Array, labels: tuple[str, ...]) -> Self:
        column = codes.view(cls)
        column.labels = labels
        return column

    @property
    def text(self) -> Array:
        decoded: Array = np.array(self.labels, np.dtypes.StringDType())[np.asarray(self)]
        return decoded

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(found := super().__getitem__(rows), np.ndarray):
            return found
        label = Label(self.labels[found])
        label.code = int(found)
        return label

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def tolist(self) -> Any:
        return [row.tolist() if self.ndim > 1 else row for row in self]

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        if np.dtype(dtype).kind in "OTU":
            return np.array(self.text.tolist(), dtype)
        return np.asarray(self).astype(dtype, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*_operands(inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.isin:
            return np.isin(*_operands(args), **kwargs)
        return super().__array_function__(function, types, args, kwargs)


def _operands(given: Any) -> list[Any]:
    """Plain arrays: text if any other operand is text or is coded otherwise, and else codes."""
    columns = [operand for operand in given if isinstance(operand, TextColumn)]
    others = [np.asarray(operand) for operand in given if not isinstance(operand, TextColumn)]
    as_text = any(other.dtype.kind in "OTU" for other in others) or len({column.labels for column in columns}) > 1
    return [(each.text if as_text else np.asarray(each)) if isinstance(each, TextColumn) else each for each in given]


def with_text(batch: Batch) -> Batch:
    columns = {name: TextColumn.of(batch[name], labels) for name, labels in batch.labels.items() if name in batch}
    return replace(batch, columns={**batch.columns, **columns})
