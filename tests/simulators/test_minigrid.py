import gymnasium
import numpy as np
import pytest

import rollbook as rb

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("error::rollbook.RollbookWarning")]

ENV = "minigrid:MiniGrid-GoToDoor-5x5-v0"
LEFT, FORWARD, DONE = 0, 2, 6


def reads_its_mission(obs):
    moves = np.where(obs["direction"] % 2, FORWARD, LEFT)
    return np.where([len(mission) % 2 for mission in obs["mission"]], moves, DONE)


def test_raw_minigrid_equals_a_plain_loop():
    data, env = rb.rollout(ENV, reads_its_mission, episodes=30, max_steps=5), gymnasium.make(ENV)
    for episode in data:
        obs, _ = env.reset(seed=int(episode["seed"]))
        for mission, action, reward in zip(episode["obs.mission"], episode["action"], episode["reward"], strict=True):
            assert mission == obs["mission"]
            assert [action] == reads_its_mission({key: np.array([value]) for key, value in obs.items()})
            obs, paid, *_ = env.step(action)
            assert reward == paid
    assert len({episode["obs.mission"][0] for episode in data}) > 2
