"""The built-in networks against torch's autograd and Adam, and on other devices."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from toys import linear

import rollbook as rb
from rollbook.tasks.estimators import behavior
from rollbook.tasks.estimators.q_models.mlp import new_pair
from rollbook.tasks.estimators.spec import QModel

# To torch, "cpu:0" is a device like any other, so it takes the path of a GPU.
DEVICES = ["cpu:0", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def squared_error(goals, outputs):
    return 2 * (outputs - goals) / goals.size


def torch_outputs(layers, values):
    for place, layer in enumerate(layers):
        values = (values.relu() if place else values) @ layer[:, :-1] + layer[:, -1:]
    return values


@pytest.mark.parametrize("device", ["cpu", *DEVICES])
@pytest.mark.parametrize(("hidden", "limit"), [((), 100.0), ((7,), 100.0), ((9, 5), 100.0), ((9, 5), 0.3)])
def test_each_step_is_that_of_torchs_adam(device, hidden, limit):
    rng, pair = (
        np.random.default_rng(0),
        new_pair(QModel(hidden_sizes=hidden, clip_grad_norm=limit, device=device), (3, 2)),
    )
    layers = [torch.tensor(layer, dtype=torch.float64, requires_grad=True) for layer in pair.save().values()]
    optimizer = torch.optim.Adam(layers, lr=0.02)
    for step in range(30):
        inputs = rng.normal(size=(2, 40, 3))
        goals = (1 + step % 3) * np.sin(inputs[..., :2]) + 1
        pair.learn(inputs, partial(squared_error, goals), 0.02)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(torch_outputs(layers, torch.tensor(inputs)), torch.tensor(goals)).backward()
        torch.nn.utils.clip_grad_norm_(layers, limit)
        optimizer.step()
    inputs = rng.normal(size=(2, 1100, 3))
    expected = torch_outputs(layers, torch.tensor(inputs)).detach().numpy()
    assert expected.std() > 0.1
    np.testing.assert_allclose(pair.predict(inputs), expected, atol=1e-4)
    np.testing.assert_allclose(pair.predict(inputs[1:], slice(1, 2)), expected[1:], atol=1e-4)
    np.testing.assert_allclose(pair.features(inputs) @ pair.last_layer, expected, atol=1e-4)


@pytest.mark.parametrize("discrete", [True, False])
def test_the_behaviors_likelihood_and_its_slope_are_torchs(discrete):
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(2, 9, 4))
    given = torch.tensor(outputs, requires_grad=True)
    if discrete:
        action = rng.integers(4, size=(2, 9, 1))
        expected = torch.distributions.Categorical(logits=given).log_prob(torch.tensor(action[..., 0]))
    else:
        action = rng.normal(size=(2, 9, 2))
        expected = (
            torch.distributions.Normal(given[..., :2], given[..., 2:].exp()).log_prob(torch.tensor(action)).sum(-1)
        )
    (-expected.mean()).backward()
    np.testing.assert_allclose(behavior._log_likelihood(outputs, action), expected.detach().numpy())
    np.testing.assert_allclose(behavior._slope(action, outputs), given.grad.numpy())


@pytest.mark.parametrize("device", DEVICES)
def test_a_short_fit_on_a_device_equals_the_cpus(tmp_path, device):
    """Training amplifies rounding, so only a short fit can be held this close."""
    data = rb.rollout("CartPole-v1", linear(1), episodes=200, store=tmp_path)
    own, other = (rb.estimate(data, linear(1.2), q_model={"n_iters": 3, "device": name}) for name in ("cpu", device))
    for estimator in ("dm", "dr", "sndr"):
        assert other[estimator]["v_target"] == pytest.approx(own[estimator]["v_target"], rel=1e-3)


def test_the_built_in_networks_load_no_torch(tmp_path):
    script = (
        "import sys, rollbook as rb\n"
        "data = rb.rollout('CartPole-v1', 'random', episodes=60, store='store')\n"
        "result = rb.estimate(data, 'random', behavior='estimate', q_model={'n_iters': 2})\n"
        "print(result.details['q_model']['type'], 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["neural", "False"]


def test_a_network_that_feeds_on_its_errors_is_held_back_and_not_believed(tmp_path):
    """With no discount and no time limit, this target never ends an episode, so its value has no bound."""
    rng = np.random.default_rng(0)
    length = np.minimum(rng.geometric(0.5, 300), 5)
    action = np.ones(length.sum(), int)
    action[np.cumsum(length) - 1] = 0
    rows = {"episode": np.repeat(range(300), length), "obs": rng.random(len(action)), "action": action}
    data = rb.from_dataframe(pd.DataFrame(rows | {"prob": 0.5, "reward": 1.0}), store=tmp_path)
    found = rb.estimate(data, {"action": 1}, gamma=1, estimators="dm", q_model={"n_iters": 30})
    assert found["dm"]["v_target"] == pytest.approx(1 + 3 * 5, rel=0.1)
    assert "may never end an episode" in found["dm"]["reasons"][0]
