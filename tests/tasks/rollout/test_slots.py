"""A user's vector environment, whose slots need not be alike."""

import shutil
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

import rollbook as rb
from rollbook.tasks.environments.native import NativeSimulator
from rollbook.tasks.rollout.slots import equal_shares, favored_short_slots

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


class Tasks(VectorEnv):
    """The first half of its slots wins in one step, and the second loses in nine."""

    single_observation_space, single_action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)

    def __init__(self, num_envs, saved=False, last="final_obs"):
        self.num_envs, self.saved, self.last = num_envs, saved, last
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.wins = np.arange(num_envs) < num_envs / 2

    def look(self):
        return np.stack([self.start, self.time], 1).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        self.random = np.random.default_rng(seed)
        self.start, self.time = self.random.random(self.num_envs), np.zeros(self.num_envs)
        return self.look(), {}

    def step(self, actions):
        self.time += 1
        done = self.wins | (self.time == 9)
        info = {"time": self.time.copy()} | ({self.last: self.look()} if self.last else {})
        self.time[done] = 0
        self.start = np.where(done & (not self.saved), self.random.random(self.num_envs), self.start)
        return self.look(), 1.0 * self.wins, done, np.zeros_like(done), info


def collect(episodes=128, num_envs=None, **kwargs):
    options = {"episodes": episodes, "num_envs": num_envs, "vectorization": "native"}
    return rb.rollout(partial(Tasks, **kwargs), "random", **options).load()


@pytest.mark.parametrize(("episodes", "num_envs"), [(128, None), (60, 6)])
def test_short_episodes_do_not_fill_the_sample(episodes, num_envs):
    batch = collect(episodes, num_envs)
    assert batch["reward"].sum() / len(batch) == 0.5


def test_every_slot_is_as_likely_to_give_an_extra_episode():
    shares = np.array([equal_shares(11, 8, seed * 7919) for seed in range(2000)])
    assert (shares.sum(axis=1) == 11).all()
    np.testing.assert_allclose(shares.mean(axis=0), 11 / 8, atol=4 * np.sqrt(3 / 8 * 5 / 8 / 2000))


def test_stored_episodes_that_favored_short_slots_are_simulated_again(folder, monkeypatch):
    def share_of_wins():
        options = {"episodes": 256, "num_envs": 8, "vectorization": "native", "store": "runs", "key": "same"}
        return rb.rollout({"factory": "tasks:Tasks"}, "random", **options).load()["reward"].sum() / 256

    shutil.copy(__file__, "tasks.py")
    with monkeypatch.context() as earlier:
        earlier.setattr(NativeSimulator, "has_alike_slots", True)
        assert share_of_wins() > 0.8
    assert share_of_wins() == 0.5


def test_alike_slots_are_not_taken_for_unlike_ones():
    draws = np.random.default_rng(0)
    assert not any(favored_short_slots(draws.geometric(0.05, 400), width) for width in (2, 8, 50) for _ in range(10))


@pytest.mark.parametrize("saved", [False, True])
def test_episodes_share_a_seed_exactly_if_they_share_a_start(saved):
    batch = collect(80, 8, saved=saved)
    starts, seeds = batch["obs"][batch.first_row, 0], batch["seed"]
    np.testing.assert_array_equal(starts[:, None] == starts, seeds[:, None] == seeds)
    assert len(set(seeds)) == (16 if saved else 80)


@pytest.mark.parametrize("last", [None, "final_observation"])
def test_the_last_observation_may_have_another_name_or_be_missing(last):
    batch = collect(16, 4, last=last)
    assert batch["reward"].sum() == 8
    if last:
        np.testing.assert_array_equal(batch["final_obs"][:, 1], batch.length)
    else:
        assert "final_obs" not in batch
        np.testing.assert_array_equal(batch["info.time"], batch.time + 1)


def test_a_saved_start_is_the_unit():
    options = {"episodes": 80, "num_envs": 8, "vectorization": "native"}
    found = [rb.reduce(rb.rollout(partial(Tasks, saved=saved), "random", **options)).result for saved in (True, False)]
    assert [result.get("found_unit") for result in found] == [{"column": "seed", "reason": "start"}, None]
