import numpy as np

import rollbook as rb


def balance(gain):
    def policy(obs):
        right = gain * (3 * obs[:, 2] + 0.75 * obs[:, 3])
        return rb.Categorical(logits=np.stack([np.zeros_like(right), right], axis=1))

    return policy
