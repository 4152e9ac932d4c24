"""How often a sound log gets a doubt from its import.

python benchmarks/sound_logs.py [RUNS] [NAME ...]
"""

import sys
import tempfile
import warnings
from collections import Counter

import numpy as np
import pandas as pd

import rollbook as rb
from rollbook.pipeline.data.dataset import unwrap

UNIFORM = {"behavior": "uniform"}


def day(number, step="s"):
    return (pd.Timestamp("2026-10-01") + pd.to_timedelta(number, "D")).floor(step)


def experiment(random):
    """From 200 to 20,000 rows, over an hour to a month, with rewards from rare to common."""
    rows, days = int(10 ** random.uniform(2.3, 4.3)), 10 ** random.uniform(-1.4, 1.5)
    log = {"request_id": np.arange(rows), "user_id": random.integers(rows * random.choice([0.1, 1, 30]), size=rows)}
    log["time"] = day(np.sort(random.uniform(0, days, rows)), random.choice(["D", "min", "s", "ms"]))
    log["country"] = random.choice(["US", "DE", "NO", "JP"], rows, p=[0.6, 0.2, 0.15, 0.05])
    log["action"] = random.integers(random.integers(2, 6), size=rows)
    return pd.DataFrame(log | {"reward": random.binomial(1, random.choice([0.02, 0.2, 0.5]), rows)})


def no_row_id(random):
    return experiment(random).drop(columns="request_id"), UNIFORM


def only_times(random):
    return experiment(random).drop(columns=["request_id", "user_id"]), UNIFORM


def uneven_shares(random):
    log = experiment(random)
    shares = {0: 0.9, 1: 0.09, 2: 0.01}
    return log.assign(action=random.choice(3, len(log), p=list(shares.values()))), {"behavior": shares}


def by_user(random):
    log = experiment(random)
    return log.assign(action=random.integers(2, size=log.user_id.max() + 1)[log.user_id]), UNIFORM


def by_user_with_no_row_id(random):
    return by_user(random)[0].drop(columns="request_id"), UNIFORM


def switchback(random):
    """A draw every two hours, for at least three days."""
    log = pd.concat([experiment(random) for _ in range(4)], ignore_index=True)
    days = np.sort(random.uniform(0, len(log) / 240, len(log)))
    action = random.integers(2, size=len(log))[(days * 12).astype(int)]
    return log.assign(request_id=log.index, time=day(days), action=action), UNIFORM


def sessions(random):
    """Visits of a few minutes over a week, with no flags."""
    log = experiment(random)
    visit = np.cumsum(random.random(len(log)) < 0.2)
    start = random.uniform(0, 7, visit.max() + 1)[visit]
    pauses = pd.Series(random.exponential(60, len(log)) + 1).groupby(visit).cumsum().to_numpy()
    log = log.assign(episode=visit, user_id=visit // 2, time=day(start + pauses / 86_400))
    return log[log.time < day(7)], UNIFORM


def late_orders(random):
    log = experiment(random)
    days = random.uniform(0, 30, len(log))
    paid = days + random.exponential(random.choice([0.01, 0.3, 2]), len(log))
    orders = pd.DataFrame({"request_id": log.request_id, "time": day(paid), "reward": 1})[
        (log.reward > 0) & (paid < 30)
    ]
    orders.to_csv(path := f"{FOLDER.name}/orders.csv", index=False)
    return log.assign(time=day(days)).drop(columns="reward"), {"rewards": {"path": path, "key": "request_id"}}


FOLDER = tempfile.TemporaryDirectory()
KINDS = (no_row_id, only_times, uneven_shares, by_user, by_user_with_no_row_id, switchback, sessions, late_orders)
LOGS = {"experiment": lambda random: (experiment(random), UNIFORM)} | {kind.__name__: kind for kind in KINDS}


def doubts(name, seed):
    log, source = LOGS[name](np.random.default_rng([seed, list(LOGS).index(name)]))
    with tempfile.TemporaryDirectory() as store, warnings.catch_warnings(action="ignore", category=rb.RollbookWarning):
        return [
            doubt.code for doubt in unwrap(rb.from_dataframe(log, store=store, threads=1, **source))[1].layout.doubts
        ]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    print("| Log | Runs | With a doubt | Which |\n|---|---|---|---|")
    for name in sys.argv[2:] or LOGS:
        found = [doubts(name, seed) for seed in range(runs)]
        codes = ", ".join(f"{code}: {count}" for code, count in Counter(c for own in found for c in own).items())
        print(f"| {name} | {runs} | {sum(map(bool, found))} | {codes} |", flush=True)
