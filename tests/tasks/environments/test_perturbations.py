"""The ready wrappers for noise and delay."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning")


class Echo(gym.Env):
    """Observes zeros, and reports the action that it was given."""

    def __init__(self, action_space=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = action_space or spaces.Box(-9, 9, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), self.np_random.random(), False, False, {"given": action}


def collect(wrappers, policy, space=None, **options):
    listed = [{"factory": f"rollbook:{name}", "kwargs": kwargs} for name, kwargs in wrappers.items()]
    env = {"factory": lambda: Echo(space), "wrappers": listed}
    return rb.rollout(env, policy, episodes=20, max_steps=50, **options).load()


def still(obs):
    return np.zeros((len(obs), 2))


def test_noise_has_its_std_follows_the_seed_alone_and_leaves_the_environments_draws():
    wrappers = {"ActionNoise": {"std": 0.5}, "ObservationNoise": {"std": [1.0, 3.0]}}
    batch, other = collect(wrappers, still), collect(wrappers, still, num_envs=3, episodes_per_shard=7)
    draws = np.concatenate([batch["obs"] / [1, 3], batch["info.given"] / 0.5], axis=1)
    np.testing.assert_allclose(draws.T @ draws / len(draws), np.eye(4), atol=4 * np.sqrt(2 / len(draws)))
    assert len(np.unique(batch["obs"][batch.first_row, 0])) == 20
    for name in ("obs", "info.given"):
        np.testing.assert_array_equal(batch[name], other[name])
    np.testing.assert_array_equal(batch["reward"], collect({}, still)["reward"])
    assert not batch["action"].any()


def test_a_discrete_action_is_replaced_as_often_as_asked():
    wrappers, space = {"ActionNoise": {"probability": 0.4}}, spaces.Discrete(4, start=1)
    given = collect(wrappers, lambda obs: np.ones(len(obs), int), space)["info.given"]
    np.testing.assert_allclose(np.bincount(given) / len(given), [0, 0.7, 0.1, 0.1, 0.1], atol=0.06)


@pytest.mark.parametrize("steps", [0, 3])
def test_a_delayed_action_arrives_late_and_never_in_the_next_episode(steps):
    batch = collect({"ActionDelay": {"steps": steps}}, "random", num_envs=2)
    expected = np.where((batch.time >= steps)[:, None], np.roll(batch["action"], steps, axis=0), 0)
    np.testing.assert_array_equal(batch["info.given"], expected)


def test_a_grid_of_levels_shares_its_draws():
    env = {"id": "CartPole-v1", "wrappers": [{"factory": "rollbook:ObservationNoise", "kwargs": {"std": "{noise}"}}]}
    levels = rb.rollout(env, "random", episodes=3, grid={"noise": [0, 0.1, 0.2]})
    none, little, more = (data.load()["obs"] for data in levels.values())
    np.testing.assert_allclose(more - none, 2 * (little - none), atol=1e-5)
    assert (little != none).all()


def test_pixels_stay_pixels_and_unnamed_parts_stay_clean():
    env = Echo()
    env.observation_space = spaces.Dict({"pixels": spaces.Box(0, 255, (50,), np.uint8), "mask": spaces.MultiBinary(2)})
    env.reset = lambda seed: ({"pixels": np.full(50, 250, np.uint8), "mask": np.ones(2, np.int8)}, {})
    obs, _ = rb.ObservationNoise(env, {"pixels": 20}).reset(seed=0)
    assert obs in env.observation_space
    assert (150 < obs["pixels"].min() < 250, obs["pixels"].max(), obs["mask"].tolist()) == (True, 255, [1, 1])
    with pytest.raises(rb.InputError, match="name those to change"):
        rb.ObservationNoise(env, 0.1)


@pytest.mark.parametrize(
    ("wrapper", "kwargs", "message"),
    [
        (rb.ObservationNoise, {"std": -1}, "0 or more"),
        (rb.ObservationNoise, {"std": [1, 2, 3]}, r"shape \(2,\)"),
        (rb.ActionNoise, {"probability": 0.1}, "`std` for a Box"),
        (rb.ActionDelay, {"steps": 1.5}, "whole number"),
        (rb.ActionDelay, {"steps": 1, "initial": 10}, "is not in"),
    ],
)
def test_bad_arguments_are_refused(wrapper, kwargs, message):
    with pytest.raises(rb.InputError, match=message):
        wrapper(Echo(), **kwargs)


def test_no_noise_leaves_an_action_outside_its_bounds():
    given = collect({"ActionNoise": {"std": 0}}, lambda obs: obs + 20, action_transform="none")["info.given"]
    assert (given == 20).all()


@pytest.mark.parametrize(
    ("space", "initial"),
    [
        (spaces.Discrete(3), 1.7),
        (spaces.Dict({"grip": spaces.Discrete(2)}), {"gripper": 1}),
        (spaces.Tuple([spaces.Discrete(2)] * 2), [1]),
    ],
)
def test_a_first_action_is_never_replaced_by_another(space, initial):
    with pytest.raises(rb.InputError, match="`initial`"):
        rb.ActionDelay(Echo(space), 1, initial)
