"""Tries a recipe on its first observation, so that a wrong job fails before any work."""

import copy
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError, RunError, suggest
from ...storage.spaces import Space
from ..batches.spaces import stack, unstack
from ..environments.native import NativeSimulator
from ..environments.reporters import MetricRegistry, direct_reports
from ..environments.simulator import Simulator
from ..policies.acting import Actor, TimeStep
from ..policies.policy import Policy, PolicySpec
from ..policies.scoring import check_target
from ..support.heartbeat import heartbeat
from ..usercode.code import user_traceback
from .costs import FULLEST_BATCH, Costs, observed_bytes, time_policy
from .frames import FRAME_BYTES
from .omission import check_omit, stored_spaces
from .recipe import Recipe, is_named
from .scenarios import Values
from .seeding import noise, noise_streams
from .stepper import LocalStepper
from .trial import Trial
from .unread_options import check_options_are_read

_RESETS_TO_TRY = 10
_LONGEST_USUAL_STEP_SECONDS = 0.003
_NATIVE_SLOTS = 32


@dataclass(frozen=True)
class _Opening:
    """What one agent first sees: columns and infos of one row."""

    policy: PolicySpec
    spaces: Mapping[str, Space]
    obs: Mapping[str, Array]
    infos: list[Any]
    where: str
    costs: Costs = field(default_factory=Costs)


def try_recipe(recipe: Recipe, targets: Sequence[PolicySpec], episodes: int) -> Costs:
    """Have each policy and target act, and time the simulator and the first policy."""
    for spec in (*recipe.all_policies, *targets):
        spec.load()
        heartbeat()
    try:
        return _try_episode(recipe, targets, episodes, 0)
    except RunError:
        # Where errors are recorded, one episode may fail. If the first several all do, the job is taken to be wrong.
        tries = min(len(recipe.seeds or ()) or _RESETS_TO_TRY, _RESETS_TO_TRY) if recipe.records_errors else 1
        for episode in range(1, tries):
            with suppress(RunError):
                return _try_episode(recipe, targets, episodes, episode)
        raise


def _try_episode(recipe: Recipe, targets: Sequence[PolicySpec], episodes: int, episode: int) -> Costs:
    # With a single instance there is nothing to choose.
    may_have_several = episodes > 1 and recipe.num_envs != 1 and not recipe.environment.borrowed
    openings = _openings(recipe, episode, may_have_several=may_have_several)
    check_omit(recipe.omit, (opening.spaces["obs"] for opening in openings))
    for opening in openings:
        for spec in targets:
            check_target(Policy(spec, opening.spaces))
        for spec in (opening.policy, *targets):
            policy = Policy(spec, opening.spaces)
            _act(recipe, policy, opening, _few_rows(policy))
    if not openings:
        return Costs()
    opening, costs = openings[0], openings[0].costs
    costs = replace(
        costs,
        step_bytes=costs.step_bytes + sum(observed_bytes(each.spaces) for each in openings),
        stored_bytes=costs.step_bytes
        + sum(observed_bytes(stored_spaces(each.spaces, recipe.omit)) for each in openings),
    )
    if costs.stored_bytes >= FRAME_BYTES:
        seen = b"".join(
            values.tobytes()
            for name, values in opening.obs.items()
            if values.dtype.kind != "T" and not recipe.omits(name)
        )
        costs = replace(costs, compressed_share=len(zlib.compress(seen, 1)) / len(seen) if seen else 1.0)
    if recipe.native:  # Native episodes depend on the width, so no timing may decide that.
        return costs
    policy = Policy(opening.policy, opening.spaces)
    widest = _most_rows(policy, min(recipe.num_envs or FULLEST_BATCH, 1 if recipe.environment.borrowed else episodes))
    timed = time_policy(partial(_act, recipe, policy, opening), _few_rows(policy), widest, policy.chunk or 1)
    return replace(
        costs,
        call_seconds=timed.call_seconds,
        row_seconds=timed.row_seconds,
        policy_cpu_share=timed.policy_cpu_share,
        chunk=timed.chunk,
    )


def _info_bytes(info: Any) -> int:
    if isinstance(info, Mapping):
        return sum(map(_info_bytes, info.values()))
    return int(info.nbytes) if isinstance(info, np.ndarray) else 8 * len(info) if isinstance(info, list | tuple) else 8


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


