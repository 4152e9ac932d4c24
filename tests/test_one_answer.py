"""One question has one answer, wherever it is asked."""

import html
import re

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import rollbook as rb
from rollbook.pipeline.api.reports import table
from rollbook.pipeline.words import with_interval
from rollbook.tasks.reducers.multi_episode import from_values

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")

RETURN = "PERFORMANCE/return"
BALANCERS = """
    def balancer(lean):
        return lambda obs: (obs @ [0.1, 0.3, 3, lean] > 0).astype(int)
"""


def balancing(lean, episodes, **keys):
    policy = {"factory": "balancers:balancer", "kwargs": {"lean": lean}}
    return {"env": "CartPole-v1", "policy": policy, "episodes": episodes, **keys}


def test_controllers_that_always_score_500_get_one_margin_everywhere(write):
    write("balancers.py", BALANCERS)
    gate = {"dataset": "b", "gain_over": "a", "metric": "return", "at_least": "-2%"}
    few = rb.run({"store": "few", "datasets": {"a": balancing(1, 2), "b": balancing(0.9, 2)}, "require": [gate]})
    assert few["datasets"]["a"]["metrics"][f"{RETURN}_min"] == few["datasets"]["b"]["metrics"][f"{RETURN}_min"] == 500
    assert not few.passed

    race = {"datasets": ["a", "b"], "until": "best"}
    job = {"store": "s", "datasets": {"a": balancing(1, 20), "b": balancing(0.9, 20)}, "require": [gate]}
    result = rb.run(job | {"stop": {"race": race}})
    reach = 500 * stats.norm.isf(0.025) * np.sqrt(2) / 22  # One made-up pair in each direction.
    assert rb.compare("s", "a", "b")["comparisons"][0]["metrics"][RETURN]["interval"] == pytest.approx([-reach, reach])
    assert f"{-reach:.6g} to {reach:.6g}" in result["require"][0]["found"]
    assert (result["stop"]["race"]["outcome"], result.passed) == ("undecided", False)
    assert "The race is undecided" in result._repr_html_()


def test_a_return_that_is_always_0_has_one_interval(folder):
    dataset = {"env": "FrozenLake-v1", "policy": lambda obs: np.zeros(len(obs), int), "episodes": 200}
    rule = {"datasets": "a", "until": {"half_width": 0.1}}
    result = rb.run({"store": "s", "datasets": {"a": dataset}, "stop": {"rule": rule}})
    low, high = result["datasets"]["a"]["intervals"][f"{RETURN}_mean"]
    assert result["stop"]["rule"]["candidates"]["a"]["interval"] == pytest.approx([low, high])
    assert -0.1 <= low < 0 < high <= 0.1
    assert "every episode&#x27;s return is 0" in result._repr_html_()


def test_the_interquartile_mean_is_the_trimmed_mean_and_equal_weights_move_nothing(folder):
    values, hows = [0.0, 1.0, 100.0], ["iqm", "p90", "cvar10", "median"]
    metrics = {"x": {"of": "reward", "multi_episode": hows}}
    plain = rb.reduce(rb.from_dataframe(pd.DataFrame({"return": values})), metrics).summary
    weighted = rb.from_dataframe(pd.DataFrame({"return": values, "w": 1.0}), columns={"weight": "w"})
    assert plain["PERFORMANCE/x_iqm"] == pytest.approx(stats.trim_mean(values, 0.25))
    assert rb.reduce(weighted, metrics).summary == pytest.approx(plain)


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 4)), min_size=1, max_size=12))
def test_weights_count_as_copies(rows):
    values, weights = np.array([*rows, (0, 1)], float).T
    for how in ("iqm", "median", "p10", "p90", "cvar10", "cvar50"):
        copies = np.repeat(values, weights.astype(int))
        assert from_values(how)(values, weights) == pytest.approx(from_values(how)(copies, None), abs=1e-9)


