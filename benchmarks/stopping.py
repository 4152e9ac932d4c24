"""Error rates and episodes of `stop`, from simulated studies under the rules that jobs use.

`stopping.py [STUDIES [SEED [PART...]]]`. Every figure is a count, so the machine's load changes none.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import peer
from harness import Row, report
from scipy.special import ndtri

from rollbook.pipeline.job.requirements import Bound
from rollbook.tasks.statistics.looks import Looks
from rollbook.tasks.statistics.stopping import BEATEN, TIED, Precision, Race

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from racing import play, sample

STUDIES = int(sys.argv[1]) if sys.argv[1:] else 2000
SEED = int(sys.argv[2]) if sys.argv[2:] else 2026
MOST = 500
RATES = ((0.5, 0.6), (0.5, 0.7), (0.3, 0.6), (0.8, 0.9))


def race(values, anytime=False, limits=None, **options):
    rule = Race(range(len(values)), Looks(len(values[0]), anytime), **options)
    return rule, play(rule, values, limits)


def share(work, happened, note="", *, at_most=None, at_least=None):
    """A rate over studies. Its target allows for two standard errors of sampling."""
    slack = 2 * math.sqrt(0.05 * 0.95 / len(happened))
    targets = at_least and round(at_least - slack, 3), at_most and round(at_most + slack, 3)
    return Row(work, f"{len(happened):,} studies", (float(np.mean(happened)),), *targets, note)


def crashes(rng):
    """A steady policy, and one of the same mean that loses 50 in 2% of its episodes."""
    return rng.uniform(-1, 1, (2, MOST)) + np.array([np.zeros(MOST), 1 - 50 * (rng.random(MOST) < 0.02)])


EQUALS = {
    "rates of 0.5": (lambda rng: 1.0 * (rng.random((2, MOST)) < 0.5), {}),
    "rates of 0.95": (lambda rng: 1.0 * (rng.random((2, MOST)) < 0.95), {}),
    "normal returns": (lambda rng: rng.normal(size=(2, MOST)), {}),
    "lognormal returns": (lambda rng: rng.lognormal(size=(2, MOST)), {}),
    "lognormal against a constant": (lambda rng: [rng.lognormal(size=MOST), np.full(MOST, math.exp(0.5))], {}),
    "2% crashes against none, with a range": (crashes, {"limits": (-50, 2)}),
    "five with normal returns": (lambda rng: rng.normal(size=(5, MOST)), {}),
    "normal returns, anytime, to 5,000": (lambda rng: rng.normal(size=(2, 5000)), {"anytime": True}),
}


def errors(rng):
    def splits(draw, **options):
        return [BEATEN in race(draw(rng), **options)[0].status.values() for _ in range(STUDIES)]

    for name, (draw, options) in EQUALS.items():
        yield share(f"Equal policies split: {name}", splits(draw, **options), at_most=0.05)
    yield share("Equal policies split: 2% crashes against none, with no range", splits(crashes), at_most=0.05)
    apart = (rng.normal([[0], [0.3]], size=(2, 2000)) for _ in range(STUDIES))
    ties = [race(values, margin=lambda mean: 0.3)[0].outcome == TIED for values in apart]
    yield share("Called tied, when a whole margin apart", ties, at_most=0.05)


def successes(rng, rates, correlation):
    """[study, policy, episode], where the two policies' luck in an episode has this latent correlation."""
    shared, own = rng.normal(size=(STUDIES, 1, MOST)), rng.normal(size=(STUDIES, 2, MOST))
    return math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * own < ndtri(rates)[:, None]


def beside_step(rng):
    """Both allow a 5% chance of a false win in each direction. STEP assumes independent outcomes, and gets those."""
    independent = np.array([successes(rng, rates, 0) for rates in RATES])
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "outcomes.npy"), independent)
        try:
            theirs = peer.ask("step", "episodes", path)
        except peer.UnavailableError as error:
            yield Row("Episodes to tell two rates apart", "STEP", note=str(error))
            return
    for rates, outcomes, episodes, decided in zip(RATES, independent, *theirs.values(), strict=True):
        for kind, cases, target in (("independent", outcomes, 1.1), ("shared starts", successes(rng, rates, 0.7), 0.8)):
            races = [race(values, alpha=0.1) for values in cases.astype(float)]
            ours = np.mean([used[0] for _, used in races])
            share_decided = np.mean([BEATEN in rule.status.values() for rule, _ in races])
            note = f"{ours:.0f} and {episodes:.0f} episodes; {share_decided:.0%} and {decided:.0%} decided"
            yield Row(
                f"Episodes for {rates[0]} against {rates[1]}, {kind}", "STEP", (ours / episodes,), None, target, note
            )


def twenty(rng):
    """Normal returns whose means are 0.1 standard deviations apart, with no luck shared."""
    studies, means = max(STUDIES // 2, 1), 0.1 * np.arange(20)[:, None]
    for most in (2000, 500):
        races = [race(rng.normal(means, size=(20, most))) for _ in range(studies)]
        spent = np.mean([sum(used.values()) for _, used in races]) / (20 * most)
        yield Row(f"Episodes in a race of 20, at most {most:,} each", "running all", (spent,), at_most=0.2)
        yield share("That race keeps the best", [rule.status[19] != BEATEN for rule, _ in races], at_least=0.95)


def confirming(rng):
    """Twenty equal checkpoints with a true mean of 100, raced for 50 episodes."""
    seen, holds = [], []
    for _ in range(max(STUDIES // 2, 1)):
        rule, used = race(values := rng.normal(100, 40, (20, 50)))
        seen.append(values[rule.leader][: used[rule.leader]].mean())
        low, high = sample(rng.normal(100, 40, 200)).mean().ends
        holds.append(low <= 100 <= high)
    yield share("Confirmed interval holds", holds, f"in the race, the winner shows {np.mean(seen):.1f}", at_least=0.95)


def precision(rng):
    cases = {
        "a rate of 0.9": (lambda: 1.0 * (rng.random(5000) < 0.9), 0.9, 0.05),
        "normal returns": (lambda: rng.normal(size=5000), 0, 0.2),
        "lognormal returns": (lambda: rng.lognormal(size=5000), math.exp(0.5), 0.4),
    }
    for name, (draw, truth, half_width) in cases.items():
        holds, counts = [], []
        for _ in range(STUDIES):
            rule, values = Precision({0: Looks(5000)}, Bound(half_width).given), draw()
            counts.append(play(rule, [values])[0])
            low, high = rule.mean(0, sample(values[: counts[-1]])).ends
            holds.append(low <= truth <= high)
        yield share(
            f"Interval holds after `half_width`: {name}", holds, f"{np.mean(counts):.0f} episodes", at_least=0.95
        )


def skew(rng):
    """The case whose error rate is nearest to 5%, with five times the studies."""
    draw, _ = EQUALS[name := "lognormal against a constant"]
    splits = [BEATEN in race(draw(rng))[0].status.values() for _ in range(5 * STUDIES)]
    yield share(f"Equal policies split: {name}", splits, at_most=0.05)


def rows():
    for number, part in enumerate((errors, beside_step, twenty, confirming, precision, skew)):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            yield from part(np.random.default_rng([SEED, number]))


if __name__ == "__main__":
    report(rows)
