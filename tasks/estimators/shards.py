"""The task that reads one shard and sums it for every target."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, TypedDict

import numpy as np

from ...storage.batch import Batch, Floats
from .behavior import estimated_log_prob
from .columns import behavior_log_prob, finite_column
from .folds import episode_groups
from .inputs import Inputs, Values
from .q_models.fitting import model_columns, values_of
from .q_models.transitions import Fit, Transitions
from .request import estimators_of
from .scores import Scores, columns_for_scores, score_target
from .spec import EstimateSpec, Source, Target
from .sums import TargetSums, merge_target_sums, sum_target

# The name under which the behavior's own V is fitted, for `truncation: bootstrap`. No target can have it.
BEHAVIOR = "/behavior"

NO_PROBABILITIES = (
    "the data lacks the behavior's probabilities, which importance weights need. "
    "Record them, or set behavior: estimate to fit a model of them."
)
_LABELS_SHOWN = 12
_NO_DENSITY = (
    "the target is deterministic and its actions are continuous, so it never takes exactly a logged action "
    "and every weight would be 0. Give it some noise, with rollbook.Gaussian, to use weights."
)


class Models(TypedDict):
    """What was fitted before the shards were summed. A string in place of a model says why there is none."""

    q: dict[str, Fit | str]
    behavior: dict[str, Any] | str | None


class ShardSums(TypedDict):
    """Some shards' sums by target.

    Attributes:
        unweighted: The reason for each target that has no weights.
        assumed_order: The labels that a target's actions were taken for, where it did not name them.
    """

    targets: dict[str, TargetSums]
    unweighted: dict[str, str]
    assumed_order: dict[str, list[str]]
    steps_in: int
    steps_out: int


def columns_for_sums(spec: EstimateSpec) -> list[str]:
    """What the sums are read from, apart from what its targets need."""
    settings, wanted = spec.q_model, [spec.reward, spec.unit, "action"]
    wanted += [] if settings is None else [settings.q_column, settings.v_column]
    wanted += model_columns(spec) if spec.fits_q or spec.estimate_behavior else []
    wanted += ["log_prob", "action_probs"] if not spec.estimate_behavior else []
    return [name for name in wanted if name]


def sum_source(
    source: Source,
    targets: Mapping[str, Target],
    spec: EstimateSpec,
    models: Models,
    scores: Mapping[str, Scores] | None = None,
) -> ShardSums:
    """Sum every target on one read. They are scored here, unless a fit has needed their `scores` already."""
    unscored = targets.values() if scores is None else ()
    needed = [name for target in unscored for name in columns_for_scores(target, source.spaces, spec)]
    connected = source.connect([*columns_for_sums(spec), *needed])
    result = ShardSums(
        targets={}, unweighted={}, assumed_order={}, steps_in=connected.steps_in, steps_out=connected.steps_out
    )
    if not len(batch := connected.batch):
        return result
    reward, group = finite_column(batch, spec.reward), episode_groups(batch, spec.unit)
    log_prob = _behavior(batch, spec, models["behavior"])
    logged = _is_whole(batch, "action_probs") and not spec.estimate_behavior
    behavior_probs = batch["action_probs"] if logged else None

    def values(name: str, target: Target, scored: Scores) -> Values | None:
        if isinstance(fit := models["q"].get(name), dict):
            return values_of(fit, Transitions(batch, group, reward, scored, target.is_behavior), spec)
        return _given_values(batch, spec)

    own = values(BEHAVIOR, Target(), score_target(batch, Target(), spec)) if BEHAVIOR in models["q"] else None
    common = Inputs(
        batch,
        group,
        reward,
        spec.gamma,
        spec.clip,
        spec.bootstrap,
        behavior_probs=behavior_probs,
        behavior_final=None if own is None else own.final,
    )
    for name, target in targets.items():
        scored, log_ratio = score_target(batch, target, spec) if scores is None else scores[name], None
        if scored["log_prob"] is None or isinstance(log_prob, str):
            result["unweighted"][name] = _NO_DENSITY if scored["log_prob"] is None else str(log_prob)
        else:
            log_ratio = scored["log_prob"] - log_prob
        if scored.get("by_place") and "action" in batch.labels:
            result["assumed_order"][name] = list(batch.labels["action"][:_LABELS_SHOWN])
        probs = None if scored["probs"] is None else scored["probs"][: batch.steps]
        inputs = replace(
            common,
            log_ratio=log_ratio,
            target_probs=probs,
            values=values(name, target, scored),
        )
        result["targets"][name] = sum_target(inputs, estimators_of(spec))
    return result


def _is_whole(batch: Batch, name: str) -> bool:
    return name in batch and bool(batch.present(name).all())


def _behavior(batch: Batch, spec: EstimateSpec, model: dict[str, Any] | str | None) -> Floats | str:
    """[step] the behavior's log-probabilities, or why there are none."""
    if model is not None:
        return model if isinstance(model, str) else estimated_log_prob(model, batch, spec)
    if "log_prob" not in batch:
        return NO_PROBABILITIES
    if not (present := batch.present("log_prob")).all():
        return f"at {batch.locate(int(present.argmin()))}, {NO_PROBABILITIES}"
    return behavior_log_prob(batch)


def _given_values(batch: Batch, spec: EstimateSpec) -> Values | None:
    if (settings := spec.q_model) is None or not (settings.q_column and settings.v_column):
        return None
    q, v = finite_column(batch, settings.q_column), finite_column(batch, settings.v_column)
    return Values(q, v, np.zeros(len(batch)), v[batch.first_row])


def merge_shards(*parts: ShardSums) -> ShardSums:
    filled = [part["targets"] for part in parts if part["targets"]]
    return ShardSums(
        targets={name: reduce(merge_target_sums, (part[name] for part in filled)) for name in (filled or [{}])[0]},
        unweighted={name: reason for part in parts[::-1] for name, reason in part["unweighted"].items()},
        assumed_order={name: labels for part in parts for name, labels in part["assumed_order"].items()},
        steps_in=sum(part["steps_in"] for part in parts),
        steps_out=sum(part["steps_out"] for part in parts),
    )
