"""Record an expert, train a network to imitate it from the stored steps, and evaluate both on the same seeds."""

import numpy as np
import torch
from torch.utils.data import DataLoader

import rollbook as rb

STORE = "runs/cloning"


def expert(obs):
    return (obs @ np.array([0.1, 0.5, 10, 2]) > 0).astype(int)


def train(demonstrations, epochs=4):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    steps = rb.TorchDataset(demonstrations, columns=["obs", "action"], batch_size=128)
    for epoch in range(epochs):
        steps.set_epoch(epoch)
        for batch in DataLoader(steps, batch_size=None):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(batch["obs"]), batch["action"]).backward()
            optimizer.step()
    return network


def mean_return(policy, name):
    data = rb.rollout("CartPole-v1", policy, episodes=10, seed=1, store=STORE, name=name)
    return data.load(["reward"])["reward"].sum() / len(data)


def main():
    # Some random actions show the expert recovering from mistakes.
    teacher = {"object": expert, "epsilon": 0.2}
    network = train(rb.rollout("CartPole-v1", teacher, episodes=20, store=STORE, name="demonstrations"))
    policies = {"random": "random", "expert": expert, "clone": {"object": network, "deterministic": True}}
    return {name: mean_return(policy, name) for name, policy in policies.items()}


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: mean return {value:.1f}")
