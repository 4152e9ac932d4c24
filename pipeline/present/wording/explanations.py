"""Where a policy fails, in plain words."""

from collections.abc import Iterator

from ....tasks.statistics.failure_rules import FEWEST_UNITS
from ...job.metric_names import without_scope
from ...results.explanations import Condition, Explanation, FailureRule
from ...words import counted, number, percent

_MOST_NAMED = 8
_RARE = 0.001


def headline(answer: Explanation) -> str:
    if not answer.failures:
        return f"No episode of {answer.dataset} failed, so there is nothing to explain"
    if answer.failures == answer.episodes:
        return f"Every episode of {answer.dataset} has the same {without_scope(answer.metric)}, so no rule can help"
    if answer.outcome == "no features":
        return f"Nothing that is known of the start of an episode varies in {answer.dataset}"
    if answer.outcome == "too few":
        return f"{answer.dataset} has too few episodes of one kind to judge a rule"
    if answer.outcome == "unexplained":
        return f"Nothing that was looked at explains the failures of {answer.dataset}"
    cover = "covers" if len(answer.rules) == 1 else "cover"
    return f"{counted(len(answer.rules), 'rule')} {cover} {percent(answer.covered)} of the failures of {answer.dataset}"


def failures(answer: Explanation) -> str:
    """Which episodes count as failures."""
    side = "" if answer.failure.side == "equal" else f"{answer.failure.side} "
    weighted = f", which their weights make {share(answer.rate)}" if answer.is_weighted else ""
    return (
        f"A failure is an episode whose {without_scope(answer.metric)} is {side}{number(answer.failure.value)}: "
        f"{answer.failures:,} of {answer.episodes:,}{weighted}."
    )


def condition(own: Condition) -> str:
    if own.equal is not None or own.unequal is not None:
        return f"{own.feature} is {own.equal}" if own.equal is not None else f"{own.feature} is not {own.unequal}"
    if own.above is not None and own.below is not None:
        return f"{own.feature} between {own.above:.15g} and {own.below:.15g}"
    return f"{own.feature} above {own.above:.15g}" if own.below is None else f"{own.feature} below {own.below:.15g}"


def conditions(own: FailureRule) -> str:
    return " and ".join(map(condition, own.conditions))


def rule(own: FailureRule) -> str:
    where = f"{share(own.episode_share)} {'episodes' if own.episode_share < _RARE else 'of episodes'}"
    return f"{conditions(own)}: {percent(own.failure_share)} of failures, in {where}"


def rule_details(own: FailureRule) -> str:
    ends = f" ({' to '.join(map(share, own.rate_interval))})" if own.rate_interval else ""
    see = f"episode{'s' if own.episodes[1:] else ''} {', '.join(map(str, own.episodes))}"
    return f"There {share(own.rate)} fail{ends}, and elsewhere {share(own.rate_elsewhere)}. See {see}."


def lines(answer: Explanation) -> Iterator[str]:
    """What the rules rest on, or what would give some."""
    if answer.outcome == "no features":
        yield "`vary` or `tasks` gives episodes parameters, and --over names other columns to look at."
    elif answer.outcome == "too few" and answer.failures:
        units = f"values of {answer.unit}" if answer.unit else "episodes"
        yield f"It takes {FEWEST_UNITS} {units} with a failure, and {FEWEST_UNITS} with another outcome."
    elif answer.held_out:
        more = f" and {len(answer.features) - _MOST_NAMED:,} more" if answer.features[_MOST_NAMED:] else ""
        yield f"It looked at {', '.join(answer.features[:_MOST_NAMED])}{more}."
        apart = f", which share no {answer.unit} with the rest" if answer.unit else ""
        yield f"Rules were judged on {counted(answer.held_out, 'held-out episode')}{apart}."
        if answer.rules:
            yield "A rule says where failures lie, which need not be why."
            if answer.may_be_outcomes:
                yield "If a rule's column is itself an outcome, name the ones to look at with --over."
        else:
            yield "The cause may be chance or something that is not stored, or it may take more failures to show."
    if answer.missing:
        yield f"{counted(answer.missing, 'episode')} gave no outcome, and no rule covers those."


def share(part: float) -> str:
    """A rare one keeps its size."""
    return f"1 in {float(f'{1 / part:.2g}'):,.0f}" if 0 < part < _RARE else percent(part)
