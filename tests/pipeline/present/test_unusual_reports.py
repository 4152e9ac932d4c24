import gymnasium
import numpy as np
import pytest
from metric_envs import Walk

import rollbook as rb


def test_reporters_in_a_native_vector_environment_are_warned_of():
    def one():
        env = gymnasium.make("CartPole-v1")
        env.reporter = rb.MetricReporter("speed")
        return env

    def vector(num_envs):
        return gymnasium.vector.SyncVectorEnv([one] * num_envs)

    with pytest.warns(rb.RollbookWarning, match="reporters are not recorded: vectorization: native"):
        rb.rollout(vector, "random", episodes=4, max_steps=5, vectorization="native")


@pytest.mark.parametrize("value", [2**63 + 1, np.longlong(-3)])
def test_a_long_long_in_info_is_stored(value):
    class Hashed(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"hash": value}

    assert rb.rollout(lambda: Hashed(Walk()), "random", episodes=2)[0]["info.hash"].tolist()[0] == value
