"""What `wall_clock.py` runs in processes of their own: `wall_clock_side.py TASK ARGUMENT...` prints a task's answer.

Start-up is timed, so each task imports only what it needs.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHEETAH = "HalfCheetah-v5"


def acrobot_pool(episodes):
    """The steps of random episodes, on a process for each core."""
    import gymnasium  # noqa: F401  Once, before the fork.

    seeds = range(int(episodes))
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        return sum(pool.imap_unordered(_acrobot_steps, [seeds[start : start + 10] for start in seeds[::10]]))


def _acrobot_steps(seeds):
    import gymnasium
    import numpy as np

    env, steps = gymnasium.make("Acrobot-v1", disable_env_checker=True), 0
    for seed in seeds:
        env.reset(seed=seed)
        for action in np.random.default_rng(seed).integers(3, size=500).tolist():
            steps += 1
            if env.step(action)[2]:
                break
    return steps


def save_ppo(path):
    """An untrained model, and the number of environments with which `evaluate_policy` runs it fastest."""
    from stable_baselines3 import PPO

    model, rates = PPO("MlpPolicy", CHEETAH, seed=0, device="cpu"), {}
    model.save(path)
    for width in (4, 8, 16, 32):
        envs = _cheetahs(width)
        obs, began, steps = envs.reset(), time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < 0.75:
            obs, steps = envs.step(model.predict(obs)[0])[0], steps + width
        rates[width] = steps / seconds
        envs.close()
    return max(rates, key=rates.get)


def evaluate_ppo(path, episodes, width):
    """Each episode's return."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    envs = _cheetahs(int(width))
    model = PPO.load(path, device="cpu")
    returns, _ = evaluate_policy(
        model, envs, int(episodes), deterministic=True, return_episode_rewards=True, warn=False
    )
    envs.close()
    return list(map(float, returns))


def _cheetahs(width):
    """Forked, since each would otherwise import torch again. No Monitor and no checker, which only cost time."""
    import gymnasium
    from stable_baselines3.common.vec_env import SubprocVecEnv

    return SubprocVecEnv([lambda: gymnasium.make(CHEETAH, disable_env_checker=True)] * width, start_method="fork")


def save_act(path):
    """The tests' tiny ACT policy."""
    sys.path.append(str(ROOT / "tests" / "simulators"))
    from test_lerobot import ACT, save_policy

    save_policy(Path(path), "act", **ACT)


def gymnax_scan(steps, width):
    """Steps a second with compiling and without it, and the mean length of the episodes."""
    import gymnax
    import jax
    import jax.numpy as jnp
    import numpy as np

    began, width = time.perf_counter(), int(width)
    env, params = gymnax.make("CartPole-v1")

    def step(carry, key):
        (obs, state), (acting, stepping) = carry, jax.random.split(key)
        action = jax.random.bernoulli(acting, jax.nn.sigmoid(3 * obs[:, 2] + 0.75 * obs[:, 3])).astype(jnp.int32)
        after, state, reward, terminated, truncated, _ = jax.vmap(env.step, (0, 0, 0, None))(
            jax.random.split(stepping, width), state, action, params
        )
        return (after, state), (obs, action, reward, terminated | truncated)

    @jax.jit
    def scan(key):
        first = jax.vmap(env.reset, (0, None))(jax.random.split(key, width), params)
        return jax.lax.scan(step, first, jax.random.split(jax.random.fold_in(key, 1), int(steps) // width))[1]

    ended = jax.block_until_ready(scan(jax.random.key(0)))[-1]
    compiled = time.perf_counter()
    jax.block_until_ready(scan(jax.random.key(1)))
    rates = {"rate": ended.size / (compiled - began), "compiled_rate": ended.size / (time.perf_counter() - compiled)}
    # Only each slot's first episode, since the scan's end cuts long ones off more often than short ones.
    return rates | {"length": float(np.mean(np.argmax(ended, axis=0) + 1))}


def gymnax_rollout(episodes, width):
    """The example's simulator and policy."""
    import gymnax  # noqa: F401

    import rollbook as rb

    os.chdir(ROOT / "examples" / "gymnax")
    rb.rollout("CartPole-v1", "random", episodes=2)  # Imports are not the work, on either side.
    policy = {"factory": "cartpole:balance", "kwargs": {"gain": 1.0}, "pad_batch": True}
    options = {"episodes": int(episodes), "episodes_per_shard": int(episodes), "num_envs": int(width)}
    began = time.perf_counter()
    data = rb.rollout({"factory": "cartpole:make"}, policy, vectorization="native", **options)
    return {"rate": data.steps / (time.perf_counter() - began), "steps": data.steps, "length": data.steps / len(data)}


if __name__ == "__main__":
    tasks = (acrobot_pool, save_ppo, evaluate_ppo, save_act, gymnax_scan, gymnax_rollout)
    name, *arguments = sys.argv[1:]
    print("\n" + json.dumps({task.__name__: task for task in tasks}[name](*arguments)))
