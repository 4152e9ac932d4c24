import numpy as np
import pytest

import rollbook as rb


@pytest.fixture(scope="module")
def data():
    return rb.rollout("CartPole-v1", "random", episodes=12, episodes_per_shard=5)


def lean(obs):
    return rb.Categorical(logits=0.3 * np.stack([-obs[:, 2], obs[:, 3]], axis=1))


@pytest.mark.parametrize("steps", [4, 500])
def test_normalizing_takes_the_statistics_of_what_reaches_the_piece(data, steps):
    obs = np.concatenate([data[place]["obs"][:steps] for place in range(len(data))], dtype=float)
    returns = []
    for place in range(len(data)):
        seen, action = data[place]["obs"][:steps], data[place]["action"][:steps]
        scaled = np.clip((seen - obs.mean(axis=0)) / obs.std(axis=0), -2, 2)
        right = 1 / (1 + np.exp(-0.3 * (scaled[:, 2] + scaled[:, 3])))
        returns.append(len(action) * np.prod(np.where(action, right, 1 - right) / 0.5))
    connectors = [{"cut_episodes": {"max_steps": steps}}, {"normalize_observations": {"clip": 2}}]
    found = rb.estimate(data, lean, gamma=1, estimators=["tis"], connectors=connectors).to_dict()
    assert found["tis"]["v_target"] == pytest.approx(np.mean(returns), rel=1e-5)


def test_a_mean_needs_its_std(data):
    with pytest.raises(rb.InputError, match="both mean and std, or neither"):
        rb.estimate(data, lean, connectors=[{"normalize_observations": {"mean": 0}}])


def test_discrete_observations_must_be_flattened_first():
    lake = rb.rollout("FrozenLake-v1", "random", episodes=3)
    with pytest.raises(rb.InputError, match="put flatten_observations before it"):
        rb.estimate(lake, "random", estimators=["tis"], connectors=["normalize_observations"])
