"""Does a policy still act so? It is asked about stored steps, and its answers are set against earlier ones.

This serves both a dataset's own policy and an estimate's targets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ....storage.batch import Array, Batch, Bools
from ....storage.spaces import is_continuous, leaves
from ...policies.acting import ActionTransform, Actor
from ...policies.model import Model
from ...policies.policy import Policy, PolicySpec
from ...policies.scoring import score
from ..replay import Mismatch
from ..seeding import noise, noise_streams
from .acting_again import act_again

# [step, ...] by column: the actions that the same noise gives, and for discrete ones the stored actions' `log_prob`.
Answers: TypeAlias = Mapping[str, Array]

MOST_ROWS = 64
_TOLERANCE, _COARSE_TOLERANCE = 2e-4, 2e-2


@dataclass(frozen=True)
class Probe:
    """Stored steps of one agent, and a policy to ask about them.

    Attributes:
        seed: Of the action noise.
        is_scored: Whether the policy is scored on them, which is quick. If not, it acts along them step by step.
    """

    batch: Batch
    spec: PolicySpec
    model: Model
    seed: int = 0
    transform: ActionTransform | None = None
    is_scored: bool = True

    def answers(self, most_rows: int = MOST_ROWS) -> Answers:
        return self._scored(most_rows) if self.is_scored else self._acted(most_rows)

    def _scored(self, most_rows: int) -> Answers:
        batch, spaces = self.batch, leaves(self.batch.spaces["action"], "action")
        streams = noise_streams(self.seed, batch.index)[batch.owner]
        time = batch.columns.get("tick", batch.time)
        # A density magnifies rounding where the spread is small. The sampled action shows a change just as well.
        is_discrete = not any(map(is_continuous, spaces.values()))
        answers = {name: np.zeros_like(batch[name]) for name in spaces}
        for rows, distribution in score(self.spec, batch, model=self.model, most_rows=most_rows):
            for name, actions in distribution.sample(noise(streams[rows], time[rows], distribution.noise_size)).items():
                answers[name][rows] = actions
            log_prob = distribution.log_prob({name: batch[name][rows] for name in spaces}) if is_discrete else None
            if log_prob is not None:
                answers.setdefault("log_prob", np.zeros(batch.steps))[rows] = log_prob
        return answers

    def _acted(self, most_rows: int) -> Answers:
        batch, policy = self.batch, Policy(self.spec, self.batch.spaces, model=self.model)
        width = min(most_rows, len(batch), self.spec.batch_size or most_rows, self.model.most_rows or most_rows)
        answers = {name: np.zeros_like(batch[name]) for name in policy.action_leaves}
        backwards = np.arange(len(batch))[::-1]  # So that an episode has another row than it had.
        actor = Actor(policy, width, self.transform)
        for start in range(0, len(batch), width):
            for rows, columns in act_again(actor, batch, backwards[start : start + width], self.seed):
                for name, actions in answers.items():
                    actions[rows] = columns[name]
        return answers


def first_difference(
    probes: Sequence[Probe], before: Sequence[Answers], after: Sequence[Answers], *, allow_ties: bool
) -> str | None:
    """With `allow_ties`, so few differences that rounding may have tipped some near ties count as none."""
    first, differing = None, 0
    for probe, old, new in zip(probes, before, after, strict=True):
        batch, tolerance = probe.batch, _COARSE_TOLERANCE if probe.model.rounds_coarsely else _TOLERANCE
        wrong_rows = np.zeros(batch.steps, bool)
        for name in (name for name in new if name in old):
            wrong = _differs(name, old[name], new[name], tolerance)
            wrong_rows |= wrong.reshape(batch.steps, -1).any(axis=1)
            if first is None and wrong.any():
                place = np.unravel_index(np.argmax(wrong), wrong.shape)
                mismatch = Mismatch(int(batch.time[place[0]]), name, old[name].item(place), new[name].item(place))
                first = f"in episode {batch.index[batch.owner[place[0]]]}, {mismatch}"
        differing += int(wrong_rows.sum())
    rows = sum(probe.batch.steps for probe in probes)
    near_ties = min(1 + rows // 200, rows // 20) if allow_ties else 0
    return first if differing > near_ties else None


def _differs(name: str, old: Array, new: Array, tolerance: float) -> Bools:
    if old.dtype.kind != "f":
        return np.asarray(old != new)
    scale = 1.0 if name == "log_prob" else max(float(np.abs(old).max()), 0.01)
    return np.asarray(
        ~np.isclose(new, old, rtol=max(tolerance, 2 * float(np.finfo(old.dtype).eps)), atol=tolerance * scale)
    )