def test_episodes_that_were_logged_ten_times_spoil_the_estimate_and_the_gate(folder):
    rng = np.random.default_rng(0)
    steps = pd.DataFrame({"episode": np.repeat(range(60), 40), "obs": rng.normal(size=2400), "prob": 0.5})
    steps = steps.assign(action=rng.integers(2, size=2400), reward=rng.normal(size=2400))
    pd.concat([steps.assign(episode=steps.episode + 60 * k) for k in range(10)]).to_csv("log.csv", index=False)
    result = rb.run(
        {
            "store": "s",
            "datasets": {"log": {"source": "log.csv"}},
            "estimates": {"e": {"dataset": "log", "target": "random", "estimators": ["snpdis"]}},
            "require": [{"estimate": "e", "at_least": -99}, {"dataset": "log", "metric": "return", "at_least": -99}],
        }
    )
    [doubt] = result["datasets"]["log"]["doubts"]
    assert (doubt["code"], doubt["spoils"]) == ("repeats", "decisions")
    assert [gate["passed"] for gate in result["require"]] == [False, False]
    estimates = rb.estimate(rb.open_dataset("s", "log"), "random", estimators=["snpdis"])
    assert (estimates["snpdis"]["verdict"], "snpdis" in estimates, "sndr" in estimates) == ("unreliable", True, False)


@pytest.mark.parametrize("check", [True, False])
def test_an_environment_that_carries_state_spoils_both_until_the_user_vouches_for_it(folder, check):
    env = {"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers:NormalizeObservation"]}
    job = {
        "store": "s",
        "datasets": {"a": {"env": env, "policy": "random", "episodes": 100}},
        "estimates": {"e": {"dataset": "a", "target": "random", "estimators": ["snpdis"]}},
        "require": [{"estimate": "e", "at_least": 1}, {"dataset": "a", "metric": "return", "at_least": 1}],
    }
    rb.run(job)
    job["datasets"]["a"]["check"] = check
    result = rb.run(job)
    assert "carries state" in result["datasets"]["a"]["doubts"][0]["text"]
    assert [gate["passed"] for gate in result["require"]] == [not check] * 2


@pytest.mark.parametrize(("header", "name"), [("price", "price"), ("Unit Price", "unit_price"), ("obs_1", "obs_1")])
def test_every_key_knows_a_column_by_the_same_names(header, name):
    frame = pd.DataFrame({"obs_0": 0.0, "action": 0, "reward": 1.0, header: [2.0, 4.0, 4.0]})
    data = rb.from_dataframe(frame)
    summary = rb.reduce(data, {"paid": {"of": name, "by": name}}).summary
    assert (summary["PERFORMANCE/paid_mean"], summary["PERFORMANCE/paid[4]_mean"]) == (pytest.approx(10 / 3), 4)
    assert len(data.subset(where={name: 4})) == 2


def test_no_interval_passes_what_is_possible(write):
    write("balancers.py", BALANCERS)
    datasets = {"a": balancing(0.05, 3, max_steps=200), "b": {"env": "CartPole-v1", "policy": "random", "episodes": 2}}
    result = rb.run({"store": "s", "datasets": datasets})
    for name, cap in (("a", 200), ("b", 500)):
        for key in (f"{RETURN}_mean", "STATISTIC/length_mean"):
            low, high = result["datasets"][name]["intervals"][key]
            assert 1 <= low < high <= cap
    assert all(
        1 <= side["interval"][0] < side["interval"][1] <= 500 for side in rb.compare("s", "a", "b")["sides"].values()
    )


