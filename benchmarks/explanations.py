"""How often `explain` finds a planted cause among 20 parameters, and how often it offers a rule for noise.

`explanations.py [STUDIES [SEED]]`. Every figure is a count, so the machine's load changes none.
"""

import sys
from pathlib import Path

import numpy as np
from harness import Row, report

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from failing import features_in, rules_for

STUDIES = int(sys.argv[1]) if sys.argv[1:] else 200
SEED = int(sys.argv[2]) if sys.argv[2:] else 2026

# Each has its episodes, the parameters of each rule, and the chance of failure from [episode, 20] uniform parameters.
CAUSES = {
    "one parameter in its lowest 3%": (1000, [[4]], lambda x: np.where(x[:, 4] < 0.03, 0.9, 0.003)),
    "a band of one parameter": (1000, [[9]], lambda x: np.where(abs(x[:, 9] - 0.5) < 0.05, 0.8, 0.02)),
    "a corner of two": (2000, [[2, 15]], lambda x: np.where((x[:, 2] > 0.8) & (x[:, 15] < 0.2), 0.7, 0.01)),
    "two separate causes": (2000, [[0], [1]], lambda x: np.where((x[:, 0] < 0.05) | (x[:, 1] > 0.95), 0.7, 0.01)),
    "a rate of 30% against 10%": (2000, [[6]], lambda x: np.where(x[:, 6] > 0.7, 0.3, 0.1)),
    "a strong cause in few episodes": (100, [[3]], lambda x: np.where(x[:, 3] < 0.3, 0.9, 0.05)),
}


def tasks(rng):
    """Tasks that differ in difficulty for no reason that their fields show."""
    task = np.repeat(np.arange(60), 10)
    return rng.random((60, 20))[task], rng.random(600) < rng.beta(0.3, 0.7, 60)[task], task


NOISE = {
    "60 episodes, 30% fail": lambda rng: (rng.random((60, 20)), rng.random(60) < 0.3),
    "300 episodes, 5% fail": lambda rng: (rng.random((300, 20)), rng.random(300) < 0.05),
    "2,000 episodes, 10% fail": lambda rng: (rng.random((2000, 20)), rng.random(2000) < 0.1),
    "60 tasks of 10 tries": tasks,
    "lognormal weights": lambda rng: (rng.random((500, 20)), rng.random(500) < 0.2, None, rng.lognormal(0, 1.5, 500)),
}


def rows():
    rng = np.random.default_rng(SEED)
    for name, (episodes, planted, chance) in CAUSES.items():
        found = []
        for _ in range(STUDIES):
            parameters = rng.random((episodes, 20))
            found.append(features_in(rules_for(parameters, rng.random(episodes) < chance(parameters))))
        is_named = [all(any(set(cause) <= set(rule) for rule in rules) for cause in planted) for rules in found]
        note = f"{np.mean([sorted(rules) == planted for rules in found]):.0%} name nothing else"
        yield Row(f"Finds {name}", f"{STUDIES} studies of {episodes:,}", (np.mean(is_named),), 0.9, None, note)
    for name, draw in NOISE.items():
        offered = [bool(rules_for(*draw(rng))) for _ in range(5 * STUDIES)]
        yield Row(f"Offers a rule for noise: {name}", f"{len(offered):,} studies", (np.mean(offered),), at_most=0.05)


if __name__ == "__main__":
    report(rows)
