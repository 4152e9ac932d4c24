"""A job's estimate: its section fitted to a dataset, and the driver's answer as sections of the result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...storage.doubts import Doubt
from ...storage.errors import InputError
from ...storage.keys import content_key, derived_key
from ...storage.layout import Layout
from ...storage.manifest import Manifest
from ...tasks.estimators.binding import bind
from ...tasks.estimators.request import Request
from ...tasks.estimators.spec import EstimateSpec, Source, identity
from ...tasks.policies.summary import classifier_notes, is_classifier
from ...tasks.support.strict_json import strict_json
from ..engine.graph import START, Plan, Work
from ..engine.session import Session
from ..job.connectors import resolve_connectors
from ..job.estimates import EstimateSection
from ..results.estimates import EstimateResult
from ..results.units import FoundUnit
from ..words import as_sentence, counted
from .connectors import fit_connectors
from .doubts import dataset_doubts, doubts_work
from .estimation import Estimation, load_plugins
from .target_check import TargetCheck, needs_check
from .units import find_unit

_TRUE_OF_ROLLOUTS = ("true_probabilities", "independent_episodes")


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

    def estimate(self, manifest: Manifest, name: str, *, dry_run: bool = False) -> Plan[list[EstimateResult]]:
        """A result for each target, reward and segment. Each comes after what it is a part of."""
        store, layout = self.session.store, manifest.layout
        [repeats] = yield [doubts_work(manifest, store)]
        doubts = dataset_doubts(manifest, repeats)
        spec = yield from load_plugins(self._spec, store)
        if self.section.gamma is None and "outcome" in layout.notes.get("import", {}).get("columns", {}):
            spec = replace(spec, gamma=1.0)  # An outcome belongs to the whole episode, however long that took.
        request = self._request(manifest, doubts)
        bound = bind(spec, self._members, request, layout, one_step=manifest.steps == manifest.episodes)
        if self.section.unit is None:
            bound = bound.with_unit((yield from find_unit(manifest, store, *bound.measured)))
        connectors = yield from fit_connectors(self._connectors, manifest, store)
        has_waiting = "waiting" in layout.notes.get("import", {})
        shards = [(part, Source(part, layout.spaces, connectors, has_waiting)) for part in manifest.steady_parts(store)]
        asked = derived_key(identity([bound.spec, bound.targets, connectors, has_waiting]))
        if own := [policy for policy in self.policies if needs_check(policy, has_key=bool(self.section.key))]:
            check = TargetCheck(content_key("probe", asked, manifest.name, layout.spaces), own, self.session)
            if self.section.check and not dry_run:
                asked += yield from check.check([source for _, source in shards], f"estimates.{name}")
            else:
                asked += check.last_seen()
        # An episode's number decides its half, so it is part of each shard's key.
        keyed = {content_key(asked, part.identity(), part.origin or part.first): source for part, source in shards}
        estimation = Estimation(bound, keyed, store)
        answers = yield from estimation.evaluate((yield from estimation.fit()))
        answers = {**strict_json(answers), "target_notes": (yield from self._target_notes())}
        return list(self._results(answers, bound.spec, manifest, name, doubts))

    def _target_notes(self) -> Plan[dict[str, list[str]]]:
        works = {
            name: Work(derived_key("notes", own.key), partial(classifier_notes, own), (START,), self.session.store)
            for name, target in self._members.items()
            if (own := target.policy) and is_classifier(own)
        }
        return dict(zip(works, (yield list(works.values())), strict=True)) if works else {}

    def _request(self, manifest: Manifest, doubts: Sequence[Doubt]) -> Request:
        section, notes = self.section, manifest.layout.notes
        skipped = notes.get("import", {}).get("skipped_for_reward", 0)
        spoiling = (doubt for doubt in doubts if doubt.spoils_estimates or doubt.code == "failed episodes")
        return Request(
            section.estimator_names,
            section.confidence,
            anytime=section.intervals == "anytime",
            baseline=section.baseline,
            missing_share=skipped / max(skipped + manifest.episodes, 1),
            data_doubts=tuple(as_sentence(doubt.text) for doubt in spoiling),
            is_simulated=_is_simulated(manifest),
        )

    def _results(
        self, answers: Mapping[str, Any], spec: EstimateSpec, manifest: Manifest, name: str, doubts: Sequence[Doubt]
    ) -> Iterator[EstimateResult]:
        section = self.section
        common = {
            "estimate": name,
            "dataset": manifest.name,
            "gamma": spec.gamma,
            "confidence": section.confidence,
            "intervals": section.intervals,
            "truncation": section.truncation,
            "unit": spec.unit_column,
            "found_unit": FoundUnit.of(spec.unit, manifest.layout),
            "clip": section.clip,
            "baseline": section.baseline,
            "unfinished": manifest.unfinished,
            "connectors": answers["steps"] if self._connectors else None,
            "warnings": [doubt.text for doubt in doubts],
        }
        for scope in answers["scopes"]:
            own = spec.by_reward()[scope["guardrail"]]
            segment = dict(zip((split.name for split in spec.by), scope["segment"], strict=False))
            details = common | scope["details"] | {"reward": own.reward, "range": own.range}
            details |= {"target": scope["target"], "guardrail": scope["guardrail"] or None, "segment": segment}
            if section.horizon not in (None, details["horizon"]):
                raise InputError(
                    f"horizon: {section.horizon} is not the time limit of these episodes: some run past it, or they "
                    "are truncated before it. To value only their first steps, use the connector cut_episodes."
                )
            if shares := details["action_shares"]:
                details["action_shares"] = shares | {"labels": _action_names(shares["labels"], manifest.layout)}
            if _is_simulated(manifest):
                details["assumes"] = [each for each in details["assumes"] if each not in _TRUE_OF_ROLLOUTS]
            elif self._members[scope["target"]].may_be_fitted:
                details["assumes"] = [*details["assumes"], "not_fitted_on_same_log"]
            details["notes"] = list(_notes(details, manifest, answers["assumed_order"].get(scope["target"])))
            details["notes"] += answers["target_notes"].get(scope["target"], [])
            result = EstimateResult.model_validate(details | {"estimators": scope["estimates"]})
            if ranking := result.ranking:
                ties = [result.replace(target=other).name for other in ranking.tied_with]
                result = result.replace(ranking=ranking.replace(tied_with=ties))
            yield result


def _is_simulated(manifest: Manifest) -> bool:
    return "source" not in manifest.recipe and "env" in manifest.recipe


def _notes(details: Mapping[str, Any], manifest: Manifest, assumed_order: Sequence[str] | None) -> Iterator[str]:
    """What the verdicts take on trust."""
    if details["found_unit"]:
        yield details["found_unit"].remark
    if assumed_order and not _declares_labels(manifest):
        yield (
            f"The target does not name its actions, so they were taken to be {assumed_order}, in that order. "
            "To be sure, give Categorical its labels=, or list them under the log's action_space."
        )
    told = manifest.layout.notes.get("import", {})
    if cut_off := manifest.unfinished - told.get("waiting", 0):  # Those that wait for a reward are of any length.
        yield f"{cut_off:,} unfinished episodes are left out, which favors short ones."
    if not details["segment"] and details["episodes"] < manifest.episodes - manifest.unfinished:
        yield "The connectors left out episodes. If they chose by outcome, every estimate is biased."
    if details["behavior"] == "estimated":
        yield (
            "The behavior's probabilities are estimated. That holds only if the behavior saw nothing but the "
            "stored observations, and the intervals leave out the error of that model."
        )
    if diagnostics := details["diagnostics"]:
        if diagnostics["outside_support"] is None and "behavior" not in told:
            yield "Whether the behavior can take every action of the target's could not be checked."
        yield from _notes_on_weights(diagnostics, details)


def _notes_on_weights(diagnostics: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[str]:
    gap = max(diagnostics["outside_support"] or 0, diagnostics["thin_support"] or 0)
    if details["range"] and details["recommended"] and gap > 1e-4:
        yield f"The data lacks {gap:.1%} of what the target does. The intervals allow for any return there."
    if decimals := diagnostics["rounded_to_decimals"]:
        yield (
            f"The logged probabilities cannot add up to 1, so they seem rounded to {counted(decimals, 'decimal')}. "
            "The intervals are widened to allow for that. Logging more digits would narrow them."
        )
    if details["clip"] is not None:
        yield f"Weights are clipped at {details['clip']:g}, so the weighted estimates are biased."


def _action_names(places: Sequence[int], layout: Layout) -> list[str]:
    labels, start = layout.labels.get("action", ()), layout.spaces["action"].get("start", 0)
    return [labels[place] if place < len(labels) else str(start + place) for place in places]


def _declares_labels(manifest: Manifest) -> bool:
    return bool((manifest.recipe.get("source", {}).get("action_space") or {}).get("labels"))
