import numpy as np
import pytest
from scipy import stats
from task_suites import STATISTICS, Suite, plain_statistics, study

from rollbook.tasks.statistics import comparison_across_tasks as across
from rollbook.tasks.statistics.sample import Sample


def method(scores, fixed=False):
    return Suite().method(scores, fixed)


@pytest.mark.parametrize(("tasks", "runs"), [(2, 3), (7, 3), (10, 1), (26, 5)])
def test_values_equal_rliables(tasks, runs):
    from rliable import metrics

    a, b = np.random.default_rng(tasks).lognormal(size=(2, tasks, runs)).round(1)  # Rounded, so that some tie.
    peers = metrics.aggregate_mean, metrics.aggregate_median, metrics.aggregate_iqm, metrics.aggregate_optimality_gap
    assert [method(a).estimate(name, 0.05).value for name in STATISTICS] == pytest.approx([peer(a.T) for peer in peers])
    chance = 0.5 + method(b).minus(method(a), across.IMPROVEMENT, 0.05).value
    assert chance == pytest.approx(metrics.probability_of_improvement(b.T, a.T))


def test_tasks_weigh_alike_however_many_runs_they_have():
    scores = np.random.default_rng(4).normal(size=(3, 4))
    doubled = method([np.tile(scores[0], 2), *scores[1:]])
    assert [doubled.estimate(name, 0.05).value for name in STATISTICS] == pytest.approx(plain_statistics(scores))


def test_two_policies_get_the_paired_t_interval_over_tasks():
    a = np.linspace(0.3, 0.7, 10)
    b = a + np.linspace(-0.05, 0.25, 10)
    gain = method(b[:, None]).minus(method(a[:, None]), across.MEAN, 0.05)
    assert gain.ends == pytest.approx(tuple(stats.ttest_rel(b, a).confidence_interval()))


@pytest.mark.parametrize("fixed", [False, True])
def test_a_run_that_is_lucky_on_every_task_counts_once(fixed):
    held, verdicts = study(Suite(fit=0.1, luck=0.1, shared=1), np.random.default_rng(5), 12, 4, fixed, 80)
    assert held.min() > 0.86
    assert verdicts.max() < 0.14


@pytest.mark.parametrize("statistic", [across.MEAN, across.INTERQUARTILE_MEAN, across.IMPROVEMENT])
@pytest.mark.parametrize("fixed", [False, True])
def test_a_clear_gain_is_found(statistic, fixed):
    rng, suite = np.random.default_rng(6), Suite()
    a, b = suite.levels(rng, 12)
    assert (
        method(suite.scores(rng, b + 1.5, 5), fixed).minus(method(suite.scores(rng, a, 5), fixed), statistic, 0.05).sign
        == 1
    )


def test_two_runs_that_are_wholly_apart_prove_nothing():
    a = np.array([[0.0, 1.0], [0.0, 1.0]])
    assert method(a + 2).minus(method(a), across.IMPROVEMENT, 0.05).sign == 0


def test_a_gain_that_missing_outcomes_could_undo_has_no_sign():
    def rates(wins, lost):
        values = (np.r_[np.ones(wins + task % 3), np.zeros(10 - wins - task % 3)] for task in range(12))
        return across.TaskScores({str(k): Sample.of_runs([Sample(own, unstored=lost)]) for k, own in enumerate(values)})

    assert rates(8, 0).minus(rates(1, 0), across.MEAN, 0.05).sign == 1
    assert rates(8, 30).minus(rates(1, 0), across.MEAN, 0.05).hangs_on_missing
