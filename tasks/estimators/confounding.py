"""What to know about an estimated behavior: how well its model fits, and how much a hidden confounder could matter.

A confounder of strength Γ is something that the behavior saw and the log lacks, and that multiplies or divides the
odds of an action by at most Γ. This is Tan's (2006) marginal sensitivity model.
"""

import math
from typing import Any

import numpy as np

from ...storage.batch import Floats
from .inputs import Inputs


def confounding_sums(inputs: Inputs) -> Floats | None:
    """[4] the steps, Σ -log p, and Σ w (1 - p) |δ| over positive and then negative errors δ of the Q-model.

    None unless the behavior's probabilities p are estimated.
    """
    if not inputs.is_estimated or (log_prob := inputs.behavior_log_prob) is None:
        return None
    error = inputs.reward if inputs.values is None else inputs.td_error
    # Only the part of a weight that stands for the other actions' episodes is in doubt. A density has no other part.
    is_discrete = inputs.batch.spaces["action"]["type"] == "Discrete"
    in_doubt = inputs.discounted_weight * inputs.counted[inputs.batch.owner]
    in_doubt = in_doubt * -np.expm1(log_prob) if is_discrete else in_doubt
    return np.array([len(error), -log_prob.sum(), in_doubt @ np.maximum(error, 0), in_doubt @ np.maximum(-error, 0)])


def describe_fit(sums: Floats, action_counts: Floats | None) -> dict[str, Any]:
    """The log loss on the other half's steps, beside that of a model which knows only each action's overall share."""
    by_shares = None
    if action_counts is not None:
        shares = action_counts[action_counts > 0] / action_counts.sum()
        by_shares = float(-shares @ np.log(shares))
    return {"log_loss": float(sums[1] / sums[0]), "log_loss_of_shares": by_shares}


def strength_to_erase(sums: Floats, episodes: float, gain: float) -> float | None:
    """In a one-step log, no confounder weaker than this can take a `gain` to zero. None if none at all can.

    The worst one divides by Γ the odds behind the errors that favor the gain, and multiplies the others' by Γ.
    """
    favoring, opposing = (sums[2:] if gain > 0 else sums[:1:-1]) / episodes
    # Solve |gain| = (1 - 1 / Γ) favoring + (Γ - 1) opposing.
    middle = abs(gain) + opposing - favoring
    if opposing <= 0:
        return float(favoring / -middle) if middle < 0 else None
    return float((middle + math.sqrt(middle**2 + 4 * opposing * favoring)) / (2 * opposing))
