import numpy as np

import rollbook as rb


def linear(gain):
    """Pushes the cart towards the side that the pole falls to, more surely as `gain` grows."""

    def policy(obs):
        push = gain * (obs @ np.array([0, 0, 3, 0.75]))
        return rb.Categorical(logits=np.stack([np.zeros_like(push), push], axis=1))

    return policy
