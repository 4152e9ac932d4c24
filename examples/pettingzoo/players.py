import numpy as np

LEFT, RIGHT, DOWN, UP = 1, 2, 3, 4


def chase():
    """Moves along whichever axis the prey is farther on."""

    def policy(obs):
        x, y = obs[:, -4], obs[:, -3]  # The prey's place relative to this agent; its velocity follows.
        return np.where(abs(x) > abs(y), np.where(x < 0, LEFT, RIGHT), np.where(y < 0, DOWN, UP))

    return policy
