"""Real MetaDrive episodes against plain loops."""

import importlib
import json
import sys
from contextlib import closing, contextmanager
from functools import partial
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest

import rollbook as rb
from rollbook.pipeline.engine.session import Options
from rollbook.pipeline.job import import_scan, resolver
from rollbook.pipeline.job.job import load_job
from rollbook.pipeline.run.runner import open_session, producers_for

pytestmark = pytest.mark.simulators

ROADS = {"start_seed": 7, "num_scenarios": 2, "map": "S", "traffic_density": 0.2, "horizon": 30}
IDM = "metadrive.policy.idm_policy:IDMPolicy"

DRIVER = """
    import numpy as np

    def swerving():
        return lambda obs: np.stack([np.where(obs[:, -120:].min(axis=1) < 0.2, 0.3, 0.02), np.ones(len(obs))], axis=1)
"""

OVER_STEPS = ["velocity", "lateral_dist", "steering", "acceleration", "step_reward"]
SUMS = ["cost", "num_crash_vehicle", "num_crash_object", "num_crash_human", "num_on_line"]
MEANS = ["step_reward_lateral", "step_reward_heading", "step_reward_action_smooth"]
LASTS = ["route_completion", "curriculum_level", "scenario_index", "track_length", "scenario_difficulty"]
FROM_HISTORY = ["num_stored_maps", "data_coverage", "curriculum_success", "curriculum_route_completion"]


@pytest.fixture(scope="module", autouse=True)
def metadrive():
    """Fails a test that would download the assets, which only rendering needs."""
    if sys.version_info >= (3, 12):
        pytest.skip("MetaDrive needs Python 3.11")
    importlib.import_module("pygame.freetype")  # After Panda3D, it would crash the tests of other simulators.
    import metadrive

    with mock.patch("metadrive.engine.base_engine.pull_asset", side_effect=AssertionError("it tried to download")):
        yield metadrive


@contextmanager
def plain(kind, config):
    """An environment that Rollbook has had no hand in."""
    with (
        mock.patch("metadrive.engine.base_engine.BaseEngine.try_pull_asset"),
        closing(kind({**config, "log_level": 50})) as env,
    ):
        yield env


def drive(kind, config, scenario, policy):
    """One episode's observations, rewards and infos, from a new engine."""
    with plain(kind, config) as env:
        (obs, _), steps, over = env.reset(seed=scenario), [], False
        while not over:
            after, reward, terminated, truncated, info = env.step(policy(obs[None])[0].astype(np.float32))
            steps.append((obs.copy(), reward, dict(info)))
            obs, over = after, terminated or truncated
    return list(zip(*steps, strict=True))


def driving_metrics(infos):
    """One episode's values, as MetaDrive's training scripts define them."""
    last = infos[-1]
    rates = {"success_rate": last["arrive_dest"], "crash_rate": last["crash"], "out_of_road_rate": last["out_of_road"]}
    values = rates | {"max_step_rate": not any(rates.values())}
    series = {key: [info[key] for info in infos] for key in last}
    values |= {f"{key}_{f.__name__}": f(series[key]) for key in OVER_STEPS if key in last for f in (min, np.mean, max)}
    values |= {key: sum(series[key]) for key in SUMS if key in last}
    values |= {key: np.mean(series[key]) for key in MEANS if key in last}
    values |= {key: last[key] for key in LASTS if key in last}
    return {key: float(value) for key, value in values.items()}


@pytest.fixture(scope="module")
def recordings(metadrive, tmp_path_factory):
    """A folder of three scenarios for ScenarioEnv, recorded from MetaDrive's own driver."""
    from metadrive.policy.idm_policy import IDMPolicy
    from metadrive.scenario.utils import save_dataset

    config = {**ROADS, "start_seed": 0, "num_scenarios": 3, "horizon": 60, "agent_policy": IDMPolicy}
    with plain(metadrive.MetaDriveEnv, config) as env:
        scenarios, _ = env.export_scenarios(lambda obs: [0, 0], scenario_index=[0, 1, 2])
    path = tmp_path_factory.mktemp("metadrive") / "scenarios"
    save_dataset(list(scenarios.values()), "roads", "1", str(path))
    return str(path)


@pytest.mark.parametrize("kind", ["MetaDriveEnv", "ScenarioEnv"])
def test_the_driving_preset_equals_a_plain_loop_with_and_without_a_cluster(
    kind, metadrive, recordings, write, cli, client
):
    if kind == "MetaDriveEnv":
        config, scenarios = ROADS | {"horizon": 60}, [7, 8, 7]
    else:
        config = {"data_directory": recordings, "start_scenario_index": 1, "num_scenarios": 2, "horizon": 60}
        scenarios = [1, 2, 1]
    exec(write("drivers.py", DRIVER).read_text(), names := {})
    runs = {number: drive(getattr(metadrive, kind), config, number, names["swerving"]()) for number in set(scenarios)}
    episodes = [driving_metrics(runs[number][2]) for number in scenarios]
    expected = {
        f"{key}_{f.__name__}": f([e[key] for e in episodes]) for key in episodes[0] for f in (min, np.mean, max)
    }
    assert len(episodes[0]) == (32 if kind == "ScenarioEnv" else 18)

    env = {"factory": f"metadrive.envs:{kind}", "kwargs": {"config": config}}
    roads = {"env": env, "policy": "drivers:swerving", "episodes": 3}
    ways = [("local", 3, ["--threads", 1]), ("cluster", 2, ["--cluster", client.scheduler.address])]
    for store, size, options in ways:
        job = {"store": store, "datasets": {"roads": roads | {"episodes_per_shard": size}}, "presets": ["driving"]}
        done = cli("run", write("job.yaml", json.dumps(job)), "--json", *options)
        assert done.returncode == 0, done.stderr
        assert "retr" not in done.stderr  # No worker crashed on the way.
        result = json.loads(done.stdout)["datasets"]["roads"]
        found = {name.partition("/")[2]: value for name, value in result["metrics"].items()}
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-9, abs=1e-12)
        assert all((f"{key}_mean" in found) == (kind == "ScenarioEnv") for key in FROM_HISTORY)
        assert result["headline"]["out"] == pytest.approx(expected["out_of_road_rate_mean"])
        assert result["headline"]["length"] == pytest.approx(np.mean([len(runs[number][1]) for number in scenarios]))
        for stored, number in zip(rb.open_dataset(store, "roads"), scenarios, strict=True):
            assert stored["seed"] == number
            np.testing.assert_array_equal(stored["obs"], runs[number][0])
            np.testing.assert_array_equal(stored["reward"], runs[number][1])


