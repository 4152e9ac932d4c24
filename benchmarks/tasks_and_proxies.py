"""How often intervals hold for lists of tasks and with a proxy, and how many trials a proxy saves.

`tasks_and_proxies.py [RUNS [SEED]]` gives drawn outcomes to `Sample`. The machine's load changes no figure.
"""

import sys
from itertools import product

import numpy as np
from harness import Row, report
from scipy.special import expit, ndtr

from rollbook.tasks.statistics.groups import hashed_keys
from rollbook.tasks.statistics.passes import Pass
from rollbook.tasks.statistics.proxies import Proxy, looks_picked
from rollbook.tasks.statistics.sample import Sample

RUNS = int(sys.argv[1]) if sys.argv[1:] else 1000
SEED = int(sys.argv[2]) if sys.argv[2:] else 2027
CHEAP = 20  # Simulated episodes for each trial.

# From a task's ease, which is standard normal, and a policy's skill: the task's true mean, and then one try of it.
SUITES = {
    "rates around a half": (lambda ease, skill: expit(ease + skill), "rate"),
    "rates near 0.9": (lambda ease, skill: expit(2.8 + 1.2 * ease + skill), "rate"),
    "tasks that are mostly always or never solved": (lambda ease, skill: expit(1 + 5 * ease + skill), "rate"),
    "normal returns": (lambda ease, skill: 100 + 30 * ease + skill * (10 + 4 * ease), "return"),
    "returns of unlike scales": (lambda ease, skill: np.exp(0.6 * ease + 0.2 * skill), "return"),
}

# From a scene's ease and two sources of luck: the simulator's value, which is biased, and the real one.
TRIALS = {
    "returns, correlation 0.8": lambda ease, luck, _: (7 + 3 * ease, 0.8 * ease + 0.6 * luck),
    "returns, a bent relation": lambda ease, luck, other: (np.tanh(ease) + 0.2 * other, ease + 0.5 * luck),
    "skewed returns": lambda ease, luck, _: (np.exp(0.7 * ease + 0.4), np.exp(0.7 * ease + 0.4 * luck)),
    "rates, an optimistic simulator": lambda ease, luck, _: (ease > -0.4, ease + 0.2 * luck > -0.2),
    "rates, with a simulated rate for each scene": lambda ease, luck, _: (ndtr(3 * ease + 1), ease + 0.3 * luck > 0),
    "rates near 0.9": lambda ease, luck, _: (ease > -1.6, ease + 0.3 * luck > -1.35),
    "a useless proxy": lambda ease, luck, _: (ease, luck),
}


def holds(interval, truth):
    return interval.ends[0] <= truth <= interval.ends[1]


def tried(rng, means, kind, tries, mode):
    shape = tries, len(means)
    values = rng.random(shape) < means if kind == "rate" else means * rng.normal(1, 0.3, shape)
    tasks = hashed_keys(np.tile(np.arange(len(means)), tries))
    return Sample(values.ravel().astype(float), units=tasks, tasks=mode)


def suite_study(rng, mean_of, kind, tasks, tries, mode):
    """Whether the mean's, the gain's and the passes' intervals hold, and whether equals get a verdict."""
    everything = rng.normal(size=1_000_000)
    overall = truths(mean_of, everything)
    for _ in range(RUNS):
        ease = rng.normal(size=tasks)
        mean, gain, any_of, all_of = overall if mode == "sampled" else truths(mean_of, ease)
        a, twin, b = (tried(rng, mean_of(ease, skill), kind, tries, mode) for skill in (0, 0, 1))
        passes = [
            holds(Pass(3, needs_all)(a, 0.05), truth)
            for needs_all, truth in enumerate((any_of, all_of))
            if kind == "rate"
        ]
        yield holds(a.mean(), mean), holds(b.minus(a), gain), *(passes or [True, True]), twin.minus(a).sign != 0


def truths(mean_of, ease):
    means = mean_of(ease, 0)
    return means.mean(), (mean_of(ease, 1) - means).mean(), 1 - ((1 - means) ** 3).mean(), (means**3).mean()


def proxy_study(rng, draw, count):
    """Whether the interval holds, its width and the plain one's, and whether a random draw was taken for picked."""
    truth = draw(*rng.normal(size=(3, 4_000_000)))[1].mean()
    for _ in range(RUNS):
        cheap, real = (np.asarray(values, float) for values in draw(*rng.normal(size=(3, CHEAP * count))))
        proxy = Proxy(cheap[:count], cheap.mean(), cheap.std(ddof=1) / np.sqrt(len(cheap)))
        adjusted, plain = Sample(real[:count], proxy=proxy).mean(), Sample(real[:count]).mean()
        is_alarm = looks_picked(cheap[:count], np.arange(count), cheap)
        yield holds(adjusted, truth), np.ptp(adjusted.ends), np.ptp(plain.ends), is_alarm


def rows():
    rng = np.random.default_rng(SEED)
    for (name, suite), mode, (tasks, tries) in product(
        SUITES.items(), ("sampled", "fixed"), ((10, 4), (10, 20), (50, 8))
    ):
        mean, gain, any_of, all_of, verdicts = np.mean(list(suite_study(rng, *suite, tasks, tries, mode)), axis=0)
        work = f"{name}, {tasks} {mode} tasks of {tries} tries"
        note = f"mean {mean:.3f}, gain {gain:.3f}" + f", pass@3 {any_of:.3f}, pass^3 {all_of:.3f}" * (
            suite[1] == "rate"
        )
        yield Row(work, "the lowest share that holds", (min(mean, gain, any_of, all_of),), at_least=0.93, note=note)
        yield Row(work, "verdicts between equals", (verdicts,), at_most=0.06)
    for (name, draw), count in product(TRIALS.items(), (30, 100, 1000)):
        held, width, plain_width, alarms = np.mean(list(proxy_study(rng, draw, count)), axis=0)
        work, target = f"{name}, {count} trials", {"returns, correlation 0.8": 2, "a useless proxy": 0.95}.get(name)
        yield Row(work, "the share that holds", (held,), at_least=0.93, note=f"taken for picked: {alarms:.3f}")
        yield Row(work, "times fewer trials than plain", ((plain_width / width) ** 2,), at_least=target)


if __name__ == "__main__":
    report(rows)
