"""The one place that finds a dataset's unit, for its metrics and its estimates."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from ...storage.keys import content_key, derived_key
from ...storage.manifest import Manifest, Part
from ...storage.store import Store
from ...tasks.batches.units import SearchSums, Unit, UnitSearch, merge_searches, start_column
from ..engine.graph import Plan, Work, merge_tree
from .doubts import doubts_work


def find_unit(manifest: Manifest, store: Store, outcomes: Iterable[str], by: Iterable[str | None]) -> Plan[Unit | None]:
    """See `UnitSearch.of`. Each shard is searched once, however the log grows."""
    if unit := Unit.of_tasks(manifest.layout):
        return unit
    if start_column(manifest):
        [found] = yield [doubts_work(manifest, store)]
    elif manifest.episodes and (search := UnitSearch.of(manifest.layout, outcomes, by)):
        parts, asked = manifest.parts(store), derived_key("unit", asdict(search))
        keys = (content_key(asked, part.identity(search.columns)) for part in parts)
        sums = [Work(key, partial(search.sums, part), cache=store) for key, part in zip(keys, parts, strict=True)]
        merged = merge_tree(merge_searches, sums)
        [found] = yield [Work(content_key("unit", merged.key), partial(_conclude, search, parts), (merged,), store)]
    else:
        return None
    return Unit.from_json(found["unit"]) if found["unit"] else None


def _conclude(search: UnitSearch, parts: Sequence[Part], sums: SearchSums) -> dict[str, Any]:
    unit = search.conclude(sums, parts)
    return {"unit": unit and unit.to_json()}
