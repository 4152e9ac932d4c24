"""`vary`: values that are drawn for each episode."""

import gymnasium
import numpy as np
import pytest
from scipy import stats
from workshop import bench

import rollbook as rb


@pytest.mark.parametrize(
    ("given", "law"),
    [
        ({"uniform": [0.3, 1]}, stats.uniform(0.3, 0.7)),
        ({"normal": [1200, 100]}, stats.norm(1200, 100)),
        ({"log_uniform": [0.01, 10]}, stats.loguniform(0.01, 10)),
    ],
)
def test_values_follow_their_distribution_and_reach_the_environment(given, law):
    data = rb.rollout(**bench(episodes=600, vary={"level": given, "chance": {"choice": [0, 1]}})).load()
    assert stats.kstest(data["episode.level"], law.cdf).pvalue > 0.001
    assert data["reward"].tolist() == data["episode.level"].tolist()
    assert data["info.is_success"].tolist() == data["episode.chance"].tolist()
    assert abs(stats.spearmanr(data["episode.level"], data["episode.chance"]).statistic) < 0.15


def test_values_depend_on_nothing_but_the_seed_and_their_name():
    level = {"level": {"uniform": [0, 1]}}
    first = rb.rollout(**bench(episodes=20, vary=level)).load()
    more = level | {"chance": {"uniform": [0, 1]}}
    second = rb.rollout(**bench(seeds=first["seed"][::-1].tolist(), vary=more, num_envs=3, episodes_per_shard=7)).load()
    assert second["episode.level"].tolist() == first["episode.level"][::-1].tolist()


def test_a_placeholder_builds_an_instance_for_each_episode_as_a_plain_loop_would(folder):
    env = {"id": "Pendulum-v1", "kwargs": {"g": "{gravity}"}}
    dataset = {"env": env, "policy": "random", "episodes": 6, "max_steps": 5, "vary": {"gravity": {"uniform": [2, 20]}}}
    by = {"return": {"of": "reward", "single_episode": "sum", "by": "gravity", "bins": [11]}}
    result = rb.run({"store": "runs", "datasets": {"a": dataset}, "metrics": by})
    assert len(result["datasets"]["a"]["groups"]["PERFORMANCE/return"]["values"]) == 2
    assert not result["warnings"]
    data = rb.open_dataset("runs", "a").load()
    for episode, (seed, gravity) in enumerate(zip(data["seed"].tolist(), data["episode.gravity"], strict=True)):
        plain, rows = gymnasium.make("Pendulum-v1", g=gravity), slice(5 * episode, 5 * episode + 5)
        plain.reset(seed=seed)
        assert np.allclose([plain.step(action)[1] for action in data["action"][rows]], data["reward"][rows])
    assert rb.replay("runs", "a", episode=[1, 4])["matches"]


@pytest.mark.parametrize(
    ("kwargs", "vary", "message"),
    [
        ({}, {"mass": {"normal": [1, 0.1]}}, "never reads 'mass'"),
        ({}, {"x_init": {"uniform": [0, 1]}, "y_int": {"uniform": [0, 1]}}, "never reads 'y_int'"),
        ({"max_episode_steps": "{limit}"}, {"limit": {"choice": [3, 4]}}, "changes the environment's spaces or time"),
        ({}, {"x_init": {"uniform": [1, 0]}}, "must be below the second"),
        ({}, {"x_init": {"uniform": [0, 1], "normal": [0, 1]}}, "give one of"),
    ],
)
def test_bad_input_names_its_cause(kwargs, vary, message):
    with pytest.raises(rb.InputError, match=message):
        rb.rollout({"id": "Pendulum-v1", "kwargs": kwargs}, "random", episodes=12, vary=vary)


def test_a_parameter_comes_before_a_column_of_the_same_name():
    data = rb.rollout(**bench({"weight": "{length}"}, episodes=20, vary={"length": {"choice": [2, 5]}}))
    summary = rb.reduce(data, {"return": {"of": "reward", "single_episode": "sum", "by": "length"}}).summary
    assert [summary[f"PERFORMANCE/return[{length}]_mean"] for length in (2, 5)] == [2, 5]
    assert set(data.subset(where={"length": 5}).load()["reward"]) == {5}
