"""One scoring of a target on one shard, which every estimator and the Q-model then share."""

from collections.abc import Mapping
from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np

from ...storage.batch import Array, Batch, Floats, Ints, root_of
from ...storage.spaces import Space
from ..policies.distributions import ActionDistribution
from ..policies.policy import PolicySpec
from ..policies.scoring import columns_to_score, score
from .columns import action_index, require_values, target_probability
from .fixed_actions import fixed_actions
from .folds import step_noise
from .spec import EstimateSpec, Source, Target

# Actions drawn in each state to average Q over, where they cannot be listed. DR stays unbiased with any number.
DRAWS = 8


class Scores(TypedDict):
    """What a target would have done. Rows are the steps, then each episode's final observation.

    Attributes:
        log_prob: [step] of the logged action; None if the target has no density.
        probs: [row, action] on a Discrete space. It ends at the steps if finals were not scored.
        draws: [row, draw, ...] sampled actions by column, on other spaces, if a Q-model needs them.
        chosen: [step] the action of a deterministic target, where an action is one continuous number.
        by_place: Whether the numbers rest on the order of the actions, since the target did not name them.
    """

    log_prob: Floats | None
    probs: Floats | None
    draws: dict[str, Array] | None
    chosen: NotRequired[Floats | None]
    by_place: NotRequired[bool]


def columns_for_scores(target: Target, spaces: Mapping[str, Space], spec: EstimateSpec) -> list[str]:
    if target.policy is None:
        return ["action", *filter(None, [target.prob_column, target.action_column])]
    return ["action", *columns_to_score(target.policy, spaces, final=spec.fits_q)]


def score_source(source: Source, targets: Mapping[str, Target], spec: EstimateSpec) -> dict[str, Scores]:
    """Score several targets on one read."""
    batch = source.read(name for t in targets.values() for name in columns_for_scores(t, source.spaces, spec))
    return {name: score_target(batch, target, spec) for name, target in targets.items() if len(batch)}


def score_target(batch: Batch, target: Target, spec: EstimateSpec) -> Scores:
    if target.prob_column is not None:
        return _from_column(batch, target.prob_column)
    if target.action is not None or target.action_column is not None:
        return _from_actions(batch, target)
    if target.policy is None:
        return Scores(log_prob=None, probs=np.ones((batch.steps + len(batch), 1)), draws=None)
    require_scorable(batch, target.policy)
    scoring = _Scoring(batch, target.policy, spec)
    for rows, distribution in score(target.policy, batch):
        scoring.add_steps(rows, distribution)
    if scoring.needs_finals:
        for episodes, distribution in score(target.policy, batch, final=True):
            scoring.add_finals(episodes, distribution)
    return scoring.scores()


def require_scorable(batch: Batch, policy: PolicySpec) -> None:
    for name in ("action", *columns_to_score(policy, batch.spaces)):
        if name in ("action", "obs"):
            require_values(batch, name, "the target cannot be scored without it")


class _Scoring:
    """Collects a policy's distributions, which arrive some rows at a time, into `Scores`."""

    def __init__(self, batch: Batch, policy: PolicySpec, spec: EstimateSpec) -> None:
        self._batch, self._spec = batch, spec
        self._is_uniform = policy.code is None
        has_finals = self._is_uniform or any(root_of(name) == "final_obs" for name in batch.columns)
        self.needs_finals = spec.fits_q and has_finals and not batch["terminated"].all()
        self._size = batch.steps + len(batch) if self.needs_finals else batch.steps
        self._actions = {name: rows for name, rows in batch.columns.items() if root_of(name) == "action"}
        self._log_prob: Floats | None = np.empty(batch.steps)
        self._tables: dict[str, Array] = {}
        self._chosen: Floats | None = np.empty(batch.steps) if spec.kernel else None
        self._by_place = False

    def add_steps(self, rows: Ints, distribution: ActionDistribution) -> None:
        if self._log_prob is not None:
            logged = {name: actions.take(rows, axis=0) for name, actions in self._actions.items()}
            if (log_prob := distribution.log_prob(logged)) is None:
                self._log_prob = None
            else:
                self._log_prob[rows] = log_prob
        if self._chosen is not None:
            low, high = (
                distribution.sample(np.full((len(rows), distribution.noise_size), u)) for u in (1e-9, 1 - 1e-9)
            )
            if self._log_prob is None and np.array_equal(low["action"], high["action"]):
                self._chosen[rows] = low["action"].reshape(len(rows))
            else:
                self._chosen = None
        self._add_choices(rows, distribution)

    def add_finals(self, episodes: Ints, distribution: ActionDistribution) -> None:
        self._add_choices(self._batch.steps + episodes, distribution)

    def _add_choices(self, rows: Ints, distribution: ActionDistribution) -> None:
        """Keep the probability of every action or, if a Q-model needs them, some drawn actions."""
        if not self._is_uniform and not distribution.named:
            self._by_place = True
        if (probs := distribution.probs) is not None:
            choices = {"probs": probs}
        else:
            choices = self._draws(rows, distribution) if self._spec.fits_q else {}
        for name, values in choices.items():
            if name not in self._tables:
                self._tables[name] = np.empty((self._size, *values.shape[1:]), values.dtype)
            self._tables[name][rows] = values

    @cached_property
    def _episode_and_time(self) -> tuple[Ints, Ints]:
        """[row] the episode's number in the dataset, and the step's in the episode."""
        batch = self._batch
        return np.concatenate([batch.index[batch.owner], batch.index]), np.concatenate([batch.time, batch.length])

    def _draws(self, rows: Ints, distribution: ActionDistribution) -> dict[str, Array]:
        episode, time = self._episode_and_time
        noise = step_noise(episode[rows], time[rows], self._spec.seed, distribution.noise_size * DRAWS // 2)
        # Opposite noise in pairs cancels the part of Q that is linear in the action.
        noises = np.split(np.hstack([noise, 1 - noise]), DRAWS, axis=1)
        samples = [distribution.sample(one) for one in noises]
        return {name: np.stack([sample[name] for sample in samples], axis=1) for name in samples[0]}

    def scores(self) -> Scores:
        probs = self._tables.pop("probs", None)
        return Scores(
            log_prob=self._log_prob,
            probs=probs,
            draws=self._tables or None,
            chosen=self._chosen,
            by_place=self._by_place,
        )


def _from_actions(batch: Batch, target: Target) -> Scores:
    """A column says nothing of the final observations, but one fixed action does."""
    space, chosen = batch.spaces["action"], fixed_actions(batch, target)
    rows = chosen if target.action is None else np.full(batch.steps + len(batch), chosen[0])
    if space["type"] != "Discrete":
        draws = np.repeat(rows.reshape(-1, 1, *space["shape"]), DRAWS, axis=1)
        return Scores(log_prob=None, probs=None, draws={"action": draws}, chosen=chosen)
    probs = (rows[:, None] == np.arange(space["n"])).astype(np.float64)
    return Scores(log_prob=np.where(chosen == action_index(batch), 0.0, -np.inf), probs=probs, draws=None)


def _from_column(batch: Batch, name: str) -> Scores:
    prob = target_probability(batch, name)
    taken = prob if prob.ndim == 1 else prob[np.arange(batch.steps), action_index(batch)]
    with np.errstate(divide="ignore"):
        return Scores(
            log_prob=np.log(taken), probs=None if prob.ndim == 1 else prob, draws=None, by_place=prob.ndim > 1
        )
