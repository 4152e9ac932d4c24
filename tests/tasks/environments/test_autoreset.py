"""Vector environments that declare no autoreset mode, against the same ones with their mode declared."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from toys import assert_same_episodes

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning", "ignore:.*every episode.s return is 0")


class Task(gym.Env):
    """Its first step shows one sign of being a real step, or none."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(3)

    def __init__(self, sign):
        self.sign = sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros(1) if self.sign == "leaves start" else self.np_random.uniform(size=1)
        self.time, self.length = 0, 1 if self.sign == "ends" else self.np_random.integers(2, 6)
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.time += 1
        self.place = self.place + (action if self.sign == "heeds action" else 1)
        done = bool(self.time == self.length)
        return self.place.astype(np.float32), float(self.sign == "pays" or self.time == 3), done, False, {}


class Undeclared(VectorEnv):
    """Hides another's mode, and its final observations."""

    def __init__(self, env):
        self.inner, self.num_envs = env, env.num_envs
        self.single_observation_space, self.single_action_space = env.single_observation_space, env.single_action_space

    def reset(self, **arguments):
        return self.inner.reset(**arguments)

    def step(self, actions):
        return *self.inner.step(actions)[:4], {}


def declared(num_envs, sign, mode=AutoresetMode.NEXT_STEP):
    return SyncVectorEnv([lambda: Task(sign)] * num_envs, autoreset_mode=mode)


def run(make, policy="random", **options):
    return rb.rollout(make, policy, episodes=12, num_envs=3, vectorization="native", **options)


SIGNS = ["ends", "pays", "leaves start", "heeds action"]


@pytest.mark.parametrize("sign", SIGNS)
def test_a_next_step_environment_is_found_out_and_a_same_step_one_never_passes_for_it(sign):
    assert_same_episodes(
        run(lambda num_envs: Undeclared(declared(num_envs, sign))), run(lambda num_envs: declared(num_envs, sign))
    )
    with pytest.raises(rb.InputError, match="declares no autoreset_mode, and a trial did not show"):
        run(lambda num_envs: Undeclared(declared(num_envs, sign, AutoresetMode.SAME_STEP)))


def test_a_factory_of_one_size_gets_several_trials():
    assert_same_episodes(
        run(lambda num_envs: Undeclared(declared(3, "pays"))), run(lambda num_envs: declared(3, "pays"))
    )


def test_with_no_sign_it_is_refused():
    with pytest.raises(rb.InputError, match="a trial did not show"):
        run(lambda num_envs: Undeclared(declared(num_envs, None)))


class Countdown(VectorEnv):
    """Pays 1 a step, and ends after `length` of the action 1 in a row. Then it stands still, and is never reset."""

    single_observation_space = single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, length):
        self.num_envs, self.length = num_envs, length

    def reset(self, *, seed=None, options=None):
        self.streak, self.is_over = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return 0 * self.streak, {}

    def step(self, actions):
        reward, self.streak = 1.0 * ~self.is_over, (self.streak + 1) * actions
        done = (self.streak == self.length) & ~self.is_over
        self.is_over |= done
        return 0 * self.streak, reward, done, np.zeros_like(done), {}


def test_one_that_stands_still_after_an_ending_is_refused():
    with pytest.raises(rb.InputError, match="a trial did not show"):
        run(lambda num_envs: Countdown(num_envs, 2), max_steps=5)


def test_the_mode_does_not_matter_until_the_environment_ends_an_episode():
    assert run(lambda num_envs: Countdown(num_envs, 40), max_steps=50).load()["reward"].sum() == 12 * 50
    with pytest.raises(rb.InputError, match="no episode ended under random actions"):
        run(lambda num_envs: Countdown(num_envs, 40), lambda obs: obs + 1, max_steps=50)


def test_rewards_and_flags_may_be_columns():
    class Columns(Undeclared):
        def step(self, actions):
            obs, *values, info = super().step(actions)
            return obs, *(each[:, None] for each in values), info

    def wrapped(num_envs):
        return gym.wrappers.vector.TransformReward(Columns(declared(num_envs, "pays")), np.negative)

    plain = run(lambda num_envs: declared(num_envs, "pays"))
    assert_same_episodes(run(lambda num_envs: Columns(declared(num_envs, "pays"))), plain)
    with pytest.warns(rb.RollbookWarning, match="a wrapper changes"):
        batch = run(wrapped).load()
    assert batch["raw_reward"].tolist() == plain.load()["reward"].tolist()
