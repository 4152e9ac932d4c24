"""How often gates and races decide wrongly, and how often sound ones decide at all.

`gates.py [RUNS [SEED]]` gives drawn outcomes to the code that judges jobs. Every figure is a count, so the machine's
load changes none.
"""

import sys
from pathlib import Path

import numpy as np
from harness import Row, report

from rollbook.pipeline.decide.verdicts import Measurement
from rollbook.pipeline.job.requirements import Requirement
from rollbook.tasks.reducers.multi_episode import statistic
from rollbook.tasks.statistics.intervals import anytime_alpha
from rollbook.tasks.statistics.looks import Looks
from rollbook.tasks.statistics.stopping import DECIDED, Race

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from racing import play, sample

RUNS = int(sys.argv[1]) if sys.argv[1:] else 200
SEED = int(sys.argv[2]) if sys.argv[2:] else 2027


def gate(values, how="mean", better=None, alpha=0.05, **asked):
    interval = sample(values).at_worst(lambda own: statistic(how, better)(own, alpha))
    return Measurement(interval, "").verdict(Requirement(dataset="a", metric="b", **asked).bounds, by_value=False)[0]


def regression(old, new):
    gain = sample(new).minus(sample(old))
    bounds = Requirement(dataset="new", metric="return", gain_over="old", at_least="-2%").bounds
    return Measurement(gain, "", gain.means[0]).verdict(bounds, by_value=False)[0]


def race(values, *, anytime=False):
    """The winner's place if there is one, and the episodes that it took in all."""
    rule = Race(range(len(values)), Looks(len(values[0]), anytime))
    used = play(rule, values)
    return rule.leader if rule.outcome == DECIDED else None, sum(used.values())


def lost_when_hard(rng, episodes, share):
    ease = rng.random(episodes)
    old, new = 100 * ease + rng.normal(size=(2, episodes))
    return old, np.where(ease < share, np.nan, 0.9 * new)


def alike_but_for_crashes(rng):
    old = rng.uniform(80, 120, 50)
    return old, np.where(rng.random(50) < 0.02, -200, old)


def equals_with_crashes(rng):
    return rng.uniform(-1, 1, (2, 400)) + np.array([np.zeros(400), 1 - 50 * (rng.random(400) < 0.02)])


def daily_gate(rng):
    values = rng.normal(size=6000)
    alphas = {count: anytime_alpha(0.05, count) for count in range(100, 6001, 100)} | {100: 0.05}
    return any(gate(values[:count], alpha=alpha, at_least=0) for count, alpha in alphas.items())


def raised_race(rng):
    values = rng.normal(size=(2, 800))
    return any(race(values[:, :most], anytime=most > 100)[0] is not None for most in (100, 200, 400, 800))


def told_apart(rng):
    winner, episodes = race(rng.normal([[0], [1]], size=(2, 1000)))
    return winner == 1 and episodes <= 300


def clear_rate(rate, episodes):
    bound = rate - 3 * np.sqrt(rate * (1 - rate) / episodes)
    return lambda rng: gate(rng.random(episodes) < rate, at_least=bound)


def clear_mean(episodes):
    return lambda rng: gate(rng.normal(size=episodes), at_least=-3 / np.sqrt(episodes))


WRONG = {
    "A policy 10% worse fails on its hardest 40% of starts, in a gate": lambda rng: regression(
        *lost_when_hard(rng, 300, 0.4)
    ),
    "The same on 60% of starts, in a race": lambda rng: race(lost_when_hard(rng, 100, 0.6))[0] == 1,
    "A rate of 0.85 is held to 0.9, on 30 episodes": lambda rng: gate(rng.random(30) < 0.85, at_least=0.9),
    "A p99 of 10.2 is held to 8, on 100": lambda rng: gate(rng.lognormal(size=100), "p99", at_most=8),
    "The same on 500": lambda rng: gate(rng.lognormal(size=500), "p99", at_most=8),
    "A cvar5 of -4 is held to -3.5, on 60": lambda rng: gate(-rng.exponential(size=60), "cvar5", at_least=-3.5),
    "A cost's cvar10 of 3.3 is held to 3.3, on 100": lambda rng: gate(
        rng.exponential(size=100), "cvar10", "lower", at_most=3.3
    ),
    "A policy acts as the old one but for crashes in 2%, on 50": lambda rng: regression(*alike_but_for_crashes(rng)),
    "A return of 100, or 0 in 3%, is held to 98, on 30": lambda rng: gate(100 * (rng.random(30) > 0.03), at_least=98),
    "A race of equals, of which one crashes in 2%": lambda rng: race(equals_with_crashes(rng))[0] is not None,
    "A gate at the true mean looks on each of 60 days": daily_gate,
    "A race of equals has its limit raised three times": raised_race,
}
RIGHT = {
    **{f"A rate of {rate} is 3 standard errors clear, on 100": clear_rate(rate, 100) for rate in (0.5, 0.8, 0.9)},
    **{f"A normal mean is 3 standard errors clear, on {count}": clear_mean(count) for count in (30, 100)},
    "Returns 1 standard deviation apart are told apart within 300 episodes": told_apart,
}


def rows():
    rng = np.random.default_rng(SEED)
    for name, is_wrong in WRONG.items():
        yield Row(name, f"wrong, in {RUNS} runs", (np.mean([is_wrong(rng) for _ in range(RUNS)]),), at_most=0.08)
    for name, is_right in RIGHT.items():
        yield Row(name, f"decided, in {RUNS} runs", (np.mean([is_right(rng) for _ in range(RUNS)]),), at_least=0.8)


if __name__ == "__main__":
    report(rows)
