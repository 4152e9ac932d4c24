"""Tries a recipe on its first observation, so that a wrong job fails before any work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError, RunError, suggest
from ...storage.spaces import Space, leaves, shape_of
from ..batches.spaces import stack, unstack
from ..environments.native import NativeSimulator
from ..environments.simulator import Simulator
from ..policies.acting import Actor, TimeStep
from ..policies.policy import Policy, PolicySpec
from ..support.heartbeat import heartbeat
from ..usercode.code import user_traceback
from .recipe import Recipe, is_named
from .seeding import noise, noise_streams


@dataclass(frozen=True)
class _Opening:
    """What one agent first sees: columns and infos of one row."""

    policy: PolicySpec
    spaces: Mapping[str, Space]
    obs: Mapping[str, Array]
    infos: list[Any]
    where: str


def try_recipe(recipe: Recipe, targets: Sequence[PolicySpec]) -> int:
    """Have each policy and target act once. Returns the bytes that one step observes."""
    for spec in (*recipe.all_policies, *targets):
        spec.load()
        heartbeat()
    openings = _openings(recipe)
    for opening in openings:
        rows = 2 if opening.spaces["action"].get("n") == 3 else 3  # As many as the actions would hide a transpose.
        slots = np.arange(rows)
        draw = partial(noise, noise_streams(recipe.seed, slots), 0 * slots)
        obs = {name: np.repeat(values, rows, axis=0) for name, values in opening.obs.items()}
        now = TimeStep(slots, 0 * slots, obs, opening.infos * rows, draw, ([opening.where] * rows).__getitem__)
        for spec in (opening.policy, *targets):
            Actor(Policy(spec, opening.spaces), rows, recipe.action_transform).act(now)
    seen = (leaf for opening in openings for leaf in leaves(opening.spaces["obs"], "obs").values())
    return sum(np.zeros(shape_of(leaf), leaf["dtype"]).nbytes for leaf in seen)


def _openings(recipe: Recipe) -> list[_Opening]:
    seed = int(recipe.reset_seeds(range(1))[0])
    if recipe.native:
        with closing(NativeSimulator(recipe.environment, 1)) as native:
            native.autoreset_mode()
            spaces = native.spaces
            with _first_reset(seed) as where:
                obs = stack(spaces["obs"], "obs", unstack(native.reset(seed)[0]))
        return [_Opening(recipe.policy, spaces, obs, [], where)]
    with recipe.environment.opened() as [simulator], simulator.reporters.running():
        heartbeat()
        simulator.check(policy=recipe.policy.label if recipe.policy.code else None, seeds=recipe.seeds or ())
        if simulator.has_agents:
            return _agents_openings(recipe, simulator, seed)
        if recipe.policies:
            raise InputError(
                f"a policy is given for agent {recipe.policies[0][0]!r}, but {recipe.environment.code.label} is no "
                "PettingZoo environment. Give one `policy`: random, or a mapping with `factory` or `path`."
            )
        spaces, seed = simulator.spaces, seed if recipe.seeds else simulator.reset_seed(0, seed)
        with _first_reset(seed) as where:
            answer = simulator.env.reset(seed=seed)
            if not (isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[1], Mapping | None)):
                raise InputError(
                    f"{recipe.environment.code.label}: Gymnasium's reset returns (obs, info), and this one does not. "
                    "The shimmy package adapts older Gym environments."
                )
            first, info = answer
            return [_Opening(recipe.policy, spaces, stack(spaces["obs"], "obs", [first]), [info], where)]


def _agents_openings(recipe: Recipe, simulator: Simulator, seed: int) -> list[_Opening]:
    if recipe.callbacks is not None:
        raise InputError("`callbacks` follow one agent's episode, and this environment has several. Use its infos.")
    if possible := [str(agent) for agent in getattr(simulator.env, "possible_agents", ())]:
        for pattern, _ in recipe.policies:
            if not any(is_named(agent, pattern) for agent in possible):
                raise InputError(f"policies: the environment has no agent {pattern!r}. {suggest(pattern, possible)}")
        for agent in possible:
            recipe.policy_of(agent)
    with _first_reset(seed) as where:
        first, infos = simulator.env.reset(seed=seed)
        spaces = {agent: simulator.agent_spaces(agent) for agent in simulator.env.agents}
        return [
            _Opening(
                recipe.policy_of(str(agent)),
                own,
                stack(own["obs"], "obs", [first[agent]]),
                [infos.get(agent) or {}],
                f"{where}, agent {agent}",
            )
            for agent, own in spaces.items()
        ]


@contextmanager
def _first_reset(seed: int) -> Iterator[str]:
    where = f"episode 0 (seed {seed}), step 0"
    try:
        yield where
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"the environment failed at {where}.\n{user_traceback(error)}") from error
