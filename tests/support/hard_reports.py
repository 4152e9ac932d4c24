"""Studies on which a report could mislead. Each function fills a store in the folder that it is given."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from lotteries import coin, lottery, put

import rollbook as rb

LONG = "resnet50-with-a-very-long-name-{}-and-an-equally-long-tail-v2"
ARMS = ["email", "none", "sms", "push", "<b>call</b>"]


def spread(mean, count=20, scale=1.0):
    """Returns with exactly this mean."""
    return mean + scale * np.linspace(-1, 1, count)


def measured(store, *names, **sections):
    return rb.reprocess({"datasets": {name: lottery(0) for name in names}, **sections}, store=store)


def crowded(folder):
    """15 datasets. The last wins and fails a check, and one of a single episode scores higher still."""
    returns = {f"policy{number}": spread(50 + number) for number in range(11)}
    returns |= {LONG.format("dropout"): spread(70), "exact": spread(80.123456, scale=0.001), "smoke": [500.0]}
    returns[LONG.format("batchnorm")] = spread(89.45)
    for name, own in returns.items():
        put(folder / "runs", name, own)
    gates = [
        {"dataset": name, "metric": "PERFORMANCE/return_mean", "at_most": 85} for name in returns if name != "smoke"
    ]
    measured(folder / "runs", *returns, require=gates)


def swept(folder):
    """Two methods with near names and unequal training, on a second task too, and a grid."""
    short, long = LONG.format("dropout"), LONG.format("batchnorm")
    for name, steps, task in ((short, (0.5, 1.0, 1.5, 2.0), "A"), (long, (1.0, 40.0), "A"), ("solo", (1, 2), "B")):
        for seed in range(3):
            for step in steps:
                ended = np.arange(20) < (20, 19, 12)[seed]
                returns, recipe = spread(step + seed / 10), {"env": {"id": f"{task}-v0"}}
                columns = {"terminated": ended, "truncated": ~ended}
                put(folder / "runs", f"{name}/seed={seed},step={step}", returns, recipe=recipe, **columns)
    for g in (20, 5, 10):
        for wind in (0, 1):
            recipe = {"env": {"id": "C-v0", "kwargs": {"g": g, "wind": wind}}}
            put(folder / "runs", f"robust/g={g},wind={wind}", spread(-g - wind), recipe=recipe)
    metrics = {"success_rate": {"of": "terminated", "single_episode": "last"}}
    measured(folder / "runs", short, long, "solo", "robust", metrics=metrics)


def shop(folder):
    """A one-step log with five targets, of which the last is the best. Its gain is in the US alone."""
    rng, count = np.random.default_rng(0), 6000
    country, arm = rng.choice(["US", "FR"], count), rng.choice(ARMS, count)
    plan = np.where(country == "US", "sms", "email")
    log = {
        "episode": [f"order-{number:04}" for number in rng.permutation(count)],
        "time": (pd.Timestamp("2026-11-02") + pd.to_timedelta(rng.random(count) * 21, unit="D")).floor("s"),
        "country": country,
        "action": arm,
        "reward": rng.normal(1 + 2.0 * (arm == plan) - (arm == "none")),
        "plan": plan,
        "prob": 0.2,
    }
    pd.DataFrame(log).to_csv(folder / "shop.csv", index=False)
    targets = {f"all_{arm}": {"action": arm} for arm in ("none", "push", "email", "sms")}
    launch = {"dataset": "shop", "targets": targets | {"model": {"action_column": "plan"}}, "baseline": "all_email"}
    job = {
        "datasets": {
            "shop": {"source": {"path": str(folder / "shop.csv"), "columns": {"obs": "country", "time": "time"}}}
        },
        "metrics": {"sales": {"of": "reward", "by": {"time": "week"}}},
        "estimates": {
            "launch": launch | {"by": ["country", {"time": "week"}], "estimators": ["tis", "pdis", "snpdis"]}
        },
    }
    rb.run(job, store=folder / "runs")
    return pd.DataFrame(log)


class Tightrope(gymnasium.Env):
    """A step pays 1. One episode in five falls after three steps, and the rest last sixty."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3 if self.np_random.random() < 0.2 else 60
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 1.0, self.left == 0, False, {}


WALKER = """\
import numpy as np
import rollbook as rb

def make():
    return act

def act(obs):
    return rb.Categorical(probs=np.full((len(obs), 2), 0.5))
"""

JOB = """\
store: runs
datasets:
  walker: {env: {factory: "hard_reports:Tightrope"}, policy: "walker:make", episodes: 30}
estimates:
  far: {dataset: walker, target: {factory: "lotteries:coin", kwargs: {p: 0.001}}, estimators: [tis, snpdis]}
require:
  - {dataset: walker, metric: PERFORMANCE/return_mean, at_least: 10}
"""


