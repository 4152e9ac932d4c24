"""What each estimate says. Several targets make one ranking."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...decide.sentences import tie
from ...results.comparisons import TOO_CLOSE
from ...results.estimates import EstimateResult, EstimatorResult, ranked_groups
from ...words import as_sentence, bracketed, counted, number, signed_with_interval, with_interval
from ..wording import estimates as words
from .findings import Finding
from .losses import Loss, hidden_losses, is_the_behavior

_MOST_LOSSES = 3


def estimate_findings(estimates: Mapping[str, EstimateResult]) -> Iterator[Finding]:
    for group in ranked_groups(estimates):
        first, losses = group[0], hidden_losses(group, estimates)
        answer = _ranking(group) if group[1:] else _single(first)
        leaders = [each for each in losses if each[0].target == words.target_name(first)]
        if own := [loss for each in leaders for loss in each]:
            places = list(dict.fromkeys(words.segment_name(loss.segment) for loss in own))
            more = f" and in {counted(len(places) - 1, 'other segment')}" if places[1:] else ""
            verb = "loses" if first.reward == "reward" else "falls short"
            answer["headline"] += f"; {own[0].target} {verb} in {places[0]}{more}"
        yield Finding(
            **answer,
            losses=[_loss_line(each, first) for each in leaders],
            other_losses=[_loss_line(each, first) for each in losses if each not in leaders],
            about=f"Off-policy. {words.source(first)}",
            estimate=first.name,
            datasets=[first.dataset],
            warnings=[f"{first.dataset}: {warning}" for warning in first.warnings],
        )


def _loss_line(losses: Sequence[Loss], result: EstimateResult) -> str:
    def place(loss: Loss) -> str:
        gain = bracketed(*signed_with_interval(loss.gain.value, loss.gain.joint_interval))
        return f"{words.segment_name(loss.segment)}: {gain}"

    first, more = losses[0], len(losses) - _MOST_LOSSES
    verb = "loses to" if result.reward == "reward" else "is below"
    places = "; in ".join(map(place, losses[:_MOST_LOSSES])) + (f"; and in {more:,} more" if more > 0 else "")
    return f"{first.target} {verb} {first.baseline or f'the policy behind {result.dataset}'} in {places}."


def _single(result: EstimateResult) -> dict[str, Any]:
    if result.recommended is None:
        return {"headline": f"The data cannot say what {result.name} is worth", "lines": _reasons(result)}
    headline = f"By estimate, {_against_behavior(result.name, result.estimators[result.recommended], result)}"
    return {"headline": headline, "lines": list(_evidence(result.name, result.recommended, result))}


def _ranking(group: Sequence[EstimateResult]) -> dict[str, Any]:
    """Every target is shown by the one estimator that ranked them."""
    first, targets = group[0], {}
    assert first.ranking is not None
    estimator = first.ranking.estimator
    for own in group:
        entry, rank = own.estimators.get(estimator), own.ranking and own.ranking.rank
        targets[own.target] = {
            "value": entry and entry.v_target,
            "interval": entry and entry.joint_interval,
            "rank": rank,
            "over_baseline": entry and entry.over_baseline,
        }
    if not (ranked := [target for target, own in targets.items() if own["rank"]]):
        headline = f"The data cannot rank the {len(targets)} targets of {first.estimate}"
        return {"headline": headline, "lines": _reasons(first), "targets": targets}
    leader, tied = first.target, [own.target for own in group if own.name in first.ranking.tied_with]
    versus, reward = _against_behavior(leader, first.estimators[estimator], first), words.reward_name(first)
    if tied:
        headline = tie(leader, tied)
    elif len(ranked) == 1:
        headline = versus
    elif first.reward == "reward":
        headline = f"{leader} is the best of the {len(ranked)} targets ranked"
    else:
        headline = f"{leader} has the highest {reward} of the {len(ranked)} targets ranked"
    lines = [*([] if headline == versus else [f"{versus}."]), *_evidence(leader, estimator, first)]
    if unranked := [target for target in targets if target not in ranked]:
        lines.append(f"Not ranked, since their estimates are unreliable: {', '.join(unranked)}.")
    names_reward = not tied and len(ranked) > 1
    subject = f"On {reward}, by estimate" if first.guardrail and not names_reward else "By estimate"
    return {"headline": f"{subject}, {headline}", "lines": lines, "targets": targets}


def _reasons(result: EstimateResult) -> list[str]:
    reasons = dict.fromkeys(reason for entry in result.estimators.values() for reason in entry.reasons)
    return [as_sentence(reason) for reason in list(reasons)[:2]]


def _against_behavior(name: str, entry: EstimatorResult, result: EstimateResult) -> str:
    low, high = (0, 0) if is_the_behavior(entry) else entry.joint_delta_interval or (0, 0)
    above, below = ("better than", "worse than") if result.reward == "reward" else ("above", "below")
    other = f"the policy behind {result.dataset}"
    if low > 0 or high < 0:
        return f"{name} is {above if low > 0 else below} {other}"
    return f"{name} and {other} are {TOO_CLOSE}"


def _evidence(name: str, estimator: str, result: EstimateResult) -> Iterator[str]:
    entry = result.estimators[estimator]
    value, ends = with_interval(entry.v_target, entry.joint_interval)
    gain, gain_ends = signed_with_interval(entry.v_delta, entry.joint_delta_interval)
    kind = "discounted value" if result.gamma < 1 and not result.one_step else "value"
    interval = words.interval_name(result, joint=entry.joint_interval != entry.interval)
    yield (
        f"The {kind} of {name} is {value} ({interval} {ends}) against "
        f"{number(entry.v_behavior)}, a difference of {gain} ({gain_ends}). "
        f"The estimator is {words.estimator_name(estimator, result)}, which is trusted here."
    )
    if entry.over_baseline:
        yield words.gain_over_baseline(entry.over_baseline, result)
    if entry.biased:
        yield "Its weights were clipped, which biases it."
    yield from filter(None, [words.assumptions(result.assumes)])
