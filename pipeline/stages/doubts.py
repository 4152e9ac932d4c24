"""The one place that gathers a dataset's doubts. Its summary adds those about particular metrics."""

from functools import partial

from ...storage.doubts import Doubt, Spoils
from ...storage.keys import derived_key
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.environments.atari import preset_doubts
from ...tasks.reducers import repeats
from ..engine.graph import START, Work


def doubts_work(manifest: Manifest, store: Store) -> Work:
    """The search that `dataset_doubts` needs. It reads only the first episodes, so it stays done as a log grows."""
    shares, is_simulated = repeats.first_episodes(store, manifest), "env" in manifest.recipe
    key = derived_key("repeats", [(part.identity(), count) for part, count in shares], is_simulated)
    return Work(key, partial(_repeats, shares, is_simulated), (START,), cache=store)


def _repeats(shares: repeats.Shares, is_simulated: bool, *_: None) -> str:
    return repeats.repeats_warning(shares, simulated=is_simulated) or ""


def dataset_doubts(manifest: Manifest, found: str) -> list[Doubt]:
    """`found` is the value of `doubts_work`. A simulator's repeats are still fair draws from that simulator."""
    spoils = Spoils.NOTHING if "env" in manifest.recipe else Spoils.DECISIONS
    return [
        *manifest.layout.doubts,
        *preset_doubts(manifest.recipe),
        *([Doubt("repeats", found, spoils)] if found else []),
    ]
