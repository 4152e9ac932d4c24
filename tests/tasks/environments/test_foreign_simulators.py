"""Simulators that speak torch, take their seed when they are made, or have another interface."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning")


class TorchWalk(gym.vector.VectorEnv):
    """Walks from a start drawn by the seed that it was made with, until it passes 10. It reuses its tensors."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space = spaces.Dict({"place": spaces.Box(0, 20, (1,))})
    single_action_space = spaces.Discrete(3)

    def __init__(self, num_envs, seed, takes_numpy=False):
        import torch

        self.torch, self.num_envs, self.takes_numpy = torch, num_envs, takes_numpy
        self.generator = torch.Generator().manual_seed(seed)
        self.place = torch.rand(num_envs, 1, generator=self.generator)

    def reset(self, *, seed=None, options=None):
        return {"place": self.place}, {}

    def step(self, action):
        stride = (self.torch.from_numpy(action) if self.takes_numpy else action).float() + 1
        self.place += stride[:, None]
        last, done = self.place.clone(), self.place[:, 0] > 10
        self.place[done] = self.torch.rand(int(done.sum()), 1, generator=self.generator)
        info = {"final_obs": {"place": last}, "final_info": {"stride": stride}, "stride": stride, "_stride": ~done}
        return {"place": self.place}, stride.clone().requires_grad_(), done, self.torch.zeros_like(done), info


@pytest.mark.parametrize("takes_numpy", [False, True])
def test_a_torch_simulator_is_given_tensors_and_a_seed_for_each_shard(takes_numpy):
    env = {"factory": TorchWalk, "kwargs": {"takes_numpy": takes_numpy}}
    batch = rb.rollout(env, "random", episodes=40, episodes_per_shard=20, num_envs=4, vectorization="native").load()
    place = batch["obs.place"][:, 0]
    following = np.roll(place, -1)
    following[batch.last_row] = batch["final_obs.place"][:, 0]
    for stride in (following - place, batch["reward"], batch["info.stride"]):
        np.testing.assert_allclose(stride, batch["action"] + 1, atol=1e-5)
    np.testing.assert_array_equal(np.flatnonzero(following > 10), batch.last_row)
    assert len(np.unique(place[batch.first_row])) == 40


@pytest.mark.parametrize("vectorization", ["sync", "native"])
def test_a_vec_env_is_named(vectorization):
    from stable_baselines3.common.env_util import make_vec_env

    with pytest.raises(rb.InputError, match=r"VecEnv\. Give the single environment.*frame_stack: 4"):
        rb.rollout(make_vec_env("CartPole-v1"), "random", episodes=2, vectorization=vectorization)


def test_dm_env_is_named():
    class Suite:
        reset = step = observation_spec = action_spec = None

    with pytest.raises(rb.InputError, match="shimmy:DmControlCompatibilityV0"):
        rb.rollout(Suite, "random", episodes=2)


def test_a_reset_that_takes_no_seed_is_named():
    class Old(gym.Env):
        observation_space = action_space = spaces.Discrete(2)

        def reset(self):
            return 0

    with pytest.raises(rb.InputError, match=r"def reset\(self, \*, seed=None"):
        rb.rollout(Old, "random", episodes=2)


def test_a_simulator_of_one_instance_is_told_the_line_that_mends_it():
    class Engine(gym.Wrapper):
        is_open = False

        def __init__(self):
            if Engine.is_open:
                raise RuntimeError("the engine is already running")
            super().__init__(gym.make("CartPole-v1"))
            Engine.is_open = True

        def close(self):
            Engine.is_open = False

    with pytest.raises(rb.InputError, match=r"(?s)already running.*`num_envs: 1`"):
        rb.rollout(Engine, "random", episodes=4)
    assert len(rb.rollout(Engine, "random", episodes=4, num_envs=1)) == 4


def test_a_vector_environment_that_seeds_itself_gets_a_warning():
    class OwnSeed(gym.vector.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=7)

    with pytest.warns(rb.RollbookWarning, match="same starts whatever the seed"):
        rb.rollout(
            lambda num_envs: OwnSeed(gym.make_vec("CartPole-v1", num_envs)),
            "random",
            episodes=8,
            vectorization="native",
        )


def test_a_vector_environment_of_another_class_is_not_taken_for_one():
    class Many(gym.Env):
        is_vector_env, observation_space, action_space = True, spaces.Discrete(2), spaces.Discrete(2)

    class OldMany:
        num_envs, action_space = 4, type("Box", (), {"__module__": "gym.spaces.box"})()

    for env in (Many, OldMany):
        with pytest.raises(rb.InputError, match="set vectorization: native"):
            rb.rollout(env, "random", episodes=2)
