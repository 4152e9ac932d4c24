"""A user's function as an estimator."""

import json

import known_tasks
import numpy as np
import pytest
from known_tasks import TablePolicy, stored

import rollbook as rb

pytestmark = pytest.mark.slow


def restated(discount, weight, reward):
    return discount * weight * reward


def robust(discount, weight, reward, q, v, step):
    before = np.where(step == 0, 1.0, np.roll(weight, 1))
    return discount * (weight * (reward - q) + before * v)


@pytest.fixture(scope="module")
def walks():
    task, behavior, target = known_tasks.random_task(1, limit=4)
    return task.sample(behavior, 300, 0), TablePolicy(target)


@pytest.mark.parametrize("shard_size", [7, 100, 300])
@pytest.mark.parametrize("options", [{}, {"clip": 3}, {"truncation": "bootstrap"}], ids=str)
def test_restating_a_built_in_gives_its_figures_on_any_shards(tmp_path, walks, shard_size, options):
    data = stored(walks[0], tmp_path, shard_size)
    result = rb.estimate(data, walks[1], gamma=0.5, estimators=["pdis", "dr", restated, robust], **options)
    for own, built_in in (("restated", "pdis"), ("robust", "dr")):
        for figure in ("v_target", "v_target_std", "interval", "delta_interval"):
            assert result[own][figure] == pytest.approx(result[built_in][figure], rel=1e-6)
        assert result[own]["verdict"] == result[built_in]["verdict"]


def test_one_asked_for_alone_is_confirmed_by_built_ins_and_fits_nothing(tmp_path, walks):
    result = rb.estimate(stored(walks[0], tmp_path), walks[1], gamma=0.9, estimators=restated)
    assert (list(result.to_dict()), result.details["recommended"]) == (["restated"], "restated")
    assert result.details["q_model"] is None


def test_a_wrong_one_is_not_trusted(tmp_path, walks):
    def shifted(discount, weight, reward):
        return discount * weight * reward + 1

    result = rb.estimate(stored(walks[0], tmp_path), walks[1], gamma=0.9, estimators=["snpdis", shifted])
    assert "contradicts" in result["shifted"]["reasons"][0]
    assert result.details["recommended"] == "snpdis"


def test_none_is_trusted_where_no_built_in_is(tmp_path):
    data = stored(known_tasks.cliff().sample(rb.testing.CliffPolicy(0.2).probs, 200, 0), tmp_path)
    result = rb.estimate(data, rb.testing.CliffPolicy(0.8), estimators=restated)
    assert "nothing confirms restated" in result["restated"]["reasons"][0]


JOB = """
store: store
datasets:
  walks: {env: CartPole-v1, policy: random, episodes: 40}
estimates:
  same: {dataset: walks, target: random, gamma: 1, estimators: ["mine:own"]}
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import absent_module", "importing mine failed"),
        ("own = 3", "must be a function"),
        ("def own(rewards): return rewards", "Did you mean 'reward'"),
        ("def own(reward): return 1 / 0", "ZeroDivisionError"),
        ("def own(reward): return reward.sum()", "one number for each"),
        ("def own(reward): return reward[:, None]", "one number for each"),
        ("def own(reward): reward * 2", "returned None"),
        ("def own(reward, step): return reward * step / step.mean()", "other episodes"),
    ],
)
def test_a_faulty_one_is_named_and_loses_nothing(cli, write, source, words):
    write("job.yaml", JOB)
    write("mine.py", source)
    failed = cli("run", "job.yaml")
    assert failed.returncode in (1, 2)
    assert "mine:own" in failed.stderr
    assert words in failed.stderr
    write("mine.py", "def own(reward):\n    reward *= 1.0\n    return reward")
    result = json.loads(cli("run", "job.yaml", "--json").stdout)
    assert result["work"]["rollout"]["computed"] == 0
    mean = result["datasets"]["walks"]["metrics"]["PERFORMANCE/return_mean"]
    assert result["estimates"]["same"]["own"]["v_target"] == pytest.approx(mean)


@pytest.mark.parametrize("estimators", [["mine:pdis"], [lambda reward: reward], ["a:own", "b:own"]])
def test_a_name_that_results_cannot_tell_apart_is_refused(tmp_path, walks, estimators):
    with pytest.raises(rb.InputError, match="named after"):
        rb.estimate(stored(walks[0], tmp_path), "random", estimators=estimators)
