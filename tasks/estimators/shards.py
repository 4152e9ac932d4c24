"""The task that reads one shard and sums it for every target, reward and segment."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NotRequired, TypedDict

import numpy as np

from ...storage.batch import Batch, Floats
from ...storage.errors import InputError
from ..batches.columns import sampling_weights
from ..batches.segments import check_segment_count, segments_of
from ..batches.units import keys_of
from ..support.heartbeat import heartbeat
from .behavior import estimated_log_prob
from .columns import behavior_log_prob, finite_column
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
_SEGMENT_GROUPS = 1024
_NO_DENSITY = (
    "the target is deterministic and its actions are continuous, so it never takes exactly a logged action "
    "and every weight would be 0. Give it some noise, with rollbook.Gaussian, to use weights."
)


class Models(TypedDict):
    """What was fitted before the shards were summed. A string in place of a model says why there is none.

    Attributes:
        q: By `model_name`.
        bandwidth: The kernel estimator's.
    """

    q: dict[str, Fit | str]
    behavior: dict[str, Any] | str | None
    bandwidth: NotRequired[float | None]


def model_name(target: str, reward: str) -> str:
    return f"{target}[{reward}]" if reward else target


@dataclass(frozen=True)
class Scope:
    """What some sums are of.

    Attributes:
        reward: A guardrail's name, or "" for the first reward.
        segment: Its labels; none for all episodes.
    """

    target: str
    reward: str = ""
    segment: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return json.dumps([self.target, self.reward, self.segment])

    @staticmethod
    def of(key: str) -> "Scope":
        target, reward, segment = json.loads(key)
        return Scope(target, reward, tuple(segment))


class ShardSums(TypedDict):
    """Some shards' sums.

    Attributes:
        scopes: By `Scope.key`.
        unweighted: The reason for each target that has no weights.
        assumed_order: The labels that a target's actions were taken for, where it did not name them.
    """

    scopes: dict[str, TargetSums]
    unweighted: dict[str, str]
    assumed_order: dict[str, list[str]]
    steps_in: int
    steps_out: int


def columns_for_sums(spec: EstimateSpec) -> list[str]:
    """What the sums are read from, apart from what its targets need."""
    wanted = [spec.reward, *spec.guardrails.values(), spec.unit_column, spec.sampling_weight, "action"]
    wanted += [split.column for split in spec.by]
    wanted += [] if spec.q_model is None else [spec.q_model.q_column, spec.q_model.v_column]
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
    total = _no_sums(connected.steps_in, connected.steps_out)
    for batch in spec.blocks(connected.batch) if len(connected.batch) else ():
        block = _Block(batch, spec, models)
        for name, target in targets.items():
            scored = score_target(batch, target, spec) if scores is None else scores[name]
            total = merge_shards(total, block.sums(name, scored))
            heartbeat()
    return total


class _Block:
    """Some episodes, with what all targets share of them."""

    def __init__(self, batch: Batch, spec: EstimateSpec, models: Models) -> None:
        self._batch, self._spec, self._models = batch, spec, models
        self._unit = keys_of(batch, spec.unit)
        self._rewards = {name: finite_column(batch, own.reward) for name, own in spec.by_reward().items()}
        self._log_prob = _behavior(batch, spec, models["behavior"])
        self._segments = list(_split(batch, spec))
        self._estimators = estimators_of(spec)

    def sums(self, target: str, scores: Scores) -> ShardSums:
        result = _no_sums(0, 0)
        if scores["log_prob"] is None or isinstance(self._log_prob, str):
            result["unweighted"][target] = _NO_DENSITY if scores["log_prob"] is None else str(self._log_prob)
        if scores.get("by_place") and "action" in self._batch.labels:
            result["assumed_order"][target] = list(self._batch.labels["action"][:_LABELS_SHOWN])
        for reward, spec in self._spec.by_reward().items():
            inputs = self._inputs(target, scores, reward, spec)
            _check_range(inputs, spec.range)
            result["scopes"] |= {scope.key: sums for scope, sums in self._scoped(Scope(target, reward), inputs)}
        return result

    def _scoped(self, scope: Scope, inputs: Inputs) -> Iterator[tuple[Scope, TargetSums]]:
        yield scope, sum_target(inputs, self._estimators)
        coarser = replace(inputs, most_groups=_SEGMENT_GROUPS)
        for labels, episodes in self._segments:
            part = sum_target(coarser.select(episodes), self._estimators, tests_table=False)
            yield replace(scope, segment=labels), part

    def _inputs(self, target: str, scores: Scores, reward: str, spec: EstimateSpec) -> Inputs:
        batch, bandwidth = self._batch, self._models.get("bandwidth")
        log_prob = None if isinstance(self._log_prob, str) else self._log_prob
        log_ratio = distance = behavior_final = None
        if log_prob is not None and scores["log_prob"] is not None:
            log_ratio = scores["log_prob"] - log_prob
        if log_prob is not None and bandwidth and (chosen := scores.get("chosen")) is not None:
            distance = (finite_column(batch, "action").reshape(batch.steps) - chosen) / bandwidth
        if (own := self._values(BEHAVIOR, None, reward, spec)) is not None:
            behavior_final = own.final
        has_probs = _is_whole(batch, "action_probs") and not spec.estimate_behavior
        return Inputs(
            batch,
            self._unit,
            self._rewards[reward],
            spec.gamma,
            spec.clip,
            spec.bootstrap,
            has_range=spec.range is not None,
            size=sampling_weights(batch, spec.sampling_weight),
            log_ratio=log_ratio,
            behavior_log_prob=log_prob,
            is_estimated=spec.estimate_behavior,
            target_probs=None if scores["probs"] is None else scores["probs"][: batch.steps],
            behavior_probs=batch["action_probs"] if has_probs else None,
            values=self._values(target, scores, reward, spec) or _given_values(batch, spec),
            behavior_final=behavior_final,
            distance=distance,
            bandwidth=bandwidth or 1.0,
        )

    def _values(self, target: str, scores: Scores | None, reward: str, spec: EstimateSpec) -> Values | None:
        """By its fitted model, if it has one. With no `scores`, the target is the behavior itself."""
        if not isinstance(fit := self._models["q"].get(model_name(target, reward)), dict):
            return None
        known = scores or score_target(self._batch, Target(), spec)
        return values_of(fit, Transitions(self._batch, self._unit, self._rewards[reward], known, scores is None), spec)


def _split(batch: Batch, spec: EstimateSpec) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each segment's labels, and its episodes' places in the batch."""
    if spec.by:
        number, segments = segments_of(batch, spec.by)
        places = np.split(np.argsort(number, kind="stable"), np.cumsum(np.bincount(number))[:-1])
        yield from zip(segments, places, strict=True)


