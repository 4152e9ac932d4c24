import numpy as np

import rollbook as rb


def cruise(speed=0.4):
    """Steers along its lane and holds a share of the top speed, with a little noise."""

    def policy(obs):
        heading_error, speed_share, lane_offset = obs[:, 2] - 0.5, obs[:, 3], obs[:, 8] - 0.5
        mean = np.stack([4 * heading_error + lane_offset, 4 * (speed - speed_share)], axis=1)
        return rb.Gaussian(mean, 0.05)

    return policy
