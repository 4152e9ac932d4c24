"""The direct method: a Q-model's value of the first observation, and the checks on that model."""

from collections.abc import Iterator

import numpy as np

from ...statistics.groups import fold
from ...statistics.jackknife import Replicates
from ..checks import (
    CLOSER,
    FEWEST_EFFECTIVE,
    FEWEST_REWARDED,
    MOST_WITHOUT_DATA,
    enough_weighted_units,
    is_bounded,
    or_range,
    too_few,
)
from ..episode_stats import cut_early
from ..estimator import Check, Estimator, Facts, Sums, mean_of_terms, term_sums
from ..inputs import Inputs

FEWEST_REWARDED_STEPS = 20  # A table is biased as well as noisy where rewards are few.
MARKOV_LEVEL = 0.01


def first_values(inputs: Inputs) -> Sums:
    """V(s₀), with what shows the model's own noise: each step's influence on a table, or the two halves' values."""
    model = inputs.model
    if model.table is None:
        others = {"halves": inputs.group_sums(model.v[inputs.batch.first_row])}
    else:
        shifts = -inputs.episode_sums(model.table.influence) * (1.0 if inputs.size is None else inputs.size)
        others = {"shifts": inputs.grouping.sums(shifts, inputs.batch.finished)}
    return Sums(terms=term_sums(model.direct, inputs), others=others)


def with_error_of_fit(sums: Sums, facts: Facts) -> Replicates:
    """The spread of V(s₀) alone would leave out the model's own noise."""
    estimate = mean_of_terms(sums, facts)
    if "shifts" in sums["others"]:
        return estimate.plus(Replicates(0.0, sums["others"]["shifts"]))
    if facts.model["type"] == "columns":
        return estimate
    # The two halves' models differ by the part of their error that is noise.
    _, sizes, totals = fold(sums["others"]["halves"], 2)["sums"].T
    return estimate.widened(float(np.ptp(totals / sizes)) / 2)


def check_converged(facts: Facts) -> Iterator[str]:
    if not facts.model["converged"]:
        advice = {
            "neural": "Raise n_iters, or lower lr if the loss grew.",
            "linear": "Use q_model: {type: neural}.",
            "regressor": "Raise n_iters, or lower gamma.",
        }
        endless = "The target may never end an episode: lower gamma, or set a horizon."
        remedy = endless if facts.model.get("runs_away") else advice.get(facts.model["type"], endless)
        yield f"The Q-model has not converged. {remedy}"


def is_table(facts: Facts) -> bool:
    return facts.model.get("type") == "tabular"


def stands_alone(facts: Facts) -> bool:
    """Whether the model can be believed with no weights to confirm it."""
    return is_table(facts) and not any(table_doubts(facts))


def table_doubts(facts: Facts) -> Iterator[str]:
    """The reasons why a table cannot stand alone."""
    for check in _TABLE_CHECKS:
        yield from check(facts)


def _enough_data(facts: Facts) -> Iterator[str]:
    report, has_range = facts.model, facts.spec.range is not None
    if (visits := report["visits_without_data"]) > MOST_WITHOUT_DATA and not is_bounded(visits, facts):
        yield (
            f"The target takes actions in states where the data has never tried them ({visits:.2g} times an "
            f"episode), so the table guesses there. Collect more episodes, or more varied ones.{or_range(visits)}"
        )
    elif report["effective_steps"] < FEWEST_EFFECTIVE:
        yield f"The value rests on a few logged steps: in effect {report['effective_steps']:.2g}. {CLOSER}"
    elif has_range:  # The interval then allows for outcomes that are too rare to be seen.
        return
    elif report["rewarded_steps"] < FEWEST_REWARDED_STEPS:
        yield too_few("rewarded steps", report["rewarded_steps"], FEWEST_REWARDED_STEPS)
    elif facts.all_or_nothing and not facts.stats["cut"] and report["unrewarded_ends"] < FEWEST_REWARDED:
        yield too_few("episodes without a reward", report["unrewarded_ends"])


def _observation_is_the_state(facts: Facts) -> Iterator[str]:
    """The test can show that it is not. Over several steps, only the user can say that it is."""
    fails = facts.markov_p is not None and facts.markov_p < MARKOV_LEVEL
    if fails and facts.is_one_step:
        yield (
            "For one observation and action, the reward varies with the logged probability. So the behavior saw "
            f"something that the table does not, or both drifted over time (p = {facts.markov_p:.1g})."
        )
    elif fails:
        yield (
            f"The data fails the Markov test (p = {facts.markov_p:.1g}): what came before a step predicts what "
            "follows it, so the observation is not the whole state. Log more of the state, or use a closer target."
        )
    elif not facts.is_one_step and "markov" not in facts.spec.assume:
        yield (
            "No weighted estimate confirms the table, and it is right only if the observation is the whole state. "
            "The Markov test found nothing against that, but cannot prove it. If you know it to be so, "
            "declare `assume: [markov]`."
        )


def _fitted_to_these_episodes(facts: Facts) -> Iterator[str]:
    if facts.is_segment:
        yield f"The table pools all segments, and no weighted estimate confirms it for this one. {CLOSER}"
    if facts.spec.sampling_weight:
        yield f"The checks on a table do not allow for sampling weights, and no weighted estimate confirms it. {CLOSER}"


def _has_observations(facts: Facts) -> Iterator[str]:
    if not facts.spec.observed:
        yield (
            "The data has no observations, so the model cannot tell an action's effect from that of the situations "
            "in which it was chosen. Name what the behavior saw with `columns.obs` or, if it saw nothing, set "
            "behavior: estimate."
        )


def _enough_units(facts: Facts) -> Iterator[str]:
    return enough_weighted_units(facts) if facts.is_one_step else iter(())


def _behavior_left_a_choice(facts: Facts) -> Iterator[str]:
    """Where the behavior was certain, the table borrows from rows that it cannot tell apart, though they may differ."""
    if facts.weights and facts.weights.certain > MOST_WITHOUT_DATA and facts.may_be_confounded:
        yield (
            "Where the logged probability is 1, the table takes the other actions' values from other rows. If the "
            "observations hold all that the behavior went by, declare `assume: [no_confounding]`."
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


_TABLE_CHECKS: tuple[Check, ...] = (
    _enough_data,
    _enough_units,
    _has_observations,
    _behavior_left_a_choice,
    _target_follows_state,
    _one_time_limit,
    _fitted_to_these_episodes,
    _observation_is_the_state,
)

DM = Estimator("dm", frozenset({"q"}), first_values, with_error_of_fit, (check_converged,), default=True)
