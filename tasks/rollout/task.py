"""The rollout tasks: check a recipe before any work, and make one shard from it."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from ...storage.batch import Batch
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import RunError
from ...storage.notes import merged, noted
from ...storage.shard import Entry, describe_shard, read_shard, select_episodes, write_shard
from ...storage.store import Store
from ..environments.reporters import MetricRegistry
from ..environments.simulator import Simulator
from ..policies.policy import PolicySpec
from ..support.heartbeat import heartbeat
from ..support.timeout import timed
from ..usercode.guard import confirm_files
from .checks import try_recipe
from .costs import ACTING_CLOCK, Costs, timing_full_collections
from .loops import Rollout, choose_loop
from .recipe import Recipe
from .spot_check.discrepancy import Discrepancy
from .spot_check.sample import Budget, Excerpts, StoredShard
from .spot_check.sides import SIDES

# Two Python loops on two threads only slow each other down, and would share any global state.
_SIMULATING = threading.Lock()

_GLOBAL_GENERATOR = Doubt(
    "global generator",
    "the environment or policy draws from a global random generator, so episodes may not repeat from their "
    "seeds. An environment should use self.np_random, or else run with num_envs: 1; a policy should return a "
    "distribution and leave the sampling to Rollbook.",
    Spoils.NOTHING,
)


@dataclass(frozen=True)
class Produced:
    """A stored shard's groups, and what making it took, if this run made it.

    Attributes:
        start_seconds, run_seconds: For loading the policy and the first environment, and for the rest.
        cpu_seconds: The share of `run_seconds` for which the loop's own thread was busy, less full garbage collections.
        build_seconds: About how much of `cpu_seconds` went to building the other environments.
        acting_seconds: And how much to choosing actions.
        width: How many environments ran side by side; 0 for a native one.
        calls: About how many steps the batch took, each with one call of the policy.
    """

    entries: Mapping[str, Entry]
    start_seconds: float = 0.0
    run_seconds: float = 0.0
    cpu_seconds: float = 0.0
    build_seconds: float = 0.0
    acting_seconds: float = 0.0
    width: int = 0
    calls: int = 0


def produce_shard(store: Store, key: str, recipe: Recipe, episodes: range) -> Produced:
    """Simulate `episodes` and publish them under `key`."""
    with _SIMULATING, timed(), ExitStack() as exits:
        began = time.perf_counter()
        for policy in recipe.all_policies:
            policy.load()
            heartbeat()
        cpu_loaded = time.thread_time()
        simulators = [] if recipe.native else exits.enter_context(recipe.environment.opened())
        heartbeat()
        ready, cpu_ready, acted = time.perf_counter(), time.thread_time(), ACTING_CLOCK.seconds
        with timing_full_collections() as collections:
            groups, notes = _run(recipe, episodes, simulators)
        width = len(simulators)
        measured = Produced(
            {},
            start_seconds=ready - began,
            run_seconds=time.perf_counter() - ready,
            cpu_seconds=time.thread_time() - cpu_ready - sum(collections),
            build_seconds=(cpu_ready - cpu_loaded) * max(width - 1, 0),
            acting_seconds=ACTING_CLOCK.seconds - acted,
            width=width,
            calls=_count_calls(groups, width),
        )
    confirm_files()
    return replace(measured, entries=write_shard(store, key, groups, notes))


def _count_calls(groups: Mapping[str, Batch], width: int) -> int:
    """As many as the longest episode has steps, or more if each environment ran several episodes."""
    lengths = [batch.length for batch in groups.values()]
    return max((int(max(length.max(), length.sum() / width)) for length in lengths), default=0) if width else 0


def simulate(recipe: Recipe, episodes: range) -> list[MetricRegistry]:
    """The reporters of the environments that have run `episodes`, or of one just built. Stores nothing."""
    with _SIMULATING, timed(), recipe.environment.opened() as simulators:
        if episodes:
            _run(recipe, episodes, simulators)
        return [simulator.reporters for simulator in simulators]


def _run(recipe: Recipe, episodes: range, simulators: list[Simulator]) -> Rollout:
    loop = choose_loop(recipe.vectorization, simulators)
    if not simulators:
        return loop.run(recipe, episodes, simulators)
    first, generators = simulators[0], _global_generators()
    doubts = first.doubts
    groups, notes = loop.run(recipe, episodes, simulators)
    if len(simulators) > 1 and _global_generators() != generators:
        doubts.append(_GLOBAL_GENERATOR)
    if first.longest_episode:
        notes["limits"] = {"max_steps": first.longest_episode}
    return groups, merged(notes, noted(doubts))


def adopt_shard(store: Store, key: str) -> Produced:
    """Check and describe a shard that an earlier run stored."""
    return Produced(describe_shard(store, key))


def episodes_before(store: Store, entries: Mapping[str, Entry], episodes: range, stop: int) -> dict[str, Entry]:
    """The entries for those of a shard's `episodes` that come before `stop`, less agents that have none."""

    def count(entry: Entry) -> int:
        if not entry.group:
            return stop - episodes.start
        return int((read_shard(store, entry, ["env_episode"])["env_episode"] < stop).sum())

    counts = {group: count(entry) for group, entry in entries.items()}
    return {group: select_episodes(store, entries[group], ((0, n),)) for group, n in counts.items() if n}


def check_recipe(recipe: Recipe, targets: Sequence[PolicySpec], episodes: int) -> Costs:
    """Try the policy, and the targets that will be scored, before this many episodes are made."""
    with _SIMULATING, timed():
        return try_recipe(recipe, targets, episodes)


def spot_check(
    store: Store, recipe: Recipe, shards: Sequence[StoredShard], budget: Budget, skipped: Sequence[str]
) -> dict[str, Discrepancy]:
    """For each side that is not `skipped`, how it no longer gives what is stored, if it does not."""
    sample = Excerpts.read(store, shards, budget)
    if not sample.excerpts:
        raise RunError("those that were picked for the check had all failed.")
    with _SIMULATING, timed():
        discrepancies = {side: check(recipe, sample) for side, check in SIDES.items() if side not in skipped}
    return {side: discrepancy for side, discrepancy in discrepancies.items() if discrepancy is not None}


def _global_generators() -> object:
    state = np.random.get_state(legacy=False)["state"]
    return state["key"].tobytes(), state["pos"]
