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
from ...tasks.estimators.methods.plugin import arrays_named
from ...tasks.estimators.q_models.fitting import fit_q
from ...tasks.estimators.results import answer
from ...tasks.estimators.scores import Scores, score_source
from ...tasks.estimators.shards import Models, ShardSums, merge_shards, sum_source
from ...tasks.estimators.spec import EstimateSpec, Source, Target, identity
from ..engine.graph import Plan, Work, merge_tree, nothing


def load_plugins(spec: EstimateSpec, store: Store | None) -> Plan[EstimateSpec]:
    """Learn which arrays each of the user's estimators takes, which decides what must be fitted."""
    works = [
        Work(derived_key("plugin", plugin.code.key), partial(_inspect, plugin.code), (_START,), store)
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
        """Fit the Q-models and any model of the behavior. Gives the work that loads them."""
        spec, scorings = self.bound.spec, self._scorings()
        shards = [(self.sources[key], work) for key, work in scorings.items()]
        calls: dict[str | None, Any] = {
            name: partial(_fit, shards, name, target, spec) for name, target in self.bound.fitted.items()
        }
        if spec.estimate_behavior:
            calls[None] = partial(_fit_behavior, list(self.sources.values()), spec)
        needs = tuple(scorings.values()) or (_START,)
        fits = {
            name: Work(content_key("fit", name, list(self.sources)), call, needs, self.store, _digest)
            for name, call in calls.items()
        }
        digests = yield list(fits.values())
        alone = {name: work.alone() for name, work in fits.items()}
        return Work(content_key("models", list(fits), digests), partial(_load_models, alone))

    def evaluate(self, models: Work) -> Plan[dict[str, Any]]:
        """The "targets" as `results.answer` gives them, the connectors' "steps", and any "assumed_order"."""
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
        if not self.bound.fitted:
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


# A session answers from the store without starting a scheduler only for a work that has needs.
_START = Work(content_key("start"), partial(nothing, None))


def _inspect(code: Any, *_: None) -> list[str]:
    return arrays_named(code)


def _digest(model: object) -> str:
    def plain(values: Any) -> bytes:
        return np.asarray(values).tobytes()

    return hashlib.sha256(msgpack.packb(model, default=plain)).hexdigest()


def _fit(shards: Sequence[tuple[Source, Work]], name: str, target: Target, spec: EstimateSpec, *_: None) -> object:
    def scores(work: Work) -> Scores:
        found: Scores = work.fetch()[0][name]
        return found

    return fit_q(((source, partial(scores, work)) for source, work in shards), target, spec)


def _fit_behavior(sources: Sequence[Source], spec: EstimateSpec, *_: None) -> object:
    return fit_behavior(sources, spec)


def _load_models(fits: Mapping[str | None, Work]) -> Models:
    models = {name: work.fetch()[0] for name, work in fits.items()}
    return Models(behavior=models.pop(None, None), q={str(name): model for name, model in models.items()})


def _sum(source: Source, bound: BoundSpec, scoring: Work | None, models: Models) -> ShardSums:
    scores = None if scoring is None else scoring.fetch()[0]
    return sum_source(source, bound.targets, bound.spec, models, scores)


def _answer(bound: BoundSpec, models: Models, merged: ShardSums) -> dict[str, Any]:
    steps = {"steps_in": merged["steps_in"], "steps_out": merged["steps_out"]}
    targets = answer(bound.spec, bound.request, models, merged)
    return {"targets": targets, "steps": steps, "assumed_order": merged["assumed_order"]}
