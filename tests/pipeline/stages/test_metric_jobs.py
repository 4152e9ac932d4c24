import io
import json
import math
import shutil
import warnings

import gymnasium
import numpy as np
import pytest
from metric_data import batch_of, stored
from metric_envs import FLAGS, LASTS, MEANS, RANGES, SUMS, Road, Walk, play
from rich.console import Console, Group

import rollbook as rb
from rollbook.pipeline.data.dataset import unwrap
from rollbook.pipeline.present.terminal.metrics import show_dataset
from rollbook.pipeline.results.summaries import Summary
from rollbook.tasks.environments.cliff import CliffPolicy, CliffWalkingWall
from rollbook.tasks.reducers.stored import load_samples

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning")


@pytest.fixture(scope="module")
def walk():
    data = rb.rollout(Walk, "random", episodes=40, episodes_per_shard=25)
    return data, [infos for _, infos in play(Walk(), data)]


def shown(entry, width=80):
    Console(file=(file := io.StringIO()), width=width).print(Group(*show_dataset("a", Summary.from_json(entry))))
    return file.getvalue()


def test_the_driving_preset_equals_a_plain_loop():
    data = rb.rollout(Road, "random", episodes=30, episodes_per_shard=30)
    episodes = []
    for _, infos in play(Road(), data):
        last, steps = infos[-1], {key: [info[key] for info in infos] for key in infos[0]}
        rates = dict(zip(("success_rate", "crash_rate", "out_of_road_rate"), map(last.get, FLAGS), strict=True))
        episodes.append(
            rates
            | {"max_step_rate": not any(rates.values())}
            | {f"{key}_{f.__name__}": f(steps[key]) for key in RANGES for f in (min, np.mean, max)}
            | {key: sum(steps[key]) for key in SUMS}
            | {key: np.mean(steps[key]) for key in MEANS}
            | {key: last[key] for key in LASTS}
        )
    expected = {
        f"{name}_{f.__name__}": float(f([e[name] for e in episodes]))
        for name in episodes[0]
        for f in (np.mean, min, max)
    }
    entry = rb.reduce(data, presets=["driving"]).result
    standard = rb.reduce(data).summary
    found = {key.partition("/")[2]: value for key, value in entry["metrics"].items() if key not in standard}
    assert found == pytest.approx(expected)
    sources = {"success": "success_rate", "out": "out_of_road_rate", "max_step": "max_step_rate"}
    sources |= {"level": "curriculum_level", "coverage": "data_coverage"}
    headline = {short: expected[f"{name}_mean"] for short, name in sources.items()} | {"length": data.steps / 30}
    assert entry["headline"] == pytest.approx(headline)
    assert len(shown(entry).splitlines()) == 3 + 4 + len(entry["counts"])  # No row is folded at 80 columns.


def test_keys_that_a_preset_misses_are_one_warning(tmp_path):
    data = stored(tmp_path, batch_of([{"info.arrive_dest": [False, True], "info.crash": [False, False]}]))
    with pytest.warns(rb.RollbookWarning, match="driving.*out_of_road.*data_coverage") as caught:
        headline = rb.reduce(data, presets="driving").result["headline"]
    assert len(caught) == 1
    assert headline == {"success": 1, "out": None, "max_step": None, "level": None, "coverage": None, "length": 2}


def test_a_nan_or_missing_reward_leaves_its_episode_without_a_return(tmp_path):
    data = stored(tmp_path, batch_of([{"reward": r} for r in ([1.0, math.nan], [2.0, 3.0], [None, 9.0], [1.0])]))
    with pytest.warns(rb.RollbookWarning, match="reward gave 1 NaN value, left out of PERFORMANCE/return"):
        found = rb.reduce(data)
    np.testing.assert_array_equal(found.episodes["PERFORMANCE/return"], [np.nan, 5, np.nan, 1])
    assert (found.summary["PERFORMANCE/return_mean"], found.result["counts"]["PERFORMANCE/return"]) == (3, 2)
    assert found.result["nan_counts"] == {"PERFORMANCE/return": 1}


def test_an_infinite_value_is_named(tmp_path):
    with pytest.warns(rb.RollbookWarning, match="PERFORMANCE/return: some episodes' values are infinite"):
        _, summary = rb.reduce(stored(tmp_path, batch_of([{"reward": [math.inf]}, {"reward": [1.0]}])))
    assert (summary["PERFORMANCE/return_mean"], summary["PERFORMANCE/return_min"]) == (None, 1)


