"""The policy's side: loaded afresh, and given stored observations in other batches, does it act as it did?"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ....storage.doubts import Spoils
from ....storage.errors import InputError
from ...policies.model import Model
from ...policies.policy import Policy, PolicySpec
from ...support.heartbeat import heartbeat
from ..recipe import Recipe
from ..seeding import agent_seed
from .discrepancy import Discrepancy
from .probe import MOST_ROWS, Answers, Probe, first_difference
from .sample import Budget, Excerpts, beginnings

_FEWEST_ROWS = 3

_NO_LOG_PROB = "The dataset has no log_prob, as that would not be true."
_VARIES = (
    "the policy answers the same observations differently from call to call: it samples by itself, or remembers",
    "Return a distribution such as rollbook.Categorical, or take `seeds` and draw from those. Turn dropout off. "
    f"Give a policy with memory `initial_state`, or a `reset()` that clears it. {_NO_LOG_PROB}",
    Spoils.NOTHING,
)
_MIXES_ROWS = (
    "the policy's answer depends on the other observations in its batch, so results depend on num_envs",
    f"BatchNorm in training mode does that: call eval() before exporting or wrapping the network. {_NO_LOG_PROB}",
    Spoils.DECISIONS,
)
_IGNORES_SEEDS = (
    "the policy answers the same observations and seeds differently from call to call",
    "Draw every random number from its `seeds`. Give a policy with memory `initial_state`, or a `reset()`.",
    Spoils.NOTHING,
)
_SHARES_SEEDS = (
    _MIXES_ROWS[0],
    "Give each row a generator of its own, made from that row's seed.",
    Spoils.NOTHING,
)
_NEVER_RESET = (
    "the policy keeps state of its own, and with several agents its reset() is never called, so episodes share it",
    f"Give it `initial_state` and have it return its state, or have it return a `chunk`. {_NO_LOG_PROB}",
    Spoils.DECISIONS,
)
_RELOADS = (
    "the policy acts differently when it is loaded again",
    f"Have its factory load or seed all its weights, and keep nothing from one call to the next. {_NO_LOG_PROB}",
    Spoils.DECISIONS,
)


def check_policies(recipe: Recipe, sample: Excerpts) -> Discrepancy | None:
    for spec in {spec.key: spec for spec in recipe.all_policies}.values():
        if (model := spec.load(fresh=True)) is None:
            continue
        heartbeat()
        most_rows = min(max(recipe.num_envs or MOST_ROWS, _FEWEST_ROWS), MOST_ROWS)
        try:
            discrepancy = _check_policy(model, _probes(spec, model, recipe, sample), most_rows)
            if discrepancy and model.keeps_state and "" not in sample.excerpts[0].groups:
                discrepancy = Discrepancy(discrepancy.difference, *_NEVER_RESET)
        except InputError as error:  # It would be refused if it were run now.
            discrepancy = Discrepancy(str(error).rstrip("."), *_RELOADS)
        if model.keeps_state:  # A live object is the user's own.
            model.reset()
        if discrepancy is not None:
            return discrepancy
    return None


def _probes(spec: PolicySpec, model: Model, recipe: Recipe, sample: Excerpts) -> list[Probe]:
    found, has_memory = [], model.is_recurrent or model.keeps_state
    for excerpt in sample.excerpts:
        for agent, batch in excerpt.groups.items():
            if recipe.policy_of(agent).key != spec.key:
                continue
            policy = Policy(spec, batch.spaces, model=model)
            is_scored = policy.why_not_scorable is None and not (has_memory and spec.batch_size)
            steps = np.array([excerpt.steps[number] for number in batch.index.tolist()])
            if has_memory or not is_scored:  # Each step takes a call of its own, and rounding can grow within a state.
                fewest = max(Budget.depth, (policy.chunk or 0) + 1)
                steps = np.maximum(np.minimum(steps, sample.budget.depth), fewest)
            seed = agent_seed(recipe.seed, agent) if agent else recipe.seed
            found.append(Probe(beginnings(batch, steps), spec, model, seed, recipe.action_transform, is_scored))
    return found


def _check_policy(model: Model, probes: Sequence[Probe], most_rows: int) -> Discrepancy | None:
    def ask(rows: int) -> list[Answers]:
        return [probe.answers(rows) for probe in probes]

    difference = partial(first_difference, probes, allow_ties=True)
    answers = ask(most_rows)
    if (found := difference([probe.batch.columns for probe in probes], answers)) is None:
        return None
    if difference(answers, ask(most_rows)):
        return Discrepancy(found, *(_IGNORES_SEEDS if model.takes_seeds else _VARIES))
    other_rows = most_rows - 1 if all(probe.is_scored for probe in probes) else 1
    if difference(answers, ask(other_rows)):
        return Discrepancy(found, *(_SHARES_SEEDS if model.takes_seeds else _MIXES_ROWS))
    return Discrepancy(found, *_RELOADS)
