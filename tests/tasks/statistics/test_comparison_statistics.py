import itertools

import intervals
import numpy as np
import pytest
from racing import sample
from scipy import stats

from rollbook.tasks.statistics.sample import Sample

DRAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "rate": lambda rng, n: (rng.random(n) < 0.5) * 1.0,
    "rare": lambda rng, n: (rng.random(n) < 0.03) * 10.0,
}


def paired_difference(a, b, alpha):
    return sample(b).minus(sample(a), alpha)


def independent_difference(a, b, alpha):
    return Sample(b).minus(Sample(a), alpha)


def at_most_one_in_twenty(calls):
    return np.mean(calls) <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / len(calls))


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize("sizes", [(3, 3), (100, 100), (10, 300)], ids=str)
def test_identical_policies_are_seldom_called_different(draw, sizes):
    rng = np.random.default_rng(0)
    samples = [(draw(rng, sizes[0]), draw(rng, sizes[1])) for _ in range(600)]
    assert at_most_one_in_twenty([independent_difference(a, b, alpha=0.05).sign != 0 for a, b in samples])
    assert at_most_one_in_twenty([paired_difference(a, b[: len(a)], alpha=0.05).sign != 0 for a, b in samples])


def test_intervals_are_scipys_with_the_margin_for_skew():
    rng = np.random.default_rng(1)
    a, b, wide = rng.normal(size=30), rng.normal(1, size=30), rng.normal(0, 5, size=8)
    paired, welch = intervals.of_mean(b - a, 0.9), intervals.of_difference(a, wide, equal_var=False)
    assert paired_difference(a, b, alpha=0.1).ends == pytest.approx(paired)
    assert independent_difference(a, wide, alpha=0.05).ends == pytest.approx(welch)
    narrow = wide / 50
    student = intervals.of_difference(a, narrow)
    assert independent_difference(a, narrow, alpha=0.05).ends == pytest.approx(student)


def test_the_chance_of_improvement_counts_every_pair():
    a, b = np.random.default_rng(2).integers(0, 5, (2, 20)) * 1.0
    expected = np.mean([(y > x) + (y == x) / 2 for x, y in itertools.product(a, b)])
    assert Sample(b).chance_above(Sample(a)) == pytest.approx(expected)
    assert sample(b).chance_above(sample(a)) == pytest.approx(np.mean((b > a) + (b == a) / 2))


@pytest.mark.parametrize("difference", [paired_difference, independent_difference])
def test_a_sample_with_no_spread_is_not_certain(difference):
    assert difference(np.zeros(2), np.ones(2), alpha=0.05).sign == 0
    assert difference(np.zeros(50), np.full(50, 7.0), alpha=0.05).sign == 1
    low, high = difference(np.zeros(50), np.zeros(50), alpha=0.05).ends
    assert low < -0.03 < 0.03 < high
    assert difference(np.zeros(1), np.ones(1), alpha=0.05).ends is None


def test_rounding_is_no_difference():
    assert paired_difference(np.full(64, 0.3), np.full(64, 0.1 + 0.2), alpha=0.05).sign == 0


def test_the_episodes_asked_for_settle_it_four_times_in_five():
    rng = np.random.default_rng(3)
    gaps = stats.zscore(rng.normal(size=100), ddof=1) + 0.12
    needed = 100 + paired_difference(np.zeros(100), gaps, alpha=0.05).more_needed
    settled = stats.ttest_1samp(rng.normal(0.12, size=(needed, 1000)), 0).pvalue < 0.05
    assert settled.mean() == pytest.approx(0.8, abs=0.04)


def test_the_tasks_asked_for_settle_it_where_all_differ_alike():
    def gain(tasks):
        units = np.repeat(np.arange(tasks), 10)
        old, new = (Sample(np.tile(np.arange(10) < wins, tasks) * 1.0, units=units, tasks="sampled") for wins in (6, 5))
        return new.minus(old)

    assert gain(3).sign == 0
    assert gain(3 + gain(3).more_needed).sign == -1


def test_the_runs_asked_for_are_not_inflated_by_a_tiny_sample():
    a = np.array([-1.0, 0, 1])
    needed = 3 + independent_difference(a, a + 1.5, alpha=0.05).more_needed
    first, second = np.random.default_rng(7).normal(size=(2, needed, 1000))
    assert (stats.ttest_ind(first, second + 1.5, equal_var=False).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.07)


def test_episodes_are_matched_by_seed_and_not_by_chance():
    def began(*seeds):
        return Sample(np.array(seeds, float), starts=np.array(seeds))

    gain = began(7, 5, 3).minus(began(5, 9, 7, 1))
    assert (gain.paired, gain.means, gain.counts) == (True, (6, 6), (2, 2))
    assert not began(*range(10)).minus(began(*range(9, 19))).paired
