"""Calls and scores policies without the estimators."""

from pathlib import Path

import numpy as np

from rollbook.pipeline.api.common import store_or_temporary
from rollbook.pipeline.job.base import validate
from rollbook.pipeline.job.policies import PolicySection, expand_policy
from rollbook.pipeline.job.resolver import Resolver
from rollbook.storage.spaces import box, leaves
from rollbook.tasks.batches.spaces import describe
from rollbook.tasks.policies.policy import Policy
from rollbook.tasks.policies.scoring import columns_to_score, score


def spec_of(policy):
    section = validate(PolicySection, expand_policy(policy))
    return section.resolve(Resolver(Path.cwd(), store_or_temporary(None)), "policy")


def answer(output, space, rows, **options):
    """The distribution that Rollbook makes of a policy's output."""
    spec = spec_of({"object": lambda obs: output, **options})
    policy = Policy(spec, {"obs": box((1,), np.float32), "action": describe(space)})
    return policy.distribution(np.zeros((rows, 1), np.float32), rows)


def read_for(policy, data, final=False):
    """Only the columns that scoring says it needs, and the logged actions."""
    wanted = [*columns_to_score(spec_of(policy), data.load([]).spaces, final=final), "action", "log_prob"]
    stored = [name for name in wanted if any(column.startswith(name) for column in data.columns)]
    return data.load(stored)


def log_probs(policy, batch):
    """[step] the policy's log-probability of each stored action."""
    result = np.full(batch.steps, np.nan)
    for rows, distribution in score(spec_of(policy), batch):
        assert np.isnan(result[rows]).all()
        actions = {name: batch[name][rows] for name in leaves(batch.spaces["action"], "action")}
        result[rows] = distribution.log_prob(actions)
    return result


def assert_ratios_are_one(policy, data):
    batch = read_for(policy, data)
    assert np.isfinite(batch["log_prob"]).all()
    np.testing.assert_allclose(np.exp(log_probs(policy, batch) - batch["log_prob"]), 1, atol=1e-5, rtol=0)
