"""Doubly robust estimates (Jiang and Li, 2016; Thomas and Brunskill, 2016): a Q-model, corrected by weights.

They are computed as V(s₀) + Σ γᵗ wₜ (rₜ + γ Vₜ₊₁ - Qₜ), which is the usual sum with each V moved to the step before it.
"""

from ...statistics.jackknife import Replicates
from ..estimator import Estimator, Facts, Sums, term_sums
from ..inputs import Inputs
from .direct_method import check_converged
from .importance_sampling import check_faded_weights, normalized_by_step


def corrected_terms(inputs: Inputs) -> Sums:
    start = inputs.model.v[inputs.batch.first_row]
    return Sums(terms=term_sums(start + inputs.correction, inputs))


def corrected_sums(inputs: Inputs) -> Sums:
    others = {"start": inputs.group_sums(inputs.model.v[inputs.batch.first_row])}
    return Sums(others=others, live=inputs.step_weights.sums(inputs.td_error), ended=inputs.ended_weights.sums())


def normalized_correction(sums: Sums, facts: Facts) -> Replicates:
    """As `corrected_terms`, with each weight divided by the mean weight of its step."""
    return normalized_by_step(sums, facts).plus(Replicates.ratio(sums["others"]["start"]))


_NEEDS, _CHECKS = frozenset({"weights", "q"}), (check_faded_weights, check_converged)
DR = Estimator("dr", _NEEDS, corrected_terms, checks=_CHECKS, default=True)
SNDR = Estimator("sndr", _NEEDS, corrected_sums, normalized_correction, _CHECKS, normalized=True, default=True)
