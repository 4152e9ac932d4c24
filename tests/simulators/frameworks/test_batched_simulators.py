"""gymnax and EnvPool, against Gymnasium's own CartPole."""

import gymnasium as gym
import numpy as np
import pytest

import rollbook as rb

pytestmark = pytest.mark.simulators

ENVPOOL = {"factory": "envpool:make_gymnasium", "kwargs": {"task_id": "CartPole-v1"}}


def assert_obeys_cartpole(batch):
    """Each stored transition, the last of an episode included, is one of Gymnasium's CartPole."""
    following = np.roll(batch["obs"], -1, axis=0)
    following[batch.last_row] = batch["final_obs"]
    env = gym.make("CartPole-v1").unwrapped
    for row in range(batch.last_row[40] + 1):
        env.reset()
        env.state = batch["obs"][row].astype(np.float64)
        obs, reward, terminated, _, _ = env.step(int(batch["action"][row]))
        np.testing.assert_allclose(following[row], obs, atol=1e-4)
        assert (batch["reward"][row], row in batch.last_row[batch["terminated"]]) == (reward, terminated)
    assert (np.abs(batch["obs"][batch.first_row]) <= 0.05).all()


@pytest.mark.parametrize("name", ["gymnax", "envpool"])
def test_the_example_scores_as_plain_cartpole_does(example, name):
    result = example(name)
    assert result["warnings"] == []
    batch = rb.open_dataset("runs", "balance").load()
    assert_obeys_cartpole(batch)
    assert len(np.unique(batch["obs"][batch.first_row], axis=0)) == len(batch) == 2000

    def balance(obs):
        return rb.Categorical(logits=np.stack([0 * obs[:, 0], 3 * obs[:, 2] + 0.75 * obs[:, 3]], axis=1))

    plain = rb.rollout("CartPole-v1", balance, episodes=2000).load().length
    assert abs(batch.length.mean() - plain.mean()) < 4 * plain.std() * np.sqrt(2 / 2000)


def test_envpool_repeats_from_the_seed_and_differs_between_shards():
    def starts(seed):
        options = {"episodes": 64, "episodes_per_shard": 32, "vectorization": "native", "seed": seed}
        batch = rb.rollout(ENVPOOL, "random", **options).load()
        return batch["obs"][batch.first_row]

    np.testing.assert_array_equal(starts(0), starts(0))
    assert len(np.unique(np.concatenate([starts(0), starts(1)]), axis=0)) == 128


def test_a_pool_that_cannot_be_given_a_seed_is_refused():
    import envpool

    def make(num_envs):
        return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs)

    with pytest.raises(rb.InputError, match="every shard would hold the same episodes"):
        rb.rollout(make, "random", episodes=4, vectorization="native")


def test_the_line_that_a_message_gives_for_old_gym_mends_it():
    import gym as old
    import shimmy

    class Walk(old.Env):
        observation_space, action_space = old.spaces.Discrete(2), old.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, 2.0, True, False, {}

    with pytest.raises(rb.InputError, match=r"return shimmy\.GymV26CompatibilityV0\(env=env\)"):
        rb.rollout(Walk, "random", episodes=2)
    data = rb.rollout(lambda: shimmy.GymV26CompatibilityV0(env=Walk()), "random", episodes=2)
    assert data.load()["reward"].tolist() == [2.0, 2.0]
