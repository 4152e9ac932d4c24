from dataclasses import replace

import numpy as np
import pytest

from rollbook.tasks.reducers.multi_episode import from_values, statistic
from rollbook.tasks.statistics.sample import Sample

DRAWS = {
    "skewed": lambda rng, count: -rng.gamma(2, size=count),
    "capped": lambda rng, count: np.minimum(rng.normal(90, 20, count), 100),
    "rate": lambda rng, count: 1.0 * (rng.random(count) < 0.8),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize(("how", "better"), [("p10", None), ("iqm", None), ("cvar20", None), ("cvar20", "lower")])
def test_intervals_hold_the_value_of_the_whole_distribution(draw, how, better):
    rng = np.random.default_rng(0)
    truth = from_values(how, better)(draw(rng, 200_000), None)
    low, high = np.array([statistic(how, better)(Sample(draw(rng, 80)), 0.05).ends for _ in range(100)]).T
    assert np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9)) >= 0.9
    assert np.isfinite(high - low).all()


@pytest.mark.parametrize("how", ["median", "iqm", "cvar20"])
def test_copies_within_a_unit_narrow_nothing(how):
    own = Sample(np.random.default_rng(1).normal(size=100))
    copied = replace(own, values=np.repeat(own.values, 10), units=np.repeat(np.arange(100), 10))
    assert np.ptp(statistic(how)(copied, 0.05).ends) == pytest.approx(np.ptp(statistic(how)(own, 0.05).ends), rel=0.15)
