"""One rule under `stop:` at work: simulate up to the next look, judge, and go on with those that are left."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...storage.batch import Floats
from ...storage.errors import InputError, RollbookError, suggest
from ...storage.keys import content_key
from ...storage.manifest import Manifest
from ...storage.names import belongs, family
from ...tasks.reducers.metric import RETURN
from ...tasks.rollout.recipe import Recipe
from ...tasks.statistics import stopping
from ...tasks.statistics.looks import STOPPED, Looks
from ..engine.graph import Plan
from ..engine.session import Session
from ..job.metric_names import find_name, no_such_metric, without_scope
from ..job.stop import StopSection, confirmation_name
from ..stages.metric_check import check_stop_metric
from ..stages.metrics import CONFIRMS, Metrics
from ..stages.rollouts import Simulation

Drive: TypeAlias = Callable[[Mapping[str, Plan[Any]]], tuple[dict[str, Any], dict[str, RollbookError]]]


@dataclass
class Finished:
    """A study's entry in the result, each simulation's manifests or failure, and any recipe of its own."""

    entry: dict[str, Any] = field(default_factory=dict)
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
        self._limits: stopping.Interval | None = None
        self._looks: dict[str, list[dict[str, Any]]] = {}
        self._values: dict[str, Floats] = {}
        for candidate, simulation in self.candidates.items():
            simulation.begin_with(Looks(self.most(candidate)).counts[0])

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

    def check(self, sound: Container[str]) -> Plan[None]:
        """Refuse a metric that cannot decide. One of the `sound` simulations stands for each sweep."""
        witnesses = {family(each.name): each for each in reversed(self.candidates.values()) if each.name in sound}
        for simulation in witnesses.values():
            name = yield from check_stop_metric(self.section.metric, simulation, self._metrics)
            if self._metrics.has_units(simulation.name):
                raise InputError(f"stopping early needs independent episodes, and {simulation.name} has a `unit`.")
            if name.startswith("SAFETY/") and self.section.half_width is None and self.section.better is None:
                raise InputError(f"say whether more or less of {name} is better, with `better: higher` or `lower`.")

    def run(self, drive: Drive, sound: Container[str]) -> Finished:
        """`sound` has the simulations that passed their check. The study goes on without any other."""
        entrants = [name for name, simulation in self.candidates.items() if simulation.name in sound]
        rule, errors = self._rule(entrants), dict[str, RollbookError]()
        while wanted := rule.wanted():
            values, failures = drive({name: self._values_up_to(name, count) for name, count in wanted.items()})
            errors |= failures
            rule.limits = self._limits
            rule.look(values)
            self._values |= values
            for name, own in values.items():
                look = {"episodes": len(own), "mean": stopping.mean_of(own), "interval": rule.interval(name, own)}
                self._looks.setdefault(name, []).append(look)

        simulations = {name: self.candidates[name] for name in entrants if name not in errors}
        for name, simulation in simulations.items():
            simulation.notes = self._notes(name)
        produced, failures = drive({simulation.name: simulation.produce() for simulation in simulations.values()})
        errors = {self.candidates[name].name: error for name, error in errors.items()} | failures
        finished = Finished(self._entry(rule, list(simulations)), produced, errors)
        if self.section.confirm and (best := finished.entry["best"]):
            confirmed, failures = drive({confirmation_name(self.name): self._confirm(best, finished)})
            finished.produced |= confirmed
            finished.errors |= failures
        return finished

    def _rule(self, entrants: list[str]) -> stopping.Rule:
        section, alpha = self.section, 1 - self.section.confidence
        if section.half_width is not None:
            return stopping.Precision({name: self.most(name) for name in entrants}, section.half_width, alpha=alpha)
        looks = Looks(min(map(self.most, entrants[:1]), default=0), section.intervals == "anytime")
        margin = None if section.margin_bound is None else section.margin_bound.given
        return stopping.Race(entrants, looks, alpha=alpha, lower_is_better=section.better == "lower", margin=margin)

    def _values_up_to(self, candidate: str, count: int) -> Plan[Floats]:
        drafts = yield from self.candidates[candidate].draft(count)
        return (yield from self._values_of(candidate, drafts, count))

    def _values_of(self, name: str, manifests: list[Manifest], count: int) -> Plan[Floats]:
        """[episode] the deciding metric, for the one of a simulation's datasets that has this name."""
        if (manifest := next((each for each in manifests if each.name == name), None)) is None:
            known = ", ".join(each.name for each in manifests)
            raise InputError(f"stop.{self.name}.datasets: {name} is not one dataset. Its episodes are in {known}.")
        metrics = {metric.name: metric for metric in self._metrics.fitting(manifest)}
        if (found := find_name(self.section.metric, metrics)) is None:
            raise InputError(f"stop.{self.name}.metric: {no_such_metric(name, self.section.metric, metrics)}")
        self._metric, self._limits = found, self._limits or metrics[found].range
        return (yield from self._metrics.by_episode(manifest, found, count))

    def _notes(self, candidate: str) -> dict[str, Any]:
        """What the dataset remembers of the study. `exhausted` lists the limits at which earlier races ran out."""
        simulation, anytime = self.candidates[candidate], self.section.intervals == "anytime"
        if self.section.half_width is not None:
            return {STOPPED: {"until": "half_width"}}
        earlier = next((manifest.layout.notes.get(STOPPED, {}) for manifest in simulation.previous()), {})
        exhausted = set(earlier.get("exhausted", ()))
        ran_out = earlier.get("until") == "best" and earlier["episodes"] == earlier["most"]
        if ran_out and earlier["most"] < self.most(candidate) and not (anytime and earlier["anytime"]):
            exhausted.add(earlier["most"])
        note = {"until": "best", "episodes": simulation.count, "most": self.most(candidate), "anytime": anytime}
        notes: dict[str, Any] = {STOPPED: note | {"exhausted": sorted(exhausted)}}
        if limits := [limit for limit in sorted(exhausted) if limit < self.most(candidate)]:
            chance = min((len(limits) + 1) * (1 - self.section.confidence), 1)
            warning = (
                f"`episodes` was raised after a race had used all {limits[-1]:,}. Each limit is a new try, so the "
                f"chance of a false winner is up to {chance:.0%}. For a clean answer, give the datasets a new `seed`. "
                "With `intervals: anytime` from the start, the limit can be raised freely."
            )
            notes["warnings"] = {"limit raised": warning}
        return notes

    def _entry(self, rule: stopping.Rule, published: list[str]) -> dict[str, Any]:
        section, candidates = self.section, {}
        for name in self.candidates:
            looks = self._looks.get(name, [])
            last = looks[-1] if looks else {"mean": None, "interval": None}
            about = {"status": rule.status.get(name, stopping.FAILED), "beaten_by": rule.beaten_by.get(name)}
            candidates[name] = about | {"mean": last["mean"], "interval": last["interval"], "looks": looks}
        is_rate = all(np.isin(own[~np.isnan(own)], (0, 1)).all() for own in self._values.values())
        # A return that has always been 0 may yet be a rare loss.
        is_rate &= self._metric != RETURN.name or any(np.nansum(own) for own in self._values.values())
        raised = (text for name in published for text in self.candidates[name].notes.get("warnings", {}).values())
        return {
            "until": "best" if section.half_width is None else "half_width",
            "half_width": section.half_width,
            "margin": section.margin,
            "metric": self._metric,
            "better": section.better or "higher",
            "confidence": section.confidence,
            "outcome": rule.outcome,
            "best": rule.leader if rule.leader in published else None,
            "episodes": {name: len(self._values.get(name, ())) for name in self.candidates},
            "most": {name: self.most(name) for name in self.candidates},
            "candidates": candidates,
            "assumes": [] if is_rate or rule.limits else ["no_unseen_tail"],
            "warnings": [*dict.fromkeys(raised), *self._gaps(rule.leader)],
        }

    def _gaps(self, leader: str | None) -> list[str]:
        """A warning if the leader may owe its place to the episodes that have no value, as failed ones do not."""
        if leader is None or not (absent := int(np.isnan(self._values[leader]).sum())):
            return []
        return [
            f"{absent:,} of the {len(self._values[leader]):,} episodes of {leader} have no value of "
            f"{without_scope(self._metric)}. Its mean leaves them out, and it may lead only for that reason."
        ]

    def _confirm(self, best: str, finished: Finished) -> Plan[list[Manifest]]:
        """The winner was picked partly for its luck, so only other episodes can tell its mean."""
        winner, count, name = self.candidates[best], self.section.confirm or 0, confirmation_name(self.name)
        fresh = {"seed": int(content_key("confirm", winner.section.seed)[:15], 16), "episodes": count}
        simulation = Simulation(name, winner.section.model_copy(update=fresh), self._session, {})
        simulation.is_forced, simulation.notes = winner.is_forced, {CONFIRMS: winner.name}
        finished.recipes[name] = simulation.recipe
        yield from simulation.check([])
        manifests = yield from simulation.produce()
        dataset = name + best.removeprefix(winner.name)
        values = yield from self._values_of(dataset, manifests, count)
        interval = stopping.mean_interval(values, 1 - self.section.confidence, self._limits)
        confirmed = {"dataset": dataset, "episodes": count, "mean": stopping.mean_of(values), "interval": interval}
        finished.entry["confirmed"] = confirmed
        return manifests