class Outcomes(gymnasium.Env):
    """One step, whose reward is the next of a list."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, rewards):
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        self.start = seed
        return 0, {}

    def step(self, action):
        return 0, self.rewards[self.start], True, False, {}


def methods(store, **runs):
    """A sweep for each name, with a training run for each list of rewards."""
    datasets = {
        name: {
            "env": {"factory": lambda seed, own=own: Outcomes(own[seed]), "kwargs": {"seed": "{seed}"}},
            "policy": "random",
            "grid": {"seed": list(range(len(own)))},
            "seeds": list(range(len(own[0]))),
        }
        for name, own in runs.items()
    }
    rb.run({"store": store, "datasets": datasets})
    return rb.compare(store, *runs)["sides"]


def test_methods_have_the_trimmed_mean_and_intervals_with_width_within_their_range(folder):
    sides = methods(
        "s",
        a=[[0.0] * 15, [1.0] * 15, [100.0] * 15],
        b=[[1.0] * 14 + [0.0]] * 3,
        c=[[1.0] * 15] * 2 + [[1.0] * 14 + [0.0]],
    )
    assert sides["a"]["interquartile_mean"]["value"] == pytest.approx(101 / 3)
    assert 0 <= sides["b"]["interval"][0] < 14 / 15 < sides["b"]["interval"][1] <= 1
    assert sides["c"]["interval"][1] == sides["c"]["interquartile_mean"]["interval"][1] == 1


DRAWS = {
    "rate": lambda rng, count: 1.0 * (rng.random(count) < rng.choice([0.02, 0.5, 0.98])),
    "constant": lambda rng, count: np.full(count, rng.choice([0.0, 1.0, 100.0])),
    "skewed": lambda rng, count: rng.lognormal(size=count).clip(0, 100),
}


@settings(max_examples=20)
@given(
    kind=st.sampled_from(list(DRAWS)),
    count=st.integers(3, 80),
    design=st.sets(st.sampled_from(["unit", "weight", "missing", "paired", "range"])),
    seed=st.integers(0, 2**16),
)
def test_every_view_has_the_same_mean_interval_gain_and_doubts(tmp_path_factory, kind, count, design, seed):
    folder, rng, datasets = tmp_path_factory.mktemp("views"), np.random.default_rng(seed), {}
    for name in "ab":
        frame = pd.DataFrame(
            {"action": 0, "reward": 0.5, "score": DRAWS[kind](rng, count), "team": np.arange(count) % 5}
        )
        frame = frame.assign(
            w=rng.integers(1, 4, count), reset_seed=np.arange(count) + (name == "b" and "paired" not in design) * count
        )
        frame.loc[2:, "score"] = frame["score"][2:].mask(rng.random(count - 2) < 0.2 * ("missing" in design))
        frame.to_csv(path := folder / f"{name}.csv", index=False)
        datasets[name] = {"source": {"path": str(path), "columns": {"weight": "w"} if "weight" in design else {}}}
    metric = {"of": "score"} | ({"unit": "team"} if "unit" in design else {})
    metric |= {"range": [0, 100]} if "range" in design else {}
    gate = {"dataset": "b", "gain_over": "a", "metric": "score", "at_least": -1000}
    store, name = folder / "store", "PERFORMANCE/score"
    result = rb.run({"store": store, "datasets": datasets, "metrics": {"score": metric}, "require": [gate]})
    compared = rb.compare(store, "a", "b", metric="score", better="higher")
    page = rb.report(store, "a", "b", metric="score", better="higher", output=folder / "report.html")
    options = dict.fromkeys(["columns", "unit", "step", "task"]) | {"confidence": 0.95, "better": "higher"}
    cells = {cell.row: cell for cell in table(store, "a", "b", rows="dataset", metric="score", **options).cells}
    ranked = page["findings"][0]["comparison"]

    for side, summary in result["datasets"].items():
        mean, ends = summary["metrics"][f"{name}_mean"], summary["intervals"][f"{name}_mean"]
        assert ends[0] <= mean <= ends[1]
        assert ends[0] < ends[1]
        for view in (compared["sides"][side], ranked["sides"][side], vars(cells[side])):
            assert [view["value"], *view["interval"]] == pytest.approx([mean, *ends], abs=1e-12)
        assert page["datasets"][side]["intervals"][f"{name}_mean"] == ends
        assert html.escape(with_interval(mean, ends)[1]) in result._repr_html_()
        assert page["datasets"][side]["doubts"] == summary["doubts"]
        for text in summary["warnings"]:
            assert f"{side}: {text}" in {*compared["warnings"]} & {*result["require"][0]["warnings"]}
            assert html.escape(text) in result._repr_html_()

    gain, [pair] = compared["comparisons"][0]["metrics"][name], ranked["comparisons"]
    assert gain["interval"][0] < gain["interval"][1]
    in_gate = re.search(r"its interval is (\S+) to ([^\s;]+)", result["require"][0]["found"]).groups()
    assert list(map(float, in_gate)) == pytest.approx(gain["interval"], rel=1e-5)
    on_page = np.sort(np.multiply(pair["metrics"][name]["interval"], 1 if pair["b"] == "b" else -1))
    assert on_page == pytest.approx(gain["interval"], abs=1e-9)
