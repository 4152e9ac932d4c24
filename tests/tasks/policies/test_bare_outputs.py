"""A network's unnamed output is sampled as logits, unless it looks like Q-values."""

import numpy as np
import pytest
import torch

import rollbook as rb
from rollbook.tasks.policies.meanings import refuse_q_values


def balancer(offset):
    """Pushing the way that the pole falls is a little better."""
    network = torch.nn.Linear(4, 2)
    network.weight.data = torch.tensor([[0.0, 0, -1, -1], [0, 0, 1, 1]]) / 10
    network.bias.data.fill_(offset)
    return network.eval()


@pytest.mark.parametrize("offset", [80.0, -40.0])
def test_q_values_are_refused_until_they_are_named(offset):
    def mean_length(**keys):
        return rb.rollout("CartPole-v1", {"object": balancer(offset), **keys}, episodes=4, max_steps=100).steps / 4

    with pytest.raises(rb.InputError, match=r"outputs: \[q_values\]"):
        mean_length()
    assert mean_length(outputs=["q_values"]) == mean_length(deterministic=True) == 100
    assert mean_length(outputs=["logits"]) < 100


@pytest.mark.parametrize(
    ("row", "allowed", "is_refused"),
    [
        ([0.1, 0.1001], None, False),  # A network that is not yet trained.
        ([9.0, 3.0], None, False),
        (np.full(1000, -np.log(1000)), None, False),
        ([0.3, -1e9, -1e9], None, False),
        ([50.0, 50.5, -np.inf], None, True),
        ([50.0, 50.5, -1e8], None, True),
        ([50.0, 50.5, 0.0], [True, True, False], True),
        (np.full(1000, -np.log(1000)), np.arange(1000) < 9, False),
    ],
)
def test_masked_actions_do_not_count_and_log_probabilities_pass(row, allowed, is_refused):
    arguments = np.array([row]), None if allowed is None else np.array([allowed])
    if is_refused:
        with pytest.raises(rb.InputError, match="looks like Q-values"):
            refuse_q_values(*arguments)
    else:
        assert refuse_q_values(*arguments) is None
