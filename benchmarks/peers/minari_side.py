import time

import gymnasium as gym
import minari
import numpy as np
from side import serve
from workloads import mlp


def record():
    """Minari collects from one environment, where NumPy runs the network much faster than torch."""
    w1, b1, w2, b2, w3, b3 = (p.detach().numpy() for p in mlp().parameters())
    began = time.process_time()
    env = minari.DataCollector(gym.make("CartPole-v1", disable_env_checker=True), record_infos=False)
    for seed in range(1500):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            left, right = w3 @ np.tanh(w2 @ np.tanh(w1 @ obs + b1) + b2) + b3
            obs, _, terminated, truncated, _ = env.step(int(np.random.logistic() < right - left))
            done = terminated or truncated
    data = env.create_dataset("cartpole/bench-v0")
    return {"rate": data.total_steps / (time.process_time() - began), "length": data.total_steps / data.total_episodes}


serve(record)
