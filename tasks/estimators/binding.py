"""Fits an estimate to the columns that a dataset has, before any of it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...storage.batch import dimension
from ...storage.errors import InputError
from ...storage.layout import Layout
from ...storage.spaces import is_continuous
from ..batches.columns import (
    find_column,
    follows_action,
    is_part_of_reward,
    sampling_weight_column,
)
from ..batches.units import Unit
from .fixed_actions import check_fixed_action, is_one_number
from .request import NO_KERNEL, Request
from .shards import BEHAVIOR, NO_PROBABILITIES
from .spec import EstimateSpec, QModel, Target

_ONE_PROBABILITY = (
    "a Q-model needs the target's probability of every action, and prob_column has only the logged one's. "
    "Give the target as a policy, or give q_model a q_column and a v_column."
)
_NO_OBSERVATIONS = "a Q-model needs observations, and this dataset has none. Give q_model a q_column and a v_column."


@dataclass(frozen=True)
class BoundSpec:
    """An estimate that the data can support, with columns under their stored names.

    Attributes:
        fitted: The targets that get a Q-model. With `truncation: bootstrap`, the behavior is one.
    """

    spec: EstimateSpec
    targets: Mapping[str, Target]
    fitted: Mapping[str, Target]
    request: Request

    @property
    def measured(self) -> tuple[list[str], list[str | None]]:
        """For a `UnitSearch`: the columns that are valued, and those that split the episodes."""
        return [own.reward for own in self.spec.by_reward().values()], [split.column for split in self.spec.by]

    def with_unit(self, unit: Unit | None) -> "BoundSpec":
        return replace(self, spec=replace(self.spec, unit=unit))


def bind(
    spec: EstimateSpec, targets: Mapping[str, Target], request: Request, layout: Layout, *, one_step: bool
) -> BoundSpec:
    """Refuse what the layout rules out. `one_step` says that every episode has a single step."""
    spec = _bind_spec(spec, request, layout, one_step=one_step)
    has_policies = any(target.prob_column is None for target in targets.values())
    if "action" not in layout.spaces and (spec.estimate_behavior or has_policies):
        raise InputError("this dataset has no actions, so no policy can be scored on it.")

    resolved = {name: _bind_target(target, layout) for name, target in targets.items()}
    is_weighable = "log_prob" in layout.columns or spec.estimate_behavior
    unmodelled = {}
    for name, target in resolved.items():
        if spec.fits_q and (reason := _why_no_model(target, layout, one_step=one_step)):
            unmodelled[name] = reason
        unmet = {
            "kernel": None if spec.kernel else NO_KERNEL,
            "weights": None if is_weighable else NO_PROBABILITIES,
            "q": unmodelled.get(name),
        }
        request.skipped(unmet, spec)

    fitted = {name: target for name, target in resolved.items() if spec.fits_q and name not in unmodelled}
    if spec.fits_q and not fitted:
        spec = replace(spec, q_model=None)
    fitted |= {BEHAVIOR: Target()} if spec.bootstrap else {}
    return BoundSpec(spec, resolved, fitted, replace(request, unmodelled=unmodelled))


def _bind_spec(spec: EstimateSpec, request: Request, layout: Layout, *, one_step: bool) -> EstimateSpec:
    space = layout.spaces.get("action", {"type": None})
    has_density = is_one_number(space) and is_continuous(space) and "log_prob" in layout.columns
    splits = tuple(split.bound(layout, "by") for split in spec.by)
    reward = _reward(layout, spec.reward, one_step=one_step)
    guardrails = {name: _reward(layout, column, one_step=one_step) for name, column in spec.guardrails.items()}
    for split in splits:
        if split.column in (reward, *guardrails.values()) or follows_action(layout, str(split.column)):
            raise InputError(
                f"by: {split.name} depends on what the policy did. A segment must be known before the first action."
            )
    return replace(
        spec,
        reward=reward,
        guardrails=guardrails,
        unit=spec.unit and spec.unit.bound(layout, "unit"),
        sampling_weight=sampling_weight_column(layout),
        by=splits,
        horizon=spec.horizon or layout.max_steps,
        q_model=_bind_model(spec.q_model, layout) if request.wants_model(spec) else None,
        observed="obs" in layout.spaces,
        actions=space["n"] if space["type"] == "Discrete" else 0,
        kernel=has_density and one_step and not (spec.estimate_behavior or spec.bootstrap),
    )


def _reward(layout: Layout, name: str, *, one_step: bool) -> str:
    column = _numbers(layout, name, "reward")
    if is_part_of_reward(layout, column, "outcome") and not one_step:
        raise InputError(
            f"reward: {name} is the log's outcome, which has one value an episode. To value it without the other "
            "rewards and costs, import the log again as a second dataset, with `outcome` as its only such role."
        )
    return column


def _bind_model(settings: QModel | None, layout: Layout) -> QModel | None:
    if settings is None or not (settings.q_column and settings.v_column):
        return settings
    q_column = _numbers(layout, settings.q_column, "q_model.q_column")
    return replace(settings, q_column=q_column, v_column=_numbers(layout, settings.v_column, "q_model.v_column"))


def _bind_target(target: Target, layout: Layout) -> Target:
    if target.prob_column is not None:
        every = (layout.spaces["action"]["n"],) if "n" in layout.spaces.get("action", {}) else ()
        return Target(prob_column=_numbers(layout, target.prob_column, "prob_column", every))
    if target.policy is not None:
        return target
    check_fixed_action(target, layout.spaces["action"], layout.labels)
    if target.action_column is None:
        return target
    column = find_column(layout, target.action_column, "action_column")
    if dimension(column) != "step":
        raise InputError(f"action_column: {column} has a value for each episode, and one for each step is needed.")
    return Target(action_column=column)


def _why_no_model(target: Target, layout: Layout, *, one_step: bool) -> str | None:
    if target.prob_column is not None and not layout.columns[target.prob_column].shape:
        return _ONE_PROBABILITY
    return None if "obs" in layout.spaces or one_step else _NO_OBSERVATIONS


def _numbers(layout: Layout, name: str, key: str, shape: tuple[int, ...] = ()) -> str:
    found = find_column(layout, name, key, shape)
    if layout.columns[found].is_text or dimension(found) != "step":
        fault = "holds text" if layout.columns[found].is_text else "has a value for each episode"
        raise InputError(f"{key}: {found} {fault}, and a number for each step is needed.")
    return found
