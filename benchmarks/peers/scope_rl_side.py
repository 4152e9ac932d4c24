import time

import numpy as np
from scope_rl.ope.discrete import DoublyRobust, PerDecisionImportanceSampling, SelfNormalizedPDIS
from side import serve


def kernels(path, length):
    """On episodes of one length, so that it pays nothing for padding."""
    data = dict(np.load(path))
    estimators = {"pdis": PerDecisionImportanceSampling(), "snpdis": SelfNormalizedPDIS(), "dr": DoublyRobust()}
    for _ in range(2):  # The second pass is timed.
        began = time.process_time()
        values = {
            name: float(e.estimate_policy_value(int(length), **data, gamma=0.99)) for name, e in estimators.items()
        }
    return {"rate": len(data["reward"]) / (time.process_time() - began), **values}


serve(kernels)
