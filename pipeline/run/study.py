"""One rule under `stop:` at work: simulate up to the next look, judge, and go on with those that are left."""

import math
import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from ...storage.errors import InputError, RollbookError, suggest
from ...storage.keys import content_key
from ...storage.manifest import Manifest
from ...storage.names import belongs, family
from ...storage.notes import Notes, StopNote, merged
from ...tasks.reducers.metric import Metric
from ...tasks.rollout.recipe import Recipe
from ...tasks.statistics import stopping
from ...tasks.statistics.looks import Looks
from ...tasks.statistics.sample import Sample
from ...tasks.statistics.search import Search
from ..decide.evidence import missing_outcomes
from ..decide.looks import FirstLooks, policy_key
from ..engine.graph import Plan
from ..engine.session import Session
from ..job.metric_names import find_name, no_such_metric, scope_of, without_scope
from ..job.requirements import parse_bound
from ..job.stop import StopSection, confirmation_name
from ..results.outcomes import Confirmation, Look, SearchResult, StoppedCandidate, StopResult
from ..stages.metric_check import check_stop_metric
from ..stages.metrics import Metrics
from ..stages.rollouts import Simulation
from ..words import as_sentence
from .seeking import Seeker

Drive: TypeAlias = Callable[[Mapping[str, Plan[Any]]], tuple[dict[str, Any], dict[str, RollbookError]]]

_COSTS = re.compile(
    r"(?<![a-z])(cost|collision|crash|error|fail|fall|latency|loss|regret|violation|time|duration|token)"
    r"(s|es|ures?)?(?![a-z])",
    re.IGNORECASE,
)


@dataclass
class Finished:
    """A study's result, each simulation's manifests or failure, and any recipe of its own."""

    result: StopResult
    produced: dict[str, list[Manifest]] = field(default_factory=dict)
    errors: dict[str, RollbookError] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)


