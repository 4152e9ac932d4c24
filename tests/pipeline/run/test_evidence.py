"""No gate passes and no race is won on evidence that cannot bear it."""

import fooling
import numpy as np
import pytest
from fooling import both, chance, cost, fails_when_hard, gate, nan_when_hard, normal, race, regression, run
from scipy import stats

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


@pytest.mark.parametrize(("pay", "keys"), [(nan_when_hard, {}), (fails_when_hard, {"on_error": "record"})])
def test_a_worse_policy_gains_nothing_by_losing_its_hardest_episodes(folder, pay, keys):
    asked = {"dataset": "new", "metric": "return"}
    require = [asked | {"gain_over": "old", "at_least": "-2%"}, asked | {"at_least": 50}]
    require += [gate | {"judge": "value"} for gate in require]
    for outcome in run(both(pay, 0, 100, **keys) | {"require": require}, "runs")["require"]:
        assert not outcome["passed"]
        assert "could change the answer" in outcome["found"]
    assert rb.compare("runs", "old", "new")["comparisons"][0]["verdict"] == "withheld"
    stop = race(pay, 0, 23, **keys)
    assert (stop["outcome"], stop["best"]) == ("undecided", None)


def test_a_decision_stands_if_it_holds_with_the_missing_outcomes_at_their_worst():
    def pay(ease, luck, is_new):
        return np.nan if ease < 0.05 else 100 + 30 * is_new + luck.normal()

    assert regression(pay, 0, 60)["passed"]
    assert gate(pay, 0, 60, at_least=128)["passed"]
    assert not gate(pay, 0, 60, {"range": [0, 200]}, at_least=128)["passed"]


def test_a_function_that_returns_none_leaves_no_outcome_missing():
    when_high = {"single_episode": lambda reward: reward[0] if reward[0] > 0 else None, "range": [-100, 100]}
    assert gate(normal(), 0, 200, when_high, at_least=-10)["passed"]


@pytest.mark.parametrize(
    ("pay", "defined", "asked", "advice"),
    [
        (chance(1), {}, {"at_least": 0.9}, "no sample of 30 episodes could pass: run 40 or more"),
        (chance(1), {}, {"at_least": 1}, "no sample of any size could pass"),
        (cost, {"multi_episode": "p99"}, {"metric": "x_p99", "at_most": 99}, "run 400 or more"),
        (cost, {"multi_episode": "cvar10"}, {"metric": "x_cvar10", "at_most": 1}, "`better: lower`"),
        (cost, {"multi_episode": np.ptp}, {"metric": "x_ptp", "at_most": 99}, "no interval; write `judge: value`"),
    ],
)
def test_a_gate_that_cannot_pass_says_what_to_write(pay, defined, asked, advice):
    outcome = gate(pay, 0, 30, defined, **asked)
    assert not outcome["passed"]
    assert advice in outcome["found"]


def test_better_turns_cvar_races_and_comparisons_around(folder):
    def pay(ease, luck, is_new):
        return luck.exponential() + 3 * is_new

    spent = {"of": "reward", "multi_episode": ["mean", "cvar10"], "scope": "safety"}
    job = both(pay, 0, 20) | {"stop": {"race": {"datasets": ["old", "new"], "metric": "spent", "until": "best"}}}
    with pytest.raises(rb.InputError, match="better: lower"):
        run(job | {"metrics": {"spent": spent}})
    result = run(job | {"metrics": {"spent": spent | {"better": "lower"}}}, "runs")
    highest = np.sort([episode["reward"][0] for episode in rb.open_dataset("runs", "old")])[-2:]
    assert result["datasets"]["old"]["metrics"]["SAFETY/spent_cvar10"] == pytest.approx(highest.mean())
    assert (result["stop"]["race"]["best"], result["stop"]["race"]["could_miss"]) == ("old", 3 / 20)
    assert rb.compare("runs", "old", "new", metric="spent")["comparisons"][0]["verdict"] == "worse"


def test_a_quantile_has_the_interval_between_two_order_statistics(folder):
    result = run(
        {
            "datasets": {"a": fooling.dataset(cost, 0, 100)},
            "metrics": {"x": {"of": "reward", "multi_episode": ["median", "p99"]}},
        },
        "runs",
    )
    values = np.array([episode["reward"][0] for episode in rb.open_dataset("runs", "a")])
    intervals = result["datasets"]["a"]["intervals"]
    assert intervals["PERFORMANCE/x_median"] == list(stats.quantile_test(values).confidence_interval())
    assert intervals["PERFORMANCE/x_p99"] == [stats.quantile_test(values, p=0.99).confidence_interval().low, None]


def test_a_gate_on_more_episodes_of_one_policy_is_a_later_look(folder):
    found = [gate(normal(), 0, episodes, store="runs", at_least=-9)["found"] for episodes in (20, 20, 30, 30)]
    assert ["anytime" in text for text in found] == [False, False, True, True]
    assert found[::2] == found[1::2]


@pytest.mark.parametrize("flag", ["is_success", "success"])
def test_success_before_the_last_step_is_counted_too(flag):
    class Passes(fooling.Lottery):
        def step(self, action):
            self.ease += 1
            return np.zeros(1, np.float32), 0.0, self.ease >= 2, False, {flag: self.ease < 2}

    metrics = run({"datasets": {"a": {"env": lambda: Passes(None), "policy": "random", "episodes": 4}}})["datasets"][
        "a"
    ]["metrics"]
    assert (metrics["PERFORMANCE/success_mean"], metrics["PERFORMANCE/success_once_mean"]) == (0, 1)


class Laps(fooling.Lottery):
    """The new car is slower on every start, and finishes only the easiest. An unfinished lap tells nothing."""

    def step(self, action):
        is_done = not action or self.ease < 0.3
        info = {"lap_time": 100 * self.ease + 5 * action, "is_success": True} if is_done else {}
        return np.zeros(1, np.float32), 0.0, is_done, not is_done, info


def test_episodes_that_give_no_flag_or_no_time_earn_no_pass_and_no_win():
    job = both(None, 1, 60, env=lambda: Laps(None)) | {
        "metrics": {"lap_time": {"of": "info.lap_time"}},
        "stop": {"race": {"datasets": ["old", "new"], "metric": "lap_time", "until": "best"}},
        "require": [{"dataset": name, "metric": "success", "at_least": 0.5} for name in ("old", "new")],
    }
    with pytest.raises(rb.InputError, match="whether more or less"):
        run(job)
    job["metrics"]["lap_time"]["better"] = "lower"
    result = run(job)
    assert [outcome["passed"] for outcome in result["require"]] == [True, False]
    assert result["stop"]["race"]["best"] is None


def test_a_race_sees_all_of_a_list_of_seeds():
    class Ordered(fooling.Lottery):
        def step(self, action):
            return np.zeros(1, np.float32), float(action == (self.start >= 20)), True, False, {}

    stop = race(None, 0, 80, env=lambda: Ordered(None), seeds=list(range(80)))
    assert (stop["best"], stop["episodes"]) == ("new", {"old": 80, "new": 80})
