"""Reference scores, as `--bounds` takes them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from ...storage.errors import InputError
from ...tasks.statistics.scale import Pair
from ..job.small_tables import read_csv

BoundsLike: TypeAlias = Mapping[str, Pair] | str | os.PathLike[str] | None

_COLUMNS = ("task", "low", "high")


def task_bounds(given: BoundsLike) -> dict[str, Pair]:
    """From a mapping, or from a file's name."""
    if given is None or isinstance(given, Mapping):
        return {str(task): ends for task, ends in (given or {}).items()}
    return _each_once(_read(Path(given).expanduser()))


def from_options(texts: Iterable[str]) -> dict[str, Pair]:
    """Each is a file's name, or TASK=LOW:HIGH."""
    return _each_once(pair for text in texts for pair in _from_option(text))


def _from_option(text: str) -> Iterable[tuple[str, Pair]]:
    if os.path.isfile(os.path.expanduser(text)):
        return task_bounds(text).items()
    task, _, numbers = text.rpartition("=")
    try:
        low, high = map(float, numbers.split(":"))
    except ValueError:
        raise InputError(f"--bounds: {text!r} is no file, nor TASK=LOW:HIGH, such as Acrobot-v1=-500:-80.") from None
    return [(task, (low, high))]


def _each_once(pairs: Iterable[tuple[str, Pair]]) -> dict[str, Pair]:
    bounds: dict[str, Pair] = {}
    for task, ends in pairs:
        if task in bounds and bounds[task] != ends:
            raise InputError(f"bounds: {task} is given twice, as {bounds[task]} and as {ends}.")
        bounds[task] = ends
    return bounds


def _read(path: Path) -> Iterator[tuple[str, Pair]]:
    names, rows = read_csv(path, "bounds")
    header = [name.lower() for name in names]
    if any(header.count(name) != 1 for name in _COLUMNS) or not rows:
        raise InputError(
            f"bounds: {path} needs the columns task, low and high, once each, and a row for each task. "
            f"Its first line has: {', '.join(header)[:200] or 'nothing'}."
        )
    for line, row in rows:
        task, low, high = (row[header.index(name)] for name in _COLUMNS)
        if not task:
            raise InputError(f"bounds: {path}, line {line}, names no task.")
        try:
            yield task, (_number(low), _number(high))
        except ValueError:
            raise InputError(
                f"bounds: {path}, line {line}: low and high must be numbers, as -20.7, but are {low!r} and {high!r}."
            ) from None


def _number(cell: str) -> float:
    """As papers print them: with a true minus sign, and with commas between thousands where a point follows."""
    return float(re.sub(r",(?=\d{3}(,\d{3})*\.)", "", cell.replace("−", "-")))
