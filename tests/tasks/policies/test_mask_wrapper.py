import gymnasium
import numpy as np
import pytest

import rollbook as rb


class Picking(gymnasium.Env):
    """Each of three things can be picked once."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(3, bool)
        return 3, {}

    def step(self, action):
        reward, self.left[action] = float(self.left[action]), False
        return self.left.sum(), reward, not self.left.any(), False, {}

    def action_masks(self):
        return self.left


def test_an_action_masks_method_masks_acting_and_scoring():
    policy = {"factory": "random", "action_mask": "info.action_mask"}
    env = {"factory": lambda: gymnasium.Wrapper(Picking()), "wrappers": ["rollbook:ActionMaskInfo"]}
    data = rb.rollout(env, policy, episodes=6)
    batch = data.load()
    assert np.sort(batch["action"].reshape(6, 3)).tolist() == [[0, 1, 2]] * 6
    np.testing.assert_allclose(np.exp(batch["log_prob"]), [1 / 3, 1 / 2, 1] * 6, rtol=1e-6)
    found = rb.estimate(data, policy, gamma=1, estimators=["tis"]).to_dict()
    assert found["tis"]["v_target"] == pytest.approx(3)


def test_an_environment_without_the_method_is_refused():
    with pytest.raises(rb.InputError, match="needs an action_masks"):
        rb.ActionMaskInfo(gymnasium.make("CartPole-v1"))
