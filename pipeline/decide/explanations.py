"""Explains one dataset's failures: which episodes those are, what is looked at, and the rules that hold."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...storage.batch import Bools, Floats, Ints
from ...storage.errors import InputError
from ...storage.manifest import Manifest
from ...tasks.batches.circumstances import Feature, chosen_columns, read_features, usual_columns
from ...tasks.batches.columns import find_column, short_name
from ...tasks.batches.units import Unit
from ...tasks.reducers.metric import SUCCESS, SUCCESS_ONCE
from ...tasks.statistics.failure_rules import FEWEST_UNITS, Cases, Range, Region, find_rules, held_out, merged
from ...tasks.statistics.groups import hashed_keys
from ...tasks.statistics.sample import Sample
from ..results.explanations import Condition, Explanation, Failure, FailureRule
from ..results.sources import Sources
from .comparison import Criterion
from .evidence import named_doubts

WORST_SHARE = 0.1  # Of a metric that is no rate, this share of the episodes counts as failures.
_MOST_OF_EACH = 25_000  # Failures, and other episodes. Any more are sampled, and weighted to match.
_TO_REPLAY = 3


def explain(sources: Sources, manifest: Manifest, criterion: Criterion, over: Sequence[str] = ()) -> Explanation:
    """`criterion.metric` is a series' full name. `over` names the columns to look at, in place of the usual ones."""
    summary, name = sources.summary(manifest), criterion.metric
    definition = summary.definitions.get(summary.series[name].metric, {}) if name in summary.series else {}
    if definition.get("per"):
        raise InputError(f"{name} is a ratio over all episodes, so no one episode fails it. Name one with no `per`.")
    sample = sources.sample(manifest, name, criterion.unit)
    if sample.tasks == "fixed" and criterion.unit is None:  # A rule may then name a task, and other tries judge it.
        sample, criterion = replace(sample, units=None, tasks=None), replace(criterion, unit=False)
    failure, failed = _failures(sample, criterion)
    known = ~np.isnan(sample.values) & (True if sample.weights is None else sample.weights > 0)
    kept, weights = _thinned(failed, known, sample.weights)
    failures = Sample(failed.astype(float), units=sample.units, weights=weights).select(kept)

    unit = _unit_column(manifest, criterion, definition.get("unit"))
    # Only in a log can a column be an outcome and not say so. There, any that a metric reads is taken for one.
    measured = summary.definitions.values() if "import" in manifest.layout.notes else [definition]
    outcomes = [column for own in measured for column in own.get("of", ())]
    usual = [column for column in usual_columns(manifest.layout, outcomes) if column != unit]
    columns = chosen_columns(manifest.layout, over, "--over") or usual
    features = read_features(manifest.parts(sources.store), columns, kept)
    cases = Cases(np.array([each.values for each in features]).reshape(-1, len(failures)).T, failures)
    answer = Explanation(
        dataset=manifest.name,
        metric=name,
        failure=failure,
        outcome="too few" if features else "no features",
        episodes=int(known.sum()),
        failures=int((failed & known).sum()),
        rate=sample.value if sample.is_sought and failure.value else failures.value,
        missing=sample.missing,
        is_weighted=sample.weights is not None,
        features=list(dict.fromkeys(each.name for each in features)),
        may_be_outcomes="import" in manifest.layout.notes and not over,
        unit=unit and short_name(manifest.layout, unit),
        held_out=0,
        covered=0.0,
        rules=[],
        warnings=[doubt.text for doubt in named_doubts(sources, [manifest], criterion.unit)],
    )
    if not features or cases.fewest_units < FEWEST_UNITS:
        return answer
    is_held_out = held_out(cases)
    judging, alpha = cases.select(is_held_out), 1 - criterion.confidence
    regions = find_rules(cases.select(~is_held_out), judging, alpha)
    # The worst come first, and among equals those that stand for the most episodes.
    order = np.lexsort((-cases.weights, sample.values[kept] * (-1 if failure.side in ("at least", "above") else 1)))
    examples = (np.flatnonzero(kept)[order[(cases.inside(region) & cases.failed)[order]]] for region in regions)
    rules = [_rule(*each, judging, features, alpha) for each in zip(regions, examples, strict=True)]
    covered = np.any([np.zeros_like(judging.failed), *map(judging.inside, regions)], axis=0)
    return answer.replace(
        outcome="explained" if rules else "unexplained",
        held_out=int(is_held_out.sum()),
        covered=judging.share(covered, judging.failed).value,
        rules=rules,
    )


def _failures(sample: Sample, criterion: Criterion) -> tuple[Failure, Bools]:
    """A rate with no direction is explained by its rarer outcome."""
    values, better = sample.values, criterion.direction(criterion.metric)
    if sample.is_rate:
        better = better or ("higher" if criterion.metric in (SUCCESS, SUCCESS_ONCE) else None)
        bad = float(better == "lower" if better else sample.value <= 0.5)
        return Failure(side="equal", value=bad), values == bad
    if better is None:
        raise InputError(f"say which end of {criterion.metric} is the worst, with --better higher or lower.")
    sign = -1 if better == "lower" else 1
    edge = float(np.quantile(sign * sample.present, WORST_SHARE, weights=sample.present_weights, method="inverted_cdf"))
    # Where most episodes share the value at the edge, as at a time limit, they are not the worst.
    worst = replace(sample, values=np.where(np.isnan(values), np.nan, sign * values <= edge), ratio=None)
    if worst.value > 0.5 and (sign * values < edge).any():
        return Failure(side="below" if sign > 0 else "above", value=sign * edge), sign * values < edge
    return Failure(side="at most" if sign > 0 else "at least", value=sign * edge), worst.values == 1


def _thinned(failed: Bools, known: Bools, weights: Floats | None) -> tuple[Bools, Floats | None]:
    """[episode] whether it is read, and its weight if it is."""
    sides = known & failed, known & ~failed
    if max(side.sum() for side in sides) <= _MOST_OF_EACH:
        return known, weights
    chance = np.where(failed, *(min(_MOST_OF_EACH / max(side.sum(), 1), 1) for side in sides))
    luck = hashed_keys(-1 - np.arange(len(failed))) / 2**63
    return known & (luck < chance), (1 if weights is None else weights) / chance


def _unit_column(manifest: Manifest, criterion: Criterion, stored: object) -> str | None:
    if criterion.unit is None:
        return Unit.from_json(stored).column if stored else None
    return find_column(manifest.layout, criterion.unit, "--unit", features=True) if criterion.unit else None


def _rule(region: Region, examples: Ints, judging: Cases, features: Sequence[Feature], alpha: float) -> FailureRule:
    inside = judging.inside(region)
    rate = judging.share(judging.failed, inside).mean(alpha)
    return FailureRule(
        conditions=[_condition(each, features[each.feature]) for each in merged(region)],
        failure_share=judging.share(inside, judging.failed).value,
        episode_share=judging.share(inside, np.ones_like(inside)).value,
        rate=rate.value,
        rate_interval=rate.ends,
        rate_elsewhere=judging.share(judging.failed, ~inside).value,
        episodes=examples[:_TO_REPLAY].tolist(),
    )


def _condition(within: Range, feature: Feature) -> Condition:
    ends = {side: end for side, end in (("above", within.low), ("below", within.high)) if math.isfinite(end)}
    if feature.label is None:
        return Condition(feature=feature.name, above=ends.get("above"), below=ends.get("below"))
    if "above" in ends:
        return Condition(feature=feature.name, equal=feature.label)
    return Condition(feature=feature.name, unequal=feature.label)
