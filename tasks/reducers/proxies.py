"""Matches costly episodes with cheap ones, so that the cheap ones' metric can serve as a proxy."""

from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from ...storage.batch import Array, Bools, Floats, Ints
from ...storage.errors import InputError
from ...storage.manifest import Manifest
from ...storage.store import Store
from ..batches.columns import decoded, episode_values, find_column, stored_column
from ..statistics.groups import hashed_keys
from ..statistics.proxies import Proxy, looks_picked
from ..statistics.sample import Sample
from ..statistics.tries import Tries
from .stored import load_samples

_FEWEST_MATCHED = 0.5


class ProxySource(TypedDict):
    """The cheap dataset, the column that matches episodes, and the `locator` of that dataset's values."""

    dataset: str
    version: int
    key: str
    located: Any


@dataclass(frozen=True, eq=False)
class Matching:
    """`sample` has the costly episodes, with their proxies.

    Attributes:
        keys: [costly episode] hashed.
        population: [cheap episode] the proxy that a costly one with its key would get.
    """

    sample: Sample
    keys: Ints
    population: Floats

    @property
    def proxies(self) -> Floats:
        assert self.sample.proxy is not None
        return self.sample.proxy.values

    @property
    def looks_picked(self) -> bool:
        is_matched = ~np.isnan(self.proxies)
        return looks_picked(self.proxies[is_matched], self.keys[is_matched], self.population)


def first_values(store: Store, manifest: Manifest, column: str) -> tuple[Array, Bools]:
    """[episode] a stored column's first value, with text as text, and whether there is one."""
    batches = [part.read([stored_column(column)]) for part in manifest.parts(store)]
    found = [episode_values(batch, column) for batch in batches]
    values = [decoded(batch, column, values) for batch, (values, _) in zip(batches, found, strict=True)]
    return np.concatenate(values), np.concatenate([present for _, present in found])


def match(
    store: Store, sample: Sample, costly: Manifest, cheap: Manifest, metric: str, source: ProxySource
) -> Matching:
    """Each costly episode's proxy is the mean of the cheap ones with its key. Those that share a key are one unit."""
    other = load_samples(store, cheap, source["located"], {metric: [metric]}).get(metric)
    if other is None or not len(other.present) or np.isinf(other.values).any():
        raise InputError(f"a proxy needs one finite number an episode, and {metric} of {cheap.name} is not that.")
    if sample.weights is not None or other.weights is not None:
        raise InputError(f"a proxy cannot go with sampling weights, which {costly.name} or {cheap.name} has.")
    if len(other) <= len(sample):
        raise InputError(
            f"a proxy must have more episodes than those it helps, but {cheap.name} has {len(other):,} and "
            f"{costly.name} {len(sample):,}."
        )
    (own, has_key), (theirs, is_usable) = (_keys(store, each, source["key"]) for each in (costly, cheap))
    other = other.select(is_usable := is_usable & ~np.isnan(other.values))
    keys, tries = hashed_keys(own), Tries(other.values, hashed_keys(theirs[is_usable]))
    is_matched = has_key & np.isin(keys, tries.keys)
    if is_matched.sum() < _FEWEST_MATCHED * len(sample):
        raise InputError(
            f"only {is_matched.sum():,} of the {len(sample):,} episodes of {costly.name} have a {source['key']} that "
            f"{cheap.name} has too. It has {_examples(own[has_key & ~is_matched])}, and {cheap.name} has "
            f"{_examples(theirs[is_usable])}. Name the column that both share as the proxy's `key`."
        )
    means = tries.totals / tries.counts
    proxies = np.where(is_matched, means[np.searchsorted(tries.keys, keys).clip(max=len(means) - 1)], np.nan)
    sample = replace(sample, proxy=Proxy(proxies, other.value, other.mean().stderr or 0.0))
    keys = np.where(has_key, keys, hashed_keys(-1.5 - np.arange(len(keys))))
    if sample.units is None and len(np.unique(keys)) < len(keys):
        sample = replace(sample, units=keys)
    elif sample.units is None and sample.starts is None:
        sample = replace(sample, starts=keys)
    return Matching(sample, keys, np.repeat(means, tries.counts))


def _keys(store: Store, manifest: Manifest, key: str) -> tuple[Array, Bools]:
    where = f"the proxy's `key`, for {manifest.name}"
    return first_values(store, manifest, find_column(manifest.layout, key, where, features=True))


def _examples(values: Array) -> str:
    return ", ".join(repr(value)[:40] for value in list(dict.fromkeys(values[:100].tolist()))[:3]) or "none"
