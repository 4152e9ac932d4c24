"""The direct method: a Q-model's value of the first observation, and the checks on that model."""

from collections.abc import Iterator
from dataclasses import replace

from ...statistics.jackknife import Replicates, fold_groups
from ..checks import CLOSER, FEWEST_EFFECTIVE, FEWEST_REWARDED, MOST_WITHOUT_DATA, too_few
from ..episode_stats import cut_early
from ..estimator import Estimator, Facts, Sums, mean_of_terms, term_sums
from ..inputs import Inputs

FEWEST_REWARDED_STEPS = 20  # A table is biased as well as noisy where rewards are few.


def first_values(inputs: Inputs) -> Sums:
    """V(s₀), by the fit on all episodes and by the other half's."""
    crossed = inputs.model.v[inputs.batch.first_row]
    return Sums(terms=term_sums(inputs.model.direct, inputs), start=term_sums(crossed, inputs))


def with_error_of_fit(sums: Sums, facts: Facts) -> Replicates:
    """The spread of V(s₀) alone would leave out the model's own noise."""
    estimate = mean_of_terms(sums, facts)
    if facts.model_shifts is not None:
        return replace(estimate, shifts=estimate.shifts + facts.model_shifts)
    if facts.model["type"] == "columns":
        return estimate
    # The two halves' models differ by the part of their error that is noise.
    even, odd = fold_groups(sums["start"]["totals"], 2) / fold_groups(facts.counts, 2)
    return replace(estimate, doubt=abs(even - odd) / 2)


def check_converged(facts: Facts) -> Iterator[str]:
    if not facts.model["converged"]:
        advice = {"neural": "Raise n_iters, or lower lr if the loss grew.", "linear": "Use q_model: {type: neural}."}
        endless = "The target may never end an episode: lower gamma, or set a horizon."
        yield f"The Q-model has not converged. {advice.get(facts.model['type'], endless)}"


def is_table(facts: Facts) -> bool:
    return facts.model.get("type") == "tabular"


def stands_alone(facts: Facts) -> bool:
    """Whether the model can be believed with no weights to confirm it."""
    return is_table(facts) and not any(table_doubts(facts))


def table_doubts(facts: Facts) -> Iterator[str]:
    """The reasons why a table cannot stand alone."""
    for check in (_enough_data, _has_observations, _target_follows_state, _one_time_limit):
        yield from check(facts)


def _enough_data(facts: Facts) -> Iterator[str]:
    report = facts.model
    if (visits := report["visits_without_data"]) > MOST_WITHOUT_DATA:
        yield (
            f"The target takes actions in states where the data has never tried them ({visits:.2g} times an "
            "episode), so the table guesses there. Collect more episodes, or more varied ones."
        )
    elif report["effective_steps"] < FEWEST_EFFECTIVE:
        yield f"The value rests on a few logged steps: in effect {report['effective_steps']:.2g}. {CLOSER}"
    elif report["rewarded_steps"] < FEWEST_REWARDED_STEPS:
        yield too_few("rewarded steps", report["rewarded_steps"], FEWEST_REWARDED_STEPS)
    elif facts.all_or_nothing and not facts.stats["cut"] and report["unrewarded_ends"] < FEWEST_REWARDED:
        yield too_few("episodes without a reward", report["unrewarded_ends"])


def _has_observations(facts: Facts) -> Iterator[str]:
    if not facts.spec.observed:
        yield (
            "The data has no observations, so the model cannot tell an action's effect from that of the situations "
            "in which it was chosen. Name what the behavior saw with `columns.obs` or, if it saw nothing, set "
            "behavior: estimate."
        )


def _target_follows_state(facts: Facts) -> Iterator[str]:
    if not facts.model["target_follows_state"]:
        yield "The target depends on more than the current observation, which is all that the table knows."


def _one_time_limit(facts: Facts) -> Iterator[str]:
    if not facts.spec.bootstrap and cut_early(facts.stats, facts.spec) > 0.01 * facts.episodes:
        yield (
            "Episodes are truncated at different lengths, and the model knows only a single time limit. "
            "Mark them as terminated if they are over, or use truncation: bootstrap if they go on."
        )


DM = Estimator("dm", frozenset({"q"}), first_values, with_error_of_fit, (check_converged,), default=True)
