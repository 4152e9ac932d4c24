"""Datasets that Minari's own DataCollector records, which needs JAX, against Minari's own reading of them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rollbook as rb

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("ignore")]

ACTIONS = {"numbers": spaces.MultiDiscrete([2, 3]), "text": spaces.Text(4, charset="abc")}


class Camera(gym.Env):
    observation_space = spaces.Box(0, 255, (40, 40, 3), np.uint8)  # Minari stores it as JPEG.

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation_space.sample(), {"time": 0}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), self.time / 2, self.time == 4, False, {"time": self.time}


@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_whole_and_interrupted_episodes_are_read_as_minari_reads_them(folder, monkeypatch, data_format, actions):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    env = minari.DataCollector(Camera(ACTIONS[actions]), record_infos=True, data_format=data_format)
    env.action_space.seed(0)
    for steps in (4, 2, 4, 1):
        env.reset()
        for _ in range(steps):
            env.step(env.action_space.sample())
    dataset = env.create_dataset("camera-v0")
    data = rb.import_logs("camera-v0")
    for ours, own in zip(data, dataset.iterate_episodes(), strict=True):
        taken = np.array(data.labels["action"])[ours["action"]] if actions == "text" else ours["action"]
        np.testing.assert_array_equal(taken, own.actions)
        np.testing.assert_array_equal([*ours["obs"], ours["final_obs"]], own.observations)
        np.testing.assert_array_equal([ours["reward"], ours["info.time"]], [own.rewards, own.infos["time"][1:]])
        assert (ours["terminated"], ours["truncated"]) == (own.terminations[-1], own.truncations[-1])