def broken(folder):
    """A job passes its gate. Then its policy is broken, and it runs again."""
    (folder / "job.yaml").write_text(JOB)
    (folder / "walker.py").write_text(WALKER)
    assert rb.run(folder / "job.yaml").passed
    (folder / "walker.py").write_text(WALKER.replace("return rb.", "raise OSError('no <weights>')  # "))
    with pytest.raises(rb.RollbookError):
        rb.run(folder / "job.yaml")


def saved_coin(path):
    return coin(float(Path(path).read_text()))


def fading_coin(p):
    """The later its checkpoint, the worse."""
    return coin(1 - p)


def race(folder):
    """Three checkpoints. The middle one is the best, and the last falls out early. Also a subset, with a warning."""
    for step, p in {1: 0.8, 2: 0.9, 3: 0.1}.items():
        (folder / f"coin-{step}.txt").write_text(str(p))
    policy = {"factory": "hard_reports:saved_coin", "kwargs": {"path": str(folder / "coin-{step}.txt")}}
    datasets = {
        "coin": lottery(0, policy=policy, episodes=400),
        "plain": lottery(0.5, episodes=20, max_steps=4),
        "dry": {"subset": "plain", "where": {"info.weather": ["dry", "foggy"]}},
    }
    rule = {"datasets": "coin", "until": "best", "confirm": 20}
    gates = [{"dataset": "dry", "metric": f"{name}_mean", "at_least": -9} for name in ("return", "length")]
    return rb.run({"datasets": datasets, "stop": {"pick": rule}, "require": gates}, store=folder / "runs")


def losing(folder):
    """Three targets and a baseline, in a log of many countries. The last eight are too small to estimate.

    `model` is the best overall, and loses in ZA. `bold` beats the baseline in FR, where both lose to the behavior.
    """
    rng, count = np.random.default_rng(1), 12_000
    rare = [f"A{letter}" for letter in "BCDEFGHI"]
    country = rng.choice(["US", "DE", "FR", "ZA", *rare], count, p=[0.248] * 4 + [0.001] * 8)
    arm = rng.choice(["email", "sms", "push"], count)
    pays = {"US": (0, 3, 1), "DE": (0, 3, 1), "FR": (0, 4, 0.6), "ZA": (1, 0, 2)}
    means = [pays.get(own, (0, 0, 0))[("email", "sms", "push").index(a)] for own, a in zip(country, arm, strict=True)]
    log = pd.DataFrame({"country": country, "action": arm, "reward": rng.normal(means), "prob": 1 / 3})
    log.to_csv(folder / "log.csv", index=False)
    targets = {"old": {"action": "email"}, "bold": {"action": "push"}, "model": {"action": "sms"}}
    job = {
        "datasets": {"shop": {"source": {"path": str(folder / "log.csv"), "columns": {"obs": "country"}}}},
        "estimates": {
            "launch": {
                "dataset": "shop",
                "targets": targets,
                "baseline": "old",
                "by": "country",
                "estimators": "snpdis",
            }
        },
        "require": [{"estimate": "launch/model", "gain_over": "old", "at_least": 0, "segments": "all"}],
    }
    rb.run(job, store=folder / "runs")
    return log


class Breezy(gymnasium.Env):
    """One step, which pays the action less the tilt. A strong tilt with the wind costs more, and one cell crashes."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, tilt, wind):
        self.tilt, self.wind = tilt, wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if (self.tilt, self.wind) == (0.25, -1):
            raise OSError("the <mast> snapped")
        return 0, action - self.tilt - 50 * (self.tilt * self.wind > 1) + self.np_random.normal(0, 0.1), True, False, {}


def cube(folder):
    """A grid of three keys, in no order: two policies in each of eight settings, of which one fails."""
    grid = {"tilt": [10, 0.5, 0.25, 2], "p": [0.9, 0.1], "wind": [1, -1]}
    env = {"factory": "hard_reports:Breezy", "kwargs": {"tilt": "{tilt}", "wind": "{wind}"}}
    with pytest.raises(rb.RollbookError, match="snapped"):
        rb.run({"datasets": {"sail": lottery("{p}", env=env, grid=grid, episodes=20)}}, store=folder / "runs")


def three(folder):
    """The manual's example: three policies in CartPole, and two estimates."""
    for file in ("job.yaml", "policies.py"):
        text = (Path(__file__).parents[2] / "examples" / "reports" / file).read_text()
        (folder / file).write_text(text.replace("episodes: 1000", "episodes: 100"))
    rb.run(folder / "job.yaml")
