"""Failures that have a known cause and a known rate."""

import gymnasium
import numpy as np

from rollbook.tasks.statistics.failure_rules import Cases, find_rules, held_out
from rollbook.tasks.statistics.sample import Sample
from rollbook.tasks.statistics.scale import Scale
from rollbook.tasks.statistics.search import Round, Search
from rollbook.tasks.statistics.stopping import Precision


def rules_for(features, failed, units=None, weights=None):
    cases = Cases(features, Sample(np.asarray(failed, float), units=units, weights=weights))
    judged = held_out(cases)
    return find_rules(cases.select(~judged), cases.select(judged), 0.05)


def features_in(rules):
    return [sorted({each.feature for each in rule}) for rule in rules]


def seek(fails, parameters, rng, most=200_000):
    """As a job's `seek` to within 20%, where `fails` takes [episode, parameter] standard normals.

    Returns the search, the rate's interval and all the episodes.
    """

    def run(law, count):
        parts = law.choose(rng.random(count))
        points = law.draw(rng.standard_normal((count, parameters)), parts)
        return Round(law, points, fails(points.clip(-6, 6)), parts)

    search = Search(parameters, most, lambda rate: 0.2 * rate)
    while wanted := search.wanted():
        search.learn(run(*wanted))
    rule, first = Precision({0: search.looks}, search.half_width), search.rounds[0]
    values, weights = np.empty(0) if search.law else first.failed * 1.0, np.empty(0)
    while wanted := rule.wanted():
        more = run(search.law or first.law, wanted[0] - len(values))
        values, weights = np.append(values, more.failed), np.append(weights, more.law.weights(more.points))
        rule.look({0: Sample(values, Scale(is_sought=True), weights=weights) if search.law else Sample(values)})
    return search, rule.mean(0, rule.samples[0]), search.learning + len(values)


class Ledge(gymnasium.Env):
    """One step, which pays `a`. It falls if `a` is above `edge`, or else with a `chance` that nothing decides."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), float), gymnasium.spaces.Discrete(2)

    def __init__(self, edge=3.5, chance=0.0, bears=np.inf):
        self.edge, self.chance, self.bears = edge, chance, bears

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.a, self.b = options["a"], options["b"]
        return np.array([self.b]), {}

    def step(self, action):
        if self.a < -self.bears:
            raise ValueError("a is too low")
        fell = bool(self.a > self.edge or self.np_random.random() < self.chance)
        return np.array([self.a]), self.a, True, False, {"fell": fell}
