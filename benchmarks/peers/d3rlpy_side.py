import time
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch
from side import serve
from workloads import linear_probs


def fit(path, gain, truth, tolerance, seed, rate="1e-3", interval="5", batch_size="64"):
    """Train until four checks in a row are within `tolerance` of the truth. Knowing when to stop favors it.

    The settings were the quickest of four tried. Its FQE takes the target's greedy action,
    so the target here answers with a sampled one.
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
        batch_size=int(batch_size),
        target_update_interval=int(interval),
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
    )
    fqe = d3rlpy.ope.DiscreteFQE(SimpleNamespace(impl=SimpleNamespace(predict_best_action=sample)), config)
    fqe.build_with_dataset(dataset)
    errors = [1.0]
    for step in range(1, 20_001):
        fqe.update(dataset.sample_transition_batch(int(batch_size)))
        if step % 250 == 0:
            q = [fqe.predict_value((first - mean) / std, np.full(len(first), action)) for action in (0, 1)]
            errors.append(
                abs(100 * (linear_probs(first, float(gain)) * np.transpose(q)).sum(axis=1).mean() / float(truth) - 1)
            )
            if max(errors[-4:]) <= float(tolerance):
                break
    return {"seconds": time.process_time() - began, "error": float(max(errors[-4:])), "steps": step}


serve(fit)
