"""`seek` for one dataset: simulates the search's rounds, and then makes the dataset from the law that it learned.

Each round is a simulation of its own, which is stored and never published. So a run that was killed finds its
rounds again, and learns the same from them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, RunError
from ...storage.keys import content_key
from ...storage.notes import Notes, merged, noted
from ...tasks.reducers.metric import Metric
from ...tasks.rollout.scenarios import FARTHEST
from ...tasks.statistics.intervals import wilson
from ...tasks.statistics.looks import FIRST_LOOK
from ...tasks.statistics.mixtures import Mixture
from ...tasks.statistics.sample import Sample
from ...tasks.statistics.search import Round, Search, regions_in
from ..engine.graph import Plan
from ..job.metric_names import without_scope
from ..results.outcomes import SearchResult
from ..stages.rollouts import Simulation
from ..words import number

# Simulates this many of a simulation's episodes, and gives the deciding metric with its values.
Measure: TypeAlias = Callable[[Simulation, int], Plan[tuple[Metric, Sample]]]


class Seeker:
    """`simulation` is the job's own, until the search has found a law that pays."""

    def __init__(self, simulation: Simulation, search: Search, measure: Measure) -> None:
        self.simulation, self.search, self._measure = simulation, search, measure
        self._metric: Metric | None = None

    def learn(self, *, checks: bool) -> Plan[None]:
        plain = self.simulation
        yield from self._rate(plain, min(FIRST_LOOK, plain.section.count))  # Bad input is refused early.
        while wanted := self.search.wanted():
            law, count = wanted
            if self.search.rounds:
                own = self._drawing_from(law, len(self.search.rounds), count)
                sample = yield from self._with_advice(own, count)
            else:
                own, sample = plain, (yield from self._rate(plain, count))
            seeds, scenarios = own.recipe.reset_seeds(range(count)), own.recipe.scenarios
            points = scenarios.normals(np.arange(count), seeds)
            self.search.learn(Round(law, points, sample.values == 1, scenarios.parts(seeds)))
        if self.search.law and self._metric:
            self.simulation = self._drawing_from(self.search.law)
            self.simulation.is_forced = plain.is_forced
            self.simulation.notes = {"search": {"sought": self._metric.meaning}}
            self.simulation.begin_with(self.search.looks.counts[0])
            yield from self.simulation.check([]) if checks else ()

    def _drawing_from(self, law: Mixture, round: int = 0, count: int | None = None) -> Simulation:
        """A round of learning, or with no `round` the dataset. Each has seeds of its own."""
        plain = self.simulation
        seed = int(content_key("seek", plain.recipe.seed, round)[:15], 16)
        recipe = replace(plain.recipe, seed=seed, scenarios=replace(plain.recipe.scenarios, law=law))
        section = plain.section
        if round:  # It gets no check of its own, and is made again whenever the plain episodes are.
            recipe = replace(recipe, user_key=content_key(recipe.user_key, plain.generation))
            section = section.model_copy(update={"episodes": count, "check": False})
        return Simulation(plain.name, section, plain.session, plain.tags, recipe)

    def _with_advice(self, simulation: Simulation, count: int) -> Plan[Sample]:
        simulation.begin_with(0)
        try:
            return (yield from self._rate(simulation, count))
        except RunError as error:
            raise RunError(
                f"{error}\nThe search drew this episode's values, and it sets a `normal` up to {FARTHEST} standard "
                "deviations from its mean. If the simulator cannot take that, declare a `uniform` or a `log_uniform`."
            ) from error

    def _rate(self, simulation: Simulation, count: int) -> Plan[Sample]:
        self._metric, sample = yield from self._measure(simulation, count)
        name = self._metric.name
        if self._metric.per:
            raise InputError(f"`seek` needs a rate, which is 0 or 1 in each episode, and {name} is a ratio of totals.")
        if len(odd := sample.present[(sample.present != 0) & (sample.present != 1)]):
            raise InputError(
                f"`seek` needs a rate, which is 0 or 1 in each episode, and {name} is {number(float(odd[0]))} in one. "
                "Declare a metric that is 1 where an episode fails, such as {of: info.crashed, single_episode: any}."
            )
        if silent := int(np.isnan(sample.values).sum()) - sample.missing:
            raise InputError(
                f"`seek` needs a rate, which is 0 or 1 in each episode, and {name} has no value in {silent:,} of "
                f"{count:,}. Have the environment report it in every episode."
            )
        return sample

    def result(self, sample: Sample | None) -> SearchResult:
        """`sample` is that of the dataset, unless it failed."""
        search = self.search
        found = SearchResult(outcome=search.outcome or "", learning=search.learning)
        if search.law is None or sample is None:
            return found
        parts = self.simulation.recipe.scenarios.parts(self.simulation.recipe.reset_seeds(range(len(sample))))
        plain = [each.failed[each.law.is_plain[each.parts]] for each in search.rounds]
        failed = np.concatenate([*plain, sample.values[search.law.is_plain[parts]] != 0])
        return found.replace(
            regions=regions_in(search.law),
            plain_episodes=len(failed),
            plain_failures=int(failed.sum()),
            plain_bound=float(wilson(failed.mean(), len(failed), search.alpha)[1]),
        )

    def notes(self, result: SearchResult) -> Notes:
        """The assumption goes with the dataset, so that every gate, comparison and report on it repeats it."""
        if result.plain_bound is None or self._metric is None:
            return {}
        text = (
            f"a search drew these episodes towards {without_scope(self._metric.name)}, so every metric weights them. "
            "That rate's interval assumes that no failures hide in a small region that the search never hit. Without "
            f"that, it is only known to be at most {number(result.plain_bound, 2)}."
        )
        return merged(self.simulation.notes, noted([Doubt("sought", text, Spoils.NOTHING)]))
