"""The rules that judge estimators against each other, once each has been judged by itself."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TypeAlias

from ..statistics.intervals import critical
from ..statistics.jackknife import Replicates
from .checks import CLOSER, MOST_WITHOUT_DATA
from .estimator import Assessment, Facts
from .methods.direct_method import is_table, stands_alone, table_doubts
from .methods.table import ESTIMATORS, PREFERENCE

Assessments: TypeAlias = Mapping[str, Assessment]
# Gives the assessments that it changes.
Rule: TypeAlias = Callable[[Assessments, Facts], Assessments]

BY_CHANCE = 0.001  # Checks that run on every estimate must almost never fail by chance.
_NOTABLE = 0.08  # The share of sound logs whose intervals widen, for fear of a feature that depends on the action.
FEWEST_USABLE = 10  # The effective sample size from which an estimate that is not trusted can still contradict.


def weights_must_agree_with_correction(assessments: Assessments, facts: Facts) -> Assessments:
    """With the right probabilities SNPDIS and SNDR estimate one number, however poor the model is.

    If they do not, either the probabilities are wrong or the model's features depend on the action. With known
    probabilities nothing tells which. Estimated ones are the weaker part, so a table that stands alone is spared.
    """
    if "sndr" not in assessments or not (assessments["snpdis"].trusted and assessments["sndr"].trusted):
        return {}
    plain, corrected = assessments["snpdis"].estimate, assessments["sndr"].estimate
    tolerance = 0.02 * max(abs(plain.value), abs(corrected.value))
    if not plain.minus(corrected).excludes_zero(BY_CHANCE, tolerance):
        return {}
    reason = (
        f"The weights give {plain.value:.4g} alone and {corrected.value:.4g} with the Q-model, which chance does "
        "not explain. If a feature was filled in after the action, leave it out of the log's `columns.obs`. "
        "Otherwise check that the behavior's probabilities are those with which the actions were chosen, "
        "and that any v_column is the target's expectation of Q."
    )
    spares_model = not facts.knows_probabilities and stands_alone(facts)
    return {
        name: found.doubted([reason])
        for name, found in assessments.items()
        if not (spares_model and "q" in found.estimator.needs)
    }


def corrections_must_reach_weights_that_differ(assessments: Assessments, facts: Facts) -> Assessments:
    """A feature that was filled in after the action hides part of its effect, often by too little to prove.

    So where a log's known weights differ notably from a corrected estimate, its interval reaches as far as theirs.
    """
    if "sndr" not in assessments or facts.is_simulated or not (facts.is_one_step and facts.knows_probabilities):
        return {}
    plain = assessments["snpdis"].estimate
    gap = plain.minus(assessments["sndr"].estimate)
    if not (assessments["snpdis"].trusted and abs(gap.value) > critical(_NOTABLE) * gap.stderr):
        return {}

    def reaching(own: Replicates) -> Replicates:
        further = abs(plain.value - own.value) + 2 * max(plain.stderr - own.stderr, 0)
        below, above = own.slack
        return replace(own, slack=(below, above + further) if plain.value > own.value else (below + further, above))

    modelled = {name: found for name, found in assessments.items() if "q" in found.estimator.needs}
    return {name: replace(found, estimate=reaching(found.estimate)) for name, found in modelled.items()}


def plain_weights_must_allow_for_unpaid_heavy_episodes(assessments: Assessments, facts: Facts) -> Assessments:
    """A heavy episode with no reward adds nothing to the noise that TIS and PDIS see, though it might have had one.

    It does show in their self-normalized twins, so where a twin is clearly noisier, its noise is used.
    """
    changed = {}
    for name, twin in (("tis", "sntis"), ("pdis", "snpdis")):
        if (
            name in assessments
            and (noise := assessments[twin].estimate.stderr) > 1.25 * assessments[name].estimate.stderr
        ):
            own = assessments[name].estimate
            changed[name] = replace(assessments[name], estimate=own.widened(math.sqrt(noise**2 - own.stderr**2)))
    return changed


def model_must_stand_alone_or_be_confirmed(assessments: Assessments, facts: Facts) -> Assessments:
    """A table that passes all its checks stands alone. Any other model needs a trusted weighted estimate."""
    if "dm" not in assessments:
        return {}
    direct, check = assessments["dm"], assessments.get("sndr") or assessments.get("kernel")
    if check is None or not check.trusted:
        doubts = table_doubts(facts) if is_table(facts) else [_unconfirmed(has_weights=check is not None)]
        return {"dm": direct.doubted(doubts)}
    # Passing the checks proves nothing, so the table keeps its own narrower interval only on the user's word.
    is_declared_sound = "markov" in facts.spec.assume and stands_alone(facts)
    if is_declared_sound and not any(_contradiction(direct.estimate, check, "The model's value", 1e-3)):
        return {}
    confirmed = replace(direct, estimate=_bounded_by(direct.estimate, check.estimate))
    return {"dm": confirmed.doubted(_contradiction(direct.estimate, check, "The model's value", 0.05))}


def usable_weights_must_not_contradict_the_model(assessments: Assessments, facts: Facts) -> Assessments:
    """Weights that fall short of being trusted can still show that a model is wrong."""
    weights = facts.weights
    if weights is None or "sndr" not in assessments or not assessments["dm"].trusted:
        return {}
    if weights.faded["effective_sample_size"] < FEWEST_USABLE or weights.gap > MOST_WITHOUT_DATA:
        return {}
    if assessments["sndr"].trusted:
        return {}
    direct = assessments["dm"]
    tolerances = {"sndr": 1e-3} | ({"snpdis": 0.02} if facts.knows_probabilities else {})
    found = (
        reason
        for name, tolerance in tolerances.items()
        for reason in _contradiction(direct.estimate, assessments[name], "The model's value", tolerance)
    )
    return {"dm": direct.doubted(islice(found, 1))}


def plugins_must_be_confirmed(assessments: Assessments, facts: Facts) -> Assessments:
    """Nothing is known of a user's estimator but how near it comes to the built-in ones that are trusted."""
    trusted = [assessments[name] for name in PREFERENCE if name in assessments and assessments[name].trusted]
    changed = {}
    for name in assessments.keys() - ESTIMATORS.keys():
        own = assessments[name]
        if not trusted:
            changed[name] = own.doubted([f"No built-in estimator is trusted here, so nothing confirms {name}."])
            continue
        nearest = min(trusted, key=lambda other: _distance(own.estimate, other.estimate))
        confirmed = replace(own, estimate=_bounded_by(own.estimate, nearest.estimate))
        changed[name] = confirmed.doubted(_contradiction(own.estimate, nearest, f"The value of {name}", 1e-3))
    return changed


