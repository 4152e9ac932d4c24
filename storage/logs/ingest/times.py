"""Which of a log's columns are times, and which of those says when a step happened."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Floats
from ..arrow import parse_text
from ..arrow.convert import is_empty, is_text, to_numpy
from ..source import SECONDS, Cells, Settings, units_per_second
from .coerce import Values
from .roles import USUAL, Match, find_column, fold
from .schema import LogSchema

OWN_NAMES = (*USUAL["time"].split(), "event_timestamp", "created_at", "ds", "dt", "day")
_PLAUSIBLE = (3e8, 4.2e9)  # Seconds from 1970 to the years 1979 and 2103.


def time_columns(
    values: Values, roles: Mapping[str, Match], known: Mapping[str, Cells]
) -> tuple[dict[str, Cells], dict[str, float]]:
    """By the file's names: the text that has been read as seconds, and the units per second of all times.

    Text in a column with no role stays text for now, since a later row may show that it is no time.
    """
    dated: dict[str, Cells] = {}
    units: dict[str, float] = {}
    ordering = {roles[role].column: known[role] for role in ("step", "time") if role in roles and role in known}
    used = {name for role, match in roles.items() if role not in ("step", "time") for name in match.parts.values()}
    for name, cells in values.columns.items():
        if name in used or is_empty(cells):
            continue
        if name in ordering and name in values.dated:
            dated[name], units[name] = ordering[name], 1.0
        elif values.holds_times(name):
            units[name] = 1.0
        elif (name in ordering or fold(name).removeprefix("info.") in OWN_NAMES) and (
            unit := _epoch_unit(values, name)
        ):
            units[name] = unit
    return dated, units


def row_seconds(values: Values, roles: Mapping[str, Match]) -> Floats | None:
    """Each row's time since 1970, from the column that would be the table's own time. None if it has none."""
    if "time" in roles:
        name = roles["time"].column
        cells = values.order(name, counts=False)
        unit = 1.0 if name in values.dated or values.holds_times(name) else _epoch_unit(values, name)
        return None if unit is None else to_numpy(cells, np.nan) / unit
    if values.settings.columns.get("time") is False:
        return None
    units = time_columns(values, roles, {})[1]
    if (found := find_column([*OWN_NAMES, *(units if len(units) == 1 else ())], units)) is None:
        return None
    cells = values.extra(found)
    cells = parse_text.times(cells, None) if is_text(cells) else cells.cast(pa.float64(), safe=False)
    return to_numpy(cells, np.nan) / units[found]


def _epoch_unit(values: Values, name: str) -> float | None:
    """The unit of numbers that count from 1970, or None if they are anything else."""
    try:
        cells = values.extra(name)
    except TypeError:
        return None
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)) or is_empty(cells):
        return None
    if parse_text.are_compact_dates(cells) and values.settings.time_format != SECONDS:
        return None  # 2026110109 is far more likely an hour of 2026 than a second of 2034.
    least, most = pc.min_max(cells).as_py().values()
    unit = units_per_second(most)
    return unit if _PLAUSIBLE[0] <= least / unit and most / unit <= _PLAUSIBLE[1] else None


def own_time(schema: LogSchema, settings: Settings) -> str | None:
    """The stored column of the role `time` or `step`, or else one with a usual name, or else the only time."""
    stored = {name.partition(".")[2]: name for name in schema.times if name in schema.columns}
    if "time" in settings.columns:
        wanted = [schema.roles["time"]] if "time" in schema.roles else []
    else:
        wanted = [*(schema.roles[role] for role in ("time", "step") if role in schema.roles), *OWN_NAMES]
        wanted += stored if len(stored) == 1 else ()
    found = find_column((name.removeprefix("info.") for name in wanted), stored)
    return None if found is None else stored[found]
