"""Tries a recipe on its first observation, so that a wrong job fails before any work."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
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
from ..policies.scoring import check_target
from ..support.heartbeat import heartbeat
from ..usercode.code import user_traceback
from .costs import FULLEST_BATCH, Costs, time_policy
from .recipe import Recipe, is_named
from .seeding import noise, noise_streams

_RESETS_TO_TRY = 10
_LONGEST_USUAL_STEP_SECONDS = 0.003


@dataclass(frozen=True)
class _Opening:
    """What one agent first sees: columns and infos of one row."""

    policy: PolicySpec
    spaces: Mapping[str, Space]
    obs: Mapping[str, Array]
    infos: list[Any]
    where: str
    longest_episode: int | None = None
    is_alone: bool = False
    reset_seconds: float = 0.0


def try_recipe(recipe: Recipe, targets: Sequence[PolicySpec], episodes: int) -> Costs:
    """Have each policy and target act, and time the first policy."""
    for spec in (*recipe.all_policies, *targets):
        spec.load()
        heartbeat()
    openings = _first_openings(recipe)
    for opening in openings:
        for spec in targets:
            check_target(Policy(spec, opening.spaces))
        for spec in (opening.policy, *targets):
            policy = Policy(spec, opening.spaces)
            _act(recipe, policy, opening, _few_rows(policy))
    seen = (leaf for opening in openings for leaf in leaves(opening.spaces["obs"], "obs").values())
    observation_bytes = sum(np.zeros(shape_of(leaf), leaf["dtype"]).nbytes for leaf in seen)
    if recipe.native or not openings:  # Native episodes depend on the width, so no timing may decide that.
        return Costs(observation_bytes)
    opening, policy = openings[0], Policy(openings[0].policy, openings[0].spaces)
    widest = 1 if opening.is_alone else _most_rows(policy, min(recipe.num_envs or FULLEST_BATCH, episodes))
    # A reset stands in for the environment's step. But a long one loads a game or a map, which a step does not.
    step_seconds = min(opening.reset_seconds, _LONGEST_USUAL_STEP_SECONDS)
    act = partial(_act, recipe, policy, opening)
    costs = time_policy(act, _few_rows(policy), widest, step_seconds, policy.chunk or 1)
    return replace(costs, observation_bytes=observation_bytes, longest_episode=opening.longest_episode)


def _few_rows(policy: Policy) -> int:
    """As many as the actions would hide a transpose."""
    return _most_rows(policy, 2 if policy.spaces["action"].get("n") == 3 else 3)


def _most_rows(policy: Policy, rows: int) -> int:
    if policy.model is None:
        return rows
    return min(rows, policy.model.most_rows or rows, policy.spec.batch_size or rows)


def _act(recipe: Recipe, policy: Policy, opening: _Opening, rows: int) -> None:
    heartbeat()
    slots = np.arange(rows)
    draw = partial(noise, noise_streams(recipe.seed, slots), 0 * slots)
    obs = {name: np.repeat(values, rows, axis=0) for name, values in opening.obs.items()}
    actor = Actor(policy, rows, recipe.action_transform)
    actor.act(TimeStep(slots, 0 * slots, obs, opening.infos * rows, draw, lambda row: opening.where))
    actor.forget()


def _first_openings(recipe: Recipe) -> list[_Opening]:
    """Where errors are recorded, one reset may fail. If the first several all do, the job is taken to be wrong."""
    try:
        return _openings(recipe, 0)
    except RunError:
        tries = min(len(recipe.seeds or ()) or _RESETS_TO_TRY, _RESETS_TO_TRY) if recipe.records_errors else 1
        for episode in range(1, tries):
            with suppress(RunError):
                return _openings(recipe, episode)
        raise


def _openings(recipe: Recipe, episode: int) -> list[_Opening]:
    seed = int(recipe.reset_seeds(range(episode, episode + 1))[0])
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
        spaces, seed = simulator.spaces, seed if recipe.seeds else simulator.reset_seed(episode, seed)
        with _first_reset(seed, episode) as where:
            began = time.thread_time()
            answer = recipe.reset(simulator.env, seed)
            timing = simulator.longest_episode, simulator.alone, time.thread_time() - began
            if not (isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[1], Mapping | None)):
                raise InputError(
                    f"{recipe.environment.code.label}: Gymnasium's reset returns (obs, info), and this one does not. "
                    "The shimmy package adapts older Gym environments."
                )
            first, info = answer
            return [_Opening(recipe.policy, spaces, stack(spaces["obs"], "obs", [first]), [info], where, *timing)]


def _agents_openings(recipe: Recipe, simulator: Simulator, seed: int) -> list[_Opening]:
    if recipe.callbacks is not None:
        raise InputError("`callbacks` follow one agent's episode, and this environment has several. Use its infos.")
    if recipe.records_errors:
        raise InputError("`on_error: record` needs an environment with one agent, and this one has several.")
    if possible := [str(agent) for agent in getattr(simulator.env, "possible_agents", ())]:
        for pattern, _ in recipe.policies:
            if not any(is_named(agent, pattern) for agent in possible):
                raise InputError(f"policies: the environment has no agent {pattern!r}. {suggest(pattern, possible)}")
        for agent in possible:
            recipe.policy_of(agent)
    with _first_reset(seed) as where:
        first = simulator.first_to_act(recipe.reset(simulator.env, seed))
        spaces = {agent: simulator.agent_spaces(agent) for agent in first}
        return [
            _Opening(
                recipe.policy_of(str(agent)),
                own,
                stack(own["obs"], "obs", [first[agent][0]]),
                [first[agent][1]],
                f"{where}, agent {agent}",
            )
            for agent, own in spaces.items()
        ]


@contextmanager
def _first_reset(seed: int, episode: int = 0) -> Iterator[str]:
    where = f"episode {episode} (seed {seed}), step 0"
    try:
        yield where
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"the environment failed at {where}.\n{user_traceback(error)}") from error