def added_tails_must_be_small_or_sound(assessments: Assessments, facts: Facts) -> Assessments:
    """No weight corrects the value that is added at a truncation, so there the model must stand alone."""
    if facts.weights is None or not (share := facts.weights.tail_share) > 0:
        return {}
    direct, is_sound = assessments["dm"].estimate, stands_alone(facts)
    doubt = share * (direct.stderr if is_sound else abs(direct.value) / 4)
    reason = (
        f"With truncation: bootstrap, {share:.0%} of the discounted future lies past the end of the episodes, "
        "where nothing confirms the model. Collect longer episodes, or use truncation: stop."
    )
    reasons = [reason] if share > 0.05 and not is_sound else []
    return {
        name: replace(found, estimate=found.estimate.widened(doubt)).doubted(reasons)
        for name, found in assessments.items()
        if not (name == "dm" and is_sound)
    }


RULES: tuple[Rule, ...] = (
    weights_must_agree_with_correction,
    plain_weights_must_allow_for_unpaid_heavy_episodes,
    model_must_stand_alone_or_be_confirmed,
    usable_weights_must_not_contradict_the_model,
    corrections_must_reach_weights_that_differ,
    added_tails_must_be_small_or_sound,
    plugins_must_be_confirmed,
)


def _distance(a: Replicates, b: Replicates) -> float:
    gap = a.minus(b)
    return math.hypot(gap.value, gap.stderr)


def _bounded_by(estimate: Replicates, check: Replicates) -> Replicates:
    """All that is known of an estimate's error is its distance from the check, and the check's own noise."""
    return replace(check, value=estimate.value).widened(abs(estimate.value - check.value))


def _contradiction(estimate: Replicates, check: Assessment, subject: str, tolerance: float) -> Iterator[str]:
    """An estimate that a trusted one shows to be off by more than a share `tolerance`."""
    name, other = check.estimator.name, check.estimate
    if estimate.minus(other).excludes_zero(BY_CHANCE, tolerance * abs(other.value)):
        yield (
            f"{subject}, {estimate.value:.4g}, contradicts the {other.value:.4g} of {name}, which does not "
            f"depend on its being right. {f'Use {name}.' if check.trusted else CLOSER}"
        )


def _unconfirmed(*, has_weights: bool) -> str:
    if has_weights:
        return f"Nothing confirms this model: its error shows only against sndr, which is unreliable here. {CLOSER}"
    return (
        "Nothing confirms this model, and its interval leaves out the model's bias: that shows only against "
        "importance weights, which this estimate lacks. Try the target itself before you rely on the number."
    )