def test_each_finished_episode_is_either_terminated_or_truncated(tmp_path):
    flags = {"terminated": [True, True, False, True, False], "truncated": [True, False, True, False, False]}
    _, summary = rb.reduce(stored(tmp_path, batch_of([{"reward": [1.0]}] * 5, **flags)))
    assert (summary["STATISTIC/termination_rate_mean"], summary["STATISTIC/truncation_rate_mean"]) == (0.75, 0.25)


def test_a_column_that_some_shards_lack_is_absent_there(tmp_path):
    shards = [{"reward": [1.0]}], [{"info.x": [3, None]}], [{"info.x": [0.5], "info.kind": ["b"]}]
    metrics = {
        "x": {"of": "info.x", "by": "info.kind"},
        "pair": {"of": "info.x", "single_episode": lambda x: [x[0], 1]},
        "kind": {"of": "info.kind", "single_episode": lambda kind: kind[0] * 2},
    }
    found = rb.reduce(stored(tmp_path, *map(batch_of, shards)), metrics)
    np.testing.assert_array_equal(found.episodes["PERFORMANCE/pair"], [[np.nan] * 2, [3, 1], [0.5, 1]])
    assert found.episodes["PERFORMANCE/kind"].isnull().values.tolist() == [True, True, False]
    assert (found.summary["PERFORMANCE/x_mean"], found.summary["PERFORMANCE/x[b]_mean"]) == (1.75, 0.5)
    assert (found.result["counts"]["PERFORMANCE/x"], found.result["value_counts"]["PERFORMANCE/x"]) == (2, 2)
    assert "PERFORMANCE/x (n=2; 2 steps)" in shown(found.result, 120)


def test_groups_labels_and_subtrees(walk):
    data, episodes = walk
    metrics = {
        "speed": {"of": "info.speed", "single_episode": "max", "by": "reset_info.level", "scope": rb.MetricScope.DEBUG},
        "level": {"of": "info.level", "single_episode": "last", "by": "length"},
        "all": {"of": "info", "multi_episode": "max"},
    }
    found, levels = rb.reduce(data, metrics), [infos[0]["level"] for infos in episodes]
    assert found.episodes["reset_info.level"].values.tolist() == levels
    assert found.episodes["PERFORMANCE/level"].values.tolist() == levels
    assert found.result["groups"]["DEBUG/speed"] == {"by": "reset_info.level", "values": ["[red]", "easy", "hard"]}
    for level in set(levels):
        tops = [max(info["speed"] for info in infos) for infos in episodes if infos[0]["level"] == level]
        assert found.summary[f"DEBUG/speed[{level}]_mean"] == pytest.approx(np.mean(tops))
        assert found.summary[f"PERFORMANCE/level={level}_mean"] == levels.count(level) / 40
        short = [infos[0]["level"] == level for infos in episodes if len(infos) == 2]
        assert found.summary[f"PERFORMANCE/level[2]={level}_mean"] == pytest.approx(np.mean(short))
    leaves = [key for key in found.summary if "/all" in key]
    assert leaves == [f"PERFORMANCE/all.{leaf}_max" for leaf in ("bump", "parts.a", "parts.b", "speed")]
    assert found.summary["PERFORMANCE/all.parts.a_max"] == (max(map(len, episodes)) + 1) / 2
    assert "[[red]] (n=" in shown(found.result)


def test_a_function_gets_columns_that_line_up(walk):
    data, episodes = walk

    def impact(speed, bump, length, parts):
        assert len(parts["a"]) == length
        speed *= bump
        return speed.sum() if length > 2 else None

    columns = ["info.speed", "info.bump", "length", "info.parts"]
    metrics = {"impact": {"of": columns, "single_episode": impact, "multi_episode": [np.ptp, "mean"]}}
    found = rb.reduce(data, metrics | {"speed": {"of": "info.speed", "single_episode": "first"}})
    products = [[info["speed"] * info["bump"] for info in infos if "bump" in info] for infos in episodes]
    expected = np.array([sum(p) if p and len(e) > 2 else np.nan for p, e in zip(products, episodes, strict=True)])
    np.testing.assert_allclose(found.episodes["PERFORMANCE/impact"], expected)
    assert found.summary["PERFORMANCE/impact_ptp"] == pytest.approx(np.nanmax(expected) - np.nanmin(expected))
    assert found.episodes["PERFORMANCE/speed"].values.tolist() == [infos[0]["speed"] for infos in episodes]


