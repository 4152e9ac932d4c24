"""How often a sound set-up gets a warning from its rollout or its spot check.

    python benchmarks/false_alarms.py [RUNS] [NAME ...]

Each run has another seed, and its network has other weights. It is then reused, which checks it again.
"""

import sys
import tempfile
import warnings
from importlib.util import find_spec

import numpy as np
import torch

import rollbook as rb


class Network(torch.nn.Module):
    """A 64x64 float32 network. `head` turns its output into the policy's."""

    def __init__(self, inputs, outputs, head=lambda values: values):
        super().__init__()
        layers = torch.nn.Linear(inputs, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64), torch.nn.Tanh()
        self.body, self.head = torch.nn.Sequential(*layers, torch.nn.Linear(64, outputs)), head

    def forward(self, obs):
        return self.head(self.body(obs.flatten(1).float()))


class Recurrent(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.cell, self.head = torch.nn.LSTMCell(inputs, 64), torch.nn.Linear(64, outputs)

    def initial_state(self, rows):
        return torch.zeros(rows, 64), torch.zeros(rows, 64)

    def forward(self, obs, state):
        state = self.cell(obs, state)
        return self.head(10 * state[0]), state


class Pixels(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.convolution, self.rest = torch.nn.Conv2d(1, 4, 8, 8), Network(400, outputs)

    def forward(self, obs):
        return self.rest(self.convolution(obs.permute(0, 3, 1, 2) / 255).relu())


def narrow_gaussian(mean):
    return torch.distributions.Normal(mean, 0.01)


ATARI = {
    "id": "ale_py:ALE/SpaceInvaders-v5",
    "kwargs": {"frameskip": 1},
    "wrappers": [
        {
            "factory": "stable_baselines3.common.atari_wrappers:AtariWrapper",
            "kwargs": {"clip_reward": False, "terminal_on_life_loss": False},
        }
    ],
}
METADRIVE = {"factory": "metadrive.envs:MetaDriveEnv", "kwargs": {"config": {"num_scenarios": 1000, "map": 1}}}

# The package that it needs, the environment, the network, and the dataset's other keys.
SET_UPS = {
    "sampled": ("torch", "CartPole-v1", lambda: Network(4, 2), {"episodes": 40}),
    "native": ("torch", "CartPole-v1", lambda: Network(4, 2), {"episodes": 40, "vectorization": "native"}),
    # Large Q-values that lie close together, so that rounding tips some ties.
    "greedy": ("torch", "Acrobot-v1", lambda: Network(6, 3, lambda q: (100 + q).argmax(1)), {"max_steps": 100}),
    "gaussian": ("torch", "Pendulum-v1", lambda: Network(3, 1, narrow_gaussian), {"max_steps": 100}),
    "recurrent": ("torch", "CartPole-v1", lambda: Recurrent(4, 2), {}),
    "mujoco": ("mujoco", "Hopper-v5", lambda: Network(11, 3, torch.tanh), {"max_steps": 100}),
    "atari": ("ale_py", ATARI, lambda: Pixels(6), {"episodes": 2, "num_envs": 1, "max_steps": 50}),
    "metadrive": ("metadrive", METADRIVE, lambda: Network(259, 2, torch.tanh), {"episodes": 2, "max_steps": 30}),
}


def alarms(name, seed):
    _, env, network, options = SET_UPS[name]
    if env is METADRIVE:  # Its episodes are scenarios, whatever the seed. Given as a class, it runs in this process.
        from metadrive.envs import MetaDriveEnv

        env, options = {**env, "factory": MetaDriveEnv}, options | {"seeds": [2 * seed, 2 * seed + 1]}

    def factory():
        torch.manual_seed(seed)
        return network()

    with tempfile.TemporaryDirectory() as store, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            rb.rollout(env, {"factory": factory}, seed=seed, store=store, key="same", **{"episodes": 12} | options)
    messages = [str(each.message) for each in caught if each.category is rb.RollbookWarning]
    # These are about the statistics and the infos, and are true.
    unrelated = ("exact repeats", "return is 0", "is not stored")
    return [text for text in messages if not any(words in text for words in unrelated)]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    print("| Set-up | Runs | With a warning |\n|---|---|---|")
    for name in sys.argv[2:] or [name for name, (package, *_) in SET_UPS.items() if find_spec(package)]:
        found = [alarms(name, seed) for seed in range(runs)]
        print(f"| {name} | {runs} | {np.count_nonzero(list(map(len, found)))} |", flush=True)
        for seed, messages in enumerate(found):
            for message in dict.fromkeys(messages):
                print(f"{name}, seed {seed}: {message}", file=sys.stderr)
