"""Gates on a dataset's metric, and on its gain over another dataset or an earlier version."""

import numpy as np
import pytest
import racers
from racers import payoff, racer
from scipy import stats

import rollbook as rb
from rollbook.tasks.rollout.seeding import reset_seeds


def checks(folder, datasets, *require):
    return rb.run({"store": str(folder / "runs"), "datasets": datasets, "require": list(require)})["require"]


def test_a_gain_is_judged_on_its_whole_interval(folder):
    old, new = np.array([[payoff(seed, skill) for seed in reset_seeds(0, np.arange(100)).tolist()] for skill in (0, 1)])
    low, high = stats.ttest_rel(new, old).confidence_interval()
    percent = 100 / old.mean()
    bounds = [
        ({"at_least": low - 0.1}, True),
        ({"at_least": low + 0.01}, False),
        ({"at_least": f"{(low - 0.1) * percent}%"}, True),
        ({"at_least": f"{(low + 0.01) * percent}%"}, False),
        ({"at_most": high + 0.1}, True),
        ({"at_most": high - 0.01}, False),
    ]
    gates = [{"dataset": "new", "gain_over": "old", "metric": "return"} | bound for bound, _ in bounds]
    found = checks(folder, {"old": racer(0, 100), "new": racer(1, 100)}, *gates)
    assert [check["passed"] for check in found] == [passes for _, passes in bounds]


def test_the_members_of_two_sweeps_are_matched(folder):
    datasets = {name: racer(0, 20) | {"grid": {"s": [1, 2]}, "seed": "{s}"} for name in ("old", "new")}
    found = checks(folder, datasets, {"dataset": "new", "gain_over": "old", "metric": "return", "at_least": 0})
    assert [check["check"] for check in found] == [
        f"new/s={s}: the gain in PERFORMANCE/return over old/s={s} is at least 0" for s in (1, 2)
    ]


def test_more_episodes_of_a_regression_are_not_its_previous_version(folder):
    def gate(skill, episodes, version="previous"):
        wanted = {"dataset": "main", "gain_over": {"version": version}, "metric": "return", "at_least": "-10%"}
        [check] = checks(folder, {"main": racer(skill, episodes)}, wanted)
        return check

    assert "nothing was compared" in gate(0, 40)["warnings"][0]
    for episodes in (40, 40, 50):
        check = gate(-3, episodes)
        assert not check["passed"]
        assert "over main/version=1 " in check["check"]
    assert gate(-2, 40)["passed"]
    assert not gate(-2, 40, version=1)["passed"]


def test_a_plain_gate_takes_any_spelling_and_notes_a_close_call(folder):
    names = ["return", "return_mean", "PERFORMANCE/return", "PERFORMANCE/return_mean"]
    mean = np.mean([payoff(seed, 0) for seed in reset_seeds(0, np.arange(20)).tolist()])
    gates = [{"dataset": "a", "metric": name, "at_least": mean - 0.01} for name in names]
    gates += [{"dataset": "a", "metric": name, "at_least": -9} for name in ("return", "return_min", "luck", "success")]
    found = checks(folder, {"a": racer(0, 20, reports=True, has_success=True)}, *gates)
    assert all(check["passed"] for check in found)
    assert ["crosses the bound" in check["found"] for check in found] == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    ("metric", "steps"), [("retrun", 0), ("PERFORMANCE/return_maen", 0), ("success", 1), ("elephants", 1)]
)
def test_a_misspelt_metric_is_refused_before_any_episode_is_stored(folder, metric, steps):
    racers.STEPS.clear()
    with pytest.raises(rb.InputError, match=f"require.0: a has no '{metric}'"):
        checks(folder, {"a": racer(0)}, {"dataset": "a", "metric": metric, "at_least": 0})
    assert len(racers.STEPS) <= steps
    assert not (folder / "runs").exists()