def on_threads(kind, **config):
    """A live factory, which stays in this process."""
    return partial(kind, config=config)


def test_an_agent_policys_actions_are_stored_in_place_of_the_ignored_ones(metadrive):
    from metadrive.policy.idm_policy import IDMPolicy

    config = ROADS | {"agent_policy": IDMPolicy}
    [episode] = rb.rollout(on_threads(metadrive.MetaDriveEnv, **config), "random", episodes=1)
    _, _, infos = drive(metadrive.MetaDriveEnv, config, 7, lambda obs: np.zeros((1, 2)))
    np.testing.assert_array_equal(episode["action"], np.float32([info["action"] for info in infos]))
    applied = episode.get("applied_action", episode["action"])
    np.testing.assert_array_equal(applied, np.float32([info["raw_action"] for info in infos]))
    assert "log_prob" not in episode


def test_a_replayed_car_has_no_actions(metadrive, recordings):
    from metadrive.policy.replay_policy import ReplayEgoCarPolicy

    env = on_threads(metadrive.ScenarioEnv, data_directory=recordings, agent_policy=ReplayEgoCarPolicy, horizon=20)
    data = rb.rollout(env, "random", episodes=1)
    assert not {"action", "log_prob"} & set(data.columns)
    assert data[0]["info.route_completion"][-1] > 0


def test_wrappers_and_limits(metadrive):
    env = {
        "factory": on_threads(metadrive.MetaDriveEnv, **ROADS | {"horizon": 5}),
        "wrappers": [lambda env: gym.wrappers.TransformReward(env, lambda reward: 2.0)],
    }
    with pytest.warns(rb.RollbookWarning, match="after 5 steps, so it has no effect"):
        data = rb.rollout(env, "random", episodes=3, max_steps=50, num_envs=4, fresh_env=True)
    assert [(episode["reward"].sum(), episode["truncated"]) for episode in data] == 3 * [(10, True)]
    assert rb.rollout(env, "random", seeds=[8], max_steps=3).steps == 3


def test_a_failure_leaves_the_process_able_to_run_another(metadrive):
    def failing():
        metadrive.MetaDriveEnv(ROADS).reset(seed=7)
        raise OSError("no fuel")

    with pytest.raises(rb.RollbookError, match="no fuel"):
        rb.rollout(failing, "random", episodes=1)
    assert rb.rollout(on_threads(metadrive.MetaDriveEnv, **ROADS), "random", episodes=1, max_steps=2).steps == 2


def test_the_users_open_environment_can_be_borrowed_but_not_joined(metadrive):
    with plain(metadrive.MetaDriveEnv, ROADS) as env:
        env.reset(seed=7)
        with pytest.raises(rb.InputError, match="another is open"):
            rb.rollout(on_threads(metadrive.MetaDriveEnv, **ROADS), "random", episodes=1)
        assert rb.rollout(env, "random", episodes=2, max_steps=2).load()["seed"].tolist() == [7, 8]
        assert env.engine is not None


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"agent_policy": IDM}, {"policy": lambda obs: obs[:, :2]}, "IDMPolicy, does the driving"),
        ({"agent_policy": "IDMPolicy"}, {}, "Write module:name"),
        ({"agent_policy": IDM.lower()}, {}, "Did you mean 'IDMPolicy'"),
        ({"num_scenarios": -1}, {}, "num_scenarios is -1"),
        ({}, {"seeds": [0]}, "has 7 to 8"),
        ({"trafic_density": 0}, {}, "no option 'trafic_density'. Did you mean 'traffic_density'"),
    ],
)
def test_a_wrong_job_is_refused_by_name(metadrive, config, options, message):
    env = {"factory": metadrive.MetaDriveEnv, "kwargs": {"config": ROADS | config}}
    with pytest.raises(rb.InputError, match=message):
        rb.rollout(env, **{"policy": "random", "episodes": 1} | options)


def test_the_example_runs_once_and_counts_metadrives_version(example, monkeypatch):
    datasets = example("metadrive")["datasets"]
    for name in ("cruise", "idm"):
        assert rb.open_dataset("runs/driving", name).load()["seed"].tolist() == [100, 101]
        assert datasets[name]["metrics"]["PERFORMANCE/route_completion_mean"] > 0.5
    assert example("metadrive")["work"]["rollout"]["computed"] == 0

    def key():
        job, folder = load_job("job.yaml")
        with open_session(job, folder, Options()) as session:
            return producers_for(job, session)["cruise"].recipe.key

    before = key()
    assert import_scan.package_version("metadrive")
    real = import_scan.package_version
    monkeypatch.setattr(resolver, "package_version", lambda name: "99" if name == "metadrive" else real(name))
    assert key() != before