def _openings(recipe: Recipe, episode: int, *, may_have_several: bool) -> list[_Opening]:
    seed = int(recipe.reset_seeds(range(episode, episode + 1))[0])
    if recipe.native:
        with closing(NativeSimulator(recipe.environment, 1)) as native:
            native.autoreset_mode()
            spaces = native.spaces
            with _first_reset(seed) as where:
                obs = stack(spaces["obs"], "obs", unstack(native.reset(seed)[0]))
            unlike_slots = 0 if native.has_alike_slots else recipe.num_envs or _NATIVE_SLOTS
        return [_Opening(recipe.policy, spaces, obs, [], where, Costs(unlike_slots=unlike_slots))]
    values = recipe.values_of(episode)
    with recipe.environment.given(values).opened() as simulators, simulators[0].reporters.running():
        [simulator] = simulators
        heartbeat()
        simulator.check(policy=recipe.policy.label if recipe.policy.code else None, seeds=recipe.seeds or ())
        is_only_one = may_have_several and _is_only_one(recipe, simulator)
        if recipe.scenarios:
            with _first_reset(seed, episode):
                check_options_are_read(recipe, episode, simulator)
        if simulator.has_agents:
            costs = Costs(is_only_one=is_only_one)
            return [replace(opening, costs=costs) for opening in _agents_openings(recipe, simulator, seed, values)]
        if recipe.policies:
            raise InputError(
                f"a policy is given for agent {recipe.policies[0][0]!r}, but {recipe.environment.code.label} is no "
                "PettingZoo environment. Give one `policy`: random, or a mapping with `factory` or `path`."
            )
        spaces, seed = simulator.spaces, seed if recipe.seeds else simulator.reset_seed(episode, seed)
        with _first_reset(seed, episode) as where:
            began, cpu_began = time.perf_counter(), time.thread_time()
            answer = recipe.reset(simulator.env, seed, values)
            reset_seconds, cpu_seconds = time.perf_counter() - began, time.thread_time() - cpu_began
            if not (isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[1], Mapping | None)):
                raise InputError(
                    f"{recipe.environment.code.label}: Gymnasium's reset returns (obs, info), and this one does not. "
                    "The shimmy package adapts older Gym environments."
                )
            first, info = answer
            obs, infos = stack(spaces["obs"], "obs", [first]), [copy.copy(info)]
        # Untimed, a reset stands in for a step. But a long one loads a game or a map, which a step does not.
        seconds = min(cpu_seconds, _LONGEST_USUAL_STEP_SECONDS)
        costs = Costs(longest_episode=simulator.longest_episode, is_plain=True, is_alone=simulator.alone)
        costs = replace(costs, step_seconds=seconds, step_cpu_seconds=seconds, is_only_one=is_only_one)
        if not (recipe.environment.fresh or recipe.environment.varied):
            costs = replace(costs, reset_seconds=reset_seconds)
        if may_have_several and not (is_only_one or recipe.records_errors):  # Those may crash in any step.
            costs = _with_trial(recipe, simulators, seed, values, costs)
        return [_Opening(recipe.policy, spaces, obs, infos, where, costs)]


def _is_only_one(recipe: Recipe, simulator: Simulator) -> bool:
    if simulator.alone or not recipe.has_own_environment or recipe.environment.has_own_python:
        return False
    if (another := recipe.environment.make()).core is simulator.core:
        return True
    another.close()
    return False


def _with_trial(recipe: Recipe, simulators: list[Simulator], seed: int, values: Values, costs: Costs) -> Costs:
    actor = Actor(Policy(recipe.policy, simulators[0].spaces), 1, recipe.action_transform)
    with direct_reports(MetricRegistry):  # Whatever the policy reports is dropped.
        stepper = LocalStepper(recipe.environment, recipe.options, simulators)
        trial = Trial.run(stepper, actor, seed, values, recipe.seed)
    actor.forget()
    if trial is None:
        return costs
    return replace(
        costs,
        step_bytes=sum(map(_info_bytes, trial.infos)),
        step_seconds=trial.seconds,
        step_cpu_seconds=trial.cpu_seconds,
        trial=trial.portable(),
    )


def _agents_openings(recipe: Recipe, simulator: Simulator, seed: int, values: Values) -> list[_Opening]:
    if recipe.callbacks is not None:
        raise InputError("`callbacks` follow one agent's episode, and this environment has several. Use its infos.")
    if recipe.omit:
        raise InputError("`omit` needs an environment with one agent, and this one has several.")
    if recipe.records_errors:
        raise InputError("`on_error: record` needs an environment with one agent, and this one has several.")
    if possible := [str(agent) for agent in getattr(simulator.env, "possible_agents", ())]:
        for pattern, _ in recipe.policies:
            if not any(is_named(agent, pattern) for agent in possible):
                raise InputError(f"policies: the environment has no agent {pattern!r}. {suggest(pattern, possible)}")
        for agent in possible:
            recipe.policy_of(agent)
    with _first_reset(seed) as where:
        first = simulator.first_to_act(recipe.reset(simulator.env, seed, values))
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
