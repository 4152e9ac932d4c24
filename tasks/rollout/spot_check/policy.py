"""The policy's side: loaded afresh, and given stored observations in other batches, does it act as it did?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....storage.batch import Array, Batch, Bools
from ....storage.errors import InputError
from ....storage.spaces import is_continuous, leaves
from ...policies.model import Model
from ...policies.policy import PolicySpec
from ...policies.scoring import score
from ...support.heartbeat import heartbeat
from ..recipe import Recipe
from ..replay import Mismatch
from ..seeding import agent_seed, noise, noise_streams
from .findings import Finding
from .sample import Sample, beginnings

_TOLERANCE, _COARSE_TOLERANCE = 2e-4, 2e-2
_STEPS_WITH_STATE = 16  # Rounding can grow within a state.
_FEWEST_ROWS, _MOST_ROWS = 3, 64

_NO_LOG_PROB = "The dataset has no log_prob, as that would not be true."
_VARIES = (
    "the policy answers the same observations differently from call to call: it samples by itself, or remembers",
    "Return a distribution such as rollbook.Categorical, and leave the sampling to Rollbook. Turn dropout off. "
    f"Give a policy with memory `initial_state`, or a `reset()` that clears it. {_NO_LOG_PROB}",
)
_MIXES_ROWS = (
    "the policy's answer depends on the other observations in its batch, so results depend on num_envs",
    f"BatchNorm in training mode does that: call eval() before exporting or wrapping the network. {_NO_LOG_PROB}",
)
_RELOADS = (
    "the policy acts differently when it is loaded again",
    f"Have its factory load or seed all its weights, and keep nothing from one call to the next. {_NO_LOG_PROB}",
)


@dataclass(frozen=True)
class _Steps:
    """Stored steps of one agent, and the seed of their action noise."""

    batch: Batch
    seed: int

    def answers(self, spec: PolicySpec, model: Model, most_rows: int) -> dict[str, Array]:
        """The actions that the same noise now gives, and for discrete ones the stored actions' `log_prob`."""
        batch, spaces = self.batch, leaves(self.batch.spaces["action"], "action")
        streams = noise_streams(self.seed, batch.index)[batch.owner]
        time = batch.columns.get("tick", batch.time)
        # A density magnifies rounding where the spread is small. The sampled action shows a change just as well.
        has_probabilities = "log_prob" in batch and not any(map(is_continuous, spaces.values()))
        names = [*spaces, "log_prob"] if has_probabilities else list(spaces)
        answers = {name: np.zeros_like(batch[name]) for name in names}
        for rows, distribution in score(spec, batch, model=model, most_rows=most_rows):
            for name, actions in distribution.sample(noise(streams[rows], time[rows], distribution.noise_size)).items():
                answers[name][rows] = actions
            if has_probabilities:
                answers["log_prob"][rows] = distribution.log_prob({name: batch[name][rows] for name in spaces})
        return answers


def check_policies(recipe: Recipe, sample: Sample) -> Finding | None:
    for spec in {spec.key: spec for spec in recipe.all_policies}.values():
        if (model := spec.load(fresh=True)) is None:
            continue
        heartbeat()
        most_rows = min(max(recipe.num_envs or _MOST_ROWS, _FEWEST_ROWS), _MOST_ROWS)
        try:
            finding = _check_policy(spec, model, _steps_of(spec, model, recipe, sample), most_rows)
        except InputError as error:  # It would be refused if it were run now.
            finding = Finding(str(error).rstrip("."), *_RELOADS)
        if finding is not None:
            return finding
    return None


def _steps_of(spec: PolicySpec, model: Model, recipe: Recipe, sample: Sample) -> list[_Steps]:
    found = []
    for excerpt in sample.excerpts:
        for agent, batch in excerpt.groups.items():
            if recipe.policy_of(agent).key != spec.key:
                continue
            steps = np.array([excerpt.steps[number] for number in batch.index.tolist()])
            if model.is_recurrent or model.keeps_state:
                steps = np.full(len(batch), _STEPS_WITH_STATE)
            found.append(_Steps(beginnings(batch, steps), agent_seed(recipe.seed, agent) if agent else recipe.seed))
    return found


def _check_policy(spec: PolicySpec, model: Model, stored: Sequence[_Steps], most_rows: int) -> Finding | None:
    def ask(rows: int) -> list[dict[str, Array]]:
        return [steps.answers(spec, model, rows) for steps in stored]

    def difference(before: Sequence[Mapping[str, Array]], after: Sequence[Mapping[str, Array]]) -> str | None:
        tolerance = _COARSE_TOLERANCE if model.rounds_coarsely else _TOLERANCE
        return _difference([steps.batch for steps in stored], before, after, tolerance)

    answers = ask(most_rows)
    if (found := difference([steps.batch.columns for steps in stored], answers)) is None:
        return None
    if difference(answers, ask(most_rows)):
        return Finding(found, *_VARIES)
    if difference(answers, ask(most_rows - 1)):
        return Finding(found, *_MIXES_ROWS)
    return Finding(found, *_RELOADS)


def _difference(
    batches: Sequence[Batch],
    before: Sequence[Mapping[str, Array]],
    after: Sequence[Mapping[str, Array]],
    tolerance: float,
) -> str | None:
    """The first difference, unless there are so few that rounding may have tipped some near ties."""
    first, differing = None, 0
    for batch, old, new in zip(batches, before, after, strict=True):
        wrong_rows = np.zeros(batch.steps, bool)
        for name in new:
            wrong = _differs(name, old[name], new[name], tolerance)
            wrong_rows |= wrong.reshape(batch.steps, -1).any(axis=1)
            if first is None and wrong.any():
                place = np.unravel_index(np.argmax(wrong), wrong.shape)
                mismatch = Mismatch(int(batch.time[place[0]]), name, old[name][place].item(), new[name][place].item())
                first = f"in episode {batch.index[batch.owner[place[0]]]}, {mismatch}"
        differing += int(wrong_rows.sum())
    rows = sum(batch.steps for batch in batches)
    near_ties = min(1 + rows // 200, rows // 20)
    return first if differing > near_ties else None


def _differs(name: str, old: Array, new: Array, tolerance: float) -> Bools:
    if old.dtype.kind != "f":
        return np.asarray(old != new)
    scale = 1.0 if name == "log_prob" else max(float(np.abs(old).max()), 0.01)
    return np.asarray(
        ~np.isclose(new, old, rtol=max(tolerance, 2 * float(np.finfo(old.dtype).eps)), atol=tolerance * scale)
    )
