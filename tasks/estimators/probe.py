"""A few stored steps, and what targets say of them: that shows a change which no key can see."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch
from ..batches.episode_list import cut
from ..policies.policy import PolicySpec
from ..policies.scoring import columns_to_score
from .scores import score_target
from .spec import EstimateSpec, QModel, Source, Target

_MOST_STEPS, _STEPS_AN_EPISODE, _MOST_BYTES = 256, 32, 8 << 20
_WITH_DRAWS = EstimateSpec(gamma=1.0, q_model=QModel())  # A deterministic target shows only in the actions drawn.

Answers = dict[str, Array]


def take_probe(sources: Sequence[Source], policies: Sequence[PolicySpec]) -> dict[str, Any] | None:
    """The first steps of evenly spaced episodes, in the form that a store keeps. None if there is no episode."""
    for source in sources:
        columns = [name for policy in policies for name in columns_to_score(policy, source.spaces, final=True)]
        if len(batch := source.read(["action", *columns])):
            step_bytes = sum(rows.nbytes for rows in batch.columns.values()) // batch.steps
            steps = min(_MOST_STEPS, max(_MOST_BYTES // step_bytes, 1))
            length = min(_STEPS_AN_EPISODE, steps, batch.steps // len(batch))
            some = batch.select(np.unique(np.linspace(0, len(batch) - 1, steps // length).astype(np.int64)))
            some = cut(some, 0 * some.length, np.minimum(some.length, length))
            return {"columns": dict(some.columns), "labels": dict(some.labels), "spaces": dict(some.spaces)}
    return None


def ask(probe: Mapping[str, Any], policies: Sequence[PolicySpec]) -> Answers:
    """What each policy, freshly loaded, says of the probe."""
    labels = {name: tuple(table) for name, table in probe["labels"].items()}
    batch = Batch(probe["columns"], labels, probe["spaces"])
    answers: Answers = {}
    for place, policy in enumerate(policies):
        assert policy.code is not None
        scores = score_target(batch, Target(replace(policy, code=policy.code.fresh())), _WITH_DRAWS)
        choices = {"log_prob": scores["log_prob"], **(scores["draws"] or {})}
        answers |= {f"{place}.{name}": values for name, values in choices.items() if values is not None}
        if scores["probs"] is not None:
            answers[f"{place}.favorite"] = scores["probs"] @ np.linspace(0, 1, scores["probs"].shape[1])
    return answers


def agree(a: Answers, b: Answers) -> bool:
    """Within the rounding of a float32 network on another machine."""
    if a.keys() != b.keys() or any(a[name].shape != b[name].shape for name in a):
        return False
    return all(np.allclose(a[name], b[name], rtol=1e-4, atol=1e-5, equal_nan=True) for name in a)
