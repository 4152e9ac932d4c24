import numpy as np

IDLE, SLOWER = 1, 4


def keep_distance(gap=0.2):
    """Stays in its lane, and brakes when a car is close ahead."""

    def policy(obs):
        present, ahead, aside = (obs[:, 1:, feature] for feature in range(3))  # Row 0 is the car itself.
        blocked = (present > 0) & (ahead > 0) & (ahead < gap) & (abs(aside) < 0.1)
        return np.where(blocked.any(axis=1), SLOWER, IDLE)

    return policy
