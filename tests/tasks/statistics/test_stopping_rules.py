import numpy as np
import pytest
from racing import play, sample
from scipy import stats

from rollbook.tasks.statistics.looks import Looks, _spending_alphas
from rollbook.tasks.statistics.stopping import BEATEN, Precision, Race


def test_random_walks_cross_the_bounds_in_proportion_to_their_length():
    looks, walks = Looks(500), 200_000
    counts = np.array(looks.counts)
    sums = np.random.default_rng(0).normal(0, np.sqrt(np.diff(counts, prepend=0)), (walks, len(counts))).cumsum(axis=1)
    bounds = stats.norm.isf([looks.alpha_at(count, 0.05) / 2 for count in counts]) * np.sqrt(counts)
    crossed = np.logical_or.accumulate(np.abs(sums) > bounds, axis=1).mean(axis=0)
    expected = 0.05 * counts / 500
    assert (np.abs(crossed - expected) < 4 * np.sqrt(expected / walks)).all()


def test_two_looks_agree_with_the_bivariate_normal():
    bounds = stats.norm.isf(np.array(list(_spending_alphas((50, 100), 0.05).values())) / 2)
    inside = stats.multivariate_normal(cov=[[1, 0.5**0.5], [0.5**0.5, 1]]).cdf(bounds, lower_limit=-bounds)
    assert inside == pytest.approx(0.95, abs=1e-4)


@pytest.mark.parametrize("most", [1, 2, 20, 21, 22, 500, 2**32])
def test_any_limit_has_looks_that_end_at_it(most):
    looks = Looks(most)
    assert looks.counts[-1] == most
    assert (np.diff(looks.counts) > 0).all()
    assert all(0 < looks.alpha_at(count, 1e-7) < 1.0001e-7 for count in looks.counts)


def test_absent_episodes_shift_no_pairs_and_change_no_mean():
    rng, holds, widths = np.random.default_rng(2), [], []
    truth = stats.truncnorm(-1.5, np.inf).mean()
    for _ in range(500):
        a, b = rng.normal(size=200) + 0.1 * rng.normal(size=(2, 200))
        b[b < -1.5] = np.nan  # Its mean is then that of a truncated normal.
        low, high = sample(b).minus(sample(a)).ends
        holds.append(low < truth < high)
        widths.append(high - low)
    assert np.mean(holds) > 0.92
    assert np.mean(widths) < 0.6 * 2 * 1.96 * np.sqrt(2 / 200)


def test_a_rare_crash_is_allowed_for_by_a_range_or_by_running_on():
    rng = np.random.default_rng(3)
    studies = [[rng.uniform(-1, 1, 250), 1 - 50.0 * (rng.random(250) < 0.02)] for _ in range(50)]
    for limits in ((-50, 2), None):
        races = [Race([0, 1], Looks(250)) for _ in studies]
        assert (
            sum(
                play(race, v, limits) and BEATEN in race.status.values() for race, v in zip(races, studies, strict=True)
            )
            <= 3
        )


def test_only_a_leader_without_bounds_runs_on():
    returns = np.random.default_rng(4).normal([[0], [5]], size=(2, 1000))
    assert play(Race([0, 1], Looks(1000)), returns) == {0: 20, 1: 212}
    assert play(Race([0, 1], Looks(150)), returns) == {0: 20, 1: 150}
    assert play(Race([0, 1], Looks(1000)), returns > 2.5) == {0: 20, 1: 20}
    assert play(Race([0, 1], Looks(1000)), returns, (-5, 10))[1] < 60


def test_a_beaten_candidate_returns_when_the_leader_falls_and_may_win():
    returns = np.random.default_rng(5).normal([[0], [5]], size=(2, 1000))
    returns[1, 20:] -= 10
    race = Race([0, 1], Looks(1000))
    assert play(race, returns) == {0: 212, 1: 212}
    assert (race.leader, race.outcome, race.beaten_by) == (0, "decided", {1: 0})


def test_twenty_equal_returns_prove_neither_a_tie_nor_a_precise_mean():
    full = np.full(2000, 500.0)
    race = Race([0, 1], Looks(2000), margin=lambda mean: 0.02 * mean)
    assert 100 < play(race, [full, full])[0] < 2000
    assert race.outcome == "tied"
    assert 100 < play(Precision({0: Looks(2000)}, lambda mean: 10), [full])[0] < 2000
