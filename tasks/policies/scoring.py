"""A policy's distributions over stored episodes, as it would have given them live."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from ...storage.batch import Batch, Ints
from ...storage.errors import InputError
from ...storage.spaces import Space, bounds, is_continuous, leaves
from ..batches.nested import map_arrays
from ..batches.views import ViewRequirement, leaf_names, take_views, views_of
from ..support.heartbeat import heartbeat
from .acting import rescale
from .distributions import ActionDistribution
from .masks import mask_columns, stored_mask
from .model import Model
from .policy import Policy, PolicySpec
from .recurrence import States, in_time_order
from .suitability import in_unit_range

_BLOCK_BYTES, _BLOCK_ROWS = 32 << 20, 16384
_PLAIN = {"obs": ViewRequirement()}


def columns_to_score(spec: PolicySpec, spaces: Mapping[str, Space], *, final: bool = False) -> list[str]:
    """The columns that `score` wants in its batch, where the dataset has them. This loads the policy."""
    columns = mask_columns(spec.action_mask) if spec.action_mask else []
    if "action" in spaces and any(map(is_continuous, leaves(spaces["action"], "action").values())):
        columns.append("applied_action")
    if (model := spec.load()) is not None:
        views = views_of(model.function, is_training=False) or _PLAIN
        columns += [view.data_col or key for key, view in views.items()] + (["final_obs"] if final else [])
    return list(dict.fromkeys(columns))


def score(
    spec: PolicySpec, batch: Batch, *, final: bool = False, model: Model | None = None, most_rows: int = _BLOCK_ROWS
) -> Iterator[tuple[Ints, ActionDistribution]]:
    """Yield (rows, their distribution) in blocks of bounded size, covering each step row, in any order.

    With `final`, rows are episodes, and the distribution is at the observation after the last step.
    `model` is the loaded policy, if it is not to be the one that the process shares.
    """
    spaces = {**batch.spaces, "action": in_unit_range(batch.spaces["action"])} if _rescaled(batch) else batch.spaces
    policy = Policy(spec, spaces, batch.labels, model=model)
    if policy.model is not None and "obs" not in batch.spaces:
        raise InputError(f"{spec.label} needs observations, and this dataset has none.")
    check_target(policy)
    policy.check()
    try:
        scorer = _Scorer(policy, batch, final)
    except InputError as error:
        raise InputError(f"{spec.label}: {error}") from None
    size = spec.batch_size or min(scorer.size, most_rows)
    if policy.model is not None and policy.model.keeps_state:
        for length in np.unique(batch.length):
            alike = np.flatnonzero(batch.length == length)
            for start in range(0, len(alike), size):
                yield from scorer.in_wave(alike[start : start + size])
        return
    count = len(batch) if final or scorer.is_recurrent else batch.steps
    for start in range(0, count, size):
        block = np.arange(start, min(start + size, count))
        if scorer.is_recurrent:
            yield from scorer.in_order(block)
        else:
            block = np.resize(block, spec.batch_size or len(block))
            yield block, scorer.alone(block)


def check_target(policy: Policy) -> None:
    """Refuse a policy that cannot be scored on stored episodes."""
    if (reason := policy.why_not_scorable) is not None:
        raise InputError(
            f"{policy.spec.label} cannot be an estimate's target: {reason}. Simulate it as a dataset's `policy`."
        )


def _rescaled(batch: Batch) -> bool:
    """Whether the stored actions lie on [-1, 1], and were stretched on their way into the environment."""
    for name, leaf in leaves(batch.spaces["action"], "action").items():
        if f"applied_{name}" in batch and name in batch and np.isfinite(box := bounds(leaf)).all():
            action, applied = batch[name], batch[f"applied_{name}"]
            if not np.allclose(action.clip(*box), applied):
                return np.allclose(rescale(action, *box).clip(*box), applied)
    return False


class _Scorer:
    """Rows are steps, or with `final` episodes."""

    def __init__(self, policy: Policy, batch: Batch, final: bool) -> None:
        self.policy, self.batch, self.final = policy, _as_live(batch) if policy.views else batch, final
        self.is_recurrent = policy.model is not None and policy.model.is_recurrent
        self.views = {} if policy.model is None else policy.views or _PLAIN
        mask, n = policy.spec.action_mask, policy.spaces["action"].get("n", 0)
        self.allowed = stored_mask(mask, policy.spaces["action"], batch, final=final) if mask else None
        row_bytes = 8 * n + sum(
            self.batch[name][:1].nbytes * len(view.offsets)
            for key, view in self.views.items()
            for name in leaf_names(view.data_col or key, self.batch.columns)
        )
        self.size = max(_BLOCK_BYTES // max(row_bytes, 1), 1)

    def alone(self, rows: Ints) -> ActionDistribution:
        """For a policy without state. The rows are consecutive, unless they repeat to fill a padded batch."""
        batch = self.batch
        if self.final:
            return self._answer(rows, batch.length[rows], rows, None)[0]
        is_plain = self.policy.model is not None and not (self.policy.views or self.policy.spec.batch_size)
        if not is_plain or any(name.startswith("has.obs") for name in batch.columns):
            return self._answer(batch.owner[rows], batch.time[rows], rows, None)[0]
        obs = map_arrays(itemgetter(slice(rows[0], rows[-1] + 1)), batch.nested("obs"))
        return self._ask(obs, rows, rows, None)[0]

    def in_order(self, episodes: Ints) -> Iterator[tuple[Ints, ActionDistribution]]:
        """Run a recurrent policy over whole episodes, with its own state."""
        batch, model = self.batch, self.policy.model
        assert model is not None
        try:
            states = States(model, len(episodes))
        except Exception as error:
            raise self.policy.failure(error, "the start") from error
        for slots, time in in_time_order(batch.length[episodes]):
            rows = batch.first_row[episodes[slots]] + time
            distribution, state = self._answer(episodes[slots], time, None if self.final else rows, states.take(slots))
            try:
                states.put(slots, state)
            except InputError as error:
                raise self.policy.failure(error, batch.locate(rows[0])) from error
            if not self.final:
                yield rows, distribution
        if self.final:
            state = states.take(np.arange(len(episodes)))
            yield episodes, self._answer(episodes, batch.length[episodes], episodes, state)[0]

    def in_wave(self, episodes: Ints) -> list[tuple[Ints, ActionDistribution]]:
        """Run a policy that keeps its own state over episodes of one length, so that each keeps its row."""
        batch, model = self.batch, self.policy.model
        assert model is not None
        answers = []
        with model.turn():  # No other thread may call it in between.
            try:
                model.reset()
            except Exception as error:
                raise self.policy.failure(error, "the start") from error
            for _, time in in_time_order(batch.length[episodes]):
                rows = batch.first_row[episodes] + time
                answers.append((rows, self._answer(episodes, time, None if self.final else rows, None)[0]))
            if self.final:
                return [(episodes, self._answer(episodes, batch.length[episodes], episodes, None)[0])]
        return answers

    def _answer(self, owner: Ints, time: Ints, masked: Ints | None, state: Any) -> tuple[ActionDistribution, Any]:
        inputs = take_views(self.views, self.batch, owner, time)
        steps = self.batch.first_row[owner] + np.minimum(time, self.batch.length[owner] - 1)
        return self._ask(inputs if self.policy.views else inputs.get("obs"), steps, masked, state)

    def _ask(self, inputs: Any, steps: Ints, masked: Ints | None, state: Any) -> tuple[ActionDistribution, Any]:
        """`steps` are for messages, and `masked` are the rows of the action mask."""
        allowed = None if self.allowed is None or masked is None else self.allowed[masked]
        try:
            answer = self.policy.step(inputs, len(steps), allowed, state)
        except Exception as error:
            where = f"a batch of {len(steps)} that begins with {self.batch.locate(steps[0])}"
            raise self.policy.failure(error, where) from error
        heartbeat()
        return answer


def _as_live(batch: Batch) -> Batch:
    """The columns as a live policy's views have them: infos as floats, and an applied action on every step."""
    infos = (name for name in batch.columns if name.startswith("info.") and name not in batch.labels)
    columns = {name: batch[name].astype(np.float64) for name in infos if batch[name].dtype.kind in "biuf"}
    for name in leaves(batch.spaces["action"], "action").keys() & batch.columns.keys():
        columns[f"applied_{name}"] = batch.columns.get(f"applied_{name}", batch[name])
    return batch.with_columns(columns)
