"""The one driver of estimates: fit the models that they need, sum each shard, merge, and answer."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgpack
import numpy as np

from ...storage.keys import content_key, derived_key
from ...storage.store import Store
from ...tasks.estimators.behavior import fit_behavior
from ...tasks.estimators.binding import BoundSpec
from ...tasks.estimators.methods.kernel import bandwidth_of
from ...tasks.estimators.methods.plugin import arrays_named
from ...tasks.estimators.q_models.fitting import fit_q
from ...tasks.estimators.results import answer
from ...tasks.estimators.scores import Scores, score_source
from ...tasks.estimators.shards import Models, ShardSums, merge_shards, model_name, sum_source
from ...tasks.estimators.spec import EstimateSpec, Source, Target, identity
from ..engine.graph import START, Plan, Work, merge_tree, nothing


def load_plugins(spec: EstimateSpec, store: Store | None) -> Plan[EstimateSpec]:
    """Learn which arrays each of the user's estimators takes, which decides what must be fitted."""
    works = [
        Work(derived_key("plugin", plugin.code.key), partial(_inspect, plugin.code), (START,), store)
        for plugin in spec.plugins
    ]
    arrays = yield works
    plugins = (replace(plugin, arrays=tuple(names)) for plugin, names in zip(spec.plugins, arrays, strict=True))
    return replace(spec, plugins=tuple(plugins))


@dataclass(frozen=True)
class Estimation:
    """An estimate on some shards.

    Attributes:
        sources: The shards, each under a key that covers its episodes and all of `bound` but its request.
        store: Keeps what is computed. Fitting needs one.
    """

    bound: BoundSpec
    sources: Mapping[str, Source]
    store: Store | None

    def fit(self) -> Plan[Work]:
        """Fit the Q-models, any model of the behavior, and the kernel's bandwidth. Gives the work that loads them."""
        scorings = self._scorings()
        kept, live = self._fits(scorings)
        digests = yield list(kept.values())
        alone = {name: work.alone() for name, work in kept.items()}
        key = content_key("models", list(kept), digests, [work.key for work in live.values()])
        return Work(key, partial(_load_models, alone, list(live)), tuple(live.values()))

    def _fits(self, scorings: Mapping[str, Work]) -> tuple[dict[str, Work], dict[str, Work]]:
        """By name, the fits that the store keeps, and those of the user's models, which would be pickles."""
        spec, sources = self.bound.spec, list(self.sources.values())
        shards = [(source, scorings.get(key)) for key, source in self.sources.items()]
        calls: dict[str, Any] = {
            model_name(name, reward): partial(_fit, shards, name, target, own)
            for reward, own in spec.by_reward().items()
            for name, target in self.bound.fitted.items()
        }
        users = set(calls) if spec.q_model and spec.q_model.regressor else set()
        if spec.estimate_behavior:
            calls[_BEHAVIOR] = partial(_fit_behavior, sources, spec)
            users |= {_BEHAVIOR} if spec.classifier else set()
        if spec.kernel:
            calls[_BANDWIDTH] = partial(_fit_bandwidth, sources)
        needs = tuple(scorings.values()) or (START,)
        works = {name: Work(content_key("fit", name, list(self.sources)), call, needs) for name, call in calls.items()}
        kept = {
            name: replace(work, cache=self.store, send=_digest) for name, work in works.items() if name not in users
        }
        return kept, {name: work for name, work in works.items() if name in users}

    def evaluate(self, models: Work) -> Plan[dict[str, Any]]:
        """The "scopes" as `results.answer` gives them, the connectors' "steps", and any "assumed_order"."""
        scorings = self._scorings() if self.store else {}
        sums = [
            Work(
                content_key("sums", key, models.key),
                partial(_sum, source, self.bound, scorings.get(key)),
                (models,),
                cache=self.store,
                kind="estimate",
            )
            for key, source in self.sources.items()
        ]
        merged = merge_tree(merge_shards, sums) if sums else Work(content_key("no shards"), merge_shards)
        key = content_key("answer", merged.key, identity(self.bound.request))
        answers: dict[str, Any] = (yield [Work(key, partial(_answer, self.bound), (models, merged), self.store)])[0]
        return answers

    def _scorings(self) -> dict[str, Work]:
        """Each shard's scores, if a fit needs them kept."""
        if not self.bound.fitted or self.bound.spec.has_many_actions:
            return {}
        scored = {**self.bound.targets, **self.bound.fitted}
        return {
            key: Work(
                content_key("scores", key),
                partial(score_source, source, scored, self.bound.spec),
                cache=self.store,
                send=nothing,
            )
            for key, source in self.sources.items()
        }


# No target can have these names.
_BEHAVIOR, _BANDWIDTH = "/probabilities", "/bandwidth"


def _inspect(code: Any, *_: None) -> list[str]:
    return arrays_named(code)


def _digest(model: object) -> str:
    def plain(values: Any) -> bytes:
        return np.asarray(values).tobytes()

    return hashlib.sha256(msgpack.packb(model, default=plain)).hexdigest()


def _fit(
    shards: Sequence[tuple[Source, Work | None]], name: str, target: Target, spec: EstimateSpec, *_: None
) -> object:
    def scores(work: Work) -> Scores:
        found: Scores = work.fetch()[0][name]
        return found

    return fit_q([(source, None if work is None else partial(scores, work)) for source, work in shards], target, spec)


def _fit_behavior(sources: Sequence[Source], spec: EstimateSpec, *_: None) -> object:
    return fit_behavior(sources, spec)


def _fit_bandwidth(sources: Sequence[Source], *_: None) -> float:
    batches = (source.read(["log_prob"]) for source in sources)
    return bandwidth_of(
        batch["log_prob"][batch.present("log_prob") & np.isfinite(batch["log_prob"])] for batch in batches
    )


def _load_models(kept: Mapping[str, Work], live: Sequence[str], *fitted: Any) -> Models:
    models = {name: work.fetch()[0] for name, work in kept.items()} | dict(zip(live, fitted, strict=True))
    return Models(behavior=models.pop(_BEHAVIOR, None), bandwidth=models.pop(_BANDWIDTH, None), q=models)


def _sum(source: Source, bound: BoundSpec, scoring: Work | None, models: Models) -> ShardSums:
    scores = None if scoring is None else scoring.fetch()[0]
    return sum_source(source, bound.targets, bound.spec, models, scores)


def _answer(bound: BoundSpec, models: Models, merged: ShardSums) -> dict[str, Any]:
    steps = {"steps_in": merged["steps_in"], "steps_out": merged["steps_out"]}
    scopes = answer(bound.spec, bound.request, models, merged)
    return {"scopes": scopes, "steps": steps, "assumed_order": merged["assumed_order"]}
