"""RLlib's four estimator classes, as faces on the same kernels as `estimate`. They run in the calling thread."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, ClassVar

from threadpoolctl import threadpool_limits

from ...storage.batch import Batch
from ...storage.errors import InputError, RollbookWarning
from ...storage.layout import Layout
from ...storage.store import Store
from ...tasks.connectors.spec import ConnectorSpec
from ...tasks.estimators.binding import BoundSpec, bind
from ...tasks.estimators.q_models.fitting import fit_q
from ...tasks.estimators.q_models.transitions import Fit
from ...tasks.estimators.results import Request, answer
from ...tasks.estimators.scores import Scores, score_source
from ...tasks.estimators.shards import Models, merge_shards, tally_source
from ...tasks.estimators.spec import MODELLED, Source
from ..data.dataset import Dataset, unwrap
from ..job.base import validate
from ..job.estimates import EstimateSection
from ..job.policies import expand_policy
from ..job.resolver import Resolver
from ..stages.estimates import spec_of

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
    ) -> None:
        self.policy, self.gamma = policy, gamma
        seed, q_model = _translate(q_model_config or {})
        target = {**expand_policy(policy), "epsilon": epsilon_greedy} if epsilon_greedy else policy
        options = {"dataset": "", "target": target, "gamma": gamma, "q_model": q_model, "seed": seed}
        section, where = validate(EstimateSection, options), type(self).__name__
        # No store is made there, so none remembers the hashes of a policy's files.
        self._resolver = Resolver(Path.cwd(), Store(str(Path.cwd() / ".rollbook-none")))
        self._section, self._spec = section, spec_of(section, self._resolver, where)
        self._trained_on: list[Batch | Dataset] = []
        self._fits: dict[str, Fit | str] = {}

    def train(self, batch: Batch | Dataset) -> dict[str, float]:
        """Fit the Q-model afresh on every batch given so far, and return {"loss": its mean squared error}.

        The estimators that have no model return {}.
        """
        if self.name not in MODELLED:
            return {}
        batches = [*(other for other in self._trained_on if other is not batch), batch]
        bound = self._bind(batch)
        if not bound.fitted:
            return {"loss": 0.0}

        def scores(source: Source) -> Scores:
            return score_source(source, bound.targets, bound.spec)[""]

        shards = ((source, partial(scores, source)) for data in batches for source in _sources(data))
        with threadpool_limits(1, user_api="blas"):  # As in a run's tasks. More only slow such small products down.
            fit = fit_q(shards, bound.targets[""], bound.spec)
        if isinstance(fit, str):
            raise InputError(f"{type(self).__name__} cannot be trained: {fit}")
        self._trained_on, self._fits = batches, {"": fit}
        return {"loss": fit["report"]["loss"]}

    def estimate(self, batch: Batch | Dataset, split_batch_by_episode: bool = True) -> dict[str, Any]:
        """`v_target`, `v_behavior`, the `_std` of each, `v_gain` and `v_delta`. Warns if they are unreliable."""
        bound = self._bind(batch)
        if not split_batch_by_episode and batch.steps != len(batch):
            raise InputError("split_batch_by_episode=False is for one-step episodes, and these are longer.")
        if bound.fitted and not self._fits:
            raise InputError(f"{type(self).__name__} has no Q-model yet. Call train(batch) first.")
        models = Models(q=self._fits, behavior=None)
        tallies = (tally_source(source, bound.targets, bound.spec, models) for source in _sources(batch))
        found = answer(bound.spec, bound.request, models, reduce(merge_shards, tallies, merge_shards()))
        entry = found[""]["estimates"][self.name]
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
        return bind(self._spec, targets, Request([self.name]), layout, one_step=batch.steps == len(batch))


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