def _check_range(inputs: Inputs, limits: Sequence[float] | None) -> None:
    if limits is None:
        return
    returns, rounding = inputs.logged_return, 1e-6 * (limits[1] - limits[0])
    is_outside = ((returns < limits[0] - rounding) | (returns > limits[1] + rounding)) & inputs.batch.finished
    if is_outside.any():
        place = int(np.argmax(is_outside))
        kind = "return" if inputs.gamma == 1 or inputs.batch.length[place] == 1 else "discounted return"
        raise InputError(
            f"range: episode {inputs.batch.index[place]} has a {kind} of {returns[place]:.6g}, outside the declared "
            f"{limits[0]:g} to {limits[1]:g}. Declare all that an episode could come to, and not only what was seen."
        )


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


def _no_sums(steps_in: int, steps_out: int) -> ShardSums:
    return ShardSums(scopes={}, unweighted={}, assumed_order={}, steps_in=steps_in, steps_out=steps_out)


def merge_shards(*parts: ShardSums) -> ShardSums:
    by_scope: dict[str, list[TargetSums]] = {}
    for part in parts:
        for key, sums in part["scopes"].items():
            by_scope.setdefault(key, []).append(sums)
    check_segment_count(len({Scope.of(key).segment for key in by_scope}) - 1, "the split")
    return ShardSums(
        scopes={key: reduce(merge_target_sums, sums) for key, sums in by_scope.items()},
        unweighted={name: reason for part in parts[::-1] for name, reason in part["unweighted"].items()},
        assumed_order={name: labels for part in parts for name, labels in part["assumed_order"].items()},
        steps_in=sum(part["steps_in"] for part in parts),
        steps_out=sum(part["steps_out"] for part in parts),
    )
