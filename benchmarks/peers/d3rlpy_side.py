import time
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch
from side import serve
from workloads import linear_probs


def fit(path, gain, seed, steps, rate="3e-3", interval="2", batch_size="256"):
    """The target's value after a fixed number of steps, at a rate that falls to 0.

    These were the best of twelve settings tried, at 1,500 steps.
    Its FQE takes the target's greedy action, so the target here answers with a sampled one.
    """
    data, rng = np.load(path), np.random.default_rng(int(seed))
    ends = np.zeros((2, len(data["reward"])))
    ends[:, np.cumsum(data["length"]) - 1] = data["terminated"], ~data["terminated"]
    first = data["obs"][np.cumsum(data["length"]) - data["length"]]
    mean, std = data["obs"].mean(axis=0), data["obs"].std(axis=0)

    def sample(obs):
        return torch.as_tensor(rng.random(len(obs)) < linear_probs(obs.numpy() * std + mean, float(gain))[:, 1]).long()

    d3rlpy.seed(int(seed))
    began = time.process_time()
    dataset = d3rlpy.dataset.MDPDataset((data["obs"] - mean) / std, data["action"], data["reward"] / 100, *ends)
    config = d3rlpy.ope.FQEConfig(
        learning_rate=float(rate),
        optim_factory=d3rlpy.optimizers.AdamFactory(
            lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(int(steps))
        ),
        batch_size=int(batch_size),
        target_update_interval=int(interval),
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
    )
    fqe = d3rlpy.ope.DiscreteFQE(SimpleNamespace(impl=SimpleNamespace(predict_best_action=sample)), config)
    fqe.build_with_dataset(dataset)
    for _ in range(int(steps)):
        fqe.update(dataset.sample_transition_batch(int(batch_size)))
    q = [fqe.predict_value((first - mean) / std, np.full(len(first), action)) for action in (0, 1)]
    value = 100 * (linear_probs(first, float(gain)) * np.transpose(q)).sum(axis=1).mean()
    return {"seconds": time.process_time() - began, "value": float(value)}


serve(fit)
