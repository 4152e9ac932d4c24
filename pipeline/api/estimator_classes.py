"""RLlib's four estimator classes, as faces on the same driver as `estimate`. They run in the calling thread."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from ...storage.batch import Batch
from ...storage.errors import InputError, RollbookWarning
from ...storage.layout import Layout
from ...storage.store import Store
from ...tasks.batches.units import UnitSearch
from ...tasks.connectors.spec import ConnectorSpec
from ...tasks.estimators.binding import BoundSpec, bind
from ...tasks.estimators.methods.table import ESTIMATORS
from ...tasks.estimators.request import Request
from ...tasks.estimators.shards import Models
from ...tasks.estimators.spec import Source
from ..data.dataset import Dataset, unwrap
from ..engine.graph import Plan, Work, run_inline
from ..job.base import validate
from ..job.estimates import EstimateSection
from ..job.policies import expand_policy
from ..job.resolver import Resolver
from ..stages.estimation import Estimation

_FIGURES = ("v_target", "v_target_std", "v_behavior", "v_behavior_std", "v_gain", "v_delta")


@dataclass(frozen=True)
class _Held:
    batch: Batch

    def read(self, columns: Iterable[str] | None = None) -> Batch:
        return self.batch


class _Estimator:
    name: ClassVar[str]

    def __init__(
        self,
        policy: Any,
        gamma: float = 0.99,
        q_model_config: Mapping[str, Any] | None = None,
        *,
        epsilon_greedy: float = 0,
        assume: str | Sequence[str] = (),
    ) -> None:
        self.policy, self.gamma = policy, gamma
        seed, q_model = _translate(q_model_config or {})
        target = {**expand_policy(policy), "epsilon": epsilon_greedy} if epsilon_greedy else policy
        options = {"dataset": "", "target": target, "gamma": gamma, "q_model": q_model, "seed": seed, "assume": assume}
        section, where = validate(EstimateSection, options), type(self).__name__
        # No store is made there, so none remembers the hashes of a policy's files.
        self._resolver = Resolver(Path.cwd(), Store(str(Path.cwd() / ".rollbook-none")))
        self._section, self._spec = section, section.resolve(self._resolver, where)
        self._trained_on: list[Batch | Dataset] = []
        self._models = Models(q={}, behavior=None)

    def train(self, batch: Batch | Dataset) -> dict[str, float]:
        """Fit the Q-model afresh on every batch given so far, and return {"loss": its mean squared error}.

        The estimators that have no model return {}.
        """
        if "q" not in ESTIMATORS[self.name].needs:
            return {}
        batches = [*(other for other in self._trained_on if other is not batch), batch]
        bound = self._bind(batch)
        bound = bound.with_unit(None) if len(batches) > 1 else bound  # The others may lack its column.
        if not bound.fitted:
            return {"loss": 0.0}
        with tempfile.TemporaryDirectory(prefix="rollbook-") as scratch:
            models = run_inline(_fitted(Estimation(bound, _keyed_sources(batches), Store(scratch))))
        if isinstance(fit := models["q"][""], str):
            raise InputError(f"{type(self).__name__} cannot be trained: {fit}")
        self._trained_on, self._models = batches, models
        return {"loss": fit["report"]["loss"]}

    def estimate(self, batch: Batch | Dataset, split_batch_by_episode: bool = True) -> dict[str, Any]:
        """`v_target`, `v_behavior`, the `_std` of each, `v_gain` and `v_delta`. Warns if they are unreliable."""
        bound = self._bind(batch)
        if not split_batch_by_episode and batch.steps != len(batch):
            raise InputError("split_batch_by_episode=False is for one-step episodes, and these are longer.")
        if bound.fitted and not self._models["q"]:
            raise InputError(f"{type(self).__name__} has no Q-model yet. Call train(batch) first.")
        estimation = Estimation(bound, _keyed_sources([batch]), None)
        answers = run_inline(estimation.evaluate(Work("models", lambda: self._models)))
        entry = answers["scopes"][0]["estimates"][self.name]
        if entry["reasons"]:
            warnings.warn(f"{type(self).__name__} is unreliable here. {' '.join(entry['reasons'])}", RollbookWarning, 2)
        return {figure: entry[figure] for figure in _FIGURES}

    def _bind(self, batch: Batch | Dataset) -> BoundSpec:
        if not isinstance(batch, Batch | Dataset):
            raise InputError(
                f"expected a rollbook.Batch or a dataset, but found a {type(batch).__name__}. "
                "rollbook.from_episodes makes a dataset from arrays."
            )
        layout = Layout.of(batch, {}) if isinstance(batch, Batch) else unwrap(batch)[1].layout
        # Resolved anew each time, since a policy that is being trained changes between calls.
        targets = self._section.resolve_targets(self._resolver, type(self).__name__)
        request = Request([self.name], is_simulated=isinstance(batch, Dataset) and "env" in unwrap(batch)[1].recipe)
        bound = bind(self._spec, targets, request, layout, one_step=batch.steps == len(batch))
        search = UnitSearch.of(layout, *bound.measured)
        return bound.with_unit(search.run([source.episodes for source in _sources(batch)])) if search else bound


def _fitted(estimation: Estimation) -> Plan[Models]:
    loading = yield from estimation.fit()
    models: Models = (yield [loading])[0]
    return models


def _keyed_sources(batches: Sequence[Batch | Dataset]) -> dict[str, Source]:
    """Nothing outlives a call, so numbers will do for keys."""
    sources = (source for data in batches for source in _sources(data))
    return {str(number): source for number, source in enumerate(sources)}


def _sources(data: Batch | Dataset) -> Iterator[Source]:
    if isinstance(data, Batch):
        yield Source(_Held(replace(data, positions=None)), data.spaces, ConnectorSpec())
    else:
        store, manifest = unwrap(data)
        yield from (Source(part, manifest.layout.spaces, ConnectorSpec()) for part in manifest.parts(store))


def _translate(config: Mapping[str, Any]) -> tuple[int | None, dict[str, Any]]:
    """The seed and the `q_model` keys, from a config that may spell the hidden sizes as RLlib does."""
    settings = dict(config)
    network = {**(settings.pop("model", None) or {}), **(settings.pop("model_config", None) or {})}
    if "fcnet_hiddens" in network:
        settings["hidden_sizes"] = network.pop("fcnet_hiddens")
    if others := {key: value for key, value in network.items() if not (key.endswith("activation") and value == "relu")}:
        raise InputError(
            f"q_model_config: {others} has no counterpart here. The network takes fcnet_hiddens and uses ReLU; "
            "for any other, give `module`."
        )
    return settings.pop("seed", None), settings


class ImportanceSampling(_Estimator):
    """Per-decision importance sampling: `pdis`."""

    name = "pdis"


class WeightedImportanceSampling(_Estimator):
    """Self-normalized per-decision importance sampling: `snpdis`."""

    name = "snpdis"


class DirectMethod(_Estimator):
    """The value by a fitted Q-model: `dm`. `q_model_config` takes the keys of a job's `q_model`, and `seed`."""

    name = "dm"


class DoublyRobust(_Estimator):
    """A fitted Q-model, corrected by importance weights: `dr`. `q_model_config` is as for `DirectMethod`."""

    name = "dr"