def test_a_standard_metric_can_gain_aggregators(walk):
    metrics = {"return": {"of": "reward", "single_episode": "sum", "multi_episode": "median"}}
    episodes, summary = rb.reduce(walk[0], metrics)
    assert summary["PERFORMANCE/return_median"] == np.median(episodes["PERFORMANCE/return"])
    assert summary.items() > rb.reduce(walk[0]).summary.items()


@pytest.mark.parametrize(
    ("name", "section", "message"),
    [
        ("m", {"of": "info.sped"}, "has no column 'info.sped'. Did you mean 'info.speed'"),
        ("m", {"of": "info.speed", "by": "info.levl"}, r"m.by: .*Did you mean 'info.level'"),
        ("m", {"of": "info.speed", "by": "obs"}, "must hold one value in each row"),
        ("m", {"of": "info.level"}, "holds text, which has no mean"),
        ("m", {"of": ["reward", "length"]}, "must be your function"),
        ("m", {"of": "reward", "single_episode": "avg"}, "unknown aggregator 'avg'"),
        ("m", {"of": "reward", "multi_episode": ["p101"]}, "unknown aggregator 'p101'"),
        ("m", {"of": "reward", "single_episode": "sum", "gamma": 0.9}, "only with .*discounted_sum"),
        ("m", {"of": "reward", "single_episode": "math:pi"}, "must be a function"),
        ("m", {"of": "reward", "single_episode": lambda r: r}, "in episode [0-9]+, returned .* unlike its earlier"),
        ("m", {"of": "reward", "single_episode": lambda r: {"a": 1}}, "must return a number"),
        ("m", {"of": "reward", "multi_episode": ["mean", np.mean]}, "two results would be named PERFORMANCE/m_mean"),
        ("return", {"of": "info.speed"}, "is a standard metric, the sum of reward"),
    ],
)
def test_a_bad_metric_is_explained(walk, name, section, message):
    with pytest.raises(rb.InputError, match=f"(?s){message}"):
        rb.reduce(walk[0], {name: section})


def test_too_many_groups_are_refused(tmp_path):
    data = stored(tmp_path, batch_of([{"reward": [float(x)]} for x in range(1001)]))
    with pytest.raises(rb.InputError, match="more than 1,000 different values"):
        rb.reduce(data, {"m": {"of": "reward", "by": "reward"}})


def test_a_users_aggregator_can_be_mended_without_simulating_again(cli, write, folder):
    write(
        "job.yaml",
        """
        store: s
        datasets: {a: {env: {factory: "metric_envs:Walk"}, policy: random, episodes: 12, episodes_per_shard: 12}}
        metrics:
          third: {of: info.speed, single_episode: "mine:third", multi_episode: ["mine:ends", mean]}
          level: {of: info.level, single_episode: first}
          speed: {of: info.speed, by: info.level}
        """,
    )
    source = "def ends(v): return {'ends': [v[0], v[-1]]}\ndef third(v): return v[2]"
    write("mine.py", source)
    done, data = cli("run", "job.yaml"), rb.open_dataset("s", "a")
    assert done.returncode == 1
    assert f"PERFORMANCE/third in episode {np.argmax(data.load().length < 3)}, failed" in " ".join(done.stderr.split())
    write("mine.py", source + " if len(v) > 2 else None")
    result = json.loads(cli("run", "job.yaml", "--json").stdout)
    entry = result["datasets"]["a"]
    thirds = np.array([episode["info.speed"][2] if episode["length"] > 2 else np.nan for episode in data])
    assert entry["metrics"]["PERFORMANCE/third_ends"] == thirds[~np.isnan(thirds)][[0, -1]].tolist()
    assert result["work"]["rollout"]["computed"] == 0

    def loaded(located, wanted=None):
        return {name: sample.values for name, sample in load_samples(*unwrap(data), located, wanted).items()}

    values = loaded(entry["episode_values"])
    np.testing.assert_array_equal(values["PERFORMANCE/third"], thirds)
    assert {f"{name}_mean": np.nanmean(v) for name, v in values.items()} == pytest.approx(
        {key: entry["metrics"][key] for key in entry["intervals"]}
    )
    shutil.rmtree(folder / "s" / "derived")
    del values["PERFORMANCE/third"]
    np.testing.assert_equal(loaded(entry["episode_values"]), values)
    assert list(loaded(None, {"STATISTIC/length": ["STATISTIC/length"]})) == ["STATISTIC/length"]


