"""A job's estimate: its section fitted to a dataset, and the driver's answer as sections of the result."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...storage.errors import InputError
from ...storage.keys import content_key, derived_key
from ...storage.manifest import Manifest
from ...tasks.estimators.binding import bind
from ...tasks.estimators.request import Request
from ...tasks.estimators.spec import EstimateSpec, Source, identity
from ..engine.graph import Plan
from ..engine.session import Session
from ..job.connectors import resolve_connectors
from ..job.estimates import EstimateSection
from .connectors import fit_connectors
from .estimation import Estimation, load_plugins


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
        self._spec = section.resolve(resolver, where)
        self._connectors = resolve_connectors(section.connectors, resolver, f"{where}.connectors")
        self.policies = [target.policy for target in self._members.values() if target.policy]
        self.targets = [] if self._connectors else self.policies

    def estimate(self, manifest: Manifest, name: str) -> Plan[dict[str, Any]]:
        """Sections to merge into the result: "estimates" and "estimate_details", each by name.

        An entry of the first is {"pdis": {...}, ...}; one of the second has at least "dataset".
        """
        store, section = self.session.store, self.section
        request = Request(section.estimator_names, section.confidence)
        one_step = manifest.steps == manifest.episodes
        spec = yield from load_plugins(self._spec, store)
        bound = bind(spec, self._members, request, manifest.layout, one_step=one_step)
        connectors = yield from fit_connectors(self._connectors, manifest, store)
        asked = derived_key(identity([bound.spec, bound.targets, connectors]))
        # An episode's number decides its group, so it is part of each shard's key.
        sources = {
            content_key(asked, part.identity(), part.first): Source(part, manifest.layout.spaces, connectors)
            for part in manifest.parts(store)
        }
        estimation = Estimation(bound, sources, store)
        answers = yield from estimation.evaluate((yield from estimation.fit()))
        return self._sections(answers, bound.spec, manifest, name)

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
