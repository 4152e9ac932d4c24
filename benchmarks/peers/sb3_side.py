import time

import gymnasium as gym
import numpy as np
from side import copy_weights, serve
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv
from workloads import mlp


def evaluate(width="256"):
    """Without a Monitor or the environment checker, which only cost time."""
    model = PPO("MlpPolicy", "CartPole-v1", device="cpu")
    policy = model.policy
    copy_weights(mlp(), [*policy.mlp_extractor.policy_net.parameters(), *policy.action_net.parameters()])
    began = time.process_time()
    envs = DummyVecEnv([lambda: gym.make("CartPole-v1", disable_env_checker=True)] * int(width))
    _, lengths = evaluate_policy(model, envs, 20_000, deterministic=False, return_episode_rewards=True, warn=False)
    return {"rate": float(np.sum(lengths) / (time.process_time() - began)), "length": float(np.mean(lengths))}


serve(evaluate)
