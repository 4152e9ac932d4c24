"""Off-policy estimates: fit the models that they need, tally each shard, merge, and answer."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgpack
import numpy as np

from ...storage.errors import InputError
from ...storage.keys import content_key, derived_key
from ...storage.manifest import Manifest
from ...tasks.estimators.behavior import fit_behavior
from ...tasks.estimators.binding import BoundSpec, bind
from ...tasks.estimators.q_models.fitting import fit_q
from ...tasks.estimators.results import Request, answer
from ...tasks.estimators.scores import Scores, score_source
from ...tasks.estimators.shards import Models, Tallies, merge_shards, tally_source
from ...tasks.estimators.spec import EstimateSpec, Source, Target, identity
from ..engine.graph import Plan, Work, merge_tree, nothing
from ..engine.session import Session
from ..job.connectors import resolve_connectors
from ..job.estimates import EstimateSection
from ..job.resolver import Resolver
from .connectors import fit_connectors


def spec_of(section: EstimateSection, resolver: Resolver, where: str) -> EstimateSpec:
    return EstimateSpec(
        gamma=section.gamma,
        bootstrap=section.truncation == "bootstrap",
        horizon=section.horizon,
        reward=section.reward,
        unit=section.unit,
        clip=section.clip,
        estimate_behavior=section.behavior == "estimate",
        q_model=section.q_model.resolve(resolver, f"{where}.q_model"),
        seed=section.seed,
    )


class Estimate:
    """One of a job's estimates. Building one is cheap, runs no user code and writes nothing.

    Attributes:
        policies: The targets that are not columns.
        targets: Those of them that can be tried on the dataset's environment before it is simulated.
    """

    def __init__(self, name: str, section: EstimateSection, session: Session) -> None:
        where = f"estimates.{name}"
        resolver = session.resolver.within(where, section.key, section.depends_on)
        self.section, self.session = section, session
        self._members = section.resolve_targets(resolver, where)
        self._spec = spec_of(section, resolver, where)
        self._connectors = resolve_connectors(section.connectors, resolver, f"{where}.connectors")
        self.policies = [target.policy for target in self._members.values() if target.policy]
        self.targets = [] if self._connectors else self.policies

    def estimate(self, manifest: Manifest, name: str) -> Plan[dict[str, Any]]:
        """Sections to merge into the result: "estimates" and "estimate_details", each by name.

        An entry of the first is {"pdis": {...}, ...}; one of the second has at least "dataset".
        """
        store, section = self.session.store, self.section
        request = Request(section.estimators and list(dict.fromkeys(section.estimators)), section.confidence)
        one_step = manifest.steps == manifest.episodes
        bound = bind(self._spec, self._members, request, manifest.layout, one_step=one_step)
        connectors = yield from fit_connectors(self._connectors, manifest, store)
        asked = derived_key(identity([bound.spec, bound.targets, connectors]))
        # An episode's number decides its group, so it is part of each shard's key.
        sources = {
            content_key(asked, part.identity(), part.first): Source(part, manifest.layout.spaces, connectors)
            for part in manifest.parts(store)
        }
        scorings, fits = self._fits(bound, sources)
        digests = yield list(fits.values())

        load = Work(content_key("models", asked, digests), partial(_load, {n: f.alone() for n, f in fits.items()}))
        tallies = [
            Work(
                content_key("tally", key, digests),
                partial(_tally, source, bound, scorings.get(key)),
                (load,),
                cache=store,
                kind="estimate",
            )
            for key, source in sources.items()
        ]
        merged = merge_tree(merge_shards, tallies) if tallies else Work(content_key("no shards"), merge_shards)
        key = content_key("answer", merged.key, identity(bound.request))
        [answers] = yield [Work(key, partial(_answer, bound), (load, merged), cache=store)]
        return self._sections(answers, bound.spec, manifest, name)

    def _fits(self, bound: BoundSpec, sources: Mapping[str, Source]) -> tuple[dict[str, Work], dict[str | None, Work]]:
        """Each shard's scoring, if a fit needs it kept, and the fits: by target, and under None the behavior's."""
        store, spec = self.session.store, bound.spec
        scored = {**bound.targets, **bound.fitted}
        scorings = {
            key: Work(content_key("scores", key), partial(score_source, source, scored, spec), (), store, nothing)
            for key, source in sources.items()
            if bound.fitted
        }
        shards = [(sources[key], work) for key, work in scorings.items()]
        calls: dict[str | None, Any] = {
            name: partial(_fit, shards, name, target, spec) for name, target in bound.fitted.items()
        }
        if spec.estimate_behavior:
            calls[None] = partial(_fit_behavior, list(sources.values()), spec)
        # A session answers from the store without starting a scheduler only for a work that has needs.
        needs = tuple(scorings.values()) or (Work(content_key("start"), partial(nothing, None)),)
        fits = {
            name: Work(content_key("fit", name, list(sources)), call, needs, store, _digest)
            for name, call in calls.items()
        }
        return scorings, fits

    def _sections(
        self, answers: Mapping[str, Any], spec: EstimateSpec, manifest: Manifest, name: str
    ) -> dict[str, Any]:
        def full(member: str) -> str:
            return f"{name}/{member}" if member else name

        section, steps = self.section, answers["steps"]
        common = {
            "dataset": manifest.name,
            "gamma": section.gamma,
            "confidence": section.confidence,
            "truncation": section.truncation,
            "reward": spec.reward,
            "unit": spec.unit,
            "clip": section.clip,
            "unfinished": manifest.unfinished,
            "connectors": steps if self._connectors else None,
        }
        result: dict[str, Any] = {"estimates": {}, "estimate_details": {}}
        for member, found in answers["targets"].items():
            details = common | found["details"]
            if section.horizon not in (None, details["horizon"]):
                raise InputError(
                    f"horizon: {section.horizon} is not the time limit of these episodes: some run past it, or they "
                    "are truncated before it. To value only their first steps, use the connector cut_episodes."
                )
            if ranking := details["ranking"]:
                details["ranking"] = ranking | {"tied_with": [full(other) for other in ranking["tied_with"]]}
            result["estimates"][full(member)] = found["estimates"]
            notes = _notes(details, manifest, answers["assumed_order"].get(member))
            result["estimate_details"][full(member)] = details | {"notes": notes}
        return result


def _notes(details: Mapping[str, Any], manifest: Manifest, assumed_order: Sequence[str] | None) -> list[str]:
    """What the verdicts take on trust."""
    notes = []
    if assumed_order and not _declares_labels(manifest):
        notes.append(
            f"The target does not name its actions, so they were taken to be {assumed_order}, in that order. "
            "To be sure, give Categorical its labels=, or list them under the log's action_space."
        )
    if manifest.unfinished:
        notes.append(f"{manifest.unfinished:,} unfinished episodes are left out, which favors short ones.")
    if details["episodes"] < manifest.episodes - manifest.unfinished:
        notes.append("The connectors left out episodes. If they chose by outcome, every estimate is biased.")
    if details["behavior"] == "estimated":
        notes.append(
            "The behavior's probabilities are estimated. That holds only if the behavior saw nothing but the "
            "stored observations, and the intervals leave out the error of that model."
        )
    if details["diagnostics"] and details["diagnostics"]["outside_support"] is None:
        notes.append("Whether the behavior can take every action of the target's could not be checked.")
    if details["diagnostics"] and details["clip"] is not None:
        notes.append(f"Weights are clipped at {details['clip']:g}, so the weighted estimates are biased.")
    return notes


def _declares_labels(manifest: Manifest) -> bool:
    return bool((manifest.recipe.get("source", {}).get("action_space") or {}).get("labels"))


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


def _load(fits: Mapping[str | None, Work]) -> Models:
    models = {name: work.fetch()[0] for name, work in fits.items()}
    return Models(behavior=models.pop(None, None), q={str(name): model for name, model in models.items()})


def _tally(source: Source, bound: BoundSpec, scoring: Work | None, models: Models) -> Tallies:
    scores = None if scoring is None else scoring.fetch()[0]
    return tally_source(source, bound.targets, bound.spec, models, scores)


def _answer(bound: BoundSpec, models: Models, tallies: Tallies) -> dict[str, Any]:
    steps = {"steps_in": tallies["steps_in"], "steps_out": tallies["steps_out"]}
    targets = answer(bound.spec, bound.request, models, tallies)
    return {"targets": targets, "steps": steps, "assumed_order": tallies["assumed_order"]}