class Study:
    """Building it is cheap, runs no user code and writes nothing.

    Attributes:
        candidates: By dataset, the simulation that makes it. The two differ in name only for an agent's dataset.
    """

    def __init__(
        self, name: str, section: StopSection, producers: Mapping[str, object], metrics: Metrics, session: Session
    ) -> None:
        self.name, self.section, self._metrics, self._session = name, section, metrics, session
        self.candidates = dict(self._find_candidates(producers))
        self._metric = section.metric
        self._looks: dict[str, list[Look]] = {}
        self._seekers: dict[str, Seeker] = {}
        self._better: str | None = section.better
        self._is_anytime = section.intervals == "anytime"
        lists = {(tasks := each.recipe.scenarios.tasks) and tasks.key for each in self.candidates.values()}
        if len(lists) > 1 and section.half_width is None:
            raise InputError(f"stop.{name}.datasets: the candidates of a race must all have the same `tasks`.")
        for candidate, simulation in self.candidates.items():
            simulation.begin_with(self._schedule(candidate).counts[0])

    def _find_candidates(self, producers: Mapping[str, object]) -> Iterator[tuple[str, Simulation]]:
        """A checkpoint that was refused, or is still being written, is no candidate."""
        is_waiting, found = bool(self._session.waiting), dict[str, object]()
        for wanted in self.section.datasets:
            own = {name: producer for name, producer in producers.items() if belongs(name, wanted)}
            if not own and (team := next((name for name in producers if belongs(wanted, name)), None)):
                own = {wanted: producers[team]}
            if not (own or is_waiting):
                raise InputError(f"stop.{self.name}.datasets: there is no {wanted!r}. {suggest(wanted, producers)}")
            found |= own
        if len(set(map(id, found.values()))) < len(found):
            raise InputError(f"stop.{self.name}.datasets: the agents of one dataset play together, so name only one.")
        if self.section.half_width is None and len(found) < 2 and not is_waiting:
            raise InputError(f"stop.{self.name}: `until: best` takes two or more datasets, and this has one.")
        return ((name, producer) for name, producer in found.items() if isinstance(producer, Simulation))

    def most(self, candidate: str) -> int:
        """The most episodes that it may run. In a race that is the same for all."""
        fellows = self.candidates if self.section.half_width is None else [candidate]
        return min(self.candidates[name].section.count for name in fellows)

    def _schedule(self, candidate: str) -> Looks:
        if candidate in self._seekers:
            return self._seekers[candidate].search.looks
        return Looks(self.most(candidate), self._is_anytime, self.candidates[candidate].round)

    def check(self, sound: Container[str]) -> Plan[None]:
        """Refuse a metric that cannot decide. One of the `sound` simulations stands for each sweep."""
        representatives = {family(each.name): each for each in reversed(self.candidates.values()) if each.name in sound}
        for simulation in representatives.values():
            name = yield from check_stop_metric(self.section.metric, simulation, self._metrics)
            if self._metrics.has_units(simulation.name):
                raise InputError(f"stopping early needs independent episodes, and {simulation.name} has a `unit`.")
            declared = (metric for metric in self._metrics.named_by_job(simulation.name) if metric.name == name)
            self._better = self._better or next(filter(None, (metric.better for metric in declared)), None)
            may_be_cost = scope_of(name) == "SAFETY" or _COSTS.search(without_scope(name))
            if may_be_cost and self.section.half_width is None and self._better is None:
                raise InputError(f"say whether more or less of {name} is better, with `better: higher` or `lower`.")

    def run(self, drive: Drive, sound: Container[str], *, checks: bool = True) -> Finished:
        """`sound` has the simulations that passed their check. The study goes on without any other.

        Args:
            checks: Whether a dataset that a search makes is checked too.
        """
        runners = [name for name, simulation in self.candidates.items() if simulation.name in sound]
        errors = drive({name: self._seek(name, checks) for name in runners})[1] if self.section.seek else {}
        rule = self._rule([name for name in runners if name not in errors])
        if any(self.candidates[name].section.seeds is not None for name in runners):
            rule.look_only_at_the_end()
        while wanted := rule.wanted():
            samples, failures = drive({name: self._sample_up_to(name, count) for name, count in wanted.items()})
            errors |= failures
            rule.look(samples)
            for name, own in samples.items():
                mean = rule.mean(name, own)
                self._looks.setdefault(name, []).append(
                    Look(episodes=wanted[name], mean=mean.value, interval=mean.ends)
                )

        simulations = {name: self._simulation(name) for name in runners if name not in errors}
        searches = {name: own.result(rule.samples.get(name)) for name, own in self._seekers.items()}
        for name, simulation in simulations.items():
            simulation.notes = merged(self._notes(name), self._seekers[name].notes(searches[name]) if searches else {})
        produced, failures = drive({simulation.name: simulation.produce() for simulation in simulations.values()})
        errors = {self.candidates[name].name: error for name, error in errors.items()} | failures
        result = _with_searches(self._result(rule, list(simulations)), searches)
        finished = Finished(result, produced, errors, {own.name: own.recipe for own in simulations.values()})
        if self.section.confirm and (best := finished.result.best):
            confirmed, failures = drive({confirmation_name(self.name): self._confirm(best, finished)})
            finished.produced |= confirmed
            finished.errors |= failures
        return finished

    def _seek(self, candidate: str, checks: bool) -> Plan[None]:
        simulation = self.candidates[candidate]
        if candidate != simulation.name:
            raise InputError(f"stop.{self.name}: `seek` takes an environment with one agent.")
        half_width, parameters = parse_bound(self.section.half_width).given, len(simulation.section.vary)
        search = Search(parameters, self.most(candidate), half_width, 1 - self.section.confidence)
        seeker = Seeker(simulation, search, partial(self._measured, candidate))
        yield from seeker.learn(checks=checks)
        self._seekers[candidate] = seeker

    def _simulation(self, candidate: str) -> Simulation:
        return self._seekers[candidate].simulation if candidate in self._seekers else self.candidates[candidate]

    def _rule(self, runners: list[str]) -> stopping.Rule:
        section, alpha = self.section, 1 - self.section.confidence
        if section.half_width is not None:
            half_width = parse_bound(section.half_width).given
            return stopping.Precision({name: self._schedule(name) for name in runners}, half_width, alpha=alpha)
        most = min(map(self.most, runners[:1]), default=0)
        question = [section.metric, {name: policy_key(self.candidates[name].recipe) for name in runners}]
        self._is_anytime |= FirstLooks(self._session.store).is_later(question, [most])
        looks = self._schedule(runners[0]) if runners else Looks(most)
        margin = None if section.margin_bound is None else section.margin_bound.given
        return stopping.Race(runners, looks, alpha=alpha, lower_is_better=self._better == "lower", margin=margin)

    def _sample_up_to(self, candidate: str, count: int) -> Plan[Sample]:
        return (yield from self._measured(candidate, self._simulation(candidate), count))[1]

    def _measured(self, candidate: str, simulation: Simulation, count: int) -> Plan[tuple[Metric, Sample]]:
        return (yield from self._sample_of(candidate, (yield from simulation.draft(count))))

    def _sample_of(self, name: str, manifests: list[Manifest]) -> Plan[tuple[Metric, Sample]]:
        """The deciding metric and its values, for the one of a simulation's datasets that has this name."""
        if (manifest := next((each for each in manifests if each.name == name), None)) is None:
            known = ", ".join(each.name for each in manifests)
            raise InputError(f"stop.{self.name}.datasets: {name} is not one dataset. Its episodes are in {known}.")
        metrics = {metric.name: metric for metric in self._metrics.fitting(manifest)}
        if (found := find_name(self.section.metric, metrics)) is None:
            raise InputError(f"stop.{self.name}.metric: {no_such_metric(name, self.section.metric, metrics)}")
        self._metric = found
        return metrics[found], (yield from self._metrics.sample(manifest, metrics[found]))

    def _notes(self, candidate: str) -> Notes:
        """What the dataset remembers of the study."""
        if self.section.half_width is not None:
            return {"stopped": {"until": "half_width"}}
        count, most = self.candidates[candidate].count, self.most(candidate)
        note: StopNote = {"until": "best", "episodes": count, "most": most, "anytime": self._is_anytime}
        step = self.candidates[candidate].round
        return {"stopped": note | {"step": step} if step > 1 else note}

    def _result(self, rule: stopping.Rule, published: list[str]) -> StopResult:
        section = self.section
        missing = max(rule.hangs_on_missing.values(), default=0)
        withheld = [as_sentence(missing_outcomes(missing))] if missing and rule.outcome == stopping.UNDECIDED else []
        best = rule.leader if rule.leader in published and not withheld else None
        return StopResult(
            until="best" if section.half_width is None else "half_width",
            half_width=section.half_width,
            margin=section.margin,
            metric=self._metric,
            better=self._better or "higher",
            confidence=section.confidence,
            intervals="anytime" if self._is_anytime else "fixed",
            outcome=rule.outcome,
            best=best,
            episodes={name: rule.episodes.get(name, 0) for name in self.candidates},
            most={name: self.most(name) for name in self.candidates},
            candidates={name: self._candidate(rule, name) for name in self.candidates},
            assumes=[] if rule.is_bounded else ["no_unseen_tail"],
            could_miss=min(3 / rule.episodes[best], 1) if best and not rule.is_bounded else None,
            warnings=[
                f"{own.missing:,} of the {len(own):,} episodes of {name} have no outcome, and are left out of its mean."
                for name, own in rule.samples.items()
                if own.missing
            ],
            withheld=withheld,
        )

    def _candidate(self, rule: stopping.Rule, name: str) -> StoppedCandidate:
        looks = self._looks.get(name, [])
        return StoppedCandidate(
            status=rule.status.get(name, stopping.FAILED),
            beaten_by=rule.beaten_by.get(name),
            mean=looks[-1].mean if looks else None,
            interval=looks[-1].interval if looks else None,
            looks=looks,
        )

    def _confirm(self, best: str, finished: Finished) -> Plan[list[Manifest]]:
        """The winner was picked partly for its luck, so only other episodes can tell its mean."""
        winner, name = self.candidates[best], confirmation_name(self.name)
        count = math.ceil((self.section.confirm or 0) / winner.round) * winner.round
        fresh = {"seed": int(content_key("confirm", winner.section.seed)[:15], 16), "episodes": count}
        simulation = Simulation(name, winner.section.model_copy(update=fresh), self._session, {})
        simulation.is_forced, simulation.notes = winner.is_forced, {"confirms": winner.name}
        finished.recipes[name] = simulation.recipe
        yield from simulation.check([])
        manifests = yield from simulation.produce()
        dataset = name + best.removeprefix(winner.name)
        mean = (yield from self._sample_of(dataset, manifests))[1].mean(1 - self.section.confidence)
        confirmed = Confirmation(dataset=dataset, episodes=count, mean=mean.value, interval=mean.ends)
        finished.result = finished.result.replace(confirmed=confirmed)
        return manifests


def _with_searches(stop: StopResult, searches: dict[str, SearchResult]) -> StopResult:
    if not searches:
        return stop
    return stop.replace(
        searches=searches,
        episodes=stop.episodes | {name: stop.episodes[name] + own.learning for name, own in searches.items()},
        assumes=[*stop.assumes, *(["no_hidden_region"] if any(own.regions for own in searches.values()) else [])],
    )
