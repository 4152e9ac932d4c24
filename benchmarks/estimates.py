"""Importance sampling beside only reading and scoring, and the cost and error of the default fits."""

import tempfile
from functools import partial

import numpy as np
from accuracy import known_tasks, pole_episodes, pole_policy
from harness import Row, cpu_seconds, race, report

import rollbook as rb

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
    return Row(work, "only reading and scoring", ratios, at_least=0.333, note=f"steps: {note}")


def bandit_row(store):
    shop = known_tasks.clicks()
    data = known_tasks.stored(shop.sample(shop.optimal(1.0), 600_000, 0), store, 100_000)
    _, seconds = timed(data, known_tasks.TablePolicy(shop.optimal(0.5)))
    return Row("All seven on 600,000 one-step episodes", "one CPU second", (seconds,), note="34 actions")


def network_rows(store):
    data = known_tasks.stored(pole_episodes(1.0, 2000, 0), store)
    timed(data, "random", estimators="dm", q_model={"n_iters": 1})  # Imports are not the work.
    for gain, truth, allowed in NEAR_AND_FAR:
        result, seconds = timed(data, pole_policy(gain), estimators="dm")
        work = f"Neural DM, 2,000 CartPole episodes, target gain {gain:g}"
        yield Row(work, "one CPU second", (seconds,), at_most=15)
        error = abs(result["dm"]["v_target"] / truth - 1)
        yield Row("Its error", "the on-policy value", (error,), at_most=allowed, note=f"{result['dm']['v_target']:.2f}")


def rows():
    with tempfile.TemporaryDirectory() as store:
        yield weighting_row(store)
        yield bandit_row(store)
        yield from network_rows(store)


if __name__ == "__main__":
    report(rows)
