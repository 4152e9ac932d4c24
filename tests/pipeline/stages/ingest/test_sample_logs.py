"""Real logs that other tools wrote, against figures worked out without Rollbook."""

import numpy as np
import pytest

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


def run(folder, source, **sections):
    return rb.run({"store": str(folder / "store"), "datasets": {"log": {"source": source}}, **sections})


@pytest.mark.parametrize(
    ("path", "episodes", "unfinished", "steps", "mean"),
    [
        ("rllib-published/cartpole_small.json", 3, 0, 102, 34.0),
        ("rllib-published/cartpole_rows.jsonl", 3, 0, 102, 34.0),
        ("rllib-published/cartpole_parquet", 3, 1, 420, 200.0),
        ("rllib-published/pendulum_small.json", 1, 1, 40, None),
        ("rllib-2.61/old_cartpole_compressed.json", 23, 0, 699, 30.391304),
        ("rllib-2.61/old_cartpole_split.json", 21, 2, 500, 24.736842),
        ("rllib-2.61/old_cliff_eps05.json", 68, 0, 2222, -21.676471),
        ("rllib-2.61/new_episodes", 12, 0, 264, 22.0),
        ("rllib-2.61/new_columns_plain", 12, 0, 264, 22.0),
        ("rllib-2.61/new_columns_compressed", 12, 0, 264, 22.0),
        ("rllib-2.61/new_episodes_split", 14, 1, 300, 21.846154),
        ("minari/cartpole/hdf5-v0", 10, 0, 256, 25.6),
        ("minari/cartpole/arrow-v0", 10, 0, 256, 25.6),
        ("minari/dictdrive/hdf5-v0", 10, 0, 57, -0.625150),
        ("minari/dictdrive/arrow-v0", 10, 0, 57, -0.625150),
        ("flat/cartpole_v1.1.0.h5", 1582, 0, 99866, 63.1264),
        ("open-bandit/bts_men.csv", 10000, 0, 10000, 0.0069),
        ("open-bandit/random_men.csv", 10000, 0, 10000, 0.0046),
    ],
)
def test_counts_and_mean_return(samples, folder, path, episodes, unfinished, steps, mean):
    found = run(folder, samples / path)["datasets"]["log"]
    assert (found["episodes"], found["unfinished"], found["steps"]) == (episodes, unfinished, steps)
    assert found["metrics"].get("PERFORMANCE/return_mean") == (mean and pytest.approx(mean, rel=1e-6))


def test_compressed_continuous_steps_keep_their_values(samples):
    episode = rb.import_logs(samples / "rllib-published/pendulum_small.json")[0]
    assert episode["reward"].sum() == pytest.approx(-306.3747, abs=1e-4)
    assert (episode["obs"].shape, episode["action"].shape) == ((40, 3), (40, 1))


def test_each_policy_is_a_member(samples, folder):
    found = run(folder, samples / "rllib-2.61/old_multiagent.json")["datasets"]
    figures = {name: (d["episodes"], d["steps"], d["metrics"]["PERFORMANCE/return_mean"]) for name, d in found.items()}
    assert figures == {"log/p0": (5, 219, pytest.approx(43.8)), "log/p1": (5, 130, pytest.approx(26.0))}


@pytest.mark.parametrize(
    "paths",
    [
        [f"rllib-2.61/new_{mode}" for mode in ("episodes", "columns_plain", "columns_compressed")],
        [f"minari/dictdrive/{kind}-v0" for kind in ("hdf5", "arrow")],
    ],
)
def test_formats_of_the_same_episodes_agree(samples, paths):
    def content(path):
        episodes = [{k: v.tolist() for k, v in e.items() if k != "episode.id"} for e in rb.import_logs(samples / path)]
        return sorted(episodes, key=lambda episode: str(episode["action"]))

    first, *others = map(content, paths)
    assert any(name.startswith("final_obs") for name in first[0])
    assert all(other == first for other in others)


def target_a(obs):
    right = 1 / (1 + np.exp(-obs @ np.array([0, 0, 3, 0.75])))
    return rb.Categorical(probs=np.stack([1 - right, right], axis=1))


CLIFF = {"factory": "rollbook.tasks.environments.cliff:CliffPolicy", "kwargs": {"epsilon": 0.2}}


@pytest.mark.parametrize(
    ("path", "target", "pdis", "snpdis"),
    [
        ("old_cartpole_compressed.json", target_a, 28.513025, 30.591356),
        ("old_cartpole_split.json", target_a, 22.652228, 24.966938),
        ("old_cliff_eps05.json", CLIFF, -6.735553, -7.721101),
    ],
)
def test_estimates(samples, path, target, pdis, snpdis):
    found = rb.estimate(
        rb.import_logs(samples / "rllib-2.61" / path), target, gamma=0.99, estimators=["pdis", "snpdis"]
    )
    assert (found["pdis"]["v_target"], found["snpdis"]["v_target"]) == pytest.approx((pdis, snpdis), rel=1e-6)


def test_the_behaviors_own_value(samples):
    data = rb.import_logs(samples / "rllib-2.61/old_cartpole_compressed.json")
    assert rb.estimate(data, target_a, estimators=["pdis"])["pdis"]["v_behavior"] == pytest.approx(25.305329)


def test_the_manuals_bandit_job_on_the_real_log(samples, folder):
    source = {"path": samples / "open-bandit/bts_men.csv", "action_space": {"n": 34}}
    uniform = {"dataset": "log", "target": "random", "gamma": 1, "estimators": ["pdis", "snpdis"]}
    result = run(folder, source, estimates={"uniform": uniform})
    found, weights = result["estimates"]["uniform"], result["estimate_details"]["uniform"]["diagnostics"]
    assert weights["effective_sample_size"] == pytest.approx(655.7, abs=0.05)
    assert (found["pdis"]["v_target"], found["snpdis"]["v_target"]) == pytest.approx((0.0030086, 0.0031894), abs=5e-8)
