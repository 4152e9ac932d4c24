"""The members of a sweep begin from the same seeds, and so may share their luck."""

import numpy as np
import pytest

from rollbook.tasks.statistics.comparison_across_tasks import MEAN, TaskScores
from rollbook.tasks.statistics.sample import Sample


def scores(values, *, have_seeds=True):
    """From [task, run, episode] values."""
    starts = np.arange(values.shape[2]) if have_seeds else None
    runs = {str(task): [Sample(run, starts=starts) for run in own] for task, own in enumerate(values)}
    return TaskScores({task: Sample.of_runs(own) for task, own in runs.items()})


def holds(found, truth):
    return found.ends[0] <= truth <= found.ends[1]


@pytest.mark.parametrize("shape", [(12, 1, 30), (4, 6, 30)], ids=["sampled tasks", "fixed tasks"])
def test_intervals_hold_where_a_seed_is_lucky_on_every_task(shape):
    random, held = np.random.default_rng(0), []
    for _ in range(100):
        a, b = (random.normal(size=shape[2]) + random.normal(size=shape) for _ in range(2))
        naive = scores(a, have_seeds=False).estimate(MEAN, 0.05)
        found = naive, scores(a).estimate(MEAN, 0.05), scores(b).minus(scores(a), MEAN, 0.05)
        held.append([holds(each, 0) for each in found])
    naive, mean, gain = np.mean(held, axis=0)
    assert naive < 0.8
    assert min(mean, gain) >= 0.9


def test_luck_that_both_methods_share_does_not_widen_their_difference():
    random = np.random.default_rng(0)
    luck = random.normal(size=30)
    a, b = (luck + random.normal(size=(12, 1, 30)) for _ in range(2))
    plain = scores(b, have_seeds=False).minus(scores(a, have_seeds=False), MEAN, 0.05)
    assert scores(b).minus(scores(a), MEAN, 0.05) == plain


def test_intervals_hold_where_a_seed_is_lucky_for_every_training_run():
    random, held = np.random.default_rng(1), []
    for _ in range(200):
        a, b = (random.normal(size=20) + 0.5 * random.normal(size=(1, 5, 20)) for _ in range(2))
        naive, old, new = (each.by_task["0"] for each in (scores(a, have_seeds=False), scores(a), scores(b)))
        held.append([holds(each, 0) for each in (naive.mean(), old.mean(), new.minus(old))])
    naive, mean, gain = np.mean(held, axis=0)
    assert naive < 0.6
    assert min(mean, gain) >= 0.93


def test_luck_that_all_runs_of_two_methods_share_does_not_widen_their_difference():
    random = np.random.default_rng(2)
    a, b = random.normal(size=20) + 0.5 * random.normal(size=(2, 1, 5, 20))
    plain = scores(b, have_seeds=False).by_task["0"].minus(scores(a, have_seeds=False).by_task["0"])
    assert scores(b).by_task["0"].minus(scores(a).by_task["0"]).ends == plain.ends
