"""MuJoCo, highway-env, PettingZoo's own environments and Atari."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from relay import assert_replays
from toys import assert_same_episodes

import rollbook as rb

pytestmark = pytest.mark.simulators


def test_a_mujoco_reporters_values_equal_the_simulators(example):
    metrics = example("mujoco")["datasets"]["flailing"]["metrics"]
    env, peaks, typical = gym.make("Ant-v5"), [], []
    model, data = env.unwrapped.model, env.unwrapped.data
    for episode in rb.open_dataset("runs/ant", "flailing"):
        env.reset(seed=int(episode["seed"]))
        torques = []
        for action in episode["action"]:
            env.step(action)
            torques.append(data.actuator_force * model.actuator_gear[:, 0])
        np.testing.assert_array_equal(episode["report.SAFETY/torque"], torques)
        peaks.append(np.abs(torques).max(axis=0))
        typical.append(np.sqrt(np.square(torques).mean(axis=0)))
        np.testing.assert_array_equal(episode["episode.SAFETY/torque"], peaks[-1])
    np.testing.assert_allclose(metrics["SAFETY/torque_mean"], np.mean(peaks, axis=0), rtol=1e-12)
    np.testing.assert_allclose(metrics["SAFETY/typical_torque_mean"], np.mean(typical, axis=0), rtol=1e-12)


def test_the_highway_example_equals_a_plain_loop(example):
    metrics = example("highway")["datasets"]["random"]["metrics"]
    env = gym.make("highway_env:highway-fast-v0", config={"duration": 10, "vehicles_count": 10})
    episodes = []
    for episode in rb.open_dataset("runs/highway", "random"):
        env.reset(seed=int(episode["seed"]))
        episodes.append([env.step(action)[4] for action in episode["action"]])
    assert metrics["SAFETY/crash_rate_mean"] == pytest.approx(np.mean([infos[-1]["crashed"] for infos in episodes]))
    right_lane = [np.mean([info["rewards"]["right_lane_reward"] for info in infos]) for infos in episodes]
    assert metrics["PERFORMANCE/right_lane_mean"] == pytest.approx(np.mean(right_lane))


def test_an_intersection_does_not_change_the_traffic_of_later_highways():
    def highway():
        return rb.rollout("highway_env:highway-fast-v0", "random", episodes=1, max_steps=4)

    before = highway()
    rb.rollout("highway_env:intersection-v0", "random", episodes=1, max_steps=1)
    np.testing.assert_array_equal(before[0]["obs"], highway()[0]["obs"])


def test_the_pettingzoo_example_equals_a_plain_loop(example):
    from mpe2.simple_tag_v4 import parallel_env

    datasets = example("pettingzoo")["datasets"]
    team = {name.removeprefix("tag/"): rb.open_dataset("runs/tag", name) for name in datasets}
    assert list(team) == ["adversary_0", "adversary_1", "agent_0"]
    assert_replays(lambda: parallel_env(num_adversaries=2, num_good=1, num_obstacles=0), team, 40)
    np.testing.assert_allclose(team["agent_0"].load()["action_probs"], 0.2)
    np.testing.assert_allclose(team["adversary_0"].load()["action_probs"].max(axis=1), 0.84)


def test_knights_and_archers_leave_early_and_repeat_in_any_shards():
    name, options = "butterfly/knights_archers_zombies-v11", {"spawn_delay": 2, "max_zombies": 20, "max_cycles": 200}
    env = {"id": f"pettingzoo:{name}", "kwargs": options}
    whole, apart = (rb.rollout(env, "random", episodes=3, episodes_per_shard=size, num_envs=1) for size in (3, 1))
    assert np.ptp([data.load()["length"] for data in whole.values()], axis=0).any()
    assert_replays(lambda: pettingzoo.make("parallel", name, **options), whole, 3)
    for agent in whole:
        assert_same_episodes(whole[agent], apart[agent])


def test_atari_frames_are_exact_and_never_all_in_memory():
    tracemalloc.start()
    try:
        data = rb.rollout("ale_py:ALE/Pong-v5", "random", episodes=24, max_steps=100, num_envs=1, threads=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < data.steps * 210 * 160 * 3 * 0.75
    env, episode = gym.make("ale_py:ALE/Pong-v5"), data[23]
    frames = [env.reset(seed=int(episode["seed"]))[0], *(env.step(action)[0] for action in episode["action"])]
    np.testing.assert_array_equal([*episode["obs"], episode["final_obs"]], frames)


@pytest.mark.parametrize(
    ("typed", "meant"), [("ale_py:ALE/Pnog-v5", "ALE/Pong-v5"), ("mpe2:simple_tag_v4", "mpe/simple_tag-v4")]
)
def test_an_unknown_id_in_a_package_gets_the_nearest_name(typed, meant):
    with pytest.raises(rb.InputError, match=f"Did you mean '{meant}'"):
        rb.rollout(typed, "random", episodes=1)


def test_a_parallel_game_played_in_turns_gives_each_agent_the_same_episodes():
    def chase(obs):
        return 1 + obs[:, 4:8].argmax(axis=1)

    game = {"id": "mpe2:mpe/simple_spread-v4"}
    together = rb.rollout(game, chase, episodes=3)
    in_turns = rb.rollout(game | {"wrappers": ["pettingzoo.utils:parallel_to_aec"]}, chase, episodes=3)
    for agent, data in together.items():
        expected, found = data.load(), in_turns[agent].load()
        for column in ("obs", "action", "reward", "final_obs", "terminated", "truncated"):
            np.testing.assert_array_equal(found[column], expected[column])