class Scenarios(gymnasium.Wrapper):
    def __init__(self, count):
        super().__init__(Walk())
        self.count = count

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed % self.count)


class Coin(Walk):
    """One step, one observation, and a reward of 0 or 1."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), float(self.np_random.integers(2)), True, False, {}


class SelfDriving(Scenarios):
    action_space = gymnasium.spaces.Box(-1, 1, (2,))


def right(obs):
    return np.ones(len(obs), int)


@pytest.mark.parametrize(
    ("env", "policy", "distinct"),
    [
        (lambda: Scenarios(1), right, 1),
        (lambda: Scenarios(7), right, 7),
        (lambda: SelfDriving(7), "random", 7),
        (CliffWalkingWall, CliffPolicy(0.0), 1),
        (CliffWalkingWall, CliffPolicy(0.05), None),
        (lambda: Scenarios(1), "random", None),
        (Walk, right, None),
        ("FrozenLake-v1", right, None),
        (Coin, right, None),
    ],
)
def test_exact_repeats_are_warned_of_unless_chance_made_them(env, policy, distinct):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rb.rollout(env, policy, episodes=150, episodes_per_shard=150, max_steps=100, num_envs=8)
    found = [str(warning.message) for warning in caught if "repeats" in str(warning.message)]
    assert [f"only {distinct} distinct" in message for message in found] == [True] * (distinct is not None)


def test_a_log_is_warned_of_only_if_its_repeats_are_too_unlikely(tmp_path):
    def log(steps):
        actions = np.random.default_rng(0).integers(2, size=(100, steps))
        return batch_of(
            [{"obs": 0 * a, "action": a, "reward": a * 1.0, "log_prob": a * 0 - math.log(2)} for a in actions]
        )

    rb.reduce(stored(tmp_path, log(1), log(1)))
    rb.reduce(stored(tmp_path, log(40)))
    with pytest.warns(rb.RollbookWarning, match="100 of the first 200 episodes are exact repeats.*logged twice"):
        rb.reduce(stored(tmp_path, log(40), log(40)))


def test_the_table_shows_vectors_and_histograms(tmp_path):
    data = stored(tmp_path, batch_of([{"obs": [np.arange(10) + x]} for x in (0.0, 1.0, 5.0)]))
    text = shown(rb.reduce(data, {"v": {"of": "obs", "multi_episode": ["mean", "max", "histogram"]}}).result)
    lines = [line.split() for line in text.splitlines()]
    assert ["#3", "5", "-1.572", "to", "13.85", "8"] in lines  # Student's 4.303 standard errors, and 2.28 for skew.
    assert ["2", "more", "in", "--json"] in lines
    assert "PERFORMANCE/v: histogram 0 |" in text


def test_a_headers_case_changes_no_result():
    import pandas as pd

    data = rb.from_dataframe(pd.DataFrame({"action": [0, 1], "reward": [0.0, 1.0], "Speed": [2.0, 5.0]}))
    assert rb.reduce(data, {"speed": {"of": "info.speed"}}).summary["PERFORMANCE/speed_mean"] == 3.5


def test_a_function_is_run_again_when_a_file_or_a_variable_that_it_names_changes(write, monkeypatch):
    write("scaled.py", "import os\ndef f(r):\n    return float(open('by.txt').read()) * float(os.environ['TIMES'])")
    job = {
        "store": "runs",
        "datasets": {"a": {"env": "CartPole-v1", "policy": "random", "episodes": 2}},
        "metrics": {"scaled": {"of": "reward", "single_episode": "scaled:f"}},
    }
    for by, times, computed in ((2, 3, True), (2, 3, False), (5, 3, True), (5, 7, True)):
        write("by.txt", str(by))
        monkeypatch.setenv("TIMES", str(times))
        result = rb.run(job)
        assert result["datasets"]["a"]["metrics"]["PERFORMANCE/scaled_mean"] == by * times
        assert bool(result["work"]["reduce"]["computed"]) == computed
