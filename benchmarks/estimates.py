"""Importance sampling beside only reading and scoring, and the cost and error of the default fits."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import hard_logs, known_tasks, pole_episodes, pole_policy
from harness import Row, cpu_seconds, race, report

import rollbook as rb
from rollbook.storage.spaces import box, discrete

NEAR_AND_FAR = ((2.0, 74.88, 0.05), (4.0, 94.90, 0.10))  # Gain, the mean of its rollouts, and the error allowed.


def weigh(data):
    rb.estimate(data, pole_policy(1.25), estimators=["tis", "pdis", "sntis", "snpdis"], threads=1)
    return data.steps


def read_and_score(data):
    policy = pole_policy(1.25)
    for batch in data.batches(["obs", "action", "reward", "log_prob"]):
        logits = policy(batch["obs"]).logits
        np.take_along_axis(logits, batch["action"][:, None], axis=1)[:, 0] - np.logaddexp(*logits.T)
    return data.steps


def timed(data, target, **options):
    began = cpu_seconds()
    return rb.estimate(data, target, threads=1, **options), cpu_seconds() - began


def weighting_row(store):
    data = rb.rollout("CartPole-v1", pole_policy(1.0), episodes=40_000, vectorization="native", store=store)
    weigh(data)  # Imports are not the work.
    ratios, note = race(partial(weigh, data), partial(read_and_score, data))
    work = "Four importance-sampling estimators with intervals, from disk"
    return Row(work, "only reading and scoring", ratios, at_least=0.6, note=f"steps: {note}")


def bandit_row(store):
    shop = known_tasks.clicks()
    data = known_tasks.stored(shop.sample(shop.optimal(1.0), 600_000, 0), store, 100_000)
    _, seconds = timed(data, known_tasks.TablePolicy(shop.optimal(0.5)))
    return Row("All seven on 600,000 one-step episodes", "one CPU second", (seconds,), note="34 actions")


def unit_row(store, rows=1_000_000):
    """A sound log with ids, a country and a time, so that every test for a unit is made and none finds one."""
    rng = np.random.default_rng(0)
    log = hard_logs.clicks(rng, rows).rows.assign(
        request_id=np.arange(rows),
        user_id=rng.integers(rows // 10, size=rows),
        country=rng.choice(["DE", "FR", "US"], rows),
        time=pd.Timestamp("2026-01-01") + pd.to_timedelta(np.sort(rng.integers(10**6, size=rows)), "s"),
    )
    data = rb.from_dataframe(log, store=store, name="sound")
    timed(data, "random", unit=False)  # Imports are not the work.
    ratios = []
    for action in range(3):
        shutil.rmtree(Path(store) / "derived")
        timed(data, {"action": 3}, unit=False, estimators="pdis")  # Nor is the search for repeated episodes.
        ratios.append(timed(data, {"action": action})[1] / timed(data, {"action": action}, unit=False, seed=1)[1])
    return Row("All seven on a million rows, with the search for a unit", "without it", tuple(ratios), at_most=1.2)


def network_rows(store):
    data = known_tasks.stored(pole_episodes(1.0, 2000, 0), store)
    timed(data, "random", estimators="dm", q_model={"n_iters": 1})  # Imports are not the work.
    for gain, truth, allowed in NEAR_AND_FAR:
        result, seconds = timed(data, pole_policy(gain), estimators="dm")
        work = f"Neural DM, 2,000 CartPole episodes, target gain {gain:g}"
        yield Row(work, "one CPU second", (seconds,), at_most=15)
        error = abs(result["dm"]["v_target"] / truth - 1)
        yield Row("Its error", "the on-policy value", (error,), at_most=allowed, note=f"{result['dm']['v_target']:.2f}")


def image_log(steps=20, episodes=200):
    """A walk on a line of ten places, seen as a bright patch in a noisy picture. Returns it with a target's value."""
    rng = np.random.default_rng(0)
    log = hard_logs.ladder(rng, 0.65, episodes, steps)
    pictures = rng.integers(60, size=(len(log.rows), 32, 32, 3), dtype=np.uint8)
    for place in range(10):
        pictures[log.rows["obs"] == place, 14:18, 3 * place : 3 * place + 4] += 180
    columns = {"obs": pictures, "log_prob": np.log(log.rows["prob"].to_numpy())}
    columns |= {name: log.rows[name].to_numpy() for name in ("action", "reward")}
    columns |= {"length": np.full(episodes, steps), "terminated": np.zeros(episodes, bool)}
    spaces = {"obs": box((32, 32, 3), np.uint8, 0, 255), "action": discrete(2)}
    return rb.Batch(columns | {"truncated": ~columns["terminated"]}, spaces=spaces), log.truth


def image_row(store):
    batch, truth = image_log()
    data = known_tasks.stored(batch, store)
    result, seconds = timed(data, lambda obs: rb.Categorical(probs=np.tile([0.35, 0.65], (len(obs), 1))), gamma=1)
    note = f"dm {result['dm']['v_target']:.2f} and sndr {result['sndr']['v_target']:.2f}, for {truth:.2f}"
    return Row("All seven on 4,000 steps of 32x32 images", "one CPU second", (seconds,), at_most=15, note=note)


def rows():
    with tempfile.TemporaryDirectory() as store:
        yield weighting_row(store)
        yield bandit_row(store)
        yield unit_row(store)
        yield image_row(store)
        yield from network_rows(store)


if __name__ == "__main__":
    report(rows)
