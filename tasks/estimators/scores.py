"""One scoring of a target on one shard, which every estimator and the Q-model then share."""

from collections.abc import Mapping
from typing import NotRequired, TypedDict

import numpy as np

from ...storage.batch import Array, Batch, Floats, root_of
from ...storage.spaces import Space
from ..policies.scoring import columns_to_score, score
from .columns import action_index, require_values, target_probability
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
        by_place: Whether the numbers rest on the order of the actions, since the target did not name them.
    """

    log_prob: Floats | None
    probs: Floats | None
    draws: dict[str, Array] | None
    by_place: NotRequired[bool]


def columns_for_scores(target: Target, spaces: Mapping[str, Space], spec: EstimateSpec) -> list[str]:
    if target.policy is None:
        return ["action", *filter(None, [target.prob_column])]
    return ["action", *columns_to_score(target.policy, spaces, final=spec.fits_q)]


def score_source(source: Source, targets: Mapping[str, Target], spec: EstimateSpec) -> dict[str, Scores]:
    """Score several targets on one read."""
    batch = source.read(name for t in targets.values() for name in columns_for_scores(t, source.spaces, spec))
    return {name: score_target(batch, target, spec) for name, target in targets.items() if len(batch)}


def score_target(batch: Batch, target: Target, spec: EstimateSpec) -> Scores:
    if target.prob_column is not None:
        return _from_column(batch, target.prob_column)
    if target.policy is None:
        return Scores(log_prob=None, probs=np.ones((batch.steps + len(batch), 1)), draws=None)
    for name in ("action", *columns_to_score(target.policy, batch.spaces)):
        if name in ("action", "obs"):
            require_values(batch, name, "the target cannot be scored without it")
    actions = {name: rows for name, rows in batch.columns.items() if root_of(name) == "action"}
    has_finals = any(root_of(name) == "final_obs" for name in batch.columns) or target.policy.code is None
    finals = spec.fits_q and has_finals and not batch["terminated"].all()
    size = batch.steps + finals * len(batch)
    log_prob: Floats | None = np.empty(batch.steps)
    tables: dict[str, Array] = {}
    by_place = False
    for final in (False, True)[: 1 + finals]:
        for rows, distribution in score(target.policy, batch, final=final):
            by_place |= target.policy.code is not None and not distribution.named
            if not final and log_prob is not None:
                if (part := distribution.log_prob({name: a.take(rows, axis=0) for name, a in actions.items()})) is None:
                    log_prob = None
                else:
                    log_prob[rows] = part
            found: dict[str, Array] = {}
            if (probs := distribution.probs) is not None:
                found = {"probs": probs}
            elif spec.fits_q:
                episode, time = (rows, batch.length[rows]) if final else (batch.owner[rows], batch.time[rows])
                noise = step_noise(batch.index[episode], time, spec.seed, distribution.noise_size * DRAWS // 2)
                # Opposite noise in pairs cancels the part of Q that is linear in the action.
                halves = np.split(np.hstack([noise, 1 - noise]), DRAWS, axis=1)
                samples = [distribution.sample(half) for half in halves]
                found = {name: np.stack([sample[name] for sample in samples], axis=1) for name in samples[0]}
            for name, values in found.items():
                if name not in tables:
                    tables[name] = np.empty((size, *values.shape[1:]), values.dtype)
                tables[name][rows + final * batch.steps] = values
    return Scores(log_prob=log_prob, probs=tables.pop("probs", None), draws=tables or None, by_place=by_place)


def _from_column(batch: Batch, name: str) -> Scores:
    prob = target_probability(batch, name)
    taken = prob if prob.ndim == 1 else prob[np.arange(batch.steps), action_index(batch)]
    with np.errstate(divide="ignore"):
        return Scores(
            log_prob=np.log(taken), probs=None if prob.ndim == 1 else prob, draws=None, by_place=prob.ndim > 1
        )
