"""STEP (Snyder et al., 2025) on the outcomes in a file. Its package ships the rule for 500 episodes at 5%."""

import json
import sys

import numpy as np
from sequentialized_barnard_tests import Decision, Hypothesis, MirroredStepTest


def episodes(path):
    """For [case, study, policy, episode] successes, each case's mean episodes and share of studies decided."""
    cases = np.load(path)
    test = MirroredStepTest(Hypothesis.P0LessThanP1, n_max=cases.shape[-1], alpha=0.05)

    def study(seed, first, second):
        test.random_seed = seed
        test.reset()
        for count, pair in enumerate(zip(first, second, strict=True), 1):
            if test.step(*pair).decision != Decision.FailToDecide:
                return count, True
        return len(first), False

    means = [np.mean([study(seed, *pair) for seed, pair in enumerate(case.tolist())], axis=0) for case in cases]
    return {"episodes": [mean[0] for mean in means], "decided": [mean[1] for mean in means]}


print("\n" + json.dumps({"episodes": episodes}[sys.argv[1]](*sys.argv[2:])))
