"""The policies that both sides of a benchmark run. Peers import this too, so it needs only NumPy and torch."""

from itertools import pairwise

import numpy as np
import torch

CARTPOLE_WEIGHTS = np.array([0, 0, 3, 0.75])


def mlp(inputs=4, outputs=2):
    """A 64x64 tanh network. Its weights come from NumPy, so they are the same under any torch."""
    sizes, rng, layers = [inputs, 64, 64, outputs], np.random.default_rng(0), []
    for fan_in, fan_out in pairwise(sizes):
        layer = torch.nn.Linear(fan_in, fan_out)
        layer.weight.data = torch.tensor(rng.uniform(-1, 1, (fan_out, fan_in)) / fan_in**0.5, dtype=torch.float32)
        layer.bias.data.zero_()
        layers += [layer, torch.nn.Tanh()]
    return torch.nn.Sequential(*layers[:-1]).eval()


def choose(network, obs):
    """Sample discrete actions the quickest way that a plain loop can, by adding Gumbel noise to the logits."""
    with torch.no_grad():
        logits = network(torch.as_tensor(obs)).numpy()
    return (logits - np.log(-np.log(np.random.random(logits.shape)))).argmax(axis=1)


def linear_probs(obs, gain):
    """[row, 2] a CartPole policy that balances better as `gain` grows."""
    right = 1 / (1 + np.exp(-gain * (obs @ CARTPOLE_WEIGHTS)))
    return np.stack([1 - right, right], axis=1)
