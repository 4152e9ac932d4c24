"""The policy's side: loaded afresh, and given stored observations in other batches, does it act as it did?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....storage.batch import Array, Batch, Bools
from ....storage.errors import InputError
from ....storage.spaces import is_continuous
from ...policies.acting import ActionTransform, Actor
from ...policies.model import Model
from ...policies.policy import Policy, PolicySpec
from ...policies.scoring import score
from ...support.heartbeat import heartbeat
from ..recipe import Recipe
from ..replay import Mismatch
from ..seeding import agent_seed, noise, noise_streams
from .acting_again import act_again
from .findings import Finding
from .sample import Sample, beginnings

_TOLERANCE, _COARSE_TOLERANCE = 2e-4, 2e-2
_STEPS_IN_ORDER = 16  # Each takes a call of its own, and rounding can grow within a state.
_FEWEST_ROWS, _MOST_ROWS = 3, 64

_NO_LOG_PROB = "The dataset has no log_prob, as that would not be true."
_VARIES = (
    "the policy answers the same observations differently from call to call: it samples by itself, or remembers",
    "Return a distribution such as rollbook.Categorical, or take `seeds` and draw from those. Turn dropout off. "
    f"Give a policy with memory `initial_state`, or a `reset()` that clears it. {_NO_LOG_PROB}",
)
_MIXES_ROWS = (
    "the policy's answer depends on the other observations in its batch, so results depend on num_envs",
    f"BatchNorm in training mode does that: call eval() before exporting or wrapping the network. {_NO_LOG_PROB}",
)
_IGNORES_SEEDS = (
    "the policy answers the same observations and seeds differently from call to call",
    "Draw every random number from its `seeds`. Give a policy with memory `initial_state`, or a `reset()`.",
)
_SHARES_SEEDS = (
    _MIXES_ROWS[0],
    "Give each row a generator of its own, made from that row's seed.",
)
_NEVER_RESET = (
    "the policy keeps state of its own, and with several agents its reset() is never called, so episodes share it",
    f"Give it `initial_state` and have it return its state, or have it return a `chunk`. {_NO_LOG_PROB}",
)
_RELOADS = (
    "the policy acts differently when it is loaded again",
    f"Have its factory load or seed all its weights, and keep nothing from one call to the next. {_NO_LOG_PROB}",
)


@dataclass(frozen=True)
class _Steps:
    """Stored steps of one agent, and the seed of their action noise.

    Attributes:
        is_scored: Whether the policy is scored on them, which is quick. If not, it acts along them step by step.
    """

    batch: Batch
    seed: int
    policy: Policy
    transform: ActionTransform | None
    is_scored: bool

    def answers(self, most_rows: int) -> dict[str, Array]:
        """The actions that the same noise now gives, and for discrete ones the stored actions' `log_prob`."""
        return self._scored(most_rows) if self.is_scored else self._acted(most_rows)

    def _scored(self, most_rows: int) -> dict[str, Array]:
        batch, spaces = self.batch, self.policy.action_leaves
        streams = noise_streams(self.seed, batch.index)[batch.owner]
        time = batch.columns.get("tick", batch.time)
        # A density magnifies rounding where the spread is small. The sampled action shows a change just as well.
        has_probabilities = "log_prob" in batch and not any(map(is_continuous, spaces.values()))
        names = [*spaces, "log_prob"] if has_probabilities else list(spaces)
        answers = {name: np.zeros_like(batch[name]) for name in names}
        for rows, distribution in score(self.policy.spec, batch, model=self.policy.model, most_rows=most_rows):
            for name, actions in distribution.sample(noise(streams[rows], time[rows], distribution.noise_size)).items():
                answers[name][rows] = actions
            if has_probabilities:
                answers["log_prob"][rows] = distribution.log_prob({name: batch[name][rows] for name in spaces})
        return answers

    def _acted(self, most_rows: int) -> dict[str, Array]:
        batch, model = self.batch, self.policy.model
        width = min(most_rows, len(batch), self.policy.spec.batch_size or most_rows)
        width = min(width, (model and model.most_rows) or width)
        answers = {name: np.zeros_like(batch[name]) for name in self.policy.action_leaves}
        backwards = np.arange(len(batch))[::-1]  # So that an episode has another row than it had.
        actor = Actor(self.policy, width, self.transform)
        for start in range(0, len(batch), width):
            for rows, columns in act_again(actor, batch, backwards[start : start + width], self.seed):
                for name, actions in answers.items():
                    actions[rows] = columns[name]
        return answers


def check_policies(recipe: Recipe, sample: Sample) -> Finding | None:
    for spec in {spec.key: spec for spec in recipe.all_policies}.values():
        if (model := spec.load(fresh=True)) is None:
            continue
        heartbeat()
        most_rows = min(max(recipe.num_envs or _MOST_ROWS, _FEWEST_ROWS), _MOST_ROWS)
        try:
            finding = _check_policy(model, _steps_of(spec, model, recipe, sample), most_rows)
            if finding and model.keeps_state and "" not in sample.excerpts[0].groups:
                finding = Finding(finding.difference, *_NEVER_RESET)
        except InputError as error:  # It would be refused if it were run now.
            finding = Finding(str(error).rstrip("."), *_RELOADS)
        if model.keeps_state:  # A live object is the user's own.
            model.reset()
        if finding is not None:
            return finding
    return None


def _steps_of(spec: PolicySpec, model: Model, recipe: Recipe, sample: Sample) -> list[_Steps]:
    found, has_memory = [], model.is_recurrent or model.keeps_state
    for excerpt in sample.excerpts:
        for agent, batch in excerpt.groups.items():
            if recipe.policy_of(agent).key != spec.key:
                continue
            policy = Policy(spec, batch.spaces, model=model)
            is_scored = policy.why_not_scorable is None and not (has_memory and spec.batch_size)
            steps = np.array([excerpt.steps[number] for number in batch.index.tolist()])
            if has_memory or not is_scored:
                steps = np.full(len(batch), max(_STEPS_IN_ORDER, (policy.chunk or 0) + 1))
            seed = agent_seed(recipe.seed, agent) if agent else recipe.seed
            found.append(_Steps(beginnings(batch, steps), seed, policy, recipe.action_transform, is_scored))
    return found


def _check_policy(model: Model, stored: Sequence[_Steps], most_rows: int) -> Finding | None:
    def ask(rows: int) -> list[dict[str, Array]]:
        return [steps.answers(rows) for steps in stored]

    def difference(before: Sequence[Mapping[str, Array]], after: Sequence[Mapping[str, Array]]) -> str | None:
        tolerance = _COARSE_TOLERANCE if model.rounds_coarsely else _TOLERANCE
        return _difference([steps.batch for steps in stored], before, after, tolerance)

    answers = ask(most_rows)
    if (found := difference([steps.batch.columns for steps in stored], answers)) is None:
        return None
    if difference(answers, ask(most_rows)):
        return Finding(found, *(_IGNORES_SEEDS if model.takes_seeds else _VARIES))
    other_rows = most_rows - 1 if all(steps.is_scored for steps in stored) else 1
    if difference(answers, ask(other_rows)):
        return Finding(found, *(_SHARES_SEEDS if model.takes_seeds else _MIXES_ROWS))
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
                mismatch = Mismatch(int(batch.time[place[0]]), name, old[name].item(place), new[name].item(place))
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
