"""The one place that gathers a dataset's doubts. Its summary adds those about particular metrics."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ...storage.doubts import Doubt, Spoils
from ...storage.keys import derived_key
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.batches.units import shared_starts, start_column
from ...tasks.environments.atari import preset_doubts
from ...tasks.reducers import repeats
from ..engine.graph import START, Work


def doubts_work(manifest: Manifest, store: Store) -> Work:
    """The search for "repeats" that `dataset_doubts` needs, and for the "unit" that a simulation's starts make.

    It reads only the first episodes, so it stays done as a log grows.
    """
    shares, is_simulated = repeats.first_episodes(store, manifest), "env" in manifest.recipe
    shares = [] if "tasks" in manifest.layout.notes else shares  # A task's tries may well be alike.
    key = derived_key("repeats", [(part.identity(), count) for part, count in shares], is_simulated)
    return Work(key, partial(_repeats, shares, is_simulated, start_column(manifest)), (START,), cache=store)


def _repeats(shares: repeats.Shares, is_simulated: bool, start: str | None, *_: None) -> dict[str, Any]:
    unit = shared_starts(shares, start) if start and shares else None
    return {"repeats": repeats.repeats_warning(shares, simulated=is_simulated), "unit": unit and unit.to_json()}


def dataset_doubts(manifest: Manifest, found: Mapping[str, Any]) -> list[Doubt]:
    """`found` is the value of `doubts_work`. A simulator's repeats are still fair draws from that simulator."""
    spoils = Spoils.NOTHING if "env" in manifest.recipe else Spoils.DECISIONS
    return [
        *manifest.layout.doubts,
        *preset_doubts(manifest.recipe),
        *([Doubt("repeats", found["repeats"], spoils)] if found["repeats"] else []),
    ]
