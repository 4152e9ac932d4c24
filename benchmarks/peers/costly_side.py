"""What `costly.py` runs in processes of their own: `costly_side.py TASK JSON_ARGUMENT...` prints a task's answer.

Start-up is timed, so each task imports only what it needs.
"""

import json
import statistics
import sys
import tempfile
import time
from functools import partial

GAME = "PongNoFrameskip-v4"


def waves(simulator, policy, episodes, width, in_processes):
    """The steps of a vector loop that waits for a whole wave to end, as `lerobot-eval` does."""
    import numpy as np
    from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
    from stand_ins import Reach, model

    makers = [partial(Reach, **simulator)] * width
    envs = AsyncVectorEnv(makers, copy=False, context="fork") if in_processes else SyncVectorEnv(makers, copy=False)
    act, lengths = model(**policy), []
    for first in range(0, episodes, width):
        obs, running, steps = envs.reset(seed=first)[0], np.ones(width, bool), np.zeros(width, int)
        while running.any():
            obs, _, terminated, truncated, _ = envs.step(act(obs))
            steps += running
            running &= ~(terminated | truncated)
        lengths += steps.tolist()
    envs.close()
    return _total_and_spread(lengths[:episodes])


def _games(width, steps, in_processes):
    """Whole games with true scores, as `preset: atari` gives."""
    import ale_py  # noqa: F401  It registers the games.
    import gymnasium
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecTransposeImage

    def make():
        game = gymnasium.make(GAME, disable_env_checker=True)
        return gymnasium.wrappers.TimeLimit(AtariWrapper(game, terminal_on_life_loss=False, clip_reward=False), steps)

    envs = SubprocVecEnv([make] * width, start_method="fork") if in_processes else DummyVecEnv([make] * width)
    return VecTransposeImage(VecFrameStack(envs, 4))


def save_cnn(path):
    from stable_baselines3 import PPO

    PPO("CnnPolicy", _games(1, 10, False), n_steps=64, seed=0, device="cpu").save(path)


def evaluate_cnn(path, episodes, steps, width):
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    envs = _games(width, steps, True)
    model = PPO.load(path, device="cpu")
    _, lengths = evaluate_policy(model, envs, episodes, deterministic=False, return_episode_rewards=True, warn=False)
    envs.close()
    return _total_and_spread(list(map(int, lengths)))


def _total_and_spread(lengths):
    return sum(lengths), statistics.pstdev(lengths)


def small_calls(rounds):
    """For each round, the CPU seconds of ten episodes in Rollbook and by `evaluate_policy`."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    import rollbook as rb

    model, envs = PPO("MlpPolicy", "Pendulum-v1", seed=0, device="cpu"), make_vec_env("Pendulum-v1", 10)
    sides = partial(rb.rollout, "Pendulum-v1", model, episodes=10), partial(evaluate_policy, model, envs, 10, False)
    return [[statistics.median(_cpu_seconds(side) for _ in range(3)) for side in sides] for _ in range(rounds)]


def grid(cells):
    """The CPU seconds of a job with this many datasets of three short episodes."""
    import rollbook as rb

    cell = {"env": "CartPole-v1", "policy": "random", "episodes": 3, "seed": "{n}", "grid": {"n": list(range(cells))}}
    with tempfile.TemporaryDirectory() as store:
        return _cpu_seconds(partial(rb.run, {"store": store, "datasets": {"a": cell}}))


def _cpu_seconds(call):
    began = time.process_time()
    call()
    return time.process_time() - began


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (waves, save_cnn, evaluate_cnn, small_calls, grid)}
    print("\n" + json.dumps(tasks[sys.argv[1]](*map(json.loads, sys.argv[2:]))))
