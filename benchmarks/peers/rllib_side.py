"""Run only through `peer.ask`, which gives Ray a network with nothing but loopback."""

import socket
import time
from collections import Counter
from pathlib import Path

import numpy as np
from side import copy_weights, serve
from workloads import linear_probs, mlp

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    raise SystemExit("this must run in a network namespace that has only loopback")


def record(mode="episodes", width="64", steps="60000"):
    """Counts the CPU time of the sampling process alone; Ray's writers and servers go uncharged."""
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=500 << 20)
    output = Path("recorded").resolve()
    config = (
        PPOConfig()
        .environment("CartPole-v1", disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=int(width))
        .rl_module(
            model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=True)
        )
        .offline_data(output=str(output), output_write_episodes=mode == "episodes", output_compress_columns=[])
    )
    runner = OfflineSingleAgentEnvRunner(config=config)
    module = runner.module
    copy_weights(mlp(), [*module.encoder.parameters(), *module.pi.parameters()])
    runner.sample(num_timesteps=500, explore=True)  # Starts Ray's writers.
    runner._samples.clear()
    before = sum(path.stat().st_size for path in output.rglob("*.parquet"))
    began = time.process_time()
    chunks = runner.sample(num_timesteps=int(steps), explore=True, force_reset=True)
    seconds, lengths = time.process_time() - began, Counter()
    for chunk in chunks:
        lengths[chunk.id_] += len(chunk)
    size = sum(path.stat().st_size for path in output.rglob("*.parquet")) - before
    ray.shutdown()
    finished = [lengths[chunk.id_] for chunk in chunks if chunk.is_done]
    return {"rate": lengths.total() / seconds, "length": float(np.mean(finished)), "bytes": size / lengths.total()}


def estimate(path, gain):
    """Its two importance-sampling estimators, on a batch in memory. It has no others, and no intervals."""
    from ray.rllib.offline.estimators import ImportanceSampling, WeightedImportanceSampling
    from ray.rllib.policy.sample_batch import SampleBatch

    class Target:
        config = {}

        def compute_log_likelihoods(self, actions, obs_batch, **_):
            return np.log(linear_probs(obs_batch, float(gain))[np.arange(len(actions)), actions])

    data = np.load(path)
    columns = {"obs": data["obs"], "actions": data["action"], "rewards": data["reward"]}
    columns |= {
        "action_prob": np.exp(data["log_prob"]),
        "eps_id": np.repeat(np.arange(len(data["length"])), data["length"]),
    }
    began = time.process_time()
    pdis, _ = (
        kind(Target(), 0.99).estimate(SampleBatch(columns)) for kind in (ImportanceSampling, WeightedImportanceSampling)
    )
    return {"rate": len(data["reward"]) / (time.process_time() - began), "pdis": float(pdis["v_target"])}


serve(record, estimate)
