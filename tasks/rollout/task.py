"""The rollout tasks: check a recipe before any work, and make one shard from it."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...storage.errors import RunError
from ...storage.shard import Entry, describe_shard, select_episodes, write_shard
from ...storage.spaces import Space, leaves, shape_of
from ...storage.store import Store
from ..code import user_traceback
from ..environments.simulator import Simulator
from ..environments.spaces import stack, unstack
from ..policies.acting import Actor, Moment
from ..policies.policy import Policy, PolicySpec
from .loop import run_episodes
from .native import make_native, native_spaces, run_native
from .recipe import Recipe
from .seeding import noise, noise_streams

# Two Python loops on two threads only slow each other down, and would share any global state.
# Compressing and writing a shard happen outside the lock, beside the next shard's loop.
_SIMULATING = threading.Lock()

_GLOBAL_GENERATOR = (
    "the environment or policy draws from a global random generator, so episodes may not repeat from their "
    "seeds. An environment should use self.np_random, or else run with num_envs: 1; a policy should return a "
    "distribution and leave the sampling to Rollbook."
)


@dataclass(frozen=True)
class Produced:
    """A stored shard's groups, and the seconds that its simulator took to start and to run."""

    entries: Mapping[str, Entry]
    start_seconds: float = 0.0
    run_seconds: float = 0.0


def produce_shard(store: Store, key: str, recipe: Recipe, episodes: range) -> Produced:
    """Simulate `episodes` and publish them under `key`."""
    with _SIMULATING, ExitStack() as exits:
        began = time.perf_counter()
        recipe.policy.load()
        simulators = [] if recipe.native else exits.enter_context(_simulators(recipe))
        ready, generators = time.perf_counter(), _global_generators()
        batch, notes = run_native(recipe, episodes) if recipe.native else run_episodes(recipe, episodes, simulators)
        if len(simulators) > 1 and _global_generators() != generators:
            notes = {**notes, "warnings": {**notes["warnings"], "global generator": _GLOBAL_GENERATOR}}
        ended = time.perf_counter()
    return Produced(write_shard(store, key, {"": batch}, notes), ready - began, ended - ready)


def adopt_shard(store: Store, key: str) -> Produced:
    """Check and describe a shard that an earlier run stored."""
    return Produced(describe_shard(store, key))


def first_episodes(store: Store, entries: Mapping[str, Entry], count: int) -> dict[str, Entry]:
    """The entries for a shard's first `count` episodes."""
    return {group: select_episodes(store, entry, ((0, count),)) for group, entry in entries.items()}


def check_recipe(recipe: Recipe, targets: Sequence[PolicySpec] = ()) -> int:
    """Try the policy, and the targets that will be scored, on a first observation.

    Returns the bytes in one observation.
    """
    with _SIMULATING:
        for spec in (recipe.policy, *targets):
            spec.load()
        spaces, obs, info, where = _first_observation(recipe)
        actions = spaces["action"].get("n")
        rows = 2 if actions == 3 else 3  # A batch as wide as the actions would hide a transposed output.
        slots = np.arange(rows)
        draw = partial(noise, noise_streams(recipe.seed, slots), 0 * slots)
        now = Moment(
            slots,
            0 * slots,
            {n: np.repeat(v, rows, axis=0) for n, v in obs.items()},
            info * rows,
            draw,
            lambda _: where,
        )
        for spec in (recipe.policy, *targets):
            Actor(Policy(spec, spaces), rows, recipe.action_transform).act(now)
    return sum(np.zeros(shape_of(leaf), leaf["dtype"]).nbytes for leaf in leaves(spaces["obs"], "obs").values())


def _first_observation(recipe: Recipe) -> tuple[Mapping[str, Space], Mapping[str, Any], list[Any], str]:
    seed = int(recipe.reset_seeds(range(1))[0])
    with ExitStack() as exits:
        if recipe.native:
            env = exits.enter_context(closing(make_native(recipe, 1)))
            spaces = native_spaces(env)
        else:
            [simulator] = exits.enter_context(_simulators(recipe))
            env, spaces = simulator.env, simulator.spaces
            seed = seed if recipe.seeds else simulator.reset_seed(0, seed)
        where = f"episode 0 (seed {seed}), step 0"
        try:
            obs, info = env.reset(seed=seed)
            columns = stack(spaces["obs"], "obs", unstack(obs) if recipe.native else [obs])
        except (Exception, SystemExit) as error:
            raise RunError(f"the environment failed at {where}.\n{user_traceback(error)}") from error
    return spaces, columns, [] if recipe.native else [info], where


@contextmanager
def _simulators(recipe: Recipe) -> Iterator[list[Simulator]]:
    """A list that starts with one instance. All that it holds at the end are closed."""
    simulators = [recipe.environment.make()]
    try:
        yield simulators
    finally:
        for simulator in simulators:
            simulator.close()


def _global_generators() -> object:
    state: Any = np.random.get_state()
    return state[1].tobytes(), state[2]
